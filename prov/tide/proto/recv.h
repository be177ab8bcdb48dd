/* Receives: posting them, and filling and completing those that a message has matched. */
#ifndef TIDE_PROTO_RECV_H
#define TIDE_PROTO_RECV_H

#include "proto/srx.h"

/* All about a message, or an RMA write, but its bytes. */
struct tide_envelope {
	struct tide_conn *conn; /* NULL once its epoch has ended */
	struct tide_peer *peer;
	struct tide_receiver *receiver;
	uint64_t tag;
	uint64_t data;
	uint64_t size;
	uint32_t id;
	uint8_t flags; /* enum tide_frame_flags */
	bool tagged;
	bool expected; /* a receive with room for all of it was waiting */
};

struct tide_recv {
	struct tide_posted posted;
	void *context;
	uint64_t flags; /* FI_MSG or FI_TAGGED, with FI_COMPLETION and FI_MULTI_RECV */
	struct tide_buffer buffer;

	/* FI_MULTI_RECV only. The buffer is released when it is unposted and has no slices left. */
	bool unposted;
	int error; /* why it was withdrawn; -1 for no completion */
	size_t used;
	size_t slices;
};

/* The part of a receive that one message has taken. */
struct tide_slice {
	struct tide_recv *recv;
	struct tide_buffer buffer;
};

/* A receive for the caller to fill in and post. NULL for lack of memory. */
TIDE_INLINE struct tide_recv *tide_recv_new(struct tide_srx *srx)
{
	return tide_pool_get(&srx->engine->recvs);
}

/* Takes over the receive, even if it fails. */
int tide_recv_post(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source);

/* The same for a receive with FI_PEEK or FI_CLAIM among `flags`. */
int tide_recv_probe(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source, uint64_t flags);

/* Unposts a receive and completes it with `error`, or not at all if that is 0. */
void tide_recv_withdraw(struct tide_srx *srx, struct tide_recv *recv, int error);

/* Takes a TIDE_FRAME_MESSAGE or TIDE_FRAME_TAGGED whose credit has been charged. */
void tide_recv_on_message(struct tide_conn *conn, struct tide_receiver *receiver,
			  const struct tide_frame *frame, const uint8_t *payload);

/* Finds the receive for a message that comes by no connection, and cuts its slice. */
bool tide_recv_take(struct tide_origin *origin, const struct tide_envelope *envelope,
		    struct tide_slice *slice);

/* An `error` of 0 means that the slice has been filled. */
void tide_recv_complete(const struct tide_envelope *envelope, const struct tide_slice *slice,
			int error);

#endif

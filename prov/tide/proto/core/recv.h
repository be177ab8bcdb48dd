/* Receives: sharing one out among messages, and filling and completing it. */
#ifndef TIDE_PROTO_CORE_RECV_H
#define TIDE_PROTO_CORE_RECV_H

#include "proto/core/reserve.h"
#include "proto/core/srx.h"

/* All about a message, or an RMA write, but its bytes. */
struct tide_envelope {
	struct tide_conn *conn; /* NULL once its epoch has ended */
	struct tide_peer *peer;
	struct tide_rx_ctx *rx_ctx;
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
	struct tide_recv *recv = tide_pool_get(&srx->worker->recvs);

	return tide_likely(recv) ? recv : tide_reserve_lend(srx->worker);
}

static inline void tide_recv_free(struct tide_srx *srx, struct tide_recv *recv)
{
	tide_reserve_recycle(srx->worker, &srx->worker->recvs, recv);
}

static inline bool tide_recv_is_tagged(const struct tide_recv *recv)
{
	return recv->flags & FI_TAGGED;
}

/* Unposts a receive and completes it with `error`, or not at all if that is 0. */
void tide_recv_withdraw(struct tide_srx *srx, struct tide_recv *recv, int error);

/* Frees a receive that has no message, or no more, and completes it with `error`. */
void tide_recv_fail(struct tide_srx *srx, struct tide_recv *recv, int error);

/* Completes a probe with what is known of the message, and none of its bytes. */
void tide_recv_report_found(struct tide_srx *srx, struct tide_recv *recv,
			    const struct tide_envelope *envelope);

/* Gives a message its part of a receive. Returns whether the receive can take no other. */
bool tide_recv_cut_slice(const struct tide_srx *srx, struct tide_recv *recv, uint64_t size,
			 struct tide_slice *slice);

/* `bytes` are the message's first `length`. The rest, if any, is pulled. */
void tide_recv_fill(const struct tide_envelope *envelope, const struct tide_slice *slice,
		    const uint8_t *bytes, size_t length);

/* An `error` of 0 means that the slice has been filled. */
void tide_recv_complete(const struct tide_envelope *envelope, const struct tide_slice *slice,
			int error);

#endif

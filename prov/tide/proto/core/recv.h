/*
 * Posted receives, and their completions. A message fills a *slice* of a receive, which is only a
 * part of it under FI_MULTI_RECV.
 */
#ifndef TIDE_PROTO_CORE_RECV_H
#define TIDE_PROTO_CORE_RECV_H

#include "proto/core/peer.h"
#include "proto/core/reserve.h"

/* What is known of a message or an RMA write, apart from its payload. */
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
	bool expected; /* a receive with room for all of it was already posted */
};

/* A flag of tide's own: the receive's `mr_desc` is set. The fast path leaves that alone. */
#define TIDE_RECV_HAS_DESC (1ULL << 61)

struct tide_recv {
	struct tide_posted posted;
	void *context;
	uint64_t flags; /* FI_MSG or FI_TAGGED, with FI_COMPLETION and FI_MULTI_RECV */
	struct tide_buffer buffer;

	/* FI_MULTI_RECV only. The buffer is released when it is unposted and has no slices left. */
	int error; /* why it was withdrawn; -1 for no completion */
	uint32_t slices : 31;
	bool unposted : 1;
	size_t used;

	const void *mr_desc;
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

	return tide_likely(recv) ? recv : tide_reserve_take_spare(srx->worker);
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

/* Reports the CQ data of a peer's write, whose `kind` is FI_RMA or FI_ATOMIC. */
void tide_recv_report_cq_data(const struct tide_envelope *envelope, uint64_t kind);

/* Gives a message its part of a receive. Returns whether the receive can take no other. */
bool tide_recv_cut_slice(const struct tide_srx *srx, struct tide_recv *recv, uint64_t size,
			 struct tide_slice *slice);

/* Ends every posted receive; an `error` of 0 does so without completions. */
void tide_srx_end_posted(struct tide_srx *srx, int error);

/* Cancels the receives that are directed at any of those authorization keys. */
void tide_srx_cancel_for_keys(struct tide_srx *srx, uint64_t keys);

/* Returns whether a posted receive had that context. */
bool tide_srx_cancel(struct tide_srx *srx, const void *context);

/* Ends the receives that are directed at the peer, and returns how many there were. */
uint64_t tide_peer_queues_end_posted(struct tide_peer_queues *queues, int error);

/*
 * Describes a receive that a message has filled. Every such completion is made here, on the fast
 * path too. `entry` has the message's part: its tag, data and length, and where it went.
 */
TIDE_INLINE void tide_recv_describe(struct tide_completion *completion,
				    const struct tide_recv *recv, const struct tide_peer *source,
				    struct fi_cq_tagged_entry entry)
{
	entry.op_context = recv->context;
	completion->entry = entry;
	completion->source = source->av_id;
}

TIDE_INLINE uint64_t tide_recv_flags(bool tagged, bool with_data)
{
	return FI_RECV | (tagged ? FI_TAGGED : FI_MSG) | (with_data ? FI_REMOTE_CQ_DATA : 0);
}

/* Completes the receive of a message. An `error` of 0 means that the slice has been filled. */
void tide_recv_complete(const struct tide_envelope *envelope, const struct tide_slice *slice,
			int error);

#endif

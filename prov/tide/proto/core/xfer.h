/*
 * An inbound transfer: a buffer that the peer's DATA frames are filling. It is the receive of a
 * long message, or the target memory of a long RMA write.
 */
#ifndef TIDE_PROTO_CORE_XFER_H
#define TIDE_PROTO_CORE_XFER_H

#include "proto/core/mr.h"
#include "proto/core/recv.h"

struct tide_xfer {
	struct tide_envelope envelope;
	struct tide_slice slice; /* an RMA write's has no receive */
	union {
		struct tide_mr_set mrs;		  /* an RMA write's */
		struct tide_hash_node by_context; /* a message's */
	};
	size_t filled;
	size_t cancel_mark; /* 1 + the connection's data_frames when fi_cancel last looked; or 0 */
	struct tide_list member;
	struct tide_hash_node by_id;
};

/* Starts an inbound transfer. It cannot fail, since the reserve has admitted the request. */
struct tide_xfer *tide_xfer_new(const struct tide_envelope *envelope,
				const struct tide_slice *slice, size_t filled);

struct tide_xfer *tide_xfer_find(struct tide_conn *conn, uint32_t id);

/* Lets fi_cancel find the transfer of a message. */
void tide_xfer_hash_context(struct tide_xfer *xfer);

/*
 * Completes a transfer's receive, if it has one, and frees it. The buffer is never written again.
 */
void tide_xfer_finish(struct tide_xfer *xfer, int error);

/* As tide_xfer_finish, and fails the sender's request with a FIN that carries `their_error`. */
void tide_xfer_abort(struct tide_xfer *xfer, int error, int their_error);

static inline bool tide_xfer_is_message(const struct tide_xfer *xfer)
{
	return xfer->slice.recv;
}

static inline const void *tide_xfer_mr_desc(const struct tide_xfer *xfer)
{
	const struct tide_recv *recv = xfer->slice.recv;

	if (!recv)
		return tide_mr_set_desc(&xfer->mrs);
	return recv->flags & TIDE_RECV_HAS_DESC ? recv->mr_desc : NULL;
}

#endif

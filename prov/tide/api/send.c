/* The calls that send a message. */
#include "api/msg.h"
#include "proto/tx/fastpath.h"

/* A send with any of these flags cannot complete at once, so it cannot take the fast path. */
#define REMOTE_LEVELS (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
#define WAITS (REMOTE_LEVELS | FI_FENCE)

struct send {
	fi_addr_t dest;
	uint64_t tag;
	uint64_t data;
	void *context;
	uint64_t flags; /* with FI_MSG or FI_TAGGED */
};

TIDE_INLINE uint8_t frame_type(uint64_t flags)
{
	return flags & FI_TAGGED ? TIDE_FRAME_TAGGED : TIDE_FRAME_MESSAGE;
}

static TIDE_NOINLINE ssize_t queue_send(struct tide_tx_ctx *tx_ctx,
					const struct tide_buffer *payload, const void *desc,
					const struct send *send)
{
	struct tide_op *op;
	int ret = tide_context_new_op(tx_ctx, send->dest, send->flags, send->context, &op);

	if (ret)
		return ret;
	op->frame.type = frame_type(send->flags);
	op->frame.tag = send->tag;
	op->frame.data = send->data;
	op->payload = *payload;
	op->mr_desc = desc;
	return tide_tx_submit(op);
}

static TIDE_NOINLINE ssize_t send_in_full(struct fid_ep *fid, const struct iovec *iov, void **desc,
					  size_t count, struct send send)
{
	struct tide_context *context = tide_context_of(&fid->fid);
	struct tide_buffer payload;
	ssize_t ret = tide_buffer_from_iov(&payload, iov, count);

	if (!ret)
		ret = tide_check_request(context, payload.size, send.flags);
	if (ret)
		return ret;
	send.flags = tide_effective_flags(context->tx_ctx, send.flags) | FI_SEND;
	tide_progress_enter(context->progress);
	ret = queue_send(context->tx_ctx, &payload, tide_choose_desc(context, &payload, desc),
			 &send);
	tide_progress_leave(context->progress);
	return ret;
}

TIDE_INLINE struct tide_frame frame_of(const struct tide_tx_ctx *tx_ctx, struct send send)
{
	return (struct tide_frame){
		.type = frame_type(send.flags),
		.flags = send.flags & FI_REMOTE_CQ_DATA ? TIDE_FRAME_CQ_DATA : 0,
		.id = tx_ctx->index,
		.tag = send.tag,
		.data = send.data,
	};
}

TIDE_INLINE ssize_t send_short(struct fid_ep *fid, const void *bytes, size_t size, struct send send)
{
	struct tide_context *context = tide_context_of(&fid->fid);
	struct tide_tx_ctx *tx_ctx = context->tx_ctx;
	struct tide_progress *progress = context->progress;
	ssize_t ret = tide_check_request(context, size, send.flags);
	struct tide_conn *conn;

	if (tide_unlikely(ret))
		return ret;
	send.flags = tide_effective_flags(tx_ctx, send.flags) | FI_SEND;
	/*
	 * Only a counter can show that an inject has completed, so the default completion level
	 * applies to it only if there is one.
	 */
	if (send.flags & TIDE_SILENT && tide_unlikely(tx_ctx->sends))
		send.flags |= context->tx_flags & REMOTE_LEVELS;
	tide_progress_enter(progress);
	conn = tide_fastpath_route(tx_ctx->ep, send.dest);
	if (tide_likely(conn && !(send.flags & WAITS) &&
			tide_fastpath_can_report(tx_ctx, send.flags) &&
			tide_fastpath_send(conn, frame_of(tx_ctx, send), bytes, size,
					   send.flags & FI_MORE))) {
		tide_tx_ctx_report(tx_ctx, tx_ctx->sends, send.context, send.flags, size);
	} else {
		struct send copy = send; /* so that the other branch keeps it in registers */
		struct tide_buffer payload;

		tide_buffer_set(&payload, bytes, size);
		ret = queue_send(tx_ctx, &payload, NULL, &copy);
	}
	tide_progress_leave(progress);
	return ret;
}

static TIDE_NOINLINE ssize_t send_any(struct fid_ep *fid, const void *bytes, size_t size,
				      void *desc, const struct send *send)
{
	if (tide_likely(size <= TIDE_SHORT_MAX))
		return send_short(fid, bytes, size, *send);
	return send_in_full(fid, &(struct iovec){(void *) bytes, size}, &desc, 1, *send);
}

static TIDE_NOINLINE ssize_t end_line_slowly(struct tide_conn *conn, struct tide_progress *progress)
{
	tide_fastpath_follow_up(conn, TIDE_FASTPATH_LINE_MAX);
	tide_progress_leave(progress);
	return 0;
}

/* The connection for a send that needs only a line of a ring and a CQ entry, or else NULL. */
TIDE_INLINE struct tide_conn *route_line(const struct tide_tx_ctx *tx_ctx, size_t size,
					 struct send send)
{
	struct tide_conn *conn = tide_fastpath_route(tx_ctx->ep, send.dest);
	const struct tide_cq *cq = tx_ctx->cq;

	if (tide_unlikely(!conn || tx_ctx->sends || send.flags & WAITS ||
			  !tide_fastpath_can_write(conn, size)))
		return NULL;
	if (!(send.flags & FI_COMPLETION))
		return conn;
	return tide_likely(cq && tide_cq_has_room(cq) && tide_list_empty(&cq->waitable.sleepers))
		       ? conn
		       : NULL;
}

/* Sends a message of one line itself. Each call is a tail call, so it saves no registers. */
TIDE_INLINE ssize_t send_buffer(struct fid_ep *fid, const void *bytes, size_t size, void *desc,
				struct send send)
{
	const struct tide_context *context = tide_context_of(&fid->fid);
	struct tide_progress *progress = context->progress;
	const struct tide_tx_ctx *tx_ctx = context->tx_ctx;
	struct tide_conn *conn;
	struct send copy;

	if (tide_likely(size <= TIDE_FASTPATH_LINE_MAX && tx_ctx &&
			tide_lock_try_biased(&progress->lock))) {
		send.flags = tide_effective_flags(tx_ctx, send.flags) | FI_SEND;
		conn = route_line(tx_ctx, size, send);
		if (tide_likely(conn)) {
			bool due = tide_fastpath_write_message(conn, frame_of(tx_ctx, send), bytes,
							       size);

			if (send.flags & FI_COMPLETION)
				*tide_cq_append(tx_ctx->cq) =
					tide_tx_ctx_completion(send.context, send.flags);
			if (due || tide_unlikely(tide_progress_needs_hand_over(progress)))
				return end_line_slowly(conn, progress);
			tide_lock_leave_biased(&progress->lock);
			return 0;
		}
		tide_lock_leave_biased(&progress->lock);
	}
	copy = send;
	return send_any(fid, bytes, size, desc, &copy);
}

static ssize_t send_vector(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			   struct send send)
{
	if (count == 1 && iov && iov->iov_len <= TIDE_SHORT_MAX)
		return send_buffer(fid, iov->iov_base, iov->iov_len, NULL, send);
	return send_in_full(fid, iov, desc, count, send);
}

ssize_t tide_msg_send(struct fid_ep *fid, const void *bytes, size_t size, void *desc,
		      fi_addr_t dest, void *context)
{
	return send_buffer(fid, bytes, size, desc,
			   (struct send){dest, 0, 0, context, tide_default_flags(fid) | FI_MSG});
}

ssize_t tide_msg_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
		       fi_addr_t dest, void *context)
{
	return send_vector(fid, iov, desc, count,
			   (struct send){dest, 0, 0, context, tide_default_flags(fid) | FI_MSG});
}

ssize_t tide_msg_sendmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	if (!msg)
		return -FI_EINVAL;
	if (flags & ~(TIDE_TX_FLAGS | FI_MSG | FI_SEND))
		return -FI_EBADFLAGS;
	return send_vector(fid, msg->msg_iov, msg->desc, msg->iov_count,
			   (struct send){msg->addr, 0, flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
					 msg->context, flags | FI_MSG});
}

ssize_t tide_msg_inject(struct fid_ep *fid, const void *bytes, size_t size, fi_addr_t dest)
{
	return send_buffer(fid, bytes, size, NULL,
			   (struct send){dest, 0, 0, NULL, TIDE_INJECT_FLAGS | FI_MSG});
}

ssize_t tide_msg_senddata(struct fid_ep *fid, const void *bytes, size_t size, void *desc,
			  uint64_t data, fi_addr_t dest, void *context)
{
	return send_buffer(fid, bytes, size, desc,
			   (struct send){dest, 0, data, context,
					 tide_default_flags(fid) | FI_MSG | FI_REMOTE_CQ_DATA});
}

ssize_t tide_msg_injectdata(struct fid_ep *fid, const void *bytes, size_t size, uint64_t data,
			    fi_addr_t dest)
{
	return send_buffer(
		fid, bytes, size, NULL,
		(struct send){dest, 0, data, NULL, TIDE_INJECT_FLAGS | FI_MSG | FI_REMOTE_CQ_DATA});
}

ssize_t tide_tagged_send(struct fid_ep *fid, const void *bytes, size_t size, void *desc,
			 fi_addr_t dest, uint64_t tag, void *context)
{
	return send_buffer(
		fid, bytes, size, desc,
		(struct send){dest, tag, 0, context, tide_default_flags(fid) | FI_TAGGED});
}

ssize_t tide_tagged_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t dest, uint64_t tag, void *context)
{
	return send_vector(
		fid, iov, desc, count,
		(struct send){dest, tag, 0, context, tide_default_flags(fid) | FI_TAGGED});
}

ssize_t tide_tagged_sendmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	if (!msg)
		return -FI_EINVAL;
	if (flags & ~(TIDE_TX_FLAGS | FI_TAGGED | FI_SEND))
		return -FI_EBADFLAGS;
	return send_vector(fid, msg->msg_iov, msg->desc, msg->iov_count,
			   (struct send){msg->addr, msg->tag,
					 flags & FI_REMOTE_CQ_DATA ? msg->data : 0, msg->context,
					 flags | FI_TAGGED});
}

ssize_t tide_tagged_inject(struct fid_ep *fid, const void *bytes, size_t size, fi_addr_t dest,
			   uint64_t tag)
{
	return send_buffer(fid, bytes, size, NULL,
			   (struct send){dest, tag, 0, NULL, TIDE_INJECT_FLAGS | FI_TAGGED});
}

ssize_t tide_tagged_senddata(struct fid_ep *fid, const void *bytes, size_t size, void *desc,
			     uint64_t data, fi_addr_t dest, uint64_t tag, void *context)
{
	return send_buffer(fid, bytes, size, desc,
			   (struct send){dest, tag, data, context,
					 tide_default_flags(fid) | FI_TAGGED | FI_REMOTE_CQ_DATA});
}

ssize_t tide_tagged_injectdata(struct fid_ep *fid, const void *bytes, size_t size, uint64_t data,
			       fi_addr_t dest, uint64_t tag)
{
	return send_buffer(fid, bytes, size, NULL,
			   (struct send){dest, tag, data, NULL,
					 TIDE_INJECT_FLAGS | FI_TAGGED | FI_REMOTE_CQ_DATA});
}

/* Checks each frame that comes in, and hands it to whatever it is for. */
#include "proto/core/ctrl.h"
#include "proto/core/op.h"
#include "proto/core/xfer.h"
#include "proto/rma/target.h"
#include "proto/rx/arrival.h"
#include "proto/rx/fastpath.h"
#include "proto/rx/unexp.h"

static struct tide_conn *conn_of(struct tide_sink *sink)
{
	return tide_container(sink, struct tide_conn, sink);
}

static bool is_message(const struct tide_frame *frame)
{
	return frame->type == TIDE_FRAME_MESSAGE || frame->type == TIDE_FRAME_TAGGED;
}

static void turn_away(struct tide_conn *conn, const struct tide_frame *frame)
{
	tide_credits_release(&conn->credits, tide_credit_cost(frame->length));
	conn->dropped += is_message(frame);
	if (!is_message(frame) || frame->flags & TIDE_FRAME_AWAITED)
		tide_ctrl_fin(conn, frame->id, FI_ECONNRESET);
}

/* False, with nothing done, for lack of memory. */
static bool hand_on(struct tide_conn *conn, const struct tide_frame *frame, const void *payload)
{
	struct tide_channel *channel = conn->channel;
	struct tide_rx_ctx *rx_ctx;

	if (frame->context >= conn->ep->rx_ctx_count) {
		tide_channel_fail(channel,
				  "a request is for a receive context that we do not have");
		return true;
	}
	rx_ctx = &conn->ep->rx_ctxs[frame->context];
	if (conn->dropping_until && channel->ops->past_mark(channel, conn->dropping_until)) {
		conn->dropping_until = 0;
		conn->dropping = false;
		tide_conn_update(conn);
	}
	if (conn->dropping &&
	    (!conn->dropping_for || (is_message(frame) && conn->dropping_for == rx_ctx->srx))) {
		turn_away(conn, frame);
		return true;
	}
	return is_message(frame) ? tide_arrival_take_frame(conn, rx_ctx, frame, payload)
				 : tide_target_serve(conn, rx_ctx, frame, payload);
}

static TIDE_NOINLINE bool take_request(struct tide_conn *conn, const struct tide_frame *frame,
				       const void *payload)
{
	uint32_t cost = tide_credit_cost(frame->length);

	if (cost > tide_credits_rx_left(&conn->credits)) {
		tide_channel_fail(conn->channel, "the peer overran its credit");
		return true;
	}
	while (!tide_reserve_admits_request(conn->worker) || !hand_on(conn, frame, payload)) {
		if (!tide_unexp_make_memory(conn->worker))
			return false;
	}
	tide_credits_charge(&conn->credits, cost);
	if (tide_credits_due(&conn->credits))
		tide_conn_defer(conn);
	return true;
}

/* What a DATA frame fills: a read's result, or an inflow. */
struct destination {
	struct tide_op *read;
	struct tide_xfer *xfer;
	const struct tide_buffer *buffer;
};

/* False if the transfer was cancelled or has no use for the frame, or the frame is at fault. */
static bool find_destination(struct tide_conn *conn, const struct tide_frame *frame,
			     struct destination *to)
{
	size_t filled;

	*to = (struct destination){0};
	if (frame->flags & TIDE_FRAME_READ_RESPONSE)
		to->read = tide_op_find(conn, frame->id);
	else
		to->xfer = tide_xfer_find(conn, frame->id);
	if (!to->read &&
	    (!to->xfer || (frame->flags & TIDE_FRAME_AHEAD && !to->xfer->envelope.expected)))
		return false;

	to->buffer = to->read ? &to->read->result : &to->xfer->slice.buffer;
	filled = to->read ? to->read->fetched : to->xfer->filled;
	if (frame->data == filled && frame->length <= to->buffer->size - filled)
		return true;
	tide_channel_fail(conn->channel, "data does not fit its transfer");
	return false;
}

bool tide_conn_place(struct tide_sink *sink, const struct tide_frame *frame, struct tide_buffer *to)
{
	struct destination destination;

	if (!find_destination(conn_of(sink), frame, &destination))
		return false;
	tide_buffer_slice(destination.buffer, frame->data, frame->length, to);
	return true;
}

/* The side whose buffer is at fault gets FI_EFAULT; for a region, the other gets FI_EACCES. */
static void fail_transfer(const struct destination *to, bool our_fault)
{
	if (to->read)
		tide_op_abort(to->read, our_fault ? FI_EFAULT : FI_EACCES);
	else if (our_fault)
		tide_xfer_refuse(to->xfer, FI_EFAULT,
				 to->xfer->slice.recv ? FI_ECONNRESET : FI_EACCES);
	else
		tide_xfer_refuse(to->xfer, FI_ECONNRESET, FI_EFAULT);
}

static void take_data(struct tide_conn *conn, const struct tide_frame *frame, const void *payload)
{
	struct destination to;

	if (!find_destination(conn, frame, &to))
		return;
	if (tide_unlikely(frame->tag > TIDE_DATA_AWAITS_TRAILER)) {
		fail_transfer(&to, frame->tag == TIDE_DATA_UNWRITABLE);
		return;
	}
	if (payload && frame->length)
		tide_buffer_write(to.buffer, frame->data, payload, frame->length);
	if (to.read)
		to.read->fetched += frame->length;
	else
		tide_xfer_advance(to.xfer, frame);
}

static void take_abort(struct tide_conn *conn, uint32_t id)
{
	struct tide_xfer *xfer = tide_xfer_find(conn, id);

	if (xfer)
		tide_xfer_fail(xfer, FI_ECONNRESET);
	tide_unexp_abort(conn, id);
	tide_ctrl_abort(conn, id);
}

static TIDE_NOINLINE bool take_other(struct tide_conn *conn, const struct tide_frame *frame,
				     const void *payload)
{
	switch (frame->type) {
	case TIDE_FRAME_DATA:
		take_data(conn, frame, payload);
		break;
	case TIDE_FRAME_CTS:
		tide_op_on_cts(conn, frame);
		break;
	case TIDE_FRAME_FIN:
		tide_op_on_fin(conn, frame, payload);
		break;
	case TIDE_FRAME_ABORT:
		take_abort(conn, frame->id);
		break;
	case TIDE_FRAME_CREDIT:
		break;
	case TIDE_FRAME_REMOVED:
		if (!tide_reserve_admits_unexpected(conn->worker))
			return false;
		tide_ep_notify(conn, &(struct tide_link_change){.type = TIDE_CHANGE_REMOVED,
								.dropped = frame->data});
		break;
	case TIDE_FRAME_RETIRE:
	case TIDE_FRAME_READY:
	case TIDE_FRAME_STAY:
	case TIDE_FRAME_BYE:
		tide_conn_on_parting_frame(conn, frame);
		break;
	default:
		tide_channel_fail(conn->channel, "a frame is of no known type");
	}
	return true;
}

bool tide_conn_deliver(struct tide_sink *sink, const struct tide_frame *frame, const void *payload)
{
	struct tide_conn *conn = conn_of(sink);

	if (tide_unlikely(!tide_credits_regain(&conn->credits, frame->credit))) {
		tide_channel_fail(conn->channel, "the peer returned credit that it never had");
		return true;
	}
	if (is_message(frame) && tide_fastpath_receive(conn, frame, payload))
		return true;
	if (frame->type >= TIDE_FRAME_MESSAGE && frame->type <= TIDE_FRAME_ATOMIC)
		return take_request(conn, frame, payload);
	return take_other(conn, frame, payload);
}

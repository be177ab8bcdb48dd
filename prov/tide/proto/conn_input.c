/* Checks each frame that comes in, and hands it to whatever it is for. */
#include "proto/arrival.h"
#include "proto/inflow.h"
#include "proto/message.h"
#include "proto/op.h"
#include "proto/plain.h"
#include "proto/reply.h"
#include "proto/target.h"

static struct tide_conn *conn_of(struct tide_sink *sink)
{
	return tide_container(sink, struct tide_conn, sink);
}

static bool is_message(const struct tide_frame *frame)
{
	return frame->type == TIDE_FRAME_MESSAGE || frame->type == TIDE_FRAME_TAGGED;
}

static void turn_away(struct tide_conn *conn, const struct tide_frame *frame, int error)
{
	tide_credits_release(&conn->credits, tide_credit_cost(frame->length));
	conn->dropped += is_message(frame);
	if (!is_message(frame) || frame->flags & TIDE_FRAME_AWAITED)
		tide_reply_done(conn, frame->id, error);
}

static void hand_on(struct tide_conn *conn, const struct tide_frame *frame, const void *payload)
{
	struct tide_receiver *receiver;

	if (frame->context >= conn->port->receiver_count) {
		turn_away(conn, frame, FI_EINVAL);
		return;
	}
	receiver = &conn->port->receivers[frame->context];
	if (conn->dropping_until && tide_stream_frame_end(conn->channel) > conn->dropping_until) {
		conn->dropping_until = 0;
		conn->dropping = false;
		tide_conn_update(conn);
	}
	if (conn->dropping &&
	    (!conn->dropping_for || (is_message(frame) && conn->dropping_for == receiver->srx)))
		turn_away(conn, frame, FI_ECONNRESET);
	else if (is_message(frame))
		tide_arrival_take_frame(conn, receiver, frame, payload);
	else
		tide_target_serve(conn, receiver, frame, payload);
}

static TIDE_NOINLINE void take_request(struct tide_conn *conn, const struct tide_frame *frame,
				       const void *payload)
{
	if (!tide_credits_charge(&conn->credits, tide_credit_cost(frame->length))) {
		tide_channel_fail(conn->channel, "the peer overran its credit");
		return;
	}
	hand_on(conn, frame, payload);
	if (tide_credits_due(&conn->credits))
		tide_conn_defer(conn);
}

/* What a DATA frame fills: a read's result, or an inflow. */
struct destination {
	struct tide_op *read;
	struct tide_inflow *inflow;
	const struct tide_buffer *buffer;
};

/* False if the transfer was cancelled or has no use for the frame, or the frame is at fault. */
static bool find_destination(struct tide_conn *conn, const struct tide_frame *frame,
			     struct destination *to)
{
	size_t filled;

	*to = (struct destination){0};
	if (frame->flags & TIDE_FRAME_REPLY)
		to->read = tide_op_find(conn, frame->id);
	else
		to->inflow = tide_inflow_find(conn, frame->id);
	if (!to->read &&
	    (!to->inflow || (frame->flags & TIDE_FRAME_AHEAD && !to->inflow->envelope.expected)))
		return false;

	to->buffer = to->read ? &to->read->result : &to->inflow->slice.buffer;
	filled = to->read ? to->read->fetched : to->inflow->filled;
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

static void take_data(struct tide_conn *conn, const struct tide_frame *frame, const void *payload)
{
	struct destination to;

	if (!find_destination(conn, frame, &to))
		return;
	if (payload)
		tide_buffer_write(to.buffer, frame->data, payload, frame->length);
	if (to.read)
		to.read->fetched += frame->length;
	else
		tide_inflow_advance(to.inflow, frame);
}

static void take_abort(struct tide_conn *conn, uint32_t id)
{
	struct tide_inflow *inflow = tide_inflow_find(conn, id);

	if (inflow)
		tide_inflow_fail(inflow, FI_ECONNRESET);
	tide_message_abort(conn, id);
	tide_reply_abort(conn, id);
}

static TIDE_NOINLINE void take_other(struct tide_conn *conn, const struct tide_frame *frame,
				     const void *payload)
{
	switch (frame->type) {
	case TIDE_FRAME_DATA:
		take_data(conn, frame, payload);
		break;
	case TIDE_FRAME_PULL:
		tide_op_on_pull(conn, frame);
		break;
	case TIDE_FRAME_DONE:
		tide_op_on_done(conn, frame, payload);
		break;
	case TIDE_FRAME_ABORT:
		take_abort(conn, frame->id);
		break;
	case TIDE_FRAME_CREDIT:
		break;
	case TIDE_FRAME_REMOVED:
		tide_port_tell(conn, &(struct tide_news){.type = TIDE_NEWS_REMOVED,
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
}

void tide_conn_deliver(struct tide_sink *sink, const struct tide_frame *frame, const void *payload)
{
	struct tide_conn *conn = conn_of(sink);

	if (tide_unlikely(!tide_credits_regain(&conn->credits, frame->credit))) {
		tide_channel_fail(conn->channel, "the peer returned credit that it never had");
		return;
	}
	if (is_message(frame) && tide_plain_receive(conn, frame, payload))
		return;
	if (frame->type >= TIDE_FRAME_MESSAGE && frame->type <= TIDE_FRAME_ATOMIC)
		take_request(conn, frame, payload);
	else
		take_other(conn, frame, payload);
}

/* The receiver's side of a long message, and the arrival of every long transfer's DATA frames. */
#include "proto/core/ctrl.h"
#include "proto/rndv/rndv.h"

bool tide_rndv_parse_rts(struct tide_envelope *envelope, const uint8_t **payload, size_t *length)
{
	if (*length < sizeof(envelope->size))
		return false;
	memcpy(&envelope->size, *payload, sizeof(envelope->size));
	*payload += sizeof(envelope->size);
	*length -= sizeof(envelope->size);
	return envelope->size > *length && envelope->size <= TIDE_MESSAGE_MAX;
}

static void send_cts(const struct tide_envelope *envelope, uint64_t size)
{
	tide_ctrl_send(envelope->conn,
		       &(struct tide_frame){.type = TIDE_FRAME_CTS,
					    .flags = envelope->expected ? TIDE_FRAME_EXPECTED : 0,
					    .id = envelope->id,
					    .data = size});
}

void tide_rndv_unexpected(const struct tide_envelope *envelope)
{
	assert(!envelope->expected);
	send_cts(envelope, 0);
}

static bool all_comes_ahead(const struct tide_envelope *envelope)
{
	return envelope->expected && envelope->flags & TIDE_FRAME_AHEAD &&
	       envelope->size <= TIDE_FRAME_AHEAD_MAX;
}

void tide_rndv_start(const struct tide_envelope *envelope, const struct tide_slice *slice,
		     const uint8_t *bytes, size_t length)
{
	tide_xfer_new(envelope, slice, length);
	/* The CTS goes first, so that the sender works while we copy. */
	if (!all_comes_ahead(envelope))
		send_cts(envelope, slice->buffer.size);
	tide_buffer_write(&slice->buffer, 0, bytes, length);
}

/* What a DATA frame fills: the result of one of our reads, or else an inbound transfer. */
struct destination {
	struct tide_op *read;
	struct tide_xfer *xfer;
	const struct tide_buffer *buffer;
	size_t filled;
};

/* Returns false if the transfer has ended, or has no use for the frame. */
static bool look_up(struct tide_conn *conn, const struct tide_frame *frame, struct destination *to)
{
	*to = (struct destination){0};
	if (frame->flags & TIDE_FRAME_READ_RESPONSE)
		to->read = tide_op_find(conn, frame->id);
	else
		to->xfer = tide_xfer_find(conn, frame->id);
	if (!to->read &&
	    (!to->xfer || (frame->flags & TIDE_FRAME_AHEAD && !to->xfer->envelope.expected)))
		return false;
	to->buffer = to->read ? &to->read->result : &to->xfer->slice.buffer;
	to->filled = to->read ? to->read->fetched : to->xfer->filled;
	return true;
}

static bool is_unfilled(const struct destination *to, const struct tide_frame *frame)
{
	return tide_range_holds(to->filled, to->buffer->size - to->filled, frame->data,
				frame->length);
}

/* The same for the frame whose turn it is. It also returns false if the frame is at fault. */
static bool find_destination(struct tide_conn *conn, const struct tide_frame *frame,
			     struct destination *to)
{
	if (!look_up(conn, frame, to))
		return false;
	if (frame->data == to->filled && is_unfilled(to, frame))
		return true;
	tide_channel_fail(conn->channel, "data does not fit its transfer");
	return false;
}

bool tide_rndv_place_ahead(struct tide_conn *conn, const struct tide_frame *frame,
			   struct tide_buffer *to, const void **mr_desc)
{
	struct destination destination;

	if (!look_up(conn, frame, &destination) || !is_unfilled(&destination, frame))
		return false;
	*mr_desc =
		destination.read ? destination.read->mr_desc : tide_xfer_mr_desc(destination.xfer);
	tide_buffer_slice(destination.buffer, frame->data, frame->length, to);
	return true;
}

bool tide_rndv_place(struct tide_conn *conn, const struct tide_frame *frame, struct tide_buffer *to)
{
	struct destination destination;

	if (!find_destination(conn, frame, &destination))
		return false;
	tide_buffer_slice(destination.buffer, frame->data, frame->length, to);
	return true;
}

/* The side with the bad buffer gets FI_EFAULT. If that is a region, the other gets FI_EACCES. */
static void fail_transfer(const struct destination *to, bool our_fault)
{
	if (to->read)
		tide_op_abort(to->read, our_fault ? FI_EFAULT : FI_EACCES);
	else if (our_fault)
		tide_xfer_abort(to->xfer, FI_EFAULT,
				tide_xfer_is_message(to->xfer) ? FI_ECONNRESET : FI_EACCES);
	else
		tide_xfer_abort(to->xfer, FI_ECONNRESET, FI_EFAULT);
}

static void send_fin_once(struct tide_envelope *envelope)
{
	const uint8_t asks = TIDE_FRAME_FIN_ON_ARRIVAL | TIDE_FRAME_FIN_ON_MATCH;

	if (envelope->flags & asks)
		tide_ctrl_fin(envelope->conn, envelope->id, 0);
	envelope->flags &= (uint8_t) ~asks;
}

/* Returns the transfer if it is an RMA write that is now complete. */
static struct tide_xfer *advance(struct tide_xfer *xfer, const struct tide_frame *frame)
{
	size_t missing;

	xfer->filled += frame->length;
	missing = xfer->slice.buffer.size - xfer->filled;
	if (frame->tag == TIDE_DATA_AWAITS_TRAILER)
		missing += sizeof(*frame);
	if (!tide_xfer_is_message(xfer))
		return missing ? NULL : xfer;
	if (missing <= (frame->flags & TIDE_FRAME_FIN_EARLY ? TIDE_FRAME_TAIL_MAX : 0))
		send_fin_once(&xfer->envelope);
	if (!missing)
		tide_xfer_finish(xfer, 0);
	return NULL;
}

struct tide_xfer *tide_rndv_on_data(struct tide_conn *conn, const struct tide_frame *frame,
				    const void *payload)
{
	struct destination to;

	conn->rx.data_frames++;
	if (!find_destination(conn, frame, &to))
		return NULL;
	if (tide_unlikely(frame->tag > TIDE_DATA_AWAITS_TRAILER)) {
		fail_transfer(&to, frame->tag == TIDE_DATA_UNWRITABLE);
		return NULL;
	}
	if (payload && frame->length)
		tide_buffer_write(to.buffer, frame->data, payload, frame->length);
	if (to.xfer)
		return advance(to.xfer, frame);
	to.read->fetched += frame->length;
	return NULL;
}

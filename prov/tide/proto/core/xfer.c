#include "proto/core/xfer.h"

#include "proto/core/ctrl.h"
#include "proto/rma/target.h"

static struct tide_xfer *start(const struct tide_envelope *envelope, size_t filled)
{
	struct tide_conn *conn = envelope->conn;
	struct tide_xfer *xfer = tide_reserve_take(conn->worker);

	xfer->envelope = *envelope;
	xfer->filled = filled;
	tide_list_append(&conn->xfers, &xfer->member);
	tide_hash_insert(&conn->worker->xfers_by_id, &xfer->by_id,
			 tide_conn_hash(conn, envelope->id));
	return xfer;
}

static void free_xfer(struct tide_xfer *xfer)
{
	struct tide_worker *worker = xfer->envelope.conn->worker;

	tide_list_unlink(&xfer->member);
	tide_hash_remove(&worker->xfers_by_id, &xfer->by_id);
	if (!xfer->slice.recv)
		tide_conn_reply_is_out(xfer->envelope.conn);
	tide_reserve_recycle(worker, &worker->blocks, xfer);
}

static bool all_is_coming(const struct tide_envelope *envelope)
{
	return envelope->expected && envelope->flags & TIDE_FRAME_AHEAD &&
	       envelope->size <= TIDE_FRAME_AHEAD_MAX;
}

void tide_xfer_pull(const struct tide_envelope *envelope, const struct tide_slice *slice,
		    const uint8_t *bytes, size_t length)
{
	struct tide_xfer *xfer = start(envelope, length);

	xfer->slice = *slice;
	xfer->mrs.count = 0;
	/* First, so that the sender works while we copy. */
	if (!all_is_coming(envelope))
		tide_ctrl_send(
			envelope->conn,
			&(struct tide_frame){.type = TIDE_FRAME_CTS,
					     .flags = envelope->expected ? TIDE_FRAME_AHEAD : 0,
					     .id = envelope->id,
					     .data = slice->buffer.size});
	tide_buffer_write(&slice->buffer, 0, bytes, length);
}

void tide_xfer_expect_write(const struct tide_envelope *envelope, const struct tide_buffer *memory,
			    const struct tide_mr_set *mrs, size_t filled)
{
	struct tide_xfer *xfer = start(envelope, filled);

	xfer->slice = (struct tide_slice){.buffer = *memory};
	xfer->mrs = *mrs;
	tide_conn_owe_reply(envelope->conn);
	tide_conn_expose(envelope->conn);
}

struct tide_xfer *tide_xfer_find(struct tide_conn *conn, uint32_t id)
{
	uint64_t hash = tide_conn_hash(conn, id);

	tide_hash_each(struct tide_xfer, xfer, &conn->worker->xfers_by_id, hash, by_id) {
		if (xfer->envelope.conn == conn && xfer->envelope.id == id)
			return xfer;
	}
	return NULL;
}

static void answer_message(struct tide_envelope *envelope)
{
	const uint8_t asks = TIDE_FRAME_FIN_ON_ARRIVAL | TIDE_FRAME_FIN_ON_MATCH;

	if (envelope->flags & asks)
		tide_ctrl_fin(envelope->conn, envelope->id, 0);
	envelope->flags &= (uint8_t) ~asks;
}

void tide_xfer_advance(struct tide_xfer *xfer, const struct tide_frame *frame)
{
	struct tide_envelope *envelope = &xfer->envelope;
	size_t missing;

	xfer->filled += frame->length;
	missing = xfer->slice.buffer.size - xfer->filled;
	if (frame->tag == TIDE_DATA_AWAITS_TRAILER)
		missing += sizeof(*frame);
	if (xfer->slice.recv &&
	    missing <= (frame->flags & TIDE_FRAME_FIN_EARLY ? TIDE_FRAME_TAIL_MAX : 0))
		answer_message(envelope);
	if (missing)
		return;
	if (xfer->slice.recv) {
		tide_recv_complete(envelope, &xfer->slice, 0);
	} else {
		tide_target_written(envelope, &xfer->mrs);
		tide_ctrl_fin(envelope->conn, envelope->id, 0);
	}
	free_xfer(xfer);
}

void tide_xfer_fail(struct tide_xfer *xfer, int error)
{
	tide_conn_recall(xfer->envelope.conn, &xfer->slice.buffer);
	if (xfer->slice.recv)
		tide_recv_complete(&xfer->envelope, &xfer->slice, error);
	free_xfer(xfer);
}

void tide_xfer_refuse(struct tide_xfer *xfer, int error, int their_error)
{
	tide_ctrl_fin(xfer->envelope.conn, xfer->envelope.id, their_error);
	tide_xfer_fail(xfer, error);
}

#include "proto/core/xfer.h"

#include "proto/core/ctrl.h"

_Static_assert(sizeof(struct tide_xfer) <= TIDE_BLOCK_SIZE, "a block holds a transfer");

struct tide_xfer *tide_xfer_new(const struct tide_envelope *envelope,
				const struct tide_slice *slice, size_t filled)
{
	struct tide_conn *conn = envelope->conn;
	struct tide_xfer *xfer = tide_reserve_take(conn->worker);

	assert(filled < slice->buffer.size);
	xfer->envelope = *envelope;
	xfer->slice = *slice;
	xfer->filled = filled;
	xfer->cancel_mark = 0;
	tide_list_append(&conn->rx.xfers, &xfer->member);
	tide_hash_insert(&conn->worker->xfers_by_id, &xfer->by_id,
			 tide_conn_hash(conn, envelope->id));
	if (tide_xfer_is_message(xfer)) {
		tide_list_init(&xfer->by_context.chain);
		if (tide_unlikely(conn->worker->xfers_by_context.count))
			tide_xfer_hash_context(xfer);
	} else {
		xfer->mrs.count = 0;
		/* Receives bound the number of messages; nothing but credit bounds the writes. */
		tide_ctrl_owe(conn);
	}
	return xfer;
}

void tide_xfer_hash_context(struct tide_xfer *xfer)
{
	tide_hash_insert(&xfer->envelope.conn->worker->xfers_by_context, &xfer->by_context,
			 tide_hash_pointer(xfer->slice.recv->context));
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

void tide_xfer_finish(struct tide_xfer *xfer, int error)
{
	struct tide_conn *conn = xfer->envelope.conn;

	if (error)
		tide_channel_revoke(conn->channel, &xfer->slice.buffer);
	if (tide_xfer_is_message(xfer) && tide_list_linked(&xfer->by_context.chain))
		tide_hash_remove(&conn->worker->xfers_by_context, &xfer->by_context);
	if (tide_xfer_is_message(xfer))
		tide_recv_complete(&xfer->envelope, &xfer->slice, error);
	else
		tide_ctrl_settle(conn);
	tide_list_unlink(&xfer->member);
	tide_hash_remove(&conn->worker->xfers_by_id, &xfer->by_id);
	tide_reserve_recycle(conn->worker, &conn->worker->blocks, xfer);
}

void tide_xfer_abort(struct tide_xfer *xfer, int error, int their_error)
{
	assert(error && their_error);
	tide_ctrl_fin(xfer->envelope.conn, xfer->envelope.id, their_error);
	tide_xfer_finish(xfer, error);
}

#include "proto/core/ctrl.h"

#include "proto/core/ep.h"

/* A reply that found no room in the channel. */
struct queued_reply {
	struct tide_list member;
	struct tide_frame frame;
	uint8_t payload[];
};
_Static_assert(sizeof(struct queued_reply) <= TIDE_BLOCK_SIZE, "a block holds a reply");

static bool try_to_send(struct tide_conn *conn, const struct tide_frame *frame,
			const struct tide_buffer *payload)
{
	void *room = tide_channel_reserve(conn->channel, frame->length);

	if (!room)
		return false;
	if (frame->length)
		tide_buffer_read(payload, 0, room, frame->length);
	tide_conn_emit(conn, *frame);
	return true;
}

static bool is_clear(const struct tide_conn *conn)
{
	return conn->open && tide_list_empty(&conn->replies);
}

static struct tide_pool *pool_for(struct tide_worker *worker, size_t length)
{
	return length ? tide_worker_pool_for(worker, length) : &worker->blocks;
}

bool tide_ctrl_prepare(struct tide_conn *conn, size_t size)
{
	return tide_pool_fill(
		size > TIDE_ATOMIC_MAX ? &conn->worker->ops : pool_for(conn->worker, size), !!size);
}

static void send_or_queue(struct tide_conn *conn, const struct tide_frame *frame,
			  const struct tide_buffer *payload)
{
	struct queued_reply *reply;

	if (!conn->channel || !tide_close_allows_frames(&conn->link.close) ||
	    (is_clear(conn) && try_to_send(conn, frame, payload)))
		return;
	reply = frame->length ? tide_pool_pop(pool_for(conn->worker, frame->length))
			      : tide_reserve_take(conn->worker);
	reply->frame = *frame;
	if (frame->length)
		tide_buffer_read(payload, 0, reply->payload, frame->length);
	tide_list_append(&conn->replies, &reply->member);
	tide_conn_owe_reply(conn);
	tide_conn_defer(conn);
}

static void free_queued(struct tide_conn *conn, struct queued_reply *reply)
{
	tide_list_unlink(&reply->member);
	tide_reserve_recycle(conn->worker, pool_for(conn->worker, reply->frame.length), reply);
	tide_conn_reply_is_out(conn);
}

static void free_read(struct tide_op *op)
{
	tide_conn_reply_is_out(op->conn);
	tide_op_free(op);
}

void tide_ctrl_send(struct tide_conn *conn, const struct tide_frame *frame)
{
	send_or_queue(conn, frame, NULL);
}

void tide_ctrl_fin(struct tide_conn *conn, uint32_t id, int error)
{
	struct tide_frame done = {.type = TIDE_FRAME_FIN, .id = id, .data = (uint64_t) error};

	if (tide_unlikely(conn->provisional_in) && !tide_ep_is_over_bound(conn->ep)) {
		conn->provisional_in = false;
		done.flags = TIDE_FRAME_WITHIN_BOUND;
	}
	tide_ctrl_send(conn, &done);
}

void tide_ctrl_fin_with(struct tide_conn *conn, uint32_t id, const struct tide_buffer *fetched)
{
	const struct tide_frame done = {
		.length = (uint32_t) fetched->size, .type = TIDE_FRAME_FIN, .id = id};

	send_or_queue(conn, &done, fetched);
}

void tide_ctrl_read(const struct tide_envelope *envelope, const struct tide_buffer *memory,
		    const struct tide_mr_set *mrs)
{
	struct tide_conn *conn = envelope->conn;
	struct tide_op *op;

	/* Copied at once, so that no later write can overtake it. */
	if (memory->size <= TIDE_ATOMIC_MAX) {
		tide_ctrl_fin_with(conn, envelope->id, memory);
		tide_cntr_note(envelope->rx_ctx->remote_reads, false);
		return;
	}
	op = tide_op_new(conn);
	tide_list_append(&conn->streaming, &op->member);
	tide_conn_owe_reply(conn);
	tide_conn_defer(conn);
	op->frame.id = envelope->id;
	op->payload = *memory;
	op->wanted = memory->size;
	op->mrs = *mrs;
	op->rx_ctx = envelope->rx_ctx;
	tide_conn_expose(conn);
}

void tide_ctrl_end_read(struct tide_op *op, int error)
{
	if (!error)
		tide_cntr_note(op->rx_ctx->remote_reads, false);
	tide_ctrl_fin(op->conn, op->frame.id, error);
	free_read(op);
}

void tide_ctrl_stop_reading(struct tide_conn *conn, const struct tide_mr *mr)
{
	tide_list_each(struct tide_op, op, &conn->streaming, member) {
		if (!op->tx_ctx && (!mr || tide_mr_set_includes(&op->mrs, mr)))
			tide_ctrl_end_read(op, mr ? FI_EACCES : FI_ECONNRESET);
	}
}

void tide_ctrl_abort(struct tide_conn *conn, uint32_t id)
{
	tide_list_each(struct tide_op, op, &conn->streaming, member) {
		if (!op->tx_ctx && op->frame.id == id)
			free_read(op);
	}
}

void tide_ctrl_send_queued(struct tide_conn *conn)
{
	tide_list_each(struct queued_reply, reply, &conn->replies, member) {
		struct tide_buffer payload;

		tide_buffer_set(&payload, reply->payload, reply->frame.length);
		if (!try_to_send(conn, &reply->frame, &payload)) {
			tide_conn_defer(conn);
			return;
		}
		free_queued(conn, reply);
	}
}

void tide_ctrl_forget_all(struct tide_conn *conn)
{
	tide_ctrl_stop_reading(conn, NULL);
	tide_list_each(struct queued_reply, reply, &conn->replies, member)
		free_queued(conn, reply);
}

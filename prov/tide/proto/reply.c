#include "proto/reply.h"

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

static struct tide_op *new_reply(struct tide_conn *conn, struct tide_list *queue)
{
	struct tide_op *op = tide_op_new(conn);

	if (!op) {
		tide_channel_fail(conn->channel, "out of memory");
		return NULL;
	}
	tide_list_append(queue, &op->member);
	tide_conn_defer(conn);
	return op;
}

static void send_or_queue(struct tide_conn *conn, const struct tide_frame *frame,
			  const struct tide_buffer *payload)
{
	struct tide_op *op;

	if (!conn->channel || conn->parting.said_bye ||
	    (is_clear(conn) && try_to_send(conn, frame, payload)))
		return;
	op = new_reply(conn, &conn->replies);
	if (!op)
		return;
	op->frame = *frame;
	if (!frame->length)
		return;
	op->payload = *payload;
	if (!tide_op_copy_payload(op)) {
		tide_op_free(op);
		tide_channel_fail(conn->channel, "out of memory");
	}
}

void tide_reply(struct tide_conn *conn, const struct tide_frame *frame)
{
	send_or_queue(conn, frame, NULL);
}

void tide_reply_fetched(struct tide_conn *conn, uint32_t id, const struct tide_buffer *fetched)
{
	const struct tide_frame done = {
		.length = (uint32_t) fetched->size, .type = TIDE_FRAME_DONE, .id = id};

	send_or_queue(conn, &done, fetched);
}

void tide_reply_read(const struct tide_envelope *envelope, const struct tide_buffer *memory,
		     const struct tide_regions *regions)
{
	struct tide_conn *conn = envelope->conn;
	struct tide_op *op;

	/* Copied at once, so that no later write can overtake it. */
	if (memory->size <= TIDE_ATOMIC_MAX) {
		tide_reply_fetched(conn, envelope->id, memory);
		tide_counter_note(envelope->receiver->remote_reads, false);
		return;
	}
	op = new_reply(conn, &conn->streaming);
	if (!op)
		return;
	op->frame.id = envelope->id;
	op->payload = *memory;
	op->wanted = memory->size;
	op->regions = *regions;
	op->receiver = envelope->receiver;
	tide_conn_expose(conn);
}

void tide_reply_end_read(struct tide_op *op, int error)
{
	if (!error)
		tide_counter_note(op->receiver->remote_reads, false);
	tide_reply_done(op->conn, op->frame.id, error);
	tide_op_free(op);
}

void tide_reply_stop_reading(struct tide_conn *conn, const struct tide_region *region)
{
	tide_list_each(struct tide_op, op, &conn->streaming, member) {
		if (!op->sender && (!region || tide_regions_include(&op->regions, region)))
			tide_reply_end_read(op, region ? FI_EACCES : FI_ECONNRESET);
	}
}

void tide_reply_abort(struct tide_conn *conn, uint32_t id)
{
	tide_list_each(struct tide_op, op, &conn->streaming, member) {
		if (!op->sender && op->frame.id == id)
			tide_op_free(op);
	}
}

void tide_reply_send_queued(struct tide_conn *conn)
{
	tide_list_each(struct tide_op, op, &conn->replies, member) {
		if (!try_to_send(conn, &op->frame, &op->payload)) {
			tide_conn_defer(conn);
			return;
		}
		tide_op_free(op);
	}
}

void tide_reply_forget_all(struct tide_conn *conn)
{
	tide_reply_stop_reading(conn, NULL);
	tide_list_each(struct tide_op, op, &conn->replies, member)
		tide_op_free(op);
}

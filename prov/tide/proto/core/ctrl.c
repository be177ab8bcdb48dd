#include "proto/core/ctrl.h"

#include "proto/core/ep.h"

struct queued_frame {
	struct tide_list member;
	struct tide_frame frame;
	uint8_t payload[];
};
_Static_assert(sizeof(struct queued_frame) <= TIDE_BLOCK_SIZE, "a block holds a control frame");

void tide_ctrl_owe(struct tide_conn *conn)
{
	if (conn->ctrl.owed++ == TIDE_RESPONSES_OWED_MAX)
		tide_conn_update_gate(conn);
}

void tide_ctrl_settle(struct tide_conn *conn)
{
	assert(conn->ctrl.owed);
	if (--conn->ctrl.owed != TIDE_RESPONSES_OWED_MAX)
		return;
	tide_conn_update_gate(conn);
	tide_conn_defer(conn); /* to return the credit that was withheld */
}

static struct tide_pool *pool_for(struct tide_worker *worker, size_t length)
{
	return length ? tide_worker_pool_for(worker, length) : &worker->blocks;
}

bool tide_ctrl_prepare(struct tide_conn *conn, size_t size)
{
	struct tide_pool *pool = pool_for(conn->worker, size);

	return tide_likely(!size || pool->spare) || tide_pool_fill(pool, 1);
}

static TIDE_NOINLINE void enqueue(struct tide_conn *conn, const struct tide_frame *frame,
				  const struct tide_buffer *payload)
{
	struct queued_frame *queued = frame->length
					      ? tide_pool_pop(pool_for(conn->worker, frame->length))
					      : tide_reserve_take(conn->worker);

	queued->frame = *frame;
	if (frame->length)
		tide_buffer_read(payload, 0, queued->payload, frame->length);
	tide_list_append(&conn->ctrl.queued, &queued->member);
	tide_ctrl_owe(conn);
	tide_conn_defer(conn);
}

static void dequeue(struct tide_conn *conn, struct queued_frame *queued)
{
	tide_list_unlink(&queued->member);
	tide_reserve_recycle(conn->worker, pool_for(conn->worker, queued->frame.length), queued);
	tide_ctrl_settle(conn);
}

TIDE_INLINE void send_or_queue(struct tide_conn *conn, struct tide_frame *frame,
			       const struct tide_buffer *payload)
{
	if (conn->gate > TIDE_GATE_SHUT && tide_list_empty(&conn->ctrl.queued) &&
	    tide_conn_send(conn, frame, &(struct tide_payload){.buffer = payload}))
		return;
	if (conn->channel && tide_close_allows_frames(&conn->link.close))
		enqueue(conn, frame, payload);
}

void tide_ctrl_send(struct tide_conn *conn, const struct tide_frame *frame)
{
	struct tide_frame copy = *frame;

	assert(!frame->length);
	send_or_queue(conn, &copy, NULL);
}

void tide_ctrl_fin(struct tide_conn *conn, uint32_t id, int error)
{
	struct tide_frame fin = {.type = TIDE_FRAME_FIN, .id = id, .data = (uint64_t) error};

	if (tide_unlikely(conn->rx.provisional) && !tide_ep_is_over_bound(conn->ep)) {
		conn->rx.provisional = false;
		fin.flags = TIDE_FRAME_WITHIN_BOUND;
	}
	send_or_queue(conn, &fin, NULL);
}

void tide_ctrl_fin_with(struct tide_conn *conn, uint32_t id, const struct tide_buffer *fetched)
{
	struct tide_frame fin = {
		.length = (uint32_t) fetched->size, .type = TIDE_FRAME_FIN, .id = id};

	assert(fetched->size <= TIDE_ATOMIC_MAX);
	send_or_queue(conn, &fin, fetched);
}

void tide_ctrl_send_queued(struct tide_conn *conn)
{
	tide_list_each(struct queued_frame, queued, &conn->ctrl.queued, member) {
		struct tide_buffer payload;

		tide_buffer_set(&payload, queued->payload, queued->frame.length);
		if (!tide_conn_send(conn, &queued->frame,
				    &(struct tide_payload){.buffer = &payload})) {
			tide_conn_defer(conn);
			return;
		}
		dequeue(conn, queued);
	}
}

void tide_ctrl_clear(struct tide_conn *conn)
{
	tide_list_each(struct queued_frame, queued, &conn->ctrl.queued, member)
		dequeue(conn, queued);
	assert(!conn->ctrl.owed);
}

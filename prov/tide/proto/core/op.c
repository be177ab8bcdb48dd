#include "proto/core/op.h"

#include "proto/core/ctrl.h"

_Static_assert(TIDE_CONTEXTS_MAX <= 1 << TIDE_FRAME_ID_SHIFT, "an id names its transmit context");

struct tide_op *tide_op_new(struct tide_conn *conn, struct tide_tx_ctx *tx_ctx)
{
	struct tide_op *op = tide_pool_get(&conn->worker->ops);

	if (!op)
		return NULL;
	tide_list_init(&op->member);
	op->conn = conn;
	op->tx_ctx = tx_ctx;
	op->txq = tx_ctx ? &conn->tx.queues[tx_ctx->index] : NULL;
	op->flags = 0;
	op->frame = (struct tide_frame){.id = tx_ctx ? tx_ctx->index : 0};
	op->state = TIDE_OP_QUEUED;
	op->counted = 0;
	op->route = TIDE_OP_BY_REQUEST;
	op->has_cts = op->has_context_hashed = false;
	op->payload.size = op->payload.count = op->result.size = op->result.count = 0;
	op->sent = op->fetched = op->put_end = 0;
	op->copy = NULL;
	op->mr_desc = NULL;
	return op;
}

void tide_op_free(struct tide_op *op)
{
	struct tide_worker *worker = op->conn->worker;

	assert(!op->counted);
	if (op->copy)
		tide_pool_put(tide_worker_pool_for(worker, op->payload.size), op->copy);
	tide_reserve_recycle(worker, &worker->ops, op);
}

uint8_t *tide_op_own_payload(struct tide_op *op, size_t size)
{
	op->copy = tide_pool_get(tide_worker_pool_for(op->conn->worker, size));
	tide_buffer_set(&op->payload, op->copy, size);
	return op->copy;
}

bool tide_op_copy_payload(struct tide_op *op)
{
	struct tide_buffer original = op->payload;

	if (!tide_op_own_payload(op, original.size))
		return false;
	tide_buffer_read(&original, 0, op->copy, original.size);
	return true;
}

void tide_op_enqueue(struct tide_op *op)
{
	struct tide_txq *txq = op->txq;

	assert(op->state < TIDE_OP_STREAMING && !tide_list_linked(&op->member));
	op->queued_ms = op->conn->gate < TIDE_GATE_REQUESTS ? tide_boot_ms() : TIDE_NEVER;
	tide_list_append(&txq->ops, &op->member);
	if (tide_list_linked(&txq->member))
		return;
	tide_list_append(&op->conn->tx.busy, &txq->member);
	tide_conn_update_gate(op->conn);
}

TIDE_INLINE void unlink_op(struct tide_op *op)
{
	struct tide_txq *txq = op->txq;

	tide_list_unlink(&op->member);
	if (op->state >= TIDE_OP_STREAMING || !tide_list_linked(&txq->member) ||
	    !tide_list_empty(&txq->ops))
		return;
	tide_list_remove(&txq->member);
	tide_conn_update_gate(op->conn);
}

void tide_op_move(struct tide_op *op, enum tide_op_state state)
{
	struct tide_conn_tx *tx = &op->conn->tx;

	assert(state >= TIDE_OP_STREAMING);
	if (tide_list_linked(&op->member))
		unlink_op(op);
	op->state = state;
	tide_list_append(state == TIDE_OP_STREAMING ? &tx->streaming : &tx->unacked, &op->member);
}

uint32_t tide_op_unused_id(struct tide_conn *conn, const struct tide_tx_ctx *tx_ctx)
{
	uint32_t id;

	do
		id = ++conn->worker->last_id << TIDE_FRAME_ID_SHIFT | tx_ctx->index;
	while (!(id >> TIDE_FRAME_ID_SHIFT) || tide_op_find(conn, id));
	return id;
}

void tide_op_add_id(struct tide_op *op, uint32_t id)
{
	assert(!tide_op_has_id(op) && tide_frame_tx_ctx(id) == op->tx_ctx->index);
	op->frame.id = id;
	tide_hash_insert(&op->conn->worker->ops_by_id, &op->by_id, id >> TIDE_FRAME_ID_SHIFT);
}

void tide_op_remove_id(struct tide_op *op)
{
	if (tide_op_has_id(op))
		tide_hash_remove(&op->conn->worker->ops_by_id, &op->by_id);
	op->frame.id = op->tx_ctx->index;
}

struct tide_op *tide_op_find(struct tide_conn *conn, uint32_t id)
{
	tide_hash_each(struct tide_op, op, &conn->worker->ops_by_id, id >> TIDE_FRAME_ID_SHIFT,
		       by_id) {
		if (op->frame.id == id && op->conn == conn)
			return op;
	}
	return NULL;
}

void tide_op_hash_context(struct tide_op *op)
{
	if (!op->tx_ctx || tide_op_is_inject(op))
		return;
	op->has_context_hashed = true;
	tide_hash_insert(&op->conn->worker->ops_by_context, &op->by_context,
			 tide_hash_pointer(op->context));
}

void tide_op_submitted(struct tide_op *op)
{
	op->conn->tx.unfinished++;
	if (tide_unlikely(op->conn->worker->ops_by_context.count))
		tide_op_hash_context(op);
	tide_op_count(op, TIDE_TXQ_BACKLOG);
}

void tide_op_count_long_read(struct tide_op *op)
{
	tide_op_count(op, TIDE_TXQ_LONG_READS);
	if (op->tx_ctx->order & FI_ORDER_SAR && !op->conn->tx.gating_reads++)
		tide_conn_update_gate(op->conn);
}

static void uncount_all(struct tide_op *op)
{
	if (tide_unlikely(tide_op_is_counted(op, TIDE_TXQ_LONG_READS)) &&
	    op->tx_ctx->order & FI_ORDER_SAR && !--op->conn->tx.gating_reads)
		tide_conn_update_gate(op->conn);
	for (unsigned counted = op->counted; counted; counted &= counted - 1)
		op->txq->counts[__builtin_ctz(counted)]--;
	op->counted = 0;
}

static TIDE_NOINLINE void leave_route(struct tide_op *op)
{
	struct tide_conn *conn = op->conn;

	if (op->route == TIDE_OP_BY_REPEAT) {
		conn->tx.repeats--;
	} else {
		if (op->access.state == TIDE_ACCESS_PENDING)
			conn->channel->one_sided->withdraw(conn->channel, &op->access);
		tide_list_unlink(&op->access.member);
		tide_conn_update_gate(conn);
	}
	op->route = TIDE_OP_BY_REQUEST;
}

void tide_op_requeue(struct tide_op *op)
{
	assert(op->route == TIDE_OP_BY_ACCESS && op->access.state == TIDE_ACCESS_LOST);
	leave_route(op);
	uncount_all(op);
	tide_op_count(op, TIDE_TXQ_BACKLOG);
	tide_list_remove(&op->member);
	op->state = TIDE_OP_QUEUED;
	tide_op_enqueue(op);
	tide_list_unlink(&op->member);
	tide_list_append(op->txq->ops.next, &op->member);
}

static struct tide_cntr *counter_of(const struct tide_op *op)
{
	if (tide_op_is_message(op))
		return op->tx_ctx->sends;
	return op->flags & FI_READ ? op->tx_ctx->reads : op->tx_ctx->writes;
}

static void report_failure(const struct tide_op *op, int error)
{
	struct tide_completion completion = tide_tx_ctx_completion(op->context, op->flags);

	if (op->flags & FI_TAGGED)
		completion.entry.tag = op->frame.tag;
	if (op->tx_ctx->cq && error != TIDE_DROPPED)
		tide_cq_write(op->conn->worker, op->tx_ctx->cq, &completion,
			      &(struct tide_failure){.error = error});
	tide_cntr_note_error(counter_of(op));
}

/* Returns the operation's outcome, which an unreadable tail turns into FI_EFAULT. */
static int take_buffers_back(struct tide_op *op, int error)
{
	struct tide_channel *channel = op->conn->channel;

	if (op->put_end && channel && !channel->bulk->finish(channel, &op->payload, op->put_end) &&
	    !error)
		return FI_EFAULT;
	if (error)
		tide_channel_revoke(channel, &op->result);
	return error;
}

void tide_op_finish(struct tide_op *op, int error)
{
	assert(op->tx_ctx && op->conn->tx.unfinished);
	if (tide_unlikely(op->route))
		leave_route(op);
	error = take_buffers_back(op, error);
	if (tide_likely(!error && !(op->flags & TIDE_OP_UNREPORTED)))
		tide_tx_ctx_report(op->tx_ctx, counter_of(op), op->context, op->flags,
				   tide_op_size(op));
	else if (!(op->flags & TIDE_OP_UNREPORTED))
		report_failure(op, error);
	if (tide_unlikely(op->has_context_hashed))
		tide_hash_remove(&op->conn->worker->ops_by_context, &op->by_context);
	tide_op_remove_id(op);
	uncount_all(op);
	unlink_op(op);
	op->conn->tx.unfinished--;
	tide_op_free(op);
}

void tide_op_abort(struct tide_op *op, int error)
{
	struct tide_conn *conn = op->conn;

	if (op->state >= TIDE_OP_WRITING && op->route != TIDE_OP_BY_ACCESS) {
		tide_ctrl_send(conn,
			       &(struct tide_frame){.type = TIDE_FRAME_ABORT, .id = op->frame.id});
		op->txq->unsettled |= !tide_op_is_message(op);
	}
	tide_op_finish(op, error);
	tide_conn_defer(conn); /* what was behind it may be free to go */
}

void tide_op_finish_response(struct tide_op *op, int error)
{
	assert(!op->tx_ctx && op->state == TIDE_OP_STREAMING);
	if (!error)
		tide_cntr_note(op->rx_ctx->remote_reads, op->payload.size);
	tide_ctrl_fin(op->conn, op->frame.id, error);
	tide_ctrl_settle(op->conn);
	tide_list_unlink(&op->member);
	tide_op_free(op);
}

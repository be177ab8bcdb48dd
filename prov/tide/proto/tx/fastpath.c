#include "proto/tx/fastpath.h"

#include "proto/core/reserve.h"

/* Under an order, anything long that is in flight is left to tx/order.c to judge. */
static bool may_start(const struct tide_conn *conn, const struct tide_tx_ctx *tx_ctx)
{
	const uint32_t *counts = conn->tx.queues[tx_ctx->index].counts;

	return counts[TIDE_TXQ_BACKLOG] < tx_ctx->queue_size &&
	       !(tx_ctx->order && (counts[TIDE_TXQ_LONG_SENDS] || counts[TIDE_TXQ_LONG_READS])) &&
	       (tide_likely(conn->worker->ops.spare) || tide_pool_fill(&conn->worker->ops, 1)) &&
	       tide_reserve_admits_request(conn->worker);
}

static void write_request(struct tide_conn *conn, const struct tide_short_access *access,
			  uint32_t id, size_t length)
{
	uint8_t *payload = tide_shm_of(conn->channel)->writer.draft;
	uint8_t *operand = payload + sizeof(access->start);
	struct tide_frame frame = {
		.type = (uint8_t) access->type, .id = id, .tag = access->form.tag};

	if (access->flags & FI_REMOTE_CQ_DATA) {
		frame.flags = TIDE_FRAME_CQ_DATA;
		frame.data = access->data;
	}
	memcpy(payload, &access->start.address, sizeof(uint64_t));
	memcpy(payload + sizeof(uint64_t), &access->start.key, sizeof(uint64_t));
	for (uint32_t i = 0; i < access->operand_count; i++, operand += access->form.size)
		tide_copy_short(operand, access->operands[i], access->form.size);
	if (tide_fastpath_write(conn, frame, payload, length))
		tide_fastpath_follow_up(conn, length);
	tide_credits_spend(&conn->credits, tide_credit_cost(length));
}

static void await_fin(struct tide_conn *conn, struct tide_tx_ctx *tx_ctx,
		      const struct tide_short_access *access, uint32_t id)
{
	struct tide_op *op = tide_op_new(conn, tx_ctx);

	assert(op); /* see may_start */
	op->context = access->context;
	op->flags = access->flags;
	op->frame.type = (uint8_t) access->type;
	op->payload.size = op->sent = op->wanted =
		(size_t) access->operand_count * access->form.size;
	if (access->flags & FI_READ)
		tide_buffer_set(&op->result, access->result, access->form.size);
	tide_op_add_id(op, id);
	tide_op_submitted(op);
	tide_op_count(op, TIDE_TXQ_IN_FLIGHT);
	tide_op_move(op, TIDE_OP_UNACKED);
	tide_conn_count_out(conn, tide_op_size(op));
}

__attribute__((flatten)) bool tide_fastpath_access(struct tide_tx_ctx *tx_ctx, fi_addr_t dest,
						   const struct tide_short_access *access)
{
	size_t length = sizeof(access->start) + (size_t) access->operand_count * access->form.size;
	struct tide_conn *conn = tide_fastpath_route(tx_ctx->ep, dest);
	uint32_t id;

	assert(tide_worker_held(tx_ctx->ep->worker) && access->form.size <= TIDE_SHORT_READ_MAX);
	if (tide_unlikely(!conn || access->flags & FI_FENCE ||
			  !tide_fastpath_can_write(conn, length) || !may_start(conn, tx_ctx)))
		return false;
	assert(!conn->channel->one_sided && !conn->channel->bulk);
	id = tide_op_unused_id(conn, tx_ctx);
	write_request(conn, access, id, length);
	await_fin(conn, tx_ctx, access, id);
	return true;
}

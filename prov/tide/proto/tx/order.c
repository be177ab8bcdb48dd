#include "proto/tx/order.h"

uint64_t tide_order_to_keep(uint64_t msg_order, size_t max_order_war_size)
{
	return msg_order &
	       (TIDE_ORDER_AFTER_READ | TIDE_ORDER_AFTER_SEND |
		(max_order_war_size > TIDE_SHORT_READ_MAX ? TIDE_ORDER_WRITE_AFTER_READ : 0));
}

/* The orders in which this request is the later of the two. */
static uint64_t orders_of(const struct tide_op *op)
{
	const uint64_t as_write = FI_ORDER_WAS | TIDE_ORDER_WRITE_AFTER_READ;
	const uint64_t as_read = FI_ORDER_RAS | FI_ORDER_RAR | FI_ORDER_RMA_RAR;

	if (tide_op_is_message(op))
		return FI_ORDER_SAR;
	if (tide_op_is_long_read(op))
		return FI_ORDER_RAS; /* the target serves long reads in turn */
	if (op->flags & FI_WRITE)
		return as_write;
	return op->flags & FI_ATOMIC ? as_read | as_write : as_read;
}

bool tide_order_holds_back(const struct tide_op *op)
{
	const uint32_t *counts = op->txq->counts;
	uint64_t orders = op->tx_ctx->order & orders_of(op);

	return (op->flags & FI_FENCE && counts[TIDE_TXQ_IN_FLIGHT]) ||
	       (orders & TIDE_ORDER_AFTER_SEND && counts[TIDE_TXQ_LONG_SENDS]) ||
	       (orders & ~TIDE_ORDER_AFTER_SEND && counts[TIDE_TXQ_LONG_READS]);
}

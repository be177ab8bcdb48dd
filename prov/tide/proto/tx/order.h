/*
 * When a request has to wait for earlier ones of its transmit context.
 *
 * The target takes requests in the order of sending, and a long write's data keeps its place, so
 * most of libfabric's orders hold at no cost. Two kinds of data can be overtaken: that of a long
 * read, which the target fetches piece by piece, and that of a long message, which follows its CTS.
 * A request waits for those only if its context was opened with the order that forbids it.
 */
#ifndef TIDE_PROTO_TX_ORDER_H
#define TIDE_PROTO_TX_ORDER_H

#include "proto/core/op.h"

#define TIDE_ORDER_AFTER_READ (FI_ORDER_RAR | FI_ORDER_RMA_RAR | FI_ORDER_SAR)
#define TIDE_ORDER_AFTER_SEND (FI_ORDER_RAS | FI_ORDER_WAS)

/* These orders hold at no cost after a read of up to TIDE_SHORT_READ_MAX. */
#define TIDE_ORDER_WRITE_AFTER_READ (FI_ORDER_WAR | FI_ORDER_RMA_WAR)

/* The orders that a context has to wait for, out of those and the size that it was opened with. */
uint64_t tide_order_to_keep(uint64_t msg_order, size_t max_order_war_size);

/* Whether the first request of a queue has to wait for one that is in flight. */
bool tide_order_holds_back(const struct tide_op *op);

static inline bool tide_op_is_long_read(const struct tide_op *op)
{
	return op->result.size > TIDE_SHORT_READ_MAX;
}

#endif

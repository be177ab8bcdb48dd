#include "proto/tx/one_sided.h"

#include "proto/tx/order.h"

static const struct tide_buffer *local_of(const struct tide_op *op)
{
	return op->flags & FI_READ ? &op->result : &op->payload;
}

/*
 * Only the target's processor can report CQ data, keep the orders that cost a wait, and check
 * several ranges before it touches any.
 */
static bool could_be_access(const struct tide_op *op)
{
	return op->flags & FI_RMA && !(op->flags & FI_REMOTE_CQ_DATA) && !op->tx_ctx->order &&
	       op->conn->channel->one_sided && local_of(op)->size &&
	       ((union tide_rma_form){.tag = op->frame.tag}).rma_iov_count == 1;
}

/* Only reading it back shows that a write has been delivered. */
static uint32_t rights_for(const struct tide_op *op)
{
	if (op->flags & FI_READ)
		return TIDE_MAY_READ;
	return op->flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
		       ? TIDE_MAY_WRITE | TIDE_MAY_READ
		       : TIDE_MAY_WRITE;
}

static enum tide_choice start_access(struct tide_op *op, int grant,
				     const struct tide_remote_range *range)
{
	struct tide_conn *conn = op->conn;
	struct tide_channel *channel = conn->channel;
	enum tide_access_start outcome;

	/* A repeat needs the payload. */
	if (op->flags & FI_INJECT && !op->copy && !tide_op_copy_payload(op))
		return TIDE_CHOICE_REQUEST;
	op->access = (struct tide_access){.local = local_of(op),
					  .mr_desc = op->mr_desc,
					  .number = channel->writes_started + 1};
	outcome = channel->one_sided->start(channel, grant, range, &op->access);
	if (outcome != TIDE_ACCESS_STARTED)
		return outcome == TIDE_ACCESS_NO_ROOM ? TIDE_CHOICE_WAIT : TIDE_CHOICE_REQUEST;
	op->route = TIDE_OP_BY_ACCESS;
	op->wanted = 0;
	tide_list_append(&conn->tx.accesses, &op->access.member);
	tide_conn_update_gate(conn);
	tide_conn_count_out(conn, range->size);
	tide_op_count(op, TIDE_TXQ_IN_FLIGHT);
	if (op->flags & FI_WRITE) {
		channel->writes_started++;
		tide_op_count(op, TIDE_TXQ_ONE_SIDED_WRITES);
	} else if (!tide_op_is_long_read(op)) {
		tide_op_count(op, TIDE_TXQ_ONE_SIDED_READS);
	}
	return TIDE_CHOICE_ACCESS;
}

/*
 * Behind a request that has to be served, another is quicker than a wait. But a steady flow of
 * those would never end, so behind them alone it does wait.
 */
static enum tide_choice choose_for_rma(struct tide_op *op)
{
	struct tide_channel *channel = op->conn->channel;
	const struct tide_remote_range range = {
		.key = op->rma_iov->key,
		.address = op->rma_iov->address,
		.size = op->rma_iov->size,
		.rights = rights_for(op),
		.context = op->frame.context,
	};
	int grant = channel->one_sided->find_grant(channel, &range);

	if (grant < 0)
		op->frame.flags |= TIDE_FRAME_WANTS_GRANT;
	/* A later write that landed first would make the target skip a repeat. */
	if (grant < 0 || op->txq->unsettled || op->conn->tx.repeats)
		return TIDE_CHOICE_REQUEST;
	if (op->txq->counts[TIDE_TXQ_SERVED])
		return TIDE_CHOICE_FOLLOWING_REQUEST;
	if (op->txq->counts[TIDE_TXQ_FOLLOWING])
		return TIDE_CHOICE_WAIT;
	return start_access(op, grant, &range);
}

enum tide_choice tide_one_sided_choose(struct tide_op *op)
{
	const uint32_t *counts = op->txq->counts;
	enum tide_choice choice;

	/* FI_ORDER_WAR always holds after a short read. */
	if (counts[TIDE_TXQ_ONE_SIDED_READS] && op->flags & (FI_WRITE | FI_ATOMIC))
		return TIDE_CHOICE_WAIT;
	choice = could_be_access(op) ? choose_for_rma(op) : TIDE_CHOICE_REQUEST;
	return choice != TIDE_CHOICE_ACCESS && counts[TIDE_TXQ_ONE_SIDED_WRITES] ? TIDE_CHOICE_WAIT
										 : choice;
}

static void repeat(struct tide_op *op)
{
	struct tide_conn *conn = op->conn;

	conn->traffic.messages_out--; /* its request will be counted instead */
	conn->traffic.bytes_out -= tide_op_size(op);
	tide_op_requeue(op);
	if (op->flags & FI_READ)
		return;
	op->route = TIDE_OP_BY_REPEAT;
	op->frame.flags |= TIDE_FRAME_REPEAT;
	op->frame.data = op->access.number;
	conn->tx.repeats++;
}

void tide_one_sided_collect(struct tide_conn *conn)
{
	struct tide_list *accesses = &conn->tx.accesses;

	tide_list_each(struct tide_op, op, accesses, access.member) {
		if (op->access.state == TIDE_ACCESS_PENDING)
			return;
		if (op->access.state == TIDE_ACCESS_LOST)
			break;
		tide_op_finish(op, 0);
	}
	/* The rest were lost together. The newest goes back first, and so ends up last. */
	while (!tide_list_empty(accesses))
		repeat(tide_container(accesses->prev, struct tide_op, access.member));
}

#include "proto/tx/tx.h"

#include "proto/core/ctrl.h"
#include "proto/rndv/rndv.h"
#include "proto/tx/one_sided.h"
#include "proto/tx/order.h"

static uint8_t fin_flag_for(uint64_t flags)
{
	if (flags & FI_MATCH_COMPLETE)
		return TIDE_FRAME_FIN_ON_MATCH;
	return flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE) ? TIDE_FRAME_FIN_ON_ARRIVAL
								     : 0;
}

int tide_tx_prepare(struct tide_conn *conn, struct tide_tx_ctx *tx_ctx, uint8_t peer_rx_ctx,
		    uint64_t flags, void *context, struct tide_op **op)
{
	if (conn->tx.queues[tx_ctx->index].counts[TIDE_TXQ_BACKLOG] >= tx_ctx->queue_size) {
		/* Some applications only try again, and never read a completion queue. */
		tide_progress_run(&conn->worker->progress);
		return -FI_EAGAIN;
	}
	*op = tide_op_new(conn, tx_ctx);
	if (!*op)
		return -FI_ENOMEM;
	(*op)->context = context;
	(*op)->flags = flags;
	(*op)->frame.context = peer_rx_ctx;
	(*op)->frame.flags = flags & FI_REMOTE_CQ_DATA ? TIDE_FRAME_CQ_DATA : 0;
	if (flags & FI_SEND)
		(*op)->frame.flags |= fin_flag_for(flags);
	return 0;
}

/* Sends a request, with an id if it is `awaited`. Returns false if it has to wait. */
TIDE_INLINE bool send_request(struct tide_op *op, struct tide_frame *frame,
			      const struct tide_payload *payload, bool awaited)
{
	struct tide_conn *conn = op->conn;
	uint32_t cost = tide_credit_cost(frame->length);

	if (cost > tide_credits_tx_left(&conn->credits) ||
	    (awaited && !tide_reserve_admits_request(conn->worker)))
		return false;
	if (awaited)
		tide_op_add_id(op, tide_op_unused_id(conn, op->tx_ctx));
	frame->id = op->frame.id;
	if (!tide_conn_send(conn, frame, payload)) {
		tide_op_remove_id(op);
		return false;
	}
	tide_credits_spend(&conn->credits, cost);
	return true;
}

/*
 * A short message completes as soon as it is sent, so a fence has to ask the target whether the
 * earlier ones are complete there too, at the fenced operation's own level.
 */
static void send_flush(struct tide_op *op)
{
	struct tide_frame flush = {.type = TIDE_FRAME_FLUSH,
				   .flags = fin_flag_for(op->flags | FI_DELIVERY_COMPLETE)};

	if (send_request(op, &flush, NULL, true))
		op->state = TIDE_OP_FLUSHING;
}

/* Sets the first frame's prefix and flags. Returns how many bytes of the payload go with it. */
static size_t plan_first_frame(struct tide_op *op, struct tide_payload *payload)
{
	const struct tide_channel *channel = op->conn->channel;
	size_t size = op->payload.size;

	if (tide_op_is_message(op)) {
		if (size > channel->attr.eager_max)
			return tide_rndv_make_rts(op, payload);
		if (op->conn->tx.provisional)
			op->frame.flags |= TIDE_FRAME_PROVISIONAL;
		return size;
	}
	payload->prefix = op->rma_iov;
	payload->prefix_size =
		((union tide_rma_form){.tag = op->frame.tag}).rma_iov_count * sizeof(*op->rma_iov);
	return payload->prefix_size + size <= channel->attr.eager_max
		       ? size
		       : tide_rndv_head_size(channel);
}

static bool send_first_frame(struct tide_op *op)
{
	struct tide_payload payload = {.buffer = &op->payload};
	uint8_t flags = op->frame.flags;
	size_t carried = plan_first_frame(op, &payload);

	op->frame.length = (uint32_t) (payload.prefix_size + carried);
	if (!send_request(op, &op->frame, &payload,
			  !tide_op_is_message(op) || op->frame.flags & TIDE_FRAME_AWAITED)) {
		op->frame.flags = flags; /* the next try may be on another channel */
		return false;
	}
	op->sent = carried;
	op->wanted = op->payload.size;
	tide_conn_count_out(op->conn, tide_op_size(op));
	return true;
}

/* Returns false if the request has to wait. */
static bool start(struct tide_op *op)
{
	enum tide_choice choice = TIDE_CHOICE_REQUEST;

	if (tide_unlikely(op->tx_ctx->order || op->flags & FI_FENCE)) {
		if (op->state == TIDE_OP_FLUSHING || tide_order_holds_back(op))
			return false;
		if (op->flags & FI_FENCE) {
			send_flush(op);
			return false;
		}
	}
	if (tide_unlikely(tide_one_sided_concerns(op->conn))) {
		choice = tide_one_sided_choose(op);
		if (choice == TIDE_CHOICE_WAIT || choice == TIDE_CHOICE_ACCESS)
			return choice == TIDE_CHOICE_ACCESS;
	}
	if (!send_first_frame(op))
		return false;
	tide_op_count(op, TIDE_TXQ_IN_FLIGHT);
	/* Only a channel with bulk puts can ever move to a path that has accesses. */
	if (op->conn->channel->bulk && !tide_op_is_message(op)) {
		tide_op_count(op,
			      choice == TIDE_CHOICE_REQUEST ? TIDE_TXQ_SERVED : TIDE_TXQ_FOLLOWING);
		op->txq->unsettled = false;
	}
	if (tide_op_is_long_read(op))
		tide_op_count_long_read(op);
	return true;
}

static void message_sent(struct tide_op *op, size_t *budget)
{
	/* An unmatched message must block nothing (C1), so it takes no place in the queue. */
	tide_op_uncount(op, TIDE_TXQ_BACKLOG);
	if (op->frame.flags & TIDE_FRAME_RTS)
		tide_rndv_rts_sent(op, budget);
	else if (tide_op_has_id(op))
		tide_op_move(op, TIDE_OP_UNACKED);
	else
		tide_op_finish(op, 0);
}

/* Takes the first request of a queue as far as it can go. Returns whether it has left the queue. */
static bool advance(struct tide_op *op, size_t *budget)
{
	if (tide_unlikely(op->frame.context) &&
	    op->frame.context >= op->conn->tx.peer_rx_ctx_count) {
		tide_op_finish(op, FI_EINVAL);
		return true;
	}
	if (op->state != TIDE_OP_WRITING && !start(op))
		return false;
	if (tide_op_is_message(op)) {
		message_sent(op, budget);
		return true;
	}
	if (op->sent < op->wanted && !tide_rndv_send_data(op, budget)) {
		op->state = TIDE_OP_WRITING;
		return false;
	}
	tide_op_move(op, TIDE_OP_UNACKED);
	return true;
}

static void send_queue(struct tide_conn *conn, struct tide_txq *txq, size_t *budget)
{
	tide_list_each(struct tide_op, op, &txq->ops, member) {
		if (conn->gate < TIDE_GATE_REQUESTS || !advance(op, budget)) {
			tide_conn_defer(conn);
			return;
		}
	}
}

/*
 * Queues a request. An inject's payload is copied, since its buffer is free once the call returns.
 */
static int enqueue(struct tide_op *op)
{
	if (op->flags & FI_INJECT && !op->copy && !tide_op_copy_payload(op)) {
		op->flags |= TIDE_OP_UNREPORTED;
		tide_op_finish(op, FI_ENOMEM);
		return -FI_ENOMEM;
	}
	tide_op_enqueue(op);
	tide_conn_defer(op->conn);
	return 0;
}

int tide_tx_submit(struct tide_op *op)
{
	struct tide_conn *conn = op->conn;
	size_t budget = TIDE_BYTES_PER_PASS;
	bool more = op->flags & FI_MORE;
	int ret = 0;

	assert(tide_worker_held(conn->worker));
	tide_op_submitted(op);
	if (conn->gate < TIDE_GATE_REQUESTS)
		return enqueue(op);
	if (!tide_list_empty(&op->txq->ops))
		send_queue(conn, op->txq, &budget);
	if (!tide_list_empty(&op->txq->ops) || !advance(op, &budget))
		ret = enqueue(op);
	conn->channel->ops->push(conn->channel, more);
	return ret;
}

/* The queues take turns to be first, since they share the link's credit. */
static void send_queues(struct tide_conn *conn)
{
	struct tide_list *first = conn->tx.busy.next;
	size_t budget = TIDE_BYTES_PER_PASS;

	tide_list_unlink(first);
	tide_list_append(&conn->tx.busy, first);
	tide_list_each(struct tide_txq, txq, &conn->tx.busy, member)
		send_queue(conn, txq, &budget);
}

void tide_tx_progress(struct tide_conn *conn)
{
	tide_ctrl_send_queued(conn);
	if (!tide_list_empty(&conn->tx.busy))
		send_queues(conn);
	tide_rndv_stream(conn);
	if (tide_credits_due(&conn->credits) && !tide_conn_withholds_credit(conn) &&
	    !tide_conn_send(conn, &(struct tide_frame){.type = TIDE_FRAME_CREDIT}, NULL))
		tide_conn_defer(conn);
}

static void lift_fence(struct tide_op *op)
{
	tide_op_remove_id(op);
	op->flags &= ~FI_FENCE;
	op->state = TIDE_OP_QUEUED;
	tide_conn_defer(op->conn);
}

static bool is_refusal(uint64_t status)
{
	return status == FI_ECONNRESET || status == FI_EACCES || status == FI_EFAULT;
}

void tide_tx_on_fin(struct tide_conn *conn, const struct tide_frame *frame, const void *payload)
{
	struct tide_op *op = tide_op_find(conn, frame->id);

	if (tide_unlikely(frame->flags & TIDE_FRAME_WITHIN_BOUND)) {
		conn->tx.provisional = false;
		tide_conn_update_gate(conn);
	}
	if (!op) /* it has been cancelled */
		return;
	if (tide_unlikely(frame->data == FI_ECONNRESET) && tide_op_is_inject(op)) {
		tide_op_finish(op, TIDE_DROPPED); /* by the peer's removal or close */
	} else if (tide_unlikely(is_refusal(frame->data))) {
		tide_op_finish(op, (int) frame->data);
	} else if (tide_unlikely(op->state == TIDE_OP_FLUSHING)) {
		lift_fence(op);
	} else if (!frame->data && frame->length == op->result.size - op->fetched) {
		if (frame->length)
			tide_buffer_write(&op->result, op->fetched, payload, frame->length);
		tide_op_finish(op, 0);
	} else {
		tide_channel_fail(conn->channel, "a FIN does not fit its request");
	}
}

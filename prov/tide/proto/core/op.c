#include "proto/core/op.h"

#include "proto/core/ctrl.h"
#include "proto/core/ep.h"
#include "proto/tx/tx.h"

/* A miss wastes what went ahead, so traffic in which they are common sends nothing ahead. */
#define MATCHES_AFTER_MISS 8

/* For requests whose endpoint or context has been closed. */
static struct tide_tx_ctx nobody;

struct tide_op *tide_op_new(struct tide_conn *conn)
{
	struct tide_op *op = tide_pool_get(&conn->worker->ops);

	if (!op)
		return NULL;
	tide_list_init(&op->member);
	op->conn = conn;
	op->tx_ctx = NULL;
	op->flags = 0;
	op->frame = (struct tide_frame){0};
	op->begun = op->pulled = op->in_backlog = false;
	op->payload.size = op->payload.count = op->result.size = op->result.count = 0;
	op->sent = op->fetched = op->lent_until = 0;
	op->copy = NULL;
	return op;
}

void tide_op_free(struct tide_op *op)
{
	struct tide_worker *worker = op->conn->worker;

	tide_list_unlink(&op->member);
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

int tide_op_prepare(struct tide_tx_ctx *tx_ctx, fi_addr_t dest, uint64_t flags, void *context,
		    struct tide_op **op)
{
	struct tide_conn *conn;
	uint8_t rx_context;
	int ret = tide_ep_route(tx_ctx->ep, dest, &conn, &rx_context);

	if (ret)
		return ret;
	/* Only a thread that outlives exit gets here, and an error might change the status. */
	if (tide_unlikely(tx_ctx->ep->closing))
		return -FI_EAGAIN;
	if (conn->backlog >= tx_ctx->queue_size) {
		/* Some callers only try again, and never read a queue. */
		tide_progress_run(&conn->worker->progress);
		return -FI_EAGAIN;
	}
	*op = tide_op_new(conn);
	if (!*op)
		return -FI_ENOMEM;
	(*op)->tx_ctx = tx_ctx;
	(*op)->context = context;
	(*op)->flags = flags;
	(*op)->frame.context = rx_context;
	(*op)->frame.flags = flags & FI_REMOTE_CQ_DATA ? TIDE_FRAME_CQ_DATA : 0;
	if (flags & FI_SEND && flags & FI_MATCH_COMPLETE)
		(*op)->frame.flags |= TIDE_FRAME_FIN_ON_MATCH;
	else if (flags & FI_SEND && flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE))
		(*op)->frame.flags |= TIDE_FRAME_FIN_ON_ARRIVAL;
	return 0;
}

int tide_op_submit(struct tide_op *op)
{
	struct tide_conn *conn = op->conn;
	bool first = conn->clear && tide_tx_begin(op);

	if (!first && op->flags & FI_INJECT && !op->copy && !tide_op_copy_payload(op)) {
		tide_op_free(op);
		return -FI_ENOMEM;
	}
	tide_list_append(&conn->queued, &op->member);
	op->in_backlog = true;
	conn->backlog++;
	conn->unfinished++;
	if (!conn->open) {
		tide_conn_want(conn);
		return 0;
	}
	tide_tx_requests(conn);
	tide_channel_hurry(conn->channel);
	return 0;
}

void tide_op_identify(struct tide_op *op)
{
	struct tide_worker *worker = op->conn->worker;

	do
		op->frame.id = ++worker->last_id;
	while (!op->frame.id || tide_op_find(op->conn, op->frame.id));
	tide_hash_insert(&worker->ops_by_id, &op->by_id, op->frame.id);
}

struct tide_op *tide_op_find(struct tide_conn *conn, uint32_t id)
{
	tide_hash_each(struct tide_op, op, &conn->worker->ops_by_id, id, by_id) {
		if (op->frame.id == id && op->conn == conn)
			return op;
	}
	return NULL;
}

static struct tide_cntr *counter_of(const struct tide_op *op)
{
	if (tide_op_is_message(op))
		return op->tx_ctx->sends;
	return op->flags & FI_READ ? op->tx_ctx->reads : op->tx_ctx->writes;
}

/* In an error's place, for an inject whose loss is counted but gives no entry (rule L8). */
#define DROPPED (-1)

static void report_failure(const struct tide_op *op, int error)
{
	struct tide_completion completion = tide_tx_ctx_completion(op->context, op->flags);

	if (op->flags & FI_TAGGED)
		completion.entry.tag = op->frame.tag;
	if (op->tx_ctx->cq && error != DROPPED)
		tide_cq_write(op->tx_ctx->cq, &completion, &(struct tide_failure){.error = error});
	tide_cntr_note(counter_of(op), true);
}

void tide_op_finish(struct tide_op *op, int error)
{
	struct tide_conn *conn = op->conn;

	if (op->lent_until && conn->channel &&
	    !tide_stream_reclaim(conn->channel, &op->payload, op->lent_until) && !error)
		error = FI_EFAULT;
	if (error) {
		tide_conn_recall(conn, &op->result);
		report_failure(op, error);
	} else {
		tide_tx_ctx_report(op->tx_ctx, counter_of(op), op->context, op->flags);
	}
	if (op->frame.id)
		tide_hash_remove(&conn->worker->ops_by_id, &op->by_id);
	tide_op_leave_backlog(op);
	conn->unfinished--;
	tide_op_free(op);
	tide_conn_update(conn);
}

void tide_op_on_cts(struct tide_conn *conn, const struct tide_frame *frame)
{
	struct tide_op *op = tide_op_find(conn, frame->id);
	bool expected = frame->flags & TIDE_FRAME_AHEAD;

	if (!op)
		return;
	if (!expected)
		conn->matches_due = MATCHES_AFTER_MISS;
	else if (conn->matches_due)
		conn->matches_due--;
	if (!expected && op->frame.flags & TIDE_FRAME_AHEAD && !op->pulled) {
		/* What went ahead was dropped. */
		op->sent = op->wanted = 0;
		if (!frame->data)
			return;
	}
	if (!tide_op_is_message(op) || op->pulled || frame->data <= op->sent ||
	    frame->data > op->payload.size) {
		tide_channel_fail(conn->channel, "the peer asked for data that is not due");
		return;
	}
	op->pulled = true;
	op->wanted = frame->data;
	tide_op_leave_backlog(op);
	tide_list_unlink(&op->member);
	tide_list_append(&conn->streaming, &op->member);
	tide_conn_update(conn);
	tide_conn_defer(conn);
}

static bool is_inject(const struct tide_op *op)
{
	return (op->flags & (FI_INJECT | FI_COMPLETION)) == FI_INJECT;
}

void tide_op_on_fin(struct tide_conn *conn, const struct tide_frame *frame, const void *payload)
{
	struct tide_op *op = tide_op_find(conn, frame->id);

	if (tide_unlikely(frame->flags & TIDE_FRAME_WITHIN_BOUND)) {
		conn->provisional_out = false;
		tide_conn_update(conn);
	}
	if (!op)
		return;
	if (frame->data == FI_ECONNRESET && is_inject(op)) {
		tide_op_finish(op, DROPPED); /* the peer's removal dropped it */
	} else if (frame->data == FI_ECONNRESET || frame->data == FI_EACCES ||
		   frame->data == FI_EFAULT) {
		tide_op_finish(op, (int) frame->data);
	} else if (!frame->data && frame->length == op->result.size - op->fetched) {
		if (frame->length)
			tide_buffer_write(&op->result, op->fetched, payload, frame->length);
		tide_op_finish(op, 0);
	} else {
		tide_channel_fail(conn->channel, "an answer does not fit its request");
	}
}

/* Visits the requests, the oldest kinds first, until `visit` returns true. It may end each. */
static bool visit_requests(struct tide_conn *conn, bool (*visit)(struct tide_op *, const void *),
			   const void *argument)
{
	struct tide_list *lists[] = {&conn->streaming, &conn->unacked, &conn->queued};

	for (size_t i = 0; i < tide_count(lists); i++) {
		tide_list_each(struct tide_op, op, lists[i], member) {
			if (op->tx_ctx && visit(op, argument))
				return true;
		}
	}
	return false;
}

struct failing {
	int error;
	bool report_injects;
};

static bool fail(struct tide_op *op, const void *argument)
{
	const struct failing *failing = argument;

	tide_op_finish(op, is_inject(op) && !failing->report_injects ? DROPPED : failing->error);
	return false;
}

void tide_op_fail_all(struct tide_conn *conn, int error, bool report_injects)
{
	visit_requests(conn, fail, &(struct failing){error, report_injects});
}

static bool fail_unless_message(struct tide_op *op, const void *error)
{
	if (!tide_op_is_message(op))
		tide_op_finish(op, *(const int *) error);
	return false;
}

void tide_op_fail_rma(struct tide_conn *conn, int error)
{
	visit_requests(conn, fail_unless_message, &error);
	tide_conn_defer(conn);
}

void tide_op_abort(struct tide_op *op, int error)
{
	struct tide_conn *conn = op->conn;

	if (op->begun)
		tide_ctrl_send(conn,
			       &(struct tide_frame){.type = TIDE_FRAME_ABORT, .id = op->frame.id});
	tide_op_finish(op, error);
	tide_conn_defer(conn);
}

struct cancelling {
	const struct tide_tx_ctx *tx_ctx;
	const void *context;
	bool quietly;
};

static bool cancel_unless_inject(struct tide_op *op, const void *argument)
{
	const struct cancelling *cancelling = argument;

	if (cancelling->tx_ctx && op->tx_ctx != cancelling->tx_ctx)
		return false;
	if (cancelling->quietly)
		op->tx_ctx = &nobody;
	if (!is_inject(op))
		tide_op_abort(op, FI_ECANCELED);
	return false;
}

void tide_op_cancel_all(struct tide_conn *conn, const struct tide_tx_ctx *tx_ctx, bool quietly)
{
	visit_requests(conn, cancel_unless_inject,
		       &(struct cancelling){.tx_ctx = tx_ctx, .quietly = quietly});
}

static bool cancel_if_named(struct tide_op *op, const void *argument)
{
	const struct cancelling *cancelling = argument;

	if (op->tx_ctx != cancelling->tx_ctx || op->context != cancelling->context || is_inject(op))
		return false;
	tide_op_abort(op, FI_ECANCELED);
	return true;
}

bool tide_op_cancel(struct tide_conn *conn, const struct tide_tx_ctx *tx_ctx, const void *context)
{
	return visit_requests(conn, cancel_if_named,
			      &(struct cancelling){.tx_ctx = tx_ctx, .context = context});
}

#include "proto/purge/cancel.h"

#include "proto/core/op.h"
#include "proto/core/xfer.h"

/*
 * Cancelling a receive that has matched loses its message and fails the send, which an MPI job does
 * not survive. So it is left to finish for as long as its sender's data never pauses this long.
 */
#define IDLE_SENDER_MS 500

static void each_conn(struct tide_worker *worker, void (*visit)(struct tide_conn *conn))
{
	tide_list_each(struct tide_ep, ep, &worker->eps, member) {
		tide_list_each(struct tide_conn, conn, &ep->conns, of_ep)
			visit(conn);
	}
}

static void hash_ops(struct tide_list *ops)
{
	tide_list_each(struct tide_op, op, ops, member)
		tide_op_hash_context(op);
}

static void hash_requests(struct tide_conn *conn)
{
	hash_ops(&conn->tx.streaming);
	hash_ops(&conn->tx.unacked);
	tide_list_each(struct tide_txq, txq, &conn->tx.busy, member)
		hash_ops(&txq->ops);
}

bool tide_cancel_request(struct tide_tx_ctx *tx_ctx, void *context)
{
	struct tide_worker *worker = tx_ctx->ep->worker;

	assert(tide_worker_held(worker));
	if (!worker->ops_by_context.count)
		each_conn(worker, hash_requests);
	tide_hash_each(struct tide_op, op, &worker->ops_by_context, tide_hash_pointer(context),
		       by_context) {
		if (op->context == context && op->tx_ctx == tx_ctx) {
			tide_op_abort(op, FI_ECANCELED);
			return true;
		}
	}
	return false;
}

/* Returns whether a cancelled receive is still being filled. */
static bool end_idle_receives(struct tide_conn *conn)
{
	bool any_left = false;

	tide_list_each(struct tide_xfer, xfer, &conn->rx.xfers, member) {
		if (xfer->cancel_mark == conn->rx.data_frames + 1) {
			tide_xfer_abort(xfer, FI_ECANCELED, FI_ECONNRESET);
		} else if (xfer->cancel_mark) {
			xfer->cancel_mark = conn->rx.data_frames + 1;
			any_left = true;
		}
	}
	return any_left;
}

static void check_later(struct tide_worker *worker);

static void check_sender(struct tide_conn *conn)
{
	/* A sender is not idle if it is we who have not read its data. */
	if (!tide_list_empty(&conn->rx.xfers))
		conn->channel->ops->drain(conn->channel);
	if (end_idle_receives(conn))
		check_later(conn->worker);
}

static void check_senders(struct tide_timer *timer)
{
	each_conn(tide_container(timer, struct tide_worker, cancel_check), check_sender);
}

static void check_later(struct tide_worker *worker)
{
	if (worker->cancel_check.when != TIDE_NEVER)
		return;
	worker->cancel_check.expired = check_senders;
	tide_progress_set_timer(&worker->progress, &worker->cancel_check,
				tide_progress_now(&worker->progress) + IDLE_SENDER_MS);
}

static void hash_xfers(struct tide_conn *conn)
{
	tide_list_each(struct tide_xfer, xfer, &conn->rx.xfers, member) {
		if (tide_xfer_is_message(xfer))
			tide_xfer_hash_context(xfer);
	}
}

/* An FI_MULTI_RECV buffer may have several slices that are being filled. */
static bool mark_xfers(const struct tide_srx *srx, const void *context)
{
	struct tide_worker *worker = srx->worker;
	bool found = false;

	if (!worker->xfers_by_context.count)
		each_conn(worker, hash_xfers);
	tide_hash_each(struct tide_xfer, xfer, &worker->xfers_by_context,
		       tide_hash_pointer(context), by_context) {
		if (xfer->envelope.rx_ctx->srx != srx || xfer->slice.recv->context != context)
			continue;
		/*
		 * If the timer is set already, it would fire too soon. SIZE_MAX matches no count of
		 * frames, so that check only starts the wait.
		 */
		xfer->cancel_mark = worker->cancel_check.when == TIDE_NEVER
					    ? xfer->envelope.conn->rx.data_frames + 1
					    : SIZE_MAX;
		found = true;
	}
	return found;
}

bool tide_cancel_receive(struct tide_srx *srx, void *context)
{
	bool posted = tide_srx_cancel(srx, context);
	bool filling = srx->worker->xfers_by_id.count && mark_xfers(srx, context);

	if (filling)
		check_later(srx->worker);
	return posted || filling;
}

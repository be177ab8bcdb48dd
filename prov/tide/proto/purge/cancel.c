#include "proto/purge/cancel.h"

#include "proto/core/abort.h"
#include "proto/core/ep.h"
#include "proto/core/xfer.h"

/*
 * Cancelling a receive that has matched loses its message and fails the send, which an MPI job does
 * not survive. So it is left to finish for as long as its sender's data never pauses this long.
 */
#define IDLE_SENDER_MS 500

bool tide_cancel_request(struct tide_tx_ctx *tx_ctx, void *context)
{
	const struct tide_abort abort = {TIDE_ABORT_REQUESTS, FI_ECANCELED, .tx_ctx = tx_ctx,
					 .context = &context};

	assert(tide_worker_held(tx_ctx->ep->worker));
	tide_list_each(struct tide_conn, conn, &tx_ctx->ep->conns, of_ep) {
		if (tide_abort(conn, &abort))
			return true;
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

static void check_senders(struct tide_timer *timer)
{
	struct tide_worker *worker = tide_container(timer, struct tide_worker, cancel_check);

	tide_list_each(struct tide_ep, ep, &worker->eps, member) {
		tide_list_each(struct tide_conn, conn, &ep->conns, of_ep) {
			/* A sender is not idle if it is we who have not read its data. */
			if (!tide_list_empty(&conn->rx.xfers))
				conn->channel->ops->drain(conn->channel);
			if (end_idle_receives(conn))
				check_later(worker);
		}
	}
}

static void check_later(struct tide_worker *worker)
{
	if (worker->cancel_check.when != TIDE_NEVER)
		return;
	worker->cancel_check.expired = check_senders;
	tide_progress_set_timer(&worker->progress, &worker->cancel_check,
				tide_progress_now(&worker->progress) + IDLE_SENDER_MS);
}

/* An FI_MULTI_RECV buffer may have several slices that are being filled. */
static bool mark_xfers(struct tide_ep *ep, const struct tide_srx *srx, const void *context)
{
	bool found = false;

	tide_list_each(struct tide_conn, conn, &ep->conns, of_ep) {
		tide_list_each(struct tide_xfer, xfer, &conn->rx.xfers, member) {
			if (!tide_xfer_is_message(xfer) || xfer->envelope.rx_ctx->srx != srx ||
			    xfer->slice.recv->context != context)
				continue;
			/*
			 * If the timer is set already, it would fire too soon. SIZE_MAX matches no
			 * `filled`, so that check only starts the wait.
			 */
			xfer->cancel_mark = srx->worker->cancel_check.when == TIDE_NEVER
						    ? conn->rx.data_frames + 1
						    : SIZE_MAX;
			found = true;
		}
	}
	return found;
}

bool tide_cancel_receive(struct tide_srx *srx, void *context)
{
	bool posted = tide_srx_cancel(srx, context), filling = false;

	tide_list_each(struct tide_rx_ctx, rx_ctx, &srx->rx_ctxs, of_srx) {
		if (rx_ctx->ep && srx->worker->xfers_by_id.count)
			filling |= mark_xfers(rx_ctx->ep, srx, context);
	}
	if (filling)
		check_later(srx->worker);
	return posted || filling;
}

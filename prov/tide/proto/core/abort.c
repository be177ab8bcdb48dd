#include "proto/core/abort.h"

#include "proto/core/xfer.h"

static int their_error(const struct tide_abort *abort)
{
	return abort->mr ? FI_EACCES : FI_ECONNRESET;
}

static bool touches_mr(const struct tide_abort *abort, const struct tide_mr_set *mrs)
{
	return abort->kinds & TIDE_ABORT_TARGET &&
	       (!abort->mr || tide_mr_set_includes(mrs, abort->mr));
}

static bool selects_request(const struct tide_abort *abort, const struct tide_op *op)
{
	return abort->kinds & (tide_op_is_message(op) ? TIDE_ABORT_SENDS : TIDE_ABORT_RMA) &&
	       (!abort->tx_ctx || abort->tx_ctx == op->tx_ctx) &&
	       (!abort->queued_before || op->queued_ms < abort->queued_before);
}

/* Returns whether it ended one of our requests. */
static bool abort_op(struct tide_op *op, const struct tide_abort *abort)
{
	bool inject = tide_op_is_inject(op);

	if (!op->tx_ctx) {
		if (touches_mr(abort, &op->mrs))
			tide_op_finish_response(op, their_error(abort));
		return false;
	}
	if (!selects_request(abort, op))
		return false;
	if (abort->unreported)
		op->flags |= TIDE_OP_UNREPORTED;
	if (inject && !(abort->kinds & TIDE_ABORT_INJECTS))
		return false;
	tide_op_abort(op, inject ? abort->inject_error : abort->error);
	return true;
}

/*
 * Aborts the selected operations in a list. Returns `count` plus the number of our requests that it
 * ended.
 */
static size_t abort_ops(struct tide_list *ops, const struct tide_abort *abort, size_t count)
{
	tide_list_each(struct tide_op, op, ops, member)
		count += abort_op(op, abort);
	return count;
}

static bool selects_xfer(const struct tide_abort *abort, const struct tide_xfer *xfer)
{
	const struct tide_rx_ctx *rx_ctx = xfer->envelope.rx_ctx;

	if (!tide_xfer_is_message(xfer))
		return touches_mr(abort, &xfer->mrs);
	return abort->kinds & TIDE_ABORT_RECEIVES && (!abort->rx_ctx || abort->rx_ctx == rx_ctx) &&
	       (!abort->srx || abort->srx == rx_ctx->srx);
}

static size_t abort_xfers(struct tide_conn *conn, const struct tide_abort *abort)
{
	size_t receives = 0;

	tide_list_each(struct tide_xfer, xfer, &conn->rx.xfers, member) {
		if (!selects_xfer(abort, xfer))
			continue;
		receives += tide_xfer_is_message(xfer);
		tide_xfer_abort(xfer, abort->error, their_error(abort));
	}
	return receives;
}

size_t tide_abort(struct tide_conn *conn, const struct tide_abort *abort)
{
	struct tide_channel *channel = conn->channel;
	size_t count = abort->kinds & TIDE_ABORT_INBOUND ? abort_xfers(conn, abort) : 0;

	assert(tide_worker_held(conn->worker));
	assert(abort->error && (abort->inject_error || !(abort->kinds & TIDE_ABORT_INJECTS)));
	/* The oldest requests go first, so that completions keep to the order of posting. */
	if (abort->kinds & (TIDE_ABORT_REQUESTS | TIDE_ABORT_TARGET))
		count = abort_ops(&conn->tx.streaming, abort, count);
	if (abort->kinds & TIDE_ABORT_REQUESTS) {
		count = abort_ops(&conn->tx.unacked, abort, count);
		tide_list_each(struct tide_txq, txq, &conn->tx.busy, member)
			count = abort_ops(&txq->ops, abort, count);
	}
	/* A single region's grants end along with its registrations. */
	if (abort->kinds & TIDE_ABORT_TARGET && !abort->mr && channel && channel->one_sided)
		channel->one_sided->revoke_grants(channel);
	if (abort->kinds & TIDE_ABORT_SENT_READS && tide_channel_has_puts(channel))
		channel->bulk->revoke(channel, abort->mr ? abort->mr->base : NULL,
				      abort->mr ? abort->mr->size : SIZE_MAX);
	return count;
}

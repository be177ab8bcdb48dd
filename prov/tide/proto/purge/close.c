#include "proto/purge/close.h"

#include <inttypes.h>
#include <poll.h>

#include "progress/service.h"
#include "proto/cm/ep.h"
#include "proto/conn/close.h"
#include "proto/conn/evicted.h"
#include "proto/core/abort.h"
#include "proto/rx/unexp.h"
#include "util/log.h"

#define PASSES_PER_WAIT 16
#define SAMPLES_PER_LINGER 8

static void abort_on_each_conn(struct tide_ep *ep, struct tide_abort abort)
{
	assert(tide_worker_held(ep->worker));
	abort.error = FI_ECANCELED;
	tide_list_each(struct tide_conn, conn, &ep->conns, of_ep)
		tide_abort(conn, &abort);
}

void tide_purge_tx_ctx(struct tide_tx_ctx *tx_ctx)
{
	abort_on_each_conn(tx_ctx->ep, (struct tide_abort){TIDE_ABORT_REQUESTS, .unreported = true,
							   .tx_ctx = tx_ctx});
}

void tide_purge_rx_ctx(struct tide_rx_ctx *rx_ctx)
{
	abort_on_each_conn(rx_ctx->ep, (struct tide_abort){TIDE_ABORT_RECEIVES, .rx_ctx = rx_ctx});
}

static bool may_use_regions(const struct tide_conn *conn)
{
	return !tide_list_empty(&conn->rx.xfers) || !tide_list_empty(&conn->tx.streaming) ||
	       tide_channel_has_puts(conn->channel);
}

void tide_purge_mr(struct tide_worker *worker, struct tide_mr *mr)
{
	assert(tide_worker_held(worker));
	tide_list_each(struct tide_conn, conn, &worker->exposed, exposed) {
		tide_abort(conn, &(struct tide_abort){TIDE_ABORT_TARGET | TIDE_ABORT_SENT_READS,
						      FI_EACCES, .mr = mr});
		if (!may_use_regions(conn))
			tide_list_remove(&conn->exposed);
	}
	if (atomic_load(&mr->region.used))
		tide_iface_forget_region(&worker->iface, &mr->region);
}

void tide_ep_wind_down(struct tide_ep *ep, bool quietly)
{
	ep->closing = true;
	for (size_t i = 0; i < ep->rx_ctx_count; i++)
		tide_unexp_release_held(&ep->rx_ctxs[i]);
	abort_on_each_conn(ep, (struct tide_abort){TIDE_ABORT_REQUESTS | TIDE_ABORT_INBOUND,
						   .unreported = quietly});
	tide_list_each(struct tide_conn, conn, &ep->conns, of_ep)
		tide_conn_close(conn);
}

/*
 * Here and below, a NULL `only` means all the closing endpoints. They are looked up each time,
 * since the lock is released during the linger.
 */
static bool has_links(struct tide_worker *worker, const struct tide_ep *only)
{
	if (only)
		return !tide_list_empty(&only->conns);
	tide_list_each(struct tide_ep, ep, &worker->eps, member) {
		if (ep->closing && !tide_list_empty(&ep->conns))
			return true;
	}
	return false;
}

static void add_backlog(struct tide_backlog *backlog, const struct tide_ep *ep)
{
	tide_list_each(struct tide_conn, conn, &ep->conns, of_ep) {
		backlog->requests +=
			conn->tx.unfinished + conn->ctrl.owed + tide_evicted_owes_farewell(conn);
		if (conn->channel)
			backlog->bytes += conn->channel->ops->undelivered(conn->channel);
	}
}

/* Returns whether the backlog has shrunk below *least, and notes the new one there. */
static bool has_shrunk(struct tide_worker *worker, const struct tide_ep *only,
		       struct tide_backlog *least)
{
	struct tide_backlog now = {0};

	tide_list_each(struct tide_ep, ep, &worker->eps, member) {
		if (only ? ep == only : ep->closing)
			add_backlog(&now, ep);
	}
	if (now.requests != least->requests ? now.requests > least->requests
					    : now.bytes >= least->bytes)
		return false;
	*least = now;
	return true;
}

static struct tide_linger start_linger(struct tide_worker *worker)
{
	uint64_t now = tide_progress_now(&worker->progress);

	return (struct tide_linger){now, now + worker->settings.linger_ms, {SIZE_MAX, SIZE_MAX}};
}

/* Drives the links. Returns true once they have ended, or the linger has passed. */
static bool step_linger(struct tide_worker *worker, const struct tide_ep *only,
			struct tide_linger *linger)
{
	uint64_t linger_ms = worker->settings.linger_ms, now = tide_progress_now(&worker->progress);

	/* Each frame of the close takes a pass, so most links end here without a sleep. */
	for (int pass = 0; pass < PASSES_PER_WAIT && has_links(worker, only); pass++)
		tide_progress_run(&worker->progress);
	if (now - linger->sampled_at > linger_ms / SAMPLES_PER_LINGER) {
		if (has_shrunk(worker, only, &linger->least))
			linger->deadline = linger->sampled_at + linger_ms;
		linger->sampled_at = now;
	}
	return !has_links(worker, only) || now >= linger->deadline;
}

static void wait_for_peers(struct tide_ep *ep)
{
	struct tide_progress *progress = &ep->worker->progress;
	struct tide_linger linger = start_linger(ep->worker);

	if (step_linger(ep->worker, ep, &linger))
		return;
	tide_service_begin_linger(progress->service);
	do {
		tide_progress_control_leave(progress);
		poll(&(struct pollfd){.fd = progress->data.fd, .events = POLLIN}, 1, 1);
		tide_progress_control_enter(progress);
		tide_reactor_dispatch(&progress->data);
	} while (!step_linger(ep->worker, ep, &linger));
	tide_service_end_linger(progress->service);
}

static void log_traffic(const struct tide_ep *ep)
{
	for (enum tide_transport transport = 0; transport < TIDE_TRANSPORTS; transport++) {
		const struct tide_traffic *traffic = &ep->traffic[transport];

		if (traffic->messages_out || traffic->messages_in)
			tide_info(EP_CTRL,
				  "traffic over %s: sent %" PRIu64 " messages (%" PRIu64
				  " bytes), received %" PRIu64 " messages (%" PRIu64 " bytes)\n",
				  tide_transport_name(transport), traffic->messages_out,
				  traffic->bytes_out, traffic->messages_in, traffic->bytes_in);
	}
}

static void end_links(struct tide_ep *ep)
{
	tide_list_each(struct tide_conn, conn, &ep->conns, of_ep) {
		tide_conn_drop_output(conn);
		tide_conn_reset(conn, "the linger has passed");
		tide_conn_destroy(conn);
	}
	tide_listener_close(&ep->cm->listener);
	log_traffic(ep);
	memset(ep->traffic, 0, sizeof(ep->traffic));
}

void tide_ep_close(struct tide_ep *ep)
{
	tide_ep_wind_down(ep, true);
	wait_for_peers(ep);
	end_links(ep);
	tide_cm_ep_destroy(ep->cm);
	free(ep->departed);
	tide_list_unlink(&ep->member);
}

static void notify_nobody(struct tide_ep *ep, const struct tide_conn *conn,
			  const struct tide_link_change *change)
{
	(void) ep;
	(void) conn;
	(void) change;
}

/*
 * Stops the endpoint's completions and events. Another thread may still be reading them during
 * exit(), and an error could make it change the exit status.
 */
static void mute(struct tide_ep *ep)
{
	ep->notify = notify_nobody;
	for (size_t i = 0; i < ep->rx_ctx_count; i++) {
		struct tide_rx_ctx *rx_ctx = &ep->rx_ctxs[i];

		rx_ctx->cq = rx_ctx->srx->own.cq = NULL;
		rx_ctx->counter = NULL;
	}
}

bool tide_eps_close_at_exit(struct tide_worker *worker)
{
	if (!worker->exit_linger.deadline) {
		tide_list_each(struct tide_ep, ep, &worker->eps, member) {
			mute(ep);
			tide_ep_wind_down(ep, true);
		}
		worker->exit_linger = start_linger(worker);
	}
	tide_reactor_dispatch(&worker->progress.data);
	if (!step_linger(worker, NULL, &worker->exit_linger))
		return false;
	tide_list_each(struct tide_ep, ep, &worker->eps, member)
		end_links(ep);
	return true;
}

#include "proto/core/ep.h"

#include <inttypes.h>
#include <poll.h>

#include "proto/cm/accept.h"
#include "proto/core/ctrl.h"
#include "proto/core/xfer.h"
#include "proto/rx/unexp.h"
#include "util/log.h"

#define PASSES_PER_WAIT 16
#define SAMPLES_PER_LINGER 8

void tide_ep_init(struct tide_ep *ep, struct tide_worker *worker)
{
	*ep = (struct tide_ep){.worker = worker};
	tide_list_init(&ep->conns);
	tide_list_append(&worker->eps, &ep->member);
	tide_hash_init(&ep->by_incarnation);
	tide_listener_init(&ep->listener, &worker->progress, &ep->identity, tide_accept_open);
}

static int route_by_av(struct tide_ep *ep, fi_addr_t dest, struct tide_conn **conn,
		       uint8_t *context)
{
	struct tide_av_entry *entry = tide_av_at(ep->av, dest);
	struct tide_peer *peer;

	if (!entry || tide_av_context(ep->av, dest) >= TIDE_CONTEXTS_MAX)
		return -FI_EINVAL;
	*context = (uint8_t) tide_av_context(ep->av, dest);
	peer = tide_peer_of_entry(ep->av, entry);
	if (!peer)
		return -FI_ENOMEM;
	*conn = tide_ep_conn_to(ep, peer);
	if (!*conn)
		*conn = tide_conn_create(ep, peer, false);
	return *conn ? 0 : -FI_ENOMEM;
}

int tide_ep_route(struct tide_ep *ep, fi_addr_t dest, struct tide_conn **conn, uint8_t *context)
{
	if (ep->av)
		return route_by_av(ep, dest, conn, context);
	*conn = tide_list_first(&ep->conns, struct tide_conn, of_ep);
	*context = 0;
	return *conn && (*conn)->link.state != TIDE_LINK_IDLE && !ep->closing ? 0 : -FI_EOPBADSTATE;
}

struct tide_conn *tide_ep_main_conn(struct tide_ep *ep, uint64_t incarnation)
{
	tide_hash_each(struct tide_conn, conn, &ep->by_incarnation, incarnation, by_incarnation) {
		if (conn->link.peer == incarnation && !conn->extra)
			return conn;
	}
	return NULL;
}

bool tide_ep_feeds(const struct tide_ep *ep, const struct tide_srx *srx)
{
	for (size_t i = 0; i < ep->rx_ctx_count; i++) {
		if (ep->rx_ctxs[i].srx == srx)
			return true;
	}
	return false;
}

bool tide_ep_is_over_bound(const struct tide_ep *ep)
{
	for (size_t i = 0; i < ep->rx_ctx_count; i++) {
		if (ep->rx_ctxs[i].srx->over_bound)
			return true;
	}
	return false;
}

struct tide_conn *tide_ep_connect_to(struct tide_ep *ep, const struct tide_addr *addr)
{
	struct tide_peer *peer = tide_peer_create(NULL, addr);
	struct tide_conn *conn;

	if (!peer)
		return NULL;
	conn = tide_conn_create(ep, peer, false);
	tide_peer_release(peer);
	return conn;
}

void tide_ep_wind_down(struct tide_ep *ep, bool quietly)
{
	ep->closing = true;
	for (size_t i = 0; i < ep->rx_ctx_count; i++)
		tide_unexp_release_held(&ep->rx_ctxs[i]);
	tide_list_each(struct tide_conn, conn, &ep->conns, of_ep) {
		conn->dropping = true;
		conn->dropping_until = 0;
		conn->queues = NULL;
		conn->dropping_for = NULL;
		tide_op_cancel_all(conn, NULL, quietly);
		tide_ctrl_stop_reading(conn, NULL);
		tide_list_each(struct tide_xfer, xfer, &conn->xfers, member)
			tide_xfer_refuse(xfer, FI_ECANCELED, FI_ECONNRESET);
		tide_conn_close(conn);
	}
}

/* What the closing ports have yet to hand over. Of the two, requests are the weightier. */
struct backlog {
	size_t requests;
	size_t bytes;
};

/* In these, a NULL `only` stands for all ports. The lock is given up in between. */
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

static void add_backlog(struct backlog *backlog, const struct tide_ep *ep)
{
	tide_list_each(struct tide_conn, conn, &ep->conns, of_ep) {
		backlog->requests += conn->unfinished + conn->replies_owed;
		if (conn->channel)
			backlog->bytes += conn->channel->ops->undelivered(conn->channel);
	}
}

/* Returns whether the backlog has shrunk below *least, and notes the new one there. */
static bool has_shrunk(struct tide_worker *worker, const struct tide_ep *only,
		       struct backlog *least)
{
	struct backlog now = {0};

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

/* Drives the links until they have ended, or their peers have taken nothing for a whole linger. */
static void linger(struct tide_worker *worker, const struct tide_ep *only)
{
	struct tide_progress *progress = &worker->progress;
	uint64_t linger_ms = worker->settings.linger_ms, sampled_at = tide_progress_now(progress);
	uint64_t deadline = sampled_at + linger_ms;
	struct backlog least = {SIZE_MAX, SIZE_MAX};

	for (;;) {
		uint64_t now = tide_progress_now(progress);

		/* Each step of a link's end takes a pass, and most need no more than that. */
		for (int pass = 0; pass < PASSES_PER_WAIT && has_links(worker, only); pass++)
			tide_progress_run(progress);
		if (now - sampled_at > linger_ms / SAMPLES_PER_LINGER) {
			if (has_shrunk(worker, only, &least))
				deadline = sampled_at + linger_ms;
			sampled_at = now;
		}
		if (!has_links(worker, only) || now >= deadline)
			return;
		tide_progress_control_leave(progress);
		poll(&(struct pollfd){.fd = progress->data.fd, .events = POLLIN}, 1, 1);
		tide_progress_control_enter(progress);
		tide_reactor_dispatch(&progress->data);
	}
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
	tide_listener_close(&ep->listener);
	log_traffic(ep);
	memset(ep->traffic, 0, sizeof(ep->traffic));
}

void tide_ep_close(struct tide_ep *ep)
{
	tide_ep_wind_down(ep, true);
	linger(ep->worker, ep);
	end_links(ep);
	tide_hash_destroy(&ep->by_incarnation);
	tide_list_unlink(&ep->member);
}

static void notify_nobody(struct tide_ep *ep, const struct tide_conn *conn,
			  const struct tide_link_change *change)
{
	(void) ep;
	(void) conn;
	(void) change;
}

/* Another thread may still be reading the queues, and an error there might change the status. */
static void mute(struct tide_ep *ep)
{
	ep->notify = notify_nobody;
	for (size_t i = 0; i < ep->rx_ctx_count; i++) {
		struct tide_rx_ctx *rx_ctx = &ep->rx_ctxs[i];

		rx_ctx->cq = rx_ctx->srx->own.cq = NULL;
		rx_ctx->counter = NULL;
	}
}

void tide_eps_close_at_exit(struct tide_worker *worker)
{
	tide_list_each(struct tide_ep, ep, &worker->eps, member) {
		mute(ep);
		tide_ep_wind_down(ep, true);
	}
	linger(worker, NULL);
	tide_list_each(struct tide_ep, ep, &worker->eps, member)
		end_links(ep);
}

#include "proto/purge/purge.h"

#include "proto/core/ctrl.h"
#include "proto/core/ep.h"
#include "proto/core/twin.h"
#include "proto/core/xfer.h"

static void stop_xfers(struct tide_conn *conn, const struct tide_srx *srx,
		       struct tide_purged *purged)
{
	tide_list_each(struct tide_xfer, xfer, &conn->xfers, member) {
		bool matched = xfer->slice.recv;

		if (srx && (!matched || xfer->envelope.rx_ctx->srx != srx))
			continue;
		purged->matched += matched;
		conn->dropped += matched;
		tide_xfer_refuse(xfer, FI_ECANCELED, FI_ECONNRESET);
	}
}

/* Whatever has reached this host is dropped, whether or not progress has been driven. */
static void drop_arrivals(struct tide_conn *conn, const struct tide_srx *srx,
			  struct tide_purged *purged)
{
	uint64_t before = conn->dropped;

	if (!conn->channel || conn->ep->closing)
		return;
	conn->dropping = true;
	conn->dropping_until = 0;
	conn->queues = NULL;
	conn->dropping_for = srx;
	conn->channel->ops->drain(conn->channel);
	conn->dropping_until = conn->channel->ops->mark_input(conn->channel);
	conn->dropping = conn->dropping_until;
	tide_conn_update(conn);
	purged->unexp += conn->dropped - before;
}

static bool concerns(const struct tide_conn *conn, const struct tide_srx *srx)
{
	return !srx || tide_ep_feeds(conn->ep, srx);
}

/* A NULL `srx` stands for all, and for the peer's RMA too. */
static void purge(struct tide_peer *peer, const struct tide_srx *srx, struct tide_purged *purged)
{
	tide_list_each(struct tide_conn, conn, &peer->conns, of_peer) {
		/* The peer sends as soon as it has confirmed, which we may not have read yet. */
		if (conn->accepted)
			tide_cm_sock_poll(conn->accepted);
		conn->dropped = 0;
		stop_xfers(conn, srx, purged);
		if (srx)
			continue;
		tide_ctrl_stop_reading(conn, NULL);
		if (tide_conn_has_loans(conn))
			tide_channel_recall(conn->channel, NULL, SIZE_MAX);
	}
	tide_list_each(struct tide_peer_queues, queues, &peer->peer_queues, of_peer) {
		if (!srx || queues->srx == srx)
			tide_peer_queues_purge(queues, purged);
	}
	tide_list_each(struct tide_conn, conn, &peer->conns, of_peer) {
		if (!concerns(conn, srx))
			continue;
		drop_arrivals(conn, srx, purged);
		/* This frame is only a notice, so it is not worth the blocks of other work. */
		if (tide_reserve_admits_request(conn->worker))
			tide_ctrl_send(conn, &(struct tide_frame){.type = TIDE_FRAME_REMOVED,
								  .data = conn->dropped});
		tide_conn_defer(conn);
	}
}

void tide_purge_from_srx(struct tide_peer *peer, struct tide_srx *srx, struct tide_purged *purged)
{
	purge(tide_peer_primary(peer), srx, purged);
}

void tide_purge_entry(struct tide_av *av, struct tide_av_entry *entry)
{
	struct tide_peer *peer = entry->peer;

	if (peer) {
		tide_peer_hold(peer);
		tide_peer_unbind_entry(entry);
		tide_list_each(struct tide_conn, conn, &peer->conns, of_peer) {
			tide_op_cancel_all(conn, NULL, false);
			tide_conn_retire(conn);
			conn->ep->last_conn = NULL;
		}
		purge(peer, NULL, &(struct tide_purged){0});
		if (peer->primary)
			purge(peer->primary, NULL, &(struct tide_purged){0});
		tide_twin_promote(peer);
		tide_peer_release(peer);
	}
	tide_av_vacate(av, entry);
}

void tide_purge_av(struct tide_av *av)
{
	tide_list_each(struct tide_srx, srx, &av->worker->srxs, member) {
		if (srx->av == av)
			tide_srx_drop_av(srx);
	}
	for (uint32_t index = 0; index < av->size; index++) {
		if (av->entries[index].peer)
			tide_peer_unbind_entry(&av->entries[index]);
	}
	tide_av_destroy(av);
}

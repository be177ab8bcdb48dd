#include "proto/purge/purge.h"

#include "proto/core/ctrl.h"
#include "proto/core/ep.h"
#include "proto/core/twin.h"
#include "proto/core/xfer.h"

static void stop_inflows(struct tide_conn *conn, const struct tide_srx *srx,
			 struct tide_purged *purged)
{
	tide_list_each(struct tide_inflow, inflow, &conn->inflows, member) {
		bool matched = inflow->slice.recv;

		if (srx && (!matched || inflow->envelope.receiver->srx != srx))
			continue;
		purged->matched += matched;
		conn->dropped += matched;
		tide_inflow_refuse(inflow, FI_ECANCELED, FI_ECONNRESET);
	}
}

/* Whatever has reached this host is dropped, whether or not progress has been driven. */
static void drop_arrivals(struct tide_conn *conn, const struct tide_srx *srx,
			  struct tide_purged *purged)
{
	uint64_t before = conn->dropped;

	if (!conn->channel || conn->port->closing)
		return;
	conn->dropping = true;
	conn->dropping_until = 0;
	conn->origin = NULL;
	conn->dropping_for = srx;
	conn->channel->ops->drain(conn->channel);
	conn->dropping_until = conn->channel->ops->mark_input(conn->channel);
	conn->dropping = conn->dropping_until;
	tide_conn_update(conn);
	purged->waiting += conn->dropped - before;
}

static bool concerns(const struct tide_conn *conn, const struct tide_srx *srx)
{
	return !srx || tide_port_feeds(conn->port, srx);
}

/* A NULL `srx` stands for all, and for the peer's RMA too. */
static void purge(struct tide_peer *peer, const struct tide_srx *srx, struct tide_purged *purged)
{
	tide_list_each(struct tide_conn, conn, &peer->conns, of_peer) {
		/* The peer sends as soon as it has confirmed, which we may not have read yet. */
		if (conn->answered)
			tide_call_poll(conn->answered);
		conn->dropped = 0;
		stop_inflows(conn, srx, purged);
		if (srx)
			continue;
		tide_reply_stop_reading(conn, NULL);
		if (tide_conn_has_loans(conn))
			tide_channel_recall(conn->channel, NULL, SIZE_MAX);
	}
	tide_list_each(struct tide_origin, origin, &peer->origins, of_peer) {
		if (!srx || origin->srx == srx)
			tide_origin_purge(origin, purged);
	}
	tide_list_each(struct tide_conn, conn, &peer->conns, of_peer) {
		if (!concerns(conn, srx))
			continue;
		drop_arrivals(conn, srx, purged);
		/* This frame is only a notice, so it is not worth the blocks of other work. */
		if (tide_reserve_admits_request(conn->engine))
			tide_reply(conn, &(struct tide_frame){.type = TIDE_FRAME_REMOVED,
							      .data = conn->dropped});
		tide_conn_defer(conn);
	}
}

void tide_purge_from_srx(struct tide_peer *peer, struct tide_srx *srx, struct tide_purged *purged)
{
	purge(tide_peer_primary(peer), srx, purged);
}

void tide_purge_entry(struct tide_table *table, struct tide_entry *entry)
{
	struct tide_peer *peer = entry->peer;

	if (peer) {
		tide_peer_hold(peer);
		tide_peer_estrange(entry);
		tide_list_each(struct tide_conn, conn, &peer->conns, of_peer) {
			tide_op_cancel_all(conn, NULL, false);
			tide_conn_retire(conn);
			conn->port->last_conn = NULL;
		}
		purge(peer, NULL, &(struct tide_purged){0});
		if (peer->primary)
			purge(peer->primary, NULL, &(struct tide_purged){0});
		tide_twin_promote(peer);
		tide_peer_release(peer);
	}
	tide_table_vacate(table, entry);
}

void tide_purge_table(struct tide_table *table)
{
	tide_list_each(struct tide_srx, srx, &table->engine->srxs, member) {
		if (srx->table == table)
			tide_srx_drop_table(srx);
	}
	for (uint32_t index = 0; index < table->size; index++) {
		if (table->entries[index].peer)
			tide_peer_estrange(&table->entries[index]);
	}
	tide_table_destroy(table);
}

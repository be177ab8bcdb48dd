#include "api/peer_status.h"

#include "proto/core/xfer.h"
#include "proto/rx/peer_prov.h"

static enum fi_tide_link_state state_of(const struct tide_conn *conn)
{
	const struct tide_link *link = &conn->link;

	if (conn->epoch.end == TIDE_END_EVICTED && link->state != TIDE_LINK_OPENING)
		return FI_TIDE_LINK_IDLE;
	if (link->state == TIDE_LINK_IDLE)
		return FI_TIDE_LINK_DOWN;
	if (link->state == TIDE_LINK_LINKED)
		return FI_TIDE_LINK_UP;
	return link->live ? FI_TIDE_LINK_RESUMING : FI_TIDE_LINK_CONNECTING;
}

static void note_link(uint64_t *values, const struct tide_conn *conn)
{
	values[FI_TIDE_PEER_STATE] = state_of(conn);
	values[FI_TIDE_PEER_EPOCH] = conn->epoch.number;
	values[FI_TIDE_PEER_RESUMES] = conn->epoch.resumes;
	if (!conn->link.live)
		return;
	values[FI_TIDE_PEER_PATH] = tide_transport_ops(conn->epoch.transport)->path;
	values[FI_TIDE_PEER_TX_WINDOW] = conn->credits.tx_window;
	values[FI_TIDE_PEER_TX_CREDITS] = tide_credits_tx_left(&conn->credits);
	values[FI_TIDE_PEER_RX_WINDOW] = conn->credits.rx_window;
	values[FI_TIDE_PEER_RX_CREDITS] = tide_credits_rx_left(&conn->credits);
}

static void add_transfers(uint64_t *values, struct tide_conn *conn)
{
	values[FI_TIDE_PEER_TX_QUEUED] += conn->tx.unfinished;
	values[FI_TIDE_PEER_TX_MESSAGES] += conn->traffic.messages_out;
	values[FI_TIDE_PEER_TX_BYTES] += conn->traffic.bytes_out;
	values[FI_TIDE_PEER_RX_MESSAGES] += conn->traffic.messages_in;
	values[FI_TIDE_PEER_RX_BYTES] += conn->traffic.bytes_in;
	tide_list_each(struct tide_xfer, xfer, &conn->rx.xfers, member)
		values[FI_TIDE_PEER_RX_MATCHED] += xfer->slice.recv != NULL;
}

static void add_entries(uint64_t *values, const struct tide_peer_queues *queues)
{
	for (size_t i = 0; i < tide_count(queues->sources); i++) {
		values[FI_TIDE_PEER_RX_POSTED] += tide_list_length(&queues->sources[i].posted);
		values[FI_TIDE_PEER_RX_UNEXPECTED] += tide_list_length(&queues->sources[i].unexp);
	}
	values[FI_TIDE_PEER_RX_MATCHED] +=
		tide_list_length(&queues->claimed) + tide_peer_prov_count_matched(queues);
}

void tide_peer_status_read(struct tide_peer_status *status, const struct tide_ep *ep,
			   struct tide_peer *peer)
{
	uint64_t *values = status->values;

	assert(tide_worker_held(ep->worker));
	*status = (struct tide_peer_status){peer->name.addr,
					    {[FI_TIDE_PEER_ADDR] = tide_peer_index(peer)}};
	tide_list_each(struct tide_conn, conn, &peer->conns, of_peer) {
		if (conn->ep != ep)
			continue;
		if (conn->role == TIDE_CONN_TWO_WAY)
			note_link(values, conn);
		add_transfers(values, conn);
	}
	tide_list_each(struct tide_peer_queues, queues, &tide_peer_primary(peer)->peer_queues,
		       of_peer) {
		if (tide_ep_feeds(ep, queues->srx))
			add_entries(values, queues);
	}
}

void tide_peer_status_of_entry(struct tide_peer_status *status, const struct tide_ep *ep,
			       const struct tide_av_entry *entry)
{
	struct tide_peer *peer = tide_av_peer(ep->av, entry);

	if (peer)
		tide_peer_status_read(status, ep, peer);
	else
		*status = (struct tide_peer_status){
			entry->addr, {[FI_TIDE_PEER_ADDR] = tide_av_index(ep->av, entry)}};
}

static bool look_up(struct tide_peer_status *status, const struct tide_ep *ep,
		    const struct tide_addr *name)
{
	const struct tide_av_entry *entry = tide_av_next_covered(ep->av, name, 1, &(size_t){0});
	struct tide_peer *peer = entry ? NULL : tide_peer_find_announced(ep->av, name);

	if (entry)
		tide_peer_status_of_entry(status, ep, entry);
	else if (peer)
		tide_peer_status_read(status, ep, peer);
	return entry || peer;
}

bool tide_peer_status_of_name(struct tide_peer_status *status, const struct tide_ep *ep,
			      struct tide_addr name)
{
	unsigned last_key = ep->av->table->keyring.keys ? TIDE_KEYRING_MAX : 0;

	/* Under FI_AV_AUTH_KEY the key's number is a part of the address, which the caller lacks.
	 */
	for (name.auth_key = 0; name.auth_key <= last_key; name.auth_key++) {
		if (look_up(status, ep, &name))
			return true;
	}
	return false;
}

static const struct tide_conn *first_conn(const struct tide_ep *ep, const struct tide_peer *peer)
{
	tide_list_each(struct tide_conn, conn, &peer->conns, of_peer) {
		if (conn->ep == ep)
			return conn;
	}
	return NULL;
}

static bool has_entries(const struct tide_peer_queues *queues)
{
	for (size_t i = 0; i < tide_count(queues->sources); i++) {
		if (!tide_list_empty(&queues->sources[i].posted) ||
		    !tide_list_empty(&queues->sources[i].unexp))
			return true;
	}
	return !tide_list_empty(&queues->claimed) || !tide_list_empty(&queues->prov_msgs);
}

static const struct tide_peer_queues *first_used_queues(const struct tide_ep *ep,
							const struct tide_peer *peer)
{
	tide_list_each(struct tide_peer_queues, queues, &peer->peer_queues, of_peer) {
		if (tide_ep_feeds(ep, queues->srx) && has_entries(queues))
			return queues;
	}
	return NULL;
}

/* A peer is met once for each of its connections and queues, and visited at the first of them. */
void tide_ep_visit_peers(const struct tide_ep *ep,
			 void (*visit)(struct tide_peer *peer, void *argument), void *argument)
{
	assert(tide_worker_held(ep->worker));
	tide_list_each(struct tide_conn, conn, &ep->conns, of_ep) {
		if (conn == first_conn(ep, conn->peer))
			visit(conn->peer, argument);
	}
	for (size_t i = 0; ep->av && i < ep->rx_ctx_count; i++) {
		tide_list_each(struct tide_peer_queues, queues, &ep->rx_ctxs[i].srx->peer_queues,
			       of_srx) {
			struct tide_peer *peer = queues->peer;

			if (peer->av == ep->av && !first_conn(ep, peer) &&
			    queues == first_used_queues(ep, peer))
				visit(peer, argument);
		}
	}
}

/* What fi_tide_peer_query saw of one peer. It belongs to no other object, and may outlive them. */
#include <rdma/fi_ext_tide.h>

#include "api/extension.h"
#include "proto/core/xfer.h"
#include "proto/rx/peer_prov.h"

struct snapshot {
	struct fid fid;
	uint64_t values[FI_TIDE_PEER_RX_BYTES + 1];
};

static int close_snapshot(struct fid *fid)
{
	free(tide_container(fid, struct snapshot, fid));
	return 0;
}

static TIDE_OPS(fi_ops, fid_ops) = {
	.close = close_snapshot,
	.ops_open = tide_extension_open,
};

bool tide_is_snapshot(const struct fid *fid)
{
	return fid->ops == fid_ops;
}

static enum fi_tide_link_state state_of(const struct tide_link *link)
{
	if (link->state == TIDE_LINK_IDLE)
		return FI_TIDE_LINK_DOWN;
	if (link->state == TIDE_LINK_LINKED)
		return FI_TIDE_LINK_UP;
	return link->live ? FI_TIDE_LINK_RESUMING : FI_TIDE_LINK_CONNECTING;
}

static void note_link(uint64_t *values, const struct tide_conn *conn)
{
	values[FI_TIDE_PEER_STATE] = state_of(&conn->link);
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

static void look_at(uint64_t *values, const struct tide_ep *ep, struct tide_peer *peer)
{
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

int tide_snapshot_take(struct tide_ep *ep, struct tide_peer *peer, struct fid **fid)
{
	struct snapshot *snapshot = calloc(1, sizeof(*snapshot));

	if (!snapshot)
		return -FI_ENOMEM;
	snapshot->fid = (struct fid){FI_CLASS_UNSPEC, NULL, fid_ops};
	if (peer)
		look_at(snapshot->values, ep, peer);
	*fid = &snapshot->fid;
	return 0;
}

int tide_snapshot_get(struct fid *fid, uint32_t key, uint64_t *value)
{
	const struct snapshot *snapshot = tide_container(fid, struct snapshot, fid);

	if (!tide_is_snapshot(fid) || !value)
		return -FI_EINVAL;
	if (key >= tide_count(snapshot->values))
		return -FI_ENOSYS;
	*value = snapshot->values[key];
	return 0;
}

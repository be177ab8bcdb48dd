#include "proto/purge/peer.h"

#include "proto/cm/conn.h"
#include "proto/cm/twin.h"
#include "proto/conn/close.h"
#include "proto/conn/input.h"
#include "proto/core/abort.h"
#include "proto/core/ctrl.h"
#include "proto/purge/srx.h"

/* Takes back the receives that the peer is filling and, for a removal, the regions that it uses. */
static void abort_inbound(struct tide_conn *conn, const struct tide_srx *srx,
			  struct tide_purged *purged)
{
	const struct tide_abort abort = {
		.kinds = srx ? TIDE_ABORT_RECEIVES : TIDE_ABORT_INBOUND | TIDE_ABORT_SENT_READS,
		.error = FI_ECANCELED,
		.srx = srx,
	};

	conn->rx.dropped = tide_abort(conn, &abort);
	purged->matched += conn->rx.dropped;
}

/* Tells the peer how many of its messages the purge has dropped. */
static void tell_peer(struct tide_conn *conn)
{
	/* REMOVED is only a notice, so it is skipped when memory is short. */
	if (tide_reserve_admits_request(conn->worker))
		tide_ctrl_send(conn, &(struct tide_frame){.type = TIDE_FRAME_REMOVED,
							  .data = conn->rx.dropped});
	tide_conn_defer(conn);
}

/* Purges what has come from the peer: for one receive context, or for all if `srx` is NULL. */
static void purge(struct tide_peer *peer, const struct tide_srx *srx, struct tide_purged *purged)
{
	/* Rule P3: the receives that are being filled. */
	tide_list_each(struct tide_conn, conn, &peer->conns, of_peer) {
		tide_cm_finish_handshake(conn);
		abort_inbound(conn, srx, purged);
	}
	/*
	 * Rules P1 and P2: posted receives, and unexpected messages. For a long message that is
	 * only its RTS, and dropping it sends the FIN that fails the send.
	 */
	tide_list_each(struct tide_peer_queues, queues, &peer->peer_queues, of_peer) {
		if (!srx || queues->srx == srx)
			tide_peer_queues_purge(queues, purged);
	}
	/* Rule P5: what has reached this host, but has not been read. */
	tide_list_each(struct tide_conn, conn, &peer->conns, of_peer) {
		if (srx && !tide_ep_feeds(conn->ep, srx))
			continue;
		purged->unexp += tide_conn_drop_arrived(conn, srx);
		tell_peer(conn);
	}
}

void tide_purge_from_srx(struct tide_peer *peer, struct tide_srx *srx, struct tide_purged *purged)
{
	assert(tide_worker_held(srx->worker));
	purge(tide_peer_primary(peer), srx, purged);
}

void tide_purge_entry(struct tide_av *av, const struct tide_av_entry *entry)
{
	struct tide_peer *peer = tide_av_peer(av, entry);

	assert(tide_worker_held(av->worker));
	if (peer) {
		tide_peer_hold(peer);
		tide_peer_unbind_entry(peer);
		tide_list_each(struct tide_conn, conn, &peer->conns, of_peer) {
			/* Rule P4: our own requests. Injects go on until the link has ended. */
			tide_abort(conn, &(struct tide_abort){TIDE_ABORT_REQUESTS,
							      .error = FI_ECANCELED});
			/* RETIRE goes from the connection's task, so after the purge's FINs. */
			tide_conn_retire(conn);
			conn->ep->last_conn = NULL;
		}
		purge(peer, NULL, &(struct tide_purged){0});
		/* A twin's messages and receives are in its primary's queues (rule A5). */
		if (peer->primary)
			purge(peer->primary, NULL, &(struct tide_purged){0});
		tide_twin_promote(peer);
		tide_peer_release(peer);
	}
}

void tide_purge_av(struct tide_av *av)
{
	tide_list_each(struct tide_srx, srx, &av->worker->srxs, member) {
		if (srx->av == av)
			tide_srx_drop_av(srx);
	}
	for (uint32_t index = 0; index < av->capacity; index++) {
		if (av->peers[index])
			tide_peer_unbind_entry(av->peers[index]);
	}
	tide_av_destroy(av);
}

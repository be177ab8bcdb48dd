#include "proto/cm/watch.h"

#include "proto/cm/conn.h"
#include "util/log.h"

/* The oldest endpoint that watches for this SRX, and has that key of the AV's unless it is 0. */
static struct tide_ep *find_watcher(const struct tide_srx *srx, uint8_t auth_key)
{
	tide_list_each(struct tide_rx_ctx, rx_ctx, &srx->rx_ctxs, of_srx) {
		struct tide_ep *ep = rx_ctx->ep;

		if (ep && ep->watches && ep->av && !ep->closing &&
		    (!auth_key || tide_keyring_find(&ep->cm->identity.keyring, auth_key)))
			return ep;
	}
	return NULL;
}

/* The connection's task dials, unless the receive has been matched by then. */
static int watch(struct tide_peer_queues *queues)
{
	struct tide_ep *ep = find_watcher(queues->srx, queues->peer->name.addr.auth_key);
	struct tide_conn *conn;

	if (!ep)
		return 0;
	conn = tide_ep_conn_to(ep, queues->peer);
	if (!conn)
		return tide_cm_conn_create(ep, queues->peer, TIDE_CONN_TWO_WAY) ? 0 : -FI_ENOMEM;
	if (!conn->link.live)
		tide_conn_defer(conn);
	return 0;
}

static void update(struct tide_srx *srx)
{
	srx->watch = find_watcher(srx, 0) ? watch : NULL;
	srx->last_queues = NULL;
	if (!srx->watch)
		return;
	tide_list_each(struct tide_peer_queues, queues, &srx->peer_queues, of_srx) {
		if (tide_peer_queues_have_posted(queues) && watch(queues))
			tide_alert("memory is short, so a receive cannot watch its peer");
	}
}

void tide_cm_update_watch(struct tide_ep *ep)
{
	for (size_t i = 0; ep->watches && i < ep->rx_ctx_count; i++)
		update(ep->rx_ctxs[i].srx);
}

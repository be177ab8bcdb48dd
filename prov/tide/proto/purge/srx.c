#include "proto/purge/srx.h"

#include "proto/core/ep.h"
#include "proto/rx/peer_prov.h"

static void purge_message(struct tide_unexp *message, void *purged)
{
	tide_unexp_purge(message, purged);
}

void tide_peer_queues_purge(struct tide_peer_queues *queues, struct tide_purged *purged)
{
	purged->posted += tide_peer_queues_end_posted(queues, FI_ECANCELED);
	tide_peer_prov_purge(queues, purged);
	tide_unexp_visit(queues, purge_message, purged);
}

static void drop_queues(struct tide_peer_queues *queues)
{
	struct tide_peer *peer = tide_peer_hold(queues->peer);

	tide_peer_queues_purge(queues, &(struct tide_purged){0});
	tide_peer_queues_destroy(queues);
	tide_peer_release(peer);
}

void tide_srx_destroy(struct tide_srx *srx)
{
	assert(tide_worker_held(srx->worker) && tide_list_empty(&srx->rx_ctxs));
	tide_srx_end_posted(srx, 0);
	tide_list_each(struct tide_peer_queues, queues, &srx->peer_queues, of_srx)
		drop_queues(queues);
	tide_unexp_free_claims(srx);
	for (size_t i = 0; i < tide_count(srx->matchers); i++)
		tide_matcher_destroy(&srx->matchers[i]);
	tide_list_unlink(&srx->member);
}

/* A connected endpoint's peer is in no AV, so it keeps its queues. */
void tide_srx_drop_av(struct tide_srx *srx)
{
	tide_list_each(struct tide_peer_queues, queues, &srx->peer_queues, of_srx) {
		if (queues->peer->av)
			drop_queues(queues);
	}
	if (srx->av)
		tide_srx_cancel_for_keys(srx, srx->av->table->keyring.members);
	srx->av = NULL;
}

static bool av_is_in_use(const struct tide_srx *srx)
{
	tide_list_each(struct tide_rx_ctx, rx_ctx, &srx->rx_ctxs, of_srx) {
		/*
		 * A context with no endpoint is a peer provider's, which holds indices of this AV.
		 */
		if (!rx_ctx->ep || rx_ctx->ep->av == srx->av)
			return true;
	}
	return false;
}

int tide_srx_use_av(struct tide_srx *srx, struct tide_av *av)
{
	assert(av->worker == srx->worker);
	if (srx->av && srx->av != av) {
		if (av_is_in_use(srx))
			return -FI_EINVAL;
		tide_srx_drop_av(srx);
	}
	srx->av = av;
	return 0;
}

#include "proto/core/srx.h"

#include "proto/core/ep.h"
#include "proto/rx/peer_prov.h"

#define MIN_MULTI_RECV_DEFAULT 64

void tide_srx_init(struct tide_srx *srx, struct tide_worker *worker, bool directed)
{
	*srx = (struct tide_srx){
		.worker = worker,
		.directed = directed,
		.min_multi_recv = MIN_MULTI_RECV_DEFAULT,
		.own = {.srx = srx, .completion = FI_COMPLETION},
	};
	for (size_t i = 0; i < tide_count(srx->matchers); i++)
		tide_matcher_init(&srx->matchers[i]);
	tide_list_init(&srx->held);
	tide_hash_init(&srx->claims);
	tide_list_init(&srx->peer_queues);
	tide_list_init(&srx->rx_ctxs);
	tide_list_append(&worker->srxs, &srx->member);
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
	tide_srx_end_posted(srx, 0);
	tide_list_each(struct tide_peer_queues, queues, &srx->peer_queues, of_srx)
		drop_queues(queues);
	tide_unexp_free_claims(srx);
	for (size_t i = 0; i < tide_count(srx->matchers); i++)
		tide_matcher_destroy(&srx->matchers[i]);
	tide_list_unlink(&srx->member);
}

/* A connected endpoint's peer is in no table, and keeps what it has. */
void tide_srx_drop_av(struct tide_srx *srx)
{
	tide_list_each(struct tide_peer_queues, queues, &srx->peer_queues, of_srx) {
		if (queues->peer->av)
			drop_queues(queues);
	}
	srx->av = NULL;
}

static bool av_is_in_use(const struct tide_srx *srx)
{
	tide_list_each(struct tide_rx_ctx, rx_ctx, &srx->rx_ctxs, of_srx) {
		/* One without a port stands for another provider, which holds our indices. */
		if (!rx_ctx->ep || rx_ctx->ep->av == srx->av)
			return true;
	}
	return false;
}

int tide_srx_use_av(struct tide_srx *srx, struct tide_av *av)
{
	if (srx->av && srx->av != av) {
		if (av_is_in_use(srx))
			return -FI_EINVAL;
		tide_srx_drop_av(srx);
	}
	srx->av = av;
	return 0;
}

void tide_srx_add_rx_ctx(struct tide_srx *srx, struct tide_rx_ctx *rx_ctx)
{
	rx_ctx->srx = srx;
	tide_list_append(&srx->rx_ctxs, &rx_ctx->of_srx);
}

static void drop_if_from(struct tide_unexp *message, void *rx_ctx)
{
	if (message->envelope.rx_ctx == rx_ctx)
		tide_unexp_drop(message, FI_ECANCELED);
}

void tide_srx_remove_rx_ctx(struct tide_rx_ctx *rx_ctx)
{
	tide_list_each(struct tide_peer_queues, queues, &rx_ctx->srx->peer_queues, of_srx)
		tide_unexp_visit(queues, drop_if_from, rx_ctx);
	tide_list_unlink(&rx_ctx->of_srx);
	rx_ctx->srx = NULL;
}

struct tide_rx_ctx *tide_srx_reporter(struct tide_srx *srx)
{
	struct tide_rx_ctx *oldest = tide_list_first(&srx->rx_ctxs, struct tide_rx_ctx, of_srx);

	return oldest && !srx->own.cq ? oldest : &srx->own;
}

static struct tide_recv *recv_of(struct tide_posted *posted)
{
	return posted ? tide_container(posted, struct tide_recv, posted) : NULL;
}

void tide_srx_end_posted(struct tide_srx *srx, int error)
{
	for (size_t i = 0; i < tide_count(srx->matchers); i++) {
		struct tide_recv *recv;

		while ((recv = recv_of(tide_match_next_posted(&srx->matchers[i], NULL))))
			tide_recv_withdraw(srx, recv, error);
	}
}

bool tide_srx_cancel(struct tide_srx *srx, const void *context)
{
	for (size_t i = 0; i < tide_count(srx->matchers); i++) {
		struct tide_posted *posted = NULL;

		while ((posted = tide_match_next_posted(&srx->matchers[i], posted))) {
			if (recv_of(posted)->context == context) {
				tide_recv_withdraw(srx, recv_of(posted), FI_ECANCELED);
				return true;
			}
		}
	}
	return false;
}

uint64_t tide_peer_queues_end_posted(struct tide_peer_queues *queues, int error)
{
	uint64_t count = 0;

	for (size_t i = 0; i < tide_count(queues->sources); i++) {
		tide_list_each(struct tide_posted, posted, &queues->sources[i].posted, of_source) {
			tide_recv_withdraw(queues->srx, recv_of(posted), error);
			count++;
		}
	}
	return count;
}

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

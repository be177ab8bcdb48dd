#include "proto/core/srx.h"

#define MIN_MULTI_RECV_DEFAULT 64

void tide_srx_init(struct tide_srx *srx, struct tide_worker *worker, uint64_t caps)
{
	*srx = (struct tide_srx){
		.worker = worker,
		.caps = caps,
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

void tide_srx_add_rx_ctx(struct tide_srx *srx, struct tide_rx_ctx *rx_ctx)
{
	rx_ctx->srx = srx;
	tide_list_append(&srx->rx_ctxs, &rx_ctx->of_srx);
}

void tide_srx_remove_rx_ctx(struct tide_rx_ctx *rx_ctx)
{
	tide_list_unlink(&rx_ctx->of_srx);
	rx_ctx->srx = NULL;
}

struct tide_rx_ctx *tide_srx_reporter(struct tide_srx *srx)
{
	struct tide_rx_ctx *oldest = tide_list_first(&srx->rx_ctxs, struct tide_rx_ctx, of_srx);

	return oldest && !srx->own.cq ? oldest : &srx->own;
}

#include "proto/core/ep.h"

void tide_ep_init(struct tide_ep *ep, struct tide_worker *worker)
{
	*ep = (struct tide_ep){.worker = worker};
	tide_list_init(&ep->conns);
	tide_list_append(&worker->eps, &ep->member);
}

void tide_ep_move(struct tide_ep *ep, struct tide_srx *own_srxs, struct tide_worker *worker)
{
	assert(tide_worker_held(worker) && tide_worker_held(ep->worker));
	assert(tide_list_empty(&ep->conns) && !ep->av);
	worker->blocks_per_epoch = tide_max(worker->blocks_per_epoch, ep->worker->blocks_per_epoch);
	ep->worker = worker;
	tide_list_unlink(&ep->member);
	tide_list_append(&worker->eps, &ep->member);
	for (struct tide_srx *srx = own_srxs; srx != own_srxs + ep->rx_ctx_count; srx++) {
		assert(!srx->av);
		srx->worker = worker;
		tide_list_unlink(&srx->member);
		tide_list_append(&worker->srxs, &srx->member);
	}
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

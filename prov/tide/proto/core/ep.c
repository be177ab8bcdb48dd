#include "proto/core/ep.h"

void tide_ep_init(struct tide_ep *ep, struct tide_worker *worker)
{
	*ep = (struct tide_ep){.worker = worker};
	tide_list_init(&ep->conns);
	tide_list_append(&worker->eps, &ep->member);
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

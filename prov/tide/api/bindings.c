#include "api/bindings.h"

#include "api/cq.h"

#define COUNTED (FI_SEND | FI_READ | FI_WRITE | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)

static int bind_cq(struct tide_tx_ctx *tx_ctx, struct tide_rx_ctx *rx_ctx, struct tide_cq *cq,
		   uint64_t flags)
{
	uint64_t completion = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;

	assert(tide_worker_held(cq->worker));
	if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION))
		return -FI_EBADFLAGS;
	tx_ctx = flags & FI_TRANSMIT ? tx_ctx : NULL;
	rx_ctx = flags & FI_RECV ? rx_ctx : NULL;
	if ((!tx_ctx && !rx_ctx) || (tx_ctx && tx_ctx->cq) || (rx_ctx && rx_ctx->cq))
		return -FI_EINVAL;
	if (tx_ctx) {
		tx_ctx->cq = cq;
		tx_ctx->completion = completion;
		cq->users++;
	}
	if (rx_ctx) {
		rx_ctx->cq = cq;
		rx_ctx->completion = completion;
		cq->users++;
	}
	return 0;
}

static int bind_counter(struct tide_tx_ctx *tx_ctx, struct tide_rx_ctx *rx_ctx,
			struct tide_cntr *counter, uint64_t flags)
{
	struct tide_cntr **places[] = {
		tx_ctx && flags & FI_SEND ? &tx_ctx->sends : NULL,
		tx_ctx && flags & FI_READ ? &tx_ctx->reads : NULL,
		tx_ctx && flags & FI_WRITE ? &tx_ctx->writes : NULL,
		rx_ctx && flags & FI_RECV ? &rx_ctx->counter : NULL,
		rx_ctx && flags & FI_REMOTE_READ ? &rx_ctx->remote_reads : NULL,
		rx_ctx && flags & FI_REMOTE_WRITE ? &rx_ctx->remote_writes : NULL,
	};

	assert(tide_worker_held(tide_cntr_worker(counter)));
	if (flags & ~COUNTED)
		return -FI_EBADFLAGS;
	for (size_t i = 0; i < tide_count(places); i++) {
		if (places[i] && *places[i])
			return -FI_EINVAL;
	}
	for (size_t i = 0; i < tide_count(places); i++) {
		if (places[i]) {
			*places[i] = counter;
			counter->users++;
		}
	}
	return 0;
}

void tide_join_reporting(struct tide_domain *domain, struct tide_worker *worker, struct fid *other)
{
	struct tide_cq *cq = other ? tide_cq_in(domain, other) : NULL;
	struct tide_cntr *counter = other ? tide_cntr_in(domain, other) : NULL;

	if (cq || counter)
		tide_workers_join(domain, worker, cq ? cq->worker : tide_cntr_worker(counter));
}

void tide_ensure_polled(struct tide_domain *domain, struct tide_worker *worker)
{
	if (tide_worker_leader(worker)->polled || domain->common_worker)
		return;
	tide_worker_unlock(worker);
	tide_workers_join_all(domain, worker);
	tide_worker_lock(worker);
}

int tide_bind_reporting(struct tide_domain *domain, struct tide_tx_ctx *tx_ctx,
			struct tide_rx_ctx *rx_ctx, struct fid *other, uint64_t flags)
{
	struct tide_cq *cq = other ? tide_cq_in(domain, other) : NULL;
	struct tide_cntr *counter = other ? tide_cntr_in(domain, other) : NULL;

	if (cq)
		return bind_cq(tx_ctx, rx_ctx, cq, flags);
	return counter ? bind_counter(tx_ctx, rx_ctx, counter, flags) : -FI_EINVAL;
}

void tide_bind_context_counter(struct tide_rx_ctx *rx_ctx)
{
	if (!rx_ctx->counter && rx_ctx->srx->own.counter)
		bind_counter(NULL, rx_ctx, rx_ctx->srx->own.counter, FI_RECV);
}

void tide_unbind_counter(struct tide_cntr **counter)
{
	if (*counter)
		(*counter)->users--;
	*counter = NULL;
}

static void unbind_cq(struct tide_cq **cq)
{
	if (*cq)
		(*cq)->users--;
	*cq = NULL;
}

void tide_unbind_tx_ctx(struct tide_tx_ctx *tx_ctx)
{
	unbind_cq(&tx_ctx->cq);
	tide_unbind_counter(&tx_ctx->sends);
	tide_unbind_counter(&tx_ctx->reads);
	tide_unbind_counter(&tx_ctx->writes);
}

void tide_unbind_rx_ctx(struct tide_rx_ctx *rx_ctx)
{
	unbind_cq(&rx_ctx->cq);
	tide_unbind_counter(&rx_ctx->counter);
	tide_unbind_counter(&rx_ctx->remote_reads);
	tide_unbind_counter(&rx_ctx->remote_writes);
}

bool tide_tx_ctx_reports(const struct tide_tx_ctx *tx_ctx)
{
	return tx_ctx->cq || tx_ctx->sends || tx_ctx->reads || tx_ctx->writes;
}

bool tide_rx_ctx_reports(const struct tide_rx_ctx *rx_ctx)
{
	return rx_ctx->cq || rx_ctx->counter || rx_ctx->remote_reads || rx_ctx->remote_writes;
}

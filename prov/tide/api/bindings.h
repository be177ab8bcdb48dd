/* Binds CQs and counters to transmit and receive contexts. The caller holds the domain's lock. */
#ifndef TIDE_API_BINDINGS_H
#define TIDE_API_BINDINGS_H

#include "api/domain.h"
#include "proto/core/op.h"

/*
 * Puts a worker in one group with that of a CQ or a counter, before the two are bound. Any other
 * object is left alone. Unlike the calls below, it is made without the worker's lock.
 */
void tide_join_reporting(struct tide_domain *domain, struct tide_worker *worker, struct fid *other);

/*
 * For a receiving side that is being enabled. If its group has nothing that the application can
 * poll, any poll in the domain must serve it. The worker's lock is given up meanwhile.
 */
void tide_ensure_polled(struct tide_domain *domain, struct tide_worker *worker);

/* `tx_ctx` or `rx_ctx` is NULL for an object that has no such side. A failure binds nothing. */
int tide_bind_reporting(struct tide_domain *domain, struct tide_tx_ctx *tx_ctx,
			struct tide_rx_ctx *rx_ctx, struct fid *other, uint64_t flags);

/* A receive context with no counter of its own takes the one that is bound to its SRX, if any. */
void tide_bind_context_counter(struct tide_rx_ctx *rx_ctx);

void tide_unbind_tx_ctx(struct tide_tx_ctx *tx_ctx);
void tide_unbind_rx_ctx(struct tide_rx_ctx *rx_ctx);
void tide_unbind_counter(struct tide_cntr **counter);

bool tide_tx_ctx_reports(const struct tide_tx_ctx *tx_ctx);
bool tide_rx_ctx_reports(const struct tide_rx_ctx *rx_ctx);

#endif

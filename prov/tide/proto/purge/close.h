/* Closing an endpoint (rule L6), one of its contexts, or a region. */
#ifndef TIDE_PROTO_PURGE_CLOSE_H
#define TIDE_PROTO_PURGE_CLOSE_H

#include "proto/core/ep.h"
#include "proto/core/op.h"

/*
 * Cancels all requests but injects, with no completions if `quietly`. It also ends the inbound
 * transfers, and starts the orderly close of every link.
 */
void tide_ep_wind_down(struct tide_ep *ep, bool quietly);

/*
 * Winds the endpoint down, waits up to the linger for its links to end, and frees its connections.
 * The worker's lock is released during the wait.
 */
void tide_ep_close(struct tide_ep *ep);

/*
 * Ends every endpoint's links in the same way, with no completion or event, but never waits: call
 * it until it returns true. It frees no endpoint.
 */
bool tide_eps_close_at_exit(struct tide_worker *worker);

/*
 * These end a closing context's transfers. A transmit context's give no completion, and its injects
 * go on. A receive context's give none only because the caller has unbound its queue and counter.
 */
void tide_purge_tx_ctx(struct tide_tx_ctx *tx_ctx);
void tide_purge_rx_ctx(struct tide_rx_ctx *rx_ctx);

/* Ends the worker's transfers on a region after tide_mr_remove. Its peers then cannot touch it. */
void tide_purge_mr(struct tide_worker *worker, struct tide_mr *mr);

#endif

/* Closing an endpoint (rule L6), one of its contexts, or a region. */
#ifndef TIDE_PROTO_PURGE_CLOSE_H
#define TIDE_PROTO_PURGE_CLOSE_H

#include "proto/core/ep.h"
#include "proto/core/op.h"

/* Cancels all but injects, `quietly` or with completions, and starts to end every link in order. */
void tide_ep_wind_down(struct tide_ep *ep, bool quietly);

/* Winds down, waits for the links to end, and frees them. It gives up the control lock meanwhile.
 */
void tide_ep_close(struct tide_ep *ep);

/* Ends every endpoint's links in the same way, with no completion or event. It frees no endpoint.
 */
void tide_eps_close_at_exit(struct tide_worker *worker);

/* These end a closing context's transfers, with no completion. Its injects go on. */
void tide_purge_tx_ctx(struct tide_tx_ctx *tx_ctx);
void tide_purge_rx_ctx(struct tide_rx_ctx *rx_ctx);

/* For a region that has left the table. Once this returns, the worker's peers cannot touch it. */
void tide_purge_mr(struct tide_worker *worker, struct tide_mr *mr);

#endif

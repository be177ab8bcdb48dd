/* fi_cancel. Finding nothing is no error, since the operation may just have completed. */
#ifndef TIDE_PROTO_PURGE_CANCEL_H
#define TIDE_PROTO_PURGE_CANCEL_H

#include "proto/core/op.h"

/* Each returns whether it found an operation with that context. */
bool tide_cancel_request(struct tide_tx_ctx *tx_ctx, void *context);
bool tide_cancel_receive(struct tide_srx *srx, void *context);

#endif

/* Turns what a connection has queued into frames, as credit and room allow. It must be open. */
#ifndef TIDE_PROTO_TX_TX_H
#define TIDE_PROTO_TX_TX_H

#include "proto/core/op.h"

/* Sends a request's first frame. False if it has to wait. */
bool tide_tx_begin(struct tide_op *op);

/* Sends queued requests, in order. */
void tide_tx_requests(struct tide_conn *conn);

/* Replies, then requests, then bulk data, then credit. Defers the task while any is left. */
void tide_tx_pump(struct tide_conn *conn);

#endif

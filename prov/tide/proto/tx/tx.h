/*
 * Sends requests. Each transmit context has a queue to each peer, and a request leaves it when the
 * link, credit, the channel and the context's ordering all allow.
 */
#ifndef TIDE_PROTO_TX_TX_H
#define TIDE_PROTO_TX_TX_H

#include "proto/core/op.h"

/*
 * Starts a request, for the caller to fill in and submit. `flags` are libfabric's. -FI_EAGAIN means
 * that the queue is full.
 */
int tide_tx_prepare(struct tide_conn *conn, struct tide_tx_ctx *tx_ctx, uint8_t peer_rx_ctx,
		    uint64_t flags, void *context, struct tide_op **op);

/* Sends the request or queues it. Takes over the operation, even if it fails. */
int tide_tx_submit(struct tide_op *op);

/* Sends control frames, then requests, then bulk data, then credit, and defers whatever is left. */
void tide_tx_progress(struct tide_conn *conn);

/* Takes the peer's FIN for one of our requests. */
void tide_tx_on_fin(struct tide_conn *conn, const struct tide_frame *frame, const void *payload);

#endif

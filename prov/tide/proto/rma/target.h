/* The target's side of RMA and atomics. The initiator's is an ordinary request: see tx/tx.h. */
#ifndef TIDE_PROTO_RMA_TARGET_H
#define TIDE_PROTO_RMA_TARGET_H

#include "proto/core/xfer.h"

/* Serves a WRITE, READ or ATOMIC frame. Returns false, with nothing done, for lack of memory. */
bool tide_target_serve(struct tide_conn *conn, struct tide_rx_ctx *rx_ctx,
		       const struct tide_frame *frame, const uint8_t *payload);

/* Reports and frees a long write whose last byte has come. */
void tide_target_finish_write(struct tide_xfer *xfer);

/* Stops the response to a long read that the peer has cancelled. */
void tide_target_abort_read(struct tide_conn *conn, uint32_t id);

/* The most that tide_target_serve_short fetches. */
#define TIDE_SHORT_RESULT_MAX 24

/*
 * For the fast path: serves a request in the short form, without flags, for the first receive
 * context. The credit and the FIN are the caller's. Returns false, with nothing done, unless it
 * succeeds.
 */
bool tide_target_serve_short(struct tide_conn *conn, enum tide_frame_type type,
			     union tide_rma_form form, const uint8_t *payload, size_t length,
			     void *result, size_t *result_size);

#endif

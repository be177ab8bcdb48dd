/* The target's side of RMA and atomics. */
#ifndef TIDE_PROTO_RMA_TARGET_H
#define TIDE_PROTO_RMA_TARGET_H

#include "proto/core/mr.h"
#include "proto/core/recv.h"

/* Takes a TIDE_FRAME_WRITE, TIDE_FRAME_READ or TIDE_FRAME_ATOMIC. False, with nothing done, for
 * lack of memory. */
bool tide_target_serve(struct tide_conn *conn, struct tide_rx_ctx *rx_ctx,
		       const struct tide_frame *frame, const uint8_t *payload);

/* Reports a write that is complete. */
void tide_target_written(const struct tide_envelope *envelope, const struct tide_mr_set *mrs);

#endif

/* A new message meets the receives that are posted. */
#ifndef TIDE_PROTO_RX_ARRIVAL_H
#define TIDE_PROTO_RX_ARRIVAL_H

#include "proto/core/recv.h"

/* Takes a TIDE_FRAME_MESSAGE or TIDE_FRAME_TAGGED. False, with nothing done, for lack of memory. */
bool tide_arrival_take_frame(struct tide_conn *conn, struct tide_rx_ctx *rx_ctx,
			     const struct tide_frame *frame, const uint8_t *payload);

/* Finds the receive for a message that comes by no connection, and cuts its slice. */
bool tide_arrival_match(struct tide_peer_queues *queues, const struct tide_envelope *envelope,
			struct tide_slice *slice);

#endif

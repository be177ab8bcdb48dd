/* A new message meets the receives that are posted. */
#ifndef TIDE_PROTO_RX_ARRIVAL_H
#define TIDE_PROTO_RX_ARRIVAL_H

#include "proto/core/conn.h"

/* A search for a message's receive. The fast path hands on its own, so that none is made twice. */
struct tide_search {
	bool done;
	struct tide_posted *found; /* NULL if no receive matches */
};

/* Takes a MESSAGE or TAGGED frame. Returns false, with nothing done, for lack of memory. */
bool tide_arrival_take_frame(struct tide_conn *conn, struct tide_rx_ctx *rx_ctx,
			     const struct tide_frame *frame, const uint8_t *payload,
			     struct tide_search *search);

/* Finds a message's receive, and its slice of that. Returns false if none matches. */
bool tide_arrival_match(struct tide_peer_queues *queues, const struct tide_envelope *envelope,
			struct tide_search *search, struct tide_slice *slice);

/* Fills a slice from its message's first `length` bytes. The rest, if any, comes by rendezvous. */
void tide_arrival_fill(const struct tide_envelope *envelope, const struct tide_slice *slice,
		       const uint8_t *bytes, size_t length);

#endif

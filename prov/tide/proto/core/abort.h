/*
 * Ends a selection of a connection's transfers early, and takes their buffers back. A removal, a
 * reset, and the close of an endpoint, a context or a region differ only in which transfers they
 * select. When tide_abort returns, the channel touches none of those buffers again.
 */
#ifndef TIDE_PROTO_CORE_ABORT_H
#define TIDE_PROTO_CORE_ABORT_H

#include "proto/core/op.h"

enum tide_abort_kinds {
	TIDE_ABORT_SENDS = 1 << 0,    /* our messages, but for injects */
	TIDE_ABORT_RMA = 1 << 1,      /* our RMA and atomics, but for injects */
	TIDE_ABORT_INJECTS = 1 << 2,  /* the injects too, of whichever of those two is selected */
	TIDE_ABORT_RECEIVES = 1 << 3, /* receives that the peer's DATA frames are filling */
	TIDE_ABORT_TARGET = 1 << 4,   /* the peer's long reads and writes of our regions */
	/* Read responses that are complete here, but that the channel has yet to deliver. */
	TIDE_ABORT_SENT_READS = 1 << 5,

	TIDE_ABORT_REQUESTS = TIDE_ABORT_SENDS | TIDE_ABORT_RMA,
	TIDE_ABORT_INBOUND = TIDE_ABORT_RECEIVES | TIDE_ABORT_TARGET
};

struct tide_abort {
	unsigned kinds;
	int error;	  /* what our own operations complete with */
	int inject_error; /* the same for injects; it may be TIDE_DROPPED */
	bool unreported;  /* the requests give no completion, not even the injects that go on */

	/* Each of these narrows the selection, unless it is NULL or 0. */
	const struct tide_tx_ctx *tx_ctx;
	const struct tide_rx_ctx *rx_ctx;
	const struct tide_srx *srx;
	const struct tide_mr *mr;
	uint64_t queued_before; /* only between epochs, when every request is in its queue */
};

/*
 * Ends the selected transfers, and tells the peer if the epoch goes on. Returns how many of our own
 * requests and receives it ended.
 */
size_t tide_abort(struct tide_conn *conn, const struct tide_abort *abort);

#endif

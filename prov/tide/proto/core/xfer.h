/* The tail of a matched message, or of an RMA write, on its way in. */
#ifndef TIDE_PROTO_CORE_XFER_H
#define TIDE_PROTO_CORE_XFER_H

#include "proto/core/mr.h"
#include "proto/core/recv.h"

struct tide_xfer {
	struct tide_envelope envelope;
	struct tide_slice slice; /* an RMA write's has no receive */
	struct tide_mr_set mrs;
	size_t filled;
	struct tide_list member;
	struct tide_hash_node by_id;
};

/* Copies a long message's first `length` bytes, and asks for the rest. */
void tide_xfer_pull(const struct tide_envelope *envelope, const struct tide_slice *slice,
		    const uint8_t *bytes, size_t length);

/* Expects the rest of a write, which its sender sends unasked. */
void tide_xfer_expect_write(const struct tide_envelope *envelope, const struct tide_buffer *memory,
			    const struct tide_mr_set *mrs, size_t filled);

struct tide_xfer *tide_xfer_find(struct tide_conn *conn, uint32_t id);

/* The frame's bytes are in place. */
void tide_xfer_advance(struct tide_xfer *xfer, const struct tide_frame *frame);

/* Ends it early: its receive gets `error`, and its buffer is never written again. */
void tide_xfer_fail(struct tide_xfer *xfer, int error);

/* The same, and the sender gets `their_error`. */
void tide_xfer_refuse(struct tide_xfer *xfer, int error, int their_error);

#endif

/*
 * Long messages go by rendezvous. The sender keeps the data until a receive has matched:
 *
 *	sender                          receiver
 *	RTS: the size, first bytes  ->
 *	                            <-  CTS of 0 bytes, if no receive matches yet
 *	                            <-  CTS, when one does
 *	DATA ...                    ->
 *	                            <-  FIN, if the RTS asked for it
 *
 * Where a round trip is dear, the first DATA goes ahead of the CTS, in the hope that a receive is
 * posted. If one is, and all of the message has gone ahead, there is no CTS at all.
 *
 * Until it matches, the receiver has only the RTS, as an unexpected message (rx/unexp.h). Dropping
 * that, for a purge, sends a FIN with FI_ECONNRESET, which fails the send. A sender that cancels
 * sends ABORT. Once matched, the receive is a struct tide_xfer, which core/abort.h can end.
 *
 * The DATA frames of long RMA reads and writes are moved by the same code.
 */
#ifndef TIDE_PROTO_RNDV_RNDV_H
#define TIDE_PROTO_RNDV_RNDV_H

#include "proto/core/op.h"
#include "proto/core/xfer.h"

/* Bulk data for one connection in one pass, so that the caller gets its thread back. */
#define TIDE_BYTES_PER_PASS (2 * TIDE_MIB)

/* The sender's side, in send.c. */

/* Makes a message's first frame an RTS. Returns how many of its bytes go in that frame. */
size_t tide_rndv_make_rts(struct tide_op *op, struct tide_payload *payload);

/* The RTS is out. Sends what goes ahead, as far as `budget` allows, and moves the operation on. */
void tide_rndv_rts_sent(struct tide_op *op, size_t *budget);

void tide_rndv_on_cts(struct tide_conn *conn, const struct tide_frame *frame);

/* Sends DATA frames, and takes them off `budget`. Returns whether all that is wanted is out. */
bool tide_rndv_send_data(struct tide_op *op, size_t *budget);

/* Sends the data of the operations that are streaming, and moves on those that are through. */
void tide_rndv_stream(struct tide_conn *conn);

/* The receiver's side, in recv.c. */

/* Takes the size off an RTS's payload, and into the envelope. Returns false if it is malformed. */
bool tide_rndv_parse_rts(struct tide_envelope *envelope, const uint8_t **payload, size_t *length);

/* Tells the sender that no receive has matched its RTS. */
void tide_rndv_unexpected(const struct tide_envelope *envelope);

/* A receive has matched. Copies the RTS's `length` bytes, and asks for the rest. */
void tide_rndv_start(const struct tide_envelope *envelope, const struct tide_slice *slice,
		     const uint8_t *bytes, size_t length);

/* Says where a DATA frame's payload belongs. Returns false if it is not wanted. */
bool tide_rndv_place(struct tide_conn *conn, const struct tide_frame *frame,
		     struct tide_buffer *to);

/* The same for a frame whose turn has not come. */
bool tide_rndv_place_ahead(struct tide_conn *conn, const struct tide_frame *frame,
			   struct tide_buffer *to, const void **mr_desc);

/* Takes a DATA frame. Returns the RMA write that it completes, for the caller to end; else NULL. */
struct tide_xfer *tide_rndv_on_data(struct tide_conn *conn, const struct tide_frame *frame,
				    const void *payload);

/* How much of a long request's payload goes in its first frame. */
static inline size_t tide_rndv_head_size(const struct tide_channel *channel)
{
	/* This leaves room for any prefix, and keeps the chunks after it on whole cache lines. */
	return channel->attr.head_max - 2 * TIDE_CACHE_LINE;
}

#endif

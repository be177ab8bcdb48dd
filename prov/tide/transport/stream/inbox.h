/*
 * Cuts a stream's bytes into frames. It does no I/O: it says where the next bytes should go, and
 * is told how many came. Frames collect in a buffer called the *stage*, but the payload of DATA
 * goes straight to the application's buffer.
 */
#ifndef TIDE_TRANSPORT_STREAM_INBOX_H
#define TIDE_TRANSPORT_STREAM_INBOX_H

#include "transport/channel.h"
#include "util/memory.h"

/* How far past the frame in hand a read may go. */
#define TIDE_STAGE_AHEAD (17 * TIDE_KIB)
#define TIDE_STAGE_SIZE (sizeof(struct tide_frame) + TIDE_FRAME_PAYLOAD_MAX + TIDE_STAGE_AHEAD)

struct tide_inbox {
	struct tide_channel *channel;
	struct tide_pool *stages;
	uint8_t *stage;		/* held only while part of a frame is in it */
	size_t staged;		/* bytes in the stage */
	size_t missing;		/* bytes of the staged frame, once its header is there */
	struct tide_frame data; /* what is still to come of a DATA frame */
	uint64_t received;	/* bytes in this epoch */
	uint64_t frame_end;	/* the position at which the latest frame ends */
	uint32_t peer_received; /* what the latest frame acknowledged */
	bool needs_ack;		/* a frame other than IDLE has come; the stream clears it */
};

/* Where a carrier's next read goes. The first `placed` bytes are the application's memory. */
struct tide_read_plan {
	struct iovec parts[TIDE_BUFFER_PARTS + 1];
	size_t count;
	size_t size;
	size_t placed;
	bool stage_is_empty;
	/* With an empty stage and nothing placed, a carrier may point here to its own buffer. */
	const uint8_t *in_carrier;
};

/* False for lack of memory. Otherwise tide_inbox_fill must follow. */
bool tide_inbox_prepare(struct tide_inbox *inbox, struct tide_read_plan *plan);

/* Delivers whatever those bytes complete. `size` may be 0. */
void tide_inbox_fill(struct tide_inbox *inbox, const struct tide_read_plan *plan, size_t size);

/* Delivers the frames that a stall left in the stage. */
void tide_inbox_retry(struct tide_inbox *inbox);

/* Tells the sink that its place cannot be written. It then has no more use for the frame. */
void tide_inbox_unwritable(struct tide_inbox *inbox);

void tide_inbox_clear(struct tide_inbox *inbox);

#endif

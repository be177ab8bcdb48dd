/*
 * A stream's output, kept until the peer has acknowledged it, so that another path can replay it.
 * It is a chain of segments. Most hold copies; a *zero-copy* segment points into the application's
 * buffer.
 *
 * A receiver may send its FIN before the last bytes of a message have reached it (see
 * TIDE_FRAME_FIN_EARLY). The buffer then goes back to the application, so those bytes are copied
 * into a segment called the *tail*.
 */
#ifndef TIDE_TRANSPORT_STREAM_OUTBOX_H
#define TIDE_TRANSPORT_STREAM_OUTBOX_H

#include "transport/frame.h"
#include "util/buffer.h"
#include "util/memory.h"

enum tide_segment_kind {
	TIDE_SEGMENT_SMALL, /* a zero-copy segment, or the frame before or after one */
	TIDE_SEGMENT_BLOCK, /* gathers frames */
	TIDE_SEGMENT_LARGE, /* one frame that no block holds, or a tail */
	TIDE_SEGMENT_KINDS
};

struct tide_segment_pools {
	struct tide_pool of_kind[TIDE_SEGMENT_KINDS];
};

struct tide_segment {
	struct tide_segment *next;
	enum tide_segment_kind kind;
	bool zcopy;
	bool header;	   /* of the frame whose zero-copy payload comes next */
	bool trailer;	   /* see enum tide_data_status */
	uint64_t position; /* of its first byte in the stream */
	size_t size;
	size_t room;
	uint8_t *bytes;
	uint8_t *copy;	     /* what `bytes` points to once a zero-copy segment has been revoked */
	const void *mr_desc; /* of a zero-copy segment's bytes, or NULL */
	uint8_t storage[];
};

struct tide_outbox {
	struct tide_segment_pools *pools;
	struct tide_segment *first;
	struct tide_segment *last;
	struct tide_segment *sending; /* none before it has unsent bytes; NULL means the first */
	size_t zcopy_count;
	struct tide_segment *tail;    /* set aside for tide_outbox_keep_tail */
	uint64_t unreadable_tail_end; /* of the latest unreadable frame with TIDE_FRAME_FIN_EARLY */

	/* These are positions in the stream, and each is at most the next. */
	uint64_t acknowledged;
	uint64_t sent;
	uint64_t committed;
};

void tide_segment_pools_init(struct tide_segment_pools *pools);
void tide_segment_pools_drain(struct tide_segment_pools *pools);

void tide_outbox_clear(struct tide_outbox *outbox);

/* Makes room for `size` bytes at tide_outbox_end, and returns that. NULL for lack of memory. */
uint8_t *tide_outbox_reserve(struct tide_outbox *outbox, size_t size);

static inline uint8_t *tide_outbox_end(const struct tide_outbox *outbox)
{
	return outbox->last->bytes + outbox->last->size;
}

static inline void tide_outbox_commit(struct tide_outbox *outbox, size_t size)
{
	outbox->last->size += size;
	outbox->last->room -= size;
	outbox->committed += size;
}

/*
 * Appends a DATA frame with a zero-copy payload, and its trailer. Without memory it adds nothing.
 */
bool tide_outbox_append_zcopy(struct tide_outbox *outbox, const struct tide_frame *header,
			      const struct tide_buffer *payload, const void *mr_desc);

/* Puts zeros in the place of a zero-copy segment, and has its trailer say so. */
void tide_outbox_mark_unreadable(struct tide_outbox *outbox, struct tide_segment *segment);

/* Copies the zero-copy segments that touch the range, or else marks them unreadable. */
void tide_outbox_revoke(struct tide_outbox *outbox, const void *base, size_t size);

/* Sets memory aside for the next tail, while any segment is zero-copy. False if there is none. */
bool tide_outbox_expect_tail(struct tide_outbox *outbox);

/*
 * Replaces all that is unacknowledged before `end`, where a zero-copy payload ends, by one copy.
 * Returns false, with nothing changed, if no tail was expected or that is more than
 * TIDE_FRAME_TAIL_MAX.
 */
bool tide_outbox_keep_tail(struct tide_outbox *outbox, uint64_t end);

/* The segment that holds byte `sent`, which must be below `committed`. */
struct tide_segment *tide_outbox_unsent(struct tide_outbox *outbox);

/* Frees what lies before `position`, which must not be above `sent`. */
void tide_outbox_acknowledge(struct tide_outbox *outbox, uint64_t position);

/* Sends again from `position` on. False if the peer cannot have received exactly that much. */
bool tide_outbox_rewind(struct tide_outbox *outbox, uint64_t position);

#endif

/*
 * The layout of one direction of a shared-memory link, with one writer and one reader.
 *
 * A record starts on a cache line, with its frame and a small payload. Its first word is its own
 * position, the *stamp*, stored last, so the reader polls the very line that brings the message. A
 * larger payload goes to the bulk area, at a place that both sides work out from the lengths so
 * far. The reader stores to lines and bulk bytes as well: see ring_reader.h.
 */
#ifndef TIDE_TRANSPORT_SHM_RING_H
#define TIDE_TRANSPORT_SHM_RING_H

#include <stdalign.h>
#include <stdatomic.h>

#include "transport/frame.h"

#define TIDE_RING_LINES 256U
#define TIDE_RING_RECORD_LINES 4U
#define TIDE_RING_INLINE_MAX                                                                       \
	((size_t) TIDE_RING_RECORD_LINES * TIDE_CACHE_LINE - sizeof(struct tide_frame))
#define TIDE_RING_FIRST_LINE_MAX (TIDE_CACHE_LINE - sizeof(struct tide_frame))
#define TIDE_RING_BULK ((uint32_t) (256 * TIDE_KIB))

/* After a burst of this many lines, both ends expect another. */
#define TIDE_RING_LONG_BURST 16U

/* What the writer must do after each record. */
enum tide_ring_attention {
	TIDE_RING_COLD, /* ring the bell */
	TIDE_RING_WARY, /* fence and look again: the reader may stop polling at any moment */
	TIDE_RING_POLLED
};

/* A frame with its type, flags, context and epoch in one word. */
struct tide_record {
	uint32_t position;
	uint32_t sequence;
	uint32_t length;
	uint32_t kind;
	uint32_t credit;
	uint32_t id;
	uint64_t tag;
	uint64_t data;
};
_Static_assert(sizeof(struct tide_record) == sizeof(struct tide_frame) &&
		       offsetof(struct tide_record, kind) == offsetof(struct tide_frame, type) &&
		       offsetof(struct tide_record, id) == offsetof(struct tide_frame, id) &&
		       offsetof(struct tide_record, data) == offsetof(struct tide_frame, data),
	       "a record is a frame");

static inline uint32_t tide_record_kind(uint32_t type, uint32_t flags, uint32_t context,
					uint32_t epoch)
{
	return type | flags << 8 | context << 16 | epoch << 24;
}

#define TIDE_KIND_CQ_DATA tide_record_kind(0, TIDE_FRAME_CQ_DATA, 0, 0)

static inline uint32_t tide_record_kind_of(const struct tide_frame *frame)
{
	return tide_record_kind(frame->type, frame->flags, frame->context, frame->epoch);
}

union tide_ring_line {
	alignas(TIDE_CACHE_LINE) _Atomic uint32_t stamp;
	struct tide_record record;
};

/* Fields with different writers stand two lines apart, since lines are prefetched in pairs. */
struct tide_ring {
	alignas(128) _Atomic uint64_t consumed; /* lines, and bulk bytes in the high half */
	alignas(128) _Atomic uint32_t attention;
	alignas(128) _Atomic uint32_t wants_room; /* the writer is asleep on a full ring */
	_Atomic uint32_t pings;
	_Atomic uint32_t bypasses; /* its bulk payloads go past the caches: see copier.h */
	/* A record never wraps: it spills over the end, and the lines it stands for are skipped. */
	alignas(128) union tide_ring_line lines[TIDE_RING_LINES + TIDE_RING_RECORD_LINES - 1];
	alignas(4096) uint8_t bulk[TIDE_RING_BULK];
};
_Static_assert(sizeof(struct tide_ring) == 20 * TIDE_KIB + TIDE_RING_BULK,
	       "the shared layout is fixed");

static inline union tide_ring_line *tide_ring_line_at(struct tide_ring *ring, uint32_t position)
{
	return &ring->lines[position % TIDE_RING_LINES];
}

/*
 * Takes a free line out of the other core's cache. It needs a store: on some processors a prefetch
 * for writing does nothing to a line that both cores have.
 */
TIDE_INLINE void tide_ring_dirty(union tide_ring_line *line)
{
	*(volatile uint32_t *) &line->record.sequence = 0;
}

static inline uint8_t *tide_ring_inline_payload(struct tide_ring *ring, uint32_t position)
{
	return (uint8_t *) tide_ring_line_at(ring, position) + sizeof(struct tide_frame);
}

static inline uint32_t tide_ring_lines_for(size_t size)
{
	if (size > TIDE_RING_INLINE_MAX)
		return 1;
	return (uint32_t) (sizeof(struct tide_frame) + size + TIDE_CACHE_LINE - 1) /
	       TIDE_CACHE_LINE;
}

/* Moves *position past a bulk payload, which never wraps either, and returns its place. */
static inline uint8_t *tide_ring_bulk_advance(struct tide_ring *ring, uint32_t *position,
					      size_t size)
{
	uint32_t offset = *position % TIDE_RING_BULK;

	if (offset + size > TIDE_RING_BULK) {
		*position += TIDE_RING_BULK - offset;
		offset = 0;
	}
	*position += (uint32_t) tide_round_up(size, TIDE_CACHE_LINE);
	return ring->bulk + offset;
}

#endif

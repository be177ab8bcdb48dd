/*
 * One direction of a shared-memory link, with one writer and one reader.
 *
 * A record starts on a cache line, with its frame and a small payload. Its first word is its own
 * position, stored last, so the reader polls the very line that brings the message. A larger
 * payload goes to the bulk area, at a place that both sides work out from the lengths so far.
 */
#ifndef TIDE_TRANSPORT_RING_H
#define TIDE_TRANSPORT_RING_H

#include <stdalign.h>
#include <string.h>

#include "transport/bell.h"
#include "transport/frame.h"

#define TIDE_RING_LINES 256U
#define TIDE_RING_RECORD_LINES 4U
#define TIDE_RING_INLINE_MAX                                                                       \
	((size_t) TIDE_RING_RECORD_LINES * TIDE_CACHE_LINE - sizeof(struct tide_frame))
#define TIDE_RING_BULK ((uint32_t) (256 * TIDE_KIB))

/* What the writer must do after each record. */
enum tide_ring_attention {
	TIDE_RING_COLD, /* ring the bell */
	TIDE_RING_WARY, /* fence and look again: the reader may stop polling without a barrier */
	TIDE_RING_POLLED
};

union tide_ring_line {
	alignas(TIDE_CACHE_LINE) _Atomic uint32_t stamp;
	struct tide_frame frame;
};

/* Fields with different writers stand two lines apart, since lines are prefetched in pairs. */
struct tide_ring {
	alignas(128) _Atomic uint64_t consumed; /* lines, and bulk bytes in the high half */
	alignas(128) _Atomic uint32_t attention;
	alignas(128) _Atomic uint32_t wants_room; /* the writer is asleep on a full ring */
	_Atomic uint32_t pings;
	/* A record never wraps: it spills over the end, and the lines it stands for are skipped. */
	alignas(128) union tide_ring_line lines[TIDE_RING_LINES + TIDE_RING_RECORD_LINES - 1];
	alignas(4096) uint8_t bulk[TIDE_RING_BULK];
};
_Static_assert(sizeof(struct tide_ring) == 20 * TIDE_KIB + TIDE_RING_BULK,
	       "the shared layout is fixed");

struct tide_ring_writer {
	struct tide_ring *ring;
	uint32_t line;
	uint32_t line_limit; /* by what was last seen of the reader's progress */
	uint32_t bulk;
	uint32_t bulk_limit;
	struct tide_bell *bell; /* the reader's */
	uint32_t bell_bit;
	int socket; /* a byte on it wakes the reader */
};

struct tide_ring_reader {
	struct tide_ring *ring;
	uint32_t line;
	uint32_t bulk;
	uint32_t line_told;
	uint32_t bulk_told;
};

void tide_ring_writer_init(struct tide_ring_writer *writer, struct tide_ring *ring);
void tide_ring_reader_init(struct tide_ring_reader *reader, struct tide_ring *ring);

/* Where a payload of any size goes; NULL if there is no room. tide_ring_commit must follow. */
void *tide_ring_reserve(struct tide_ring_writer *writer, size_t size);

/* Looks at the reader's progress, and returns whether there is any since the last look. */
bool tide_ring_refresh(struct tide_ring_writer *writer);

void tide_ring_alert(struct tide_ring_writer *writer);
void tide_ring_the_bell(struct tide_ring_writer *writer);

/* Tells the writer what has been consumed. Returns whether it is asleep, waiting for that. */
bool tide_ring_make_room(struct tide_ring_reader *reader);

static inline union tide_ring_line *tide_ring_line_at(struct tide_ring *ring, uint32_t position)
{
	return &ring->lines[position % TIDE_RING_LINES];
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
static inline uint8_t *tide_ring_bulk_step(struct tide_ring *ring, uint32_t *position, size_t size)
{
	uint32_t offset = *position % TIDE_RING_BULK;

	if (offset + size > TIDE_RING_BULK) {
		*position += TIDE_RING_BULK - offset;
		offset = 0;
	}
	*position += (uint32_t) tide_round_up(size, TIDE_CACHE_LINE);
	return ring->bulk + offset;
}

/* After any record there is room for the epoch's last, and tide_ring_commit needs a line more. */
static inline bool tide_ring_has_lines(const struct tide_ring_writer *writer)
{
	return writer->line_limit - writer->line >= TIDE_RING_RECORD_LINES + 2;
}

TIDE_INLINE void tide_ring_commit(struct tide_ring_writer *writer, const struct tide_frame *frame)
{
	struct tide_ring *ring = writer->ring;
	uint32_t position = writer->line, after = position + tide_ring_lines_for(frame->length);
	union tide_ring_line *line = tide_ring_line_at(ring, position);
	union tide_ring_line *next = tide_ring_line_at(ring, after);

	/* An old payload could pass for the next record's stamp. */
	if (tide_unlikely(atomic_load_explicit(&next->stamp, memory_order_relaxed) == after))
		atomic_store_explicit(&next->stamp, ~after, memory_order_relaxed);

	line->frame.sequence = frame->sequence;
	line->frame.length = frame->length;
	line->frame.type = frame->type;
	line->frame.flags = frame->flags;
	line->frame.context = frame->context;
	line->frame.epoch = frame->epoch;
	line->frame.credit = frame->credit;
	line->frame.id = frame->id;
	line->frame.tag = frame->tag;
	line->frame.data = frame->data;
	/* Orders the frame and the payload before the stamp. */
	atomic_store_explicit(&line->stamp, position, memory_order_release);
	writer->line = after;

	/* Orders the stamp before this load, with the barrier of a reader that stops polling. */
	atomic_signal_fence(memory_order_seq_cst);
	if (tide_unlikely(atomic_load_explicit(&ring->attention, memory_order_relaxed) !=
			  TIDE_RING_POLLED))
		tide_ring_alert(writer);
}

TIDE_INLINE bool tide_ring_has_record(const struct tide_ring_reader *reader)
{
	return atomic_load_explicit(&tide_ring_line_at(reader->ring, reader->line)->stamp,
				    memory_order_acquire) == reader->line;
}

/*
 * Copies the next frame out, where the writer cannot change it, and returns its payload. That stays
 * in place until tide_ring_make_room. NULL means an impossible length.
 */
TIDE_INLINE const void *tide_ring_take(struct tide_ring_reader *reader, struct tide_frame *frame)
{
	uint32_t position = reader->line;

	memcpy(frame, &tide_ring_line_at(reader->ring, position)->frame, sizeof(*frame));
	__asm__ volatile("" : "+m"(*frame)); /* or the compiler might read the ring again */
	reader->line += tide_ring_lines_for(frame->length);
	if (tide_likely(frame->length <= TIDE_RING_INLINE_MAX))
		return tide_ring_inline_payload(reader->ring, position);
	if (frame->length > TIDE_FRAME_PAYLOAD_MAX)
		return NULL;
	return tide_ring_bulk_step(reader->ring, &reader->bulk, frame->length);
}

/* A writer that lacks room has sent more than this, so it is never left waiting. */
static inline bool tide_ring_room_due(const struct tide_ring_reader *reader)
{
	return reader->line - reader->line_told >= TIDE_RING_LINES / 4 ||
	       reader->bulk - reader->bulk_told >= TIDE_RING_BULK / 8;
}

#endif

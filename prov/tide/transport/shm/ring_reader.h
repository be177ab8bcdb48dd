/*
 * The reading end of a ring. It trusts nothing that it finds there.
 *
 * It *dirties* what it has read before it gives that back. A line that both cores share takes the
 * writer four to seven times as long to win as one that is the reader's alone.
 */
#ifndef TIDE_TRANSPORT_SHM_RING_READER_H
#define TIDE_TRANSPORT_SHM_RING_READER_H

#include <string.h>

#include "transport/shm/ring.h"
#include "util/buffer.h"

/* How much of a payload is prefetched while the layers above find its receive. */
#define TIDE_RING_READ_LEAD 1024U

struct tide_ring_reader {
	struct tide_ring *ring;
	uint32_t line;
	uint32_t bulk;
	uint32_t line_told; /* these two are what the writer has been told is consumed */
	uint32_t bulk_told;
	uint32_t bulk_dirtied;
};

void tide_ring_reader_init(struct tide_ring_reader *reader, struct tide_ring *ring);

/* Whether the writer's long payloads go past the caches, which dirtying would only slow down. */
static inline bool tide_ring_is_bypassed(const struct tide_ring_reader *reader)
{
	return atomic_load_explicit(&reader->ring->bypasses, memory_order_relaxed);
}

/* Copies all of the bulk payload that has just been taken, and dirties it on the way. */
void tide_ring_move_out(struct tide_ring_reader *reader, const struct tide_buffer *to);

/* Dirties the lines that tide_ring_make_room is about to give back. */
void tide_ring_dirty_lines(const struct tide_ring_reader *reader);

/* Tells the writer what has been consumed. Returns whether it is asleep, waiting for that. */
bool tide_ring_make_room(struct tide_ring_reader *reader);

TIDE_INLINE bool tide_ring_line_holds(const union tide_ring_line *line, uint32_t position)
{
	return atomic_load_explicit(&line->stamp, memory_order_acquire) == position;
}

TIDE_INLINE bool tide_ring_has_record(const struct tide_ring_reader *reader)
{
	return tide_ring_line_holds(tide_ring_line_at(reader->ring, reader->line), reader->line);
}

/* How many records of that many lines would start before the ring wraps. */
TIDE_INLINE uint32_t tide_ring_records_to_end(const struct tide_ring_reader *reader, uint32_t lines)
{
	return (TIDE_RING_LINES - reader->line % TIDE_RING_LINES + lines - 1) / lines;
}

/*
 * Dirties the line that is about to be polled, so that the writer's prefetch of it will work. The
 * record may be there already, so this stores the one byte of its stamp that no lap changes.
 */
TIDE_INLINE void tide_ring_expect_record(const struct tide_ring_reader *reader)
{
	_Static_assert(TIDE_RING_LINES == UINT8_MAX + 1, "that byte is the line's index");
	__atomic_store_n((uint8_t *) tide_ring_line_at(reader->ring, reader->line),
			 (uint8_t) reader->line, __ATOMIC_RELAXED);
}

/* The next frame in place. The writer could still change it, so read each field only once. */
TIDE_INLINE const volatile struct tide_record *tide_ring_peek(const struct tide_ring_reader *reader)
{
	return &tide_ring_line_at(reader->ring, reader->line)->record;
}

/* Moves past a record with a payload of up to TIDE_FRAME_PAYLOAD_MAX, and returns that. */
TIDE_INLINE const void *tide_ring_advance(struct tide_ring_reader *reader, uint32_t length)
{
	const void *payload = tide_ring_inline_payload(reader->ring, reader->line);

	/* A branch, so that the next line's load need not wait for this line's length. */
	if (tide_likely(length <= TIDE_RING_FIRST_LINE_MAX)) {
		reader->line++;
		return payload;
	}
	reader->line += tide_ring_lines_for(length);
	if (tide_likely(length <= TIDE_RING_INLINE_MAX))
		return payload;
	return tide_ring_bulk_advance(reader->ring, &reader->bulk, length);
}

/* For lines that are likely to be written already: the writer has to win any others back. */
static inline void tide_ring_read_ahead(const struct tide_ring_reader *reader, uint32_t lines)
{
	for (uint32_t i = 1; i < lines; i++)
		__builtin_prefetch(tide_ring_line_at(reader->ring, reader->line + i));
}

/*
 * Copies the next frame out, where the writer cannot change it, and returns its payload. That stays
 * in place until tide_ring_make_room. NULL means an impossible length.
 */
TIDE_INLINE const void *tide_ring_take(struct tide_ring_reader *reader, struct tide_frame *frame)
{
	const uint8_t *payload;

	memcpy(frame, &tide_ring_line_at(reader->ring, reader->line)->record, sizeof(*frame));
	__asm__ volatile("" : "+m"(*frame)); /* or the compiler might read the ring again */
	if (tide_unlikely(frame->length > TIDE_FRAME_PAYLOAD_MAX))
		return NULL;
	payload = tide_ring_advance(reader, frame->length);
	for (size_t at = TIDE_RING_FIRST_LINE_MAX;
	     at < tide_min(frame->length, TIDE_RING_READ_LEAD); at += TIDE_CACHE_LINE)
		__builtin_prefetch(payload + at);
	return payload;
}

/* A writer that lacks room has sent more than this, so it is never left waiting. */
static inline bool tide_ring_room_due(const struct tide_ring_reader *reader)
{
	return reader->line - reader->line_told >= TIDE_RING_LINES / 4 ||
	       reader->bulk - reader->bulk_told >= TIDE_RING_BULK / 8;
}

#endif

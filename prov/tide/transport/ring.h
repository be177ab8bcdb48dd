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
#include "transport/copier.h"
#include "transport/frame.h"
#include "util/buffer.h"

#define TIDE_RING_LINES 256U
#define TIDE_RING_RECORD_LINES 4U
#define TIDE_RING_INLINE_MAX                                                                       \
	((size_t) TIDE_RING_RECORD_LINES * TIDE_CACHE_LINE - sizeof(struct tide_frame))
#define TIDE_RING_FIRST_LINE_MAX (TIDE_CACHE_LINE - sizeof(struct tide_frame))
#define TIDE_RING_BULK ((uint32_t) (256 * TIDE_KIB))

/* See tide_ring_prefetch. */
#define TIDE_RING_BURST 3U
#define TIDE_RING_LEAD 8U
#define TIDE_RING_LAST_LEAD 3U
#define TIDE_RING_BULK_LEAD 4096U

/* How much of a payload is on its way while the layers above find it a place. */
#define TIDE_RING_READ_LEAD 1024U

/* What the writer must do after each record. */
enum tide_ring_attention {
	TIDE_RING_COLD, /* ring the bell */
	TIDE_RING_WARY, /* fence and look again: the reader may stop polling without a barrier */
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
		       offsetof(struct tide_record, kind) == offsetof(struct tide_frame, type),
	       "a record is a frame");

static inline uint32_t tide_record_kind(uint32_t type, uint32_t flags, uint32_t context,
					uint32_t epoch)
{
	return type | flags << 8 | context << 16 | epoch << 24;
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
	/* A record never wraps: it spills over the end, and the lines it stands for are skipped. */
	alignas(128) union tide_ring_line lines[TIDE_RING_LINES + TIDE_RING_RECORD_LINES - 1];
	alignas(4096) uint8_t bulk[TIDE_RING_BULK];
};
_Static_assert(sizeof(struct tide_ring) == 20 * TIDE_KIB + TIDE_RING_BULK,
	       "the shared layout is fixed");

struct tide_ring_writer {
	struct tide_ring *ring;
	uint32_t line;
	uint32_t line_limit;	 /* by what was last seen of the reader's progress */
	uint32_t turn;		 /* where it was when something last came the other way */
	uint32_t payloads_until; /* up to here, a line may start with last lap's payload */
	uint32_t bulk;
	uint32_t bulk_limit;
	struct tide_bell *bell; /* the reader's */
	uint32_t bell_bit;
	int socket; /* a byte on it wakes the reader */
	struct tide_copier copier;
	uint8_t draft[TIDE_RING_INLINE_MAX]; /* what tide_ring_reserve gives for an inline payload
					      */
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

/*
 * The reader has a copy of every line, and a store has to wait until that is gone. So after each
 * record the writer asks for the lines that another like it would need. The next first line is
 * being polled, and would be taken straight back.
 */
TIDE_INLINE void tide_ring_prefetch(const struct tide_ring_writer *writer, uint32_t position,
				    uint32_t length)
{
	struct tide_ring *ring = writer->ring;
	uint32_t since_turn = position - writer->turn;

	/* Only in a burst: a reader that keeps up would have to fetch each line before it is due.
	 */
	if (since_turn > TIDE_RING_BURST) {
		tide_prefetch_to_write(tide_ring_line_at(ring, writer->line + TIDE_RING_LEAD));
		/* The reader's own prefetcher may have taken this one back. */
		tide_prefetch_to_write(tide_ring_line_at(ring, writer->line + TIDE_RING_LAST_LEAD));
	} else if (tide_unlikely(since_turn == TIDE_RING_BURST)) {
		for (uint32_t i = 1; i <= TIDE_RING_LEAD; i++)
			tide_prefetch_to_write(tide_ring_line_at(ring, writer->line + i));
	}
	if (tide_likely(length <= TIDE_RING_FIRST_LINE_MAX))
		return;
	for (uint32_t i = 1; i < writer->line - position; i++)
		tide_prefetch_to_write(tide_ring_line_at(ring, writer->line) + i);
	if (length <= TIDE_RING_INLINE_MAX || length >= TIDE_COPIER_MIN)
		return;
	for (uint32_t at = 0; at < tide_min(length, TIDE_RING_BULK_LEAD); at += TIDE_CACHE_LINE)
		tide_prefetch_to_write(ring->bulk + (writer->bulk + at) % TIDE_RING_BULK);
}

/* An old payload must not pass for the stamp of the record that will start there. */
TIDE_INLINE void tide_ring_spoil(union tide_ring_line *line, uint32_t position)
{
	if (tide_unlikely(atomic_load_explicit(&line->stamp, memory_order_relaxed) == position))
		atomic_store_explicit(&line->stamp, ~position, memory_order_relaxed);
}

/*
 * Writes a record. `payload` is copied if it goes inline, and else is in the bulk area already.
 * tide_ring_alert must follow, unless tide_ring_is_polled says otherwise.
 */
TIDE_INLINE void tide_ring_commit(struct tide_ring_writer *writer, struct tide_record record,
				  const void *payload)
{
	struct tide_ring *ring = writer->ring;
	uint32_t position = writer->line, after = position + 1;
	union tide_ring_line *line = tide_ring_line_at(ring, position);
	size_t first = record.length;

	if (tide_unlikely(first > TIDE_RING_INLINE_MAX)) {
		first = 0;
	} else if (tide_unlikely(first > TIDE_RING_FIRST_LINE_MAX)) {
		first = TIDE_RING_FIRST_LINE_MAX;
		tide_copy_short(line + 1, (const uint8_t *) payload + first, record.length - first);
		after = position + tide_ring_lines_for(record.length);
		writer->payloads_until = after + TIDE_RING_LINES;
	}
	writer->line = after;
	if (tide_unlikely(writer->payloads_until - after <= TIDE_RING_LINES))
		tide_ring_spoil(tide_ring_line_at(ring, after), after);

	/* These come last and together: in any pause, the reader would take the line back. */
	line->record.sequence = record.sequence;
	line->record.length = record.length;
	line->record.kind = record.kind;
	line->record.credit = record.credit;
	line->record.id = record.id;
	line->record.tag = record.tag;
	line->record.data = record.data;
	tide_copy_short((uint8_t *) line + sizeof(record), payload, first);
	/* Orders the frame and the payload before the stamp. */
	atomic_store_explicit(&line->stamp, position, memory_order_release);
	tide_ring_prefetch(writer, position, record.length);
}

/* Something has come the other way, which ends a burst. */
TIDE_INLINE void tide_ring_note_turn(struct tide_ring_writer *writer)
{
	writer->turn = writer->line;
}

/*
 * A message has come the other way. If we spoke before it, we are likely to again, and the line can
 * be won while the message is on its way up. Any sooner, and the reader would take it back.
 */
TIDE_INLINE void tide_ring_expect_reply(const struct tide_ring_writer *writer)
{
	if (writer->turn != writer->line)
		tide_prefetch_to_write(tide_ring_line_at(writer->ring, writer->line));
}

TIDE_INLINE bool tide_ring_is_polled(const struct tide_ring_writer *writer)
{
	/* Orders the stamp before this load, with the barrier of a reader that stops polling. */
	atomic_signal_fence(memory_order_seq_cst);
	return atomic_load_explicit(&writer->ring->attention, memory_order_relaxed) ==
	       TIDE_RING_POLLED;
}

TIDE_INLINE bool tide_ring_has_record(const struct tide_ring_reader *reader)
{
	return atomic_load_explicit(&tide_ring_line_at(reader->ring, reader->line)->stamp,
				    memory_order_acquire) == reader->line;
}

/* The next frame in place. The writer could still change it, so read each field only once. */
TIDE_INLINE const volatile struct tide_record *tide_ring_peek(const struct tide_ring_reader *reader)
{
	return &tide_ring_line_at(reader->ring, reader->line)->record;
}

/* Moves past a record with a payload of up to TIDE_FRAME_PAYLOAD_MAX, and returns that. */
TIDE_INLINE const void *tide_ring_step(struct tide_ring_reader *reader, uint32_t length)
{
	const void *payload = tide_ring_inline_payload(reader->ring, reader->line);

	reader->line += tide_ring_lines_for(length);
	if (tide_likely(length <= TIDE_RING_INLINE_MAX))
		return payload;
	return tide_ring_bulk_step(reader->ring, &reader->bulk, length);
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
	payload = tide_ring_step(reader, frame->length);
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

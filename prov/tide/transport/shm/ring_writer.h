/*
 * The writing end of a ring.
 *
 * A store has to wait until its line has left the reader's cache, and a core has room for the
 * stores of only a few records. So the writer *claims* lines before it needs them, with one store
 * to each, and waits for many at once. It leaves out the line being polled, which the reader would
 * take straight back, unless a record is about to follow.
 */
#ifndef TIDE_TRANSPORT_SHM_RING_WRITER_H
#define TIDE_TRANSPORT_SHM_RING_WRITER_H

#include "transport/shm/bell.h"
#include "transport/shm/copier.h"
#include "transport/shm/ring.h"
#include "util/buffer.h"

/* This many lines with nothing coming the other way make a burst, unless one is expected. */
#define TIDE_RING_BURST 3U

/* In a burst, lines are claimed after each stretch of this many. */
#define TIDE_RING_STRETCH 16U

/* A longer payload's own stores are enough to keep the core busy. */
#define TIDE_RING_CLAIMED_MAX 1024U

struct tide_ring_writer {
	struct tide_ring *ring;
	uint32_t line;
	uint32_t line_limit;	 /* by what was last seen of the reader's progress */
	uint32_t turn;		 /* where it was when something last came the other way */
	uint32_t claim_after;	 /* where the next stretch starts */
	uint32_t payloads_until; /* up to here, a line may start with last lap's payload */
	uint32_t bulk;
	uint32_t bulk_limit;
	uint32_t bulk_claimed;
	struct tide_bell *bell; /* the reader's */
	uint32_t bell_bit;
	int socket;    /* a byte on it wakes the reader */
	bool bypasses; /* as the ring has it */
	struct tide_copier copier;
	uint8_t draft[TIDE_RING_INLINE_MAX]; /* where an inline payload is put together */
};

void tide_ring_writer_init(struct tide_ring_writer *writer, struct tide_ring *ring);

/* Where a payload of any size goes; NULL if there is no room. tide_ring_commit must follow. */
void *tide_ring_reserve(struct tide_ring_writer *writer, size_t size);

/* Looks at the reader's progress, and returns whether there is any since the last look. */
bool tide_ring_refresh(struct tide_ring_writer *writer);

/* Alerts the reader unless it is polling, and claims room for more records of that length. */
void tide_ring_follow_up(struct tide_ring_writer *writer, uint32_t length);

void tide_ring_the_bell(struct tide_ring_writer *writer);

/* Says whether any record fits, with one line left for BYE and one for tide_ring_invalidate. */
static inline bool tide_ring_has_lines(const struct tide_ring_writer *writer)
{
	return writer->line_limit - writer->line >= TIDE_RING_RECORD_LINES + 2;
}

/*
 * An old payload must not pass for the stamp of the record that will start there, even after
 * tide_ring_expect_record has set its low byte.
 */
TIDE_INLINE void tide_ring_invalidate(union tide_ring_line *line, uint32_t position)
{
	uint32_t old = atomic_load_explicit(&line->stamp, memory_order_relaxed);

	if (tide_unlikely((old ^ position) <= UINT8_MAX))
		atomic_store_explicit(&line->stamp, ~position, memory_order_relaxed);
}

/*
 * Writes a record. `payload` is copied if it goes inline, and else is in the bulk area already.
 * tide_ring_follow_up must follow, if tide_ring_needs_follow_up says so.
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
		tide_ring_invalidate(tide_ring_line_at(ring, after), after);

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
}

/* Something has come the other way, which ends a burst. Returns whether anything was written. */
TIDE_INLINE bool tide_ring_note_turn(struct tide_ring_writer *writer)
{
	uint32_t written = writer->line - writer->turn;

	if (!written)
		return false;
	writer->claim_after = writer->line + (written < TIDE_RING_LONG_BURST ? TIDE_RING_BURST : 0);
	writer->turn = writer->line;
	return true;
}

/*
 * Starts to win the next line, which is always free, for a reply to a record of that length: see
 * reply.h for when. A prefetch holds up no later store, but the copies for a longer record give the
 * reader time to share the line again.
 */
TIDE_INLINE void tide_ring_expect_reply(const struct tide_ring_writer *writer, uint32_t length)
{
	union tide_ring_line *line = tide_ring_line_at(writer->ring, writer->line);

	if (tide_likely(length <= TIDE_RING_FIRST_LINE_MAX))
		tide_prefetch_to_write(line);
	else
		tide_ring_dirty(line);
}

TIDE_INLINE bool tide_ring_is_polled(const struct tide_ring_writer *writer)
{
	/* The processor may still load before the stamp is out: see cool_down in iface.c. */
	atomic_signal_fence(memory_order_seq_cst);
	return atomic_load_explicit(&writer->ring->attention, memory_order_relaxed) ==
	       TIDE_RING_POLLED;
}

TIDE_INLINE bool tide_ring_is_past_stretch(const struct tide_ring_writer *writer)
{
	return (int32_t) (writer->line - writer->claim_after) > 0;
}

TIDE_INLINE bool tide_ring_needs_follow_up(const struct tide_ring_writer *writer, uint32_t length)
{
	return tide_unlikely(length > TIDE_RING_FIRST_LINE_MAX ||
			     tide_ring_is_past_stretch(writer) || !tide_ring_is_polled(writer));
}

#endif

/*
 * The writing end of a ring.
 *
 * The reader has a copy of every line, and a store has to wait until that is gone. So the writer
 * prefetches lines for writing before it needs them. It leaves out the line being polled, which the
 * reader would take straight back, unless a record is about to follow.
 */
#ifndef TIDE_TRANSPORT_SHM_RING_WRITER_H
#define TIDE_TRANSPORT_SHM_RING_WRITER_H

#include "transport/shm/bell.h"
#include "transport/shm/copier.h"
#include "transport/shm/ring.h"
#include "util/buffer.h"

/* This many lines with nothing coming the other way make a burst, unless one is expected. */
#define TIDE_RING_BURST 3U

/* How far ahead lines are prefetched, first and again. */
#define TIDE_RING_LEAD 16U
#define TIDE_RING_LAST_LEAD 4U

/* A longer copy overwrites whole lines without reading them, which a prefetch would undo. */
#define TIDE_RING_BULK_LEAD 1024U

struct tide_ring_writer {
	struct tide_ring *ring;
	uint32_t line;
	uint32_t line_limit;	 /* by what was last seen of the reader's progress */
	uint32_t turn;		 /* where it was when something last came the other way */
	uint32_t burst_after;	 /* how many lines past `turn` a burst is assumed */
	uint32_t payloads_until; /* up to here, a line may start with last lap's payload */
	uint32_t bulk;
	uint32_t bulk_limit;
	struct tide_bell *bell; /* the reader's */
	uint32_t bell_bit;
	int socket; /* a byte on it wakes the reader */
	struct tide_copier copier;
	uint8_t draft[TIDE_RING_INLINE_MAX]; /* where an inline payload is put together */
};

void tide_ring_writer_init(struct tide_ring_writer *writer, struct tide_ring *ring);

/* Where a payload of any size goes; NULL if there is no room. tide_ring_commit must follow. */
void *tide_ring_reserve(struct tide_ring_writer *writer, size_t size);

/* Looks at the reader's progress, and returns whether there is any since the last look. */
bool tide_ring_refresh(struct tide_ring_writer *writer);

void tide_ring_alert(struct tide_ring_writer *writer);
void tide_ring_the_bell(struct tide_ring_writer *writer);

/* Says whether any record fits, with one line left for BYE and one for tide_ring_invalidate. */
static inline bool tide_ring_has_lines(const struct tide_ring_writer *writer)
{
	return writer->line_limit - writer->line >= TIDE_RING_RECORD_LINES + 2;
}

/* Prefetches the lines that more records like the one at `position` would need. */
TIDE_INLINE void tide_ring_prefetch(const struct tide_ring_writer *writer, uint32_t position,
				    uint32_t length)
{
	struct tide_ring *ring = writer->ring;
	uint32_t since_turn = position - writer->turn;
	uint32_t lines = length <= TIDE_RING_FIRST_LINE_MAX ? 1 : writer->line - position;

	/* Only in a burst, since a reader that keeps up has to fetch each such line twice. */
	if (since_turn > writer->burst_after) {
		for (uint32_t i = 0; i < lines; i++)
			tide_prefetch_to_write(
				tide_ring_line_at(ring, writer->line + TIDE_RING_LEAD - i));
		/* The reader's own prefetcher may have taken this one back. */
		tide_prefetch_to_write(tide_ring_line_at(ring, writer->line + TIDE_RING_LAST_LEAD));
	} else if (tide_unlikely(since_turn == writer->burst_after)) {
		for (uint32_t i = 1; i <= TIDE_RING_LEAD; i++)
			tide_prefetch_to_write(tide_ring_line_at(ring, writer->line + i));
	}
	if (tide_likely(length <= TIDE_RING_FIRST_LINE_MAX))
		return;
	for (uint32_t i = 1; i < lines; i++)
		tide_prefetch_to_write(tide_ring_line_at(ring, writer->line) + i);
	if (length <= TIDE_RING_INLINE_MAX || length > TIDE_RING_BULK_LEAD)
		return;
	for (uint32_t at = 0; at < length; at += TIDE_CACHE_LINE)
		tide_prefetch_to_write(ring->bulk + (writer->bulk + at) % TIDE_RING_BULK);
}

/* An old payload must not pass for the stamp of the record that will start there. */
TIDE_INLINE void tide_ring_invalidate(union tide_ring_line *line, uint32_t position)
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
	tide_ring_prefetch(writer, position, record.length);
}

/* Something has come the other way, which ends a burst. Returns whether anything was written. */
TIDE_INLINE bool tide_ring_note_turn(struct tide_ring_writer *writer)
{
	uint32_t written = writer->line - writer->turn;

	if (!written)
		return false;
	writer->burst_after = written < TIDE_RING_LONG_BURST ? TIDE_RING_BURST : 0;
	writer->turn = writer->line;
	return true;
}

/*
 * A message has come the other way. If we sent one before it we are likely to reply, so our next
 * line is prefetched while the message is delivered. Any sooner, and the reader would take it back.
 */
TIDE_INLINE void tide_ring_expect_reply(const struct tide_ring_writer *writer)
{
	if (writer->turn != writer->line)
		tide_prefetch_to_write(tide_ring_line_at(writer->ring, writer->line));
}

TIDE_INLINE bool tide_ring_is_polled(const struct tide_ring_writer *writer)
{
	/* The processor may still load before the stamp is out: see cool_down in iface.c. */
	atomic_signal_fence(memory_order_seq_cst);
	return atomic_load_explicit(&writer->ring->attention, memory_order_relaxed) ==
	       TIDE_RING_POLLED;
}

#endif

/* What the two ends of a ring do out of line. */
#include <errno.h>
#include <sys/socket.h>

#include "transport/shm/ring_reader.h"
#include "transport/shm/ring_writer.h"

/* Fresh memory is all zeros, which must not be the first stamp. */
#define FIRST_LINE TIDE_RING_LINES

/* How much tide_ring_move_out copies before it dirties that. */
#define PIECE_SIZE 512

static uint64_t pack(uint32_t line, uint32_t bulk)
{
	return (uint64_t) bulk << 32 | line;
}

void tide_ring_writer_init(struct tide_ring_writer *writer, struct tide_ring *ring)
{
	*writer = (struct tide_ring_writer){.ring = ring,
					    .line = FIRST_LINE,
					    .turn = FIRST_LINE,
					    .claim_after = FIRST_LINE + TIDE_RING_BURST,
					    .socket = -1};
	atomic_store(&ring->consumed, pack(FIRST_LINE, 0));
	tide_ring_refresh(writer);
}

void tide_ring_reader_init(struct tide_ring_reader *reader, struct tide_ring *ring)
{
	*reader = (struct tide_ring_reader){ring, .line = FIRST_LINE, .line_told = FIRST_LINE};
}

bool tide_ring_refresh(struct tide_ring_writer *writer)
{
	/* Orders the reader's last reads before our writes over them. */
	uint64_t consumed = atomic_load_explicit(&writer->ring->consumed, memory_order_acquire);
	uint32_t before = writer->line_limit;

	writer->line_limit = (uint32_t) consumed + TIDE_RING_LINES;
	writer->bulk_limit = (uint32_t) (consumed >> 32) + TIDE_RING_BULK;
	return writer->line_limit != before;
}

static bool has_room(const struct tide_ring_writer *writer, uint32_t bulk_end)
{
	return tide_ring_has_lines(writer) && (int32_t) (writer->bulk_limit - bulk_end) >= 0;
}

static void tell_way(struct tide_ring_writer *writer, size_t size)
{
	bool bypasses = size >= TIDE_COPIER_MIN && writer->copier.bypasses;

	if (bypasses == writer->bypasses)
		return;
	writer->bypasses = bypasses;
	atomic_store_explicit(&writer->ring->bypasses, bypasses, memory_order_relaxed);
}

void *tide_ring_reserve(struct tide_ring_writer *writer, size_t size)
{
	uint32_t bulk_end = writer->bulk;
	void *payload = size > TIDE_RING_INLINE_MAX
				? tide_ring_bulk_advance(writer->ring, &bulk_end, size)
				: writer->draft;

	if (!has_room(writer, bulk_end) &&
	    !(tide_ring_refresh(writer) && has_room(writer, bulk_end)))
		return NULL;
	if (bulk_end != writer->bulk)
		tell_way(writer, size);
	writer->bulk = bulk_end;
	return payload;
}

void tide_ring_the_bell(struct tide_ring_writer *writer)
{
	uint64_t sleep = tide_bell_ring(writer->bell, writer->bell_bit);

	/* A full socket wakes the reader as well, and a broken one is noticed elsewhere. */
	if (sleep &&
	    (send(writer->socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) > 0 || errno == EAGAIN))
		tide_bell_note_woken(writer->bell, sleep);
}

static void dirty_lines(struct tide_ring *ring, uint32_t start, uint32_t count)
{
	while (count) {
		union tide_ring_line *line = tide_ring_line_at(ring, start);
		uint32_t run =
			(uint32_t) tide_min(count, TIDE_RING_LINES - start % TIDE_RING_LINES);

		for (const union tide_ring_line *end = line + run; line != end; line++)
			tide_ring_dirty(line);
		start += run;
		count -= run;
	}
}

/* Claims the next `count` lines, except the first, which the reader is polling. */
static void claim_lines(const struct tide_ring_writer *writer, uint32_t count)
{
	count = (uint32_t) tide_min(count, writer->line_limit - writer->line);
	if (count > 1)
		dirty_lines(writer->ring, writer->line + 1, count - 1);
}

static void dirty_bulk(struct tide_ring *ring, uint32_t start, uint32_t end)
{
	for (uint32_t at = start; (int32_t) (end - at) > 0; at += TIDE_CACHE_LINE)
		*(volatile uint8_t *) &ring->bulk[at % TIDE_RING_BULK] = 0;
}

static void claim_bulk(struct tide_ring_writer *writer, uint32_t length)
{
	uint32_t claimed = writer->bulk_claimed - writer->bulk;
	uint32_t wanted =
		writer->line - writer->turn > TIDE_RING_BURST ? TIDE_RING_CLAIMED_MAX : length;

	if (claimed > TIDE_RING_CLAIMED_MAX) /* the payloads have overtaken it */
		claimed = 0;
	if (claimed >= length)
		return;
	wanted = (uint32_t) tide_min(tide_round_up(wanted, TIDE_CACHE_LINE),
				     writer->bulk_limit - writer->bulk);
	writer->bulk_claimed = writer->bulk + wanted;
	dirty_bulk(writer->ring, writer->bulk + claimed, writer->bulk_claimed);
}

void tide_ring_follow_up(struct tide_ring_writer *writer, uint32_t length)
{
	/* A read-modify-write orders the stamp before it, like the reader's for its last look. */
	if (!tide_ring_is_polled(writer) &&
	    atomic_fetch_add(&writer->ring->attention, 0) == TIDE_RING_COLD)
		tide_ring_the_bell(writer);
	if (tide_ring_is_past_stretch(writer)) {
		claim_lines(writer, TIDE_RING_STRETCH + TIDE_RING_RECORD_LINES + 1);
		writer->claim_after = writer->line + TIDE_RING_STRETCH;
	} else {
		claim_lines(writer, tide_ring_lines_for(length));
	}
	if (length > TIDE_RING_INLINE_MAX && length <= TIDE_RING_CLAIMED_MAX)
		claim_bulk(writer, length);
}

void tide_ring_dirty_lines(const struct tide_ring_reader *reader)
{
	dirty_lines(reader->ring, reader->line_told, reader->line - reader->line_told);
}

/* Dirties the bulk area up to that position, unless that would slow the writer down. */
static void dirty_read_bulk(struct tide_ring_reader *reader, uint32_t end)
{
	if (!tide_ring_is_bypassed(reader))
		dirty_bulk(reader->ring, reader->bulk_dirtied, end);
	reader->bulk_dirtied = end;
}

/* Dirties each piece while it is still in the nearest cache, and the next is on its way. */
static void move(uint8_t *to, uint8_t *from, size_t size)
{
	while (size) {
		size_t piece = tide_min(size, PIECE_SIZE);
		uint8_t *end = from + piece;

		__asm__("" : "+r"(piece)); /* or the compiler puts a slower copy of its own here */
		memcpy(to, from, piece);
		for (; from < end; from += TIDE_CACHE_LINE)
			*(volatile uint8_t *) from = 0;
		from = end;
		to += piece;
		size -= piece;
	}
}

void tide_ring_move_out(struct tide_ring_reader *reader, const struct tide_buffer *to)
{
	uint32_t start = reader->bulk - (uint32_t) tide_round_up(to->size, TIDE_CACHE_LINE);
	uint8_t *from = reader->ring->bulk + start % TIDE_RING_BULK;

	assert(to->size > TIDE_RING_INLINE_MAX &&
	       start % TIDE_RING_BULK + to->size <= TIDE_RING_BULK);
	dirty_read_bulk(reader, start);
	for (const struct iovec *part = to->parts; part != to->parts + to->count; part++) {
		move(part->iov_base, from, part->iov_len);
		from += part->iov_len;
	}
	reader->bulk_dirtied = reader->bulk;
}

bool tide_ring_make_room(struct tide_ring_reader *reader)
{
	struct tide_ring *ring = reader->ring;

	dirty_read_bulk(reader, reader->bulk);
	reader->line_told = reader->line;
	reader->bulk_told = reader->bulk;
	/* Sequentially consistent: either the writer sees the room, or we see its wish. */
	atomic_store(&ring->consumed, pack(reader->line, reader->bulk));
	return atomic_load(&ring->wants_room) && atomic_exchange(&ring->wants_room, 0);
}

/* What the two ends of a ring do only now and then. */
#include <errno.h>
#include <sys/socket.h>

#include "transport/shm/ring_reader.h"
#include "transport/shm/ring_writer.h"

/* Fresh memory is all zeros, which must not be the first stamp. */
#define FIRST_LINE TIDE_RING_LINES

static uint64_t pack(uint32_t line, uint32_t bulk)
{
	return (uint64_t) bulk << 32 | line;
}

void tide_ring_writer_init(struct tide_ring_writer *writer, struct tide_ring *ring)
{
	*writer = (struct tide_ring_writer){.ring = ring,
					    .line = FIRST_LINE,
					    .turn = FIRST_LINE,
					    .burst_after = TIDE_RING_BURST,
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

void *tide_ring_reserve(struct tide_ring_writer *writer, size_t size)
{
	uint32_t bulk_end = writer->bulk;
	void *payload = size > TIDE_RING_INLINE_MAX
				? tide_ring_bulk_advance(writer->ring, &bulk_end, size)
				: writer->draft;

	if (!has_room(writer, bulk_end) &&
	    !(tide_ring_refresh(writer) && has_room(writer, bulk_end)))
		return NULL;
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

void tide_ring_alert(struct tide_ring_writer *writer)
{
	/* A read-modify-write orders the stamp before it, like the reader's for its last look. */
	if (atomic_fetch_add(&writer->ring->attention, 0) == TIDE_RING_COLD)
		tide_ring_the_bell(writer);
}

bool tide_ring_make_room(struct tide_ring_reader *reader)
{
	struct tide_ring *ring = reader->ring;

	reader->line_told = reader->line;
	reader->bulk_told = reader->bulk;
	/* Sequentially consistent: either the writer sees the room, or we see its wish. */
	atomic_store(&ring->consumed, pack(reader->line, reader->bulk));
	return atomic_load(&ring->wants_room) && atomic_exchange(&ring->wants_room, 0);
}

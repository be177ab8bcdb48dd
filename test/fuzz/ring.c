#include "fuzz/ring.h"

#include "transport/shm/memfd.h"
#include "util/process.h"

void ring_open(struct ring *ring, void *path_info, struct input *input)
{
	uint8_t choice = take_byte(input);
	struct tide_shm_terms terms = {.bell_bit = choice / 2 * 9U};
	void *memory = NULL, *bell = NULL;

	if (!ring->writer.ring) {
		ring->fds[0] = tide_memfd_create("ring", sizeof(struct tide_ring), &memory);
		ring->fds[1] = tide_memfd_create("bell", sizeof(struct tide_bell), &bell);
		insist(memory && bell, "shared memory has leaked");
		tide_ring_writer_init(&ring->writer, memory);
		ring->bell = bell;
	}
	memcpy(path_info, &terms, sizeof(terms));
}

void ring_join(struct ring *ring, const void *path_info, const int fds[TIDE_SOCKET_FDS], int socket)
{
	struct tide_shm_terms terms;
	void *memory = NULL, *bell = NULL;

	if (!ring->writer.ring || ring->reader.ring || fds[0] < 0)
		return;
	insist(!tide_memfd_map(fds[0], sizeof(struct tide_ring), &memory) &&
		       !tide_memfd_map(fds[1], sizeof(struct tide_bell), &bell),
	       "the endpoint's ring or bell cannot be mapped");
	memcpy(&terms, path_info, sizeof(terms));
	tide_ring_reader_init(&ring->reader, memory);
	ring->writer.bell = bell;
	ring->writer.bell_bit = terms.bell_bit;
	ring->writer.socket = socket;
}

void ring_close(struct ring *ring)
{
	if (!ring->writer.ring)
		return;
	tide_memfd_unmap(ring->writer.ring, sizeof(struct tide_ring));
	tide_memfd_unmap(ring->reader.ring, sizeof(struct tide_ring));
	tide_memfd_unmap(ring->writer.bell, sizeof(struct tide_bell));
	tide_memfd_unmap(ring->bell, sizeof(struct tide_bell));
	for (size_t i = 0; i < TIDE_SOCKET_FDS; i++)
		tide_fd_close(&ring->fds[i]);
	*ring = (struct ring){.bell = NULL};
}

bool ring_write(struct ring *ring, const struct tide_frame *frame, const void *payload,
		size_t length)
{
	struct tide_ring_writer *writer = &ring->writer;
	uint32_t position = writer->line;
	struct tide_record record;
	void *to;

	length = tide_min(length, TIDE_FRAME_PAYLOAD_MAX);
	to = ring->reader.ring ? tide_ring_reserve(writer, length) : NULL;
	if (!to)
		return false;
	memcpy(to, payload, length);
	memcpy(&record, frame, sizeof(record));
	record.length = (uint32_t) length;
	tide_ring_commit(writer, record, to);
	tide_ring_line_at(writer->ring, position)->record.length = frame->length;
	tide_ring_follow_up(writer, record.length);
	return true;
}

void ring_drain(struct ring *ring)
{
	struct tide_frame frame;

	if (!ring->reader.ring)
		return;
	for (unsigned i = 0; i < TIDE_RING_LINES && tide_ring_has_record(&ring->reader); i++)
		tide_ring_take(&ring->reader, &frame);
	if (tide_ring_make_room(&ring->reader))
		tide_ring_the_bell(&ring->writer);
}

/* A word that the two sides signal by, or one of the lines around `position`. */
static uint8_t *word_of_ring(struct tide_ring *memory, uint32_t position, uint8_t choice)
{
	static const size_t signals[] = {
		offsetof(struct tide_ring, consumed),
		offsetof(struct tide_ring, consumed) + sizeof(uint32_t),
		offsetof(struct tide_ring, attention),
		offsetof(struct tide_ring, wants_room),
		offsetof(struct tide_ring, pings),
	};

	if (choice < 0x80)
		return (uint8_t *) memory + signals[choice % tide_count(signals)];
	return (uint8_t *) tide_ring_line_at(memory, position - choice / 16 % 8) +
	       choice % 16 * sizeof(uint32_t);
}

static uint8_t *word_of_bell(struct tide_bell *bell, uint8_t choice)
{
	return (uint8_t *) bell + choice * sizeof(uint32_t) % sizeof(*bell);
}

void ring_scribble(struct ring *ring, struct input *input)
{
	uint8_t target = take_byte(input), choice = take_byte(input), *word;
	uint32_t value = (uint32_t) take_number(input);

	if (!ring->reader.ring)
		return;
	if (target % 4 == 0)
		word = word_of_ring(ring->writer.ring, ring->writer.line, choice);
	else if (target % 4 == 1)
		word = word_of_ring(ring->reader.ring, ring->reader.line, choice);
	else
		word = word_of_bell(target % 2 ? ring->bell : ring->writer.bell, choice);
	/* A number near a position can pass for a stamp, or for the reader's progress. */
	if (target & 4)
		value += target % 2 ? ring->reader.line : ring->writer.line;
	memcpy(word, &value, sizeof(value));
}

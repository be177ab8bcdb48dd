/* Records through a ring whose writer and reader take turns. */
#include <criterion/criterion.h>

#include "dice.h"
#include "transport/shm/ring_reader.h"
#include "transport/shm/ring_writer.h"

TestSuite(ring, .timeout = 60);

#define NOISE_SHIFTS 4096

/* Criterion's assertions cost too much for every record. */
#define REQUIRE(condition)                                                                         \
	do {                                                                                       \
		if (!(condition))                                                                  \
			cr_assert_fail("%s, at line %#x", #condition, reader.line);                \
	} while (0)

static const uint32_t boundaries[] = {0,   1,	23,  24,  25,  87,  88,	 89,
				      151, 152, 153, 215, 216, 217, 256, 257};
_Static_assert(TIDE_RING_FIRST_LINE_MAX == 24 && TIDE_RING_INLINE_MAX == 216,
	       "the boundaries follow the layout");

static struct tide_ring ring;
static struct tide_ring_writer writer;
static struct tide_ring_reader reader;
static struct dice dice;
static uint8_t noise[TIDE_FRAME_PAYLOAD_MAX + NOISE_SHIFTS];
static struct tide_record unread[TIDE_RING_LINES];
static uint32_t written, taken;

/* As if that much had passed through already. `line` is the start of a lap. */
static void start_at(uint32_t line, uint32_t bulk)
{
	memset(&ring, 0, sizeof(ring));
	tide_ring_writer_init(&writer, &ring);
	tide_ring_reader_init(&reader, &ring);
	REQUIRE(!tide_ring_has_record(&reader));
	writer.line = writer.turn = writer.claim_after = reader.line = line;
	writer.bulk = reader.bulk = reader.bulk_dirtied = bulk;
	ring.attention = TIDE_RING_POLLED;
	tide_ring_make_room(&reader);
	tide_ring_refresh(&writer);
	written = taken = 0;
}

static void set_up(void)
{
	dice.state = 1;
	for (size_t i = 0; i < sizeof(noise); i++)
		noise[i] = (uint8_t) roll(&dice, 256);
}

/*
 * Each line of an inline payload starts with the stamp that it will be polled for: on the next lap,
 * or on the one after, since a record that spills over the end leaves lines as they were. Some
 * differ from it in the byte that the reader sets.
 */
static void craft(uint8_t *payload, const struct tide_record *record)
{
	uint32_t stamp = record->position + (record->id % 4 ? 1 : 2) * TIDE_RING_LINES;
	uint32_t other = record->id % 3 ? 0 : record->id % 256;

	memcpy(payload, noise + record->id, record->length);
	if (record->length > TIDE_RING_INLINE_MAX)
		return;
	for (size_t at = TIDE_RING_FIRST_LINE_MAX; at < record->length; at += TIDE_CACHE_LINE) {
		uint32_t word = ++stamp ^ other;

		memcpy(payload + at, &word, tide_min(sizeof(stamp), record->length - at));
	}
}

static bool put(uint32_t length)
{
	uint8_t *payload = tide_ring_reserve(&writer, length);
	struct tide_record record = {
		.position = writer.line, .sequence = written, .length = length, .credit = ~written};

	if (!payload) {
		REQUIRE(written != taken || reader.line != reader.line_told);
		return false;
	}
	record.kind = roll(&dice, UINT32_MAX);
	record.id = roll(&dice, NOISE_SHIFTS);
	record.tag = dice.state;
	record.data = ~dice.state;
	craft(payload, &record);
	tide_ring_commit(&writer, record, payload);
	if (tide_ring_needs_follow_up(&writer, length))
		tide_ring_follow_up(&writer, length);
	if (!roll(&dice, 20) && tide_ring_note_turn(&writer))
		tide_ring_expect_reply(&writer, length);
	REQUIRE(written - taken < tide_count(unread));
	unread[written++ % tide_count(unread)] = record;
	return true;
}

/* Into three parts, which may be empty. Returns where they are, side by side. */
static const uint8_t *move_out(uint32_t length)
{
	static uint8_t moved[TIDE_FRAME_PAYLOAD_MAX + 1];
	uint32_t second = roll(&dice, length + 1),
		 third = second + roll(&dice, length - second + 1);
	struct tide_buffer to = {0};

	tide_buffer_add(&to, moved, second);
	tide_buffer_add(&to, moved + second, third - second);
	tide_buffer_add(&to, moved + third, length - third);
	memset(moved, 1, length + 1);
	tide_ring_move_out(&reader, &to);
	REQUIRE(moved[length] == 1);
	return moved;
}

/* After the last record, the reader must find nothing. */
static void take(void)
{
	static uint8_t wanted[TIDE_FRAME_PAYLOAD_MAX];
	const struct tide_record *record = &unread[taken++ % tide_count(unread)];
	struct tide_record got;
	struct tide_frame frame;
	const uint8_t *payload;

	REQUIRE(tide_ring_has_record(&reader));
	payload = tide_ring_take(&reader, &frame);
	memcpy(&got, &frame, sizeof(got));
	REQUIRE(payload && !memcmp(&got, record, sizeof(got)));
	REQUIRE(payload + got.length <= (const uint8_t *) (&ring + 1));
	craft(wanted, record);
	if (got.length > TIDE_RING_INLINE_MAX && roll(&dice, 2))
		payload = move_out(got.length);
	REQUIRE(!memcmp(payload, wanted, got.length));
	if (tide_ring_room_due(&reader)) {
		if (roll(&dice, 2))
			tide_ring_dirty_lines(&reader);
		tide_ring_make_room(&reader);
	}
	if (roll(&dice, 2))
		tide_ring_expect_record(&reader);
	REQUIRE(tide_ring_has_record(&reader) == (taken != written));
}

static void take_all(void)
{
	while (taken != written)
		take();
}

static uint32_t some_length(unsigned style)
{
	uint32_t to_the_end = TIDE_RING_BULK - writer.bulk % TIDE_RING_BULK;

	if (style == 0)
		return roll(&dice, TIDE_RING_FIRST_LINE_MAX + 1);
	if (style == 1 || roll(&dice, 8))
		return boundaries[roll(&dice, tide_count(boundaries))];
	if (to_the_end < TIDE_FRAME_PAYLOAD_MAX)
		return to_the_end - 1 + roll(&dice, 3);
	return roll(&dice, 4) ? roll(&dice, TIDE_FRAME_PAYLOAD_MAX) : TIDE_FRAME_PAYLOAD_MAX;
}

/* Stretches of short records outlast the writer's watch for old payloads. */
static void run(uint32_t laps)
{
	uint32_t first = writer.line;

	while (writer.line - first < laps * TIDE_RING_LINES) {
		unsigned style = roll(&dice, 3), pace = roll(&dice, 3);

		for (uint32_t left = roll(&dice, 400); left; left--) {
			uint32_t length = some_length(style);

			while (!put(length)) {
				REQUIRE(taken != written);
				take();
			}
			if (pace == 0 || (pace == 1 && !roll(&dice, 4)))
				take_all();
		}
	}
	take_all();
}

Test(ring, every_length_arrives_and_no_payload_passes_for_a_record, .init = set_up)
{
	start_at(TIDE_RING_LINES, 0);
	run(400);
}

Test(ring, positions_may_wrap, .init = set_up)
{
	for (uint32_t round = 0; round < 40; round++) {
		start_at(0 - (1 + round % 4) * TIDE_RING_LINES, 0 - (1 + round) * 8192);
		run(8);
	}
}

/* The writer's watch must last until the very last line of the payload comes round. */
Test(ring, a_lone_payload_is_no_record_wherever_it_lies, .init = set_up)
{
	for (uint32_t before = 0; before <= TIDE_RING_LINES; before++) {
		start_at(0 - 2 * TIDE_RING_LINES, 0);
		for (uint32_t i = 0; i < before + 2 * TIDE_RING_LINES; i++) {
			REQUIRE(put(i == before ? TIDE_RING_INLINE_MAX : 0));
			take();
		}
	}
}

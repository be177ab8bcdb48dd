/* The outbox against a plain array of the stream's bytes. */
#include <criterion/criterion.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "dice.h"
#include "transport/frame.h"
#include "transport/stream/outbox.h"

TestSuite(outbox, .timeout = 60);

#define STREAM_MAX (2 * TIDE_MIB)
#define FRAME_MAX (sizeof(struct tide_frame) + TIDE_FRAME_PAYLOAD_MAX)
#define STEP_MAX (FRAME_MAX * (TIDE_BUFFER_PARTS + 1))
#define ZCOPIES_MAX 4096

/* Criterion's assertions cost too much for every step. */
#define REQUIRE(condition)                                                                         \
	do {                                                                                       \
		if (!(condition))                                                                  \
			cr_assert_fail("%s, at byte %zu", #condition, model.committed);            \
	} while (0)

struct zcopy {
	size_t start, end;
	bool in_use;
};

static uint8_t stream[STREAM_MAX + STEP_MAX];
static uint8_t
	application[sizeof(stream)]; /* a zero-copy segment lies here at its place in the stream */
static struct tide_segment_pools pools;
static struct tide_outbox outbox;
static struct dice dice;
static struct {
	size_t acknowledged, sent, committed;
	struct zcopy zcopies[ZCOPIES_MAX];
	size_t oldest, count; /* those before `oldest` have been acknowledged */
} model;
static size_t tails_kept, tails_refused;

static void set_up(void)
{
	dice.state = 1;
	for (size_t i = 0; i < sizeof(stream); i++)
		stream[i] = (uint8_t) roll(&dice, 256);
	tide_segment_pools_init(&pools);
}

static void tear_down(void)
{
	tide_outbox_clear(&outbox);
	tide_segment_pools_drain(&pools);
}

static void start_stream(void)
{
	tide_outbox_clear(&outbox);
	REQUIRE(!outbox.first && !outbox.last && !outbox.zcopy_count);
	outbox = (struct tide_outbox){.pools = &pools};
	memset(&model, 0, sizeof(model));
}

static size_t some_size(void)
{
	static const size_t scales[] = {64, 64, 2 * TIDE_KIB, 20 * TIDE_KIB, FRAME_MAX};

	return 1 + roll(&dice, scales[roll(&dice, tide_count(scales))]);
}

/* The application reuses its memory at once. */
static void give_back(struct zcopy *zcopy)
{
	if (zcopy->in_use)
		memset(application + zcopy->start, 0, zcopy->end - zcopy->start);
	zcopy->in_use = false;
}

static void note_acknowledged(size_t position)
{
	model.acknowledged = position;
	while (model.oldest < model.count && model.zcopies[model.oldest].end <= position)
		give_back(&model.zcopies[model.oldest++]);
}

static void copy_in(void)
{
	size_t room = some_size(), size = roll(&dice, 4) ? room : roll(&dice, 2) * (room / 2);
	uint8_t *to = tide_outbox_reserve(&outbox, room);

	REQUIRE(to && to == tide_outbox_end(&outbox) && outbox.last->room >= room);
	memcpy(to, stream + model.committed, size);
	if (size)
		tide_outbox_commit(&outbox, size);
	model.committed += size;
}

static void expect_frame(const struct tide_frame *frame)
{
	memcpy(stream + model.committed, frame, sizeof(*frame));
	model.committed += sizeof(*frame);
}

static void append_zcopy(size_t parts, size_t size)
{
	struct tide_frame header = {.sequence = 7,
				    .length = (uint32_t) (parts * size),
				    .type = TIDE_FRAME_DATA,
				    .tag = TIDE_DATA_AWAITS_TRAILER,
				    .data = 5};
	struct tide_buffer payload = {0};

	expect_frame(&header);
	while (parts--) {
		size_t start = model.committed;

		model.committed += size;
		memcpy(application + start, stream + start, size);
		tide_buffer_add(&payload, application + start, size);
		REQUIRE(model.count < ZCOPIES_MAX);
		model.zcopies[model.count++] = (struct zcopy){start, model.committed, true};
	}
	expect_frame(&(struct tide_frame){
		.sequence = 8, .type = TIDE_FRAME_DATA, .data = 5 + header.length});
	REQUIRE(tide_outbox_append_zcopy(&outbox, &header, &payload, NULL));
}

static void append_some_zcopy(void)
{
	size_t parts = 1 + roll(&dice, TIDE_BUFFER_PARTS);

	append_zcopy(parts, some_size());
}

static void send_some(void)
{
	const struct tide_segment *segment;
	size_t size = 4 * some_size();

	if (model.sent == model.committed)
		return;
	segment = tide_outbox_unsent(&outbox);
	REQUIRE(segment->position <= model.sent && model.sent < segment->position + segment->size);
	model.sent = tide_min(model.sent + size, model.committed);
	outbox.sent = model.sent;
}

static void acknowledge(void)
{
	size_t position = roll(&dice, 2) ? model.sent
					 : model.acknowledged +
						   roll(&dice, model.sent - model.acknowledged + 1);

	tide_outbox_acknowledge(&outbox, position);
	note_acknowledged(position);
}

static void rewind_some(void)
{
	size_t position =
		model.acknowledged + roll(&dice, model.committed - model.acknowledged + 1);

	REQUIRE(!tide_outbox_rewind(&outbox, model.committed + 1));
	REQUIRE(!tide_outbox_rewind(&outbox, model.acknowledged - 1));
	REQUIRE(tide_outbox_rewind(&outbox, position));
	model.sent = position;
	note_acknowledged(position);
}

static void revoke_some(void)
{
	size_t start = model.acknowledged + roll(&dice, model.committed - model.acknowledged + 1);
	size_t size = some_size();

	tide_outbox_revoke(&outbox, application + start, size);
	for (size_t i = model.oldest; i < model.count; i++)
		if (model.zcopies[i].start < start + size && start < model.zcopies[i].end)
			give_back(&model.zcopies[i]);
}

static bool keep_tail(size_t last)
{
	size_t end = model.zcopies[last].end;
	bool kept = tide_outbox_expect_tail(&outbox) && tide_outbox_keep_tail(&outbox, end);

	REQUIRE(kept == (end - model.acknowledged <= TIDE_FRAME_TAIL_MAX));
	for (size_t i = model.oldest; kept && i <= last; i++)
		give_back(&model.zcopies[i]);
	return kept;
}

static void keep_some_tail(void)
{
	if (model.oldest == model.count)
		return;
	if (keep_tail(model.oldest + roll(&dice, model.count - model.oldest)))
		tails_kept++;
	else
		tails_refused++;
}

/* All that is unacknowledged could be replayed, and nothing else is held. */
static void compare(void)
{
	const struct tide_segment *segment = outbox.first, *last = NULL;
	size_t position = model.acknowledged, zcopies = 0;

	REQUIRE(outbox.acknowledged == model.acknowledged && outbox.sent == model.sent &&
		outbox.committed == model.committed);
	for (; segment; last = segment, segment = segment->next) {
		size_t skipped = position - segment->position;

		REQUIRE(!skipped || (!last && skipped < segment->size));
		REQUIRE(!memcmp(segment->bytes + skipped, stream + position,
				segment->size - skipped));
		position += segment->size - skipped;
	}
	REQUIRE(position == model.committed && outbox.last == last);
	for (size_t i = model.oldest; i < model.count; i++)
		zcopies += model.zcopies[i].in_use;
	REQUIRE(outbox.zcopy_count == zcopies);
}

Test(outbox, random_calls_agree_with_an_array, .init = set_up, .fini = tear_down)
{
	static void (*const steps[])(void) = {copy_in,		 copy_in,	 append_some_zcopy,
					      append_some_zcopy, send_some,	 send_some,
					      acknowledge,	 acknowledge,	 rewind_some,
					      revoke_some,	 keep_some_tail, keep_some_tail};

	for (unsigned round = 0; round < 20; round++) {
		start_stream();
		while (model.committed < STREAM_MAX) {
			steps[roll(&dice, tide_count(steps))]();
			compare();
		}
	}
	cr_assert(tails_kept > 50 && tails_refused > 50);
}

Test(outbox, a_tail_may_be_as_long_as_the_limit_and_no_longer, .init = set_up, .fini = tear_down)
{
	start_stream();
	append_zcopy(1, 2 * TIDE_FRAME_TAIL_MAX);
	outbox.sent = model.sent = model.committed;
	for (size_t left = TIDE_FRAME_TAIL_MAX + 1; left >= TIDE_FRAME_TAIL_MAX; left--) {
		tide_outbox_acknowledge(&outbox, model.zcopies[0].end - left);
		note_acknowledged(model.zcopies[0].end - left);
		keep_tail(0);
		compare();
	}
	cr_assert_eq(outbox.zcopy_count, 0);
	copy_in();
	compare();
}

Test(outbox, an_unreadable_tail_is_told_by_its_trailer, .init = set_up, .fini = tear_down)
{
	void *page = mmap(NULL, 64, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct tide_buffer payload;
	struct tide_frame trailer;

	if (process_vm_readv(getpid(), NULL, 0, NULL, 0, 0))
		cr_skip_test("this system has no process_vm_readv");
	start_stream();
	tide_buffer_set(&payload, page, 64);
	cr_assert(tide_outbox_append_zcopy(
		&outbox, &(struct tide_frame){.length = 64, .flags = TIDE_FRAME_FIN_EARLY},
		&payload, NULL));
	cr_assert(tide_outbox_expect_tail(&outbox));
	cr_assert(tide_outbox_keep_tail(&outbox, sizeof(trailer) + 64));
	cr_assert_eq(outbox.unreadable_tail_end, sizeof(trailer) + 64);
	memcpy(&trailer, outbox.last->bytes, sizeof(trailer));
	cr_assert_eq(trailer.tag, TIDE_DATA_UNREADABLE);
	cr_assert_eq(outbox.zcopy_count, 0);
	munmap(page, 64);
}

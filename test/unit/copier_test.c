/* Which way a copier takes, by costs that are made up, and that both ways copy exactly. */
#include <criterion/criterion.h>
#include <stdalign.h>
#include <string.h>

#include "dice.h"
#include "transport/shm/copier.h"

TestSuite(copier, .timeout = 60);

#define PERIOD TIDE_COPIER_SPELLS_PER_TRIAL
#define CHUNK (32 * (uint32_t) TIDE_KIB)
#define GUARD (2 * (size_t) TIDE_CACHE_LINE)
#define GUARD_BYTE 0xa5
#define SIZE_MOST (64 * TIDE_KIB)

/*
 * Returns how many of the spells went past the caches. The costs are those of a KiB. After a change
 * of way, the first lap takes ten times as long.
 */
static unsigned copy_at(struct tide_copier *copier, unsigned spells, uint64_t through,
			uint64_t past)
{
	unsigned bypasses = 0;
	bool last = !copier->bypasses;

	while (spells--) {
		bool bypass = copier->bypasses;
		uint64_t ticks = (bypass ? past : through) * (CHUNK / TIDE_KIB);

		for (uint32_t done = 0; done < TIDE_COPIER_SPELL; done += CHUNK) {
			if (copier->bypasses != bypass)
				cr_assert_fail("the way changed within a spell");
			tide_copier_learn(copier, CHUNK,
					  bypass != last && done < TIDE_RING_BULK ? 10 * ticks
										  : ticks);
		}
		bypasses += bypass;
		last = bypass;
	}
	return bypasses;
}

static struct tide_copier taught(uint64_t through, uint64_t past)
{
	struct tide_copier copier = {0};

	copy_at(&copier, 2, through, past);
	return copier;
}

Test(copier, a_new_one_goes_through_the_caches_and_then_tries_the_other_way)
{
	struct tide_copier copier = {0};

	cr_assert_eq(copy_at(&copier, 1, 100, 900), 0);
	cr_assert_eq(copy_at(&copier, 1, 100, 900), 1);
	cr_assert_eq(copy_at(&copier, PERIOD - 2, 100, 900), 0);
}

Test(copier, only_a_clearly_quicker_bypass_is_taken_and_the_other_way_is_still_tried)
{
	static const struct {
		uint64_t through, past;
		unsigned bypasses;
	} cases[] = {{100, 900, 1},
		     {100, 100, 1},
		     {400, 300, 1},
		     {401, 300, PERIOD - 1},
		     {900, 0, PERIOD - 1},
		     {1ULL << 40, 100, PERIOD - 1},
		     {1ULL << 40, 1ULL << 40, 1}};

	for (size_t i = 0; i < tide_count(cases); i++) {
		struct tide_copier copier = taught(cases[i].through, cases[i].past);

		for (unsigned period = 0; period < 3; period++)
			cr_assert_eq(copy_at(&copier, PERIOD, cases[i].through, cases[i].past),
				     cases[i].bypasses, "case %zu", i);
	}
}

Test(copier, one_slow_copy_changes_nothing)
{
	for (unsigned bypass = 0; bypass < 2; bypass++) {
		struct tide_copier copier = taught(bypass ? 400 : 100, 100);

		copier.copied = TIDE_COPIER_SPELL - CHUNK;
		tide_copier_learn(&copier, CHUNK, 1000000000);
		cr_assert_eq(copier.bypasses, bypass);
	}
}

Test(copier, it_follows_a_lasting_change_either_way)
{
	struct tide_copier copier = taught(100, 100);

	for (unsigned round = 0; round < 3; round++) {
		copy_at(&copier, 1, 400, 100);
		cr_assert_eq(copy_at(&copier, PERIOD, 400, 100), PERIOD - 1);
		copy_at(&copier, PERIOD, 100, 100); /* which only a trial can show */
		cr_assert_eq(copy_at(&copier, PERIOD, 100, 100), 1);
	}
}

static void check_copy(bool bypass, size_t offset, const uint8_t *from, size_t size)
{
	static alignas(TIDE_CACHE_LINE) uint8_t area[SIZE_MOST + 3 * GUARD];
	struct tide_copier copier = {.bypasses = bypass};
	uint8_t *to = area + GUARD + offset, guard[GUARD];

	memset(guard, GUARD_BYTE, GUARD);
	memset(to - GUARD, GUARD_BYTE, size + 2 * GUARD);
	tide_copier_copy(&copier, to, from, size);
	if (memcmp(to, from, size) != 0 || memcmp(to - GUARD, guard, GUARD) != 0 ||
	    memcmp(to + size, guard, GUARD) != 0)
		cr_assert_fail("%zu bytes to offset %zu, bypass %d", size, offset, bypass);
}

Test(copier, both_ways_copy_exactly_at_any_alignment)
{
	static uint8_t from[SIZE_MOST + TIDE_CACHE_LINE];
	struct dice dice = {1};

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = (uint8_t) roll(&dice, GUARD_BYTE);
	for (size_t way = 0; way < 2 * (size_t) TIDE_CACHE_LINE; way++) {
		const size_t sizes[] = {0, 1, TIDE_COPIER_MIN - 1, roll(&dice, SIZE_MOST),
					SIZE_MOST};

		for (size_t i = 0; i < tide_count(sizes); i++)
			check_copy(way % 2, way / 2, from + roll(&dice, TIDE_CACHE_LINE), sizes[i]);
		for (size_t more = 0; more < TIDE_CACHE_LINE; more++)
			check_copy(way % 2, way / 2, from + roll(&dice, TIDE_CACHE_LINE),
				   TIDE_COPIER_MIN + more);
	}
}

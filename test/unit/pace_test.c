/* When a ring's reader rests, and for how long. */
#include <criterion/criterion.h>

#include "transport/shm/pace.h"

TestSuite(pace, .timeout = 60);

#define START (UINT32_MAX - 70) /* so that positions wrap within the second burst */

/* One that has seen a burst of that length, and is at the start of the next. */
static struct tide_pace after_burst(uint32_t length)
{
	struct tide_pace pace = {.burst_start = START};

	tide_pace_turn(&pace, START + length);
	return pace;
}

Test(pace, a_new_reader_and_one_of_short_bursts_never_rest)
{
	struct tide_pace fresh = {0}, pace = after_burst(TIDE_RING_LONG_BURST - 1);

	for (uint32_t i = 0; i < 1000; i++) {
		cr_assert(!tide_pace_may_rest(&fresh, i));
		cr_assert(!tide_pace_may_rest(&pace, pace.burst_start + i));
	}
}

Test(pace, the_end_of_a_burst_and_whatever_outlasts_it_are_read_at_once)
{
	struct tide_pace pace = after_burst(64);

	for (uint32_t i = 0; i < 1000; i++)
		cr_assert_eq(tide_pace_may_rest(&pace, pace.burst_start + i),
			     i <= 64 - TIDE_RING_LONG_BURST, "at line %u", i);
}

Test(pace, a_rest_lasts_as_long_as_the_read_but_not_as_long_as_an_interrupt)
{
	struct tide_pace pace = after_burst(64);

	tide_pace_rest(&pace, 5000, 5300);
	cr_assert_eq(pace.rests_until, 5600);
	tide_pace_rest(&pace, 5000, 9000000);
	cr_assert_eq(pace.rests_until, 9000000 + TIDE_PACE_REST_MAX_NS);
}

Test(pace, only_lines_of_the_expected_burst_are_fetched)
{
	struct tide_pace pace = after_burst(64);

	tide_pace_rest(&pace, 1, 2);
	cr_assert_eq(tide_pace_resume(&pace, pace.burst_start + 1, true), TIDE_PACE_FETCH_MAX);
	cr_assert_eq(pace.rests_until, 0);
	cr_assert_eq(tide_pace_resume(&pace, pace.burst_start + 44, true), 20);
}

Test(pace, sparse_messages_cost_one_rest_for_each_turn)
{
	struct tide_pace pace = after_burst(64);

	cr_assert_eq(tide_pace_resume(&pace, pace.burst_start + 1, false), 0);
	cr_assert(!tide_pace_may_rest(&pace, pace.burst_start + 2));
	tide_pace_turn(&pace, pace.burst_start + 64);
	cr_assert(tide_pace_may_rest(&pace, pace.burst_start));
}

/* When the line for a reply is prefetched, by times that are made up. */
#include <criterion/criterion.h>

#include "transport/shm/reply.h"

#define PERIOD TIDE_REPLY_LAPS_PER_TRIAL

struct link {
	struct tide_reply_timing timing;
	uint64_t now;
};

/* Returns how many of the laps were early. */
static unsigned run_laps(struct link *link, unsigned laps, uint64_t late_ns, uint64_t early_ns)
{
	unsigned early = 0;

	while (laps--) {
		early += link->timing.early;
		do
			link->now += link->timing.early ? early_ns : late_ns;
		while (!tide_reply_count_turn(&link->timing));
		tide_reply_end_lap(&link->timing, link->now);
	}
	return early;
}

Test(reply, the_quicker_way_is_taken_but_for_trials_as_the_cores_move)
{
	struct link link = {.now = 1000000000000};

	for (unsigned move = 0; move < 3; move++) {
		run_laps(&link, 2 * PERIOD, 200, 250);
		cr_assert_eq(run_laps(&link, PERIOD, 200, 250), 1);
		run_laps(&link, 2 * PERIOD, 620, 500);
		cr_assert_eq(run_laps(&link, PERIOD, 620, 500), PERIOD - 1);
	}
}

Test(reply, one_pause_does_not_change_the_way)
{
	struct link link = {0};

	run_laps(&link, 2 * PERIOD + 2, 200, 250);
	link.now += 1000000000;
	cr_assert_eq(run_laps(&link, PERIOD, 200, 250), 1);
}

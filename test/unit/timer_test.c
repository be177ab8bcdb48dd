/* The heap of timers against an array of times. */
#include <criterion/criterion.h>

#include "progress/timer.h"
#include "unit/dice.h"

#define ALARMS 64

TestSuite(timer, .timeout = 60);

static struct tide_timers timers;
static struct tide_timer alarms[ALARMS];
static uint64_t due[ALARMS];
static uint64_t now;
static struct dice dice;
static unsigned long expiries, disagreements;

static uint64_t earliest(void)
{
	uint64_t time = TIDE_NEVER;

	for (size_t i = 0; i < ALARMS; i++)
		time = tide_min(time, due[i]);
	return time;
}

/* Times are close together, so that many are equal. */
static void set_at_random(size_t i)
{
	due[i] = roll(&dice, 4) ? now + roll(&dice, 40) : TIDE_NEVER;
	tide_timers_set(&timers, &alarms[i], due[i]);
}

/* A handler may set or cancel any timer, its own too. */
static void expired(struct tide_timer *timer)
{
	size_t i = (size_t) (timer - alarms);

	disagreements += due[i] > now || due[i] != earliest() || timer->when != TIDE_NEVER;
	due[i] = TIDE_NEVER;
	expiries++;
	if (!roll(&dice, 3))
		set_at_random(i);
	if (!roll(&dice, 3))
		set_at_random(roll(&dice, ALARMS));
}

Test(timer, each_expires_once_in_order_and_never_early)
{
	for (size_t i = 0; i < ALARMS; i++) {
		tide_timer_init(&alarms[i], expired);
		due[i] = TIDE_NEVER;
	}
	for (unsigned step = 0; step < 200000 && !disagreements; step++) {
		if (roll(&dice, 16)) {
			set_at_random(roll(&dice, ALARMS));
		} else {
			now += roll(&dice, 8);
			tide_timers_run(&timers, now);
			disagreements += earliest() <= now;
		}
		disagreements += tide_timers_next(&timers) != earliest();
	}
	cr_expect_eq(disagreements, 0, "at time %llu", (unsigned long long) now);
	cr_expect_gt(expiries, 10000);

	for (size_t i = 0; i < ALARMS; i++)
		tide_timers_set(&timers, &alarms[i], TIDE_NEVER);
	cr_expect_eq(tide_timers_next(&timers), TIDE_NEVER);
}

#include "util/clock.h"

#include <limits.h>
#include <time.h>

static uint64_t read_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t) now.tv_sec * 1000000000U + (uint64_t) now.tv_nsec;
}

uint64_t tide_now_ns(void)
{
	return read_ns(CLOCK_MONOTONIC);
}

uint64_t tide_now_ms(void)
{
	return tide_now_ns() / 1000000U;
}

uint64_t tide_boot_ms(void)
{
	return read_ns(CLOCK_BOOTTIME) / 1000000U;
}

uint64_t tide_deadline_after(int timeout_ms)
{
	if (timeout_ms < 0)
		return TIDE_NEVER;
	/* The clock is rounded down, and a wait must not end early. */
	return timeout_ms ? tide_now_ms() + (uint64_t) timeout_ms + 1 : 0;
}

int tide_timeout_until(uint64_t deadline)
{
	uint64_t now;

	if (deadline == TIDE_NEVER)
		return -1;
	now = tide_now_ms();
	return deadline > now ? (int) tide_min(deadline - now, INT_MAX) : 0;
}

void tide_clock_init(struct tide_clock *clock)
{
	atomic_init(&clock->stopped, 0);
	atomic_init(&clock->wound_until, TIDE_NEVER);
}

/* In this order, the reverse of the winder's, a reader never sees the time leap or go back. */
uint64_t tide_clock_read(const struct tide_clock *clock)
{
	uint64_t limit = atomic_load(&clock->wound_until);
	uint64_t stopped = atomic_load(&clock->stopped);

	return tide_min(tide_now_ms() - stopped, limit);
}

uint64_t tide_clock_wind(struct tide_clock *clock, uint64_t span_ms)
{
	uint64_t real = tide_now_ms();
	uint64_t now = tide_min(real - clock->stopped, clock->wound_until);

	atomic_store(&clock->stopped, real - now);
	atomic_store(&clock->wound_until, now + span_ms);
	return now;
}

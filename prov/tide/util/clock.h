/* The monotonic clock, and one that stands still while the process is stopped. */
#ifndef TIDE_UTIL_CLOCK_H
#define TIDE_UTIL_CLOCK_H

#include <stdatomic.h>

#include "util/base.h"

uint64_t tide_now_ns(void);
uint64_t tide_now_ms(void);

/* Unlike those, this runs on while the host is suspended. */
uint64_t tide_boot_ms(void);

/* Deadlines from and to timeouts in poll's form, where a negative one means never. */
uint64_t tide_deadline_after(int timeout_ms);
int tide_timeout_until(uint64_t deadline);

/*
 * The time, in milliseconds, for which the process has been running. Linux has no such clock, so
 * this one runs only as far as a thread has wound it, and a stop halts that thread too.
 */
struct tide_clock {
	_Atomic uint64_t stopped; /* how far it is behind the monotonic clock */
	_Atomic uint64_t wound_until;
};

/* It runs freely until it is first wound. */
void tide_clock_init(struct tide_clock *clock);
uint64_t tide_clock_read(const struct tide_clock *clock);

/* Lets it run for `span_ms` more, and returns the time. Only one thread may wind a clock. */
uint64_t tide_clock_wind(struct tide_clock *clock, uint64_t span_ms);

#endif

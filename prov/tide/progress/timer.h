/* Timers in an intrusive pairing heap, so that setting one cannot fail. */
#ifndef TIDE_PROGRESS_TIMER_H
#define TIDE_PROGRESS_TIMER_H

#include "util/base.h"

struct tide_timer {
	void (*expired)(struct tide_timer *timer);
	uint64_t when; /* TIDE_NEVER while it is not set */
	struct tide_timer *child;
	struct tide_timer *sibling;
	struct tide_timer **link; /* the pointer that leads here */
};

struct tide_timers {
	struct tide_timer *first;
};

static inline void tide_timer_init(struct tide_timer *timer, void (*expired)(struct tide_timer *))
{
	*timer = (struct tide_timer){.expired = expired, .when = TIDE_NEVER};
}

static inline uint64_t tide_timers_next(const struct tide_timers *timers)
{
	return timers->first ? timers->first->when : TIDE_NEVER;
}

/* TIDE_NEVER cancels the timer. */
void tide_timers_set(struct tide_timers *timers, struct tide_timer *timer, uint64_t when);
void tide_timers_run(struct tide_timers *timers, uint64_t now);

#endif

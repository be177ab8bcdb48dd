#include "progress/timer.h"

static void place(struct tide_timer **link, struct tide_timer *timer)
{
	*link = timer;
	if (timer)
		timer->link = link;
}

static struct tide_timer *meld(struct tide_timer *a, struct tide_timer *b)
{
	struct tide_timer *early, *late;

	if (!a || !b)
		return a ? a : b;
	early = a->when <= b->when ? a : b;
	late = early == a ? b : a;
	place(&late->sibling, early->child);
	place(&early->child, late);
	return early;
}

static struct tide_timer *pop_sibling(struct tide_timer **siblings)
{
	struct tide_timer *timer = *siblings;

	if (timer) {
		*siblings = timer->sibling;
		timer->sibling = NULL;
	}
	return timer;
}

/* Pairs from the left, then one heap from the right: that order keeps the heap shallow. */
static struct tide_timer *meld_siblings(struct tide_timer *siblings)
{
	struct tide_timer *pairs = NULL, *heap = NULL;

	while (siblings) {
		struct tide_timer *first = pop_sibling(&siblings);
		struct tide_timer *pair = meld(first, pop_sibling(&siblings));

		pair->sibling = pairs;
		pairs = pair;
	}
	while (pairs)
		heap = meld(heap, pop_sibling(&pairs));
	return heap;
}

void tide_timers_set(struct tide_timers *timers, struct tide_timer *timer, uint64_t when)
{
	if (timer->when == when)
		return;
	if (timer->when != TIDE_NEVER) {
		place(timer->link, timer->sibling);
		place(&timers->first, meld(timers->first, meld_siblings(timer->child)));
	}
	timer->when = when;
	timer->child = NULL;
	timer->sibling = NULL;
	if (when != TIDE_NEVER)
		place(&timers->first, meld(timers->first, timer));
}

void tide_timers_run(struct tide_timers *timers, uint64_t now)
{
	while (tide_timers_next(timers) <= now) {
		struct tide_timer *timer = timers->first;

		tide_timers_set(timers, timer, TIDE_NEVER);
		timer->expired(timer);
	}
}

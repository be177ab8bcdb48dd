/*
 * A stream gathers the sends of a burst, to write them with one system call at the application's
 * next call for progress. If the application goes off to compute instead, this timer wakes the
 * service thread, which writes them. A sender that keeps calling keeps putting the timer off.
 */
#ifndef TIDE_TRANSPORT_STREAM_FLUSH_TIMER_H
#define TIDE_TRANSPORT_STREAM_FLUSH_TIMER_H

#include "progress/progress.h"

/* One serves all the streams of a worker, and has a descriptor while there are any. */
struct tide_flush_timer {
	size_t users;
	uint64_t due_ns;
	struct tide_watch watch;
	struct tide_progress *progress;
};

/* Returns false for lack of memory or descriptors. */
bool tide_flush_timer_get(struct tide_flush_timer *timer, struct tide_progress *progress);
void tide_flush_timer_put(struct tide_flush_timer *timer);

/* Sees to it that the worker's deferred writes happen soon, but not at once. */
void tide_flush_timer_arm(struct tide_flush_timer *timer);

#endif

/*
 * A *round* is one visit of the service thread to an engine. This decides when one is due and what
 * it does. The *caller* is the application, which drives progress through its own calls. Only the
 * service thread calls these.
 */
#ifndef TIDE_PROGRESS_ROUNDS_H
#define TIDE_PROGRESS_ROUNDS_H

#include "progress/progress.h"

/* The tick's interval while the caller is driving progress itself. */
#define TIDE_TICK_CALLER_ACTIVE_MS 8

enum tide_round {
	TIDE_ROUND_NONE,
	TIDE_ROUND_BESIDE_CALLER,
	TIDE_ROUND_CALLER_AWAY
};

/* Clears the schedule, so that only a wake-up leads to a round. */
void tide_rounds_clear(struct tide_rounds *rounds);

uint64_t tide_rounds_deadline(const struct tide_rounds *rounds);

/* Decides, without the lock, whether there is a reason to take it. */
enum tide_round tide_rounds_due(struct tide_progress *progress, uint64_t now);

/* Whether the thread is to move data as soon as the caller is away. */
bool tide_rounds_need_stand_in(const struct tide_progress *progress);

/* With the lock: runs the handlers, timers and tasks of the group, and plans the next round. */
void tide_rounds_run(struct tide_progress *leader, enum tide_round round);

#endif

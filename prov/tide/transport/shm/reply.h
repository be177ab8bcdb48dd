/*
 * When to win the line for a reply.
 *
 * The peer polls the line that our reply will need. If we prefetch it too late, the reply waits for
 * it, and if too early, the peer has taken it back. Between far cores the best moment is before a
 * message is delivered, and between near ones after. So a link times its turns both ways.
 */
#ifndef TIDE_TRANSPORT_SHM_REPLY_H
#define TIDE_TRANSPORT_SHM_REPLY_H

#include "transport/shm/cost.h"

/* The clock is read once in a *lap* of this many turns. */
#define TIDE_REPLY_LAP_TURNS 32U

/* One lap in this many tries the slower way again. */
#define TIDE_REPLY_LAPS_PER_TRIAL 32U

/* All zeros is a new one. */
struct tide_reply_timing {
	bool early;
	uint32_t turns;
	uint32_t costs[2]; /* of a lap, in nanoseconds: late, and early */
	uint64_t lap_start;
};

/* Counts a turn, and returns whether tide_reply_end_lap is due. */
static inline bool tide_reply_count_turn(struct tide_reply_timing *timing)
{
	return ++timing->turns % TIDE_REPLY_LAP_TURNS == 0;
}

static inline void tide_reply_end_lap(struct tide_reply_timing *timing, uint64_t now)
{
	uint32_t *cost = &timing->costs[timing->early];
	bool trial = timing->turns % (TIDE_REPLY_LAP_TURNS * TIDE_REPLY_LAPS_PER_TRIAL) == 0;

	*cost = tide_cost_revised(*cost, now - timing->lap_start);
	timing->lap_start = now;
	timing->early = (timing->costs[true] < timing->costs[false]) != trial;
}

#endif

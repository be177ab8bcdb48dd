/* What it costs to do a thing in one way, for the parts that time themselves to choose a way. */
#ifndef TIDE_TRANSPORT_SHM_COST_H
#define TIDE_TRANSPORT_SHM_COST_H

#include "util/base.h"

#define TIDE_COST_MAX (1U << 24)

/*
 * The new estimate after a timing, where 0 means unknown. A page fault or an interrupt can only
 * make things slower, so it falls at once but rises by small steps.
 */
static inline uint32_t tide_cost_revised(uint32_t known, uint64_t timed)
{
	uint64_t most = known ? tide_min(known + known / 8 + 1, TIDE_COST_MAX) : TIDE_COST_MAX;

	return (uint32_t) tide_min(tide_max(timed, 1), most);
}

#endif

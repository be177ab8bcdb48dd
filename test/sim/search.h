/* Two ways through the schedules. Each prints the moves that lead to a violation. */
#ifndef SIM_SEARCH_H
#define SIM_SEARCH_H

#include "sim/world.h"

#define DEPTH_MAX 250

/* The most sends, closes or faults that search_all takes. */
#define BUDGET_BITS 4
#define BUDGET_MAX ((1 << BUDGET_BITS) - 1)

struct outcome {
	size_t states;
	const char *violation; /* NULL: none */
};

/* Every schedule of up to `depth` moves, the shortest first. Each distinct state counts once. */
struct outcome search_all(const struct world *start, unsigned depth);

/* One schedule of up to DEPTH_MAX moves, which the seed decides. */
struct outcome search_at_random(const struct world *start, uint64_t seed);

#endif

#include "sim/search.h"

#include <assert.h>
#include <err.h>
#include <stdlib.h>

#include "sim/moves.h"
#include "sim/settle.h"
#include "util/hash.h"

#define FIRST_CAPACITY 4096

/* A state's key is its fingerprint, with its three budgets in place of the top bits. */
#define FINGERPRINT_BITS (64 - 3 * BUDGET_BITS)

/* A random schedule's recovery is checked after every so many moves. */
#define RECOVERY_INTERVAL 8

/* A state is kept as the way to it, which is a hundredth of its size. */
struct node {
	uint32_t parent;
	struct move move;
};

struct graph {
	struct node *nodes; /* in order of discovery, from the start on */
	size_t count;
	size_t capacity;
	uint64_t *seen; /* keys, in twice as many slots; 0 is a free one */
};

static uint64_t key_of(const struct world *world)
{
	uint64_t key = world->sends_left;

	key = key << BUDGET_BITS | world->closes_left;
	key = key << BUDGET_BITS | world->faults_left;
	return key << FINGERPRINT_BITS |
	       tide_max(world_fingerprint(world) >> (64 - FINGERPRINT_BITS), 1);
}

/* Keys that differ only in their budgets are neighbours. `twin` tells whether one was passed. */
static uint64_t *slot_for(const struct graph *graph, uint64_t key, bool *twin)
{
	size_t mask = 2 * graph->capacity - 1, i = key & mask;

	for (*twin = false; graph->seen[i] && graph->seen[i] != key; i = (i + 1) & mask)
		*twin |= !((graph->seen[i] ^ key) << (64 - FINGERPRINT_BITS));
	return &graph->seen[i];
}

static void grow(struct graph *graph)
{
	size_t old_slots = 2 * graph->capacity;
	uint64_t *old = graph->seen;
	bool twin;

	graph->capacity = tide_max(FIRST_CAPACITY, 2 * graph->capacity);
	graph->nodes = reallocarray(graph->nodes, graph->capacity, sizeof(*graph->nodes));
	graph->seen = calloc(2 * graph->capacity, sizeof(*graph->seen));
	if (!graph->nodes || !graph->seen)
		err(EXIT_FAILURE, "cannot hold %zu states", graph->capacity);
	for (size_t i = 0; i < old_slots; i++) {
		if (old[i])
			*slot_for(graph, old[i], &twin) = old[i];
	}
	free(old);
}

/* False for a state that is known. One that was reached by a violation always counts as new. */
static bool discover(struct graph *graph, const struct world *world, struct node node, bool *twin)
{
	uint64_t key = key_of(world), *slot;

	if (graph->count == graph->capacity)
		grow(graph);
	slot = slot_for(graph, key, twin);
	if (*slot && !world->violation)
		return false;
	*slot = key;
	graph->nodes[graph->count++] = node;
	return true;
}

static size_t way_to(const struct graph *graph, size_t index, struct move way[DEPTH_MAX])
{
	size_t length = 0;

	for (size_t i = index; i; i = graph->nodes[i].parent)
		length++;
	for (size_t i = index, left = length; left; i = graph->nodes[i].parent)
		way[--left] = graph->nodes[i].move;
	return length;
}

/* Adds the states that follow one. After a violation, the last node is the one at fault. */
static const char *expand(struct graph *graph, const struct world *start, size_t index)
{
	struct move way[DEPTH_MAX], moves[MOVES_MAX];
	size_t length = way_to(graph, index, way), count;
	struct world world, next;

	world_copy(&world, start);
	for (size_t i = 0; i < length; i++)
		move_make(&world, way[i]);
	count = moves_list(&world, moves);
	for (size_t i = 0; i < count; i++) {
		const char *violation;
		bool twin;

		world_copy(&next, &world);
		move_make(&next, moves[i]);
		if (!discover(graph, &next, (struct node){(uint32_t) index, moves[i]}, &twin))
			continue;
		/* Budgets play no part in a recovery, so that of a twin has been checked. */
		violation = next.violation || twin ? next.violation : check_recovery(&next);
		if (violation)
			return violation;
	}
	return NULL;
}

static void narrate(const struct world *start, const struct move *way, size_t length)
{
	struct world world;

	world_copy(&world, start);
	moves_narrate(&world, way, length);
}

struct outcome search_all(const struct world *start, unsigned depth)
{
	const char *violation = check_recovery(start);
	struct graph graph = {0};
	size_t expanded = 0;
	bool twin;

	assert((start->sends_left | start->closes_left | start->faults_left) <= BUDGET_MAX);
	discover(&graph, start, (struct node){0}, &twin);
	for (unsigned level = 0; level < depth; level++) {
		for (size_t end = graph.count; expanded < end && !violation; expanded++)
			violation = expand(&graph, start, expanded);
	}
	if (violation) {
		struct move way[DEPTH_MAX];

		narrate(start, way, way_to(&graph, graph.count - 1, way));
	}
	free(graph.nodes);
	free(graph.seen);
	return (struct outcome){graph.count, violation};
}

/* Closes and faults are as rare as the seed says: from every other move to one in 32. */
static bool choose(const struct world *world, uint64_t seed, size_t turn, struct move *move)
{
	struct move moves[MOVES_MAX];
	size_t count = moves_list(world, moves), harmless = 0;
	uint64_t dice = tide_hash_mix(tide_hash_mix(seed, turn), seed);

	while (harmless < count && !move_is_fault(moves[harmless]) &&
	       !move_is_close(moves[harmless]))
		harmless++;
	if (harmless && dice % (2U << (seed % 5)))
		count = harmless;
	if (count)
		*move = moves[(dice >> 8) % count];
	return count;
}

struct outcome search_at_random(const struct world *start, uint64_t seed)
{
	struct move way[DEPTH_MAX];
	const char *violation = NULL;
	struct world world;
	size_t length = 0;

	world_copy(&world, start);
	while (!violation && length < DEPTH_MAX && choose(&world, seed, length, &way[length])) {
		move_make(&world, way[length++]);
		violation = world.violation;
		if (!violation && length % RECOVERY_INTERVAL == 0)
			violation = check_recovery(&world);
	}
	if (!violation)
		violation = check_idling(&world);
	if (violation)
		narrate(start, way, length);
	return (struct outcome){length, violation};
}

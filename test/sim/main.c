/*
 * Explores the links of two endpoints: every interleaving up to a depth, then random schedules.
 * It stops at the first broken promise and prints the moves that led there.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "sim/endpoint.h"
#include "sim/search.h"
#include "sim/settle.h"

struct bounds {
	unsigned depth;
	unsigned faults;
	unsigned sends;
	unsigned schedules;
};

static const char *path_name(bool resumable)
{
	return resumable ? "resumable paths" : "paths that cannot be replaced";
}

/* A link that is up, on which each side has sent a message and the other has matched it. */
static void link_up(struct world *world)
{
	for (unsigned side = 0; side < SIDES; side++)
		endpoint_send(world, side);
	settle(world);
}

static size_t explore(const struct bounds *bounds, bool resumable, bool linked)
{
	struct outcome outcome;
	struct world start;

	world_init(&start, resumable);
	if (linked)
		link_up(&start);
	start.faults_left = (uint8_t) bounds->faults;
	start.sends_left = (uint8_t) bounds->sends;
	outcome = search_all(&start, bounds->depth);
	printf("%s - every schedule from %s, on %s: %zu states\n",
	       outcome.violation ? "not ok" : "ok", linked ? "a link in use" : "no link",
	       path_name(resumable), outcome.states);
	if (outcome.violation)
		errx(EXIT_FAILURE, "%s", outcome.violation);
	return outcome.states;
}

static void wander(const struct bounds *bounds, bool resumable)
{
	struct world start;
	size_t moves = 0;

	world_init(&start, resumable);
	start.faults_left = DEPTH_MAX;
	start.sends_left = DEPTH_MAX / 5;
	for (unsigned seed = 0; seed < bounds->schedules; seed++) {
		struct outcome outcome = search_at_random(&start, seed);

		if (outcome.violation) {
			printf("not ok - random schedule %u on %s\n", seed, path_name(resumable));
			errx(EXIT_FAILURE, "%s", outcome.violation);
		}
		moves += outcome.states;
	}
	printf("ok - %u random schedules on %s: %zu moves\n", bounds->schedules,
	       path_name(resumable), moves);
}

static unsigned number(const char *text, unsigned long max)
{
	char *end;
	unsigned long value = strtoul(text, &end, 10);

	if (end == text || *end || value > max)
		errx(2, "'%s' is not a number from 0 to %lu", text, max);
	return (unsigned) value;
}

static void parse(int argc, char **argv, struct bounds *bounds)
{
	int option;

	while ((option = getopt(argc, argv, "d:f:s:r:")) != -1) {
		if (option == 'd')
			bounds->depth = number(optarg, DEPTH_MAX);
		else if (option == 'f')
			bounds->faults = number(optarg, DEPTH_MAX);
		else if (option == 's')
			bounds->sends = number(optarg, DEPTH_MAX);
		else if (option == 'r')
			bounds->schedules = number(optarg, UINT32_MAX);
		else
			break;
	}
	if (option != -1 || optind != argc)
		errx(2, "usage: sim [-d DEPTH] [-f FAULTS] [-s SENDS] [-r RANDOM_SCHEDULES]");
}

int main(int argc, char **argv)
{
	struct bounds bounds = {.depth = 12, .faults = 2, .sends = 2, .schedules = 2000};
	size_t states = 0;

	setvbuf(stdout, NULL, _IOLBF, 0);
	parse(argc, argv, &bounds);
	for (int resumable = 1; resumable >= 0; resumable--)
		states += explore(&bounds, resumable, false) + explore(&bounds, resumable, true);
	printf("# %zu states within %u moves, of which up to %u are faults and %u are sends\n",
	       states, bounds.depth, bounds.faults, bounds.sends);
	wander(&bounds, true);
	wander(&bounds, false);
	return EXIT_SUCCESS;
}

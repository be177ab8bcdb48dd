/*
 * Explores the links of two endpoints: every interleaving up to a depth, then random schedules.
 * It stops at the first broken promise and prints the moves that led there.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "sim/endpoint.h"
#include "sim/network.h"
#include "sim/search.h"
#include "sim/settle.h"

enum start {
	NO_LINK,
	LINK_IN_USE,
	PEER_HELD /* a link in use, on which one side has been removed and has answered READY */
};

/* A search of every schedule of up to `depth` moves that keeps within the three budgets. */
struct survey {
	enum start start;
	unsigned depth;
	uint8_t faults;
	uint8_t sends;
	uint8_t closes;
	bool evicts;
};

struct options {
	unsigned first, last; /* of the surveys, counted from 1 */
	unsigned depth;	      /* 0: each survey's own */
	unsigned extra;	      /* added to every budget */
	unsigned schedules;
};

/* States multiply with each budget, so each survey is generous with some and sparing with others.
 */
static const struct survey surveys[] = {
	{NO_LINK, .depth = 12, .faults = 2, .sends = 2},
	{LINK_IN_USE, .depth = 12, .faults = 2, .sends = 2},
	{LINK_IN_USE, .depth = 12, .sends = 2, .closes = 3},
	{LINK_IN_USE, .depth = 10, .faults = 1, .sends = 1, .closes = 2},
	{NO_LINK, .depth = 10, .faults = 1, .sends = 1, .closes = 2},
	{PEER_HELD, .depth = 9, .faults = 2, .sends = 1},
	{LINK_IN_USE, .depth = 9, .sends = 1, .closes = 3, .evicts = true},
	{LINK_IN_USE, .depth = 11, .faults = 1, .sends = 1, .closes = 1, .evicts = true},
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

static void hold_peer(struct world *world)
{
	endpoint_remove(world, 0);
	while (!world->violation && !world->endpoints[1].stream.holding &&
	       require(world, sockpair_readable(sockpair_of(world, 1), 1),
		       "P7: RETIRE gets no READY"))
		endpoint_read(world, 1, sockpair_of(world, 1));
}

static size_t explore(const struct survey *survey, const struct options *options, bool resumable)
{
	static const char *const starts[] = {[NO_LINK] = "no link",
					     [LINK_IN_USE] = "a link in use",
					     [PEER_HELD] = "a held peer"};
	unsigned depth = options->depth ? options->depth : survey->depth;
	struct outcome outcome;
	struct world start;

	world_init(&start, resumable);
	if (survey->start != NO_LINK)
		link_up(&start);
	if (survey->start == PEER_HELD)
		hold_peer(&start);
	start.faults_left = (uint8_t) (survey->faults + options->extra);
	start.sends_left = (uint8_t) (survey->sends + options->extra);
	start.closes_left = (uint8_t) (survey->closes + options->extra);
	start.evicts = survey->evicts;
	outcome = search_all(&start, depth);
	printf("%s - %u moves (%u faults, %u sends, %u closes%s) from %s, on %s: %zu states\n",
	       outcome.violation ? "not ok" : "ok", depth, start.faults_left, start.sends_left,
	       start.closes_left, start.evicts ? " or evictions" : "", starts[survey->start],
	       path_name(resumable), outcome.states);
	if (outcome.violation)
		errx(EXIT_FAILURE, "%s", outcome.violation);
	return outcome.states;
}

static void wander(unsigned schedules, bool resumable)
{
	struct world start;
	size_t moves = 0;

	world_init(&start, resumable);
	start.faults_left = DEPTH_MAX;
	start.sends_left = DEPTH_MAX / 5;
	for (unsigned seed = 0; seed < schedules; seed++) {
		struct outcome outcome;

		/* Closes end most epochs young, so half of the schedules have none. */
		start.closes_left = seed % 2 ? DEPTH_MAX : 0;
		start.evicts = seed % 4 == 3;
		outcome = search_at_random(&start, seed);
		if (outcome.violation) {
			printf("not ok - random schedule %u on %s\n", seed, path_name(resumable));
			errx(EXIT_FAILURE, "%s", outcome.violation);
		}
		moves += outcome.states;
	}
	printf("ok - %u random schedules on %s: %zu moves\n", schedules, path_name(resumable),
	       moves);
}

static unsigned number(const char *text, unsigned long max)
{
	char *end;
	unsigned long value = strtoul(text, &end, 10);

	if (end == text || *end || value > max)
		errx(2, "'%s' is not a number from 0 to %lu", text, max);
	return (unsigned) value;
}

static void parse(int argc, char **argv, struct options *options)
{
	int option;

	while ((option = getopt(argc, argv, "s:d:x:r:")) != -1) {
		if (option == 's')
			options->first = options->last = number(optarg, tide_count(surveys));
		else if (option == 'd')
			options->depth = number(optarg, DEPTH_MAX);
		else if (option == 'x')
			options->extra = number(optarg, BUDGET_MAX / 2);
		else if (option == 'r')
			options->schedules = number(optarg, UINT32_MAX);
		else
			break;
	}
	if (option != -1 || optind != argc)
		errx(2, "usage: sim [-s ONLY_SURVEY] [-d DEPTH] [-x EXTRA_BUDGET] [-r "
			"RANDOM_SCHEDULES]");
}

int main(int argc, char **argv)
{
	struct options options = {.first = 1, .last = tide_count(surveys), .schedules = 2000};
	size_t states = 0;

	setvbuf(stdout, NULL, _IOLBF, 0);
	parse(argc, argv, &options);
	for (unsigned i = options.first; i && i <= options.last; i++) {
		states += explore(&surveys[i - 1], &options, true);
		states += explore(&surveys[i - 1], &options, false);
	}
	printf("# %zu states in all\n", states);
	wander(options.schedules, true);
	wander(options.schedules, false);
	return EXIT_SUCCESS;
}

/*
 * A server and its workers exchange checked messages, small and large, while the workers are
 * killed, stopped, restarted, removed and replaced. The exit status is 0 only if every message was
 * intact, in order and from the right peer, every operation completed exactly once, and the
 * server's memory and descriptors stayed flat.
 *
 *     chaos --seconds N [--seed N]     for that long, with a commentary
 *     chaos --events N [--seed N]      until that many kills and removals
 *
 * The seed fixes the sequence of events; where they fall in the traffic is up to the scheduler.
 */
#include <dirent.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <malloc.h>
#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "chaos_crew.h"
#include "chaos_talk.h"

#define SEATS 4
#define WARM_UP 100   /* events before the footprint is first measured */
#define PATIENCE 20.0 /* seconds */
#define HEAP_SLACK_KIB 512
#define RESIDENT_SLACK_KIB 8192

struct seat {
	struct worker worker;
	struct talk talk;
	bool stopped;
};

struct footprint {
	long descriptors, heap_kib, resident_kib;
};

static struct node server;
static struct seat seats[SEATS];
static struct worker departed; /* removed from the AV, but perhaps still talking */
static struct dice script;
static uint32_t badges;
static unsigned long restarts, replacements, evictions, stops;

static unsigned long events(void)
{
	return restarts + replacements + evictions;
}

static void serve(unsigned rounds)
{
	while (rounds--) {
		for (struct seat *seat = seats; seat < seats + SEATS; seat++)
			talk_post(&seat->talk);
		talk_collect(&server);
		sched_yield();
	}
}

/* Serves until the worker, in its present life, has sent a few more messages. */
static void hear_from(const struct seat *seat)
{
	const struct talk *talk = &seat->talk;
	uint64_t enough = (talk->heard_life == talk->peer_life ? talk->heard : 0) + 2 * LANES;

	for (double end = now() + PATIENCE; now() < end; serve(1))
		if (talk->heard_life == talk->peer_life && talk->heard >= enough)
			return;
	die("badge %u: the worker has fallen silent in life %u", talk->badge, talk->peer_life);
}

static struct worker recruit(void)
{
	struct worker worker = {server.name, .badge = ++badges, .seed = roll(&script, UINT32_MAX)};

	crew_start(&worker);
	return worker;
}

static void take_seat(struct seat *seat, struct worker worker)
{
	seat->worker = worker;
	seat->stopped = false;
	talk_begin(&seat->talk, &worker.name, worker.badge, 1);
}

static void kill_worker(struct seat *seat)
{
	crew_kill(&seat->worker);
	seat->stopped = false;
	seat->talk.peer_life++;
	/* Often the server acts before the provider has had a chance to notice. */
	serve(roll(&script, 3));
}

/*
 * What a worker sends after its removal waits as an unknown peer's, for a wildcard receive. This
 * server posts none, so it drops those messages by inserting and removing their sender once more.
 */
static void forget_departed(void)
{
	fi_addr_t index;

	if (!departed.badge)
		return;
	crew_kill(&departed);
	index = node_insert(&server, &departed.name);
	MUST(fi_av_remove(server.av, &index, 1, 0));
	departed.badge = 0;
}

static void replace(struct seat *seat, bool kill_first)
{
	struct worker successor = recruit();
	fi_addr_t index = seat->talk.peer;

	if (kill_first)
		kill_worker(seat);
	departed = seat->worker;
	talk_end(&seat->talk);
	take_seat(seat, successor);
	if (seat->talk.peer != index)
		die("badge %u did not get the index that was freed", successor.badge);
}

static void upset(struct seat *seat)
{
	forget_departed();
	if (seat->stopped && roll(&script, 4)) {
		kill(seat->worker.pid, SIGCONT);
		seat->stopped = false;
		return;
	}
	switch (roll(&script, 4)) {
	case 0:
		kill_worker(seat);
		crew_start(&seat->worker);
		restarts++;
		break;
	case 1:
		replace(seat, true);
		replacements++;
		break;
	case 2:
		replace(seat, false);
		evictions++;
		break;
	default:
		kill(seat->worker.pid, SIGSTOP);
		seat->stopped = true;
		stops++;
	}
}

static void step(void)
{
	struct seat *seat = &seats[roll(&script, SEATS)];

	upset(seat);
	/* Not waiting lets the next event fall into a handshake. */
	if (!seat->stopped && roll(&script, 4))
		hear_from(seat);
	serve(roll(&script, 8));
}

static void fill_seats(void)
{
	for (struct seat *seat = seats; seat < seats + SEATS; seat++)
		take_seat(seat, recruit());
}

static void empty_seats(void)
{
	for (struct seat *seat = seats; seat < seats + SEATS; seat++) {
		kill(seat->worker.pid, SIGCONT);
		hear_from(seat);
		forget_departed();
		kill_worker(seat);
		talk_end(&seat->talk);
		departed = seat->worker;
	}
	forget_departed();
}

static struct footprint measure(void)
{
	struct mallinfo2 heap = mallinfo2();
	struct footprint footprint = {.heap_kib = (long) ((heap.uordblks + heap.hblkhd) / 1024)};
	DIR *descriptors = opendir("/proc/self/fd");
	FILE *memory = fopen("/proc/self/statm", "r");
	char pages[32];

	if (!descriptors || !memory || fscanf(memory, "%*s %31s", pages) != 1)
		die("cannot read /proc/self");
	footprint.resident_kib = strtol(pages, NULL, 10) * sysconf(_SC_PAGESIZE) / 1024;
	while (readdir(descriptors))
		footprint.descriptors++;
	footprint.descriptors -= 4; /* ".", "..", and the two opened here */
	closedir(descriptors);
	fclose(memory);
	return footprint;
}

/* Sends all the workers away, and waits for the provider to give their descriptors back. */
static struct footprint measure_alone(const char *when, long descriptors)
{
	struct footprint footprint;
	double end;

	empty_seats();
	end = now() + PATIENCE;
	do {
		serve(1);
		footprint = measure();
	} while (footprint.descriptors > descriptors && now() < end);
	printf("  %-17s %ld descriptors, %ld KiB of heap, %ld KiB resident\n", when,
	       footprint.descriptors, footprint.heap_kib, footprint.resident_kib);
	if (footprint.descriptors > descriptors)
		die("the server held %ld descriptors before it had workers", descriptors);
	return footprint;
}

static void check_memory(const struct footprint *first, const struct footprint *last)
{
	if (!last->heap_kib)
		printf("  memory is not compared: a tool has replaced malloc\n");
	else if (last->heap_kib > first->heap_kib + HEAP_SLACK_KIB ||
		 last->resident_kib > first->resident_kib + RESIDENT_SLACK_KIB)
		die("the server's memory has grown");
}

static void comment(double elapsed)
{
	printf("  %5.1f s: %lu restarted, %lu killed and replaced, %lu removed alive, %lu stopped; "
	       "%" PRIu64 " messages, %" PRIu64 " MiB\n",
	       elapsed, restarts, replacements, evictions, stops, tally.received,
	       tally.bytes >> 20);
}

static void run(double seconds, unsigned long event_limit)
{
	const long descriptors = measure().descriptors;
	const double start = now();
	struct footprint first, last;
	double next_comment = 1;

	fill_seats();
	while (events() < WARM_UP && events() < event_limit / 2 && now() - start < seconds / 2)
		step();
	first = measure_alone("after warming up:", descriptors);

	fill_seats();
	while (events() < event_limit && now() - start < seconds) {
		step();
		if (isfinite(seconds) && now() - start >= next_comment && next_comment++ < seconds)
			comment(now() - start);
	}
	comment(now() - start);
	last = measure_alone("at the end:", descriptors);
	check_memory(&first, &last);
}

static _Noreturn void usage(void)
{
	die("usage: chaos (--seconds N | --events N) [--seed N]");
}

static unsigned long number(const char *text)
{
	char *end;
	unsigned long value = strtoul(text, &end, 10);

	if (*text < '0' || *text > '9' || *end)
		usage();
	return value;
}

int main(int argc, char **argv)
{
	static const struct option options[] = {{"seconds", required_argument, NULL, 's'},
						{"events", required_argument, NULL, 'e'},
						{"seed", required_argument, NULL, 'r'},
						{0}};
	unsigned long seconds = 0, event_limit = 0, seed = 1;

	for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
		if (option == '?')
			usage();
		*(option == 's' ? &seconds : option == 'e' ? &event_limit : &seed) = number(optarg);
	}
	if (optind < argc || !seconds == !event_limit)
		usage();

	setvbuf(stdout, NULL, _IOLBF, 0);
	setenv("FI_PROVIDER", "tide", 0);
	script = dice_from(seed);
	crew_open();
	node_open(&server, 0);
	for (struct seat *seat = seats; seat < seats + SEATS; seat++)
		talk_init(&seat->talk, &server, roll(&script, UINT32_MAX));
	printf("%s: a server and %d workers, seed %lu\n", server.info->fabric_attr->prov_name,
	       SEATS, seed);

	run(seconds ? (double) seconds : INFINITY, event_limit ? event_limit : ULONG_MAX);
	printf("  nothing misdelivered; %" PRIu64 " operations completed once each (%" PRIu64
	       " reset, %" PRIu64 " cancelled)\n",
	       tally.posted, tally.reset, tally.cancelled);

	node_close(&server);
	for (struct seat *seat = seats; seat < seats + SEATS; seat++)
		talk_free(&seat->talk);
	crew_close();
	return EXIT_SUCCESS;
}

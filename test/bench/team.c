#include "bench/team.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "bench/events.h"
#include "bench/remote.h"

#define DEADLINE_S 120

/* The distance between two cores is the best of several short timings, to pass over interrupts. */
#define DISTANCE_TIMINGS 8
#define DISTANCE_ROUNDS 100

struct board {
	_Atomic unsigned arrived;
	_Atomic unsigned generation;
	uint64_t next_rounds;
	struct events events;
	struct card cards[TEAM_MAX];
};

unsigned team_rank;
unsigned team_size;
bool team_crowded;
struct card *team_cards;

static struct board *board;
static cpu_set_t allowed;
static void (*waiting)(void *context);
static void *waiting_context;

uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t) now.tv_sec * 1000000000 + (uint64_t) now.tv_nsec;
}

void die(const char *format, ...)
{
	va_list arguments;

	fprintf(stderr, "measure: rank %u: ", team_rank);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	exit(EXIT_FAILURE);
}

void *allocate(size_t size)
{
	const size_t page = 4096;
	void *memory = aligned_alloc(page, (size / page + 1) * page);

	if (!memory)
		die("no memory for %zu bytes", size);
	explicit_bzero(memory, size);
	return memory;
}

void team_report(const char *metric, double value)
{
	if (!team_rank)
		printf("%s %.9g\n", metric, value);
}

void team_while_waiting(void (*progress)(void *context), void *context)
{
	waiting = progress;
	waiting_context = context;
}

void team_barrier(void)
{
	unsigned generation = board->generation;

	if (options.apart) {
		remote_meet(&board->next_rounds, waiting, waiting_context);
		return;
	}
	if (++board->arrived == team_size) {
		board->arrived = 0;
		board->generation++;
	}
	while (board->generation == generation) {
		if (waiting)
			waiting(waiting_context);
		if (team_crowded)
			sched_yield();
	}
}

void team_bounce_line(uint64_t rounds)
{
	_Atomic uint64_t *mine = &team_cards[team_rank].line;
	_Atomic uint64_t *theirs = &team_cards[!team_rank].line;
	static uint64_t value;

	while (rounds--) {
		value++;
		if (!team_rank)
			atomic_store_explicit(mine, value, memory_order_release);
		while (atomic_load_explicit(theirs, memory_order_acquire) != value) {
			if (team_crowded)
				sched_yield();
		}
		if (team_rank)
			atomic_store_explicit(mine, value, memory_order_release);
	}
}

/* The nanoseconds that a cache line takes from one rank to the other, or 0 unless there are two. */
static double distance(void)
{
	uint64_t best = UINT64_MAX;

	if (team_size != 2 || options.apart || options.count_events || options.rounds)
		return 0;
	for (unsigned i = 0; i < DISTANCE_TIMINGS; i++) {
		uint64_t start = now_ns(), elapsed;

		team_bounce_line(DISTANCE_ROUNDS);
		elapsed = now_ns() - start;
		best = elapsed < best ? elapsed : best;
	}
	return (double) best / (2 * DISTANCE_ROUNDS);
}

/* The length of the pass after one that took `elapsed`, or 0 if that one will do. */
static uint64_t plan(uint64_t rounds, uint64_t elapsed, unsigned passes)
{
	uint64_t budget = options.budget_ms * 1000000;

	if (options.rounds)
		return passes == 1 ? options.rounds : 0;
	if (passes == 1)
		return 1; /* the first also opened the link */
	if (elapsed < budget / 16)
		return rounds * 4;
	/* One interruption must not pass for a whole measurement, unless rounds are that slow. */
	if (elapsed >= budget / 2 && passes > 2)
		return 0;
	return rounds * budget / (elapsed + 1) + 1;
}

void team_time(void (*run)(void *context, uint64_t rounds), void *context, size_t operations)
{
	uint64_t rounds = 1;

	for (unsigned passes = 1; rounds; passes++) {
		double total = (double) (rounds * operations);
		uint64_t allocations = board->events.allocations;
		uint64_t calls = board->events.system_calls;
		uint64_t start;
		uint64_t elapsed;
		double before;

		team_barrier();
		before = distance();
		start = now_ns();
		run(context, rounds);
		elapsed = now_ns() - start;
		if (!team_rank)
			board->next_rounds = plan(rounds, elapsed, passes);
		team_barrier();

		rounds = board->next_rounds;
		if (!rounds && options.count_events) {
			allocations = board->events.allocations - allocations;
			calls = board->events.system_calls - calls;
			team_report("allocations", (double) allocations / total);
			team_report("system-calls", (double) calls / total);
		} else if (!rounds) {
			team_report("ns", (double) elapsed / total);
			team_report("line-before", before);
			team_report("line-after", distance());
		}
	}
}

/* Ranks take the allowed processors in turn, so `taskset` chooses which. */
void team_pin(unsigned rank)
{
	unsigned skip = rank % (unsigned) CPU_COUNT(&allowed);
	cpu_set_t cpus;
	int cpu = 0;

	while (!CPU_ISSET(cpu, &allowed) || skip--)
		cpu++;
	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	if (sched_setaffinity(0, sizeof(cpus), &cpus))
		die("sched_setaffinity: %s", strerror(errno));
}

static _Noreturn void be_rank(unsigned rank, void (*work)(void))
{
	team_rank = rank;
	prctl(PR_SET_PDEATHSIG, SIGTERM);
	alarm(DEADLINE_S + (unsigned) (options.budget_ms / 250));
	team_pin(rank);
	if (options.count_events)
		events_start(&board->events);
	work();
	exit(EXIT_SUCCESS);
}

int team_run(unsigned ranks, void (*work)(void))
{
	pid_t pids[TEAM_MAX];

	if (!ranks || ranks > TEAM_MAX)
		die("a team has 1 to %d ranks", TEAM_MAX);
	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	if (board == MAP_FAILED)
		die("mmap: %s", strerror(errno));
	team_cards = board->cards;
	team_size = ranks;
	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		die("sched_getaffinity: %s", strerror(errno));
	if (options.apart)
		be_rank(options.rank, work);
	team_crowded = ranks > (unsigned) CPU_COUNT(&allowed);

	for (unsigned rank = 0; rank < ranks; rank++) {
		pids[rank] = fork();
		if (pids[rank] < 0)
			die("fork: %s", strerror(errno));
		if (!pids[rank])
			be_rank(rank, work);
	}

	/* At the first failure this process ends, and the other ranks with it. */
	for (unsigned left = ranks; left;) {
		int status;
		pid_t pid = waitpid(-1, &status, __WALL);

		if (pid < 0)
			die("waitpid: %s", strerror(errno));
		if (WIFSTOPPED(status)) {
			events_resume(&board->events, pid, status);
			continue;
		}
		if (WIFSIGNALED(status))
			fprintf(stderr, "measure: a rank ended: %s\n", strsignal(WTERMSIG(status)));
		if (status)
			return EXIT_FAILURE;
		for (unsigned rank = 0; rank < ranks; rank++)
			left -= pid == pids[rank];
	}
	return EXIT_SUCCESS;
}

/* The processes of one measurement: how they start, meet, keep time and report. */
#ifndef BENCH_TEAM_H
#define BENCH_TEAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TEAM_MAX 256

struct options {
	const char *provider;
	size_t size;
	size_t window;	  /* operations in flight */
	size_t count;	  /* what a scaling case scales */
	size_t posted;	  /* receives that never match, ahead of those that do */
	size_t idle;	  /* linked peers that say nothing */
	size_t budget_ms; /* for the timed pass */
	size_t rounds;	  /* if set, a fixed length for it instead */
	bool apart;	  /* two ranks on two hosts, of which this process is `rank` */
	unsigned rank;
	bool one_buffer;   /* a window's receives all share one, as in ucx_perftest */
	bool thread_safe;  /* FI_THREAD_SAFE instead of FI_THREAD_DOMAIN */
	bool blocking;	   /* wait in fi_cq_sread instead of polling */
	bool count_events; /* allocations and system calls, which spoils the times */
};

/* What a rank publishes for the others, who may read it after the next barrier. */
struct card {
	_Alignas(128) _Atomic uint64_t line;
	_Alignas(128) _Atomic uint64_t rounds_done;
	_Alignas(128) char name[256];
	uint64_t key;
	uint64_t address;
};

extern struct options options;
extern unsigned team_rank;
extern unsigned team_size;
extern bool team_crowded; /* more ranks than processors: whoever waits must yield */
extern struct card *team_cards;

/*
 * Runs `work` in `ranks` pinned processes, or in one if the ranks are apart, and returns an exit
 * status.
 */
int team_run(unsigned ranks, void (*work)(void));

/* Moves this thread to the processor that the given rank has, or would have. */
void team_pin(unsigned rank);

/* Has every barrier call `progress` while it waits. NULL ends that. */
void team_while_waiting(void (*progress)(void *context), void *context);
void team_barrier(void);

/*
 * Every rank calls this. It warms up, runs enough rounds to fill the time allowed, and reports
 * the time for each of a round's `operations`. Two ranks also report how far apart their cores were
 * just before and just after: see team_bounce_line.
 */
void team_time(void (*run)(void *context, uint64_t rounds), void *context, size_t operations);

/* Ranks 0 and 1 call this. They pass a cache line there and back that many times. */
void team_bounce_line(uint64_t rounds);

/* Prints a result, on rank 0 only. */
void team_report(const char *metric, double value);

uint64_t now_ns(void);
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Page-aligned, zeroed and resident. */
void *allocate(size_t size);

#endif

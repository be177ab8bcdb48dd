/* Counts the allocations and system calls of every thread of every rank. */
#ifndef BENCH_EVENTS_H
#define BENCH_EVENTS_H

#include <stdint.h>
#include <sys/types.h>

/* In memory that the ranks share with their parent. */
struct events {
	_Atomic uint64_t allocations;
	_Atomic uint64_t system_calls;
};

/* In a rank: from here on it is counted, and traced by its parent. */
void events_start(struct events *events);

/* In the parent: deals with a thread that waitpid reported as stopped. */
void events_resume(struct events *events, pid_t thread, int status);

#endif

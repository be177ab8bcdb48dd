/*
 * Peer processes and the memory that they share with the test.
 *
 * Criterion and the provider both start threads, after which fork is unsafe. So a nursery is forked
 * before main, and it forks the peers. All of them die with the test.
 */
#ifndef HARNESS_PROCESS_H
#define HARNESS_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define FAILURE_MAX 1024

/* Zeroed memory at the same address in every process of the test. It is never freed. */
void *shared_alloc(size_t size);

bool process_is_test(void);
pid_t process_spawn(void (*run)(void *argument), void *shared_argument);

/* waitpid for a peer: its status, or -1 if WNOHANG found no change. */
int process_wait(pid_t pid, int options);

/* exit(0) in a process that leaves its objects open, which is then no leak. */
_Noreturn void process_exit(void);

/* The first failure outside the test's main thread. */
void failure_post(const char *message);
const char *failure_posted(void);

#endif

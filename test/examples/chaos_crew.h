/*
 * The worker processes. A foreman, forked while the program is still small and has one thread,
 * starts and ends them: that is much quicker than an exec, and suits the sanitizers.
 */
#ifndef TIDE_EXAMPLES_CHAOS_CREW_H
#define TIDE_EXAMPLES_CHAOS_CREW_H

#include <netinet/in.h>
#include <sys/types.h>

struct worker {
	struct sockaddr_in server;
	struct sockaddr_in name; /* port 0 until it has started */
	uint64_t seed;
	uint32_t badge;
	uint32_t life;
	pid_t pid; /* 0 unless it is alive */
};

/* Call this before any endpoint is open. No worker outlives the program. */
void crew_open(void);
void crew_close(void);

/* Starts the worker's next life, at the address of its last. Returns once it listens. */
void crew_start(struct worker *worker);

/* Returns once it is gone. Ends the program if the worker had already died of its own accord. */
void crew_kill(struct worker *worker);

#endif

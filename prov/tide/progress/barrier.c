#include "progress/barrier.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static bool membarrier(int command)
{
	return !syscall(SYS_membarrier, command, 0, 0);
}

bool tide_barrier_enlist(enum tide_barrier_scope scope)
{
	return membarrier(scope == TIDE_BARRIER_HOST ? MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED
						     : MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

void tide_barrier(enum tide_barrier_scope scope)
{
	/*
	 * A seccomp filter may deny the call after enlisting. A millisecond's sleep drains any
	 * store buffer.
	 */
	if (!membarrier(scope == TIDE_BARRIER_HOST ? MEMBARRIER_CMD_GLOBAL_EXPEDITED
						   : MEMBARRIER_CMD_PRIVATE_EXPEDITED))
		nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

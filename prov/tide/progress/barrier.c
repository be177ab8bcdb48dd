#include "progress/barrier.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static bool membarrier(int command)
{
	return !syscall(SYS_membarrier, command, 0, 0);
}

bool tide_barrier_enlist(void)
{
	return membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

void tide_barrier(void)
{
	/*
	 * A seccomp filter may deny the call after enlisting. A millisecond's sleep drains any
	 * store buffer.
	 */
	if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
		nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

/* Makes Soft-RoCE behave, in one process, as other devices do. Idle until asked. */
#ifndef FEIGN_H
#define FEIGN_H

#include <stdatomic.h>
#include <stdbool.h>

#include <infiniband/verbs.h>

struct feign {
	/* A test sets these before it opens a node. The first four name a device, or are NULL. */
	const char *without_reads, *without_windows, *without_srq;
	const char *few_completions; /* a completion queue holds two pairs' receives, and no more */
	bool scripts_events;	     /* the device's only events are those that the test raises */

	/* Of the queue pairs here. */
	atomic_uint halted, destroyed;
};

extern struct feign feign;

void feign_limits(const struct ibv_context *context, struct ibv_device_attr *limits);

/* The name of the device that the provider opened last, and still has open. */
const char *feign_newest_device(void);

/* Raises IBV_EVENT_QP_LAST_WQE_REACHED for the pair that was halted last. */
void feign_last_wqe(void);

/*
 * Removes the device that was opened last, as mlx5's driver does: whatever stops or destroys one of
 * its queues gives EIO. If `announced`, IBV_EVENT_DEVICE_FATAL comes. It can be opened again.
 */
void feign_removal(bool announced);

#endif

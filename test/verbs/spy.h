/* Stands between the provider and libibverbs in the test's own process. Idle until asked. */
#ifndef SPY_H
#define SPY_H

#include <stdatomic.h>
#include <stdbool.h>

struct spy {
	/* A test sets these before it opens a node. */
	bool swaps_key;	  /* the first RDMA read here names the first buffer exported from here */
	bool fork_unsafe; /* libibverbs answers as it does before Linux 5.12 */

	atomic_bool swapped;
	atomic_uint registered; /* counted only if `fork_unsafe` */
	atomic_uint inherited;	/* how many of those a forked child would get */
};

extern struct spy spy;

#endif

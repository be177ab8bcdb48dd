/* Stands between the provider and libibverbs in the test's own process. */
#ifndef SPY_H
#define SPY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* The empty send that a timer posts on a quiet pair, to see that it works, is left out. */
struct spy_counts {
	atomic_size_t registrations, windows;
	atomic_size_t doorbells, requests, wake_ups;
	atomic_size_t sends, binds, reads, writes;
	atomic_size_t most_reads, most_read_bytes; /* posted, and not yet seen to complete */
};

struct spy {
	/* A test sets these before it opens a node. */
	bool swaps_key;	  /* the first RDMA read here names the first buffer exported from here */
	bool fork_unsafe; /* libibverbs answers as it does before Linux 5.12 */
	int read_depth;	  /* unless 0, the device allows no more reads at once */

	/* Each of these works once, whenever it is set. */
	atomic_bool spoils_write; /* the next RDMA write has a bad key, so it never lands */
	atomic_bool loses_ack;	  /* the next one that has landed is reported to have timed out */

	struct spy_counts counts; /* a test may clear these */

	atomic_bool swapped;
	atomic_uint registered; /* counted only if `fork_unsafe` */
	atomic_uint inherited;	/* how many of those a forked child would get */
};

extern struct spy spy;

/* For a function that stands in for one of libibverbs, and calls that. */
#define INTERPOSED __attribute__((visibility("default")))
#define REAL(name) (__extension__(__typeof__(&(name))) real_symbol(#name))
void *real_symbol(const char *name);

#endif

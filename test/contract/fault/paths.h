/*
 * Counts of the paths that messages take, and of some system calls, in the same copy of the plugin
 * as allocator.h.
 */
#ifndef FAULT_PATHS_H
#define FAULT_PATHS_H

#include <stdatomic.h>

#define PATH_COUNTS_SYMBOL "tide_test_path_counts"

/* The rest of the fast path is inlined, so it shows as what is missing from these. */
struct path_counts {
	atomic_long general_sends;
	atomic_long general_posts;
	atomic_long general_arrivals;
	atomic_long general_accesses;
	atomic_long single_fast_arrivals; /* those that are not part of a batch */
	atomic_long process_barriers;
	atomic_long other_barriers;
	atomic_long epoll_waits;
};

#endif

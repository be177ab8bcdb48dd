/* The controls of a copy of the plugin whose allocations can be made to fail. */
#ifndef FAULT_ALLOCATOR_H
#define FAULT_ALLOCATOR_H

#include <stdatomic.h>

#define ALLOCATOR_SYMBOL "tide_test_allocator"

struct allocator {
	atomic_long countdown;	     /* the allocation that takes this to zero fails */
	void *_Atomic failed_caller; /* null until then */
	atomic_bool exhausted;	     /* every allocation fails */
	atomic_bool limited;	     /* as under a real limit, only `room` can be had */
	atomic_long room;	     /* bytes freed since then, less those allocated */
	atomic_long live;
	const char *_Atomic secret; /* if set, `unwiped` counts the blocks freed with it in them */
	atomic_long unwiped;
};

#endif

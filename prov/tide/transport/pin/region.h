/*
 * The regions of a domain with FI_MR_ALLOCATED, whose pages the application has promised to keep
 * until it closes them. A device may therefore keep them registered, whatever memory they are.
 *
 * A region's address is its descriptor, and it serves only the operations that come with that. An
 * application's own cache may keep a region open after its memory has gone.
 */
#ifndef TIDE_TRANSPORT_PIN_REGION_H
#define TIDE_TRANSPORT_PIN_REGION_H

#include <pthread.h>
#include <stdatomic.h>

#include "util/list.h"

struct tide_region {
	struct tide_list member;
	uint8_t *base;
	size_t size;
	atomic_bool used;	/* some worker may have registered it */
	atomic_bool unpinnable; /* a device has refused it */
	atomic_bool wanted;	/* some peer has asked for a grant */
	atomic_bool granted;	/* and some peer may have one */
};

/* The mutex is taken after a worker's lock. */
struct tide_regions {
	pthread_mutex_t mutex;
	struct tide_list newest_first;
};

void tide_regions_init(struct tide_regions *regions);
void tide_regions_destroy(struct tide_regions *regions);

void tide_regions_add(struct tide_regions *regions, struct tide_region *region);

/* If the region is then `used`, it must stay allocated until each worker has forgotten it. */
void tide_regions_remove(struct tide_regions *regions, struct tide_region *region);

/* Returns the open region that `mr_desc` names, if it holds the range. `mr_desc` may be anything.
 */
struct tide_region *tide_regions_find(struct tide_regions *regions, const void *mr_desc,
				      const void *base, size_t size);

#endif

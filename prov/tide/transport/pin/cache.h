/*
 * A registration cache. A *pin* is one registration of the application's memory with a device. It
 * outlives its transfer if the monitor can watch its pages, or if they are those of a region.
 *
 * A cache belongs to one worker, whose lock guards it. All the caches of a process share one bound.
 */
#ifndef TIDE_TRANSPORT_PIN_CACHE_H
#define TIDE_TRANSPORT_PIN_CACHE_H

#include "transport/pin/monitor.h"
#include "transport/pin/region.h"
#include "util/buffer.h"

#define TIDE_PINS_MAX 1024 /* in one cache, since a miss looks at each */

/* A longer region is registered in slices, as they are used. No window may be over 2 GiB. */
#define TIDE_SLICE_MAX (1024 * TIDE_MIB)

struct tide_pin {
	struct tide_list member; /* of its cache, unless it ends with its last user */
	struct tide_span span;	 /* its flag is -1 unless it is watched */
	const struct tide_region *region;
	void *handle;
	size_t users;
};

struct tide_pin_cache {
	/* Registers whole pages. Returns NULL, with errno set, if it cannot. */
	void *(*pin)(struct tide_pin_cache *cache, void *base, size_t size);
	void (*unpin)(void *handle);
	struct tide_regions *regions;
	uint64_t bytes_max; /* half of the memlock limit is a bound too */

	/* tide_pin_cache_open fills in the rest. */
	struct tide_list pins; /* the most recently used first */
	size_t count;
	struct tide_monitor *monitor; /* may be NULL */
	int stale_flag;		      /* readable when a sweep is due; -1 without a monitor */
};

void tide_pin_cache_open(struct tide_pin_cache *cache);

/* No pin may be in use. */
void tide_pin_cache_close(struct tide_pin_cache *cache);

/* Lets go of the memory that has been unmapped, which stays allocated while it is registered. */
void tide_pin_cache_sweep(struct tide_pin_cache *cache);

/* Ends the pins that are not in use. Returns whether there were any. */
bool tide_pin_cache_shrink(struct tide_pin_cache *cache);

void tide_pin_cache_forget_region(struct tide_pin_cache *cache, const struct tide_region *region);

/* Returns a pin that covers the buffer, or NULL with errno set. `mr_desc` may be NULL. */
struct tide_pin *tide_pin_get(struct tide_pin_cache *cache, const void *base, size_t size,
			      const void *mr_desc);

/* Returns a pin that covers a slice of the region, or NULL if that does not fit the cache. */
struct tide_pin *tide_pin_get_slice(struct tide_pin_cache *cache, struct tide_region *region,
				    struct iovec slice);

void tide_pin_put(struct tide_pin_cache *cache, struct tide_pin *pin);

/* As tide_pin_put, but the pin ends with its last user. */
void tide_pin_discard(struct tide_pin_cache *cache, struct tide_pin *pin);

static inline bool tide_pin_covers(const struct tide_pin *pin, const void *base, size_t size)
{
	return tide_range_holds(pin->span.start, pin->span.end - pin->span.start, (uintptr_t) base,
				size);
}

/* The slice that holds one of the region's bytes. */
struct iovec tide_region_slice(const struct tide_region *region, const void *byte);

/* RLIMIT_MEMLOCK, in bytes. */
uint64_t tide_lock_limit(void);

#endif

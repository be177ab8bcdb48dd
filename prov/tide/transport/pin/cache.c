#include "transport/pin/cache.h"

#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>

#include "util/process.h"

/* A slice of a region may take this fraction of the bound, so that a few never evict each other. */
#define SLICE_SHARE 4

/* What all the caches hold. A forked child starts again, since it inherits no registration. */
static _Atomic uint64_t cached_bytes;
static atomic_uint counted_generation;

uint64_t tide_lock_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_MEMLOCK, &limit) ? RLIM_INFINITY : limit.rlim_cur;
}

static uint64_t bound_of(const struct tide_pin_cache *cache)
{
	return tide_min(cache->bytes_max, tide_lock_limit() / 2);
}

static size_t size_of(const struct tide_pin *pin)
{
	return pin->span.end - pin->span.start;
}

static void end_if_unused(struct tide_pin_cache *cache, struct tide_pin *pin)
{
	if (pin->users || tide_list_linked(&pin->member))
		return;
	if (pin->handle)
		cache->unpin(pin->handle);
	free(pin);
}

static void evict(struct tide_pin_cache *cache, struct tide_pin *pin)
{
	if (pin->span.flag >= 0)
		tide_monitor_forget(cache->monitor, &pin->span);
	pin->span.flag = -1;
	if (tide_list_linked(&pin->member)) {
		tide_list_remove(&pin->member);
		cache->count--;
		atomic_fetch_sub(&cached_bytes, size_of(pin));
	}
	end_if_unused(cache, pin);
}

void tide_pin_cache_open(struct tide_pin_cache *cache)
{
	unsigned generation = tide_process_generation();

	if (atomic_exchange(&counted_generation, generation) != generation)
		atomic_store(&cached_bytes, 0);
	tide_list_init(&cache->pins);
	cache->count = 0;
	cache->stale_flag = cache->bytes_max ? tide_flag_open() : -1;
	cache->monitor = cache->stale_flag >= 0 ? tide_monitor_get() : NULL;
	if (!cache->monitor)
		tide_fd_close(&cache->stale_flag);
}

void tide_pin_cache_close(struct tide_pin_cache *cache)
{
	tide_pin_cache_shrink(cache);
	assert(!cache->count);
	if (cache->monitor)
		tide_monitor_put(cache->monitor);
	tide_fd_close(&cache->stale_flag);
}

void tide_pin_cache_sweep(struct tide_pin_cache *cache)
{
	tide_flag_lower(cache->stale_flag);
	tide_list_each(struct tide_pin, pin, &cache->pins, member) {
		if (atomic_load(&pin->span.stale))
			evict(cache, pin);
	}
}

bool tide_pin_cache_shrink(struct tide_pin_cache *cache)
{
	size_t before = cache->count;

	tide_list_each(struct tide_pin, pin, &cache->pins, member) {
		if (!pin->users)
			evict(cache, pin);
	}
	return cache->count < before;
}

void tide_pin_cache_forget_region(struct tide_pin_cache *cache, const struct tide_region *region)
{
	tide_list_each(struct tide_pin, pin, &cache->pins, member) {
		if (pin->region == region)
			evict(cache, pin);
	}
}

/* Finds a pin of that region or, if `region` is NULL, one that is watched. */
static struct tide_pin *find(struct tide_pin_cache *cache, const struct tide_region *region,
			     const void *base, size_t size)
{
	tide_list_each(struct tide_pin, pin, &cache->pins, member) {
		bool watched = pin->span.flag >= 0;

		if (!tide_pin_covers(pin, base, size) ||
		    (region ? pin->region != region : !watched))
			continue;
		if (watched &&
		    (!tide_monitor_catch_up(cache->monitor) || atomic_load(&pin->span.stale))) {
			evict(cache, pin);
			continue;
		}
		tide_list_unlink(&pin->member);
		tide_list_append(cache->pins.next, &pin->member);
		pin->users++;
		return pin;
	}
	return NULL;
}

static bool try_to_count(struct tide_pin_cache *cache, size_t size, uint64_t bound)
{
	if (cache->count == TIDE_PINS_MAX)
		return false;
	if (atomic_fetch_add(&cached_bytes, size) + size <= bound)
		return true;
	atomic_fetch_sub(&cached_bytes, size);
	return false;
}

/* Evicts the least recently used pins until this one fits. It stays out if it cannot. */
static void admit(struct tide_pin_cache *cache, struct tide_pin *pin)
{
	struct tide_list *node = cache->pins.prev;
	uint64_t bound = bound_of(cache);

	while (!try_to_count(cache, size_of(pin), bound)) {
		struct tide_pin *oldest = tide_container(node, struct tide_pin, member);

		if (node == &cache->pins || size_of(pin) > bound)
			return;
		node = node->prev;
		if (!oldest->users)
			evict(cache, oldest);
	}
	tide_list_append(cache->pins.next, &pin->member);
	cache->count++;
}

/*
 * A pin is never widened to its neighbours, whose pages may be free: madvise is reported before it
 * drops pages, so a registration in between would be stale from the start.
 */
static struct tide_pin *new_pin(struct tide_pin_cache *cache, const struct tide_region *region,
				const void *base, size_t size)
{
	struct tide_pin *pin = calloc(1, sizeof(*pin));
	uintptr_t page = (uintptr_t) sysconf(_SC_PAGESIZE);

	if (!pin)
		return NULL;
	tide_list_init(&pin->member);
	pin->span.start = (uintptr_t) base & ~(page - 1);
	pin->span.end = tide_round_up((uintptr_t) base + size, page);
	pin->span.flag = cache->stale_flag;
	pin->region = region;
	pin->users = 1;
	/* The watch comes before the registration, so that no change falls between the two. */
	if (!cache->monitor || !tide_monitor_watch(cache->monitor, &pin->span))
		pin->span.flag = -1;
	if (region || pin->span.flag >= 0)
		admit(cache, pin);
	if (!tide_list_linked(&pin->member))
		evict(cache, pin);
	return pin;
}

static struct tide_pin *register_pin(struct tide_pin_cache *cache, struct tide_pin *pin)
{
	void *base = (void *) pin->span.start; /* NOLINT(performance-no-int-to-ptr) */
	int error;

	do {
		pin->handle = cache->pin(cache, base, size_of(pin));
		error = errno;
	} while (!pin->handle && error == ENOMEM && tide_pin_cache_shrink(cache));
	if (pin->handle)
		return pin;
	tide_pin_discard(cache, pin);
	errno = error;
	return NULL;
}

struct iovec tide_region_slice(const struct tide_region *region, const void *byte)
{
	size_t offset = (uintptr_t) byte - (uintptr_t) region->base;
	size_t within = offset % TIDE_SLICE_MAX;

	return (struct iovec){(uint8_t *) byte - within,
			      tide_min(region->size - (offset - within), TIDE_SLICE_MAX)};
}

struct tide_pin *tide_pin_get_slice(struct tide_pin_cache *cache, struct tide_region *region,
				    struct iovec slice)
{
	struct tide_pin *pin = find(cache, region, slice.iov_base, slice.iov_len);

	if (pin || atomic_load(&region->unpinnable) ||
	    slice.iov_len > bound_of(cache) / SLICE_SHARE)
		return pin;
	atomic_store(&region->used, true);
	pin = new_pin(cache, region, slice.iov_base, slice.iov_len);
	if (pin && !tide_list_linked(&pin->member)) {
		tide_pin_put(cache, pin);
		return NULL;
	}
	pin = pin ? register_pin(cache, pin) : NULL;
	if (!pin)
		atomic_store(&region->unpinnable, true);
	return pin;
}

static struct tide_pin *get_from_region(struct tide_pin_cache *cache, const void *base, size_t size,
					const void *mr_desc)
{
	struct tide_region *region = tide_regions_find(cache->regions, mr_desc, base, size);
	struct iovec slice;

	if (!region)
		return NULL;
	slice = tide_region_slice(region, base);
	if (!tide_range_holds((uintptr_t) slice.iov_base, slice.iov_len, (uintptr_t) base, size))
		return NULL;
	return tide_pin_get_slice(cache, region, slice);
}

struct tide_pin *tide_pin_get(struct tide_pin_cache *cache, const void *base, size_t size,
			      const void *mr_desc)
{
	struct tide_pin *pin = find(cache, NULL, base, size);

	if (!pin && mr_desc)
		pin = get_from_region(cache, base, size, mr_desc);
	if (pin)
		return pin;
	pin = new_pin(cache, NULL, base, size);
	return pin ? register_pin(cache, pin) : NULL;
}

void tide_pin_put(struct tide_pin_cache *cache, struct tide_pin *pin)
{
	assert(pin->users);
	pin->users--;
	end_if_unused(cache, pin);
}

void tide_pin_discard(struct tide_pin_cache *cache, struct tide_pin *pin)
{
	assert(pin->users);
	pin->users--;
	evict(cache, pin);
}

/* Pools of objects of one size. */
#ifndef TIDE_UTIL_MEMORY_H
#define TIDE_UTIL_MEMORY_H

#include "util/base.h"

/* A kept object would hide a use after free from AddressSanitizer. */
#if defined(__SANITIZE_ADDRESS__)
#define TIDE_POOLS_KEEP false
#elif defined(__has_feature)
#define TIDE_POOLS_KEEP (!__has_feature(address_sanitizer))
#else
#define TIDE_POOLS_KEEP true
#endif

/* Objects of one size. A few freed ones are kept, so the steady state allocates nothing. */
struct tide_pool {
	void *spare; /* chained through each object's first word */
	size_t spare_count;
	size_t spare_max;
	size_t size;
};

void tide_pool_init(struct tide_pool *pool, size_t size, size_t spare_max);
void tide_pool_drain(struct tide_pool *pool);

static inline void tide_pool_push(struct tide_pool *pool, void *object)
{
	*(void **) object = pool->spare;
	pool->spare = object;
	pool->spare_count++;
}

/* The pool must not be empty. */
static inline void *tide_pool_pop(struct tide_pool *pool)
{
	void **object = pool->spare;

	pool->spare = *object;
	pool->spare_count--;
	return object;
}

static inline void *tide_pool_get(struct tide_pool *pool)
{
	return tide_likely(pool->spare) ? tide_pool_pop(pool) : malloc(pool->size);
}

/* A kept object, or NULL. Where none are kept, a new one, so that the same paths are tested. */
static inline void *tide_pool_get_spare(struct tide_pool *pool)
{
	return tide_likely(pool->spare) || !TIDE_POOLS_KEEP ? tide_pool_get(pool) : NULL;
}

/* Sees to it that the next `count` gets cannot fail. Returns false for lack of memory. */
bool tide_pool_fill(struct tide_pool *pool, size_t count);

static inline bool tide_pool_has_room(const struct tide_pool *pool)
{
	return pool->spare_count < pool->spare_max;
}

/* Keeps `count` objects that are chained already, even if the pool is over its limit. */
static inline void tide_pool_keep_chain(struct tide_pool *pool, void *first, void *last,
					size_t count)
{
	*(void **) last = pool->spare;
	pool->spare = first;
	pool->spare_count += count;
	while (!TIDE_POOLS_KEEP && count--)
		free(tide_pool_pop(pool));
}

static inline void tide_pool_put(struct tide_pool *pool, void *object)
{
	if (TIDE_POOLS_KEEP && tide_likely(tide_pool_has_room(pool)))
		tide_pool_push(pool, object);
	else
		free(object);
}

#endif

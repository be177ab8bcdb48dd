#include "util/memory.h"

#include <stdlib.h>

void *tide_alloc(size_t size)
{
	return malloc(size);
}

void *tide_zalloc(size_t size)
{
	return calloc(1, size);
}

void *tide_realloc(void *memory, size_t size)
{
	return realloc(memory, size);
}

void tide_free(void *memory)
{
	free(memory);
}

void tide_pool_init(struct tide_pool *pool, size_t size, size_t spare_max)
{
	*pool = (struct tide_pool){.size = size, .spare_max = spare_max};
}

bool tide_pool_fill(struct tide_pool *pool, size_t count)
{
	while (pool->spare_count < count) {
		void *object = tide_alloc(pool->size);

		if (!object)
			return false;
		tide_pool_push(pool, object);
	}
	return true;
}

void tide_pool_drain(struct tide_pool *pool)
{
	while (pool->spare)
		tide_free(tide_pool_get(pool));
}

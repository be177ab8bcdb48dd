#include "util/memory.h"

void tide_pool_init(struct tide_pool *pool, size_t size, size_t spare_max)
{
	*pool = (struct tide_pool){.size = size, .spare_max = spare_max};
}

bool tide_pool_fill(struct tide_pool *pool, size_t count)
{
	while (pool->spare_count < count) {
		void *object = malloc(pool->size);

		if (!object)
			return false;
		tide_pool_push(pool, object);
	}
	return true;
}

void tide_pool_drain(struct tide_pool *pool)
{
	while (pool->spare)
		free(tide_pool_get(pool));
}

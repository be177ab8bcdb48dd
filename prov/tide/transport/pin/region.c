#include "transport/pin/region.h"

#include "util/buffer.h"

void tide_regions_init(struct tide_regions *regions)
{
	pthread_mutex_init(&regions->mutex, NULL);
	tide_list_init(&regions->newest_first);
}

void tide_regions_destroy(struct tide_regions *regions)
{
	assert(tide_list_empty(&regions->newest_first));
	pthread_mutex_destroy(&regions->mutex);
}

void tide_regions_add(struct tide_regions *regions, struct tide_region *region)
{
	pthread_mutex_lock(&regions->mutex);
	tide_list_append(regions->newest_first.next, &region->member);
	pthread_mutex_unlock(&regions->mutex);
}

void tide_regions_remove(struct tide_regions *regions, struct tide_region *region)
{
	pthread_mutex_lock(&regions->mutex);
	tide_list_unlink(&region->member);
	pthread_mutex_unlock(&regions->mutex);
}

struct tide_region *tide_regions_find(struct tide_regions *regions, const void *mr_desc,
				      const void *base, size_t size)
{
	struct tide_region *found = NULL;

	pthread_mutex_lock(&regions->mutex);
	tide_list_each(struct tide_region, region, &regions->newest_first, member) {
		if (region == mr_desc && tide_range_holds((uintptr_t) region->base, region->size,
							  (uintptr_t) base, size)) {
			atomic_store(&region->used, true);
			found = region;
			break;
		}
	}
	pthread_mutex_unlock(&regions->mutex);
	return found;
}

#include "proto/core/mr.h"

#include "proto/core/ctrl.h"
#include "proto/core/xfer.h"

static struct tide_region *find(struct tide_engine *engine, uint64_t key)
{
	tide_hash_each(struct tide_region, region, &engine->regions, tide_hash_mix(key, 0),
		       by_key) {
		if (region->key == key)
			return region;
	}
	return NULL;
}

int tide_region_add(struct tide_engine *engine, struct tide_region *region)
{
	if (find(engine, region->key))
		return -FI_ENOKEY;
	tide_hash_insert(&engine->regions, &region->by_key, tide_hash_mix(region->key, 0));
	return 0;
}

static bool holds_nothing(const struct tide_conn *conn)
{
	return tide_list_empty(&conn->inflows) && tide_list_empty(&conn->streaming) &&
	       !tide_conn_has_loans(conn);
}

void tide_region_remove(struct tide_engine *engine, struct tide_region *region)
{
	tide_hash_remove(&engine->regions, &region->by_key);
	tide_list_each(struct tide_conn, conn, &engine->exposed, exposed) {
		tide_list_each(struct tide_inflow, inflow, &conn->inflows, member) {
			if (tide_regions_include(&inflow->regions, region))
				tide_inflow_refuse(inflow, FI_EACCES, FI_EACCES);
		}
		tide_reply_stop_reading(conn, region);
		if (holds_nothing(conn))
			tide_list_remove(&conn->exposed);
		else
			tide_channel_recall(conn->channel, region->base, region->size);
	}
}

bool tide_regions_resolve(struct tide_engine *engine, const struct tide_span *spans, size_t count,
			  uint64_t access, struct tide_regions *regions, struct tide_buffer *memory)
{
	memory->count = memory->size = 0;
	regions->count = count;
	for (size_t i = 0; i < count; i++) {
		struct tide_region *region = find(engine, spans[i].key);
		uint64_t offset;

		if (!region || (region->access & access) != access ||
		    spans[i].address < region->first_address)
			return false;
		offset = spans[i].address - region->first_address;
		if (offset > region->size || spans[i].size > region->size - offset)
			return false;
		regions->of_span[i] = region;
		/* By way of an integer: a region that covers all memory has the base NULL. */
		tide_buffer_add(memory, (void *) ((uintptr_t) region->base + offset), /* NOLINT */
				spans[i].size);
	}
	return true;
}

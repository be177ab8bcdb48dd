/* Registered memory, and the checks that stand between a peer and it. */
#ifndef TIDE_PROTO_CORE_MR_H
#define TIDE_PROTO_CORE_MR_H

#include "proto/core/cq.h"
#include "proto/core/limits.h"

struct tide_region {
	struct tide_hash_node by_key;
	uint64_t key;
	uint8_t *base;
	size_t size;
	uint64_t first_address; /* what peers call its first byte */
	uint64_t access;
	struct tide_counter *writes;
};

/* A range of a region, as a request names it. Little-endian. */
struct tide_span {
	uint64_t address;
	uint64_t size;
	uint64_t key;
};

/* The `tag` of a TIDE_FRAME_WRITE, READ or ATOMIC, whose payload starts with the spans. */
union tide_access_tag {
	struct {
		uint8_t span_count;
		uint8_t kind; /* enum tide_atomic_class */
		uint8_t op;
		uint8_t datatype;
	};
	uint64_t tag;
};

/* The regions that one request touches. */
struct tide_regions {
	size_t count;
	struct tide_region *of_span[TIDE_IOV_MAX];
};

/* Gives -FI_ENOKEY if the key is taken. */
int tide_region_add(struct tide_engine *engine, struct tide_region *region);

/* No peer touches the memory once this returns. */
void tide_region_remove(struct tide_engine *engine, struct tide_region *region);

/* False unless every span lies in a region that allows all of `access`. */
bool tide_regions_resolve(struct tide_engine *engine, const struct tide_span *spans, size_t count,
			  uint64_t access, struct tide_regions *regions,
			  struct tide_buffer *memory);

static inline bool tide_regions_include(const struct tide_regions *regions,
					const struct tide_region *region)
{
	for (size_t i = 0; i < regions->count; i++) {
		if (regions->of_span[i] == region)
			return true;
	}
	return false;
}

#endif

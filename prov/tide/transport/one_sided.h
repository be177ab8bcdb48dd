/*
 * One-sided RMA, for a channel whose device can reach the peer's memory by itself. The target
 * *grants* a range of a region to the path, and the initiator may then start *accesses* within it.
 * Grants end with their path. So do unfinished accesses, which the protocol then sends as requests.
 */
#ifndef TIDE_TRANSPORT_ONE_SIDED_H
#define TIDE_TRANSPORT_ONE_SIDED_H

#include "util/buffer.h"
#include "util/list.h"

struct tide_channel;
struct tide_region;

enum tide_rights {
	TIDE_MAY_READ = 1 << 0,
	TIDE_MAY_WRITE = 1 << 1
};

/* A range of a region as the initiator names it, and what is allowed or wanted there. */
struct tide_remote_range {
	uint64_t key;
	uint64_t address;
	uint64_t size;
	uint32_t rights;
	uint32_t context; /* of a scalable endpoint */
};

static inline bool tide_remote_range_covers(const struct tide_remote_range *grant,
					    const struct tide_remote_range *wanted)
{
	return grant->key == wanted->key && grant->context == wanted->context &&
	       !(wanted->rights & ~grant->rights) &&
	       tide_range_holds(grant->address, grant->size, wanted->address, wanted->size);
}

/* The channel changes an access's state, in the order of starting, and defers its sink's task. */
enum tide_access_state {
	TIDE_ACCESS_PENDING,
	TIDE_ACCESS_DONE,
	TIDE_ACCESS_LOST /* with its path; a write may have landed, or part of it */
};

struct tide_access {
	struct tide_list member; /* for its owner's use */
	const struct tide_buffer *local;
	const void *mr_desc;
	uint32_t number; /* of a write: the target's channel keeps the latest in `landed` */
	enum tide_access_state state;
};

enum tide_access_start {
	TIDE_ACCESS_STARTED,
	TIDE_ACCESS_NO_ROOM, /* until an earlier one has ended */
	TIDE_ACCESS_UNFIT
};

struct tide_one_sided_ops {
	/* Returns the number of the peer's grant that covers the range, or -1. */
	int (*find_grant)(struct tide_channel *channel, const struct tide_remote_range *range);
	/*
	 * Accesses take effect in the order of starting, but a write may overtake a read. One that
	 * wants both rights is a write, and is done only once its bytes are in the target's memory.
	 */
	enum tide_access_start (*start)(struct tide_channel *channel, int grant,
					const struct tide_remote_range *range,
					struct tide_access *access);
	/* Lets go of a pending access and its memory, even if the path has to end for it. */
	void (*withdraw)(struct tide_channel *channel, struct tide_access *access);

	/* Grants the slice of the region around `byte`, if it can. `whole` describes the region. */
	void (*grant)(struct tide_channel *channel, const struct tide_remote_range *whole,
		      struct tide_region *region, const void *byte);
	/* Once this returns, the peer's device reaches none of our regions. */
	void (*revoke_grants)(struct tide_channel *channel);
};

#endif

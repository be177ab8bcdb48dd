/*
 * One-sided RMA on a queue pair. A grant is a type 2 window, which works on that pair alone, and a
 * note tells the peer of it. Both ends keep it in the same *slot*, which the target chooses.
 *
 * A write carries its number as immediate data. It thus uses up a receive request, but the target
 * learns exactly which writes have landed, so a failover repeats none.
 */
#ifndef TIDE_TRANSPORT_VERBS_ONE_SIDED_H
#define TIDE_TRANSPORT_VERBS_ONE_SIDED_H

#include "transport/one_sided.h"

#define TIDE_VERBS_GRANTS_MAX 256 /* to one pair; further regions are served by requests */

struct tide_verbs;

/* As a note has it. One with no rights empties the slot. */
struct tide_verbs_grant {
	struct tide_remote_range range;
	uint64_t address;
	uint32_t rkey;
	uint32_t slot;
};
_Static_assert(sizeof(struct tide_verbs_grant) == 48, "the wire format is fixed");

struct tide_verbs_granting {
	struct tide_verbs_window *windows; /* by slot */
	uint32_t slots;			   /* how many have ever been used */
	uint32_t refusals_due;
	/* Revocations whose notes wait for room. No window is bound meanwhile, so no key comes
	 * round. */
	uint32_t untold;
};

struct tide_verbs_accessing {
	struct tide_verbs_grant *grants; /* the peer's, by slot */
	uint32_t slots;
	struct tide_verbs_access *queue; /* circular, and as long as the send queue */
	uint32_t first, count;
	size_t pinned; /* bytes of those accesses */
};

/* In grant.c. A NULL region means all. */
void tide_verbs_give_grant(struct tide_channel *channel, const struct tide_remote_range *whole,
			   struct tide_region *region, const void *byte);
void tide_verbs_revoke_grants(struct tide_verbs *verbs, const struct tide_region *region);
void tide_verbs_tell_of_revocations(struct tide_verbs *verbs);

/* In access.c. */
extern const struct tide_one_sided_ops tide_verbs_one_sided;
bool tide_verbs_take_grant(struct tide_verbs *verbs, const void *note); /* false if malformed */
void tide_verbs_finish_accesses(struct tide_verbs *verbs);
void tide_verbs_lose_accesses(struct tide_verbs *verbs);

#endif

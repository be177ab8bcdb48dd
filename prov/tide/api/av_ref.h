/*
 * What notices know of the entry of an address vector that they name. All the notices about one
 * entry share one reference, which can outlive the entry. A removal therefore takes the index from
 * all of them with one store, and needs no event queue's lock.
 *
 * `refs` is the address vector's hash of references, by index. Its `refs_mutex` guards it.
 */
#ifndef TIDE_API_AV_REF_H
#define TIDE_API_AV_REF_H

#include "compat/ofi.h"
#include "util/hash.h"

struct tide_av_ref;
struct tide_worker;

/* The entry's reference, with a hold for the caller. NULL for lack of memory. */
struct tide_av_ref *tide_av_ref_get(struct tide_worker *worker, struct tide_hash *refs,
				    fi_addr_t index);

/* Drops a hold, under any lock or none. `ref` may be NULL. */
void tide_av_ref_put(struct tide_av_ref *ref);

/* FI_ADDR_NOTAVAIL once the entry has been removed. It needs no lock. */
fi_addr_t tide_av_ref_index(const struct tide_av_ref *ref);

/* Records that an epoch between an endpoint and the entry's peer ended. False without memory. */
bool tide_av_ref_note_down(struct tide_worker *worker, struct tide_av_ref *ref,
			   const struct fid *ep, uint64_t epoch);

/* Records that the entry's peer started an epoch, with any endpoint. */
void tide_av_refs_note_up(struct tide_hash *refs, fi_addr_t index);

/* Whether that epoch's peer still has the index, and has started no epoch since. */
bool tide_av_refs_still_down(const struct tide_hash *refs, fi_addr_t index, const struct fid *ep,
			     uint64_t epoch);

/* Marks the reference of an entry that is being removed, so that its notices lose their index. */
void tide_av_refs_remove(struct tide_hash *refs, fi_addr_t index);

#endif

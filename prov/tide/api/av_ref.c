#include "api/av_ref.h"

#include <stdatomic.h>

#include "proto/core/reserve.h"

struct tide_av_ref {
	struct tide_hash_node node;
	_Atomic(fi_addr_t) index;
	atomic_size_t holds;	/* one for each unread notice, and one for the entry */
	struct tide_list ended; /* the epochs that have ended since the peer last started one */
};

/* An epoch that has ended. An endpoint never reuses a number, so the pair identifies it. */
struct ended_epoch {
	struct tide_list member;
	const struct fid *ep; /* only compared, since it may have closed */
	uint64_t number;
};

static uint64_t hash_of(fi_addr_t index)
{
	return tide_hash_mix(index, 0);
}

static struct tide_av_ref *find(const struct tide_hash *refs, fi_addr_t index)
{
	tide_hash_each(struct tide_av_ref, ref, refs, hash_of(index), node) {
		if (tide_av_ref_index(ref) == index)
			return ref;
	}
	return NULL;
}

struct tide_av_ref *tide_av_ref_get(struct tide_worker *worker, struct tide_hash *refs,
				    fi_addr_t index)
{
	struct tide_av_ref *ref = find(refs, index);

	if (!ref) {
		ref = tide_reserve_alloc(worker, sizeof(*ref));
		if (!ref)
			return NULL;
		atomic_init(&ref->index, index);
		atomic_init(&ref->holds, 1);
		tide_list_init(&ref->ended);
		tide_hash_insert(refs, &ref->node, hash_of(index));
	}
	atomic_fetch_add(&ref->holds, 1);
	return ref;
}

void tide_av_ref_put(struct tide_av_ref *ref)
{
	if (ref && atomic_fetch_sub(&ref->holds, 1) == 1)
		free(ref);
}

fi_addr_t tide_av_ref_index(const struct tide_av_ref *ref)
{
	return atomic_load(&ref->index);
}

bool tide_av_ref_note_down(struct tide_worker *worker, struct tide_av_ref *ref,
			   const struct fid *ep, uint64_t epoch)
{
	struct ended_epoch *ended = tide_reserve_alloc(worker, sizeof(*ended));

	if (!ended)
		return false;
	*ended = (struct ended_epoch){.ep = ep, .number = epoch};
	tide_list_append(&ref->ended, &ended->member);
	return true;
}

static void forget_ended(struct tide_av_ref *ref)
{
	tide_list_each(struct ended_epoch, ended, &ref->ended, member)
		free(ended);
	tide_list_init(&ref->ended);
}

void tide_av_refs_note_up(struct tide_hash *refs, fi_addr_t index)
{
	struct tide_av_ref *ref = find(refs, index);

	if (ref)
		forget_ended(ref);
}

bool tide_av_refs_still_down(const struct tide_hash *refs, fi_addr_t index, const struct fid *ep,
			     uint64_t epoch)
{
	struct tide_av_ref *ref = find(refs, index);

	if (!ref)
		return false;
	tide_list_each(struct ended_epoch, ended, &ref->ended, member) {
		if (ended->ep == ep && ended->number == epoch)
			return true;
	}
	return false;
}

void tide_av_refs_remove(struct tide_hash *refs, fi_addr_t index)
{
	struct tide_av_ref *ref = find(refs, index);

	if (!ref)
		return;
	tide_hash_remove(refs, &ref->node);
	forget_ended(ref);
	atomic_store(&ref->index, FI_ADDR_NOTAVAIL);
	tide_av_ref_put(ref);
}

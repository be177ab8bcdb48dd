/* The target's side of one-sided RMA: windows on its regions. */
#include "transport/verbs/batch.h"

/* A grant that fails has cost some system calls, so this many wishes are then ignored. */
#define REFUSALS_AFTER_FAILURE 256

struct tide_verbs_window {
	struct ibv_mw *mw; /* NULL in a free slot */
	struct tide_pin *pin;
	const struct tide_region *region;
	struct tide_remote_range range;
	uint32_t bind_request;
	bool untold; /* it is revoked, and the note that says so has yet to be posted */
};

/* Returns a free slot; NULL if there is none, or if the range has one already. */
static struct tide_verbs_window *slot_for(struct tide_verbs_granting *granting,
					  const struct tide_remote_range *range)
{
	struct tide_verbs_window *vacant = NULL, *windows = granting->windows;

	for (uint32_t slot = 0; slot < granting->slots; slot++) {
		if (windows[slot].mw && tide_remote_range_covers(&windows[slot].range, range))
			return NULL;
		if (!windows[slot].mw && !vacant)
			vacant = &windows[slot];
	}
	if (vacant || granting->slots == TIDE_VERBS_GRANTS_MAX)
		return vacant;
	windows = reallocarray(windows, granting->slots + 1, sizeof(*windows));
	if (!windows)
		return NULL;
	granting->windows = windows;
	windows[granting->slots] = (struct tide_verbs_window){.mw = NULL};
	return &windows[granting->slots++];
}

static bool open_window(struct tide_verbs *verbs, struct tide_verbs_window *window,
			struct tide_region *region, struct iovec slice)
{
	window->pin = tide_pin_get_slice(&verbs->device->pins, region, slice);
	if (!window->pin)
		return false;
	window->mw = ibv_alloc_mw(verbs->device->pd, IBV_MW_TYPE_2);
	if (!window->mw) {
		tide_verbs_unpin(verbs, window->pin);
		return false;
	}
	window->region = region;
	atomic_store(&region->granted, true);
	return true;
}

static bool has_room_for_note(struct tide_batch *batch, size_t requests)
{
	return tide_batch_make_room(batch, requests) &&
	       tide_batch_can_copy(batch, tide_verbs_note_size(TIDE_NOTE_GRANT));
}

static unsigned access_flags(uint32_t rights)
{
	return (rights & TIDE_MAY_READ ? IBV_ACCESS_REMOTE_READ : 0U) |
	       (rights & TIDE_MAY_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0U);
}

void tide_verbs_give_grant(struct tide_channel *channel, const struct tide_remote_range *whole,
			   struct tide_region *region, const void *byte)
{
	struct tide_verbs *verbs = tide_verbs_under(channel);
	struct tide_verbs_granting *granting = &verbs->granting;
	struct iovec slice = tide_region_slice(region, byte);
	struct tide_verbs_grant grant = {.range = *whole, .address = (uintptr_t) slice.iov_base};
	struct tide_verbs_window *window;
	struct tide_batch batch;

	if (granting->refusals_due) {
		granting->refusals_due--;
		return;
	}
	if (granting->untold || atomic_load(&region->unpinnable) ||
	    slice.iov_len > verbs->device->access_max)
		return;
	grant.range.address += grant.address - (uintptr_t) region->base;
	grant.range.size = slice.iov_len;
	window = slot_for(granting, &grant.range);
	tide_batch_begin(&batch, verbs);
	if (!window || !has_room_for_note(&batch, 2))
		return;
	if (!open_window(verbs, window, region, slice)) {
		granting->refusals_due = REFUSALS_AFTER_FAILURE;
		return;
	}
	grant.slot = (uint32_t) (window - granting->windows);
	grant.rkey = tide_batch_add_bind(&batch, window->mw, window->pin, slice,
					 access_flags(whole->rights));
	window->range = grant.range;
	window->bind_request = verbs->out.posted;
	tide_batch_add_note(&batch, TIDE_NOTE_GRANT, &(union tide_verbs_note){.grant = grant});
	batch.awaited = true;
	tide_batch_post(&batch);
}

/* A peer that uses a grant before it hears this only fails the pair. */
void tide_verbs_tell_of_revocations(struct tide_verbs *verbs)
{
	struct tide_verbs_granting *granting = &verbs->granting;
	struct tide_batch batch;

	tide_batch_begin(&batch, verbs);
	for (uint32_t slot = 0; slot < granting->slots; slot++) {
		if (!granting->windows[slot].untold)
			continue;
		if (!has_room_for_note(&batch, 1))
			break;
		tide_batch_add_note(&batch, TIDE_NOTE_GRANT,
				    &(union tide_verbs_note){.grant.slot = slot});
		granting->windows[slot].untold = false;
		granting->untold--;
	}
	tide_batch_post(&batch);
}

static bool is_binding(const struct tide_verbs *verbs, const struct tide_verbs_window *window)
{
	const struct tide_verbs_sending *out = &verbs->out;

	return !verbs->failed && out->posted - window->bind_request < out->posted - out->finished;
}

/* Destroying a window takes effect at once, whereas an invalidation would wait in the send queue.
 */
void tide_verbs_revoke_grants(struct tide_verbs *verbs, const struct tide_region *region)
{
	for (uint32_t slot = 0; slot < verbs->granting.slots; slot++) {
		struct tide_verbs_window *window = &verbs->granting.windows[slot];
		int error;

		if (!window->mw || (region && window->region != region))
			continue;
		while (is_binding(verbs, window)) {
			if (!tide_verbs_reap(verbs))
				tide_verbs_fail(verbs, NULL);
		}
		if (!window->mw) /* the pair has halted, which revokes them all */
			return;
		error = ibv_dealloc_mw(window->mw);
		window->mw = NULL;
		if (error)
			tide_verbs_fail(verbs, "the device does not let go of a window");
		tide_verbs_unpin(verbs, window->pin);
		window->untold = true;
		verbs->granting.untold++;
		tide_verbs_tell_of_revocations(verbs);
	}
}

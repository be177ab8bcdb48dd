/* The initiator's side of one-sided RMA: each access is one work request, or two. */
#include <endian.h>

#include "transport/verbs/batch.h"

/* Up to this size the bytes go inline or through the ring, and need no registration. */
#define COPIED_MAX TIDE_VERBS_SEND_MAX

/* Most writes let the target sleep, but it has to post their receive requests again. */
#define WRITES_PER_WAKE_UP 8

struct tide_verbs_access {
	struct tide_access *owner;		  /* NULL once it has been withdrawn */
	struct tide_pin *pins[TIDE_BUFFER_PARTS]; /* none if its bytes are copied */
	const uint8_t *copy;			  /* where a short read arrives in the ring */
	uint32_t size;
	uint32_t request;
};

static struct tide_verbs_access *access_at(const struct tide_verbs *verbs, uint32_t index)
{
	return &verbs->accessing
			.queue[(verbs->accessing.first + index) % verbs->device->send_depth];
}

static bool make_slot(struct tide_verbs *verbs, uint32_t slot)
{
	struct tide_verbs_accessing *accessing = &verbs->accessing;
	struct tide_verbs_grant *grants;

	if (slot < accessing->slots)
		return true;
	if (!accessing->queue)
		accessing->queue = calloc(verbs->device->send_depth, sizeof(*accessing->queue));
	grants = accessing->queue ? reallocarray(accessing->grants, slot + 1, sizeof(*grants))
				  : NULL;
	if (!grants)
		return false;
	memset(grants + accessing->slots, 0, (slot + 1 - accessing->slots) * sizeof(*grants));
	accessing->grants = grants;
	accessing->slots = slot + 1;
	return true;
}

/* Without the memory for it, a grant is not used. */
bool tide_verbs_take_grant(struct tide_verbs *verbs, const void *note)
{
	struct tide_verbs_grant grant;

	memcpy(&grant, note, sizeof(grant));
	if (grant.slot >= TIDE_VERBS_GRANTS_MAX)
		return false;
	if (make_slot(verbs, grant.slot))
		verbs->accessing.grants[grant.slot] = grant;
	return true;
}

static int find_grant(struct tide_channel *channel, const struct tide_remote_range *range)
{
	const struct tide_verbs_accessing *accessing = &tide_verbs_under(channel)->accessing;

	for (uint32_t slot = 0; slot < accessing->slots; slot++) {
		if (tide_remote_range_covers(&accessing->grants[slot].range, range))
			return (int) slot;
	}
	return -1;
}

static enum tide_access_start add_copied(struct tide_batch *batch, enum ibv_wr_opcode opcode,
					 struct tide_verbs_access *access)
{
	const struct tide_verbs_sending *out = &batch->verbs->out;
	const struct tide_buffer *local = access->owner->local;
	uint8_t *copy;

	if (opcode != IBV_WR_RDMA_READ && local->count == 1 && access->size <= out->inline_max) {
		tide_batch_add_copy(batch, opcode, local->parts->iov_base, access->size);
		return TIDE_ACCESS_STARTED;
	}
	copy = tide_batch_claim(batch, access->size);
	if (!copy)
		return out->ring ? TIDE_ACCESS_NO_ROOM : TIDE_ACCESS_UNFIT;
	if (opcode == IBV_WR_RDMA_READ)
		access->copy = copy;
	else
		tide_buffer_read(local, 0, copy, access->size);
	tide_batch_add(batch, opcode,
		       (struct ibv_sge){(uintptr_t) copy, access->size, out->ring->mr->lkey});
	return TIDE_ACCESS_STARTED;
}

static void unpin(struct tide_verbs *verbs, const struct tide_verbs_access *access)
{
	for (size_t i = 0; i < TIDE_BUFFER_PARTS && access->pins[i]; i++)
		tide_verbs_unpin(verbs, access->pins[i]);
}

/* `parts` must last until the batch is posted. */
static enum tide_access_start add_pinned(struct tide_batch *batch, enum ibv_wr_opcode opcode,
					 struct tide_verbs_access *access, struct ibv_sge *parts)
{
	struct tide_verbs *verbs = batch->verbs;
	struct ibv_send_wr *request;
	struct tide_buffer local;

	tide_buffer_slice(access->owner->local, 0, access->size, &local); /* with no empty part */
	if (local.count > verbs->device->parts_max)
		return TIDE_ACCESS_UNFIT;
	if (verbs->accessing.pinned > verbs->device->access_max)
		return TIDE_ACCESS_NO_ROOM;
	for (size_t i = 0; i < local.count; i++) {
		struct iovec part = local.parts[i];

		/* A request makes do with less, so a failure here is no news for the user. */
		access->pins[i] = tide_pin_get(&verbs->device->pins, part.iov_base, part.iov_len,
					       access->owner->mr_desc);
		if (!access->pins[i]) {
			unpin(verbs, access);
			return TIDE_ACCESS_UNFIT;
		}
		parts[i] = (struct ibv_sge){(uintptr_t) part.iov_base, (uint32_t) part.iov_len,
					    tide_pin_mr(access->pins[i])->lkey};
	}
	verbs->accessing.pinned += access->size;
	request = tide_batch_add(batch, opcode, (struct ibv_sge){0});
	request->sg_list = parts;
	request->num_sge = (int) local.count;
	tide_batch_expose(batch);
	return TIDE_ACCESS_STARTED;
}

/* Whether the ring has room for a write's copy, if it needs one, and then for one more byte. */
static bool can_read_back(const struct tide_batch *batch, size_t size)
{
	size_t copied = size <= COPIED_MAX ? tide_round_up(size, TIDE_CACHE_LINE) : 0;

	return tide_batch_can_claim(batch, copied + 1);
}

/*
 * A device may acknowledge a write that is still on its way to memory, but it answers a later read
 * only once that is there. An empty read need not go to memory, so this takes the last byte.
 */
static void add_read_back(struct tide_batch *batch, const struct ibv_send_wr *write, size_t size)
{
	uint8_t *byte = tide_batch_claim(batch, 1);
	struct ibv_send_wr *read;

	assert(byte);
	read = tide_batch_add(
		batch, IBV_WR_RDMA_READ,
		(struct ibv_sge){(uintptr_t) byte, 1, batch->verbs->out.ring->mr->lkey});
	read->wr.rdma = write->wr.rdma;
	read->wr.rdma.remote_addr += size - 1;
}

static enum tide_access_start start(struct tide_channel *channel, int slot,
				    const struct tide_remote_range *range,
				    struct tide_access *owner)
{
	struct tide_verbs *verbs = tide_verbs_under(channel);
	const struct tide_verbs_grant *grant = &verbs->accessing.grants[slot];
	struct tide_verbs_access access = {.owner = owner, .size = (uint32_t) range->size};
	enum ibv_wr_opcode opcode =
		range->rights == TIDE_MAY_READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE_WITH_IMM;
	bool reads_back = range->rights == (TIDE_MAY_READ | TIDE_MAY_WRITE);
	struct ibv_sge parts[TIDE_BUFFER_PARTS];
	enum tide_access_start outcome;
	struct tide_batch batch;

	if (range->size > verbs->device->access_max)
		return TIDE_ACCESS_UNFIT;
	tide_batch_begin(&batch, verbs);
	if (!tide_batch_make_room(&batch, reads_back ? 2 : 1))
		return TIDE_ACCESS_NO_ROOM;
	if (reads_back && !can_read_back(&batch, range->size))
		return verbs->out.ring ? TIDE_ACCESS_NO_ROOM : TIDE_ACCESS_UNFIT;
	outcome = range->size <= COPIED_MAX ? add_copied(&batch, opcode, &access)
					    : add_pinned(&batch, opcode, &access, parts);
	if (outcome != TIDE_ACCESS_STARTED)
		return outcome;
	batch.requests->wr.rdma.remote_addr =
		grant->address + (range->address - grant->range.address);
	batch.requests->wr.rdma.rkey = grant->rkey;
	batch.requests->imm_data = htobe32(owner->number);
	if (opcode != IBV_WR_RDMA_READ && !(owner->number % WRITES_PER_WAKE_UP))
		batch.requests->send_flags |= IBV_SEND_SOLICITED;
	if (reads_back)
		add_read_back(&batch, batch.requests, range->size);
	batch.awaited = true;
	access.request = verbs->out.posted;
	*access_at(verbs, verbs->accessing.count++) = access;
	tide_batch_post(&batch);
	return TIDE_ACCESS_STARTED;
}

static void end_first(struct tide_verbs *verbs, enum tide_access_state state)
{
	struct tide_verbs_accessing *accessing = &verbs->accessing;
	const struct tide_verbs_access *access = access_at(verbs, 0);
	struct tide_channel *channel = &verbs->carrier.stream->channel;

	unpin(verbs, access);
	if (access->pins[0])
		accessing->pinned -= access->size;
	if (access->owner && access->copy && state == TIDE_ACCESS_DONE)
		tide_buffer_write(access->owner->local, 0, access->copy, access->size);
	if (access->owner)
		access->owner->state = state;
	accessing->first = (accessing->first + 1) % verbs->device->send_depth;
	accessing->count--;
	/* The task may be running, and nothing else would wake a sleeper for its next turn. */
	tide_progress_defer(channel->progress, &channel->sink->task);
	channel->progress->busy = true;
}

void tide_verbs_finish_accesses(struct tide_verbs *verbs)
{
	while (verbs->accessing.count &&
	       tide_verbs_has_finished(verbs, access_at(verbs, 0)->request))
		end_first(verbs, TIDE_ACCESS_DONE);
}

void tide_verbs_lose_accesses(struct tide_verbs *verbs)
{
	while (verbs->accessing.count)
		end_first(verbs, TIDE_ACCESS_LOST);
}

static void withdraw(struct tide_channel *channel, struct tide_access *owner)
{
	struct tide_verbs *verbs = tide_verbs_under(channel);

	tide_verbs_reap(verbs);
	for (uint32_t i = 0; i < verbs->accessing.count; i++) {
		struct tide_verbs_access *access = access_at(verbs, i);

		if (access->owner != owner)
			continue;
		access->owner = NULL;
		if (access->pins[0])
			tide_verbs_fail(verbs, NULL);
		return;
	}
}

static void revoke_grants(struct tide_channel *channel)
{
	tide_verbs_revoke_grants(tide_verbs_under(channel), NULL);
}

const struct tide_one_sided_ops tide_verbs_one_sided = {
	.find_grant = find_grant,
	.start = start,
	.withdraw = withdraw,
	.grant = tide_verbs_give_grant,
	.revoke_grants = revoke_grants,
};

/* The send queue: batches of work requests, their completions, and the stream's bytes. */
#include <endian.h>
#include <sched.h>

#include "transport/verbs/batch.h"

/* One work request in this fraction of the queue asks for a completion. */
#define SIGNALS_PER_DEPTH 4

/* A piece of the stream takes at most this many work requests: an export's bind and its send. */
#define PIECE_REQUESTS 2

/* Sends that asked for no completion are looked at this much later, in case they failed. */
#define PROBE_MS 256

/* A device that works flushes a halted pair in far less. */
#define FLUSH_MS 100

/* A request's identifier says how much is finished and freed once it has completed. */
struct ibv_send_wr *tide_batch_add(struct tide_batch *batch, enum ibv_wr_opcode opcode,
				   struct ibv_sge part)
{
	struct tide_verbs_sending *out = &batch->verbs->out;
	struct ibv_send_wr *request = &batch->requests[batch->count];

	assert(batch->count < TIDE_VERBS_BATCH);
	batch->parts[batch->count] = part;
	*request = (struct ibv_send_wr){
		.wr_id = (uint64_t) out->ring_filled << 32 | ++out->posted,
		.next = request + 1,
		.sg_list = &batch->parts[batch->count++],
		.num_sge = part.length ? 1 : 0,
		.opcode = opcode,
	};
	if (opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM)
		request->send_flags = IBV_SEND_SOLICITED;
	return request;
}

static void check_on_sends(struct tide_timer *timer)
{
	tide_verbs_all_sent(tide_container(timer, struct tide_verbs, timer));
}

/* The part of the send queue that is not kept for reads. */
static uint32_t send_share(const struct tide_verbs *verbs)
{
	return verbs->device->send_depth - verbs->device->read_depth;
}

void tide_batch_post(struct tide_batch *batch)
{
	struct tide_verbs *verbs = batch->verbs;
	struct tide_verbs_sending *out = &verbs->out;
	struct ibv_send_wr *last, *refused;

	if (!batch->count || verbs->failed) {
		tide_batch_begin(batch, verbs);
		return;
	}
	assert(out->posted - out->finished <= verbs->device->send_depth);
	last = &batch->requests[batch->count - 1];
	last->next = NULL;
	if (batch->awaited ||
	    out->posted - out->signalled >= send_share(verbs) / SIGNALS_PER_DEPTH) {
		last->send_flags |= IBV_SEND_SIGNALED;
		out->signalled = out->posted;
		if (!tide_list_linked(&verbs->awaiting))
			tide_list_append(&verbs->iface->awaiting, &verbs->awaiting);
	}
	/* Rounded, so that one wake-up serves all pairs. */
	if (verbs->timer.when == TIDE_NEVER)
		tide_verbs_set_timer(
			verbs,
			tide_round_up(tide_progress_now(tide_verbs_progress(verbs)) + 1, PROBE_MS),
			check_on_sends);
	if (ibv_post_send(verbs->qp, batch->requests, &refused))
		tide_verbs_fail(verbs, "the device refused a work request");
	tide_batch_begin(batch, verbs);
}

/* Reads that have finished, and wait for the stream, take no place in the queue. */
static bool has_room(const struct tide_verbs *verbs, size_t requests)
{
	const struct tide_verbs_sending *out = &verbs->out;

	return out->posted - out->finished - out->unfinished_reads + requests < send_share(verbs);
}

bool tide_batch_make_room(struct tide_batch *batch, size_t requests)
{
	if (batch->count + requests > TIDE_VERBS_BATCH)
		tide_batch_post(batch);
	return !batch->verbs->failed && has_room(batch->verbs, requests);
}

static void note_finished(struct tide_verbs *verbs, const struct ibv_wc *completion)
{
	struct tide_verbs_sending *out = &verbs->out;

	out->finished = (uint32_t) completion->wr_id;
	out->ring_freed = (uint32_t) (completion->wr_id >> 32);
	if (out->unfinished_reads)
		tide_verbs_count_finished_read(verbs);
	if (verbs->accessing.count)
		tide_verbs_finish_accesses(verbs);
	if (out->ring && out->ring_freed == out->ring_filled) {
		tide_verbs_return_ring(verbs->device, out->ring);
		out->ring = NULL;
	}
	if (out->finished == out->signalled)
		tide_list_remove(&verbs->awaiting);
}

/* Returns what ibv_poll_cq did. *status is that of the first request that has failed, if any. */
static int poll_queue(struct tide_verbs *verbs, enum ibv_wc_status *status)
{
	struct ibv_wc completions[TIDE_VERBS_BATCH];
	int count = ibv_poll_cq(verbs->out.cq, TIDE_VERBS_BATCH, completions);

	*status = IBV_WC_SUCCESS;
	for (int i = 0; i < count; i++) {
		if ((uint32_t) completions[i].wr_id == verbs->out.last_exposing)
			verbs->out.exposing = false;
		if (completions[i].status == IBV_WC_SUCCESS)
			note_finished(verbs, &completions[i]);
		else if (*status == IBV_WC_SUCCESS)
			*status = completions[i].status;
	}
	return count;
}

bool tide_verbs_reap(struct tide_verbs *verbs)
{
	enum ibv_wc_status status = IBV_WC_SUCCESS;
	int count = verbs->failed ? 0 : poll_queue(verbs, &status);

	if (count < 0)
		tide_verbs_fail(verbs, "the completion queue has failed");
	else if (status != IBV_WC_SUCCESS) /* a key that no longer works has been revoked */
		tide_verbs_fail(verbs,
				status == IBV_WC_REM_ACCESS_ERR ? NULL : ibv_wc_status_str(status));
	else if (count && verbs->granting.untold)
		tide_verbs_tell_of_revocations(verbs);
	return count;
}

void tide_verbs_await_flush(struct tide_verbs *verbs)
{
	uint64_t deadline = tide_now_ms() + FLUSH_MS;
	enum ibv_wc_status status;

	while (verbs->out.exposing && !verbs->device->broken && tide_now_ms() < deadline) {
		if (poll_queue(verbs, &status) <= 0)
			sched_yield();
	}
}

/* A *probe* is an empty send that asks for a completion, and so confirms all before it. */
bool tide_verbs_all_sent(struct tide_verbs *verbs)
{
	struct tide_verbs_sending *out = &verbs->out;
	struct tide_batch batch;

	tide_verbs_reap(verbs);
	if (out->finished == out->posted || verbs->failed)
		return !verbs->failed && tide_list_empty(&out->exports);
	if (out->finished == out->signalled) {
		tide_batch_begin(&batch, verbs);
		tide_batch_add(&batch, IBV_WR_SEND, (struct ibv_sge){0});
		batch.awaited = true;
		tide_batch_post(&batch);
	} else if (verbs->timer.when == TIDE_NEVER) {
		tide_verbs_set_timer(verbs,
				     tide_progress_now(tide_verbs_progress(verbs)) + PROBE_MS,
				     check_on_sends);
	}
	return false;
}

static size_t room_before_wrap(const struct tide_verbs_sending *out)
{
	return TIDE_VERBS_RING_SIZE - out->ring_filled % TIDE_VERBS_RING_SIZE;
}

/* How much of the ring a claim takes, with the end that it skips. 0 if that is not free. */
static size_t claim_size(struct tide_verbs *verbs, size_t size)
{
	struct tide_verbs_sending *out = &verbs->out;
	size_t taken = tide_round_up(size, TIDE_CACHE_LINE);

	if (!out->ring)
		out->ring = tide_verbs_take_ring(verbs->device);
	if (taken > room_before_wrap(out))
		taken += room_before_wrap(out);
	return out->ring && taken <= TIDE_VERBS_RING_SIZE - (out->ring_filled - out->ring_freed)
		       ? taken
		       : 0;
}

uint8_t *tide_batch_claim(struct tide_batch *batch, size_t size)
{
	struct tide_verbs_sending *out = &batch->verbs->out;
	size_t taken = claim_size(batch->verbs, size);

	if (!taken)
		return NULL;
	out->ring_filled += (uint32_t) taken;
	batch->awaited = true;
	return out->ring->bytes +
	       (out->ring_filled - tide_round_up(size, TIDE_CACHE_LINE)) % TIDE_VERBS_RING_SIZE;
}

bool tide_batch_can_claim(const struct tide_batch *batch, size_t size)
{
	return claim_size(batch->verbs, size);
}

bool tide_batch_can_copy(const struct tide_batch *batch, size_t size)
{
	return size <= batch->verbs->out.inline_max || tide_batch_can_claim(batch, size);
}

struct ibv_send_wr *tide_batch_add_copy(struct tide_batch *batch, enum ibv_wr_opcode opcode,
					const void *bytes, size_t size)
{
	struct tide_verbs_sending *out = &batch->verbs->out;
	struct ibv_sge part = {(uintptr_t) bytes, (uint32_t) size, 0};
	struct ibv_send_wr *request;

	if (size > out->inline_max) {
		uint8_t *copy = tide_batch_claim(batch, size);

		assert(copy);
		part.addr = (uintptr_t) memcpy(copy, bytes, size);
		part.lkey = out->ring->mr->lkey;
		return tide_batch_add(batch, opcode, part);
	}
	request = tide_batch_add(batch, opcode, part);
	request->send_flags |= IBV_SEND_INLINE;
	return request;
}

void tide_batch_add_note(struct tide_batch *batch, enum tide_verbs_note_kind kind,
			 const union tide_verbs_note *note)
{
	size_t size = tide_verbs_note_size(kind);

	tide_batch_add_copy(batch, IBV_WR_SEND_WITH_IMM,
			    memcpy(&batch->notes[batch->count], note, size), size)
		->imm_data = htobe32(kind);
}

uint32_t tide_batch_add_bind(struct tide_batch *batch, struct ibv_mw *mw,
			     const struct tide_pin *pin, struct iovec range, unsigned access)
{
	struct ibv_send_wr *request = tide_batch_add(batch, IBV_WR_BIND_MW, (struct ibv_sge){0});

	request->bind_mw.mw = mw;
	/* A new window may have the index of a revoked one, whose key the peer may yet use. */
	do
		request->bind_mw.rkey =
			(mw->rkey & ~(uint32_t) UINT8_MAX) | ++batch->verbs->out.key_byte;
	while (request->bind_mw.rkey == mw->rkey);
	request->bind_mw.bind_info = (struct ibv_mw_bind_info){.mr = tide_pin_mr(pin),
							       .addr = (uintptr_t) range.iov_base,
							       .length = range.iov_len,
							       .mw_access_flags = access};
	return request->bind_mw.rkey;
}

static void make_invalidating(struct tide_verbs_sending *out, struct ibv_send_wr *send)
{
	send->opcode = IBV_WR_SEND_WITH_INV;
	send->invalidate_rkey = out->spent_keys[--out->spent_count];
}

/* Invalidates all but `left` of the spent keys with empty sends, as far as there is room. */
static void add_invalidations(struct tide_batch *batch, size_t left)
{
	struct tide_verbs_sending *out = &batch->verbs->out;

	while (out->spent_count > left && tide_batch_make_room(batch, 1))
		make_invalidating(out, tide_batch_add(batch, IBV_WR_SEND, (struct ibv_sge){0}));
}

/* Returns how many of the bytes one send has taken; none while there is no room. */
static size_t add_send(struct tide_batch *batch, const void *bytes, size_t size)
{
	struct tide_verbs_sending *out = &batch->verbs->out;
	struct ibv_send_wr *send;

	size = tide_min(size, TIDE_VERBS_SEND_MAX);
	/* With no ring to be had, bytes go inline: a stopped peer may be holding them all. */
	if (!tide_batch_can_copy(batch, size))
		size = out->ring ? 0 : out->inline_max;
	if (!size)
		return 0;
	send = tide_batch_add_copy(batch, IBV_WR_SEND, bytes, size);
	if (out->spent_count)
		make_invalidating(out, send);
	return size;
}

/*
 * Every frame acknowledges input, after which the peer may destroy its windows. So no byte goes
 * before the spent keys have, and the last of them rides on a plain send.
 */
static size_t add_piece(struct tide_batch *batch, const struct tide_segment *segment, size_t offset)
{
	bool may_export = segment->header || segment->zcopy, refused = true;
	size_t taken = 0;

	add_invalidations(batch, may_export ? 0 : 1);
	if (!tide_batch_make_room(batch, PIECE_REQUESTS))
		return 0;
	if (may_export)
		taken = tide_batch_add_export(batch, segment, offset, &refused);
	return refused ? add_send(batch, segment->bytes + offset, segment->size - offset) : taken;
}

/* A failure is reported by tide_verbs_fail, which knows whether the path has ended. */
ssize_t tide_verbs_write(struct tide_carrier *carrier, const struct tide_segment *segment,
			 size_t offset, bool more_to_come)
{
	struct tide_verbs *verbs = tide_verbs_of(carrier);
	size_t written = 0, taken = 1;
	struct tide_batch batch;

	(void) more_to_come;
	if (!has_room(verbs, PIECE_REQUESTS) || verbs->out.ring)
		tide_verbs_reap(verbs);
	tide_batch_begin(&batch, verbs);
	while (segment && taken) {
		if (offset >= segment->size) {
			offset -= segment->size;
			segment = segment->next;
		} else {
			taken = add_piece(&batch, segment, offset);
			offset += taken;
			written += taken;
		}
	}
	tide_batch_post(&batch);
	return (ssize_t) written;
}

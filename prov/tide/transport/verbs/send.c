/* The send queue: the stream's bytes, the rkey descriptors of exports, and our RDMA reads. */
#include "transport/verbs/qp.h"

/* Below this, copying costs less than registering at both ends. */
#define EXPORT_MIN (32 * TIDE_KIB)

/* One work request in this fraction of the queue asks for a completion. */
#define SIGNALS_PER_DEPTH 4

/* A piece of the stream takes at most this many work requests: an export's bind and its send. */
#define PIECE_REQUESTS 2

/* The stream's bytes leave this many work requests free: one for a read, and one for a probe. */
#define RESERVED_REQUESTS 2

/* Sends that asked for no completion are looked at this much later, in case they failed. */
#define PROBE_MS 256

struct export
{
	struct tide_list member;
	struct ibv_mr *mr;
	struct ibv_mw *mw;
	uint64_t end; /* in the stream */
};

struct batch {
	struct tide_verbs *verbs;
	size_t count;
	bool awaited; /* the last request must complete, so that its room comes back */
	struct ibv_send_wr requests[TIDE_VERBS_BATCH];
	struct ibv_sge parts[TIDE_VERBS_BATCH];
	struct tide_rkey_desc rkey_descs[TIDE_VERBS_BATCH];
};

static void begin(struct batch *batch, struct tide_verbs *verbs)
{
	batch->verbs = verbs;
	batch->count = 0;
	batch->awaited = false;
}

/* A request's identifier says how much is finished and freed once it has completed. */
static struct ibv_send_wr *add(struct batch *batch, enum ibv_wr_opcode opcode, struct ibv_sge part)
{
	struct tide_verbs_sending *out = &batch->verbs->out;
	struct ibv_send_wr *request = &batch->requests[batch->count];

	batch->parts[batch->count] = part;
	*request = (struct ibv_send_wr){
		.wr_id = (uint64_t) out->ring_filled << 32 | ++out->posted,
		.next = request + 1,
		.sg_list = &batch->parts[batch->count++],
		.num_sge = part.length ? 1 : 0,
		.opcode = opcode,
	};
	return request;
}

static void check_on_sends(struct tide_timer *timer)
{
	tide_verbs_all_sent(tide_container(timer, struct tide_verbs, timer));
}

static void post(struct batch *batch)
{
	struct tide_verbs *verbs = batch->verbs;
	struct tide_verbs_sending *out = &verbs->out;
	struct ibv_send_wr *last = &batch->requests[batch->count - 1], *refused;

	assert(batch->count && out->posted - out->finished <= verbs->device->send_depth);
	last->next = NULL;
	if (batch->awaited ||
	    out->posted - out->signalled >= verbs->device->send_depth / SIGNALS_PER_DEPTH) {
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
}

static void note_finished(struct tide_verbs *verbs, const struct ibv_wc *completion)
{
	struct tide_verbs_sending *out = &verbs->out;

	out->finished = (uint32_t) completion->wr_id;
	out->ring_freed = (uint32_t) (completion->wr_id >> 32);
	if (out->ring && out->ring_freed == out->ring_filled) {
		tide_verbs_return_ring(verbs->device, out->ring);
		out->ring = NULL;
	}
	if (out->finished == out->signalled)
		tide_list_remove(&verbs->awaiting);
	if (completion->opcode == IBV_WC_RDMA_READ) {
		verbs->in.rdma_read.complete = true;
		tide_verbs_note_readable(verbs);
	}
}

bool tide_verbs_reap(struct tide_verbs *verbs)
{
	struct ibv_wc completions[TIDE_VERBS_BATCH];
	int count = verbs->failed ? 0 : ibv_poll_cq(verbs->out.cq, TIDE_VERBS_BATCH, completions);

	if (count < 0)
		tide_verbs_fail(verbs, "the completion queue has failed");
	for (int i = 0; i < count && !verbs->failed; i++) {
		enum ibv_wc_status status = completions[i].status;

		if (status == IBV_WC_SUCCESS)
			note_finished(verbs, &completions[i]);
		else /* a key that no longer works has been revoked by the peer */
			tide_verbs_fail(verbs, status == IBV_WC_REM_ACCESS_ERR
						       ? NULL
						       : ibv_wc_status_str(status));
	}
	return count;
}

/* A *probe* is an empty send that asks for a completion, and so confirms all before it. */
bool tide_verbs_all_sent(struct tide_verbs *verbs)
{
	struct tide_verbs_sending *out = &verbs->out;
	struct batch batch;

	tide_verbs_reap(verbs);
	if (out->finished == out->posted || verbs->failed)
		return !verbs->failed && tide_list_empty(&out->exports);
	if (out->finished == out->signalled) {
		begin(&batch, verbs);
		add(&batch, IBV_WR_SEND, (struct ibv_sge){0});
		batch.awaited = true;
		post(&batch);
	} else if (verbs->timer.when == TIDE_NEVER) {
		tide_verbs_set_timer(verbs,
				     tide_progress_now(tide_verbs_progress(verbs)) + PROBE_MS,
				     check_on_sends);
	}
	return false;
}

void tide_verbs_post_read(struct tide_verbs *verbs, const struct ibv_sge *to,
			  const struct tide_rkey_desc *from)
{
	struct ibv_send_wr *request;
	struct batch batch;

	begin(&batch, verbs);
	request = add(&batch, IBV_WR_RDMA_READ, *to);
	request->wr.rdma.remote_addr = from->address;
	request->wr.rdma.rkey = from->key;
	batch.awaited = true;
	post(&batch);
}

/* The contiguous room. Sends start on cache lines, so any room holds an rkey descriptor. */
static size_t ring_room(struct tide_verbs *verbs)
{
	struct tide_verbs_sending *out = &verbs->out;

	if (!out->ring)
		out->ring = tide_verbs_take_ring(verbs->device);
	if (!out->ring)
		return 0;
	return tide_min(TIDE_VERBS_RING_SIZE - (out->ring_filled - out->ring_freed),
			TIDE_VERBS_RING_SIZE - out->ring_filled % TIDE_VERBS_RING_SIZE);
}

/* Returns how many of the bytes one send has taken; none while there is no room. */
static size_t add_send(struct batch *batch, enum ibv_wr_opcode opcode, const void *bytes,
		       size_t size)
{
	struct tide_verbs_sending *out = &batch->verbs->out;
	size_t room = size > out->inline_max ? ring_room(batch->verbs) : 0;
	uint8_t *copy;

	if (room) {
		size = tide_min(size, tide_min(room, TIDE_VERBS_SEND_MAX));
		copy = memcpy(out->ring->bytes + out->ring_filled % TIDE_VERBS_RING_SIZE, bytes,
			      size);
		out->ring_filled += (uint32_t) tide_round_up(size, TIDE_CACHE_LINE);
		add(batch, opcode,
		    (struct ibv_sge){(uintptr_t) copy, (uint32_t) size, out->ring->mr->lkey});
		batch->awaited = true;
		return size;
	}
	/* With no ring to be had, bytes go inline: a stopped peer of another link may hold them
	 * all. */
	if (size > out->inline_max &&
	    (out->ring || out->inline_max < sizeof(struct tide_rkey_desc)))
		return 0;
	size = tide_min(size, out->inline_max);
	add(batch, opcode, (struct ibv_sge){(uintptr_t) bytes, (uint32_t) size, 0})->send_flags =
		IBV_SEND_INLINE;
	return size;
}

static void end_export(struct export *export)
{
	if (export->mw)
		ibv_dealloc_mw(export->mw);
	if (export->mr)
		ibv_dereg_mr(export->mr);
	tide_list_remove(&export->member);
	free(export);
}

/*
 * The registration gives no remote access, since every link shares its protection domain. The key
 * of a type 2 window works only on the queue pair that bound it (rule S4). A protection domain for
 * each pair would not do: Soft-RoCE checks the shared receive buffers against the pair's.
 */
static struct export *start_export(struct tide_verbs *verbs, const struct tide_segment *segment,
				   size_t offset)
{
	struct export *export = calloc(1, sizeof(*export));

	if (!export)
		return NULL;
	tide_list_append(&verbs->out.exports, &export->member);
	export->end = segment->position + segment->size;
	export->mr = tide_verbs_register(verbs->device, segment->bytes + offset,
					 segment->size - offset, IBV_ACCESS_MW_BIND);
	if (export->mr)
		export->mw = ibv_alloc_mw(verbs->device->pd, IBV_MW_TYPE_2);
	if (export->mw)
		return export;
	end_export(export);
	return NULL;
}

/* Returns the key that the window has once it is bound. */
static uint32_t add_bind(struct batch *batch, const struct export *export)
{
	struct ibv_send_wr *request = add(batch, IBV_WR_BIND_MW, (struct ibv_sge){0});

	request->bind_mw.mw = export->mw;
	request->bind_mw.rkey = ibv_inc_rkey(export->mw->rkey);
	request->bind_mw.bind_info =
		(struct ibv_mw_bind_info){.mr = export->mr,
					  .addr = (uintptr_t) export->mr->addr,
					  .length = export->mr->length,
					  .mw_access_flags = IBV_ACCESS_REMOTE_READ};
	return request->bind_mw.rkey;
}

/* False if the memory cannot be exported. Else *taken is 0 while there is no room. */
static bool add_export(struct batch *batch, const struct tide_segment *segment, size_t offset,
		       size_t *taken)
{
	struct tide_verbs *verbs = batch->verbs;
	struct tide_rkey_desc *rkey_desc = &batch->rkey_descs[batch->count];
	const struct export *export;

	/* The send must be sure of its room before the bind is added. */
	*taken = 0;
	if (verbs->out.inline_max < sizeof(*rkey_desc) && !ring_room(verbs))
		return true;
	export = start_export(verbs, segment, offset);
	if (!export)
		return false;
	*taken = export->mr->length;
	*rkey_desc = (struct tide_rkey_desc){(uintptr_t) export->mr->addr, add_bind(batch, export),
					     (uint32_t) *taken};
	add_send(batch, IBV_WR_SEND_WITH_IMM, rkey_desc, sizeof(*rkey_desc));
	return true;
}

static size_t add_piece(struct batch *batch, const struct tide_segment *segment, size_t offset)
{
	struct tide_verbs *verbs = batch->verbs;
	size_t size = segment->size - offset, taken;

	if (segment->zcopy && size >= EXPORT_MIN && verbs->device->can_export &&
	    verbs->recovery != TIDE_VERBS_ENDS && segment->position >= verbs->out.copy_until) {
		if (add_export(batch, segment, offset, &taken))
			return taken;
		verbs->out.copy_until = segment->position + segment->size;
	}
	return add_send(batch, IBV_WR_SEND, segment->bytes + offset, size);
}

static bool queue_is_full(const struct tide_verbs *verbs)
{
	return verbs->out.posted - verbs->out.finished + PIECE_REQUESTS >
	       verbs->device->send_depth - RESERVED_REQUESTS;
}

/* A failure is reported by tide_verbs_fail, which knows whether the path has ended. */
ssize_t tide_verbs_write(struct tide_carrier *carrier, const struct tide_segment *segment,
			 size_t offset, bool more_to_come)
{
	struct tide_verbs *verbs = tide_verbs_of(carrier);
	size_t written = 0, taken = 1;
	struct batch batch;

	(void) more_to_come;
	if (queue_is_full(verbs) || verbs->out.ring)
		tide_verbs_reap(verbs);
	begin(&batch, verbs);
	while (segment && taken && !verbs->failed && !queue_is_full(verbs)) {
		if (offset == segment->size) {
			segment = segment->next;
			offset = 0;
		} else if (batch.count + PIECE_REQUESTS > TIDE_VERBS_BATCH) {
			post(&batch);
			begin(&batch, verbs);
		} else {
			taken = add_piece(&batch, segment, offset);
			offset += taken;
			written += taken;
		}
	}
	if (batch.count)
		post(&batch);
	return (ssize_t) written;
}

void tide_verbs_end_exports(struct tide_carrier *carrier, uint64_t position)
{
	tide_list_each(struct export, export, &tide_verbs_of(carrier)->out.exports, member) {
		if (export->end > position)
			break;
		end_export(export);
	}
}

bool tide_verbs_has_exported(const struct tide_verbs *verbs, const void *base, size_t size)
{
	tide_list_each(struct export, export, &verbs->out.exports, member) {
		if (tide_mr_overlaps(export->mr, base, size))
			return true;
	}
	return false;
}

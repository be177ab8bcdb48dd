/*
 * Received sends. A receive buffer goes back to the shared queue in the same call that found it
 * filled, so that no link can starve the others: what its stream cannot take at once is copied to
 * the heap. Only for lack of memory is a buffer held back. If all are, the senders' devices wait
 * and retry.
 */
#include <endian.h>

#include "transport/verbs/qp.h"

/* More than a stream leaves unacknowledged, unless it is all in tiny sends. */
#define HEAP_MAX (3 * TIDE_FRAME_DATA_MAX)

/* Soft-RoCE passes the kernel's bit on, which here is that of a flag for other kinds of pair. */
#define INVALIDATED (IBV_WC_WITH_INV | IBV_WC_IP_CSUM_OK)

/* The receive buffers of one poll. */
struct rx_batch {
	size_t count;
	uint32_t indices[TIDE_VERBS_BATCH];
	struct tide_verbs *owners[TIDE_VERBS_BATCH];
};

static struct tide_rx_desc *first_desc(const struct tide_verbs *verbs)
{
	return tide_list_first(&verbs->in.descs, struct tide_rx_desc, member);
}

static bool is_unread(const struct tide_rx_desc *desc)
{
	return desc->size || desc->remote.size;
}

/* How many of the descriptor's next bytes are at hand. */
static uint32_t at_hand(const struct tide_rx_desc *desc)
{
	return desc->remote.size ? desc->lead : desc->size;
}

static bool can_read(const struct tide_verbs *verbs)
{
	const struct tide_rx_desc *desc = first_desc(verbs);

	return verbs->carrier.stream && desc && (at_hand(desc) || !tide_verbs_awaits_read(verbs));
}

/* A pair that waits for one read may yet have others to start. */
void tide_verbs_note_readable(struct tide_verbs *verbs)
{
	bool may_fetch = verbs->carrier.stream && !tide_list_empty(&verbs->in.to_fetch);

	if ((may_fetch || can_read(verbs)) && !tide_list_linked(&verbs->readable))
		tide_list_append(&verbs->iface->readable, &verbs->readable);
}

/* Takes `size` of the bytes at hand, and `remote` of the others. */
static void consume(struct tide_verbs *verbs, struct tide_rx_desc *desc, uint32_t size,
		    uint32_t remote)
{
	assert(size <= desc->size && remote <= desc->remote.size);
	verbs->in.unread -= (size_t) size + remote;
	desc->bytes += size;
	desc->size -= size;
	desc->lead -= (uint32_t) tide_min(desc->lead, size);
	desc->remote.address += remote;
	desc->remote.size -= remote;
	if (!desc->remote.size)
		tide_list_remove(&desc->to_fetch);
	if (is_unread(desc))
		return;
	tide_list_remove(&desc->member);
	assert(verbs->in.descs.next != &desc->member);
	verbs->in.heap_size -= desc->heap_size;
	if (desc->heap_size)
		free(desc);
	else if (desc->held)
		tide_verbs_post_buffers(verbs->device,
					&(uint32_t){(uint32_t) (desc - verbs->device->descs)}, 1);
}

void tide_verbs_close_input(struct tide_verbs *verbs)
{
	tide_list_each(struct tide_rx_desc, desc, &verbs->in.descs, member)
		consume(verbs, desc, desc->size, desc->remote.size);
	tide_list_remove(&verbs->readable);
	verbs->in.closed = true;
}

/* Nothing after a gap may be read. The stream goes on from there on its next carrier. */
static void lose_input(struct tide_verbs *verbs, const char *why)
{
	verbs->in.closed = true;
	tide_verbs_fail(verbs, why);
}

static struct tide_verbs *owner_of(struct tide_verbs_device *device, uint32_t number)
{
	tide_hash_each(struct tide_verbs, verbs, &device->queue_pairs, number, by_number) {
		if (verbs->qp->qp_num == number)
			return verbs;
	}
	return NULL;
}

static void take_note(struct tide_verbs *verbs, uint32_t kind, uint32_t size,
		      struct tide_rx_desc *desc)
{
	if (kind >= TIDE_NOTE_KINDS || size != tide_verbs_note_size(kind)) {
		lose_input(verbs, "a note is malformed");
		return;
	}
	if (kind == TIDE_NOTE_GRANT) {
		if (!tide_verbs_take_grant(verbs, desc->bytes))
			lose_input(verbs, "a grant is malformed");
		return;
	}
	memcpy(&desc->remote, desc->bytes, sizeof(desc->remote));
	desc->bytes += sizeof(desc->remote);
	desc->size = size - (uint32_t) sizeof(desc->remote);
	desc->lead = desc->size / 2;
	if (desc->remote.size)
		tide_list_append(&verbs->in.to_fetch, &desc->to_fetch);
}

static void take_write(struct tide_verbs *verbs, const struct ibv_wc *completion)
{
	struct tide_stream *stream = verbs->carrier.stream;

	if (!stream)
		return;
	stream->channel.landed = be32toh(completion->imm_data);
	stream->channel.sink->written(stream->channel.sink, completion->byte_len);
}

/* A write under a revoked grant fails its receive request, and the fabric is not to blame. */
static const char *blame_for(const struct tide_verbs *verbs, enum ibv_wc_status status)
{
	bool refused = status == IBV_WC_LOC_ACCESS_ERR || status == IBV_WC_REM_ACCESS_ERR ||
		       status == IBV_WC_WR_FLUSH_ERR;

	return refused && verbs->granting.slots ? NULL : ibv_wc_status_str(status);
}

static void take_arrival(struct tide_verbs *verbs, const struct ibv_wc *completion,
			 struct tide_rx_desc *desc)
{
	desc->bytes = tide_verbs_buffer(verbs->device, completion->wr_id);
	tide_list_init(&desc->to_fetch);
	if (completion->status != IBV_WC_SUCCESS) {
		lose_input(verbs, blame_for(verbs, completion->status));
		return;
	}
	if (completion->opcode == IBV_WC_RECV_RDMA_WITH_IMM) {
		take_write(verbs, completion);
		return;
	}
	if (completion->wc_flags & INVALIDATED)
		tide_verbs_note_invalidated(verbs, completion->invalidated_rkey);
	if (completion->wc_flags & IBV_WC_WITH_IMM)
		take_note(verbs, be32toh(completion->imm_data), completion->byte_len, desc);
	else
		desc->size = completion->byte_len;
	if (!is_unread(desc))
		return;
	tide_list_append(&verbs->in.descs, &desc->member);
	verbs->in.unread += (size_t) desc->size + desc->remote.size;
	tide_verbs_note_readable(verbs);
}

static void collect(struct tide_verbs_device *device, struct rx_batch *batch)
{
	struct ibv_wc completions[TIDE_VERBS_BATCH];
	int count = ibv_poll_cq(device->recv_cq, TIDE_VERBS_BATCH, completions);

	batch->count = count > 0 ? (size_t) count : 0;
	for (size_t i = 0; i < batch->count; i++) {
		struct tide_verbs *verbs = owner_of(device, completions[i].qp_num);
		struct tide_rx_desc *desc = &device->descs[completions[i].wr_id];

		batch->indices[i] = (uint32_t) completions[i].wr_id;
		batch->owners[i] = verbs;
		assert(!is_unread(desc));
		*desc = (struct tide_rx_desc){.bytes = NULL};
		if (verbs && !verbs->in.closed)
			take_arrival(verbs, &completions[i], desc);
	}
}

/* The peer has sent more than any stream may. This send and all later ones are dropped. */
static void drop_from(struct tide_verbs *verbs, const struct tide_rx_desc *desc)
{
	while (is_unread(desc)) {
		struct tide_rx_desc *last =
			tide_container(verbs->in.descs.prev, struct tide_rx_desc, member);

		consume(verbs, last, last->size, last->remote.size);
	}
	lose_input(verbs, NULL);
}

/* Moves what is unread out of its receive buffer or, for lack of memory, holds the buffer back. */
static void keep(struct tide_verbs *verbs, struct tide_rx_desc *desc)
{
	size_t size = sizeof(*desc) + desc->size;
	struct tide_rx_desc *copy;

	if (verbs->in.heap_size >= HEAP_MAX) {
		drop_from(verbs, desc);
		return;
	}
	copy = malloc(size);
	if (!copy) {
		desc->held = true;
		return;
	}
	*copy = *desc;
	copy->bytes = memcpy(copy + 1, desc->bytes, desc->size);
	copy->heap_size = size;
	verbs->in.heap_size += size;
	tide_list_append(&desc->member, &copy->member);
	tide_list_unlink(&desc->member);
	tide_list_init(&copy->to_fetch);
	if (tide_list_linked(&desc->to_fetch)) {
		tide_list_append(&desc->to_fetch, &copy->to_fetch);
		tide_list_unlink(&desc->to_fetch);
	}
	desc->size = desc->remote.size = 0;
}

static void repost(struct tide_verbs_device *device, struct rx_batch *batch)
{
	size_t emptied = 0;

	for (size_t i = 0; i < batch->count; i++) {
		struct tide_rx_desc *desc = &device->descs[batch->indices[i]];

		if (is_unread(desc))
			keep(batch->owners[i], desc);
		if (!desc->held)
			batch->indices[emptied++] = batch->indices[i];
	}
	tide_verbs_post_buffers(device, batch->indices, emptied);
}

/* Stops after one queue's worth, which is all that had arrived when it began. */
void tide_verbs_gather(struct tide_verbs_device *device)
{
	struct rx_batch batch;
	size_t total = 0;

	do {
		collect(device, &batch);
		repost(device, &batch);
		total += batch.count;
	} while (batch.count == TIDE_VERBS_BATCH && total < device->buffer_count);
}

static void feed(struct tide_verbs *verbs)
{
	if (!can_read(verbs))
		tide_verbs_start_reads(verbs);
	for (int reads = 0; reads < TIDE_VERBS_BATCH; reads++) {
		if (!can_read(verbs) || !tide_stream_read(verbs->carrier.stream))
			return;
	}
	tide_verbs_note_readable(verbs);
}

bool tide_verbs_deliver(struct tide_verbs_device *device)
{
	struct rx_batch batch;
	struct tide_list due;

	collect(device, &batch);
	if (!batch.count && tide_list_empty(&device->iface->readable))
		return false;
	tide_list_move(&due, &device->iface->readable);
	while (!tide_list_empty(&due)) {
		struct tide_verbs *verbs = tide_container(due.next, struct tide_verbs, readable);

		tide_list_remove(&verbs->readable);
		feed(verbs);
	}
	repost(device, &batch);
	return true;
}

static size_t read_bytes(struct tide_verbs *verbs, const struct iovec *to)
{
	struct tide_rx_desc *desc;
	size_t filled = 0;

	while (filled < to->iov_len && (desc = first_desc(verbs)) && at_hand(desc)) {
		uint32_t size = (uint32_t) tide_min(at_hand(desc), to->iov_len - filled);

		memcpy((uint8_t *) to->iov_base + filled, desc->bytes, size);
		consume(verbs, desc, size, 0);
		filled += size;
	}
	return filled;
}

/* The trailer is read along with the last bytes, so that its FIN can be their acknowledgement. */
static size_t read_remote(struct tide_verbs *verbs, struct tide_rx_desc *desc,
			  const struct tide_read_plan *plan)
{
	uint32_t size = tide_verbs_fetch(verbs, desc, plan);

	consume(verbs, desc, 0, size);
	if (!size || size != plan->placed)
		return size;
	return size + read_bytes(verbs, &plan->parts[plan->count - 1]);
}

ssize_t tide_verbs_read(struct tide_carrier *carrier, struct tide_read_plan *plan)
{
	struct tide_verbs *verbs = tide_verbs_of(carrier);
	struct tide_rx_desc *desc = first_desc(verbs);
	size_t got = 0;

	if (desc && !at_hand(desc))
		return (ssize_t) read_remote(verbs, desc, plan);
	/* A buffer that is not held outlasts this pass, so frames are delivered from it. */
	if (desc && !desc->heap_size && !desc->held && plan->stage_is_empty && !plan->placed) {
		plan->in_carrier = desc->bytes;
		got = tide_min(at_hand(desc), plan->size);
		consume(verbs, desc, (uint32_t) got, 0);
		return (ssize_t) got;
	}
	for (size_t i = 0; i < plan->count; i++)
		got += read_bytes(verbs, &plan->parts[i]);
	return (ssize_t) got;
}

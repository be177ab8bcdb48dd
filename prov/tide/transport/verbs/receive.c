/*
 * Received sends, and the RDMA reads of what the peer has exported. A receive buffer goes back to
 * the shared queue in the same call that found it filled, so that no link can starve the others:
 * what its stream cannot take at once is copied to the heap. Only for lack of memory is a buffer
 * held back. If all are, the senders' devices wait and retry.
 */
#include "transport/verbs/qp.h"

/* Far more than a stream leaves unacknowledged, unless it is all in tiny sends. */
#define HEAP_MAX (4 * TIDE_VERBS_WINDOW)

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

static bool can_read(const struct tide_verbs *verbs)
{
	const struct tide_rdma_read *rdma_read = &verbs->in.rdma_read;

	return verbs->carrier.stream && first_desc(verbs) &&
	       (!rdma_read->size || rdma_read->complete);
}

void tide_verbs_note_readable(struct tide_verbs *verbs)
{
	if (can_read(verbs) && !tide_list_linked(&verbs->readable))
		tide_list_append(&verbs->iface->readable, &verbs->readable);
}

static void consume(struct tide_verbs *verbs, struct tide_rx_desc *desc, uint32_t size)
{
	assert(size <= desc->rest.size && size <= verbs->in.unread);
	verbs->in.unread -= size;
	desc->rest.size -= size;
	desc->rest.address += size;
	if (desc->bytes)
		desc->bytes += size;
	if (desc->rest.size)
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
		consume(verbs, desc, desc->rest.size);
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

static void take_arrival(struct tide_verbs *verbs, const struct ibv_wc *completion,
			 struct tide_rx_desc *desc)
{
	const uint8_t *bytes = tide_verbs_buffer(verbs->device, completion->wr_id);

	if (completion->status != IBV_WC_SUCCESS) {
		lose_input(verbs, ibv_wc_status_str(completion->status));
	} else if (!(completion->wc_flags & IBV_WC_WITH_IMM)) {
		desc->bytes = bytes;
		desc->rest.size = completion->byte_len;
	} else if (completion->byte_len == sizeof(desc->rest)) {
		memcpy(&desc->rest, bytes, sizeof(desc->rest));
	} else {
		lose_input(verbs, "an rkey descriptor is malformed");
	}
	if (!desc->rest.size)
		return;
	tide_list_append(&verbs->in.descs, &desc->member);
	verbs->in.unread += desc->rest.size;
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
		assert(!desc->rest.size);
		*desc = (struct tide_rx_desc){.bytes = NULL};
		if (verbs && !verbs->in.closed)
			take_arrival(verbs, &completions[i], desc);
	}
}

/* The peer has sent more than any stream may. This send and all later ones are dropped. */
static void drop_from(struct tide_verbs *verbs, const struct tide_rx_desc *desc)
{
	while (desc->rest.size) {
		struct tide_rx_desc *last =
			tide_container(verbs->in.descs.prev, struct tide_rx_desc, member);

		consume(verbs, last, last->rest.size);
	}
	lose_input(verbs, NULL);
}

/* Moves what is unread out of its receive buffer or, for lack of memory, holds the buffer back. */
static void keep(struct tide_verbs *verbs, struct tide_rx_desc *desc)
{
	size_t size = sizeof(*desc) + (desc->bytes ? desc->rest.size : 0);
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
	*copy = (struct tide_rx_desc){.rest = desc->rest, .heap_size = size};
	if (desc->bytes)
		copy->bytes = memcpy(copy + 1, desc->bytes, desc->rest.size);
	verbs->in.heap_size += size;
	tide_list_append(&desc->member, &copy->member);
	tide_list_unlink(&desc->member);
	desc->rest.size = 0;
}

static void repost(struct tide_verbs_device *device, struct rx_batch *batch)
{
	size_t emptied = 0;

	for (size_t i = 0; i < batch->count; i++) {
		struct tide_rx_desc *desc = &device->descs[batch->indices[i]];

		if (desc->rest.size)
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

void tide_verbs_end_read(struct tide_verbs *verbs)
{
	struct tide_rdma_read *rdma_read = &verbs->in.rdma_read;

	if (rdma_read->mr)
		ibv_dereg_mr(rdma_read->mr);
	if (rdma_read->ring)
		tide_verbs_return_ring(verbs->device, rdma_read->ring);
	*rdma_read = (struct tide_rdma_read){.size = 0};
}

static void start_read(struct tide_verbs *verbs, const struct tide_rkey_desc *rkey_desc,
		       const struct iovec *place)
{
	struct tide_rdma_read *rdma_read = &verbs->in.rdma_read;
	size_t size = tide_min(rkey_desc->size, tide_min(place->iov_len, verbs->device->read_max));
	const struct ibv_mr *mr;

	if (verbs->device->fork_safe)
		rdma_read->mr = tide_verbs_register(verbs->device, place->iov_base, size,
						    IBV_ACCESS_LOCAL_WRITE);
	mr = rdma_read->mr;
	if (!mr) {
		rdma_read->ring = tide_verbs_take_ring(verbs->device);
		if (!rdma_read->ring) {
			tide_verbs_fail(verbs, "no memory can be locked for a read");
			return;
		}
		mr = rdma_read->ring->mr;
		size = tide_min(size, TIDE_VERBS_RING_SIZE);
	}
	assert(!rdma_read->size);
	rdma_read->size = (uint32_t) size;
	tide_verbs_post_read(verbs,
			     &(struct ibv_sge){(uintptr_t) mr->addr, rdma_read->size, mr->lkey},
			     rkey_desc);
}

/*
 * Starts or ends the RDMA read, and returns how many bytes it has brought. A transfer that ends
 * early revokes its buffer, so the plan names the same place at the start and at the end.
 */
static uint32_t advance_read(struct tide_verbs *verbs, const struct tide_rkey_desc *rkey_desc,
			     const struct tide_read_plan *plan)
{
	struct tide_rdma_read *rdma_read = &verbs->in.rdma_read;
	uint32_t size = rdma_read->size;

	if (!size && !plan->placed) /* nobody wants it, so the stage need not be filled */
		return (uint32_t) tide_min(rkey_desc->size, plan->size);
	if (!size && !verbs->failed)
		start_read(verbs, rkey_desc, plan->parts);
	if (!rdma_read->complete)
		return 0;
	if (rdma_read->ring && plan->placed)
		memcpy(plan->parts[0].iov_base, rdma_read->ring->bytes, size);
	tide_verbs_end_read(verbs);
	return (uint32_t) tide_min(size, plan->size);
}

static size_t read_remote(struct tide_verbs *verbs, struct tide_rx_desc *desc,
			  const struct tide_read_plan *plan)
{
	struct tide_stream *stream = verbs->carrier.stream;
	uint32_t size;

	if (desc->rest.size > stream->inbox.data.length) {
		tide_channel_fail(&stream->channel, "the peer exported what is not a frame's data");
		return 0;
	}
	size = advance_read(verbs, &desc->rest, plan);
	if (size && size == desc->rest.size)
		stream->ack_due_at = stream->inbox.received + size;
	consume(verbs, desc, size);
	return size;
}

static size_t read_bytes(struct tide_verbs *verbs, const struct iovec *to)
{
	struct tide_rx_desc *desc;
	size_t filled = 0;

	while (filled < to->iov_len && (desc = first_desc(verbs)) && desc->bytes) {
		uint32_t size = (uint32_t) tide_min(desc->rest.size, to->iov_len - filled);

		memcpy((uint8_t *) to->iov_base + filled, desc->bytes, size);
		consume(verbs, desc, size);
		filled += size;
	}
	return filled;
}

ssize_t tide_verbs_read(struct tide_carrier *carrier, struct tide_read_plan *plan)
{
	struct tide_verbs *verbs = tide_verbs_of(carrier);
	struct tide_rx_desc *desc = first_desc(verbs);
	size_t got = 0;

	if (desc && !desc->bytes)
		return (ssize_t) read_remote(verbs, desc, plan);
	/* A buffer that is not held outlasts this pass, so frames are delivered from it. */
	if (desc && !desc->heap_size && !desc->held && plan->stage_is_empty && !plan->placed) {
		plan->in_carrier = desc->bytes;
		got = tide_min(desc->rest.size, plan->size);
		consume(verbs, desc, (uint32_t) got);
		return (ssize_t) got;
	}
	for (size_t i = 0; i < plan->count; i++)
		got += read_bytes(verbs, &plan->parts[i]);
	return (ssize_t) got;
}

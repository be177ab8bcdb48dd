/*
 * Arrivals, and the reads that fetch loans. A receive buffer goes back to the shared queue in the
 * same call that found it filled, so that no link can starve the others: what its stream cannot
 * take at once is copied to the heap. Only for lack of memory is a buffer held back; if all are,
 * the senders' devices wait and retry.
 */
#include "transport/verbs/qp.h"

/* Far more than a stream leaves unacknowledged, unless it is all in tiny sends. */
#define HEAP_MAX (4 * TIDE_VERBS_WINDOW)

/* The receive buffers of one poll. */
struct harvest {
	size_t count;
	uint32_t indices[TIDE_VERBS_BATCH];
	struct tide_verbs *owners[TIDE_VERBS_BATCH];
};

static struct tide_parcel *first_parcel(const struct tide_verbs *verbs)
{
	return tide_list_first(&verbs->in.parcels, struct tide_parcel, member);
}

static bool can_read(const struct tide_verbs *verbs)
{
	const struct tide_fetch *fetch = &verbs->in.fetch;

	return verbs->carrier.stream && first_parcel(verbs) && (!fetch->size || fetch->landed);
}

void tide_verbs_note_readable(struct tide_verbs *verbs)
{
	if (can_read(verbs) && !tide_list_linked(&verbs->readable))
		tide_list_append(&verbs->iface->readable, &verbs->readable);
}

static void consume(struct tide_verbs *verbs, struct tide_parcel *parcel, uint32_t size)
{
	verbs->in.unread -= size;
	parcel->rest.size -= size;
	parcel->rest.address += size;
	if (parcel->bytes)
		parcel->bytes += size;
	if (parcel->rest.size)
		return;
	tide_list_remove(&parcel->member);
	verbs->in.heap_size -= parcel->heap_size;
	if (parcel->heap_size)
		free(parcel);
	else if (parcel->held)
		tide_verbs_post_buffers(verbs->device,
					&(uint32_t){(uint32_t) (parcel - verbs->device->parcels)},
					1);
}

void tide_verbs_close_input(struct tide_verbs *verbs)
{
	tide_list_each(struct tide_parcel, parcel, &verbs->in.parcels, member)
		consume(verbs, parcel, parcel->rest.size);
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
			 struct tide_parcel *parcel)
{
	const uint8_t *bytes = tide_verbs_buffer(verbs->device, completion->wr_id);

	if (completion->status != IBV_WC_SUCCESS) {
		lose_input(verbs, ibv_wc_status_str(completion->status));
	} else if (!(completion->wc_flags & IBV_WC_WITH_IMM)) {
		parcel->bytes = bytes;
		parcel->rest.size = completion->byte_len;
	} else if (completion->byte_len == sizeof(parcel->rest)) {
		memcpy(&parcel->rest, bytes, sizeof(parcel->rest));
	} else {
		lose_input(verbs, "a ticket is malformed");
	}
	if (!parcel->rest.size)
		return;
	tide_list_append(&verbs->in.parcels, &parcel->member);
	verbs->in.unread += parcel->rest.size;
	tide_verbs_note_readable(verbs);
}

static void collect(struct tide_verbs_device *device, struct harvest *harvest)
{
	struct ibv_wc completions[TIDE_VERBS_BATCH];
	int count = ibv_poll_cq(device->arrivals, TIDE_VERBS_BATCH, completions);

	harvest->count = count > 0 ? (size_t) count : 0;
	for (size_t i = 0; i < harvest->count; i++) {
		struct tide_verbs *verbs = owner_of(device, completions[i].qp_num);
		struct tide_parcel *parcel = &device->parcels[completions[i].wr_id];

		harvest->indices[i] = (uint32_t) completions[i].wr_id;
		harvest->owners[i] = verbs;
		assert(!parcel->rest.size);
		*parcel = (struct tide_parcel){.bytes = NULL};
		if (verbs && !verbs->in.closed)
			take_arrival(verbs, &completions[i], parcel);
	}
}

/* The peer has sent more than any stream may. This parcel and all later ones are dropped. */
static void drop_from(struct tide_verbs *verbs, const struct tide_parcel *parcel)
{
	while (parcel->rest.size) {
		struct tide_parcel *last =
			tide_container(verbs->in.parcels.prev, struct tide_parcel, member);

		consume(verbs, last, last->rest.size);
	}
	lose_input(verbs, NULL);
}

/* Moves what is unread out of its receive buffer or, for lack of memory, holds the buffer back. */
static void keep(struct tide_verbs *verbs, struct tide_parcel *parcel)
{
	size_t size = sizeof(*parcel) + (parcel->bytes ? parcel->rest.size : 0);
	struct tide_parcel *copy;

	if (verbs->in.heap_size >= HEAP_MAX) {
		drop_from(verbs, parcel);
		return;
	}
	copy = malloc(size);
	if (!copy) {
		parcel->held = true;
		return;
	}
	*copy = (struct tide_parcel){.rest = parcel->rest, .heap_size = size};
	if (parcel->bytes)
		copy->bytes = memcpy(copy + 1, parcel->bytes, parcel->rest.size);
	verbs->in.heap_size += size;
	tide_list_append(&parcel->member, &copy->member);
	tide_list_unlink(&parcel->member);
	parcel->rest.size = 0;
}

static void restock(struct tide_verbs_device *device, struct harvest *harvest)
{
	size_t emptied = 0;

	for (size_t i = 0; i < harvest->count; i++) {
		struct tide_parcel *parcel = &device->parcels[harvest->indices[i]];

		if (parcel->rest.size)
			keep(harvest->owners[i], parcel);
		if (!parcel->held)
			harvest->indices[emptied++] = harvest->indices[i];
	}
	tide_verbs_post_buffers(device, harvest->indices, emptied);
}

/* Stops after one queue's worth, which is all that had arrived when it began. */
void tide_verbs_gather(struct tide_verbs_device *device)
{
	struct harvest harvest;
	size_t total = 0;

	do {
		collect(device, &harvest);
		restock(device, &harvest);
		total += harvest.count;
	} while (harvest.count == TIDE_VERBS_BATCH && total < device->buffer_count);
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
	struct harvest harvest;
	struct tide_list due;

	collect(device, &harvest);
	if (!harvest.count && tide_list_empty(&device->iface->readable))
		return false;
	tide_list_move(&due, &device->iface->readable);
	while (!tide_list_empty(&due)) {
		struct tide_verbs *verbs = tide_container(due.next, struct tide_verbs, readable);

		tide_list_remove(&verbs->readable);
		feed(verbs);
	}
	restock(device, &harvest);
	return true;
}

void tide_verbs_end_fetch(struct tide_verbs *verbs)
{
	struct tide_fetch *fetch = &verbs->in.fetch;

	if (fetch->mr)
		ibv_dereg_mr(fetch->mr);
	if (fetch->ring)
		tide_verbs_return_ring(verbs->device, fetch->ring);
	*fetch = (struct tide_fetch){.size = 0};
}

static void start_fetch(struct tide_verbs *verbs, const struct tide_rkey_desc *rkey_desc,
			const struct iovec *place)
{
	struct tide_fetch *fetch = &verbs->in.fetch;
	size_t size = tide_min(rkey_desc->size, tide_min(place->iov_len, verbs->device->read_max));
	const struct ibv_mr *mr;

	mr = fetch->mr =
		tide_verbs_register(verbs->device, place->iov_base, size, IBV_ACCESS_LOCAL_WRITE);
	if (!mr) {
		fetch->ring = tide_verbs_take_ring(verbs->device);
		if (!fetch->ring) {
			tide_verbs_fail(verbs, "no memory can be locked for a read");
			return;
		}
		mr = fetch->ring->mr;
		size = tide_min(size, TIDE_VERBS_RING_SIZE);
	}
	fetch->size = (uint32_t) size;
	tide_verbs_post_read(verbs, &(struct ibv_sge){(uintptr_t) mr->addr, fetch->size, mr->lkey},
			     rkey_desc);
}

/* A transfer that ends early recalls its buffer, so a read's place is the same when it lands. */
static uint32_t fetch_loan(struct tide_verbs *verbs, const struct tide_rkey_desc *rkey_desc,
			   const struct tide_intake *intake)
{
	struct tide_fetch *fetch = &verbs->in.fetch;
	uint32_t size = fetch->size;

	if (!size && !intake->placed) /* nobody wants it, so the stage need not be filled */
		return (uint32_t) tide_min(rkey_desc->size, intake->size);
	if (!size && !verbs->failed)
		start_fetch(verbs, rkey_desc, intake->parts);
	if (!fetch->landed)
		return 0;
	if (fetch->ring && intake->placed)
		memcpy(intake->parts[0].iov_base, fetch->ring->bytes, size);
	tide_verbs_end_fetch(verbs);
	return (uint32_t) tide_min(size, intake->size);
}

static size_t read_loan(struct tide_verbs *verbs, struct tide_parcel *parcel,
			const struct tide_intake *intake)
{
	struct tide_stream *stream = verbs->carrier.stream;
	uint32_t size;

	if (parcel->rest.size > stream->inbox.data.length) {
		tide_channel_fail(&stream->channel, "the peer lent what is not a frame's data");
		return 0;
	}
	size = fetch_loan(verbs, &parcel->rest, intake);
	if (size && size == parcel->rest.size)
		stream->borrowed = stream->inbox.received + size;
	consume(verbs, parcel, size);
	return size;
}

static size_t read_bytes(struct tide_verbs *verbs, const struct iovec *to)
{
	struct tide_parcel *parcel;
	size_t filled = 0;

	while (filled < to->iov_len && (parcel = first_parcel(verbs)) && parcel->bytes) {
		uint32_t size = (uint32_t) tide_min(parcel->rest.size, to->iov_len - filled);

		memcpy((uint8_t *) to->iov_base + filled, parcel->bytes, size);
		consume(verbs, parcel, size);
		filled += size;
	}
	return filled;
}

ssize_t tide_verbs_read(struct tide_carrier *carrier, struct tide_intake *intake)
{
	struct tide_verbs *verbs = tide_verbs_of(carrier);
	struct tide_parcel *parcel = first_parcel(verbs);
	size_t got = 0;

	if (parcel && !parcel->bytes)
		return (ssize_t) read_loan(verbs, parcel, intake);
	/* A buffer that is not held is posted again only after this pass, so it is read in place.
	 */
	if (parcel && !parcel->heap_size && !parcel->held && intake->stage_is_empty &&
	    !intake->placed) {
		intake->elsewhere = parcel->bytes;
		got = tide_min(parcel->rest.size, intake->size);
		consume(verbs, parcel, (uint32_t) got);
		return (ssize_t) got;
	}
	for (size_t i = 0; i < intake->count; i++)
		got += read_bytes(verbs, &intake->parts[i]);
	return (ssize_t) got;
}

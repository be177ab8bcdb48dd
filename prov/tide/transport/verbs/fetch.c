/*
 * The receiver's side of an export: RDMA reads, as many at once as the device allows. They run
 * ahead of the stream, into the buffers of transfers that have begun, and the stream takes them in
 * order.
 */
#include "transport/verbs/batch.h"

/* A transfer shows life after each read, which fi_cancel and a replay both go by. */
#define READ_MAX TIDE_MIB

/* One piece is registered while another is being read. */
#define PIECES_IN_FLIGHT 2

static struct tide_rdma_read *read_at(const struct tide_verbs *verbs, uint32_t index)
{
	return &verbs->in.reads[(verbs->in.first_read + index) % verbs->device->read_depth];
}

static bool is_complete(const struct tide_verbs *verbs, const struct tide_rdma_read *read)
{
	return tide_verbs_has_finished(verbs, read->request);
}

bool tide_verbs_awaits_read(const struct tide_verbs *verbs)
{
	return verbs->in.read_count && !is_complete(verbs, read_at(verbs, 0));
}

/* Each read asks for a completion, so they finish one at a time. */
void tide_verbs_count_finished_read(struct tide_verbs *verbs)
{
	if (!is_complete(verbs, read_at(verbs, verbs->in.read_count - verbs->out.unfinished_reads)))
		return;
	verbs->out.unfinished_reads--;
	tide_verbs_note_readable(verbs);
}

static void end_first_read(struct tide_verbs *verbs)
{
	struct tide_rdma_read *read = read_at(verbs, 0);

	if (read->pin)
		tide_verbs_unpin(verbs, read->pin);
	else
		tide_verbs_return_ring(verbs->device, read->ring);
	verbs->in.reading -= read->size;
	verbs->in.first_read = (verbs->in.first_read + 1) % verbs->device->read_depth;
	verbs->in.read_count--;
}

void tide_verbs_end_reads(struct tide_verbs *verbs)
{
	while (verbs->in.read_count)
		end_first_read(verbs);
	verbs->out.unfinished_reads = 0;
}

static bool find_place(const struct tide_verbs *verbs, struct tide_rdma_read *read,
		       struct tide_buffer *place)
{
	struct tide_sink *sink = verbs->carrier.stream->channel.sink;

	return sink->place_ahead(sink, &read->frame, place, &read->mr_desc);
}

/* Describes the export's bytes that no read has asked for, as a frame of their own. */
static bool describe_rest(const struct tide_verbs *verbs, const struct tide_rx_desc *desc,
			  struct tide_frame *frame)
{
	if (desc->lead == sizeof(*frame))
		memcpy(frame, desc->bytes, sizeof(*frame));
	else if (!desc->lead && verbs->in.descs.next == &desc->member)
		*frame = verbs->carrier.stream->inbox.data;
	else
		return false;
	if (frame->type != TIDE_FRAME_DATA || frame->length < desc->remote.size)
		return false;
	frame->data += desc->requested;
	frame->length = desc->remote.size - desc->requested;
	return true;
}

/* The reads of one piece share its pin, even if that cannot be cached. */
static struct tide_pin *pin_for(struct tide_verbs *verbs, const struct tide_rdma_read *read,
				struct iovec place)
{
	const struct tide_rdma_read *last =
		verbs->in.read_count ? read_at(verbs, verbs->in.read_count - 1) : NULL;

	if (last && last->frame.id == read->frame.id && last->frame.flags == read->frame.flags &&
	    tide_pin_covers(last->pin, read->to, read->size)) {
		last->pin->users++;
		return last->pin;
	}
	place.iov_len = tide_min(place.iov_len, verbs->device->piece_max);
	return verbs->device->fork_safe ? tide_verbs_pin(verbs->device, place, read->mr_desc)
					: NULL;
}

/* Memory that cannot be registered is filled through a ring, one read at a time. */
static bool find_memory(struct tide_verbs *verbs, struct tide_rdma_read *read, struct iovec place,
			struct ibv_sge *part)
{
	read->pin = pin_for(verbs, read, place);
	if (read->pin) {
		*part = (struct ibv_sge){(uintptr_t) read->to, read->size,
					 tide_pin_mr(read->pin)->lkey};
		return true;
	}
	verbs->in.reads_alone = true;
	if (verbs->in.read_count)
		return false;
	read->ring = tide_verbs_take_ring(verbs->device);
	if (!read->ring) {
		tide_verbs_fail(verbs, "no memory can be locked for a read");
		return false;
	}
	read->size = (uint32_t) tide_min(read->size, TIDE_VERBS_RING_SIZE);
	*part = (struct ibv_sge){(uintptr_t) read->ring->bytes, read->size, read->ring->mr->lkey};
	return true;
}

static bool add_read(struct tide_batch *batch, struct tide_rx_desc *desc)
{
	struct tide_verbs *verbs = batch->verbs;
	struct tide_rdma_read *read = read_at(verbs, verbs->in.read_count);
	struct ibv_send_wr *request;
	struct tide_buffer place;
	struct ibv_sge part;

	if (!describe_rest(verbs, desc, &read->frame) || !find_place(verbs, read, &place))
		return false;
	read->to = place.parts[0].iov_base;
	read->size = (uint32_t) tide_min(tide_min(place.parts[0].iov_len, verbs->device->piece_max),
					 tide_min(READ_MAX, verbs->device->read_max));
	if (!find_memory(verbs, read, place.parts[0], &part))
		return false;
	request = tide_batch_add(batch, IBV_WR_RDMA_READ, part);
	request->wr.rdma.remote_addr = desc->remote.address + desc->requested;
	request->wr.rdma.rkey = desc->remote.key;
	read->request = tide_batch_expose(batch);
	verbs->out.unfinished_reads++;
	verbs->in.read_count++;
	verbs->in.reading += read->size;
	desc->requested += read->size;
	if (desc->requested == desc->remote.size)
		tide_list_remove(&desc->to_fetch);
	return true;
}

static bool may_read_more(const struct tide_verbs *verbs)
{
	const struct tide_verbs_receiving *in = &verbs->in;

	return !verbs->failed && !in->reads_alone && !tide_list_empty(&in->to_fetch) &&
	       in->read_count < verbs->out.read_depth &&
	       in->reading < PIECES_IN_FLIGHT * (size_t) verbs->device->piece_max;
}

void tide_verbs_start_reads(struct tide_verbs *verbs)
{
	struct tide_batch batch;

	if (!verbs->in.read_count)
		verbs->in.reads_alone = false;
	tide_batch_begin(&batch, verbs);
	while (may_read_more(verbs) &&
	       add_read(&batch,
			tide_list_first(&verbs->in.to_fetch, struct tide_rx_desc, to_fetch))) {
		if (batch.count == TIDE_VERBS_BATCH)
			tide_batch_post(&batch);
	}
	tide_batch_post(&batch);
}

static void refuse(struct tide_verbs *verbs, const char *fault)
{
	tide_channel_fail(&verbs->carrier.stream->channel, fault);
	tide_verbs_fail(verbs, NULL);
}

/*
 * A transfer that ends early revokes its buffer. One that completes does not, so a peer could leave
 * a read under way into it by sending the same bytes twice.
 */
void tide_verbs_after_input(struct tide_carrier *carrier)
{
	struct tide_verbs *verbs = tide_verbs_of(carrier);
	struct tide_buffer place;

	for (uint32_t i = 0; i < verbs->in.read_count; i++) {
		struct tide_rdma_read *read = read_at(verbs, i);

		if (read->pin && !is_complete(verbs, read) && !find_place(verbs, read, &place))
			refuse(verbs, "the peer exported data that it has also sent");
	}
	tide_verbs_start_reads(verbs);
}

bool tide_verbs_is_reading_into(struct tide_verbs *verbs, const void *base, size_t size)
{
	for (uint32_t i = 0; i < verbs->in.read_count; i++) {
		const struct tide_rdma_read *read = read_at(verbs, i);

		if (!read->pin || !tide_ranges_overlap(read->to, read->size, base, size))
			continue;
		tide_verbs_reap(verbs);
		if (verbs->failed || !is_complete(verbs, read))
			return true;
	}
	return false;
}

/* The plan has no place if the transfer has ended since the read began. */
static uint32_t take_first_read(struct tide_verbs *verbs, const struct tide_read_plan *plan)
{
	struct tide_rdma_read *read = read_at(verbs, 0);
	uint32_t size = (uint32_t) tide_min(read->size, plan->size);

	if (plan->placed &&
	    (plan->parts[0].iov_base != read->to || plan->parts[0].iov_len < read->size)) {
		refuse(verbs, "an export does not fit its frame");
		return 0;
	}
	if (plan->placed && !read->pin)
		memcpy(read->to, read->ring->bytes, size);
	read->to += size;
	read->size -= size;
	verbs->in.reading -= size;
	if (!read->size)
		end_first_read(verbs);
	return size;
}

/* The sender keeps its buffer and its window until it hears this, and needs to hear no less. */
static void plan_acknowledgement(struct tide_verbs *verbs, const struct tide_rx_desc *desc,
				 uint32_t size)
{
	struct tide_stream *stream = verbs->carrier.stream;
	struct tide_verbs_sending *out = &verbs->out;

	stream->ack_held_until = stream->inbox.received + desc->remote.size;
	if (size < desc->remote.size)
		return;
	stream->ack_due_at = stream->ack_held_until;
	if (verbs->device->can_export && out->spent_count < tide_count(out->spent_keys))
		out->spent_keys[out->spent_count++] = desc->remote.key;
}

uint32_t tide_verbs_fetch(struct tide_verbs *verbs, struct tide_rx_desc *desc,
			  const struct tide_read_plan *plan)
{
	uint32_t size = 0;

	if (desc->remote.size > verbs->carrier.stream->inbox.data.length) {
		refuse(verbs, "the peer exported what is not a frame's data");
		return 0;
	}
	if (!verbs->in.read_count && !plan->placed) {
		/* Nobody wants it, so the stage need not be filled. */
		size = (uint32_t) tide_min(desc->remote.size, plan->size);
	} else if (!verbs->in.read_count) {
		tide_verbs_start_reads(verbs);
	} else if (!tide_verbs_awaits_read(verbs)) {
		size = take_first_read(verbs, plan);
		desc->requested -= size;
	}
	plan_acknowledgement(verbs, desc, size);
	return size;
}

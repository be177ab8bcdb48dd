#include "transport/stream/outbox.h"

#include <assert.h>

static const size_t capacities[TIDE_SEGMENT_KINDS] = {
	[TIDE_SEGMENT_SMALL] = sizeof(struct tide_frame),
	[TIDE_SEGMENT_BLOCK] = 17 * TIDE_KIB,
	[TIDE_SEGMENT_LARGE] = TIDE_FRAME_TAIL_MAX,
};
_Static_assert(TIDE_FRAME_TAIL_MAX >= sizeof(struct tide_frame) + TIDE_FRAME_PAYLOAD_MAX,
	       "a large segment holds any frame");

void tide_segment_pools_init(struct tide_segment_pools *pools)
{
	static const size_t spares[TIDE_SEGMENT_KINDS] = {256, 48, 32};

	for (size_t kind = 0; kind < TIDE_SEGMENT_KINDS; kind++)
		tide_pool_init(&pools->of_kind[kind],
			       sizeof(struct tide_segment) + capacities[kind], spares[kind]);
}

void tide_segment_pools_drain(struct tide_segment_pools *pools)
{
	for (size_t kind = 0; kind < TIDE_SEGMENT_KINDS; kind++)
		tide_pool_drain(&pools->of_kind[kind]);
}

static struct tide_segment *new_segment(struct tide_outbox *outbox, enum tide_segment_kind kind)
{
	struct tide_segment *segment = tide_pool_get(&outbox->pools->of_kind[kind]);

	if (segment)
		*segment = (struct tide_segment){
			.kind = kind, .room = capacities[kind], .bytes = segment->storage};
	return segment;
}

static void free_segment(struct tide_outbox *outbox, struct tide_segment *segment)
{
	outbox->zcopy_count -= segment->zcopy;
	if (segment->copy)
		free(segment->copy);
	tide_pool_put(&outbox->pools->of_kind[segment->kind], segment);
}

static void append(struct tide_outbox *outbox, struct tide_segment *segment)
{
	segment->position = outbox->committed;
	if (outbox->last)
		outbox->last->next = segment;
	else
		outbox->first = segment;
	outbox->last = segment;
}

static void drop_first(struct tide_outbox *outbox)
{
	struct tide_segment *segment = outbox->first;

	outbox->first = segment->next;
	if (outbox->sending == segment)
		outbox->sending = NULL;
	if (outbox->last == segment)
		outbox->last = NULL;
	free_segment(outbox, segment);
}

static void drop_spare_tail(struct tide_outbox *outbox)
{
	if (outbox->tail)
		free_segment(outbox, outbox->tail);
	outbox->tail = NULL;
}

void tide_outbox_clear(struct tide_outbox *outbox)
{
	while (outbox->first)
		drop_first(outbox);
	drop_spare_tail(outbox);
	assert(!outbox->zcopy_count);
	outbox->acknowledged = outbox->sent = outbox->committed;
}

uint8_t *tide_outbox_reserve(struct tide_outbox *outbox, size_t size)
{
	const struct tide_segment *last = outbox->last;

	assert(size <= capacities[TIDE_SEGMENT_LARGE]);
	/* Small frames never join a large segment, which an idle link would then keep. */
	if (!last || last->room < size || last->kind != TIDE_SEGMENT_BLOCK) {
		struct tide_segment *segment = new_segment(
			outbox, size > capacities[TIDE_SEGMENT_BLOCK] ? TIDE_SEGMENT_LARGE
								      : TIDE_SEGMENT_BLOCK);

		if (!segment)
			return NULL;
		append(outbox, segment);
	}
	return tide_outbox_end(outbox);
}

static void append_frame(struct tide_outbox *outbox, struct tide_segment *segment,
			 const struct tide_frame *frame)
{
	append(outbox, segment);
	memcpy(segment->bytes, frame, sizeof(*frame));
	tide_outbox_commit(outbox, sizeof(*frame));
}

bool tide_outbox_append_zcopy(struct tide_outbox *outbox, const struct tide_frame *header,
			      const struct tide_buffer *payload, const void *mr_desc)
{
	struct tide_frame frame = *header;

	if (!tide_pool_fill(&outbox->pools->of_kind[TIDE_SEGMENT_SMALL], payload->count + 2))
		return false;
	frame.tag = TIDE_DATA_AWAITS_TRAILER;
	append_frame(outbox, new_segment(outbox, TIDE_SEGMENT_SMALL), &frame);
	outbox->last->header = true;
	for (size_t i = 0; i < payload->count; i++) {
		struct tide_segment *segment = new_segment(outbox, TIDE_SEGMENT_SMALL);

		segment->zcopy = true;
		segment->mr_desc = mr_desc;
		segment->bytes = payload->parts[i].iov_base;
		segment->room = payload->parts[i].iov_len;
		append(outbox, segment);
		tide_outbox_commit(outbox, segment->room);
		outbox->zcopy_count++;
	}
	frame.sequence++;
	frame.data += frame.length;
	frame.length = 0;
	frame.tag = TIDE_DATA_GOOD;
	append_frame(outbox, new_segment(outbox, TIDE_SEGMENT_SMALL), &frame);
	outbox->last->trailer = true;
	return true;
}

static void end_zcopy(struct tide_outbox *outbox, struct tide_segment *segment, uint8_t *bytes)
{
	assert(segment->zcopy);
	segment->bytes = bytes;
	segment->zcopy = false;
	outbox->zcopy_count--;
}

void tide_outbox_mark_unreadable(struct tide_outbox *outbox, struct tide_segment *segment)
{
	static uint8_t zeros[TIDE_FRAME_DATA_MAX]; /* never written, so it takes no memory */
	struct tide_segment *trailer = segment;

	end_zcopy(outbox, segment, zeros);
	while (!trailer->trailer)
		trailer = trailer->next;
	trailer->bytes[offsetof(struct tide_frame, tag)] = TIDE_DATA_UNREADABLE;
	if (trailer->bytes[offsetof(struct tide_frame, flags)] & TIDE_FRAME_FIN_EARLY)
		outbox->unreadable_tail_end = trailer->position;
}

void tide_outbox_revoke(struct tide_outbox *outbox, const void *base, size_t size)
{
	for (struct tide_segment *segment = outbox->first; segment && outbox->zcopy_count;
	     segment = segment->next) {
		if (!segment->zcopy ||
		    !tide_ranges_overlap(segment->bytes, segment->size, base, size))
			continue;
		/*
		 * The application can learn that a read is over before the acknowledgement comes,
		 * and free the memory before it closes the region. No replay needs those bytes.
		 */
		segment->copy = malloc(segment->size);
		if (segment->copy &&
		    tide_copy_if_mapped(segment->copy, segment->bytes, segment->size))
			end_zcopy(outbox, segment, segment->copy);
		else
			tide_outbox_mark_unreadable(outbox, segment);
	}
}

bool tide_outbox_expect_tail(struct tide_outbox *outbox)
{
	if (!outbox->tail)
		outbox->tail = new_segment(outbox, TIDE_SEGMENT_LARGE);
	return outbox->tail;
}

/* Appends what the tail lacks of the first segment. What has been sent is known to be readable. */
static void extend_tail(struct tide_outbox *outbox, struct tide_segment *tail)
{
	struct tide_segment *first = outbox->first;
	size_t skipped = tail->position + tail->size - first->position;
	size_t size = first->size - skipped;

	if (!first->zcopy || first->position + first->size <= outbox->sent)
		memcpy(tail->bytes + tail->size, first->bytes + skipped, size);
	else if (!tide_copy_if_mapped(tail->bytes + tail->size, first->bytes + skipped, size))
		tide_outbox_mark_unreadable(outbox, first);
	tail->size += size;
}

bool tide_outbox_keep_tail(struct tide_outbox *outbox, uint64_t end)
{
	struct tide_segment *tail = outbox->tail;

	if (!tail || end - outbox->acknowledged > TIDE_FRAME_TAIL_MAX)
		return false;
	outbox->tail = NULL;
	/* Only an earlier tail can reach past `end`, and it is taken whole. */
	tail->position = outbox->acknowledged;
	while (outbox->first && outbox->first->position < end) {
		extend_tail(outbox, tail);
		drop_first(outbox);
	}
	tail->room = 0;
	tail->next = outbox->first;
	outbox->first = tail;
	if (!outbox->last)
		outbox->last = tail;
	return true;
}

struct tide_segment *tide_outbox_unsent(struct tide_outbox *outbox)
{
	struct tide_segment *segment = outbox->sending ? outbox->sending : outbox->first;

	assert(outbox->sent < outbox->committed);
	while (segment->position + segment->size <= outbox->sent)
		segment = segment->next;
	outbox->sending = segment;
	return segment;
}

void tide_outbox_acknowledge(struct tide_outbox *outbox, uint64_t position)
{
	assert(position >= outbox->acknowledged && position <= outbox->sent);
	outbox->acknowledged = position;
	while (outbox->first && outbox->first->position + outbox->first->size <= position)
		drop_first(outbox);
	if (!outbox->zcopy_count)
		drop_spare_tail(outbox);
}

bool tide_outbox_rewind(struct tide_outbox *outbox, uint64_t position)
{
	if (position < outbox->acknowledged || position > outbox->committed)
		return false;
	outbox->sent = position;
	outbox->sending = NULL;
	tide_outbox_acknowledge(outbox, position);
	return true;
}

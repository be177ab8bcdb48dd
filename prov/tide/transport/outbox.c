#include "transport/outbox.h"

#include "transport/frame.h"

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
	outbox->loans -= segment->lent;
	if (segment->recalled)
		tide_free(segment->recalled);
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

void tide_outbox_clear(struct tide_outbox *outbox)
{
	while (outbox->first)
		drop_first(outbox);
	outbox->acknowledged = outbox->sent = outbox->committed;
}

uint8_t *tide_outbox_reserve(struct tide_outbox *outbox, size_t size)
{
	const struct tide_segment *last = outbox->last;

	/* A last small frame must not keep a large segment on an idle link. */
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

bool tide_outbox_lend(struct tide_outbox *outbox, const void *header, size_t header_size,
		      const struct tide_buffer *payload)
{
	struct tide_segment *segments[1 + TIDE_BUFFER_PARTS];

	for (size_t i = 0; i <= payload->count; i++) {
		segments[i] = new_segment(outbox, TIDE_SEGMENT_SMALL);
		if (segments[i])
			continue;
		while (i--)
			free_segment(outbox, segments[i]);
		return false;
	}

	append(outbox, segments[0]);
	memcpy(tide_outbox_end(outbox), header, header_size);
	tide_outbox_commit(outbox, header_size);
	for (size_t i = 0; i < payload->count; i++) {
		struct tide_segment *loan = segments[i + 1];

		loan->lent = true;
		loan->bytes = payload->parts[i].iov_base;
		loan->room = payload->parts[i].iov_len;
		append(outbox, loan);
		tide_outbox_commit(outbox, loan->room);
		outbox->loans++;
	}
	return true;
}

bool tide_outbox_recall(struct tide_outbox *outbox, const void *base, size_t size)
{
	for (struct tide_segment *segment = outbox->first; segment && outbox->loans;
	     segment = segment->next) {
		if (!segment->lent ||
		    !tide_ranges_overlap(segment->bytes, segment->size, base, size))
			continue;
		segment->recalled = tide_alloc(segment->size);
		if (!segment->recalled)
			return false;
		/*
		 * The application can learn that a read is over before the acknowledgement comes,
		 * and free the memory before it closes the region. No replay needs those bytes.
		 */
		tide_copy_if_mapped(segment->recalled, segment->bytes, segment->size);
		segment->bytes = segment->recalled;
		segment->lent = false;
		outbox->loans--;
	}
	return true;
}

bool tide_outbox_keep_tail(struct tide_outbox *outbox, uint64_t end)
{
	struct tide_segment *tail = end - outbox->acknowledged <= TIDE_FRAME_TAIL_MAX
					    ? new_segment(outbox, TIDE_SEGMENT_LARGE)
					    : NULL;

	if (!tail)
		return false;
	/* Only an earlier tail can reach past `end`, and it is taken whole. */
	tail->position = outbox->acknowledged;
	while (outbox->first && outbox->first->position < end) {
		const struct tide_segment *first = outbox->first;
		size_t skipped = tail->position + tail->size - first->position;

		memcpy(tail->bytes + tail->size, first->bytes + skipped, first->size - skipped);
		tail->size += first->size - skipped;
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

	while (segment->position + segment->size <= outbox->sent)
		segment = segment->next;
	outbox->sending = segment;
	return segment;
}

void tide_outbox_acknowledge(struct tide_outbox *outbox, uint64_t position)
{
	outbox->acknowledged = position;
	while (outbox->first && outbox->first->position + outbox->first->size <= position)
		drop_first(outbox);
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

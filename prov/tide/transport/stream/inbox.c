#include "transport/stream/inbox.h"

#include <assert.h>

/* Little is read past a DATA frame, since more DATA usually follows and would have to be copied. */
#define AHEAD_OF_DATA 256

static void add_part(struct tide_read_plan *plan, void *base, size_t size)
{
	plan->parts[plan->count++] = (struct iovec){base, size};
	plan->size += size;
}

bool tide_inbox_prepare(struct tide_inbox *inbox, struct tide_read_plan *plan)
{
	struct tide_sink *sink = inbox->channel->sink;
	size_t to_stage = inbox->missing + TIDE_STAGE_AHEAD;
	struct tide_buffer place;

	if (!inbox->stage)
		inbox->stage = tide_pool_get(inbox->stages);
	if (!inbox->stage)
		return false;

	plan->count = plan->size = 0;
	if (inbox->data.length && sink->place(sink, &inbox->data, &place)) {
		for (size_t i = 0; i < place.count; i++)
			add_part(plan, place.parts[i].iov_base, place.parts[i].iov_len);
		to_stage = AHEAD_OF_DATA;
	}
	plan->placed = plan->size;
	plan->stage_is_empty = !inbox->staged;
	plan->in_carrier = NULL;
	add_part(plan, inbox->stage + inbox->staged,
		 tide_min(to_stage, TIDE_STAGE_SIZE - inbox->staged));
	return true;
}

/* Delivers up to `size` bytes of the DATA frame in hand as a frame of their own. */
static size_t deliver_piece(struct tide_inbox *inbox, const uint8_t *bytes, size_t size)
{
	struct tide_sink *sink = inbox->channel->sink;
	struct tide_frame piece = inbox->data;

	piece.length = (uint32_t) tide_min(size, piece.length);
	inbox->data.length -= piece.length;
	inbox->data.data += piece.length;
	inbox->needs_ack = true;
	sink->deliver(sink, &piece, bytes);
	return piece.length;
}

/* Returns how many bytes it used; none, if the frame is not all there. */
static size_t take_frame(struct tide_inbox *inbox, const uint8_t *bytes, size_t size)
{
	struct tide_channel *channel = inbox->channel;
	struct tide_frame frame;
	bool in_pieces;

	if (size < sizeof(frame))
		return 0;
	memcpy(&frame, bytes, sizeof(frame));
	in_pieces = frame.type == TIDE_FRAME_DATA && frame.length;
	if (frame.length > (in_pieces ? TIDE_FRAME_DATA_MAX : TIDE_FRAME_PAYLOAD_MAX)) {
		tide_channel_fail(channel, "a frame is too long");
		return 0;
	}
	if (!in_pieces && size - sizeof(frame) < frame.length) {
		inbox->missing = sizeof(frame) + frame.length - size;
		return 0;
	}
	if (!tide_channel_admit(channel, &frame))
		return 0;

	inbox->peer_received = frame.position;
	inbox->frame_end += sizeof(frame) + frame.length;
	if (in_pieces) {
		inbox->data = frame;
		return sizeof(frame);
	}
	if (frame.type == TIDE_FRAME_IDLE)
		return sizeof(frame) + frame.length;
	inbox->needs_ack = true;
	if (tide_channel_deliver(channel, &frame, bytes + sizeof(frame)))
		return sizeof(frame) + frame.length;
	inbox->frame_end -= sizeof(frame) + frame.length;
	return 0;
}

/* The staged bytes are at `from`. Those that complete no frame end up at the start of the stage. */
static void parse_stage(struct tide_inbox *inbox, const uint8_t *from)
{
	size_t done = 0, used = 1;

	inbox->missing = 0;
	while (used && done < inbox->staged && !inbox->channel->stopped) {
		const uint8_t *bytes = from + done;
		size_t size = inbox->staged - done;

		used = inbox->data.length ? deliver_piece(inbox, bytes, size)
					  : take_frame(inbox, bytes, size);
		done += used;
	}
	inbox->staged -= done;
	if (inbox->staged && from + done != inbox->stage)
		memmove(inbox->stage, from + done, inbox->staged);
}

void tide_inbox_fill(struct tide_inbox *inbox, const struct tide_read_plan *plan, size_t size)
{
	size_t placed = tide_min(size, plan->placed);

	assert(size <= plan->size && (!plan->in_carrier || (plan->stage_is_empty && !placed)));
	inbox->received += size;
	if (placed)
		deliver_piece(inbox, NULL, placed);
	if (size > placed) {
		inbox->staged += size - placed;
		parse_stage(inbox, plan->in_carrier ? plan->in_carrier : inbox->stage);
	}
	if (!inbox->staged)
		tide_inbox_clear(inbox);
}

void tide_inbox_retry(struct tide_inbox *inbox)
{
	if (inbox->staged)
		parse_stage(inbox, inbox->stage);
	if (!inbox->staged)
		tide_inbox_clear(inbox);
}

void tide_inbox_unwritable(struct tide_inbox *inbox)
{
	struct tide_sink *sink = inbox->channel->sink;
	struct tide_frame report = inbox->data;

	report.length = 0;
	report.tag = TIDE_DATA_UNWRITABLE;
	sink->deliver(sink, &report, NULL);
}

void tide_inbox_clear(struct tide_inbox *inbox)
{
	if (inbox->stage)
		tide_pool_put(inbox->stages, inbox->stage);
	inbox->stage = NULL;
}

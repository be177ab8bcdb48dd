#include "transport/shm/read.h"

void tide_shm_make_room(struct tide_shm *shm)
{
	/* Outside a burst the reader polls each line before it is written, which undoes this. */
	if (tide_pace_in_bursts(&shm->pace, shm->reader.line))
		tide_ring_dirty_lines(&shm->reader);
	if (tide_ring_make_room(&shm->reader))
		tide_ring_the_bell(&shm->writer);
}

/* Puts a DATA frame's payload in its place. Returns what is left to deliver with the frame. */
static TIDE_NOINLINE const void *place_data(struct tide_shm *shm, const struct tide_frame *frame,
					    const void *payload)
{
	struct tide_sink *sink = shm->channel.sink;
	struct tide_buffer to;

	if (frame->length <= TIDE_RING_INLINE_MAX || frame->tag != TIDE_DATA_GOOD ||
	    tide_ring_is_bypassed(&shm->reader) || !sink->place(sink, frame, &to))
		return payload;
	assert(to.size == frame->length);
	tide_ring_move_out(&shm->reader, &to);
	return NULL;
}

/* Returns false, and leaves the record in the ring, if the channel has stalled. */
TIDE_INLINE bool deliver_record(struct tide_shm *shm)
{
	struct tide_channel *channel = &shm->channel;
	uint32_t line = shm->reader.line, bulk = shm->reader.bulk;
	struct tide_frame frame;
	const void *payload = tide_ring_take(&shm->reader, &frame);

	if (tide_unlikely(!payload)) {
		tide_channel_fail(channel, "a frame is too long");
		return true;
	}
	if (!tide_channel_admit(channel, &frame))
		return true;
	if (frame.type == TIDE_FRAME_DATA)
		payload = place_data(shm, &frame, payload);
	if (tide_likely(tide_channel_deliver(channel, &frame, payload)))
		return true;
	shm->reader.line = line;
	shm->reader.bulk = bulk;
	return false;
}

/* The records from `position` on have been delivered. */
TIDE_INLINE void after_delivery(struct tide_shm *shm, uint32_t position)
{
	if (tide_ring_note_turn(&shm->writer)) {
		tide_pace_turn(&shm->pace, position);
		if (tide_unlikely(tide_reply_count_turn(&shm->reply)))
			tide_reply_end_lap(&shm->reply, tide_now_ns());
	}
	if (tide_unlikely(tide_ring_room_due(&shm->reader)))
		tide_shm_make_room(shm);
}

TIDE_INLINE bool may_read(const struct tide_shm *shm)
{
	return tide_ring_has_record(&shm->reader) && !shm->channel.stopped;
}

static void read_records(struct tide_shm *shm, unsigned records)
{
	struct tide_channel *channel = &shm->channel;
	uint32_t first = channel->next_in;

	while (channel->next_in - first < records && may_read(shm)) {
		uint32_t position = shm->reader.line;

		if (!channel->sink->take_batch(channel->sink, &shm->reader) && !deliver_record(shm))
			break;
		after_delivery(shm, position);
	}
}

void tide_shm_read(struct tide_shm *shm, unsigned records)
{
	read_records(shm, records);
	tide_shm_make_room(shm);
}

/* Reads a record that is likely to be alone, and to get a reply. */
static TIDE_NOINLINE bool read_lone(struct tide_shm *shm)
{
	const volatile struct tide_record *record = tide_ring_peek(&shm->reader);
	uint32_t position = shm->reader.line, written = shm->writer.line, length = record->length;
	struct tide_sink *sink = shm->channel.sink;
	bool may_reply = written != shm->writer.turn, early = shm->reply.early;

	if (tide_unlikely(shm->channel.stopped))
		return true;
	if (may_reply && early)
		tide_ring_expect_reply(&shm->writer, length);
	if (tide_likely(sink->take_line(sink, record)))
		shm->reader.line++;
	else if (!deliver_record(shm))
		return true;
	if (shm->writer.line != written) /* the reply has gone already */
		tide_ring_expect_record(&shm->reader);
	else if (may_reply && !early)
		tide_ring_expect_reply(&shm->writer, length);
	after_delivery(shm, position);
	if (may_read(shm))
		read_records(shm, TIDE_BATCH_MAX);
	return true;
}

/* Reads in a long burst, unless it is time to rest. Returns whether it has read. */
static TIDE_NOINLINE bool read_paced(struct tide_shm *shm)
{
	struct tide_ring_reader *reader = &shm->reader;
	uint64_t start = tide_now_ns();
	uint32_t first = reader->line;

	if (start < shm->pace.rests_until)
		return false;
	if (shm->pace.rests_until)
		tide_ring_read_ahead(reader, tide_pace_resume(&shm->pace, reader->line,
							      tide_ring_has_record(reader)));
	read_records(shm, TIDE_BATCH_MAX);
	if (reader->line == first)
		return false;
	if (tide_pace_may_rest(&shm->pace, reader->line))
		tide_pace_rest(&shm->pace, start, tide_now_ns());
	return true;
}

/* If we have written since the last read, the next record starts a burst. */
TIDE_INLINE bool expects_burst(const struct tide_shm *shm)
{
	if (shm->writer.turn != shm->writer.line)
		return tide_pace_was_long(&shm->pace, shm->reader.line);
	return tide_pace_may_rest(&shm->pace, shm->reader.line);
}

bool tide_shm_poll(struct tide_shm *shm)
{
	return shm->pace.rests_until || expects_burst(shm) ? read_paced(shm) : read_lone(shm);
}

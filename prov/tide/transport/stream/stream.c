#include "transport/stream/stream.h"

#include <assert.h>
#include <errno.h>

#include "transport/path.h"

/* A frame this long is worth writing from the caller's buffer. */
#define WRITE_THROUGH_MIN (32 * TIDE_KIB)

/* While the carrier is full, frames wait in the layer above, where control frames can go first. */
#define UNSENT_MAX (256 * TIDE_KIB)

/* While the carrier keeps up, this much zero-copy data may gather for one write. */
#define ZCOPY_UNSENT_MAX (2 * TIDE_MIB)

/* Zero-copy data must hold up no send, so a full window of credit may be copied in behind it. */
#define BEHIND_ZCOPY_MAX TIDE_MIB

/*
 * Every frame carries an acknowledgement. With none to send, an IDLE frame goes after this part of
 * the window, or after the delay. Requests are acknowledged sooner, along with their credit.
 */
#define ACKS_PER_WINDOW 4
#define ACK_DELAY_MS 256

/* More than all that may be committed beyond the window. */
#define BEYOND_WINDOW_MAX (8 * TIDE_MIB)

/* Up to this much unread input is likely to be pings, and is read without the application. */
#define LEFTOVER_MAX (4 * TIDE_KIB)

/* The most that one pass reads from one stream, to be fair to the others. */
#define BYTES_PER_PASS TIDE_MIB

/* Reading the clock for the flush timer would add half to the cost of every short send. */
#define SENDS_PER_CLOCK_READ 64U

static size_t unsent(const struct tide_stream *stream)
{
	return stream->outbox.committed - stream->outbox.sent;
}

static bool can_write(const struct tide_stream *stream)
{
	return stream->carrier && !stream->channel.hung_up;
}

/* After EFAULT the bad page may be in any segment of the write, so the first is tried alone. */
static ssize_t write_after_fault(struct tide_stream *stream, struct tide_segment *segment,
				 size_t offset)
{
	struct tide_segment alone = {
		.zcopy = segment->zcopy, .size = segment->size, .bytes = segment->bytes};
	ssize_t written = stream->carrier->ops->write(stream->carrier, &alone, offset, false);

	if (written != -EFAULT || !segment->zcopy)
		return written;
	tide_outbox_mark_unreadable(&stream->outbox, segment);
	return 0;
}

static void write_out(struct tide_stream *stream, bool more_to_come)
{
	struct tide_channel *channel = &stream->channel;
	struct tide_outbox *outbox = &stream->outbox;

	stream->gathered = 0;
	if (unsent(stream) && can_write(stream)) {
		struct tide_segment *segment = tide_outbox_unsent(outbox);
		size_t offset = outbox->sent - segment->position;
		ssize_t written =
			stream->carrier->ops->write(stream->carrier, segment, offset, more_to_come);

		if (tide_unlikely(written == -EFAULT)) {
			written = write_after_fault(stream, segment, offset);
			channel->progress->busy = true;
		}
		if (written < 0)
			tide_channel_hang_up(channel);
		else
			outbox->sent += (size_t) written;
		assert(outbox->sent <= outbox->committed);
	}
	stream->backed_up = unsent(stream) >= UNSENT_MAX;
	if (unsent(stream) && can_write(stream))
		tide_progress_defer(channel->progress, &stream->writing);
	else
		tide_list_remove(&stream->writing.member);
}

static void flush(struct tide_channel *channel)
{
	write_out(tide_stream_of(channel), false);
}

static void write_deferred(struct tide_task *task)
{
	flush(&tide_container(task, struct tide_stream, writing)->channel);
}

static bool starts_burst(const struct tide_stream *stream)
{
	return stream->pushed_in_pass != tide_progress_passes(stream->channel.progress);
}

/* A zero-copy frame is long enough by itself, and its sender is waiting for the FIN. */
static bool has_gathered_enough(const struct tide_stream *stream)
{
	return unsent(stream) && can_write(stream) &&
	       (unsent(stream) >= stream->carrier->ops->gather_max || stream->outbox.last->trailer);
}

/* The first send of a burst leaves at once, and the rest are gathered. */
static void push(struct tide_channel *channel, bool more)
{
	struct tide_stream *stream = tide_stream_of(channel);
	unsigned pass = tide_progress_passes(channel->progress);
	bool leaves_at_once = stream->pushed_in_pass != pass && !more;

	if (tide_unlikely(leaves_at_once || has_gathered_enough(stream)))
		write_out(stream, !leaves_at_once);
	if (more)
		return;
	stream->pushed_in_pass = pass;
	if (unsent(stream) && !(stream->gathered++ % SENDS_PER_CLOCK_READ))
		tide_flush_timer_arm(stream->flush_timer);
}

static bool has_room(struct tide_stream *stream, size_t unsent_max, size_t window)
{
	if (unsent(stream) >= unsent_max)
		write_out(stream, true);
	return unsent(stream) < unsent_max &&
	       stream->outbox.committed - stream->outbox.acknowledged < window;
}

static bool fits_behind_zcopy(const struct tide_stream *stream)
{
	return stream->zcopy_end > stream->outbox.acknowledged &&
	       stream->outbox.committed - stream->zcopy_end < BEHIND_ZCOPY_MAX;
}

/* After a failed allocation, says whether to try again. */
static bool make_memory(struct tide_stream *stream)
{
	return stream->channel.sink->make_memory(stream->channel.sink);
}

static uint8_t *reserve_in_outbox(struct tide_stream *stream, size_t size)
{
	uint8_t *room = tide_outbox_reserve(&stream->outbox, size);

	if (tide_unlikely(!room) && make_memory(stream))
		room = tide_outbox_reserve(&stream->outbox, size);
	return room;
}

static uint8_t *reserve(struct tide_stream *stream, size_t size)
{
	uint8_t *frame;

	if (!has_room(stream, UNSENT_MAX, stream->window) && !fits_behind_zcopy(stream))
		return NULL;
	frame = reserve_in_outbox(stream, sizeof(struct tide_frame) + size);
	return frame ? frame + sizeof(struct tide_frame) : NULL;
}

static struct tide_frame stamped(const struct tide_stream *stream, const struct tide_frame *frame)
{
	struct tide_frame header = *frame;

	header.position = (uint32_t) stream->inbox.received;
	header.sequence = stream->channel.next_out;
	header.epoch = stream->channel.epoch;
	return header;
}

static void note_frame_out(struct tide_stream *stream)
{
	stream->channel.next_out++;
	stream->ack_sent = stream->inbox.received;
	stream->owes_ack = false;
	tide_progress_defer(stream->channel.progress, &stream->writing);
}

static void commit(struct tide_stream *stream, const struct tide_frame *frame)
{
	struct tide_frame header = stamped(stream, frame);

	memcpy(tide_outbox_end(&stream->outbox), &header, sizeof(header));
	tide_outbox_commit(&stream->outbox, sizeof(header) + frame->length);
	note_frame_out(stream);
}

/* Returns how much the carrier took of a frame that is not in the outbox yet. */
static size_t write_through(struct tide_stream *stream, const struct tide_frame *frame,
			    const void *payload)
{
	struct tide_frame header = stamped(stream, frame);
	struct tide_segment body = {.size = frame->length, .bytes = (uint8_t *) payload};
	struct tide_segment head = {
		.next = &body, .size = sizeof(header), .bytes = (uint8_t *) &header};
	ssize_t written = stream->carrier->ops->write(stream->carrier, &head, 0, false);

	return written > 0 ? (size_t) written : 0;
}

static bool would_gather(const struct tide_stream *stream, size_t size)
{
	return !starts_burst(stream) && size < stream->carrier->ops->gather_max;
}

static bool can_write_through(const struct tide_stream *stream, const struct tide_frame *frame,
			      const struct tide_payload *payload)
{
	return frame->length >= WRITE_THROUGH_MIN && !payload->prefix_size &&
	       payload->buffer->size == frame->length && payload->buffer->count == 1 &&
	       !unsent(stream) && can_write(stream) && !would_gather(stream, frame->length);
}

/* After a write-through, the copy that a replay needs is made while the peer is already reading. */
static bool send_frame(struct tide_channel *channel, const struct tide_frame *frame,
		       const struct tide_payload *payload)
{
	struct tide_stream *stream = tide_stream_of(channel);
	uint8_t *to = reserve(stream, frame->length);
	size_t written = 0;

	if (!to)
		return false;
	if (can_write_through(stream, frame, payload))
		written = write_through(stream, frame, payload->buffer->parts[0].iov_base);
	tide_payload_copy(to, payload, frame->length);
	commit(stream, frame);
	stream->outbox.sent += written;
	return true;
}

/* This never shrinks, since what one carrier has let through may be replayed over another. */
void tide_stream_allow_unacknowledged(struct tide_stream *stream, size_t size)
{
	stream->unacknowledged_max = tide_max(stream->unacknowledged_max, size + BEYOND_WINDOW_MAX);
}

static uint64_t put(struct tide_channel *channel, const struct tide_frame *frame,
		    const struct tide_buffer *payload, const void *mr_desc)
{
	struct tide_stream *stream = tide_stream_of(channel);
	struct tide_frame header = stamped(stream, frame);
	/* However long the frames are, the next one goes while the peer is taking this one. */
	size_t window = tide_max(stream->window, frame->length + BEHIND_ZCOPY_MAX);

	assert(frame->type == TIDE_FRAME_DATA && frame->length == payload->size &&
	       frame->length <= TIDE_FRAME_DATA_MAX);
	if (!has_room(stream, stream->backed_up ? UNSENT_MAX : ZCOPY_UNSENT_MAX, window))
		return 0;
	tide_stream_allow_unacknowledged(stream, window + frame->length);
	if (header.flags & TIDE_FRAME_FIN_EARLY && !tide_outbox_expect_tail(&stream->outbox))
		header.flags &= (uint8_t) ~TIDE_FRAME_FIN_EARLY;
	if (!tide_outbox_append_zcopy(&stream->outbox, &header, payload, mr_desc) &&
	    !(make_memory(stream) &&
	      tide_outbox_append_zcopy(&stream->outbox, &header, payload, mr_desc)))
		return 0;
	stream->zcopy_end = stream->outbox.committed - sizeof(header);
	channel->next_out++; /* for the trailer */
	note_frame_out(stream);
	return stream->zcopy_end;
}

static bool peer_closed(const struct tide_channel *channel)
{
	struct tide_carrier *carrier = tide_stream_of(channel)->carrier;

	return carrier && carrier->ops->peer_closed && carrier->ops->peer_closed(carrier);
}

static void abort_path(struct tide_channel *channel)
{
	struct tide_carrier *carrier = tide_stream_of(channel)->carrier;

	if (carrier && carrier->ops->abort)
		carrier->ops->abort(carrier);
}

static void detach(struct tide_channel *channel)
{
	struct tide_stream *stream = tide_stream_of(channel);

	if (stream->carrier)
		stream->carrier->ops->close(stream->carrier);
	stream->carrier = NULL;
	channel->hung_up = false;
}

/* A frame that is being delivered may acknowledge more than the outbox has been told yet. */
static uint64_t acknowledged(const struct tide_channel *channel)
{
	const struct tide_stream *stream = tide_stream_of(channel);
	const struct tide_outbox *outbox = &stream->outbox;
	uint32_t more = stream->inbox.peer_received - (uint32_t) outbox->acknowledged;

	/* After a resume, replayed frames acknowledge less than the handshake did. */
	return outbox->acknowledged + (more <= outbox->sent - outbox->acknowledged ? more : 0);
}

static bool has_puts(const struct tide_channel *channel)
{
	return acknowledged(channel) < tide_stream_of(channel)->zcopy_end;
}

static void revoke_range(struct tide_channel *channel, const void *base, size_t size)
{
	struct tide_outbox *outbox = &tide_stream_of(channel)->outbox;
	struct tide_carrier *carrier = tide_stream_of(channel)->carrier;

	if (carrier && carrier->ops->revoke) {
		carrier->ops->release(carrier, acknowledged(channel));
		carrier->ops->revoke(carrier, base, size);
	}
	tide_outbox_revoke(outbox, base, size);
}

static bool finish(struct tide_channel *channel, const struct tide_buffer *payload, uint64_t end)
{
	struct tide_outbox *outbox = &tide_stream_of(channel)->outbox;

	tide_outbox_acknowledge(outbox, acknowledged(channel));
	if (outbox->acknowledged < end &&
	    !(channel->attr.sends_ahead && tide_outbox_keep_tail(outbox, end)))
		tide_channel_revoke(channel, payload);
	return outbox->unreadable_tail_end != end;
}

static size_t unread(const struct tide_stream *stream)
{
	return stream->carrier ? stream->carrier->ops->unread(stream->carrier) : 0;
}

/* A drain stops at a stall, or at an RDMA read that is under way. */
static uint64_t mark_input(struct tide_channel *channel)
{
	const struct tide_stream *stream = tide_stream_of(channel);
	bool reads_late = stream->carrier && stream->carrier->ops->reads_late;
	size_t left = channel->stalled || reads_late ? unread(stream) : 0;

	return left || channel->stalled ? stream->inbox.received + left : 0;
}

static bool past_mark(const struct tide_channel *channel, uint64_t mark)
{
	return tide_stream_of(channel)->inbox.frame_end > mark;
}

/*
 * An acknowledgement may exceed the window, or two full streams would wait for each other. It has a
 * limit all the same, for a peer that acknowledges nothing.
 */
static void send_idle_frame(struct tide_stream *stream)
{
	struct tide_outbox *outbox = &stream->outbox;

	if (stream->carrier && !stream->shut_down &&
	    outbox->committed - outbox->acknowledged < stream->unacknowledged_max &&
	    reserve_in_outbox(stream, sizeof(struct tide_frame)))
		commit(stream, &(struct tide_frame){.type = TIDE_FRAME_IDLE});
}

static bool holds_ack(const struct tide_stream *stream)
{
	return stream->inbox.received < stream->ack_held_until;
}

static void send_delayed_ack(struct tide_timer *timer)
{
	struct tide_stream *stream = tide_container(timer, struct tide_stream, ack_timer);

	if (stream->owes_ack && !holds_ack(stream))
		send_idle_frame(stream);
}

static void acknowledge_input(struct tide_stream *stream)
{
	stream->owes_ack |= stream->inbox.needs_ack && stream->ack_sent < stream->inbox.received;
	stream->inbox.needs_ack = false;
	if ((stream->inbox.received - stream->ack_sent >= stream->window / ACKS_PER_WINDOW &&
	     !holds_ack(stream)) ||
	    stream->ack_sent < stream->ack_due_at)
		send_idle_frame(stream);
	else if (stream->owes_ack && stream->ack_timer.when == TIDE_NEVER)
		/* Rounded, so that one wake-up serves all streams. */
		tide_progress_set_timer(
			stream->channel.progress, &stream->ack_timer,
			tide_round_up(tide_progress_now(stream->channel.progress) + 1,
				      ACK_DELAY_MS));
}

static bool read_up_to(struct tide_stream *stream, size_t budget, bool until_empty)
{
	struct tide_channel *channel = &stream->channel;
	uint64_t start = stream->inbox.received;
	struct tide_read_plan plan;

	while (!channel->stopped && !channel->stalled && stream->inbox.received - start < budget) {
		ssize_t got;

		if (!tide_inbox_prepare(&stream->inbox, &plan)) {
			if (make_memory(stream))
				continue;
			tide_channel_stall(channel);
			break;
		}
		got = stream->carrier->ops->read(stream->carrier, &plan);
		tide_inbox_fill(&stream->inbox, &plan, got > 0 ? (size_t) got : 0);
		if (tide_unlikely(got == -EFAULT && plan.placed)) {
			tide_inbox_unwritable(&stream->inbox);
			continue;
		}
		if (got < 0)
			tide_channel_hang_up(channel);
		if (got <= 0 || ((size_t) got < plan.size && !until_empty))
			break;
	}
	if (stream->inbox.received == start)
		return false;
	tide_outbox_acknowledge(&stream->outbox, acknowledged(channel));
	if (stream->carrier->ops->release)
		stream->carrier->ops->release(stream->carrier, stream->outbox.acknowledged);
	if (stream->carrier->ops->after_input)
		stream->carrier->ops->after_input(stream->carrier);
	acknowledge_input(stream);
	return true;
}

bool tide_stream_read(struct tide_stream *stream)
{
	return read_up_to(stream, BYTES_PER_PASS, false);
}

/* The budget bounds the time: the peer cannot write much beyond what it had written already. */
static void drain(struct tide_channel *channel)
{
	struct tide_stream *stream = tide_stream_of(channel);

	if (channel->stalled) {
		channel->stalled = false;
		tide_inbox_retry(&stream->inbox);
		tide_outbox_acknowledge(&stream->outbox, acknowledged(channel));
	}
	if (stream->carrier && (unread(stream) || channel->hung_up))
		read_up_to(stream, 2 * TIDE_FRAME_DATA_MAX + BEYOND_WINDOW_MAX, true);
}

static void ping(struct tide_channel *channel)
{
	struct tide_stream *stream = tide_stream_of(channel);

	if (!unsent(stream))
		send_idle_frame(stream);
}

/*
 * Input is a sign of life once, when it arrives. Unread input may be blocking more, so it is read.
 */
static bool heard(struct tide_channel *channel)
{
	struct tide_stream *stream = tide_stream_of(channel);
	size_t left = unread(stream);
	bool arrived = stream->inbox.received + left != stream->heard;

	stream->heard = stream->inbox.received + left;
	if (left && (!arrived || left <= LEFTOVER_MAX))
		tide_stream_read(stream);
	return arrived;
}

static size_t undelivered(struct tide_channel *channel)
{
	struct tide_stream *stream = tide_stream_of(channel);

	if (!stream->carrier)
		return stream->outbox.committed - stream->outbox.acknowledged;
	return unsent(stream) + stream->carrier->ops->undelivered(stream->carrier);
}

static void shut_down(struct tide_channel *channel)
{
	struct tide_stream *stream = tide_stream_of(channel);

	stream->shut_down = true;
	write_out(stream, false);
	if (can_write(stream) && !unsent(stream))
		stream->carrier->ops->shutdown(stream->carrier);
}

static uint64_t received(const struct tide_channel *channel)
{
	return tide_stream_of(channel)->inbox.received;
}

static void close_channel(struct tide_channel *channel)
{
	struct tide_stream *stream = tide_stream_of(channel);

	detach(channel);
	tide_list_remove(&stream->writing.member);
	tide_progress_set_timer(channel->progress, &stream->ack_timer, TIDE_NEVER);
	tide_flush_timer_put(stream->flush_timer);
	tide_outbox_clear(&stream->outbox);
	tide_inbox_clear(&stream->inbox);
	free(stream);
}

static const struct tide_channel_ops ops = {
	.send = send_frame,
	.push = push,
	.flush = flush,
	.drain = drain,
	.ping = ping,
	.heard = heard,
	.undelivered = undelivered,
	.shutdown = shut_down,
	.mark_input = mark_input,
	.past_mark = past_mark,
	.received = received,
	.peer_closed = peer_closed,
	.abort = abort_path,
	.detach = detach,
	.close = close_channel,
};

static const struct tide_bulk_ops bulk_ops = {
	.put = put,
	.finish = finish,
	.has_puts = has_puts,
	.revoke = revoke_range,
};

bool tide_carrier_prepare(struct tide_carrier *carrier, struct tide_iface *iface)
{
	struct tide_stream *stream = malloc(sizeof(*stream));

	if (!stream || !tide_flush_timer_get(&iface->flush_timer, iface->progress)) {
		free(stream);
		return false;
	}
	*stream = (struct tide_stream){
		.channel = {.bulk = &bulk_ops, .progress = iface->progress, .ops = &ops},
		.flush_timer = &iface->flush_timer,
		.outbox.pools = &iface->segments,
		.inbox = {.channel = &stream->channel, .stages = &iface->stages},
		.pushed_in_pass = tide_progress_passes(iface->progress) - 1,
	};
	tide_task_init(&stream->writing, write_deferred);
	tide_timer_init(&stream->ack_timer, send_delayed_ack);
	carrier->spare = stream;
	return true;
}

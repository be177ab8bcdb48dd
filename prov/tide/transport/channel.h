/*
 * What a transport gives to one epoch of a link: frames in order, each exactly once.
 *
 * A channel never calls back to report trouble, and is never closed from inside a delivery. It
 * notes what happened and defers its sink's task, which is free to close it.
 */
#ifndef TIDE_TRANSPORT_CHANNEL_H
#define TIDE_TRANSPORT_CHANNEL_H

#include "progress/progress.h"
#include "transport/shm/ring_reader.h"
#include "transport/shm/ring_writer.h"
#include "util/settings.h"

/* From one ring in one pass, to be fair to the others. */
#define TIDE_BATCH_MAX 64U

/* The layer above. */
struct tide_sink {
	/*
	 * A NULL payload is a piece of a DATA frame that went where `place` said. Returns false if
	 * there is no memory to take the frame, which is never so for DATA; the channel then
	 * stalls.
	 */
	bool (*deliver)(struct tide_sink *sink, const struct tide_frame *frame,
			const void *payload);
	/* Admits and takes up to TIDE_BATCH_MAX records, in place of `deliver`; false if none. */
	bool (*take_batch)(struct tide_sink *sink, struct tide_ring_reader *reader);
	/* Where the rest of a DATA frame belongs; false if it is not wanted. */
	bool (*place)(struct tide_sink *sink, const struct tide_frame *frame,
		      struct tide_buffer *to);
	struct tide_task task;
};

struct tide_channel;

struct tide_channel_ops {
	void *(*reserve)(struct tide_channel *channel, size_t size);
	/* Delivers all that has reached this host, in bounded time. */
	void (*drain)(struct tide_channel *channel);
	void (*ping)(struct tide_channel *channel);
	/* Whether the peer has shown life since the last call. It may deliver frames. */
	bool (*heard)(struct tide_channel *channel);
	/* How many committed bytes have yet to reach the peer's host. */
	size_t (*undelivered)(struct tide_channel *channel);
	/* After the last frame. Once that is out, the peer sees a hang-up. Call until it has. */
	void (*shutdown)(struct tide_channel *channel);
	/* Marks the end of the input that a drain had to leave behind; 0 if it left none. */
	uint64_t (*mark_input)(struct tide_channel *channel);
	/* Whether the frame that is being delivered came after that mark. */
	bool (*past_mark)(const struct tide_channel *channel, uint64_t mark);
	/* Lets go of the path. A stream can be given another. */
	void (*detach)(struct tide_channel *channel);
	void (*close)(struct tide_channel *channel);
};

struct tide_channel {
	uint32_t next_out;
	uint32_t next_in;
	uint8_t epoch;
	bool stopped; /* nothing more is delivered */
	bool stalled; /* input is waiting for memory; a drain tries again */
	bool hung_up;
	enum tide_transport transport;
	uint32_t eager_max; /* the largest message that goes in one frame */
	uint32_t head_max;  /* how much of a longer one goes with its request */
	uint32_t chunk_max; /* the largest DATA frame */
	const char *fault;  /* why the epoch cannot go on */
	struct tide_sink *sink;
	struct tide_progress *progress;
	const struct tide_channel_ops *ops;
	struct tide_ring_writer writer; /* on shared memory, so that small sends are inlined */
};

/* A stream keeps output until it is told to write, and can send from the caller's buffers. */
void tide_stream_commit(struct tide_channel *channel, const struct tide_frame *frame);
bool tide_stream_lend(struct tide_channel *channel, const struct tide_frame *frame,
		      const struct tide_buffer *payload);
void tide_stream_send_from(struct tide_channel *channel, const struct tide_frame *frame,
			   const void *payload);
void tide_stream_recall(struct tide_channel *channel, const void *base, size_t size);
void tide_stream_hurry(struct tide_channel *channel);
void tide_stream_flush(struct tide_channel *channel);

/* A loan is over once this reaches its end. */
uint64_t tide_stream_acknowledged(const struct tide_channel *channel);

/* Where the latest loan ends; 0 if none was made. */
uint64_t tide_stream_lent_until(const struct tide_channel *channel);

/*
 * Takes back a payload whose last loan ends at `end`, with a copy of what is unacknowledged.
 * Returns false if the peer may have answered early, and the rest turns out to be unreadable.
 */
bool tide_stream_reclaim(struct tide_channel *channel, const struct tide_buffer *payload,
			 uint64_t end);

static inline bool tide_channel_is_stream(const struct tide_channel *channel)
{
	return !channel->writer.ring;
}

/* Where a frame's payload goes, or NULL while there is no room. A commit must follow. */
TIDE_INLINE void *tide_channel_reserve(struct tide_channel *channel, size_t size)
{
	struct tide_ring_writer *writer = &channel->writer;

	if (tide_likely(size <= TIDE_RING_INLINE_MAX && tide_ring_has_lines(writer)))
		return writer->draft;
	return channel->ops->reserve(channel, size);
}

/* Fills what was reserved from part of a buffer. */
static inline void tide_channel_fill(struct tide_channel *channel, uint8_t *to,
				     const struct tide_buffer *from, size_t offset, size_t size)
{
	struct tide_buffer slice;

	if (size < TIDE_COPIER_MIN || tide_channel_is_stream(channel)) {
		tide_buffer_read(from, offset, to, size);
		return;
	}
	tide_buffer_slice(from, offset, size, &slice);
	for (const struct iovec *part = slice.parts; part != slice.parts + slice.count; part++) {
		tide_copier_copy(&channel->writer.copier, to, part->iov_base, part->iov_len);
		to += part->iov_len;
	}
}

/* Reserves for the epoch's last frame, which has no payload. A full ring still takes it. */
static inline bool tide_channel_reserve_last(struct tide_channel *channel)
{
	return !tide_channel_is_stream(channel) || tide_channel_reserve(channel, 0);
}

/* Gives a frame for a ring its place in the epoch. */
TIDE_INLINE struct tide_record tide_channel_record(struct tide_channel *channel,
						   struct tide_frame frame)
{
	uint32_t kind = tide_record_kind(frame.type, frame.flags, frame.context, channel->epoch);

	/*
	 * Work it out here. Later, a byte that was spilt and is loaded as a word would wait for
	 * every store before it, and so for the reader's cache.
	 */
	__asm__ volatile("" : "+r"(kind));
	return (struct tide_record){
		.sequence = channel->next_out++,
		.length = frame.length,
		.kind = kind,
		.credit = frame.credit,
		.id = frame.id,
		.tag = frame.tag,
		.data = frame.data,
	};
}

TIDE_INLINE void tide_channel_commit_to_ring(struct tide_channel *channel,
					     struct tide_record record, const void *payload)
{
	tide_ring_commit(&channel->writer, record, payload);
	if (tide_unlikely(!tide_ring_is_polled(&channel->writer)))
		tide_ring_alert(&channel->writer);
}

TIDE_INLINE void tide_channel_commit(struct tide_channel *channel, struct tide_frame frame)
{
	if (tide_likely(!tide_channel_is_stream(channel))) {
		tide_channel_commit_to_ring(channel, tide_channel_record(channel, frame),
					    channel->writer.draft);
	} else {
		struct tide_frame copy = frame; /* so that the other branch keeps it in registers */

		tide_stream_commit(channel, &copy);
	}
}

/* Fills what was reserved, commits it, and hurries it. */
TIDE_INLINE void tide_channel_send(struct tide_channel *channel, struct tide_frame frame,
				   void *reserved, const void *payload)
{
	if (tide_likely(!tide_channel_is_stream(channel))) {
		struct tide_record record = tide_channel_record(channel, frame);

		if (frame.length > TIDE_RING_INLINE_MAX)
			tide_copier_copy(&channel->writer.copier, reserved, payload, frame.length);
		tide_channel_commit_to_ring(channel, record, payload);
	} else {
		struct tide_frame copy = frame;

		tide_stream_send_from(channel, &copy, payload);
	}
}

/* After a send by the application: the first of a burst leaves at once, the rest are gathered. */
TIDE_INLINE void tide_channel_hurry(struct tide_channel *channel)
{
	if (tide_unlikely(tide_channel_is_stream(channel)))
		tide_stream_hurry(channel);
}

static inline void tide_channel_flush(struct tide_channel *channel)
{
	if (tide_channel_is_stream(channel))
		tide_stream_flush(channel);
}

/* Once this returns, the channel neither reads nor writes that memory. */
static inline void tide_channel_recall(struct tide_channel *channel, const void *base, size_t size)
{
	if (tide_channel_is_stream(channel))
		tide_stream_recall(channel, base, size);
}

static inline void tide_channel_stop(struct tide_channel *channel)
{
	channel->stopped = true;
	tide_progress_defer(channel->progress, &channel->sink->task);
}

static inline void tide_channel_fail(struct tide_channel *channel, const char *fault)
{
	if (!channel->stopped)
		channel->fault = fault;
	tide_channel_stop(channel);
}

static inline void tide_channel_hang_up(struct tide_channel *channel)
{
	channel->hung_up = true;
	tide_progress_defer(channel->progress, &channel->sink->task);
}

static inline void tide_channel_stall(struct tide_channel *channel)
{
	channel->stalled = true;
	tide_progress_defer(channel->progress, &channel->sink->task);
}

/* Delivers a frame that has been admitted. If that returns false, the frame must come again. */
TIDE_INLINE bool tide_channel_deliver(struct tide_channel *channel, const struct tide_frame *frame,
				      const void *payload)
{
	if (tide_likely(channel->sink->deliver(channel->sink, frame, payload)))
		return true;
	channel->next_in--;
	tide_channel_stall(channel);
	return false;
}

/* The first check on every frame that comes in. */
TIDE_INLINE bool tide_channel_admit(struct tide_channel *channel, const struct tide_frame *frame)
{
	if (tide_likely(frame->epoch == channel->epoch && frame->sequence == channel->next_in)) {
		channel->next_in++;
		return true;
	}
	tide_channel_fail(channel, "a frame is from another epoch, or out of sequence");
	return false;
}

#endif

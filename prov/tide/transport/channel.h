/*
 * A channel is what a transport gives to one epoch of a link: frames in order, each exactly once.
 * This header is all that the protocol knows of a transport.
 *
 * A channel never calls back to report trouble, and is never closed from inside a delivery. It
 * notes what happened and defers its sink's task, which is free to close it.
 */
#ifndef TIDE_TRANSPORT_CHANNEL_H
#define TIDE_TRANSPORT_CHANNEL_H

#include "progress/progress.h"
#include "transport/frame.h"
#include "transport/one_sided.h"
#include "transport/table.h"
#include "util/buffer.h"
#include "util/settings.h"

/* The most frames that one pass takes from one channel, to be fair to the others. */
#define TIDE_BATCH_MAX 64U

struct tide_channel;
struct tide_record;
struct tide_ring_reader;

/* Whoever gets a channel's input. */
struct tide_sink {
	/*
	 * Takes one frame. A NULL payload is a piece of a DATA frame that went where `place` said.
	 * Returns false if there is no memory for the frame, which is never so for DATA; the
	 * channel then stalls.
	 */
	bool (*deliver)(struct tide_sink *sink, const struct tide_frame *frame,
			const void *payload);
	/* Says where the rest of a DATA frame belongs. Returns false if it is not wanted. */
	bool (*place)(struct tide_sink *sink, const struct tide_frame *frame,
		      struct tide_buffer *to);
	/*
	 * The same for a DATA frame that has yet to be delivered. It may be filled at once, and
	 * returning false says only that its turn has to come first. It gives the buffer's
	 * descriptor too.
	 */
	bool (*place_ahead)(struct tide_sink *sink, const struct tide_frame *frame,
			    struct tide_buffer *to, const void **mr_desc);
	/* A one-sided write of the peer's has landed. */
	void (*written)(struct tide_sink *sink, size_t size);
	/* An allocation has failed. Returns true if memory has been freed for another try. */
	bool (*make_memory)(struct tide_sink *sink);
	/*
	 * The fast path takes frames straight from a ring, and admits them itself: a record of one
	 * line, which the caller then passes, or several. Each returns false if it took none.
	 */
	bool (*take_line)(struct tide_sink *sink, const volatile struct tide_record *record);
	bool (*take_batch)(struct tide_sink *sink, struct tide_ring_reader *reader);
	struct tide_task task; /* deferred when the channel has something to report */
};

/* A frame's payload: a short prefix, and then the bytes of `buffer` from `offset` on. */
struct tide_payload {
	const void *prefix;
	size_t prefix_size;
	const struct tide_buffer *buffer;
	size_t offset;
};

struct tide_channel_ops {
	/*
	 * Copies a frame into the channel, and fills in its position, sequence and epoch. `payload`
	 * is NULL for an empty one. Returns false if there is no room. A channel whose peer may
	 * have stopped reading must keep room for TIDE_FRAME_BYE if it can.
	 */
	bool (*send)(struct tide_channel *channel, const struct tide_frame *frame,
		     const struct tide_payload *payload);
	/*
	 * Is called after each send by the application. The channel may hold frames back to write a
	 * burst at once; `more` says that the application has promised another.
	 */
	void (*push)(struct tide_channel *channel, bool more);
	/* Writes out whatever has been gathered. */
	void (*flush)(struct tide_channel *channel);
	/* Delivers all that has reached this host, in bounded time. It also retries a stall. */
	void (*drain)(struct tide_channel *channel);
	/* Shows the peer that we are alive, without its application's help. */
	void (*ping)(struct tide_channel *channel);
	/* Says whether the peer has shown life since the last call. It may deliver frames. */
	bool (*heard)(struct tide_channel *channel);
	/* Says how many bytes that were sent have yet to reach the peer's host. */
	size_t (*undelivered)(struct tide_channel *channel);
	/*
	 * Is called after the last frame, and again until the link ends. Once that frame is out,
	 * the peer sees a hang-up.
	 */
	void (*shutdown)(struct tide_channel *channel);
	/*
	 * Returns a mark for the end of the input that has reached this host but that a drain had
	 * to leave unread, or 0 if there is none. A purge drops frames up to it.
	 */
	uint64_t (*mark_input)(struct tide_channel *channel);
	/* Says whether the frame that is being delivered came after that mark. */
	bool (*past_mark)(const struct tide_channel *channel, uint64_t mark);
	/* Says how much of the epoch has come, for a replay. NULL unless the channel replays. */
	uint64_t (*received)(const struct tide_channel *channel);
	/*
	 * Says whether the peer's host has closed the path, as it does for a process that ends.
	 * After `abort`, our `detach` looks like a break instead. Both are NULL unless the channel
	 * replays.
	 */
	bool (*peer_closed)(const struct tide_channel *channel);
	void (*abort)(struct tide_channel *channel);
	/* Lets go of the path. A channel that can replay may then be given another. */
	void (*detach)(struct tide_channel *channel);
	void (*close)(struct tide_channel *channel);
};

/*
 * Moves long data between the application's buffers with no copy, for a channel that can. Such a
 * channel goes on using a buffer after the call that named it, so each use has to be ended.
 */
struct tide_bulk_ops {
	/*
	 * Sends a DATA frame whose payload stays in the caller's buffer until the peer has it.
	 * Returns where that range ends in the channel's output, or 0 if there is no room.
	 */
	uint64_t (*put)(struct tide_channel *channel, const struct tide_frame *frame,
			const struct tide_buffer *payload, const void *mr_desc);
	/*
	 * Gives back a buffer whose last put ends at `end`; what the peer lacks of it is copied.
	 * Returns false if the peer may have sent its FIN early, and the rest is unreadable.
	 */
	bool (*finish)(struct tide_channel *channel, const struct tide_buffer *buffer,
		       uint64_t end);
	/* Says whether any put has yet to reach the peer. */
	bool (*has_puts)(const struct tide_channel *channel);
	/* Once this returns, the channel neither reads nor writes that memory. */
	void (*revoke)(struct tide_channel *channel, const void *base, size_t size);
};

/* What a channel can do. The protocol asks this, and never which transport it has. */
struct tide_channel_attr {
	uint32_t eager_max;	    /* the longest message that goes in one frame; 4 KiB or more */
	uint32_t head_max;	    /* how much of a longer request goes in its first frame */
	uint32_t chunk_max;	    /* the longest DATA frame */
	uint32_t message_chunk_max; /* if it is more: the longest one of a message */
	bool sends_ahead; /* a round trip is slow: see TIDE_FRAME_AHEAD and TIDE_FRAME_FIN_EARLY */
	bool is_ring;	  /* it is a struct tide_shm, which the fast path writes directly */
};

struct tide_channel {
	uint32_t next_out; /* sequence numbers */
	uint32_t next_in;
	uint8_t epoch;
	bool stopped;	     /* nothing more is delivered */
	bool stalled;	     /* input is waiting for memory */
	bool hung_up;	     /* the path has ended; what came before that can still be drained */
	bool wants_fallback; /* its transport has failed; a resume should avoid that one */
	struct tide_channel_attr attr;
	enum tide_transport transport; /* for reports alone */
	const char *fault;	       /* why the epoch cannot go on */
	struct tide_sink *sink;
	struct tide_progress *progress;
	const struct tide_channel_ops *ops;
	const struct tide_bulk_ops *bulk;	    /* NULL if every byte is copied */
	const struct tide_one_sided_ops *one_sided; /* NULL unless the present path can do that */
	uint32_t writes_started;		    /* the number of our latest one-sided write */
	uint32_t landed; /* and that of the peer's latest that is here whole */
};

/* Ends the channel's use of a buffer. `channel` may be NULL. */
static inline void tide_channel_revoke(struct tide_channel *channel,
				       const struct tide_buffer *buffer)
{
	for (size_t i = 0; channel && channel->bulk && i < buffer->count; i++)
		channel->bulk->revoke(channel, buffer->parts[i].iov_base, buffer->parts[i].iov_len);
}

static inline bool tide_channel_has_puts(const struct tide_channel *channel)
{
	return channel && channel->bulk && channel->bulk->has_puts(channel);
}

/* The rest is for the transports. */

TIDE_INLINE void tide_payload_copy(uint8_t *to, const struct tide_payload *payload, size_t length)
{
	if (!length)
		return;
	if (tide_likely(!payload->prefix_size && payload->buffer->count == 1)) {
		tide_copy(to,
			  (const uint8_t *) payload->buffer->parts[0].iov_base + payload->offset,
			  length);
		return;
	}
	tide_copy_short(to, payload->prefix, payload->prefix_size);
	tide_buffer_read(payload->buffer, payload->offset, to + payload->prefix_size,
			 length - payload->prefix_size);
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

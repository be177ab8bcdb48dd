/*
 * A channel over a *carrier* that moves bytes. The stream outlives its carrier: given another, it
 * goes on from the very byte that the peer has reached.
 */
#ifndef TIDE_TRANSPORT_STREAM_STREAM_H
#define TIDE_TRANSPORT_STREAM_STREAM_H

#include <sys/types.h>

#include "transport/stream/flush_timer.h"
#include "transport/stream/inbox.h"
#include "transport/stream/outbox.h"

struct tide_carrier;

struct tide_carrier_ops {
	uint32_t window;     /* no more is sent while this much is unacknowledged */
	uint32_t chunk_max;  /* the largest DATA frame */
	bool sends_ahead;    /* as in struct tide_channel_attr */
	bool reads_late;     /* input that has reached this host may take an RDMA read to get */
	uint32_t gather_max; /* a burst is written whenever this much of it has gathered */
	/*
	 * Each returns how many bytes it moved; -EFAULT if it could not reach the application's
	 * memory; or another negative errno once the path has ended. A write starts
	 * `offset` bytes into the chain of segments. Moving fewer than it could means a wait, after
	 * which the data reactor is ready; but with `more_to_come`, a write may leave a short
	 * packet.
	 */
	ssize_t (*write)(struct tide_carrier *carrier, const struct tide_segment *segments,
			 size_t offset, bool more_to_come);
	ssize_t (*read)(struct tide_carrier *carrier, struct tide_read_plan *plan);
	/* How many bytes have reached this host and have not been read. Reads then get them. */
	size_t (*unread)(struct tide_carrier *carrier);
	/* How many of the bytes that were written have yet to reach the peer's host, at most. */
	size_t (*undelivered)(struct tide_carrier *carrier);
	/* Nothing more will be written: see the channel's operation. */
	void (*shutdown)(struct tide_carrier *carrier);
	/* As the channel's; NULL if a close and a break look alike. */
	bool (*peer_closed)(struct tide_carrier *carrier);
	void (*abort)(struct tide_carrier *carrier);
	void (*close)(struct tide_carrier *carrier);

	/*
	 * For a carrier whose device uses the application's memory between calls; else NULL.
	 * `release` says how much the peer has received. After `revoke`, the device neither writes
	 * nor serves that memory, even if the path has to end for it.
	 */
	void (*release)(struct tide_carrier *carrier, uint64_t position);
	void (*revoke)(struct tide_carrier *carrier, const void *base, size_t size);

	/* Optional. Is called once the frames that have been read are delivered. */
	void (*after_input)(struct tide_carrier *carrier);
	/* Optional. Changes what the channel says of itself while it has this carrier. */
	void (*adjust)(struct tide_carrier *carrier, struct tide_channel_attr *attr);
};

struct tide_carrier {
	const struct tide_carrier_ops *ops;
	enum tide_transport transport;
	struct tide_stream *stream; /* NULL until it is attached */
	struct tide_stream *spare;  /* until then: the stream that a new epoch would get */
};

struct tide_stream {
	struct tide_channel channel;
	struct tide_carrier *carrier; /* NULL between paths */
	struct tide_outbox outbox;
	struct tide_inbox inbox;
	uint64_t zcopy_end;	   /* the position at which the latest zero-copy payload ends */
	uint32_t window;	   /* the latest carrier's */
	uint64_t ack_sent;	   /* as much of the input as we have acknowledged */
	uint64_t heard;		   /* how much input had reached this host at the last `heard` */
	uint64_t ack_due_at;	   /* the peer keeps memory locked until we acknowledge this much */
	uint64_t ack_held_until;   /* and has no use for an acknowledgement of less than this */
	size_t unacknowledged_max; /* not even an acknowledgement is committed beyond this */
	bool backed_up;		   /* the carrier was full at the last write */
	bool owes_ack;
	bool shut_down;		 /* its last frame has been committed */
	unsigned pushed_in_pass; /* a second send in the same pass makes a burst */
	unsigned gathered;	 /* sends without FI_MORE since the last write */
	struct tide_flush_timer *flush_timer;
	struct tide_task writing;
	struct tide_timer ack_timer;
};

static inline struct tide_stream *tide_stream_of(const struct tide_channel *channel)
{
	return tide_container(channel, struct tide_stream, channel);
}

/* Makes the carrier's spare stream. Returns false for lack of memory or descriptors. */
bool tide_carrier_prepare(struct tide_carrier *carrier, struct tide_iface *iface);

/* Frees the spare stream, if the carrier still has one. */
void tide_carrier_drop_spare(struct tide_carrier *carrier);

/* Puts a prepared carrier under the stream *channel or, if that is NULL, under its spare one. */
void tide_carrier_attach(struct tide_carrier *carrier, const struct tide_attachment *attachment,
			 struct tide_channel **channel);

/* Takes over the carrier. `position` is how much the peer says that it has received. */
void tide_stream_attach(struct tide_stream *stream, struct tide_carrier *carrier,
			uint64_t position);

/* Lets acknowledgements go while that much, and a margin, is unacknowledged. */
void tide_stream_allow_unacknowledged(struct tide_stream *stream, size_t size);

/* For the carrier to call when it may have input. Returns whether anything came. */
bool tide_stream_read(struct tide_stream *stream);

#endif

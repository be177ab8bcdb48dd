/*
 * The shared-memory transport: a ring each way, and a Unix socket that carries only wake-ups and
 * the hang-up at the peer's death.
 *
 * A few *hot* rings are polled. The rest are *cold*, and found through the worker's bell.
 */
#ifndef TIDE_TRANSPORT_SHM_SHM_H
#define TIDE_TRANSPORT_SHM_SHM_H

#include "transport/channel.h"
#include "transport/shm/pace.h"
#include "transport/shm/reply.h"
#include "transport/shm/ring_reader.h"
#include "transport/shm/ring_writer.h"

#define TIDE_SHM_HOT_MAX 16

extern const struct tide_transport_ops tide_shm_transport;

/* Our half of a path. The descriptors of our ring and our bell go with it. */
struct tide_shm_terms {
	uint32_t bell_bit;
};

/* One worker's shared-memory channels. */
struct tide_shm_iface {
	struct tide_poller poller;
	struct tide_bell *bell;
	unsigned hot_count;
	struct tide_shm *hot[TIDE_SHM_HOT_MAX];
	struct tide_progress *progress;
	struct tide_iface *all;
	struct tide_list *by_bit; /* TIDE_BELL_BITS lists of channels */
	struct tide_list blocked; /* channels that found their ring full */
	size_t channels;
	uint64_t sleeps;
	uint32_t next_bit;
	int bell_fd;
	bool sweeps_soon;
	bool slept;		 /* since the last sweep */
	struct tide_timer sweep; /* turns idle hot rings cold */
};

struct tide_shm {
	struct tide_channel channel;
	struct tide_ring_writer writer;
	struct tide_ring_reader reader;
	struct tide_pace pace;
	struct tide_reply_timing reply;
	struct tide_shm_iface *iface;
	enum tide_ring_attention attention; /* as we last set it */
	uint32_t bell_bit;
	uint32_t swept_at_line; /* the reader's position at the last sweep */
	uint32_t pings_heard;
	uint32_t bulk_at_last_check;
	int ring_fd;
	struct tide_list of_bit;
	struct tide_list blocked;
	struct tide_watch wake_ups;
	struct tide_watch hang_up;
	struct tide_timer second_look;	 /* at a ring that is no longer polled */
	struct tide_timer discard_timer; /* gives back the pages of an idle bulk area */
};

static inline struct tide_shm *tide_shm_of(struct tide_channel *channel)
{
	return tide_container(channel, struct tide_shm, channel);
}

void *tide_shm_reserve_slowly(struct tide_shm *shm, size_t size);

/* Returns where a payload goes, or NULL while there is no room. tide_shm_commit must follow. */
TIDE_INLINE void *tide_shm_reserve(struct tide_shm *shm, size_t size)
{
	if (tide_likely(size <= TIDE_RING_INLINE_MAX && tide_ring_has_lines(&shm->writer)))
		return shm->writer.draft;
	return tide_shm_reserve_slowly(shm, size);
}

/* Gives a frame its place in the epoch. */
TIDE_INLINE struct tide_record tide_shm_record(struct tide_shm *shm, struct tide_frame frame)
{
	uint32_t kind =
		tide_record_kind(frame.type, frame.flags, frame.context, shm->channel.epoch);

	/*
	 * This makes the compiler build the word now. If it spilt the bytes and loaded them as a
	 * word later, that load would wait for every store before it, and so for the reader's
	 * cache.
	 */
	__asm__ volatile("" : "+r"(kind));
	return (struct tide_record){
		.sequence = shm->channel.next_out++,
		.length = frame.length,
		.kind = kind,
		.credit = frame.credit,
		.id = frame.id,
		.tag = frame.tag,
		.data = frame.data,
	};
}

/*
 * `payload` is copied if it goes inline; a longer one is in the reserved place already. Returns
 * whether tide_ring_follow_up is due, which is left to the caller so that this makes no call.
 */
TIDE_INLINE bool tide_shm_write(struct tide_shm *shm, struct tide_record record,
				const void *payload)
{
	bool starts_turn = shm->writer.line == shm->writer.turn;

	tide_ring_commit(&shm->writer, record, payload);
	if (starts_turn)
		tide_ring_expect_record(&shm->reader);
	return tide_ring_needs_follow_up(&shm->writer, record.length);
}

TIDE_INLINE void tide_shm_commit(struct tide_shm *shm, struct tide_record record,
				 const void *payload)
{
	if (tide_shm_write(shm, record, payload))
		tide_ring_follow_up(&shm->writer, record.length);
}

/* The polling of rings, in iface.c. */

/* Makes the worker's state on first use. Returns NULL for lack of memory. */
struct tide_shm_iface *tide_shm_iface_of(struct tide_iface *all);

void tide_shm_iface_destroy(struct tide_iface *all);

/* Gives the channel its bit, and makes the bell if it is the first. */
int tide_shm_iface_add(struct tide_shm_iface *iface, struct tide_shm *shm);
void tide_shm_iface_start(struct tide_shm *shm);
void tide_shm_iface_remove(struct tide_shm *shm);

#endif

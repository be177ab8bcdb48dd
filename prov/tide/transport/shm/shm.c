/* The life of one shared-memory channel. */
#include "transport/shm/shm.h"

#include <assert.h>
#include <errno.h>
#include <sys/socket.h>

#include "transport/path.h"
#include "transport/shm/memfd.h"
#include "transport/shm/read.h"
#include "util/memory.h"
#include "util/process.h"

#define EAGER_MAX (16 * TIDE_KIB)
#define CHUNK_MAX (32 * TIDE_KIB)

/* A bulk area that has gone unused for this long gives its pages back. */
#define DISCARD_MS 1000

static void discard_later(struct tide_shm *shm)
{
	shm->bulk_at_last_check = shm->writer.bulk;
	tide_progress_set_timer(shm->channel.progress, &shm->discard_timer,
				tide_progress_now(shm->channel.progress) + DISCARD_MS);
}

static void discard_if_idle(struct tide_timer *timer)
{
	struct tide_shm *shm = tide_container(timer, struct tide_shm, discard_timer);
	struct tide_ring_writer *writer = &shm->writer;

	tide_ring_refresh(writer);
	if (writer->bulk == shm->bulk_at_last_check &&
	    writer->bulk_limit - writer->bulk == TIDE_RING_BULK)
		tide_memfd_discard(writer->ring->bulk, TIDE_RING_BULK);
	else
		discard_later(shm);
}

void *tide_shm_reserve_slowly(struct tide_shm *shm, size_t size)
{
	void *payload = tide_ring_reserve(&shm->writer, size);

	if (!payload) {
		if (!tide_list_linked(&shm->blocked))
			tide_list_append(&shm->iface->blocked, &shm->blocked);
	} else if (size > TIDE_RING_INLINE_MAX && shm->discard_timer.when == TIDE_NEVER) {
		discard_later(shm);
	}
	return payload;
}

static TIDE_NOINLINE void copy_long(struct tide_shm *shm, uint8_t *to,
				    const struct tide_payload *payload, size_t length)
{
	struct tide_buffer slice;

	tide_copy_short(to, payload->prefix, payload->prefix_size);
	to += payload->prefix_size;
	tide_buffer_slice(payload->buffer, payload->offset, length - payload->prefix_size, &slice);
	for (const struct iovec *part = slice.parts; part != slice.parts + slice.count; part++) {
		tide_copier_copy(&shm->writer.copier, to, part->iov_base, part->iov_len);
		to += part->iov_len;
	}
}

static bool send_frame(struct tide_channel *channel, const struct tide_frame *frame,
		       const struct tide_payload *payload)
{
	struct tide_shm *shm = tide_shm_of(channel);
	/* Every other frame leaves a line for BYE. */
	uint8_t *to = frame->type == TIDE_FRAME_BYE ? shm->writer.draft
						    : tide_shm_reserve(shm, frame->length);

	assert(frame->length <= TIDE_FRAME_PAYLOAD_MAX &&
	       (frame->type != TIDE_FRAME_BYE || !frame->length));
	if (!to)
		return false;
	if (frame->length < TIDE_COPIER_MIN)
		tide_payload_copy(to, payload, frame->length);
	else
		copy_long(shm, to, payload, frame->length);
	tide_shm_commit(shm, tide_shm_record(shm, *frame), to);
	return true;
}

/* The peer sees each frame as soon as it is in the ring, so there is nothing to push or flush. */
static void push(struct tide_channel *channel, bool more)
{
	(void) channel;
	(void) more;
}

static void flush(struct tide_channel *channel)
{
	(void) channel;
}

static void drain(struct tide_channel *channel)
{
	channel->stalled = false;
	tide_shm_read(tide_shm_of(channel), TIDE_RING_LINES);
}

static void ping(struct tide_channel *channel)
{
	atomic_fetch_add_explicit(&tide_shm_of(channel)->writer.ring->pings, 1,
				  memory_order_relaxed);
}

static bool heard(struct tide_channel *channel)
{
	struct tide_shm *shm = tide_shm_of(channel);
	uint32_t before = shm->pings_heard;

	shm->pings_heard = channel->next_in +
			   atomic_load_explicit(&shm->reader.ring->pings, memory_order_relaxed);
	return shm->pings_heard != before;
}

/* Nothing is ever undelivered, since the peer keeps the ring mapped for as long as it needs it. */
static size_t undelivered(struct tide_channel *channel)
{
	(void) channel;
	return 0;
}

static void shut_down(struct tide_channel *channel)
{
	shutdown(tide_shm_of(channel)->writer.socket, SHUT_WR);
}

/* The mark is the sequence number of the next frame to come, with a bit to keep it from 0. */
static uint64_t mark_input(struct tide_channel *channel)
{
	struct tide_ring_reader reader = tide_shm_of(channel)->reader;
	uint32_t count = 0;

	if (!channel->stalled)
		return 0;
	for (; count < TIDE_RING_LINES && tide_ring_has_record(&reader); count++)
		reader.line += tide_ring_lines_for(tide_ring_peek(&reader)->length);
	return 1ULL << 32 | (channel->next_in + count);
}

static bool past_mark(const struct tide_channel *channel, uint64_t mark)
{
	return (int32_t) (channel->next_in - (uint32_t) mark) > 0;
}

static void detach(struct tide_channel *channel)
{
	struct tide_shm *shm = tide_shm_of(channel);

	tide_reactor_forget(&channel->progress->data, &shm->wake_ups);
	tide_reactor_forget(&channel->progress->control, &shm->hang_up);
	tide_fd_close(&shm->writer.socket);
}

static void close_channel(struct tide_channel *channel)
{
	struct tide_shm *shm = tide_shm_of(channel);

	detach(channel);
	tide_shm_iface_remove(shm);
	tide_progress_set_timer(channel->progress, &shm->discard_timer, TIDE_NEVER);
	tide_memfd_unmap(tide_shm_of(channel)->writer.bell, sizeof(struct tide_bell));
	tide_memfd_unmap(tide_shm_of(channel)->writer.ring, sizeof(struct tide_ring));
	tide_memfd_unmap(shm->reader.ring, sizeof(struct tide_ring));
	tide_fd_close(&shm->ring_fd);
	free(shm);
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
	.detach = detach,
	.close = close_channel,
};

static void woken(struct tide_watch *watch, uint32_t events)
{
	struct tide_channel *channel = &tide_container(watch, struct tide_shm, wake_ups)->channel;
	char bytes[64];
	ssize_t got = recv(watch->fd, bytes, sizeof(bytes), MSG_DONTWAIT);

	(void) events;
	if (got > 0 || (got < 0 && (errno == EAGAIN || errno == EINTR)))
		return;
	tide_reactor_forget(&channel->progress->data, watch);
	tide_channel_hang_up(channel);
}

static void hung_up(struct tide_watch *watch, uint32_t events)
{
	(void) events;
	tide_channel_hang_up(&tide_container(watch, struct tide_shm, hang_up)->channel);
}

static int offer_path(const struct tide_offer *offer, void **state, struct tide_path_half *ours)
{
	struct tide_shm_iface *iface = tide_shm_iface_of(offer->iface);
	struct tide_shm *made = iface ? malloc(sizeof(*made)) : NULL;
	struct tide_shm_terms terms;
	void *ring = NULL;
	int ret;

	if (!made)
		return -ENOMEM;
	*made = (struct tide_shm){
		.writer.socket = -1,
		.channel = {.attr = {.eager_max = EAGER_MAX,
				     .head_max = EAGER_MAX,
				     .chunk_max = CHUNK_MAX,
				     .is_ring = true},
			    .progress = iface->progress,
			    .ops = &ops},
		.ring_fd = -1,
		.wake_ups.ready = woken,
		.hang_up.ready = hung_up,
	};
	tide_timer_init(&made->discard_timer, discard_if_idle);

	ret = tide_shm_iface_add(iface, made);
	if (!ret)
		ret = tide_memfd_create("tide ring", sizeof(struct tide_ring), &ring);
	if (ret < 0) {
		close_channel(&made->channel);
		return ret;
	}
	made->ring_fd = ret;
	tide_ring_writer_init(&made->writer, ring);

	terms = (struct tide_shm_terms){made->bell_bit};
	memcpy(ours->info, &terms, sizeof(terms));
	ours->fds[0] = made->ring_fd;
	ours->fds[1] = iface->bell_fd;
	*state = made;
	return 0;
}

static int join_path(void *state, const struct tide_path_half *theirs,
		     struct tide_path_waiter *waiter)
{
	struct tide_shm *shm = state;
	struct tide_shm_terms terms;
	void *ring, *bell;
	int ret = tide_memfd_map(theirs->fds[0], sizeof(struct tide_ring), &ring);

	(void) waiter;
	if (ret)
		return ret;
	tide_ring_reader_init(&shm->reader, ring);
	ret = tide_memfd_map(theirs->fds[1], sizeof(struct tide_bell), &bell);
	if (ret)
		return ret;
	memcpy(&terms, theirs->info, sizeof(terms));
	shm->writer.bell = bell;
	shm->writer.bell_bit = terms.bell_bit % TIDE_BELL_BITS;
	return 0;
}

static int attach_path(void *state, const struct tide_attachment *attachment,
		       struct tide_channel **channel)
{
	struct tide_shm *shm = state;
	struct tide_progress *progress = shm->channel.progress;
	int socket = attachment->socket, ret;

	assert(!*channel && shm->reader.ring && shm->writer.bell);
	*channel = &shm->channel;
	tide_channel_start(*channel, attachment);
	shm->writer.socket = socket;
	tide_fd_close(&shm->ring_fd);
	ret = tide_reactor_watch(&progress->data, &shm->wake_ups, socket, EPOLLIN);
	if (!ret)
		ret = tide_reactor_watch(&progress->control, &shm->hang_up, socket,
					 EPOLLRDHUP | EPOLLONESHOT);
	if (!ret)
		tide_shm_iface_start(shm);
	return ret;
}

static void abandon_path(void *state)
{
	close_channel(&((struct tide_shm *) state)->channel);
}

const struct tide_transport_ops tide_shm_transport = {
	.name = "shm",
	.path = FI_TIDE_PATH_SHM,
	.abilities = TIDE_IS_LOCAL | TIDE_SHARES_MEMORY,
	.destroy_iface = tide_shm_iface_destroy,
	.offer = offer_path,
	.join = join_path,
	.attach = attach_path,
	.abandon = abandon_path,
};

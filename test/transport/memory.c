/*
 * A whole transport in one file, for endpoints of one process: a queue of frames each way, on the
 * heap. It shows that a transport needs nothing but its row in transport/table.c, and is the model
 * to start a new one from. The handshake's socket stays open, for wake-ups and the hang-up.
 */
#include <assert.h>
#include <errno.h>
#include <pthread.h>

#include "transport/path.h"
#include "util/process.h"
#include "util/random.h"

/* The limits differ from those of the real transports, so that the protocol has to ask. */
#define EAGER_MAX (12 * TIDE_KIB)
#define CHUNK_MAX (20 * TIDE_KIB)
#define QUEUED_MAX (100 * TIDE_KIB)

struct packet {
	struct tide_list member;
	struct tide_frame frame;
	uint8_t payload[];
};

/* The two ends may belong to different workers, so `mutex` guards what the peer touches. */
struct end {
	struct tide_channel channel;
	struct tide_poller poller;
	struct tide_watch wake_ups;
	struct tide_watch hang_up;
	int socket;
	uint64_t token; /* by which the peer finds this end */
	uint64_t peer_token;
	uint32_t signs_heard;

	/* Under `mutex`. */
	struct tide_list member; /* of `ends` */
	struct tide_list input;
	size_t queued;	/* bytes of input */
	uint32_t signs; /* of the peer's life: its frames and its pings */
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct tide_list ends = {&ends, &ends};

static struct end *end_of(const struct tide_channel *channel)
{
	return tide_container(channel, struct end, channel);
}

/* Takes the mutex. Returns NULL if the peer has closed its end, or is in another process. */
static struct end *lock_peer(const struct end *end)
{
	pthread_mutex_lock(&mutex);
	tide_list_each(struct end, peer, &ends, member) {
		if (peer->token == end->peer_token)
			return peer;
	}
	return NULL;
}

/* If the socket is full, the peer has wake-ups enough. */
static void wake_peer(const struct end *end)
{
	tide_socket_send(end->socket, "", 1, NULL);
}

static bool enqueue(struct end *end, struct end *peer, const struct tide_frame *frame,
		    const struct tide_payload *payload)
{
	struct packet *packet = malloc(sizeof(*packet) + frame->length);

	if (!packet)
		return false;
	packet->frame = *frame;
	packet->frame.sequence = end->channel.next_out++;
	packet->frame.epoch = end->channel.epoch;
	tide_payload_copy(packet->payload, payload, frame->length);
	if (!peer->queued)
		wake_peer(end);
	tide_list_append(&peer->input, &packet->member);
	peer->queued += sizeof(*packet) + frame->length;
	peer->signs++;
	return true;
}

/* A frame for a peer that has gone is dropped, as by a network. The hang-up follows. */
static bool send_frame(struct tide_channel *channel, const struct tide_frame *frame,
		       const struct tide_payload *payload)
{
	struct end *end = end_of(channel), *peer = lock_peer(end);
	bool sent = !peer || ((peer->queued < QUEUED_MAX || frame->type == TIDE_FRAME_BYE) &&
			      enqueue(end, peer, frame, payload));

	pthread_mutex_unlock(&mutex);
	return sent;
}

static struct packet *first_packet(struct end *end)
{
	struct packet *packet;

	pthread_mutex_lock(&mutex);
	packet = tide_list_first(&end->input, struct packet, member);
	pthread_mutex_unlock(&mutex);
	return packet;
}

static void dequeue(struct end *end, struct packet *packet)
{
	pthread_mutex_lock(&mutex);
	if (end->queued >= QUEUED_MAX)
		wake_peer(end); /* it may be waiting for room */
	end->queued -= sizeof(*packet) + packet->frame.length;
	tide_list_unlink(&packet->member);
	assert(end->input.next != &packet->member);
	pthread_mutex_unlock(&mutex);
	free(packet);
}

/* Returns whether it delivered anything. */
static bool deliver_frames(struct end *end, size_t most)
{
	struct tide_channel *channel = &end->channel;
	struct packet *packet;
	size_t count = 0;

	while (count < most && !channel->stopped && !channel->stalled &&
	       (packet = first_packet(end)) && tide_channel_admit(channel, &packet->frame) &&
	       tide_channel_deliver(channel, &packet->frame, packet->payload)) {
		dequeue(end, packet);
		count++;
	}
	return count;
}

static size_t frames_queued(struct end *end)
{
	size_t count;

	pthread_mutex_lock(&mutex);
	count = tide_list_length(&end->input);
	pthread_mutex_unlock(&mutex);
	return count;
}

static void drain(struct tide_channel *channel)
{
	channel->stalled = false;
	deliver_frames(end_of(channel), frames_queued(end_of(channel)));
}

/* Nothing is gathered, so there is nothing to push or flush, and nothing is undelivered. */
static void push(struct tide_channel *channel, bool more)
{
	(void) channel;
	(void) more;
}

static void flush(struct tide_channel *channel)
{
	(void) channel;
}

static size_t undelivered(struct tide_channel *channel)
{
	(void) channel;
	return 0;
}

static void ping(struct tide_channel *channel)
{
	struct end *peer = lock_peer(end_of(channel));

	if (peer)
		peer->signs++;
	pthread_mutex_unlock(&mutex);
}

static bool heard(struct tide_channel *channel)
{
	struct end *end = end_of(channel);
	uint32_t before = end->signs_heard;

	pthread_mutex_lock(&mutex);
	end->signs_heard = end->signs;
	pthread_mutex_unlock(&mutex);
	return end->signs_heard != before;
}

static void shut_down(struct tide_channel *channel)
{
	shutdown(end_of(channel)->socket, SHUT_WR);
}

/* The mark is the sequence number of the next frame to come, with a bit to keep it from 0. */
static uint64_t mark_input(struct tide_channel *channel)
{
	uint32_t next = channel->next_in + (uint32_t) frames_queued(end_of(channel));

	return channel->stalled ? 1ULL << 32 | next : 0;
}

static bool past_mark(const struct tide_channel *channel, uint64_t mark)
{
	return (int32_t) (channel->next_in - (uint32_t) mark) > 0;
}

static void detach(struct tide_channel *channel)
{
	struct end *end = end_of(channel);

	tide_list_remove(&end->poller.member);
	tide_reactor_forget(&channel->progress->data, &end->wake_ups);
	tide_reactor_forget(&channel->progress->control, &end->hang_up);
	tide_fd_close(&end->socket);
}

static void close_channel(struct tide_channel *channel)
{
	struct end *end = end_of(channel);

	detach(channel);
	pthread_mutex_lock(&mutex);
	tide_list_unlink(&end->member);
	pthread_mutex_unlock(&mutex);
	tide_list_each(struct packet, packet, &end->input, member)
		free(packet);
	free(end);
}

static const struct tide_channel_ops channel_ops = {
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

static bool poll_input(struct tide_poller *poller)
{
	return deliver_frames(tide_container(poller, struct end, poller), TIDE_BATCH_MAX);
}

/* The first frame in an empty queue always comes with a wake-up. */
static bool arm(struct tide_poller *poller)
{
	struct end *end = tide_container(poller, struct end, poller);

	return end->channel.stopped || end->channel.stalled || !first_packet(end);
}

static void woken(struct tide_watch *watch, uint32_t events)
{
	struct end *end = tide_container(watch, struct end, wake_ups);
	int no_fds[TIDE_SOCKET_FDS] = {-1, -1};
	char bytes[64];

	(void) events;
	if (tide_socket_receive(end->socket, bytes, sizeof(bytes), no_fds) >= 0)
		return;
	tide_reactor_forget(&end->channel.progress->data, watch);
	tide_channel_hang_up(&end->channel);
}

static void hung_up(struct tide_watch *watch, uint32_t events)
{
	(void) events;
	tide_channel_hang_up(&tide_container(watch, struct end, hang_up)->channel);
}

static int offer_path(const struct tide_offer *offer, void **state, struct tide_path_half *ours)
{
	struct end *end = malloc(sizeof(*end));

	if (!end)
		return -ENOMEM;
	*end = (struct end){
		.channel = {.attr = {.eager_max = EAGER_MAX,
				     .head_max = EAGER_MAX,
				     .chunk_max = CHUNK_MAX},
			    .progress = offer->iface->progress,
			    .ops = &channel_ops},
		.poller = {.poll = poll_input, .arm = arm},
		.wake_ups.ready = woken,
		.hang_up.ready = hung_up,
		.socket = -1,
		.token = tide_random_nonzero(),
	};
	tide_list_init(&end->poller.member);
	tide_list_init(&end->input);
	pthread_mutex_lock(&mutex);
	tide_list_append(&ends, &end->member);
	pthread_mutex_unlock(&mutex);
	memcpy(ours->info, &end->token, sizeof(end->token));
	*state = end;
	return 0;
}

static int join_path(void *state, const struct tide_path_half *theirs,
		     struct tide_path_waiter *waiter)
{
	struct end *end = state;
	int ret;

	(void) waiter;
	memcpy(&end->peer_token, theirs->info, sizeof(end->peer_token));
	ret = lock_peer(end) ? 0 : -EHOSTUNREACH;
	pthread_mutex_unlock(&mutex);
	return ret;
}

static int attach_path(void *state, const struct tide_attachment *attachment,
		       struct tide_channel **channel)
{
	struct end *end = state;
	struct tide_progress *progress = end->channel.progress;
	int ret;

	assert(!*channel);
	*channel = &end->channel;
	tide_channel_start(*channel, attachment);
	end->socket = attachment->socket;
	tide_list_append(&progress->pollers, &end->poller.member);
	ret = tide_reactor_watch(&progress->data, &end->wake_ups, end->socket, EPOLLIN);
	return ret ? ret
		   : tide_reactor_watch(&progress->control, &end->hang_up, end->socket,
					EPOLLRDHUP | EPOLLONESHOT);
}

static void abandon_path(void *state)
{
	close_channel(&((struct end *) state)->channel);
}

const struct tide_transport_ops tide_test_transport = {
	.name = "memory",
	.path = FI_TIDE_PATH_NONE, /* the public header has no value for it */
	.abilities = TIDE_IS_LOCAL,
	.offer = offer_path,
	.join = join_path,
	.attach = attach_path,
	.abandon = abandon_path,
};

/* A connected queue pair under a stream: the socket beside it, revoking, and failover. */
#include "transport/tcp/tcp.h"
#include "transport/verbs/qp.h"
#include "util/log.h"
#include "util/process.h"

static bool has_close_msg(const struct tide_verbs *verbs)
{
	return verbs->close_msg_size == sizeof(verbs->close_msg);
}

static void send_close_msg(struct tide_verbs *verbs, bool hands_over)
{
	struct tide_verbs_close_msg close_msg = {verbs->carrier.stream->inbox.received, hands_over};

	/* If this fails the socket is broken, and its watch says so. */
	if (!verbs->sent_close_msg)
		tide_socket_send(verbs->socket, &close_msg, sizeof(close_msg), NULL);
	verbs->sent_close_msg = true;
}

void tide_verbs_fail(struct tide_verbs *verbs, const char *why)
{
	struct tide_stream *stream = verbs->carrier.stream;

	if (verbs->failed)
		return;
	if (!stream) {
		tide_verbs_give_up(verbs, why ? why : "out of memory");
		return;
	}
	if (why)
		tide_warn(EP_DATA, "an RDMA path on %s has failed: %s\n",
			  ibv_get_device_name(verbs->device->context->device), why);
	stream->channel.wants_fallback |= why != NULL;
	tide_verbs_halt(verbs);
	if (verbs->recovery == TIDE_VERBS_HANDS_OVER)
		tide_progress_defer(tide_verbs_progress(verbs), &verbs->task);
	else
		tide_channel_hang_up(&stream->channel);
}

/* The device cannot be made to let go of one buffer: the pair ends, and the stream replays. */
static void revoke_range(struct tide_carrier *carrier, const void *base, size_t size)
{
	struct tide_verbs *verbs = tide_verbs_of(carrier);

	if (tide_verbs_has_exported(verbs, base, size) ||
	    tide_verbs_is_reading_into(verbs, base, size))
		tide_verbs_fail(verbs, NULL);
}

/*
 * A frame that spans receive buffers is copied twice at each end, and DATA once or not at all. So
 * little goes eagerly, and nothing with an RTS.
 */
static void adjust(struct tide_carrier *carrier, struct tide_channel_attr *attr)
{
	const struct tide_verbs *verbs = tide_verbs_of(carrier);
	const struct tide_verbs_device *device = verbs->device;

	if (device->can_export && verbs->recovery != TIDE_VERBS_ENDS && !verbs->failed)
		carrier->stream->channel.one_sided = &tide_verbs_one_sided;
	attr->eager_max = 2 * TIDE_VERBS_SEND_MAX;
	attr->head_max = 2 * TIDE_CACHE_LINE;
	attr->message_chunk_max = device->can_export ? device->piece_max : 0;
}

static size_t unread(struct tide_carrier *carrier)
{
	struct tide_verbs *verbs = tide_verbs_of(carrier);

	tide_verbs_gather(verbs->device);
	return verbs->in.unread;
}

/* A peer that has read everything may close before our device has seen the last acknowledgement. */
static size_t undelivered(struct tide_carrier *carrier)
{
	struct tide_verbs *verbs = tide_verbs_of(carrier);
	const struct tide_outbox *outbox = &carrier->stream->outbox;

	if (has_close_msg(verbs))
		return outbox->sent - verbs->close_msg.received;
	return tide_verbs_all_sent(verbs) ? 0 : outbox->sent - outbox->acknowledged;
}

/* The socket could overtake the queue pair, so the close message waits for all that was sent. */
static void shut_down(struct tide_carrier *carrier)
{
	struct tide_verbs *verbs = tide_verbs_of(carrier);

	if (!verbs->failed && tide_verbs_all_sent(verbs))
		send_close_msg(verbs, false);
}

/* A peer that lives sends the close message before it closes the socket. */
static bool peer_closed(struct tide_carrier *carrier)
{
	const struct tide_verbs *verbs = tide_verbs_of(carrier);

	return !verbs->close_msg_size && tide_socket_peer_closed(verbs->socket) &&
	       !recv(verbs->socket, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT);
}

static int let_go(struct tide_verbs *verbs)
{
	tide_reactor_forget(&tide_verbs_progress(verbs)->control, &verbs->watch);
	tide_list_remove(&verbs->task.member);
	tide_verbs_abandon(verbs);
	return verbs->socket;
}

static void close_carrier(struct tide_carrier *carrier)
{
	struct tide_verbs *verbs = tide_verbs_of(carrier);
	int socket;

	if (carrier->stream)
		send_close_msg(verbs, false);
	socket = let_go(verbs);
	tide_fd_close(&socket);
}

static const struct tide_carrier_ops ops = {
	.window = TIDE_VERBS_WINDOW,
	.chunk_max = 512 * TIDE_KIB,
	.reads_late = true,
	.gather_max = 32 * TIDE_KIB,
	.write = tide_verbs_write,
	.read = tide_verbs_read,
	.unread = unread,
	.undelivered = undelivered,
	.shutdown = shut_down,
	.peer_closed = peer_closed,
	.close = close_carrier,
	.release = tide_verbs_end_exports,
	.revoke = revoke_range,
	.after_input = tide_verbs_after_input,
	.adjust = adjust,
};

/*
 * Moves the stream to the socket. Each side says how much it has, and the other replays from there.
 */
static void hand_over(struct tide_task *task)
{
	struct tide_verbs *verbs = tide_container(task, struct tide_verbs, task);
	struct tide_stream *stream = verbs->carrier.stream;
	struct tide_channel *channel = &stream->channel;
	struct tide_carrier *tcp;

	channel->ops->drain(channel);
	tide_verbs_close_input(verbs);
	send_close_msg(verbs, true);
	if (!has_close_msg(verbs) || !verbs->close_msg.hands_over)
		return;
	stream->carrier = NULL;
	if (tide_tcp_open(verbs->iface->all, let_go(verbs), &tcp)) {
		tide_channel_fail(channel, "out of memory or descriptors");
		return;
	}
	tide_stream_attach(stream, tcp, verbs->close_msg.received);
	tide_progress_defer(channel->progress, &channel->sink->task);
}

static void handle_socket(struct tide_watch *watch, uint32_t events)
{
	struct tide_verbs *verbs = tide_container(watch, struct tide_verbs, watch);
	struct tide_progress *progress = tide_verbs_progress(verbs);
	int no_fds[TIDE_SOCKET_FDS] = {-1, -1};
	ssize_t got = tide_socket_receive(verbs->socket,
					  (uint8_t *) &verbs->close_msg + verbs->close_msg_size,
					  sizeof(verbs->close_msg) - verbs->close_msg_size, no_fds);

	(void) events;
	verbs->close_msg_size += got > 0 ? (size_t) got : 0;
	if (got >= 0 && !has_close_msg(verbs))
		return;
	tide_reactor_forget(&progress->control, watch);
	if (got < 0 || !verbs->close_msg.hands_over || verbs->recovery != TIDE_VERBS_HANDS_OVER) {
		tide_channel_hang_up(&verbs->carrier.stream->channel);
		return;
	}
	tide_verbs_halt(verbs);
	tide_progress_defer(progress, &verbs->task);
}

/* Runs once after attaching, for input or a failure that came during the handshake. */
static void catch_up(struct tide_task *task)
{
	struct tide_verbs *verbs = tide_container(task, struct tide_verbs, task);

	task->run = hand_over;
	tide_verbs_note_readable(verbs);
	if (verbs->failed && verbs->recovery == TIDE_VERBS_HANDS_OVER)
		hand_over(task);
	else if (verbs->failed)
		tide_channel_hang_up(&verbs->carrier.stream->channel);
}

static enum tide_verbs_recovery recovery_for(const struct tide_attachment *attachment)
{
	if (attachment->resumable)
		return TIDE_VERBS_RESUMES;
	return attachment->may_fall_back ? TIDE_VERBS_HANDS_OVER : TIDE_VERBS_ENDS;
}

static int attach_path(void *state, const struct tide_attachment *attachment,
		       struct tide_channel **channel)
{
	struct tide_verbs *verbs = state;
	struct tide_progress *progress = tide_verbs_progress(verbs);
	int socket = attachment->socket, ret = -EPROTO;

	verbs->carrier.ops = &ops;
	verbs->carrier.transport = TIDE_VERBS;
	verbs->recovery = recovery_for(attachment);
	verbs->socket = socket;
	verbs->watch.ready = handle_socket;
	tide_task_init(&verbs->task, catch_up);
	if (verbs->connected)
		ret = tide_reactor_watch(&progress->control, &verbs->watch, socket, EPOLLIN);
	if (ret) {
		close_carrier(&verbs->carrier);
		return ret;
	}
	tide_progress_defer(progress, &verbs->task);
	tide_carrier_attach(&verbs->carrier, attachment, channel);
	return 0;
}

static void abandon_path(void *state)
{
	tide_verbs_abandon(state);
}

const struct tide_transport_ops tide_verbs_transport = {
	.name = "verbs",
	.path = FI_TIDE_PATH_VERBS,
	.abilities = TIDE_REPLAYS | TIDE_PINS_MEMORY,
	.why_unusable = tide_verbs_why_unusable,
	.destroy_iface = tide_verbs_iface_destroy,
	.forget_region = tide_verbs_forget_region,
	.offer = tide_verbs_offer,
	.join = tide_verbs_join,
	.attach = attach_path,
	.abandon = abandon_path,
};

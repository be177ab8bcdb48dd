#include "transport/tcp/tcp.h"

#include <assert.h>
#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "transport/path.h"
#include "transport/tcp/records.h"
#include "util/process.h"

#define PARTS_PER_WRITE 64
#define GSO_MAX (64 * TIDE_KIB - 320) /* less the room that Linux keeps for headers */

/* For this many passes after its last input a connection is *active*, and likely to bring more. */
#define ACTIVE_PASSES 256

/* While one connection is active, epoll is asked about the others once in this many passes. */
#define PASSES_PER_EPOLL 4

/* A system call takes longer than a message over shared memory, so quiet sockets give way. */
#define PASSES_PER_EPOLL_BESIDE_SHM 32

/* One worker's TCP connections. */
struct tcp_iface {
	struct tide_poller poller;
	struct tide_iface *all;
	/* The last connection to bring a small message, which is read without asking epoll. */
	struct tide_tcp *latest;
	size_t connections;
	unsigned quiet_passes;
	unsigned passes;
};

struct tide_tcp {
	struct tide_carrier carrier;
	struct tcp_iface *iface;
	struct tide_progress *progress;
	int socket;
	bool shut_down;
	struct tide_watch traffic;
	struct tide_watch hang_up;
	struct tide_records *records; /* NULL unless it is encrypted */
	struct tide_task reading;     /* of what `records` has taken out of the socket already */
};

static struct tide_tcp *tcp_of(struct tide_carrier *carrier)
{
	return tide_container(carrier, struct tide_tcp, carrier);
}

static void watch_traffic(struct tide_tcp *tcp, uint32_t events)
{
	tide_reactor_watch(&tcp->progress->data, &tcp->traffic, tcp->socket, events);
}

/* The kernel sends several TCP segments as one large packet (GSO), whose size can change. */
static size_t packet_size(const struct tide_tcp *tcp)
{
	socklen_t size = sizeof(int);
	int segment = 0;

	if (getsockopt(tcp->socket, IPPROTO_TCP, TCP_MAXSEG, &segment, &size) || segment < 1)
		return 1;
	return tide_max(1, GSO_MAX / (size_t) segment) * (size_t) segment;
}

/* A short packet costs nearly as much as a full one, so it waits. Returns the new size. */
static size_t cut_to_packets(struct msghdr *message, size_t size, size_t packet)
{
	size_t kept = size < packet ? size : size - size % packet, left = kept, count = 0;

	for (; left && count < message->msg_iovlen; count++) {
		struct iovec *part = &message->msg_iov[count];

		part->iov_len = tide_min(part->iov_len, left);
		left -= part->iov_len;
	}
	message->msg_iovlen = count;
	return kept;
}

static ssize_t write_segments(struct tide_carrier *carrier, const struct tide_segment *segment,
			      size_t offset, bool more_to_come)
{
	const int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
	struct tide_tcp *tcp = tcp_of(carrier);
	struct iovec parts[PARTS_PER_WRITE];
	struct msghdr message = {.msg_iov = parts};
	size_t size = 0;
	ssize_t written;

	do {
		parts[message.msg_iovlen++] =
			(struct iovec){segment->bytes + offset, segment->size - offset};
		size += segment->size - offset;
		segment = segment->next;
		offset = 0;
	} while (segment && message.msg_iovlen < PARTS_PER_WRITE);

	if (more_to_come)
		size = cut_to_packets(&message, size, packet_size(tcp));
	written = tide_socket_moved(message.msg_iovlen == 1
					    ? send(tcp->socket, parts[0].iov_base, size, flags)
					    : sendmsg(tcp->socket, &message, flags));
	if ((segment || (size_t) written < size) && tcp->progress->sleepers)
		watch_traffic(tcp, EPOLLIN | EPOLLOUT);
	return written;
}

static ssize_t read_socket(struct tide_carrier *carrier, struct tide_read_plan *plan)
{
	struct msghdr message = {.msg_iov = plan->parts, .msg_iovlen = plan->count};
	int socket = tcp_of(carrier)->socket;
	ssize_t got = plan->count == 1
			      ? recv(socket, plan->parts[0].iov_base, plan->size, MSG_DONTWAIT)
			      : recvmsg(socket, &message, MSG_DONTWAIT);

	return got ? tide_socket_moved(got) : -ECONNRESET;
}

static size_t unread(struct tide_carrier *carrier)
{
	int size = 0;

	return ioctl(tcp_of(carrier)->socket, SIOCINQ, &size) ? 0 : (size_t) size;
}

static ssize_t write_encrypted(struct tide_carrier *carrier, const struct tide_segment *segment,
			       size_t offset, bool more_to_come)
{
	struct tide_tcp *tcp = tcp_of(carrier);
	ssize_t written = tide_records_write(tcp->records, segment, offset, more_to_come);

	if (tide_records_hold_output(tcp->records) && tcp->progress->sleepers)
		watch_traffic(tcp, EPOLLIN | EPOLLOUT);
	return written;
}

/* Input that has left the socket wakes nobody, so a task sees to it. */
static void schedule_reading(struct tide_tcp *tcp)
{
	if (tide_records_hold_input(tcp->records))
		tide_progress_defer(tcp->progress, &tcp->reading);
	else
		tide_list_remove(&tcp->reading.member);
}

static ssize_t read_encrypted(struct tide_carrier *carrier, struct tide_read_plan *plan)
{
	ssize_t got = tide_records_read(tcp_of(carrier)->records, plan);

	schedule_reading(tcp_of(carrier));
	return got;
}

static size_t unread_encrypted(struct tide_carrier *carrier)
{
	size_t size = tide_records_unread(tcp_of(carrier)->records);

	schedule_reading(tcp_of(carrier));
	return size;
}

/* The kernel counts our FIN as a byte. */
static size_t undelivered(struct tide_carrier *carrier)
{
	const struct tide_tcp *tcp = tcp_of(carrier);
	int size = 0;

	if (ioctl(tcp->socket, SIOCOUTQ, &size))
		return tcp->carrier.stream->outbox.sent - tcp->carrier.stream->outbox.acknowledged;
	return size ? (size_t) size - tcp->shut_down : 0;
}

static void shut_down(struct tide_carrier *carrier)
{
	struct tide_tcp *tcp = tcp_of(carrier);

	if (!tcp->shut_down)
		tcp->shut_down = !shutdown(tcp->socket, SHUT_WR);
}

static void destroy(struct tide_tcp *tcp)
{
	tide_list_remove(&tcp->reading.member);
	tide_records_destroy(tcp->records);
	tide_carrier_drop_spare(&tcp->carrier);
	free(tcp);
}

/* A FIN has come, and no RST. */
static bool peer_closed(struct tide_carrier *carrier)
{
	return tide_socket_peer_closed(tcp_of(carrier)->socket);
}

static void abort_connection(struct tide_carrier *carrier)
{
	tide_socket_abort(tcp_of(carrier)->socket);
}

static void close_carrier(struct tide_carrier *carrier)
{
	struct tide_tcp *tcp = tcp_of(carrier);
	struct tcp_iface *iface = tcp->iface;

	if (iface->latest == tcp)
		iface->latest = NULL;
	if (!--iface->connections)
		tide_list_remove(&iface->poller.member);
	tide_reactor_forget(&tcp->progress->data, &tcp->traffic);
	tide_reactor_forget(&tcp->progress->control, &tcp->hang_up);
	tide_fd_close(&tcp->socket);
	destroy(tcp);
}

/*
 * Each write costs a system call, so they are large. Data is sent ahead, since a round trip takes
 * as long as sending a hundred kilobytes.
 */
#define COMMON_OPS                                                                                 \
	.window = 16 * TIDE_MIB, .chunk_max = TIDE_MIB, .sends_ahead = true,                       \
	.undelivered = undelivered, .shutdown = shut_down, .peer_closed = peer_closed,             \
	.abort = abort_connection, .close = close_carrier

static const struct tide_carrier_ops plain_ops = {
	COMMON_OPS,
	.gather_max = 256 * TIDE_KIB,
	.write = write_segments,
	.read = read_socket,
	.unread = unread,
};

/* Each record is a write of its own, so gathering more would only keep the peer waiting. */
static const struct tide_carrier_ops encrypted_ops = {
	COMMON_OPS,
	.gather_max = TIDE_RECORD_MAX,
	.write = write_encrypted,
	.read = read_encrypted,
	.unread = unread_encrypted,
};

static bool read_connection(struct tide_tcp *tcp)
{
	struct tide_stream *stream = tcp->carrier.stream;
	uint64_t before = stream->inbox.received;
	bool bulk = stream->inbox.data.length;

	if (!tide_stream_read(stream))
		return false;
	bulk |= stream->inbox.data.length ||
		stream->inbox.received - before > TIDE_FRAME_PAYLOAD_MAX;
	tcp->iface->latest = bulk ? NULL : tcp;
	tcp->iface->quiet_passes = 0;
	return true;
}

static void read_deferred(struct tide_task *task)
{
	struct tide_tcp *tcp = tide_container(task, struct tide_tcp, reading);

	read_connection(tcp);
	tcp->progress->busy |= tide_list_linked(&task->member);
}

static void traffic_ready(struct tide_watch *watch, uint32_t events)
{
	struct tide_tcp *tcp = tide_container(watch, struct tide_tcp, traffic);

	/* The stream's own task does the writing. Input that has to wait must wake nobody again. */
	if (tcp->carrier.stream->channel.stalled)
		watch_traffic(tcp, EPOLLIN | EPOLLET);
	else if (events & EPOLLOUT || watch->events & EPOLLET)
		watch_traffic(tcp, EPOLLIN);
	if (events != EPOLLOUT)
		read_connection(tcp);
}

static void hung_up(struct tide_watch *watch, uint32_t events)
{
	(void) events;
	tide_channel_hang_up(
		&tide_container(watch, struct tide_tcp, hang_up)->carrier.stream->channel);
}

static bool poll_connections(struct tide_poller *poller)
{
	struct tcp_iface *iface = tide_container(poller, struct tcp_iface, poller);
	const struct tide_iface *all = iface->all;
	/* A read takes the socket's lock even if it finds nothing, which slows bulk data down. */
	struct tide_tcp *latest =
		iface->latest && !iface->latest->carrier.stream->outbox.zcopy_count ? iface->latest
										    : NULL;
	bool active = iface->quiet_passes < ACTIVE_PASSES;
	bool came = false;

	iface->passes++;
	iface->quiet_passes += active;
	if (!active && all->polls_memory && iface->passes % PASSES_PER_EPOLL_BESIDE_SHM)
		return false;
	if (latest && iface->connections == 1)
		return read_connection(latest);
	if (latest && active)
		came = read_connection(latest);
	if (!latest || !active || iface->passes % PASSES_PER_EPOLL == 0)
		came |= tide_reactor_dispatch(&all->progress->data);
	return came;
}

/* The sockets are always in the data reactor. */
static bool arm(struct tide_poller *poller)
{
	(void) poller;
	return true;
}

/* Returns NULL for lack of memory. */
static struct tcp_iface *iface_of(struct tide_iface *all)
{
	struct tcp_iface *iface = all->state[TIDE_TCP];

	if (iface)
		return iface;
	iface = malloc(sizeof(*iface));
	if (iface)
		*iface = (struct tcp_iface){.poller = {.poll = poll_connections, .arm = arm},
					    .all = all};
	all->state[TIDE_TCP] = iface;
	return iface;
}

static void destroy_iface(struct tide_iface *all)
{
	struct tcp_iface *iface = all->state[TIDE_TCP];

	assert(!iface || !iface->connections);
	free(iface);
	all->state[TIDE_TCP] = NULL;
}

/* Makes a carrier that has no socket yet. Returns NULL for lack of memory. */
static struct tide_tcp *create(struct tide_iface *all)
{
	struct tcp_iface *iface = iface_of(all);
	struct tide_tcp *tcp = iface ? malloc(sizeof(*tcp)) : NULL;

	if (!tcp)
		return NULL;
	*tcp = (struct tide_tcp){
		.carrier = {.ops = &plain_ops, .transport = TIDE_TCP},
		.iface = iface,
		.progress = all->progress,
		.socket = -1,
		.traffic.ready = traffic_ready,
		.hang_up.ready = hung_up,
	};
	tide_task_init(&tcp->reading, read_deferred);
	return tcp;
}

static bool prepare_to_encrypt(struct tide_tcp *tcp)
{
	tcp->carrier.ops = &encrypted_ops;
	tcp->records = tide_records_create();
	return tcp->records;
}

/* Gives the carrier its socket. If that fails, both are closed. */
static int start(struct tide_tcp *tcp, int socket)
{
	int ret;

	tcp->socket = socket;
	if (!tcp->iface->connections++)
		tide_list_append(&tcp->progress->pollers, &tcp->iface->poller.member);
	ret = tide_reactor_watch(&tcp->progress->data, &tcp->traffic, socket, EPOLLIN);
	if (!ret)
		ret = tide_reactor_watch(&tcp->progress->control, &tcp->hang_up, socket,
					 EPOLLRDHUP | EPOLLONESHOT);
	if (ret)
		close_carrier(&tcp->carrier);
	return ret;
}

int tide_tcp_open(struct tide_iface *iface, int socket, struct tide_carrier **carrier)
{
	struct tide_tcp *tcp = create(iface);

	if (!tcp) {
		tide_fd_close(&socket);
		return -ENOMEM;
	}
	*carrier = &tcp->carrier;
	return start(tcp, socket);
}

static int offer_path(const struct tide_offer *offer, void **state, struct tide_path_half *ours)
{
	struct tide_tcp *tcp = create(offer->iface);

	(void) ours;
	if (!tcp)
		return -ENOMEM;
	if ((offer->encrypted && !prepare_to_encrypt(tcp)) ||
	    !tide_carrier_prepare(&tcp->carrier, offer->iface)) {
		destroy(tcp);
		return -ENOMEM;
	}
	*state = tcp;
	return 0;
}

static int attach_path(void *state, const struct tide_attachment *attachment,
		       struct tide_channel **channel)
{
	struct tide_tcp *tcp = state;
	int ret;

	assert(!tcp->records == !attachment->cipher);
	if (tcp->records)
		tide_records_start(tcp->records, attachment->socket, attachment->cipher);
	ret = start(tcp, attachment->socket);
	if (!ret)
		tide_carrier_attach(&tcp->carrier, attachment, channel);
	return ret;
}

static void abandon_path(void *state)
{
	struct tide_tcp *tcp = state;

	assert(tcp->socket < 0);
	destroy(tcp);
}

const struct tide_transport_ops tide_tcp_transport = {
	.name = "tcp",
	.path = FI_TIDE_PATH_TCP,
	.abilities = TIDE_REPLAYS | TIDE_IS_FALLBACK | TIDE_ENCRYPTS,
	.destroy_iface = destroy_iface,
	.offer = offer_path,
	.attach = attach_path,
	.abandon = abandon_path,
};

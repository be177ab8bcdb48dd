/* L13: a peer that asks for replies, and never reads them. Tide's own would wait for credit. */
#include <poll.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "contract/fault/sockets.h"

#define REQUESTS 200000
#define HEAP_ALLOWANCE (24 * MIB) /* 16 MiB unacknowledged, and replies to a window of requests */
#define BLOCKED_MS 200

/* Where a frame's header has these, by tide-internals(7). */
#define SEQUENCE_AT 4
#define LENGTH_AT 8
#define TYPE_AT 12
#define HEADER_SIZE 40

struct forgery {
	enum op_kind kind;
	struct xfer xfer;
	int socket;
	size_t size, sent;
	uint8_t frame[512];
};

static uint32_t word_at(const uint8_t *bytes)
{
	uint32_t word;

	memcpy(&word, bytes, sizeof(word));
	return word;
}

/* Puts a socket pair in the place of the link's socket, and keeps the frame that one request makes.
 */
static void capture_step(struct node *node, void *argument)
{
	struct forgery *forgery = argument;
	int link = connection_of_process(), ends[2];

	node_hold(node, true);
	forgery->socket = dup(link);
	CHECK_OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
	CHECK_EQ(dup2(ends[0], link), link);
	op_post(op_new(node, forgery->kind, forgery->xfer));
	node_drive(node);
	do {
		SPIN_UNTIL(recv(ends[1], forgery->frame, HEADER_SIZE, 0) == HEADER_SIZE);
		forgery->size = HEADER_SIZE + word_at(forgery->frame + LENGTH_AT);
	} while (forgery->size == HEADER_SIZE && !forgery->frame[TYPE_AT]);
	CHECK_EQ(recv(ends[1], forgery->frame + HEADER_SIZE, sizeof(forgery->frame) - HEADER_SIZE,
		      0),
		 forgery->size - HEADER_SIZE);
}

/* The peer is stopped, so that its provider cannot read the replies. */
static void take_over(struct node *peer, struct forgery *forgery)
{
	int process = (int) syscall(SYS_pidfd_open, peer->pid, 0);

	node_call(peer, capture_step, forgery, sizeof(*forgery));
	node_stop(peer);
	forgery->socket = (int) syscall(SYS_pidfd_getfd, process, forgery->socket, 0);
	if (forgery->socket < 0)
		skip_test("pidfd_getfd is not available");
	CHECK_OK(close(process));
}

/* Repeats the frame, in batches within the window, until the target hangs up or stops reading. */
static void forge(struct forgery *forgery)
{
	struct pollfd room = {forgery->socket, POLLOUT, 0};

	for (size_t batch = 0; batch < 200; batch++, forgery->sent++) {
		uint32_t next = word_at(forgery->frame + SEQUENCE_AT) + 1;

		if (poll(&room, 1, 0) != 1 || send(forgery->socket, forgery->frame, forgery->size,
						   MSG_NOSIGNAL) != (ssize_t) forgery->size)
			return;
		memcpy(forgery->frame + SEQUENCE_AT, &next, sizeof(next));
	}
}

static void ask_without_reading(enum op_kind kind, size_t size)
{
	struct pair pair = pair_up();
	struct node *other = node_spawn(CONFIG());
	struct region *region = region_open(pair.self, size, REMOTE_ACCESS, 1);
	struct forgery forgery = {kind, XFER(.size = size, .key = region->key), .sent = 0};
	uint64_t served = peer_value(pair.self, 0, FI_TIDE_PEER_RX_MESSAGES), moved_ms = now_ms();
	size_t before = (link_up(pair.self, other), usage_of(NULL).heap);

	take_over(pair.peer, &forgery);
	forge(&forgery);
	AWAIT(peer_value(pair.self, 0, FI_TIDE_PEER_RX_MESSAGES) > served + 1);
	while (forgery.sent < REQUESTS && now_ms() - moved_ms < BLOCKED_MS) {
		size_t sent = forgery.sent, heap;

		forge(&forgery);
		drive();
		if (forgery.sent > sent)
			moved_ms = now_ms();
		heap = usage_of(NULL).heap;
		CHECK(heap < before + HEAP_ALLOWANCE, "%zu requests hold %zu bytes", forgery.sent,
		      heap - before);
	}
	CHECK(forgery.sent < REQUESTS, "the requests were never held back");
	exchange(other, 0, pair.self, LARGE);
	node_kill(pair.peer);
	CHECK_OK(close(forgery.socket));
}

TEST(tcp_greedy, L13_unread_short_reads_hold_bounded_memory)
{
	ask_without_reading(OP_READ, 4 * KIB);
}

TEST(tcp_greedy, L13_unread_long_reads_hold_bounded_memory)
{
	ask_without_reading(OP_READ, LARGE);
}

TEST(tcp_greedy, L13_unread_atomics_hold_bounded_memory)
{
	ask_without_reading(OP_FETCH_ADD, 64);
}

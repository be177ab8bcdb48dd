/* L9: a peer with another wire version is refused, and both sides can say why. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "contract/fault_sockets.h"

#define COMPLAINT "it speaks another wire version"

/* The start of a greeting, which is all that every version has in common. */
static const uint8_t ours[] = {'t', 'i', 'd', 'e', 3, 0, 0, 0};
static const uint8_t theirs[] = {'t', 'i', 'd', 'e', 2, 0, 0, 0};

static void expect_our_greeting(int fd)
{
	uint8_t got[sizeof(ours)];

	AWAIT(recv(fd, got, sizeof(got), MSG_DONTWAIT | MSG_PEEK) == sizeof(got));
	CHECK_TRUE(!memcmp(got, ours, sizeof(ours)));
}

static bool has_ended(int fd)
{
	uint8_t rest[KIB];
	ssize_t size = recv(fd, rest, sizeof(rest), MSG_DONTWAIT);

	return size < 0 ? errno != EAGAIN : !size;
}

static void call_in_over(const char *transport)
{
	struct pair pair = (setting("FI_TIDE_TRANSPORTS", transport), pair_up());
	uint64_t epoch = peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH);
	struct socket_name door = listener_of(pair.peer);
	int fd;

	log_capture(pair.peer);
	fd = dial(&door);
	CHECK_EQ(send(fd, theirs, sizeof(theirs), MSG_NOSIGNAL), sizeof(theirs));
	expect_our_greeting(fd);
	AWAIT(has_ended(fd));
	CHECK_OK(close(fd));
	CHECK_EQ(log_warnings(pair.peer, COMPLAINT), 1);
	expect_undisturbed(pair, epoch);
}

TEST(wire_version, a_caller_over_shm_is_told_ours_and_refused)
{
	call_in_over("shm");
}

TEST(wire_version, a_caller_over_tcp_is_told_ours_and_refused)
{
	call_in_over("tcp");
}

TEST(wire_version, a_send_to_such_a_peer_fails_at_once)
{
	struct node *self = node_open(CONFIG(.host = "127.0.0.1"));
	union name name = {.in = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}};
	int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), fd = -1;
	struct op *op;

	CHECK_OK(bind(listener, &name.any, sizeof(name.in)));
	CHECK_OK(listen(listener, 1));
	CHECK_OK(getsockname(listener, &name.any, &(socklen_t){sizeof(name)}));
	log_capture(self);
	op = post_send(self, XFER(.addr = insert_name(self, &name), .size = SMALL));

	AWAIT(fd >= 0 || (fd = accept(listener, NULL, NULL)) >= 0);
	expect_our_greeting(fd);
	CHECK_EQ(send(fd, theirs, sizeof(theirs), MSG_NOSIGNAL), sizeof(theirs));
	expect_error(op, FI_ECONNREFUSED);
	CHECK_EQ(log_warnings(self, COMPLAINT), 1);
	CHECK_OK(close(fd));
	CHECK_OK(close(listener));
}

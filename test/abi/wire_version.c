/* X5: a peer with another wire version is refused, and one with unknown options is not. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "contract/fault/sockets.h"
#include "link/credit.h"
#include "link/handshake.h"
#include "transport/table.h"

#define COMPLAINT "wire version 2, and this build speaks 3"

/* The start of a hello, which is all that every version has in common. */
static const uint8_t ours[] = {'t', 'i', 'd', 'e', 3, 0, 0, 0};
static const uint8_t theirs[] = {'t', 'i', 'd', 'e', 2, 0, 0, 0};

static void expect_our_hello(int fd)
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

static void dial_in_over(const char *transport)
{
	struct pair pair = (setting("FI_TIDE_TRANSPORTS", transport), pair_up());
	uint64_t epoch = peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH);
	struct socket_name door = listener_of(pair.peer);
	int alerts = stderr_capture(pair.peer), fd = dial(&door);

	CHECK_EQ(send(fd, theirs, sizeof(theirs), MSG_NOSIGNAL), sizeof(theirs));
	expect_our_hello(fd);
	AWAIT(has_ended(fd));
	CHECK_OK(close(fd));
	expect_alert(alerts, COMPLAINT);
	expect_undisturbed(pair, epoch);
}

TEST(wire_version, a_dialler_over_shm_is_told_ours_and_refused)
{
	dial_in_over("shm");
}

TEST(wire_version, a_dialler_over_tcp_is_told_ours_and_refused)
{
	dial_in_over("tcp");
}

TEST(wire_version, a_send_to_such_a_peer_fails_at_once)
{
	struct node *self = node_spawn(CONFIG(.host = "127.0.0.1"));
	int alerts = stderr_capture(self);
	union name name = {.in = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}};
	int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), fd = -1;
	struct op *op;

	CHECK_OK(bind(listener, &name.any, sizeof(name.in)));
	CHECK_OK(listen(listener, 1));
	CHECK_OK(getsockname(listener, &name.any, &(socklen_t){sizeof(name)}));
	op = post_send(self, XFER(.addr = insert_name(self, &name), .size = SMALL));

	AWAIT(fd >= 0 || (fd = accept(listener, NULL, NULL)) >= 0);
	expect_our_hello(fd);
	CHECK_EQ(send(fd, theirs, sizeof(theirs), MSG_NOSIGNAL), sizeof(theirs));
	CHECK_EQ(expect_error(op, FI_EHOSTUNREACH)->entry.prov_errno, FI_ECONNREFUSED);
	expect_alert(alerts, COMPLAINT);
	CHECK_OK(close(fd));
	CHECK_OK(close(listener));
}

static void receive_whole(int fd, void *message, size_t size)
{
	AWAIT(recv(fd, message, size, MSG_DONTWAIT | MSG_PEEK) == (ssize_t) size);
	CHECK_EQ(recv(fd, message, size, 0), size);
}

/* As a later build would dial, with every option and every transport that there may ever be. */
TEST(wire_version, X5_unknown_features_and_transports_are_ignored)
{
	struct node *node = (setting("FI_TIDE_TRANSPORTS", "tcp"), node_spawn(CONFIG()));
	struct socket_name door = listener_of(node);
	struct tide_hello hello = {
		.flags = TIDE_HELLO_DIALLER,
		.transports = UINT16_MAX,
		.address_count = 1,
		.incarnation = 1,
		.features = ~TIDE_FEATURE_ENCRYPT,
		.addresses = {{.ip = {127, 0, 0, 1},
			       .port = ntohs(closed_address().in.sin_port),
			       .family = AF_INET}},
	};
	struct tide_cm_msg cm_msg = {.type = TIDE_CM_MSG_OPEN,
				     .transport = TIDE_TCP,
				     .rx_contexts = 1,
				     .window = TIDE_CREDIT_WINDOW_MIN};
	size_t size = TIDE_HELLO_HEAD + sizeof(struct tide_addr);
	int fd = dial(&door);

	memcpy(&hello.preamble, ours, sizeof(ours));
	CHECK_EQ(send(fd, &hello, size, MSG_NOSIGNAL), size);
	receive_whole(fd, &hello, size);
	CHECK_EQ(hello.features, TIDE_FEATURES);
	CHECK_EQ(hello.transports, 1U << TIDE_TCP);
	CHECK_EQ(send(fd, &cm_msg, sizeof(cm_msg), MSG_NOSIGNAL), sizeof(cm_msg));
	receive_whole(fd, &cm_msg, sizeof(cm_msg));
	CHECK_TRUE(cm_msg.type == TIDE_CM_MSG_ACCEPT && cm_msg.transport == TIDE_TCP);
	CHECK_OK(close(fd));
	node_kill(node);
}

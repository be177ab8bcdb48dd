#include "contract/fault/sockets.h"

#include <netinet/tcp.h>
#include <sys/syscall.h>
#include <unistd.h>

#define DESCRIPTORS_SEARCHED 256

static int option_of(int fd, int option)
{
	socklen_t size = sizeof(int);
	int value;

	return getsockopt(fd, SOL_SOCKET, option, &value, &size) ? -1 : value;
}

static void find_listener(struct node *node, void *argument)
{
	int family = expected_path() == FI_TIDE_PATH_SHM ? AF_UNIX : node->name.any.sa_family;
	struct socket_name *name = argument;
	size_t found = 0;

	for (int fd = 0; fd < DESCRIPTORS_SEARCHED; fd++) {
		if (option_of(fd, SO_ACCEPTCONN) != 1 || option_of(fd, SO_DOMAIN) != family)
			continue;
		name->size = sizeof(name->storage);
		CHECK_OK(getsockname(fd, &name->any, &name->size));
		found++;
	}
	CHECK_EQ(found, 1);
}

struct socket_name listener_of(struct node *node)
{
	struct socket_name name = {0};

	CHECK(node->process, "only a peer's process holds nothing but the provider's sockets");
	node_call(node, find_listener, &name, sizeof(name));
	return name;
}

int dial(const struct socket_name *name)
{
	int fd = socket(name->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

	CHECK_TRUE(fd >= 0);
	CHECK_OK(connect(fd, &name->any, name->size));
	return fd;
}

static void narrow_step(struct node *node, void *unused)
{
	const int size = 8 * KIB;

	(void) node;
	(void) unused;
	for (int fd = 0; fd < DESCRIPTORS_SEARCHED; fd++) {
		if (option_of(fd, SO_PROTOCOL) != IPPROTO_TCP)
			continue;
		CHECK_OK(setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof(size)));
		CHECK_OK(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, sizeof(size)));
	}
}

void narrow(struct node *node)
{
	CHECK(node->process, "only a peer's process holds nothing but the provider's sockets");
	node_call(node, narrow_step, NULL, 0);
}

/* A sentinel, which alone has TCP's keepalive, is left out. */
static bool is_established(int fd)
{
	struct tcp_info info;
	socklen_t size = sizeof(info);

	return !getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) &&
	       info.tcpi_state == TCP_ESTABLISHED && !option_of(fd, SO_KEEPALIVE);
}

int connection_of_process(void)
{
	for (int fd = 0; fd < DESCRIPTORS_SEARCHED; fd++)
		if (is_established(fd))
			return fd;
	fail_at(HERE, "there is no connection");
}

struct severing {
	bool only_if_alone;
	size_t count;
};

/* They are listed first, or the connection that replaces one could be broken too. */
static void sever_step(struct node *node, void *argument)
{
	const struct sockaddr nowhere = {.sa_family = AF_UNSPEC};
	struct severing *severing = argument;
	int fds[DESCRIPTORS_SEARCHED];
	size_t count = 0;

	(void) node;
	for (int fd = 0; fd < DESCRIPTORS_SEARCHED; fd++)
		if (is_established(fd))
			fds[count++] = fd;
	if (severing->only_if_alone && count != 1)
		return;
	/* Past ThreadSanitizer, which would take the network's fault for a race on the descriptor.
	 */
	for (size_t i = 0; i < count; i++)
		CHECK_OK(syscall(SYS_connect, fds[i], &nowhere, sizeof(nowhere)));
	severing->count = count;
}

static size_t sever_at(struct node *node, struct severing severing)
{
	node_call(node, sever_step, &severing, sizeof(severing));
	return severing.count;
}

size_t sever(struct node *node)
{
	return sever_at(node, (struct severing){.only_if_alone = false});
}

static void count_step(struct node *node, void *count)
{
	(void) node;
	for (int fd = 0; fd < DESCRIPTORS_SEARCHED; fd++)
		*(size_t *) count += option_of(fd, SO_KEEPALIVE) == 1;
}

size_t sentinels_of(struct node *node)
{
	size_t count = 0;

	node_call(node, count_step, &count, sizeof(count));
	return count;
}

static bool has_resumed(struct node *node, uint64_t before)
{
	CHECK(node->event_count == node->events_seen, "the link was reset, not resumed");
	return peer_value(node, 0, FI_TIDE_PEER_RESUMES) > before &&
	       state_of(node, 0) == FI_TIDE_LINK_UP;
}

void sever_and_resume(struct pair pair, struct node *where)
{
	uint64_t here = peer_value(pair.self, 0, FI_TIDE_PEER_RESUMES);
	uint64_t there = peer_value(pair.peer, 0, FI_TIDE_PEER_RESUMES);

	/* The last resume's spare attempts have to go first, and a sentinel's handshake to end. */
	AWAIT(sever_at(where, (struct severing){.only_if_alone = true}));
	AWAIT(has_resumed(pair.self, here) && has_resumed(pair.peer, there));
}

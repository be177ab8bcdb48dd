#include "transport/socket.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

#include "util/process.h"

#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define BACKLOG 65535	      /* the kernel lowers it to its own limit */
#define KEEPALIVE_MAX_S 32767 /* the most that the kernel takes */

union rights {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(TIDE_SOCKET_FDS * sizeof(int))];
};

static void turn_on(int socket, int level, int option)
{
	setsockopt(socket, level, option, &(int){1}, sizeof(int));
}

static int give_up(int socket, int error)
{
	tide_fd_close(&socket);
	return -error;
}

/* Accepted sockets inherit the options. With SO_REUSEADDR on all, a restart can bind at once. */
static int open_tcp(int family)
{
	int fd = tide_fd_open(socket(family, SOCK_STREAM | SOCKET_FLAGS, 0));

	if (fd < 0)
		return fd;
	turn_on(fd, SOL_SOCKET, SO_REUSEADDR);
	turn_on(fd, IPPROTO_TCP, TCP_NODELAY);
	if (family == AF_INET6)
		turn_on(fd, IPPROTO_IPV6, IPV6_V6ONLY);
	return fd;
}

static int name_of(int socket, bool peer, struct tide_addr *addr)
{
	union tide_sockaddr name;
	socklen_t size = sizeof(name);

	if (peer ? getpeername(socket, &name.any, &size) : getsockname(socket, &name.any, &size))
		return -errno;
	return tide_addr_from_sockaddr(addr, &name, size);
}

int tide_socket_ends(int socket, struct tide_addr *ours, struct tide_addr *theirs)
{
	int ret = name_of(socket, false, ours);

	return ret ? ret : name_of(socket, true, theirs);
}

int tide_socket_set_tos(int socket, int family, uint8_t tos)
{
	int level = family == AF_INET6 ? IPPROTO_IPV6 : IPPROTO_IP;
	int option = family == AF_INET6 ? IPV6_TCLASS : IP_TOS;

	return setsockopt(socket, level, option, &(int){tos}, sizeof(int)) ? -errno : 0;
}

int tide_socket_keep_alive(int socket, uint32_t idle_ms)
{
	int seconds = (int) tide_min(tide_max(idle_ms / 1000, 1), KEEPALIVE_MAX_S);

	if (setsockopt(socket, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof(seconds)) ||
	    setsockopt(socket, IPPROTO_TCP, TCP_KEEPINTVL, &(int){1}, sizeof(int)) ||
	    setsockopt(socket, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int)))
		return -errno;
	return 0;
}

void tide_socket_abort(int socket)
{
	const struct linger no_time = {.l_onoff = 1};

	setsockopt(socket, SOL_SOCKET, SO_LINGER, &no_time, sizeof(no_time));
}

bool tide_socket_peer_closed(int socket)
{
	struct tcp_info info;
	socklen_t size = sizeof(info);

	return !getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) &&
	       info.tcpi_state == TCP_CLOSE_WAIT;
}

int tide_socket_bind(struct tide_addr *addr)
{
	union tide_sockaddr name;
	socklen_t size = tide_addr_to_sockaddr(addr, &name);
	int fd = open_tcp(addr->family);
	int ret;

	if (fd < 0)
		return fd;
	ret = bind(fd, &name.any, size) ? -errno : name_of(fd, false, addr);
	return ret ? give_up(fd, -ret) : fd;
}

int tide_socket_listen(int socket)
{
	return listen(socket, BACKLOG) ? -errno : 0;
}

static socklen_t local_name(const struct tide_addr *addr, struct sockaddr_un *name)
{
	int length;

	*name = (struct sockaddr_un){.sun_family = AF_UNIX};
	length = snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, "tide/%s",
			  tide_addr_format(addr).text);
	return (socklen_t) (offsetof(struct sockaddr_un, sun_path) + 1 + (size_t) length);
}

int tide_socket_listen_locally(const struct tide_addr *addr)
{
	struct sockaddr_un name;
	socklen_t size = local_name(addr, &name);
	int fd = tide_fd_open(socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0));

	if (fd >= 0 && (bind(fd, (struct sockaddr *) &name, size) || listen(fd, BACKLOG)))
		return give_up(fd, errno);
	return fd;
}

/* Abstract names have no permissions, so anybody could be at the other end. */
static int if_same_user(int socket)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) || peer.uid != geteuid())
		return give_up(socket, EACCES);
	return socket;
}

int tide_socket_accept(int listener, bool local)
{
	int fd = tide_fd_open(accept4(listener, NULL, NULL, SOCKET_FLAGS));

	return fd >= 0 && local ? if_same_user(fd) : fd;
}

int tide_socket_dial(const struct tide_addr *to)
{
	union tide_sockaddr name;
	socklen_t size = tide_addr_to_sockaddr(to, &name);
	int fd = open_tcp(to->family);

	if (fd >= 0 && connect(fd, &name.any, size) && errno != EINPROGRESS)
		return give_up(fd, errno);
	return fd;
}

int tide_socket_error(int socket)
{
	socklen_t size = sizeof(int);
	int error = 0;

	return getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size) ? -errno : -error;
}

static int dial_name(const struct tide_addr *addr)
{
	struct sockaddr_un name;
	socklen_t size = local_name(addr, &name);
	int fd = tide_fd_open(socket(AF_UNIX, SOCK_STREAM | SOCKET_FLAGS, 0));

	if (fd < 0)
		return fd;
	return connect(fd, (struct sockaddr *) &name, size) ? give_up(fd, errno) : if_same_user(fd);
}

int tide_socket_dial_locally(const struct tide_addr *to)
{
	const struct tide_addr wildcard = {.family = to->family, .port = to->port};
	int fd = dial_name(to);

	return fd == -ECONNREFUSED && tide_socket_is_local(to) ? dial_name(&wildcard) : fd;
}

/*
 * Connecting a datagram socket sends nothing. The route to a local IPv6 address starts there. That
 * to a subnet's second IPv4 address starts at the first, unless the socket is bound; and a bound
 * IPv4 socket connects only from a local address, even where ip_nonlocal_bind is set.
 */
bool tide_socket_is_local(const struct tide_addr *addr)
{
	union tide_sockaddr name, any_port;
	socklen_t size = tide_addr_to_sockaddr(addr, &name);
	struct tide_addr source;
	bool local;
	int fd;

	if (tide_addr_is_loopback(addr) || tide_addr_is_wildcard(addr))
		return true;
	fd = tide_fd_open(socket(addr->family, SOCK_DGRAM | SOCKET_FLAGS, 0));
	any_port = name;
	any_port.in.sin_port = 0;
	local = fd >= 0 && (addr->family != AF_INET || !bind(fd, &any_port.any, size)) &&
		!connect(fd, &name.any, size) && !name_of(fd, false, &source) &&
		tide_addr_same_ip(&source, addr);
	tide_fd_close(&fd);
	return local;
}

int tide_socket_send(int socket, const void *message, size_t size, const int *fds)
{
	struct iovec part = {(void *) message, size};
	struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
	union rights rights = {.bytes = {0}};
	ssize_t sent;

	if (fds) {
		rights.header.cmsg_level = SOL_SOCKET;
		rights.header.cmsg_type = SCM_RIGHTS;
		rights.header.cmsg_len = CMSG_LEN(TIDE_SOCKET_FDS * sizeof(int));
		memcpy(rights.bytes + CMSG_LEN(0), fds, TIDE_SOCKET_FDS * sizeof(int));
		header.msg_control = &rights;
		header.msg_controllen = sizeof(rights);
	}
	sent = sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
	if (sent < 0)
		return -errno;
	return (size_t) sent == size ? 0 : -ENOBUFS;
}

static int keep_rights(const union rights *rights, int fds[TIDE_SOCKET_FDS])
{
	size_t count = (rights->header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
	int ret = 0;

	for (size_t i = 0; i < tide_min(count, TIDE_SOCKET_FDS); i++) {
		int fd;

		memcpy(&fd, rights->bytes + CMSG_LEN(i * sizeof(int)), sizeof(fd));
		if (fds[i] >= 0)
			close(fd);
		else if ((fds[i] = tide_fd_record(fd)) < 0)
			ret = fds[i];
	}
	return ret;
}

ssize_t tide_socket_receive(int socket, void *buffer, size_t size, int fds[TIDE_SOCKET_FDS])
{
	struct iovec part = {buffer, size};
	union rights rights;
	struct msghdr header = {.msg_iov = &part,
				.msg_iovlen = 1,
				.msg_control = &rights,
				.msg_controllen = sizeof(rights)};
	ssize_t got;
	int ret = 0;

	tide_fd_begin();
	got = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	if (got < 0)
		ret = errno == EAGAIN || errno == EINTR ? 0 : -errno;
	else if (CMSG_FIRSTHDR(&header) && rights.header.cmsg_type == SCM_RIGHTS)
		ret = keep_rights(&rights, fds);
	tide_fd_end();

	if (ret || got < 0)
		return ret;
	if (header.msg_flags & MSG_CTRUNC)
		return -EMFILE;
	return got ? got : -ECONNRESET;
}

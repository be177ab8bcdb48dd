#include "fuzz/host.h"

#include <errno.h>
#include <unistd.h>

#include "fuzz/input.h"
#include "progress/service.h"
#include "transport/socket.h"
#include "util/clock.h"
#include "util/process.h"
#include "util/random.h"

#define PORT 7000

/* An input holds only a few descriptors at a time, so a higher number shows a leak. */
#define DESCRIPTORS_MAX 600

#define WRAPPED(name) __typeof__(name) __wrap_##name

WRAPPED(socket);
WRAPPED(tide_now_ms);
WRAPPED(tide_random);
WRAPPED(tide_random_nonzero);
WRAPPED(tide_service_start);
WRAPPED(tide_socket_accept);
WRAPPED(tide_socket_bind);
WRAPPED(tide_socket_dial);
WRAPPED(tide_socket_ends);
WRAPPED(tide_socket_listen);

const struct tide_addr peer_address = {.ip = {192, 0, 2, 2}, .port = PORT, .family = AF_INET};
static const struct tide_addr own_address = {.ip = {192, 0, 2, 1}, .port = PORT, .family = AF_INET};

static struct {
	struct tide_progress *progress;
	uint64_t now;
	uint64_t drawn;
	int door;
	int incoming; /* the endpoint's end of our call, until it accepts */
	int outgoing; /* our end of its call */
} host = {.incoming = -1, .outgoing = -1};

static void replace(int *fd, int by)
{
	if (*fd >= 0)
		close(*fd);
	*fd = by;
}

void host_reset(void)
{
	replace(&host.incoming, -1);
	replace(&host.outgoing, -1);
	host.progress = NULL;
	host.now = 1;
	host.drawn = 0x100;
}

/* Returns one end of a new pair, and puts the other in place of *other. */
static int connect_pair(int *other)
{
	int ends[2];

	insist(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) &&
		       ends[1] < DESCRIPTORS_MAX,
	       "descriptors have leaked");
	replace(other, ends[1]);
	return ends[0];
}

int host_call(void)
{
	tide_flag_raise(host.door);
	return connect_pair(&host.incoming);
}

int host_take_call(void)
{
	int fd = host.outgoing;

	host.outgoing = -1;
	return fd;
}

void host_run(uint64_t elapsed_ms)
{
	host.now += elapsed_ms;
	tide_progress_control_enter(host.progress);
	tide_reactor_dispatch(&host.progress->control);
	tide_timers_run(&host.progress->timers, host.now);
	tide_progress_run(host.progress);
	tide_progress_control_leave(host.progress);
}

int __wrap_socket(int domain, int type, int protocol)
{
	(void) domain;
	(void) type;
	(void) protocol;
	errno = ENETUNREACH;
	return -1;
}

uint64_t __wrap_tide_now_ms(void)
{
	return host.now;
}

bool __wrap_tide_random(void *buffer, size_t size)
{
	memset(buffer, (uint8_t) ++host.drawn, size);
	return true;
}

uint64_t __wrap_tide_random_nonzero(void)
{
	return ++host.drawn;
}

int __wrap_tide_service_start(struct tide_progress *progress)
{
	host.progress = progress;
	return 0;
}

int __wrap_tide_socket_bind(struct tide_addr *addr)
{
	addr->port = PORT;
	host.door = tide_flag_open();
	return host.door;
}

int __wrap_tide_socket_listen(int socket)
{
	(void) socket;
	return 0;
}

int __wrap_tide_socket_accept(int listener, bool local)
{
	int fd = host.incoming;

	(void) local;
	if (fd < 0)
		return -EAGAIN;
	tide_flag_lower(listener);
	host.incoming = -1;
	return tide_fd_open(fd);
}

int __wrap_tide_socket_dial(const struct tide_addr *to)
{
	int fd;

	if (!tide_addr_same_ip(to, &peer_address))
		return -EHOSTUNREACH;
	if (to->port != peer_address.port)
		return -ECONNREFUSED;
	fd = connect_pair(&host.outgoing);
	return tide_fd_open(fd);
}

int __wrap_tide_socket_ends(int socket, struct tide_addr *ours, struct tide_addr *theirs)
{
	(void) socket;
	*ours = own_address;
	*theirs = peer_address;
	return 0;
}

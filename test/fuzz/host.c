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
#define SERVED_MAX 4

/* An input holds only a few descriptors at a time, so a higher number shows a leak. */
#define DESCRIPTORS_MAX 600

#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name

WRAPPED(socket);
WRAPPED(tide_clock_read);
WRAPPED(tide_now_ms);
WRAPPED(tide_random);
WRAPPED(tide_random_nonzero);
WRAPPED(tide_service_remove);
WRAPPED(tide_service_start);
WRAPPED(tide_socket_accept);
WRAPPED(tide_socket_bind);
WRAPPED(tide_socket_dial);
WRAPPED(tide_socket_dial_locally);
WRAPPED(tide_socket_ends);
WRAPPED(tide_socket_listen);
WRAPPED(tide_socket_listen_locally);

const struct tide_addr peer_address = {.ip = {192, 0, 2, 2}, .port = PORT, .family = AF_INET};
static const struct tide_addr own_address = {.ip = {192, 0, 2, 1}, .port = PORT, .family = AF_INET};

static struct {
	struct tide_progress *served[SERVED_MAX];
	bool shm;
	uint64_t now;
	uint64_t drawn;
	int listeners[2]; /* the flags that stand for the TCP socket and for the Unix socket */
	int incoming;	  /* the endpoint's end of our dial, until it accepts */
	int outgoing;	  /* our end of its dial */
	bool incoming_local, outgoing_local;
} host = {.listeners = {-1, -1}, .incoming = -1, .outgoing = -1};

static void replace(int *fd, int by)
{
	if (*fd >= 0)
		close(*fd);
	*fd = by;
}

void host_reset(const struct scenario *scenario)
{
	replace(&host.incoming, -1);
	replace(&host.outgoing, -1);
	replace(&host.listeners[false], -1);
	replace(&host.listeners[true], -1);
	host.shm = scenario->shm;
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

int host_dial(bool local)
{
	tide_flag_raise(host.listeners[local]);
	host.incoming_local = local;
	return connect_pair(&host.incoming);
}

int host_accept(bool *local)
{
	int fd = host.outgoing;

	host.outgoing = -1;
	*local = host.outgoing_local;
	return fd;
}

static void serve(struct tide_progress *progress)
{
	tide_progress_control_enter(progress);
	tide_reactor_dispatch(&progress->control);
	tide_reactor_dispatch(&progress->data);
	tide_timers_run(&progress->timers, host.now);
	tide_progress_run(progress);
	tide_progress_control_leave(progress);
}

void host_run(uint64_t elapsed_ms)
{
	host.now += elapsed_ms;
	for (size_t i = 0; i < SERVED_MAX; i++) {
		if (host.served[i])
			serve(host.served[i]);
	}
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

uint64_t __wrap_tide_clock_read(const struct tide_clock *clock)
{
	(void) clock;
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

static struct tide_progress **find_served(const struct tide_progress *progress)
{
	for (size_t i = 0; i < SERVED_MAX; i++) {
		if (host.served[i] == progress)
			return &host.served[i];
	}
	return NULL;
}

int __wrap_tide_service_start(struct tide_progress *progress)
{
	struct tide_progress **slot = find_served(progress);

	if (!slot)
		slot = find_served(NULL);
	insist(slot, "workers have leaked");
	*slot = progress;
	return 0;
}

void __wrap_tide_service_remove(struct tide_progress *progress)
{
	struct tide_progress **slot = find_served(progress);

	if (slot)
		*slot = NULL;
	__real_tide_service_remove(progress);
}

int __wrap_tide_socket_bind(struct tide_addr *addr)
{
	addr->port = PORT;
	return tide_flag_open();
}

/* The copy stays valid after the listener has closed. */
int __wrap_tide_socket_listen(int socket)
{
	replace(&host.listeners[false], dup(socket));
	return 0;
}

int __wrap_tide_socket_listen_locally(const struct tide_addr *addr)
{
	int flag = tide_flag_open();

	(void) addr;
	replace(&host.listeners[true], dup(flag));
	return flag;
}

int __wrap_tide_socket_accept(int listener, bool local)
{
	int fd = host.incoming;

	tide_flag_lower(listener);
	if (fd < 0 || local != host.incoming_local)
		return -EAGAIN;
	host.incoming = -1;
	return tide_fd_open(fd);
}

static int dial_peer(const struct tide_addr *to, bool local)
{
	int fd;

	if (to->port != peer_address.port)
		return -ECONNREFUSED;
	host.outgoing_local = local;
	fd = connect_pair(&host.outgoing);
	return tide_fd_open(fd);
}

int __wrap_tide_socket_dial(const struct tide_addr *to)
{
	return tide_addr_same_ip(to, &peer_address) ? dial_peer(to, false) : -EHOSTUNREACH;
}

int __wrap_tide_socket_dial_locally(const struct tide_addr *to)
{
	return host.shm && tide_addr_same_ip(to, &peer_address) ? dial_peer(to, true)
								: -ECONNREFUSED;
}

int __wrap_tide_socket_ends(int socket, struct tide_addr *ours, struct tide_addr *theirs)
{
	(void) socket;
	*ours = own_address;
	*theirs = peer_address;
	return 0;
}

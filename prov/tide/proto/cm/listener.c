#include "proto/cm/listener.h"

#include <assert.h>

#include "progress/service.h"
#include "util/log.h"
#include "util/process.h"

/* Beyond this many unfinished handshakes the oldest is dropped. A real peer dials again. */
#define SOCKS_MAX 256
#define ACCEPTS_AT_ONCE 32

/* While accept fails for lack of descriptors the sockets stay readable, so they rest this long. */
#define PAUSE_MS 100

/* A port that is free at the first address may be taken at another. */
#define PORT_ATTEMPTS 64

/* Two processes that claim a port at the same instant may both fail, and leave it free. */
#define RANGE_SWEEPS 2

static void drop_sock(struct tide_listener *listener, struct tide_cm_sock *sock)
{
	assert(listener->sock_count && sock->owner == listener);
	listener->sock_count--;
	tide_cm_sock_end(sock);
}

static void expire(struct tide_timer *timer)
{
	struct tide_listener *listener = tide_container(timer, struct tide_listener, expiry);
	uint64_t now = tide_progress_now(listener->progress);

	tide_list_each(struct tide_cm_sock, sock, &listener->socks, member) {
		if (sock->deadline > now) {
			tide_progress_set_timer(listener->progress, timer, sock->deadline);
			return;
		}
		drop_sock(listener, sock);
	}
}

void tide_listener_drop_silent(struct tide_listener *listener, uint32_t time_ms)
{
	uint64_t latest = tide_progress_now(listener->progress) +
			  listener->identity->link.connect_timeout_ms - time_ms;

	tide_list_each(struct tide_cm_sock, sock, &listener->socks, member) {
		if (sock->state == TIDE_CM_SOCK_AWAITS_HELLO && sock->deadline < latest)
			drop_sock(listener, sock);
	}
}

static void got_hello(struct tide_cm_sock *sock)
{
	struct tide_listener *listener = sock->owner;

	if (listener->greeted)
		listener->greeted(listener, sock);
}

static void failed(struct tide_cm_sock *sock, int error)
{
	if (!error && sock->verdict != TIDE_VERDICT_NOT_TIDE)
		tide_warn(EP_CTRL, "refused a handshake from %s: %s\n",
			  sock->unix_socket ? "this host" : tide_addr_format(&sock->remote).text,
			  tide_verdict_text(sock->verdict));
	drop_sock(sock->owner, sock);
}

static bool may_open(const struct tide_cm_sock *sock)
{
	bool connected = sock->identity->connected;

	if (sock->msg.type == TIDE_CM_MSG_SENTINEL)
		return !connected;
	return (sock->msg.type == TIDE_CM_MSG_OPEN ||
		(sock->msg.type == TIDE_CM_MSG_TRIAL && !connected)) &&
	       tide_cm_sock_transports(sock) & 1U << sock->msg.transport;
}

static void got_msg(struct tide_cm_sock *sock)
{
	struct tide_listener *listener = sock->owner;

	if (!may_open(sock)) {
		drop_sock(listener, sock);
		return;
	}
	listener->sock_count--;
	tide_list_remove(&sock->member);
	listener->opened(listener, sock);
}

static const struct tide_cm_sock_ops sock_ops = {
	.got_hello = got_hello, .got_msg = got_msg, .failed = failed};

static void take_sock(struct tide_listener *listener, int socket, bool local)
{
	struct tide_cm_sock *sock =
		tide_cm_sock_start(listener->progress, listener->identity, socket, local, NULL);

	if (!sock)
		return;
	if (listener->sock_count == SOCKS_MAX)
		drop_sock(listener,
			  tide_container(listener->socks.next, struct tide_cm_sock, member));
	sock->ops = &sock_ops;
	sock->owner = listener;
	sock->deadline =
		tide_progress_now(listener->progress) + listener->identity->link.connect_timeout_ms;
	tide_list_append(&listener->socks, &sock->member);
	listener->sock_count++;
	if (listener->expiry.when == TIDE_NEVER)
		tide_progress_set_timer(listener->progress, &listener->expiry, sock->deadline);
}

static void stop_watching(struct tide_listener *listener)
{
	for (size_t i = 0; i < listener->listen_sock_count; i++)
		tide_reactor_forget(&listener->progress->control, &listener->listen_socks[i].watch);
}

static int start_watching(struct tide_listener *listener)
{
	int ret = 0;

	for (size_t i = 0; i < listener->listen_sock_count && !ret; i++) {
		struct tide_listen_sock *listen_sock = &listener->listen_socks[i];

		if (listen_sock->socket >= 0)
			ret = tide_reactor_watch(&listener->progress->control, &listen_sock->watch,
						 listen_sock->socket, EPOLLIN);
	}
	if (ret)
		stop_watching(listener);
	return ret;
}

static void pause_accepting(struct tide_listener *listener, int error)
{
	if (!listener->starved && error == EMFILE)
		tide_alert_once(&tide_fd_lack_alerted,
				"cannot accept connections for now: %s (see ulimit -n)",
				fi_strerror(error));
	else if (!listener->starved)
		tide_alert("cannot accept connections for now: %s", fi_strerror(error));
	listener->starved = true;
	stop_watching(listener);
	tide_progress_set_timer(listener->progress, &listener->pause,
				tide_progress_now(listener->progress) + PAUSE_MS);
}

static void unpause(struct tide_timer *timer)
{
	struct tide_listener *listener = tide_container(timer, struct tide_listener, pause);
	int ret = start_watching(listener);

	if (ret)
		pause_accepting(listener, -ret);
}

void tide_listener_wake(struct tide_listener *listener)
{
	listener->full = false;
	unpause(&listener->pause);
}

static void accept_some(struct tide_watch *watch, uint32_t events)
{
	struct tide_listen_sock *listen_sock =
		tide_container(watch, struct tide_listen_sock, watch);
	struct tide_listener *listener = listen_sock->listener;

	(void) events;
	for (int i = 0; i < ACCEPTS_AT_ONCE; i++) {
		int socket;

		if (listener->has_room && !listener->has_room(listener)) {
			/* Only before the first accept is a connection known to be waiting. */
			if (!i) {
				listener->full = true;
				stop_watching(listener);
			}
			return;
		}
		socket = tide_socket_accept(listen_sock->socket, listen_sock->local);
		if (socket == -EMFILE || socket == -ENFILE || socket == -ENOMEM ||
		    socket == -ENOBUFS)
			pause_accepting(listener, -socket);
		if (socket < 0)
			return;
		listener->starved = false;
		take_sock(listener, socket, listen_sock->local);
	}
}

void tide_listener_init(struct tide_listener *listener, struct tide_progress *progress,
			struct tide_identity *identity,
			void (*opened)(struct tide_listener *, struct tide_cm_sock *))
{
	*listener = (struct tide_listener){
		.progress = progress, .identity = identity, .opened = opened};
	tide_list_init(&listener->socks);
	tide_timer_init(&listener->expiry, expire);
	tide_timer_init(&listener->pause, unpause);
}

static void close_sockets(struct tide_listener *listener)
{
	while (listener->listen_sock_count)
		tide_fd_close(&listener->listen_socks[--listener->listen_sock_count].socket);
}

/* Binds an address's TCP socket and fills in a port of 0. Its local socket is opened later. */
static int bind_address(struct tide_listener *listener, struct tide_addr *addr)
{
	struct tide_listen_sock listen_sock = {.socket = tide_socket_bind(addr),
					       .watch.ready = accept_some};

	if (listen_sock.socket < 0)
		return listen_sock.socket;
	listen_sock.addr = *addr;
	listener->listen_socks[listener->listen_sock_count++] = listen_sock;
	listen_sock.socket = -1;
	listen_sock.local = true;
	listener->listen_socks[listener->listen_sock_count++] = listen_sock;
	return 0;
}

/* Binds all at one port. An IPv6 address that is still tentative cannot be bound, and is left. */
static int bind_all(struct tide_listener *listener, size_t count, uint16_t port)
{
	struct tide_identity *identity = listener->identity;
	int ret;

	identity->bound.port = port;
	ret = bind_address(listener, &identity->bound);
	tide_identity_set_port(identity, identity->bound.port);
	for (size_t i = 1; i < count && !ret; i++) {
		ret = bind_address(listener, &identity->addresses[i]);
		if (ret == -EADDRNOTAVAIL)
			ret = 0;
	}
	if (ret)
		close_sockets(listener);
	return ret;
}

/* A confined endpoint announces only what it has bound. */
static void announce_bound(struct tide_listener *listener)
{
	struct tide_identity *identity = listener->identity;

	identity->address_count = 0;
	for (size_t i = 0; i < listener->listen_sock_count; i++) {
		if (!listener->listen_socks[i].local)
			identity->addresses[identity->address_count++] =
				listener->listen_socks[i].addr;
	}
}

static int bind_as_asked(struct tide_listener *listener, size_t count, uint16_t port)
{
	int attempts = port ? 1 : PORT_ATTEMPTS, ret;

	do
		ret = bind_all(listener, count, port);
	while (ret == -EADDRINUSE && --attempts);
	return ret;
}

/*
 * Sockets with SO_REUSEADDR share a port until one listens, so only listening claims it. The search
 * starts at random: endpoints that open together then seldom try the same ports, and a new one
 * seldom gets the name of one that has just gone.
 */
static int bind_in_range(struct tide_listener *listener, size_t count)
{
	const struct tide_port_range range = listener->identity->ports;
	unsigned ports = tide_port_count(range);
	uint64_t first = (uint32_t) listener->identity->link.incarnation;
	int ret = -EADDRINUSE;

	for (unsigned i = 0; i < RANGE_SWEEPS * ports && (ret == -EADDRINUSE || ret == -EACCES);
	     i++) {
		ret = bind_all(listener, count, (uint16_t) (range.low + (first + i) % ports));
		if (!ret)
			ret = tide_listener_listen(listener);
		if (ret)
			close_sockets(listener);
	}
	if (ret == -EADDRINUSE || ret == -EACCES)
		tide_alert("no port is left in FI_TIDE_PORT_RANGE=%u-%u: %s", range.low, range.high,
			   ret == -EACCES ? "this user may not listen on such low ones"
					  : "each endpoint on this host needs one");
	return ret;
}

/* Lets peers on this host find the endpoint by its announced name, which may not lead back here. */
static void add_announced_name(struct tide_listener *listener)
{
	if (tide_identity_announces(listener->identity))
		listener->listen_socks[listener->listen_sock_count++] =
			(struct tide_listen_sock){.socket = -1,
						  .local = true,
						  .addr = tide_identity_name(listener->identity),
						  .watch.ready = accept_some};
}

static int open_sockets(struct tide_listener *listener, uint16_t port)
{
	struct tide_identity *identity = listener->identity;
	bool confined = !tide_addr_is_wildcard(&identity->bound);
	size_t count = confined ? identity->address_count : 1;
	int ret;

	listener->listen_socks = malloc((2 * count + 1) * sizeof(*listener->listen_socks));
	if (!listener->listen_socks)
		return -FI_ENOMEM;
	ret = listener->in_range ? bind_in_range(listener, count)
				 : bind_as_asked(listener, count, port);
	if (ret) {
		tide_warn(EP_CTRL, "cannot bind %s: %s\n", tide_addr_format(&identity->bound).text,
			  fi_strerror(-ret));
		free(listener->listen_socks);
		return ret;
	}
	if (confined)
		announce_bound(listener);
	add_announced_name(listener);
	return 0;
}

/* The port that the range gave a listener must not stand in the way of its next address. */
static int replace_sockets(struct tide_listener *old, struct tide_listener *fresh, uint16_t port)
{
	int ret;

	for (size_t i = 0; old->in_range && i < old->listen_sock_count; i++) {
		if (!old->listen_socks[i].local)
			shutdown(old->listen_socks[i].socket, SHUT_RD);
	}
	ret = open_sockets(fresh, port);
	if (ret && old->in_range)
		(void) tide_listener_listen(old);
	return ret;
}

/* A wildcard must not widen a listener that a domain or a source address has confined. */
static struct tide_addr no_wider(const struct tide_identity *identity,
				 const struct tide_addr *source)
{
	struct tide_addr kept = identity->bound;

	kept.port = source->port;
	return identity->address_count == 1 && tide_addr_is_wildcard(source) &&
			       !tide_addr_is_wildcard(&kept)
		       ? kept
		       : *source;
}

int tide_listener_bind(struct tide_listener *listener, const struct tide_addr *source,
		       const char *interface)
{
	struct tide_identity identity = *listener->identity;
	struct tide_listener fresh = {.identity = &identity};
	struct tide_addr addr = no_wider(&identity, source);
	int ret = tide_identity_check_source(&identity, &addr);

	fresh.in_range = !addr.port && identity.ports.low && !listener->never_listens;
	if (addr.port || tide_port_count(identity.ports) == 1)
		identity.port_asked_for = true;
	if (!ret)
		ret = tide_identity_locate(&identity, &addr, interface);
	if (!ret)
		ret = replace_sockets(listener, &fresh, addr.port);
	if (ret)
		return ret;
	tide_listener_close(listener);
	tide_listener_move(listener, &fresh);
	*listener->identity = identity;
	return 0;
}

void tide_listener_move(struct tide_listener *to, struct tide_listener *from)
{
	assert(!to->listen_socks && !from->sock_count);
	to->listen_socks = from->listen_socks;
	to->listen_sock_count = from->listen_sock_count;
	to->in_range = from->in_range;
	from->listen_socks = NULL;
	from->listen_sock_count = 0;
	for (size_t i = 0; i < to->listen_sock_count; i++)
		to->listen_socks[i].listener = to;
}

int tide_listener_listen(struct tide_listener *listener)
{
	int ret = 0;

	for (size_t i = 0; i < listener->listen_sock_count && !ret; i++) {
		if (!listener->listen_socks[i].local)
			ret = tide_socket_listen(listener->listen_socks[i].socket);
	}
	return ret;
}

static int listen_locally(struct tide_identity *identity, struct tide_listen_sock *listen_sock)
{
	unsigned local = tide_transports_with(TIDE_IS_LOCAL);
	int socket;

	if (!(identity->transports & local) || !listen_sock->local || listen_sock->socket >= 0)
		return 0;
	socket = tide_socket_listen_locally(&listen_sock->addr);
	if (socket >= 0) {
		listen_sock->socket = socket;
		return 0;
	}
	if (socket != -EADDRINUSE || !(identity->transports & ~local))
		return socket;
	tide_warn(EP_CTRL, "the local name for %s is taken, so shared memory is not used\n",
		  tide_addr_format(&listen_sock->addr).text);
	identity->transports &= ~local;
	return 0;
}

int tide_listener_start(struct tide_listener *listener)
{
	int ret = 0;

	for (size_t i = 0; i < listener->listen_sock_count && !ret; i++)
		ret = listen_locally(listener->identity, &listener->listen_socks[i]);
	if (!ret)
		ret = tide_service_start(listener->progress);
	return ret ? ret : start_watching(listener);
}

void tide_listener_close(struct tide_listener *listener)
{
	tide_list_each(struct tide_cm_sock, sock, &listener->socks, member)
		drop_sock(listener, sock);
	tide_progress_set_timer(listener->progress, &listener->expiry, TIDE_NEVER);
	tide_progress_set_timer(listener->progress, &listener->pause, TIDE_NEVER);
	listener->full = false;
	stop_watching(listener);
	close_sockets(listener);
	free(listener->listen_socks);
	listener->listen_socks = NULL;
}

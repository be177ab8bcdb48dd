#include "proto/listener.h"

#include "util/log.h"
#include "util/process.h"
#include "util/service.h"

/* Beyond this the oldest call is dropped: a real peer calls again. */
#define CALLS_MAX 256
#define ACCEPTS_PER_ROUND 32

/* Without descriptors the doors stay readable, so they are left alone for a while. */
#define PAUSE_MS 100

static void drop_call(struct tide_listener *listener, struct tide_call *call)
{
	listener->call_count--;
	tide_call_end(call);
}

static void expire(struct tide_timer *timer)
{
	struct tide_listener *listener = tide_container(timer, struct tide_listener, expiry);
	uint64_t now = tide_worker_now(listener->worker);

	tide_list_each(struct tide_call, call, &listener->calls, member) {
		if (call->deadline > now) {
			tide_worker_set_timer(listener->worker, timer, call->deadline);
			return;
		}
		drop_call(listener, call);
	}
}

static void greeted(struct tide_call *call)
{
	(void) call;
}

static void failed(struct tide_call *call, int error)
{
	if (!error && call->verdict != TIDE_VERDICT_NOT_TIDE)
		tide_warn(EP_CTRL, "refused a call from %s: %s\n",
			  call->unix_socket ? "this host" : tide_addr_format(&call->remote).text,
			  tide_verdict_text(call->verdict));
	drop_call(call->owner, call);
}

static void stepped(struct tide_call *call)
{
	struct tide_listener *listener = call->owner;

	if (call->step.type != TIDE_STEP_OPEN ||
	    !(tide_call_transports(call) & 1U << call->step.transport)) {
		drop_call(listener, call);
		return;
	}
	listener->call_count--;
	tide_list_remove(&call->member);
	listener->opened(listener, call);
}

static const struct tide_call_ops call_ops = {
	.greeted = greeted, .stepped = stepped, .failed = failed};

static void take_call(struct tide_listener *listener, int socket, bool local)
{
	struct tide_call *call =
		tide_call_start(listener->worker, listener->identity, socket, local, NULL);

	if (!call)
		return;
	if (listener->call_count == CALLS_MAX)
		drop_call(listener, tide_container(listener->calls.next, struct tide_call, member));
	call->ops = &call_ops;
	call->owner = listener;
	call->deadline =
		tide_worker_now(listener->worker) + listener->identity->link.connect_timeout_ms;
	tide_list_append(&listener->calls, &call->member);
	listener->call_count++;
	if (listener->expiry.when == TIDE_NEVER)
		tide_worker_set_timer(listener->worker, &listener->expiry, call->deadline);
}

static void forget_doors(struct tide_listener *listener)
{
	tide_reactor_forget(&listener->worker->control, &listener->tcp.watch);
	tide_reactor_forget(&listener->worker->control, &listener->local.watch);
}

static int watch_doors(struct tide_listener *listener)
{
	struct tide_door *doors[] = {&listener->tcp, &listener->local};
	int ret = 0;

	for (size_t i = 0; i < tide_count(doors) && !ret; i++) {
		if (doors[i]->socket >= 0)
			ret = tide_reactor_watch(&listener->worker->control, &doors[i]->watch,
						 doors[i]->socket, EPOLLIN);
	}
	if (ret)
		forget_doors(listener);
	return ret;
}

static void pause_doors(struct tide_listener *listener, int error)
{
	if (!listener->starved)
		tide_warn(EP_CTRL, "cannot take calls for now: %s\n", fi_strerror(error));
	listener->starved = true;
	forget_doors(listener);
	tide_worker_set_timer(listener->worker, &listener->pause,
			      tide_worker_now(listener->worker) + PAUSE_MS);
}

static void unpause(struct tide_timer *timer)
{
	struct tide_listener *listener = tide_container(timer, struct tide_listener, pause);
	int ret = watch_doors(listener);

	if (ret)
		pause_doors(listener, -ret);
}

static void knocked(struct tide_watch *watch, uint32_t events)
{
	struct tide_door *door = tide_container(watch, struct tide_door, watch);
	struct tide_listener *listener = door->listener;
	bool local = door == &listener->local;

	(void) events;
	for (int i = 0; i < ACCEPTS_PER_ROUND; i++) {
		int socket = tide_socket_accept(door->socket, local);

		if (socket == -EMFILE || socket == -ENFILE || socket == -ENOMEM ||
		    socket == -ENOBUFS)
			pause_doors(listener, -socket);
		if (socket < 0)
			return;
		listener->starved = false;
		take_call(listener, socket, local);
	}
}

void tide_listener_init(struct tide_listener *listener, struct tide_worker *worker,
			struct tide_identity *identity,
			void (*opened)(struct tide_listener *, struct tide_call *))
{
	const struct tide_door closed = {
		.socket = -1, .watch.ready = knocked, .listener = listener};

	*listener = (struct tide_listener){
		.worker = worker,
		.identity = identity,
		.opened = opened,
		.tcp = closed,
		.local = closed,
	};
	tide_list_init(&listener->calls);
	tide_timer_init(&listener->expiry, expire);
	tide_timer_init(&listener->pause, unpause);
}

int tide_listener_bind(struct tide_listener *listener, const struct tide_addr *source,
		       const char *interface)
{
	struct tide_identity identity = *listener->identity;
	int ret = tide_identity_locate(&identity, source, interface);

	if (ret)
		return ret;
	ret = tide_socket_bind(&identity.bound);
	if (ret < 0) {
		tide_warn(EP_CTRL, "cannot bind %s: %s\n", tide_addr_format(&identity.bound).text,
			  fi_strerror(-ret));
		return ret;
	}
	tide_listener_close(listener);
	listener->tcp.socket = ret;
	tide_identity_set_port(&identity, identity.bound.port);
	*listener->identity = identity;
	return 0;
}

void tide_listener_move(struct tide_listener *to, struct tide_listener *from)
{
	to->tcp.socket = from->tcp.socket;
	from->tcp.socket = -1;
}

int tide_listener_listen(struct tide_listener *listener)
{
	return tide_socket_listen(listener->tcp.socket);
}

static int open_local_door(struct tide_listener *listener)
{
	struct tide_identity *identity = listener->identity;
	int socket;

	if (!(identity->transports & 1U << TIDE_SHM) || listener->local.socket >= 0)
		return 0;
	socket = tide_socket_listen_locally(&identity->bound);
	if (socket >= 0) {
		listener->local.socket = socket;
		return 0;
	}
	if (socket != -EADDRINUSE || identity->transports == 1U << TIDE_SHM)
		return socket;
	tide_warn(EP_CTRL, "the local name for %s is taken, so shared memory is not used\n",
		  tide_addr_format(&identity->bound).text);
	identity->transports &= ~(1U << TIDE_SHM);
	return 0;
}

int tide_listener_start(struct tide_listener *listener)
{
	int ret = open_local_door(listener);

	if (!ret)
		ret = tide_service_start(listener->worker);
	return ret ? ret : watch_doors(listener);
}

void tide_listener_close(struct tide_listener *listener)
{
	tide_list_each(struct tide_call, call, &listener->calls, member)
		drop_call(listener, call);
	tide_worker_set_timer(listener->worker, &listener->expiry, TIDE_NEVER);
	tide_worker_set_timer(listener->worker, &listener->pause, TIDE_NEVER);
	forget_doors(listener);
	tide_fd_close(&listener->local.socket);
	tide_fd_close(&listener->tcp.socket);
}

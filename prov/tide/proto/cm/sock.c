#include "proto/cm/sock.h"

#include <errno.h>

#include "util/log.h"
#include "util/process.h"
#include "util/random.h"

/* A queue pair gets this long to connect, and at most a quarter of the link's time. */
#define PATH_PATIENCE_MS 5000

_Static_assert(TIDE_PATH_INFO_SIZE == TIDE_HANDSHAKE_PATH_INFO, "a step carries a path's half");

static unsigned greeting_flags(const struct tide_call *call, bool dialler)
{
	return (dialler ? TIDE_GREETING_DIALLER : 0U) |
	       (call->identity->connected ? TIDE_GREETING_CONNECTED : 0U);
}

/* The socket then turns readable, and the call fails in the ordinary way. */
static void send_message(struct tide_call *call, const void *message, size_t size, const int *fds)
{
	if (tide_socket_send(call->socket, message, size, fds))
		shutdown(call->socket, SHUT_RDWR);
}

static void announce_addresses(const struct tide_call *call, struct tide_greeting *greeting)
{
	const struct tide_identity *identity = call->identity;
	struct tide_addr theirs;

	for (size_t i = 0; i < identity->address_count; i++) {
		if (call->same_host || !tide_addr_is_loopback(&identity->addresses[i]))
			greeting->addresses[greeting->address_count++] = identity->addresses[i];
	}
	if (call->same_host && tide_addr_is_wildcard(&identity->bound))
		greeting->addresses[greeting->address_count++] = identity->bound;
	if (!greeting->address_count) {
		tide_socket_ends(call->socket, &greeting->addresses[greeting->address_count++],
				 &theirs);
		greeting->addresses[0].port = identity->bound.port;
	}
}

static void send_greeting(struct tide_call *call, struct tide_transcript *transcript)
{
	const struct tide_identity *identity = call->identity;
	struct tide_greeting greeting = {
		.flags = (uint16_t) greeting_flags(call, call->dialled),
		.transports = (uint16_t) identity->transports,
		.incarnation = identity->link.incarnation,
		.features = identity->features,
	};

	announce_addresses(call, &greeting);
	if (!tide_random(greeting.nonce, sizeof(greeting.nonce))) {
		shutdown(call->socket, SHUT_RDWR);
		return;
	}
	tide_greeting_seal(transcript, &greeting);
	send_message(call, &greeting, tide_greeting_size(&greeting), NULL);
}

/* Another host may well have an address that is ours too, on a bridge for instance. */
static void drop_local_addresses(struct tide_call *call)
{
	struct tide_greeting *greeting = &call->greeting;
	struct tide_addr fallback = call->remote;
	uint32_t kept = 0;

	fallback.port = greeting->addresses[0].port;
	for (uint32_t i = 0; i < greeting->address_count; i++) {
		if (!tide_socket_is_local(&greeting->addresses[i]))
			greeting->addresses[kept++] = greeting->addresses[i];
	}
	if (!kept)
		greeting->addresses[kept++] = fallback;
	greeting->address_count = kept;
}

/*
 * Each host numbers its interfaces in its own way. An application here may know a link-local
 * address by our scope, or by the peer's, as fi_getname gave it; so the list gets both.
 */
static void translate_scopes(struct tide_call *call)
{
	struct tide_greeting *greeting = &call->greeting;
	uint32_t scope = call->remote.scope, announced = greeting->address_count;

	for (uint32_t i = 0; scope && i < announced; i++) {
		struct tide_addr *addr = &greeting->addresses[i];

		if (!addr->scope || addr->scope == scope)
			continue;
		if (greeting->address_count < TIDE_GREETING_ADDRESSES)
			greeting->addresses[greeting->address_count++] = *addr;
		addr->scope = scope;
	}
}

static void reject(struct tide_call *call, enum tide_verdict verdict)
{
	call->verdict = verdict;
	if (verdict == TIDE_VERDICT_VERSION)
		tide_alert(
			"refused a peer %s%s: it speaks wire version %u, and this build speaks %u",
			call->unix_socket ? "on this host" : "at ",
			call->unix_socket ? "" : tide_addr_format(&call->remote).text,
			call->greeting.preamble.version, TIDE_WIRE_VERSION);
	/* With no valid MAC: it only lets the dialler say what is wrong. */
	if (!call->dialled && call->state == TIDE_CALL_AWAITS_GREETING &&
	    verdict != TIDE_VERDICT_NOT_TIDE)
		send_greeting(call,
			      &(struct tide_transcript){.key.size = !!call->identity->key.size});
	call->ops->failed(call, 0);
}

static void take_greeting(struct tide_call *call)
{
	enum tide_verdict verdict = tide_greeting_check(&call->transcript, &call->greeting,
							greeting_flags(call, !call->dialled));

	if (verdict) {
		reject(call, verdict);
		return;
	}
	if (!call->same_host) {
		translate_scopes(call);
		drop_local_addresses(call);
	}
	if (!call->dialled)
		send_greeting(call, &call->transcript);
	call->state = TIDE_CALL_AWAITS_STEP;
	call->ops->greeted(call);
}

static void take_step(struct tide_call *call)
{
	enum tide_verdict verdict = tide_step_check(&call->transcript, &call->step);

	if (verdict) {
		reject(call, verdict);
		return;
	}
	if (call->step.type == TIDE_STEP_OPEN || call->step.type == TIDE_STEP_ACCEPT) {
		call->peer_window = call->step.window;
		memcpy(call->theirs.info, call->step.path_info, sizeof(call->theirs.info));
	}
	call->ops->stepped(call);
}

/* How long the message that is being read is, as far as can be told from what has come. */
static size_t expected_size(const struct tide_call *call)
{
	if (call->state != TIDE_CALL_AWAITS_GREETING)
		return sizeof(call->step);
	return call->have < TIDE_GREETING_HEAD ? TIDE_GREETING_HEAD
					       : tide_greeting_size(&call->greeting);
}

/* Never past the message's end: what follows the last one belongs to the channel. */
static void receive(struct tide_call *call)
{
	bool greeting = call->state == TIDE_CALL_AWAITS_GREETING;
	uint8_t *message = greeting ? (uint8_t *) &call->greeting : (uint8_t *) &call->step;
	ssize_t got;

	do {
		got = tide_socket_receive(call->socket, message + call->have,
					  expected_size(call) - call->have, call->theirs.fds);
		if (got < 0 || (got && call->state == TIDE_CALL_AWAITS_PATH)) {
			call->ops->failed(call, got < 0 ? (int) -got : EPROTO);
			return;
		}
		call->have += (size_t) got;
		if (greeting && call->have >= sizeof(struct tide_preamble) &&
		    tide_preamble_check(&call->greeting.preamble)) {
			reject(call, tide_preamble_check(&call->greeting.preamble));
			return;
		}
	} while (got && call->have < expected_size(call));
	if (!got)
		return;
	call->have = 0;
	if (greeting)
		take_greeting(call);
	else
		take_step(call);
}

static int begin(struct tide_call *call)
{
	struct tide_addr ours, theirs;
	int ret = call->unix_socket ? 0 : tide_socket_ends(call->socket, &ours, &theirs);

	if (ret)
		return ret;
	if (!call->unix_socket) {
		/* Dialling a free local port can meet itself, and would keep the port taken. */
		if (tide_addr_equal(&ours, &theirs))
			return -ECONNREFUSED;
		if (!call->dialled)
			call->remote = theirs;
	}
	call->same_host = call->unix_socket || tide_addr_same_ip(&ours, &theirs) ||
			  tide_socket_is_local(&theirs);
	call->state = TIDE_CALL_AWAITS_GREETING;
	if (call->dialled)
		send_greeting(call, &call->transcript);
	return tide_reactor_watch(&call->worker->control, &call->watch, call->socket, EPOLLIN);
}

static void ready(struct tide_watch *watch, uint32_t events)
{
	struct tide_call *call = tide_container(watch, struct tide_call, watch);
	int ret;

	(void) events;
	if (call->state != TIDE_CALL_CONNECTING) {
		receive(call);
		return;
	}
	ret = tide_socket_error(call->socket);
	if (!ret)
		ret = begin(call);
	if (ret)
		call->ops->failed(call, -ret);
}

void tide_call_poll(struct tide_call *call)
{
	receive(call);
}

struct tide_call *tide_call_start(struct tide_worker *worker, const struct tide_identity *identity,
				  int socket, bool unix_socket, const struct tide_addr *dialled)
{
	struct tide_call *call = tide_alloc(sizeof(*call));
	int ret;

	if (!call) {
		tide_fd_close(&socket);
		return NULL;
	}
	*call = (struct tide_call){
		.worker = worker,
		.identity = identity,
		.dialled = dialled,
		.unix_socket = unix_socket,
		.remote = dialled ? *dialled : (struct tide_addr){.family = 0},
		.socket = socket,
		.watch.ready = ready,
		.transcript = {.key = identity->key},
		.theirs.fds = {-1, -1},
	};
	tide_list_init(&call->member);
	if (dialled && !unix_socket)
		ret = tide_reactor_watch(&worker->control, &call->watch, socket, EPOLLOUT);
	else
		ret = begin(call);
	if (!ret)
		return call;
	tide_call_end(call);
	return NULL;
}

void tide_call_park(struct tide_call *call)
{
	if (call->worker)
		tide_reactor_forget(&call->worker->control, &call->watch);
	tide_path_abandon(&call->path);
	call->worker = NULL;
	call->identity = NULL;
}

int tide_call_unpark(struct tide_call *call, struct tide_worker *worker,
		     const struct tide_identity *identity)
{
	call->identity = identity;
	call->worker = worker;
	return tide_reactor_watch(&worker->control, &call->watch, call->socket, EPOLLIN);
}

void tide_call_end(struct tide_call *call)
{
	tide_call_park(call);
	tide_list_unlink(&call->member);
	tide_fd_close(&call->socket);
	for (size_t i = 0; i < tide_count(call->theirs.fds); i++)
		tide_fd_close(&call->theirs.fds[i]);
	tide_free(call);
}

unsigned tide_call_transports(const struct tide_call *call)
{
	unsigned shm = 1U << TIDE_SHM;

	return call->identity->transports & call->greeting.transports &
	       (call->unix_socket ? shm : ~shm);
}

static void path_is_known(struct tide_verbs_waiter *waiter, bool connected)
{
	struct tide_call *call = tide_container(waiter, struct tide_call, path.waiter);

	if (connected || tide_path_fall_back(&call->path))
		call->ops->joined(call);
	else
		call->ops->failed(call, EHOSTUNREACH);
}

int tide_call_offer(struct tide_call *call, struct tide_hub *hub, enum tide_transport transport)
{
	call->path.transport = transport;
	call->path.tcp_allowed = tide_call_transports(call) & 1U << TIDE_TCP;
	call->path.waiter.done = path_is_known;
	return tide_path_offer(&call->path, hub, call->dialled ? -1 : call->socket, &call->ours);
}

bool tide_call_agree(struct tide_call *call)
{
	return call->step.transport == call->path.transport ||
	       (call->step.transport == TIDE_TCP && tide_path_fall_back(&call->path));
}

int tide_call_join(struct tide_call *call)
{
	uint32_t link_ms = call->identity->link.connect_timeout_ms;
	int ret;

	if (call->dialled && !tide_call_agree(call))
		return -EINVAL;
	ret = tide_path_join(&call->path, &call->theirs,
			     (uint32_t) tide_min(PATH_PATIENCE_MS, link_ms / 4));
	if (ret == -EINPROGRESS)
		call->state = TIDE_CALL_AWAITS_PATH;
	return ret;
}

void tide_call_send(struct tide_call *call, struct tide_step *step)
{
	bool offers = step->type == TIDE_STEP_OPEN || step->type == TIDE_STEP_ACCEPT;

	step->transport = (uint8_t) call->path.transport;
	if (offers)
		memcpy(step->path_info, call->ours.info, sizeof(step->path_info));
	tide_step_seal(&call->transcript, step);
	send_message(call, step, sizeof(*step),
		     offers && call->ours.fds[0] >= 0 ? call->ours.fds : NULL);
}

void tide_call_turn_down(struct tide_call *call, enum tide_step_type type, const void *data,
			 size_t size)
{
	struct tide_step step = {.type = (uint8_t) type, .data_size = (uint32_t) size};

	tide_copy(step.data, data, size);
	tide_call_send(call, &step);
	tide_call_end(call);
}

int tide_call_take_socket(struct tide_call *call)
{
	int socket = call->socket;

	tide_reactor_forget(&call->worker->control, &call->watch);
	call->socket = -1;
	return socket;
}

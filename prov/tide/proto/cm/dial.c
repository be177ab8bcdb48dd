#include "proto/cm/dial.h"

#include "proto/core/ep.h"
#include "proto/core/twin.h"
#include "util/log.h"

#define STAGGER_MS 100

/* After a refusal that counts, the other addresses get this long to show that the peer is alive. */
#define GRACE_MS 250

/* The next round starts afresh, sooner than TCP's own retries would. */
#define CONNECT_MS 2000

/* So many failures of shared memory with a peer that has it, and TCP will do. */
#define SHM_SETBACKS_MAX 4

/* The order of a round's calls. */
enum turn {
	TURN_SHM,
	TURN_NAME,
	TURN_OUR_SCOPE,
	TURN_OTHERS
};

static const struct tide_call_ops call_ops;

static void set_timer(struct tide_conn *conn, uint64_t when)
{
	tide_worker_set_timer(&conn->engine->worker, &conn->dial.timer, when);
}

void tide_dial_stop(struct tide_conn *conn)
{
	tide_list_each(struct tide_call, call, &conn->dial.calls, member)
		tide_call_end(call);
	set_timer(conn, TIDE_NEVER);
}

void tide_dial_succeeded(struct tide_conn *conn, struct tide_call *call)
{
	conn->dial.in_use = call->remote;
	conn->dial.in_use.port =
		call->dialled ? call->remote.port : call->greeting.addresses[0].port;
	conn->dial.shm_setbacks = 0;
	tide_call_end(call);
	tide_dial_stop(conn);
}

static void report(struct tide_conn *conn, int error)
{
	tide_conn_step(conn,
		       &(struct tide_link_event){.type = TIDE_LINK_DIAL_FAILED, .error = error},
		       NULL);
}

static bool wants_shm(const struct tide_conn *conn)
{
	unsigned transports = conn->port->identity.transports;

	return conn->link.state == TIDE_LINK_OPENING && transports & 1U << TIDE_SHM &&
	       (conn->dial.shm_setbacks < SHM_SETBACKS_MAX || transports == 1U << TIDE_SHM);
}

/* Whether an answer from this address speaks for the peer. Anybody may be at its other ones. */
static bool is_authoritative(const struct tide_conn *conn, const struct tide_addr *addr)
{
	return tide_addr_equal(addr, &conn->peer->name.addr) ||
	       (conn->link.state == TIDE_LINK_RESUMING &&
		tide_addr_equal(addr, &conn->dial.in_use));
}

static void note_failure(struct tide_conn *conn, const struct tide_addr *addr, int error)
{
	struct tide_dial *dial = &conn->dial;

	if (!is_authoritative(conn, addr) || dial->error == FI_ECONNREFUSED)
		return;
	if (error == ECONNREFUSED) {
		dial->error = FI_ECONNREFUSED;
		dial->gives_up_at = tide_worker_now(&conn->engine->worker) + GRACE_MS;
	} else if (error != ENETUNREACH && error != EHOSTUNREACH && error != ETIMEDOUT) {
		dial->error = FI_EAGAIN;
	}
}

static int place_call(struct tide_conn *conn, int socket, bool local, const struct tide_addr *addr)
{
	struct tide_call *call;

	if (socket < 0)
		return socket;
	call = tide_call_start(&conn->engine->worker, &conn->port->identity, socket, local, addr);
	if (!call)
		return -ENOMEM;
	call->ops = &call_ops;
	call->owner = conn;
	tide_list_append(&conn->dial.calls, &call->member);
	return 0;
}

static bool call_locally(struct tide_conn *conn)
{
	const struct tide_addr *addr = &conn->peer->name.addr;
	int ret;

	if (!wants_shm(conn))
		return false;
	ret = place_call(conn, tide_socket_dial_locally(addr), true, addr);
	if (ret == -EACCES)
		conn->dial.shm_setbacks = SHM_SETBACKS_MAX;
	return !ret;
}

static bool call_address(struct tide_conn *conn, const struct tide_addr *addr)
{
	int ret = place_call(conn, tide_socket_dial(addr), false, addr);

	if (ret)
		note_failure(conn, addr, -ret);
	else if (conn->dial.error != FI_ECONNREFUSED)
		conn->dial.gives_up_at = tide_worker_now(&conn->engine->worker) + CONNECT_MS;
	return !ret;
}

/* A link-local name may carry the scope of the peer's host. Ours is then the likely one. */
static bool call_in_our_scope(struct tide_conn *conn)
{
	uint32_t scope = conn->port->identity.addresses[0].scope;
	struct tide_addr addr = conn->peer->name.addr;

	if (!scope || !addr.scope || addr.scope == scope)
		return false;
	addr.scope = scope;
	return call_address(conn, &addr);
}

/* Returns whether it placed a call. */
static bool take_turn(struct tide_conn *conn, size_t turn)
{
	const struct tide_addr *name = &conn->peer->name.addr, *other;

	if (turn == TURN_SHM)
		return call_locally(conn);
	if (turn == TURN_NAME)
		return call_address(conn, name);
	if (turn == TURN_OUR_SCOPE)
		return call_in_our_scope(conn);
	other = &conn->peer->others[turn - TURN_OTHERS].addr;
	return !tide_addr_is_wildcard(other) && !tide_addr_equal(other, name) &&
	       call_address(conn, other);
}

/* False when every address has had its turn. */
static bool call_next(struct tide_conn *conn)
{
	const struct tide_peer *peer = conn->peer;

	while (conn->dial.next < TURN_OTHERS + peer->other_count) {
		if (take_turn(conn, conn->dial.next++))
			return true;
	}
	return false;
}

/* The end of a round is left to the timer, since this may be inside a step of the link. */
static void advance(struct tide_conn *conn)
{
	struct tide_dial *dial = &conn->dial;

	if (call_next(conn))
		set_timer(conn, tide_min(tide_worker_now(&conn->engine->worker) + STAGGER_MS,
					 dial->gives_up_at));
	else
		set_timer(conn, tide_list_empty(&dial->calls) ? 0 : dial->gives_up_at);
}

static bool has_connected_call(const struct tide_dial *dial)
{
	tide_list_each(struct tide_call, call, &dial->calls, member) {
		if (call->state != TIDE_CALL_CONNECTING)
			return true;
	}
	return false;
}

static void time_is_up(struct tide_timer *timer)
{
	struct tide_conn *conn = tide_container(timer, struct tide_conn, dial.timer);
	struct tide_dial *dial = &conn->dial;

	if (tide_worker_now(&conn->engine->worker) < dial->gives_up_at &&
	    !tide_list_empty(&dial->calls))
		advance(conn);
	else if (dial->error == FI_ECONNREFUSED || !has_connected_call(dial))
		report(conn, dial->error);
	/* Otherwise something has answered, and has until the link's own deadline to speak. */
}

void tide_dial_init(struct tide_dial *dial)
{
	tide_list_init(&dial->calls);
	tide_timer_init(&dial->timer, time_is_up);
}

void tide_dial_start(struct tide_conn *conn)
{
	/* Both ends of a link to oneself would give way to each other for ever. */
	if (conn->secondary && conn->link.peer == conn->link.config->incarnation)
		return;
	conn->dial.next = 0;
	conn->dial.error = FI_EHOSTUNREACH;
	conn->dial.gives_up_at = TIDE_NEVER;
	advance(conn);
}

static void refused(struct tide_conn *conn, struct tide_call *call)
{
	tide_conn_step(conn, &(struct tide_link_event){.type = TIDE_LINK_REFUSED}, call);
}

static void rule_out(struct tide_conn *conn, struct tide_call *call, const char *why)
{
	if (why && !call->unix_socket && is_authoritative(conn, &call->remote)) {
		tide_warn(EP_CTRL, "cannot link to %s: %s\n", tide_addr_format(&call->remote).text,
			  why);
		refused(conn, NULL);
		return;
	}
	tide_call_end(call);
	advance(conn);
}

static void failed(struct tide_call *call, int error)
{
	struct tide_conn *conn = call->owner;

	conn->dial.shm_setbacks += call->unix_socket;
	if (conn->link.offered) {
		/* A connected endpoint asks once: its request may have been seen. */
		report(conn, conn->port->table ? FI_EAGAIN : FI_ECONNREFUSED);
		return;
	}
	if (error && !call->unix_socket)
		note_failure(conn, &call->remote, error);
	rule_out(conn, call, error ? NULL : tide_verdict_text(call->verdict));
}

static bool is_the_peer(const struct tide_conn *conn, const struct tide_call *call)
{
	if (is_authoritative(conn, &call->remote))
		return true;
	if (conn->link.state == TIDE_LINK_RESUMING)
		return call->greeting.incarnation == conn->link.peer;
	for (uint32_t i = 0; i < call->greeting.address_count; i++) {
		if (tide_addr_covers(&call->greeting.addresses[i], &conn->peer->name.addr))
			return true;
	}
	return false;
}

/* A peer on this host that has shared memory should be reached through it. */
static bool passes_over_shm(struct tide_conn *conn, struct tide_call *call)
{
	if (call->unix_socket || !call->same_host || !wants_shm(conn) ||
	    !(call->greeting.transports & 1U << TIDE_SHM))
		return false;
	tide_call_end(call);
	tide_list_each(struct tide_call, other, &conn->dial.calls, member) {
		if (other->unix_socket)
			return true;
	}
	conn->dial.shm_setbacks++;
	report(conn, FI_EAGAIN);
	return true;
}

enum tide_transport tide_dial_choose(const struct tide_conn *conn, unsigned transports)
{
	bool doubts_rdma = conn->transport == TIDE_TCP || conn->link.cause == FI_ETIMEDOUT ||
			   tide_path_fabric_failed(conn->channel);

	if (conn->link.live && doubts_rdma && transports & 1U << TIDE_TCP)
		return TIDE_TCP;
	return (enum tide_transport) __builtin_ctz(transports);
}

static void open_on(struct tide_conn *conn, struct tide_call *call)
{
	uint64_t incarnation = call->greeting.incarnation;

	tide_list_remove(&call->member);
	tide_dial_stop(conn);
	tide_list_append(&conn->dial.calls, &call->member);
	if (conn->link.state == TIDE_LINK_OPENING)
		conn->extra = conn->peer->primary ||
			      incarnation == conn->link.config->incarnation ||
			      tide_port_main_conn(conn->port, incarnation);
	tide_conn_step(
		conn,
		&(struct tide_link_event){.type = TIDE_LINK_GREETED, .incarnation = incarnation},
		call);
}

/* A twin's link carries nothing back, and only the main link's reset fails directed receives. */
static bool want_main_link(struct tide_port *port, struct tide_peer *primary)
{
	struct tide_conn *conn;

	if (!primary || port->closing)
		return true;
	conn = tide_port_conn_to(port, primary);
	if (!conn)
		conn = tide_conn_create(port, primary, false);
	if (conn)
		tide_conn_want(conn);
	return conn;
}

/* The application may insert any of them before the link is up. False for lack of memory. */
static bool learn_addresses(struct tide_conn *conn, const struct tide_call *call)
{
	const struct tide_greeting *greeting = &call->greeting;
	struct tide_peer *primary;

	if (conn->link.state != TIDE_LINK_OPENING || !conn->port->table)
		return true;
	return tide_twin_unite(conn->port->table, conn->peer, greeting->addresses,
			       greeting->address_count, &primary) &&
	       tide_peer_learn(conn->peer, greeting->addresses, greeting->address_count) &&
	       want_main_link(conn->port, conn->peer->primary);
}

static void greeted(struct tide_call *call)
{
	struct tide_conn *conn = call->owner;
	unsigned transports = tide_call_transports(call);

	if (!is_the_peer(conn, call)) {
		rule_out(conn, call, NULL);
	} else if (passes_over_shm(conn, call)) {
		return;
	} else if (!transports) {
		rule_out(conn, call, "FI_TIDE_TRANSPORTS leaves the two ends no path in common");
	} else if (!learn_addresses(conn, call)) {
		report(conn, FI_EAGAIN);
	} else if (tide_call_offer(call, &conn->engine->hub, tide_dial_choose(conn, transports))) {
		conn->dial.shm_setbacks += call->unix_socket;
		report(conn, FI_EAGAIN);
	} else {
		open_on(conn, call);
	}
}

static void joined(struct tide_call *call)
{
	struct tide_conn *conn = call->owner;
	struct tide_link_event accepted = {
		.type = TIDE_LINK_ACCEPTED,
		.epoch = call->step.epoch,
		.peer_timeout_ms = call->step.timeout_ms,
		.resumable = conn->port->table && !call->unix_socket,
	};

	tide_conn_step(conn, &accepted, call);
}

static void take_accept(struct tide_call *call)
{
	int ret = tide_call_join(call);

	if (!ret)
		joined(call);
	else if (ret != -EINPROGRESS)
		failed(call, EPROTO);
}

static void stepped(struct tide_call *call)
{
	struct tide_conn *conn = call->owner;

	if (call->step.type == TIDE_STEP_REFUSE)
		refused(conn, call);
	else if (call->step.type == TIDE_STEP_DEFER)
		report(conn, FI_EAGAIN);
	else if (call->step.type == TIDE_STEP_ACCEPT)
		take_accept(call);
	else
		failed(call, EPROTO);
}

static const struct tide_call_ops call_ops = {greeted, stepped, failed, joined};

#include "proto/cm/dial.h"

#include "proto/cm/sentinel.h"
#include "proto/cm/twin.h"
#include "proto/core/reach.h"
#include "util/log.h"
#include "util/process.h"

/* The next address is dialled this long after the last, if that has brought no hello yet. */
#define STAGGER_MS 100

/*
 * A local socket that has connected gets this part of the connect timeout instead. On a busy host
 * its hello comes late, and a TCP socket beside it would only use up descriptors.
 */
#define LOCAL_STAGGER_PARTS 4

/* Once the peer's own address has refused, its others get this long to show that it is alive. */
#define GRACE_MS 250

/* If the refusal may be a firewall's, the peer gets this long to resume from its side (rule L3). */
#define PEERS_GRACE_MS 600

/* TCP gets this long to connect. A new dial then starts, sooner than TCP's own retries would. */
#define CONNECT_MS 2000

/*
 * After this many failures of a local transport that the peer has, the network will do. With their
 * backoff they take an eighth of a second, in which a peer that is full can evict other links.
 */
#define LOCAL_FAILURES_MAX 8

/* A probe leaves the application this part of the descriptors, and at least this many. */
#define PROBE_SPARE_PARTS 32
#define PROBE_SPARE_MIN 3

/* The order in which a dial tries the ways to the peer. */
enum turn {
	TURN_LOCAL,
	TURN_BEHIND_OUR_NAT,
	TURN_NAME,
	TURN_OUR_SCOPE,
	TURN_OTHERS
};

static const struct tide_cm_sock_ops sock_ops;

static void set_timer(struct tide_conn *conn, uint64_t when)
{
	tide_progress_set_timer(&conn->worker->progress, &conn->cm->dial.timer, when);
}

/* A link that has a path dials only to find out whether it can. */
static bool is_probing(const struct tide_conn *conn)
{
	return conn->link.state == TIDE_LINK_LINKED;
}

static void end_probe(struct tide_conn *conn, int error)
{
	struct tide_dial *dial = &conn->cm->dial;

	assert(conn->reach == TIDE_REACH_UNTESTED);
	tide_cm_hang_up(conn);
	/* One of the hosts is short of something, which says nothing about the way between them. */
	if (error == FI_EAGAIN) {
		dial->probe_backoff_ms =
			(uint32_t) tide_min(2 * (uint64_t) dial->probe_backoff_ms + STAGGER_MS,
					    conn->link.config->connect_timeout_ms);
		tide_dial_probe(conn);
		return;
	}
	conn->reach = error ? TIDE_REACH_INWARD : TIDE_REACH_BOTH;
	dial->reached = error ? 0 : conn->link.peer_incarnation;
	tide_info(EP_CTRL, "%s %s be dialled from here\n",
		  tide_addr_format(&conn->peer->name.addr).text, error ? "cannot" : "can");
	tide_sentinel_stepped(conn, 0);
	tide_conn_defer(conn);
}

static void report(struct tide_conn *conn, int error)
{
	if (is_probing(conn)) {
		end_probe(conn, error);
		return;
	}
	tide_conn_step(conn,
		       &(struct tide_link_event){.type = TIDE_LINK_DIAL_FAILED, .error = error},
		       NULL);
}

/* The local transports that this dial should try. */
static unsigned local_wanted(const struct tide_conn *conn)
{
	unsigned ours = conn->ep->cm->identity.transports;
	unsigned local = ours & tide_transports_with(TIDE_IS_LOCAL);
	bool given_up = conn->cm->dial.local_failures >= LOCAL_FAILURES_MAX && ours != local;

	return conn->link.state == TIDE_LINK_OPENING && !given_up ? local : 0;
}

/* A handshake has failed. If that makes the dial give up on local transports, the user is told. */
static void note_local_failure(struct tide_conn *conn, const struct tide_cm_sock *sock)
{
	bool wanted = local_wanted(conn);

	conn->cm->dial.local_failures += sock->unix_socket;
	if (wanted && !local_wanted(conn))
		tide_alert_once(
			&tide_fd_lack_alerted,
			"cannot share memory with %s on this host, so the link will use the "
			"network; descriptors may be short (see ulimit -n)",
			tide_addr_format(&conn->peer->name.addr).text);
}

/* Whether whoever listens at this address is the peer. Anybody may be at its other ones. */
static bool is_authoritative(const struct tide_conn *conn, const struct tide_addr *addr)
{
	return tide_addr_equal(addr, &conn->peer->name.addr) ||
	       (conn->link.state == TIDE_LINK_RESUMING &&
		tide_addr_equal(addr, &conn->cm->dial.in_use));
}

/* Whether a refusal may mean only that we cannot dial the peer. */
static bool doubts_refusal(const struct tide_conn *conn)
{
	return conn->link.state != TIDE_LINK_OPENING &&
	       (conn->cm->dial.from_afar || !tide_conn_can_dial(conn));
}

static void note_refusal(struct tide_conn *conn)
{
	conn->cm->dial.error = FI_ECONNREFUSED;
	conn->cm->dial.gives_up_at = tide_progress_now(&conn->worker->progress) +
				     (doubts_refusal(conn) ? PEERS_GRACE_MS : GRACE_MS);
}

static bool means_no_route(int error)
{
	return error == ENETUNREACH || error == EHOSTUNREACH || error == ETIMEDOUT ||
	       error == EACCES || error == EPERM;
}

static void note_failure(struct tide_conn *conn, const struct tide_addr *addr, int error)
{
	struct tide_dial *dial = &conn->cm->dial;

	if (!is_authoritative(conn, addr) || dial->error == FI_ECONNREFUSED)
		return;
	if (error == ECONNREFUSED)
		note_refusal(conn);
	else if (!means_no_route(error))
		dial->error = FI_EAGAIN;
}

static int start_sock(struct tide_conn *conn, int socket, bool local, const struct tide_addr *addr)
{
	struct tide_cm_sock *sock;

	if ((socket == -EMFILE || socket == -ENFILE) && !is_probing(conn))
		tide_alert_once(&tide_fd_lack_alerted,
				"cannot dial a peer for now: %s (see ulimit -n)",
				fi_strerror(-socket));
	if (socket < 0)
		return socket;
	sock = tide_cm_sock_start(&conn->worker->progress, &conn->ep->cm->identity, socket, local,
				  addr);
	if (!sock)
		return -ENOMEM;
	sock->ops = &sock_ops;
	sock->owner = conn;
	tide_list_append(&conn->cm->dial.socks, &sock->member);
	return 0;
}

static bool dial_locally(struct tide_conn *conn)
{
	const struct tide_addr *addr = &conn->peer->name.addr;
	int ret;

	if (!local_wanted(conn))
		return false;
	ret = start_sock(conn, tide_socket_dial_locally(addr), true, addr);
	if (ret == -EACCES)
		conn->cm->dial.local_failures = LOCAL_FAILURES_MAX;
	/* The peer is there, but its backlog is full. So this dial ends, and the next tries again.
	 */
	if (ret == -EAGAIN) {
		conn->cm->dial.error = FI_EAGAIN;
		conn->cm->dial.next = SIZE_MAX;
	}
	return !ret;
}

/* Probes may pass the ceiling of bound.h, since the links that await them cannot be evicted. */
static bool has_room_for_probe(void)
{
	const struct tide_fd_usage usage = tide_fd_usage();

	return usage.held + tide_max(usage.available / PROBE_SPARE_PARTS, PROBE_SPARE_MIN) <
	       usage.available;
}

static bool dial_address(struct tide_conn *conn, const struct tide_addr *addr)
{
	int socket = is_probing(conn) && !has_room_for_probe() ? -EMFILE : tide_socket_dial(addr);
	int ret = start_sock(conn, socket, false, addr);

	if (ret)
		note_failure(conn, addr, -ret);
	else if (conn->cm->dial.error != FI_ECONNREFUSED)
		conn->cm->dial.gives_up_at =
			tide_progress_now(&conn->worker->progress) + CONNECT_MS;
	return !ret;
}

/* A link-local name may carry the scope of the peer's host. Ours is then the likely one. */
static bool dial_in_our_scope(struct tide_conn *conn)
{
	uint32_t scope = conn->ep->cm->identity.addresses[0].scope;
	struct tide_addr addr = conn->peer->name.addr;

	if (!scope || !addr.scope || addr.scope == scope)
		return false;
	addr.scope = scope;
	return dial_address(conn, &addr);
}

/* Few NATs lead back inside, so a name like our own is tried at our own address first. */
static bool dial_behind_our_nat(struct tide_conn *conn)
{
	const struct tide_identity *identity = &conn->ep->cm->identity;
	struct tide_addr addr = identity->addresses[0];

	addr.auth_key = conn->peer->name.addr.auth_key;
	return tide_unannounced(&identity->announcement, identity->ports, &conn->peer->name.addr,
				&addr) &&
	       dial_address(conn, &addr);
}

/* Returns whether it started a socket. */
static bool take_turn(struct tide_conn *conn, size_t turn)
{
	const struct tide_addr *name = &conn->peer->name.addr, *other;

	if (turn == TURN_LOCAL)
		return dial_locally(conn);
	if (turn == TURN_BEHIND_OUR_NAT)
		return dial_behind_our_nat(conn);
	if (turn == TURN_NAME)
		return dial_address(conn, name);
	if (turn == TURN_OUR_SCOPE)
		return dial_in_our_scope(conn);
	other = &conn->peer->others[turn - TURN_OTHERS].addr;
	return !tide_addr_is_wildcard(other) && !tide_addr_equal(other, name) &&
	       dial_address(conn, other);
}

/* Dials the next address. Returns false when every address has had its turn. */
static bool dial_next(struct tide_conn *conn)
{
	const struct tide_peer *peer = conn->peer;

	while (conn->cm->dial.next < TURN_OTHERS + peer->other_count) {
		if (take_turn(conn, conn->cm->dial.next++))
			return true;
	}
	return false;
}

/* How long the socket that was started last has before the next turn. */
static uint64_t stagger_ms(const struct tide_conn *conn)
{
	bool local = conn->cm->dial.next == TURN_LOCAL + 1;

	return local ? conn->link.config->connect_timeout_ms / LOCAL_STAGGER_PARTS : STAGGER_MS;
}

/* Whether anything may still come of the dial before it gives up. */
static bool is_waiting(const struct tide_conn *conn)
{
	const struct tide_dial *dial = &conn->cm->dial;

	return !tide_list_empty(&dial->socks) ||
	       (dial->error == FI_ECONNREFUSED && doubts_refusal(conn));
}

/* Only the timer ends a dial, since this may be running inside a transition of the link. */
static void advance(struct tide_conn *conn)
{
	struct tide_dial *dial = &conn->cm->dial;

	if (dial_next(conn))
		set_timer(conn,
			  tide_min(tide_progress_now(&conn->worker->progress) + stagger_ms(conn),
				   dial->gives_up_at));
	else
		set_timer(conn, is_waiting(conn) ? dial->gives_up_at : 0);
}

static bool has_connected_sock(const struct tide_dial *dial)
{
	tide_list_each(struct tide_cm_sock, sock, &dial->socks, member) {
		if (sock->state != TIDE_CM_SOCK_CONNECTING)
			return true;
	}
	return false;
}

static void time_is_up(struct tide_timer *timer)
{
	struct tide_conn *conn = &tide_container(timer, struct tide_cm_conn, dial.timer)->conn;
	struct tide_dial *dial = &conn->cm->dial;
	uint64_t now = tide_progress_now(&conn->worker->progress);
	/* A probe has no deadline of the link's to end it. */
	uint64_t probe_end = dial->gives_up_at + conn->link.config->connect_timeout_ms;

	if (now < dial->gives_up_at && is_waiting(conn))
		advance(conn);
	else if (dial->error == FI_ECONNREFUSED || !has_connected_sock(dial) ||
		 (is_probing(conn) && now >= probe_end))
		report(conn, dial->error);
	else if (is_probing(conn))
		set_timer(conn, probe_end);
	/* Otherwise a socket has connected, and has until the link's deadline for its hello. */
}

void tide_dial_start(struct tide_conn *conn)
{
	struct tide_dial *dial = &conn->cm->dial;
	bool resuming = conn->link.state == TIDE_LINK_RESUMING;

	/* On a link to oneself only one end dials, or each would defer to the other for ever. */
	if (conn->role == TIDE_CONN_INBOUND &&
	    conn->link.peer_incarnation == conn->link.config->incarnation)
		return;
	dial->timer.expired = time_is_up;
	dial->next = 0;
	dial->error = FI_EHOSTUNREACH;
	dial->gives_up_at = TIDE_NEVER;
	if (resuming ? tide_conn_cannot_dial(conn) : tide_conn_is_barred(conn)) {
		dial->next = SIZE_MAX;
		/* A receive that watches such a peer gives it the connect timeout to dial us. */
		if (resuming || conn->tx.unfinished)
			dial->error = TIDE_FI_EFIREWALLADDR;
	}
	/* Only a peer that has gone closes its path and leaves it at that. */
	if (resuming && conn->link.peer_closed)
		note_refusal(conn);
	/* Otherwise a resume that we may not dial is left to the peer. */
	if (!resuming || dial->error != TIDE_FI_EFIREWALLADDR)
		advance(conn);
}

static void start_probe(struct tide_timer *timer)
{
	tide_dial_start(&tide_container(timer, struct tide_cm_conn, dial.timer)->conn);
}

void tide_dial_probe(struct tide_conn *conn)
{
	struct tide_dial *dial = &conn->cm->dial;

	if (!is_probing(conn) || conn->reach != TIDE_REACH_UNTESTED)
		return;
	dial->timer.expired = start_probe;
	set_timer(conn, tide_progress_now(&conn->worker->progress) + dial->probe_backoff_ms);
}

/*
 * Ends a socket that leads nowhere. If `why` is set and the socket reached the peer's own address,
 * the whole link counts as refused.
 */
static void rule_out(struct tide_conn *conn, struct tide_cm_sock *sock, const char *why)
{
	if (why && !sock->unix_socket && !is_probing(conn) &&
	    is_authoritative(conn, &sock->remote)) {
		tide_warn(EP_CTRL, "cannot link to %s: %s\n", tide_addr_format(&sock->remote).text,
			  why);
		tide_conn_step(conn, &(struct tide_link_event){.type = TIDE_LINK_REFUSED}, NULL);
		return;
	}
	tide_cm_sock_end(sock);
	advance(conn);
}

static void failed(struct tide_cm_sock *sock, int error)
{
	struct tide_conn *conn = sock->owner;

	note_local_failure(conn, sock);
	if (conn->link.offered) {
		/* FI_EP_MSG does not try again, since the server may have seen the request. */
		report(conn, conn->ep->av ? FI_EAGAIN : FI_ECONNREFUSED);
		return;
	}
	if (error && !sock->unix_socket)
		note_failure(conn, &sock->remote, error);
	rule_out(conn, sock, error ? NULL : tide_verdict_text(sock->verdict));
}

static bool is_the_peer(const struct tide_conn *conn, const struct tide_cm_sock *sock)
{
	if (is_authoritative(conn, &sock->remote))
		return true;
	if (conn->link.state == TIDE_LINK_RESUMING)
		return sock->hello.incarnation == conn->link.peer_incarnation;
	for (uint32_t i = 0; i < sock->hello.address_count; i++) {
		if (tide_addr_covers(&sock->hello.addresses[i], &conn->peer->name.addr))
			return true;
	}
	return false;
}

/*
 * Ends a TCP socket, and returns true, if it leads to a peer that a local transport should reach.
 */
static bool bypasses_local(struct tide_conn *conn, struct tide_cm_sock *sock)
{
	if (sock->unix_socket || !sock->same_host || !(sock->hello.transports & local_wanted(conn)))
		return false;
	tide_cm_sock_end(sock);
	tide_list_each(struct tide_cm_sock, other, &conn->cm->dial.socks, member) {
		if (other->unix_socket)
			return true;
	}
	conn->cm->dial.local_failures++;
	report(conn, FI_EAGAIN);
	return true;
}

enum tide_transport tide_dial_choose(const struct tide_conn *conn, unsigned transports)
{
	unsigned fallbacks = transports & tide_transports_with(TIDE_IS_FALLBACK);
	bool let_down = tide_transport_has(conn->epoch.transport, TIDE_IS_FALLBACK) ||
			conn->link.cause == FI_ETIMEDOUT ||
			(conn->channel && conn->channel->wants_fallback);

	assert(transports);
	return tide_transports_best(conn->link.live && let_down && fallbacks ? fallbacks
									     : transports);
}

/* Ends the dial's other sockets, and has the link send its open on this one. */
static void open_on(struct tide_conn *conn, struct tide_cm_sock *sock)
{
	uint64_t incarnation = sock->hello.incarnation;

	tide_list_remove(&sock->member);
	tide_cm_hang_up(conn);
	tide_list_append(&conn->cm->dial.socks, &sock->member);
	if (conn->link.state == TIDE_LINK_OPENING)
		conn->cm->extra = conn->peer->primary ||
				  incarnation == conn->link.config->incarnation ||
				  tide_cm_main_conn(conn->ep, sock);
	tide_cm_step(
		conn,
		&(struct tide_link_event){.type = TIDE_LINK_GOT_HELLO, .incarnation = incarnation},
		sock);
}

void tide_dial_resume_on(struct tide_conn *conn, struct tide_cm_sock *sock)
{
	if (conn->link.state != TIDE_LINK_RESUMING) {
		tide_cm_sock_end(sock);
		return;
	}
	sock->ops = &sock_ops;
	open_on(conn, sock);
}

/*
 * Opens the link to a twin's primary as well. The twin's own link carries nothing back, and only
 * the main link's reset fails directed receives. Returns false for lack of memory.
 */
static bool want_main_link(struct tide_ep *ep, struct tide_peer *primary)
{
	struct tide_conn *conn;

	if (!primary || ep->closing)
		return true;
	conn = tide_ep_conn_to(ep, primary);
	if (!conn)
		conn = tide_cm_conn_create(ep, primary, TIDE_CONN_TWO_WAY);
	if (conn)
		tide_conn_want(conn);
	return conn;
}

/*
 * Records the addresses in the peer's hello, since the application may insert any of them before
 * the link is up. Returns false for lack of memory.
 */
static bool learn_addresses(struct tide_conn *conn, const struct tide_cm_sock *sock)
{
	const struct tide_hello *hello = &sock->hello;
	struct tide_peer *primary;

	if (conn->link.state != TIDE_LINK_OPENING || !conn->ep->av)
		return true;
	return tide_twin_unite(conn->ep->av, conn->peer, hello->addresses, hello->address_count,
			       &primary) &&
	       tide_peer_learn(conn->peer, hello->addresses, hello->address_count) &&
	       want_main_link(conn->ep, conn->peer->primary);
}

static void probe_got_hello(struct tide_conn *conn, struct tide_cm_sock *sock)
{
	if (!tide_cm_same_peer(conn, sock)) {
		rule_out(conn, sock, NULL);
		return;
	}
	conn->cm->dial.in_use = sock->remote;
	end_probe(conn, 0);
}

static void got_hello(struct tide_cm_sock *sock)
{
	struct tide_conn *conn = sock->owner;
	unsigned transports = tide_cm_sock_transports(sock);

	if (conn->link.state == TIDE_LINK_RESUMING)
		transports &= tide_transports_with(TIDE_REPLAYS);
	if (is_probing(conn)) {
		probe_got_hello(conn, sock);
	} else if (!is_the_peer(conn, sock)) {
		rule_out(conn, sock, NULL);
	} else if (bypasses_local(conn, sock)) {
		return;
	} else if (!transports) {
		rule_out(conn, sock, "FI_TIDE_TRANSPORTS leaves the two ends no path in common");
	} else if (!learn_addresses(conn, sock)) {
		report(conn, FI_EAGAIN);
	} else if (tide_cm_sock_offer(sock, &conn->worker->iface,
				      tide_dial_choose(conn, transports))) {
		note_local_failure(conn, sock);
		report(conn, FI_EAGAIN);
	} else {
		open_on(conn, sock);
	}
}

static void joined(struct tide_cm_sock *sock)
{
	struct tide_conn *conn = sock->owner;
	struct tide_link_event accepted = {
		.type = TIDE_LINK_ACCEPTED,
		.epoch = sock->msg.epoch,
		.peer_timeout_ms = sock->msg.timeout_ms,
		.resumable = conn->ep->av && tide_transport_has(sock->path.transport, TIDE_REPLAYS),
	};

	conn->cm->sentinel.need = (enum tide_sentinel_need) sock->msg.sentinel;
	tide_cm_step(conn, &accepted, sock);
}

static void take_accept(struct tide_cm_sock *sock)
{
	int ret = tide_cm_sock_join(sock);

	if (!ret)
		joined(sock);
	else if (ret != -EINPROGRESS)
		failed(sock, EPROTO);
}

static void got_msg(struct tide_cm_sock *sock)
{
	struct tide_conn *conn = sock->owner;

	if (sock->msg.type == TIDE_CM_MSG_REFUSE)
		tide_cm_step(conn, &(struct tide_link_event){.type = TIDE_LINK_REFUSED}, sock);
	else if (sock->msg.type == TIDE_CM_MSG_DEFER)
		report(conn, FI_EAGAIN);
	else if (sock->msg.type == TIDE_CM_MSG_ACCEPT)
		take_accept(sock);
	else
		failed(sock, EPROTO);
}

static const struct tide_cm_sock_ops sock_ops = {got_hello, got_msg, failed, joined};

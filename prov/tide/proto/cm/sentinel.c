#include "proto/cm/sentinel.h"

#include "proto/core/reach.h"
#include "transport/socket.h"
#include "util/log.h"

/* A probe that has not come by then is taken to be shut out. */
#define PROBE_WAIT_MS 250

/* A sentinel that is lost is dialled again at once, and then after pauses that double. */
#define PAUSE_FIRST_MS 16

/* A proxy may close a connection for a peer that lives, which gets this long to send another. */
#define GRACE_MS 600

static void dial(struct tide_timer *timer);

static void set_timer(struct tide_conn *conn, struct tide_timer *timer, uint64_t ms,
		      void (*expired)(struct tide_timer *))
{
	struct tide_progress *progress = &conn->worker->progress;

	timer->expired = expired;
	tide_progress_set_timer(progress, timer, tide_progress_now(progress) + ms);
}

static void stop_timer(struct tide_conn *conn, struct tide_timer *timer)
{
	tide_progress_set_timer(&conn->worker->progress, timer, TIDE_NEVER);
}

static void note(const struct tide_conn *conn, const char *what)
{
	tide_info(EP_CTRL, "link to %s: %s\n", tide_addr_format(&conn->peer->name.addr).text, what);
}

/* The side that dials. */

static struct tide_conn *conn_of(struct tide_timer *timer)
{
	return &tide_container(timer, struct tide_cm_conn, sentinel.timer)->conn;
}

static void withdraw(struct tide_cm_sock **sock)
{
	if (!*sock)
		return;
	tide_socket_abort((*sock)->socket);
	tide_cm_sock_end(*sock);
	*sock = NULL;
}

static void stand_down(struct tide_conn *conn)
{
	struct tide_sentinel *self = &conn->cm->sentinel;

	self->need = TIDE_SENTINEL_NEEDLESS;
	withdraw(&self->ours);
	withdraw(&self->former);
	stop_timer(conn, &self->timer);
}

static bool is_posted(const struct tide_cm_sock *sock)
{
	return sock && sock->state == TIDE_CM_SOCK_AWAITS_MSG;
}

static void try_later(struct tide_conn *conn)
{
	struct tide_sentinel *self = &conn->cm->sentinel;

	withdraw(&self->ours);
	set_timer(conn, &self->timer, self->pause_ms, dial);
	self->pause_ms = (uint32_t) tide_min(2 * (uint64_t) self->pause_ms + PAUSE_FIRST_MS,
					     conn->link.config->connect_timeout_ms);
}

static void ours_failed(struct tide_cm_sock *sock, int error)
{
	struct tide_conn *conn = sock->owner;

	(void) error;
	if (sock == conn->cm->sentinel.former)
		withdraw(&conn->cm->sentinel.former);
	else
		try_later(conn);
}

static void refused(struct tide_cm_sock *sock)
{
	struct tide_conn *conn = sock->owner;
	struct tide_sentinel *self = &conn->cm->sentinel;

	if (sock == self->former)
		withdraw(&self->former);
	else if (self->former)
		try_later(conn); /* that one may have come late, and displaced this */
	else
		stand_down(conn);
}

static void got_hello(struct tide_cm_sock *sock)
{
	struct tide_conn *conn = sock->owner;

	if (!tide_cm_same_peer(conn, sock)) {
		try_later(conn);
		return;
	}
	tide_cm_sock_send(sock, &(struct tide_cm_msg){.type = TIDE_CM_MSG_SENTINEL,
						      .epoch = conn->link.epoch});
}

static void dial_is_over(struct tide_timer *timer)
{
	struct tide_conn *conn = conn_of(timer);
	struct tide_sentinel *self = &conn->cm->sentinel;

	if (self->ours && !is_posted(self->ours)) {
		try_later(conn);
		return;
	}
	self->pause_ms = 0;
	withdraw(&self->former);
}

static void dial(struct tide_timer *timer)
{
	static const struct tide_cm_sock_ops ops = {
		.got_hello = got_hello, .got_msg = refused, .failed = ours_failed};
	struct tide_conn *conn = conn_of(timer);
	struct tide_sentinel *self = &conn->cm->sentinel;
	struct tide_cm_ep *cm_ep = conn->ep->cm;
	const struct tide_addr *addr = &conn->cm->dial.in_use;
	int socket = -1;

	assert(!self->ours);
	if (conn->link.state != TIDE_LINK_LINKED)
		return; /* the next path starts over */
	self->need = TIDE_SENTINEL_NEEDED;
	note(conn, "dialling a sentinel");
	/* Under the bound on links it needs room, as a socket that is accepted does. */
	if (cm_ep->listener.has_room(&cm_ep->listener))
		socket = tide_socket_dial(addr);
	if (socket >= 0)
		self->ours = tide_cm_sock_start(&conn->worker->progress, &cm_ep->identity, socket,
						false, addr);
	if (!self->ours || tide_socket_keep_alive(socket, conn->link.ping_ms)) {
		try_later(conn);
		return;
	}
	self->ours->ops = &ops;
	self->ours->owner = conn;
	set_timer(conn, timer, conn->link.config->connect_timeout_ms, dial_is_over);
}

/* What broke the last path may have broken its sentinel, which serves until the next is there. */
static void replace(struct tide_conn *conn)
{
	struct tide_sentinel *self = &conn->cm->sentinel;

	if (is_posted(self->ours)) {
		withdraw(&self->former);
		self->former = self->ours;
		self->ours = NULL;
	}
	withdraw(&self->ours);
	self->pause_ms = 0;
	set_timer(conn, &self->timer, self->need == TIDE_SENTINEL_UNLESS_PROBED ? PROBE_WAIT_MS : 0,
		  dial);
}

void tide_sentinel_greeted(struct tide_listener *listener, const struct tide_cm_sock *sock)
{
	struct tide_cm_ep *cm_ep = tide_container(listener, struct tide_cm_ep, listener);

	tide_hash_each(struct tide_cm_conn, cm, &cm_ep->by_incarnation, sock->hello.incarnation,
		       by_incarnation) {
		if (cm->sentinel.need == TIDE_SENTINEL_UNLESS_PROBED &&
		    tide_cm_same_peer(&cm->conn, sock))
			stand_down(&cm->conn);
	}
}

/* The side that cannot dial. */

static void dismiss(struct tide_conn *conn)
{
	struct tide_sentinel *self = &conn->cm->sentinel;

	if (self->theirs)
		tide_cm_sock_turn_down(self->theirs, TIDE_CM_MSG_REFUSE, NULL, 0);
	self->theirs = NULL;
	stop_timer(conn, &self->grace);
}

/* This stands for the dial that a dead peer's host would have refused. */
static void peer_is_dead(struct tide_timer *timer)
{
	struct tide_conn *conn = &tide_container(timer, struct tide_cm_conn, sentinel.grace)->conn;
	const struct tide_link_event refusal = {.type = TIDE_LINK_DIAL_FAILED,
						.error = FI_ECONNREFUSED};

	tide_conn_step(conn, &(struct tide_link_event){.type = TIDE_LINK_BROKEN}, NULL);
	if (conn->link.state == TIDE_LINK_RESUMING)
		tide_conn_step(conn, &refusal, NULL);
}

static void theirs_failed(struct tide_cm_sock *sock, int error)
{
	struct tide_conn *conn = sock->owner;
	bool closed = error && tide_socket_peer_closed(sock->socket);

	conn->cm->sentinel.theirs = NULL;
	tide_cm_sock_end(sock);
	note(conn, closed ? "the peer's host has closed its sentinel" : "its sentinel is lost");
	if (closed)
		set_timer(conn, &conn->cm->sentinel.grace, GRACE_MS, peer_is_dead);
}

static void theirs_spoke(struct tide_cm_sock *sock)
{
	theirs_failed(sock, 0);
}

static bool is_needless(const struct tide_conn *conn)
{
	return conn->link.state == TIDE_LINK_LINKED && tide_conn_can_dial(conn);
}

void tide_sentinel_keep(struct tide_conn *conn, struct tide_cm_sock *sock)
{
	static const struct tide_cm_sock_ops ops = {.got_msg = theirs_spoke,
						    .failed = theirs_failed};

	if (sock->unix_socket || !conn->link.resumable || is_needless(conn)) {
		tide_cm_sock_turn_down(sock, TIDE_CM_MSG_REFUSE, NULL, 0);
		return;
	}
	if (tide_socket_keep_alive(sock->socket, conn->link.ping_ms)) {
		tide_cm_sock_end(sock);
		return;
	}
	dismiss(conn);
	sock->ops = &ops;
	sock->owner = conn;
	conn->cm->sentinel.theirs = sock;
	note(conn, "keeping the peer's sentinel");
}

void tide_sentinel_stepped(struct tide_conn *conn, unsigned actions)
{
	bool attaching = actions & TIDE_LINK_ATTACH, dialled = actions & TIDE_LINK_SEND_CONFIRM;

	/* What a path shows of who can dial is noted only after the step that attaches it. */
	if (!conn->link.epoch || (attaching ? dialled : is_needless(conn)))
		dismiss(conn);
	if (dialled && conn->cm->sentinel.need)
		replace(conn);
	else if (attaching || !conn->link.epoch)
		stand_down(conn);
}

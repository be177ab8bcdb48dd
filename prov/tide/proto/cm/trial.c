#include "proto/cm/trial.h"

#include "proto/cm/dial.h"
#include "util/log.h"

/* The pause before a trial doubles, and starts over once a better path outlasts the longest. */
#define PAUSE_FIRST_MS 1000
#define PAUSE_MAX_MS 64000

static void start(struct tide_timer *timer);

static struct tide_conn *conn_of(struct tide_timer *timer)
{
	return &tide_container(timer, struct tide_cm_conn, trial.timer)->conn;
}

static void set_timer(struct tide_conn *conn, uint64_t ms, void (*expired)(struct tide_timer *))
{
	struct tide_progress *progress = &conn->worker->progress;

	conn->cm->trial.timer.expired = expired;
	tide_progress_set_timer(progress, &conn->cm->trial.timer, tide_progress_now(progress) + ms);
}

static uint64_t messages_of(const struct tide_conn *conn)
{
	return conn->traffic.messages_in + conn->traffic.messages_out;
}

/* Those of the set that could take an epoch over from the fallback. */
static unsigned better_of(unsigned transports)
{
	return transports & tide_transports_with(TIDE_REPLAYS) &
	       ~tide_transports_with(TIDE_IS_FALLBACK);
}

static enum tide_transport better_transport(const struct tide_cm_sock *sock)
{
	unsigned better = better_of(tide_cm_sock_transports(sock));

	return better ? tide_transports_best(better) : TIDE_NO_TRANSPORT;
}

static bool is_on_fallback(const struct tide_conn *conn)
{
	return tide_transport_has(conn->epoch.transport, TIDE_IS_FALLBACK);
}

static bool may_move(const struct tide_conn *conn)
{
	return conn->link.state == TIDE_LINK_LINKED && conn->link.close.state == TIDE_CLOSE_OPEN &&
	       !conn->ep->closing && !conn->channel->stalled && !conn->channel->stopped;
}

static struct tide_cm_sock *give_up_sock(struct tide_conn *conn)
{
	struct tide_trial *trial = &conn->cm->trial;
	struct tide_cm_sock *sock = trial->sock;

	trial->sock = NULL;
	tide_progress_set_timer(&conn->worker->progress, &trial->timer, TIDE_NEVER);
	return sock;
}

static void end_trial(struct tide_conn *conn)
{
	struct tide_cm_sock *sock = give_up_sock(conn);

	if (sock)
		tide_cm_sock_end(sock);
}

static void try_later(struct tide_conn *conn)
{
	struct tide_trial *trial = &conn->cm->trial;

	end_trial(conn);
	if (!conn->link.resumable || !is_on_fallback(conn) ||
	    !better_of(conn->ep->cm->identity.transports))
		return;
	trial->pause_ms = (uint32_t) tide_min(
		tide_max(2 * (uint64_t) trial->pause_ms, PAUSE_FIRST_MS), PAUSE_MAX_MS);
	set_timer(conn, trial->pause_ms, start);
}

void tide_trial_stepped(struct tide_conn *conn, unsigned actions)
{
	struct tide_trial *trial = &conn->cm->trial;
	uint64_t now;

	if (!conn->link.live)
		end_trial(conn);
	if (!(actions & TIDE_LINK_ATTACH))
		return;
	now = tide_progress_now(&conn->worker->progress);
	if (now >= trial->proven_at || actions & TIDE_LINK_START_EPOCH)
		trial->pause_ms = 0;
	trial->proven_at = is_on_fallback(conn) ? TIDE_NEVER : now + PAUSE_MAX_MS;
	trial->messages = messages_of(conn);
	try_later(conn);
}

static void time_is_up(struct tide_timer *timer)
{
	try_later(conn_of(timer));
}

static void failed(struct tide_cm_sock *sock, int error)
{
	(void) error;
	try_later(sock->owner);
}

static void take_sock(struct tide_conn *conn, struct tide_cm_sock *sock,
		      const struct tide_cm_sock_ops *ops)
{
	end_trial(conn);
	sock->ops = ops;
	sock->owner = conn;
	conn->cm->trial.sock = sock;
	set_timer(conn, conn->link.config->connect_timeout_ms, time_is_up);
}

static bool offer(struct tide_conn *conn, struct tide_cm_sock *sock)
{
	enum tide_transport better = better_transport(sock);

	return better != TIDE_NO_TRANSPORT &&
	       !tide_cm_sock_offer(sock, &conn->worker->iface, better) &&
	       sock->path.transport == better;
}

static void send_trial(const struct tide_conn *conn, struct tide_cm_sock *sock)
{
	tide_cm_sock_send(
		sock, &(struct tide_cm_msg){.type = TIDE_CM_MSG_TRIAL, .epoch = conn->link.epoch});
}

static void got_hello(struct tide_cm_sock *sock)
{
	struct tide_conn *conn = sock->owner;

	if (tide_cm_same_peer(conn, sock) && offer(conn, sock))
		send_trial(conn, sock);
	else
		try_later(conn);
}

static void joined(struct tide_cm_sock *sock)
{
	struct tide_conn *conn = sock->owner;

	if (!may_move(conn) || sock->path.transport != better_transport(sock)) {
		try_later(conn);
		return;
	}
	tide_info(EP_CTRL, "%s gets through to %s, so the link moves there\n",
		  tide_transport_name(sock->path.transport),
		  tide_addr_format(&conn->peer->name.addr).text);
	give_up_sock(conn);
	tide_conn_step(conn, &(struct tide_link_event){.type = TIDE_LINK_BROKEN}, NULL);
	tide_dial_resume_on(conn, sock);
}

static void got_answer(struct tide_cm_sock *sock)
{
	int ret = sock->msg.type == TIDE_CM_MSG_TRIAL ? tide_cm_sock_join(sock) : -EPROTO;

	if (!ret)
		joined(sock);
	else if (ret != -EINPROGRESS)
		failed(sock, -ret);
}

/* A link that carries nothing gains nothing from a trial. */
static void start(struct tide_timer *timer)
{
	static const struct tide_cm_sock_ops ops = {got_hello, got_answer, failed, joined};
	struct tide_conn *conn = conn_of(timer);
	const struct tide_addr *addr = &conn->cm->dial.in_use;
	bool used = conn->cm->trial.messages != messages_of(conn);
	struct tide_cm_sock *sock = NULL;
	int socket;

	if (!better_of(conn->cm->trial.transports))
		return;
	socket = used && may_move(conn) ? tide_socket_dial(addr) : -1;
	conn->cm->trial.messages = messages_of(conn);
	if (socket >= 0)
		sock = tide_cm_sock_start(&conn->worker->progress, &conn->ep->cm->identity, socket,
					  false, addr);
	if (sock)
		take_sock(conn, sock, &ops);
	else
		try_later(conn);
}

static void got_open(struct tide_cm_sock *sock)
{
	struct tide_conn *conn = sock->owner;
	struct tide_listener *listener = &conn->ep->cm->listener;

	if (sock->msg.type == TIDE_CM_MSG_OPEN && sock->msg.epoch == conn->link.epoch &&
	    sock->msg.transport == sock->path.transport)
		listener->opened(listener, give_up_sock(conn));
	else
		try_later(conn);
}

void tide_trial_answer(struct tide_conn *conn, struct tide_cm_sock *sock)
{
	static const struct tide_cm_sock_ops ops = {.got_msg = got_open, .failed = failed};

	if (!may_move(conn)) {
		tide_cm_sock_end(sock);
		return;
	}
	take_sock(conn, sock, &ops);
	if (sock->msg.transport == better_transport(sock) && offer(conn, sock) &&
	    !tide_cm_sock_join(sock))
		send_trial(conn, sock);
	else
		try_later(conn);
}

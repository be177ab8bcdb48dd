#include "proto/cm/conn.h"

#include "proto/cm/stranger.h"
#include "proto/conn/departed.h"
#include "proto/core/reach.h"

/* A peer that is told this linger answers EVICT within a quarter of it, unprompted. */
#define CROWDED_LINGER_MS 1000

struct tide_conn *tide_cm_conn_create(struct tide_ep *ep, struct tide_peer *peer,
				      enum tide_conn_role role)
{
	struct tide_cm_conn *cm = malloc(sizeof(*cm) + tide_conn_contexts_size(ep));

	if (!cm)
		return NULL;
	*cm = (struct tide_cm_conn){.accepted = NULL};
	tide_list_init(&cm->dial.socks);
	tide_timer_init(&cm->dial.timer, NULL);
	tide_timer_init(&cm->trial.timer, NULL);
	tide_timer_init(&cm->sentinel.timer, NULL);
	tide_timer_init(&cm->sentinel.grace, NULL);
	tide_conn_init(&cm->conn, ep, peer, &ep->cm->identity.link, cm->queues);
	cm->conn.cm = cm;
	cm->conn.role = role;
	tide_departed_recall(&cm->conn);
	return &cm->conn;
}

struct tide_conn *tide_cm_conn_to_addr(struct tide_ep *ep, const struct tide_addr *addr)
{
	struct tide_peer *peer = tide_peer_create(NULL, addr);
	struct tide_conn *conn;

	if (!peer)
		return NULL;
	conn = tide_cm_conn_create(ep, peer, TIDE_CONN_TWO_WAY);
	tide_peer_release(peer);
	return conn;
}

struct tide_conn *tide_cm_main_conn(struct tide_ep *ep, const struct tide_cm_sock *sock)
{
	uint64_t incarnation = sock->hello.incarnation;

	tide_hash_each(struct tide_cm_conn, cm, &ep->cm->by_incarnation, incarnation,
		       by_incarnation) {
		if (tide_cm_same_peer(&cm->conn, sock) && !cm->extra)
			return &cm->conn;
	}
	return NULL;
}

void tide_cm_conn_rehash(struct tide_conn *conn)
{
	struct tide_hash *hash = &conn->ep->cm->by_incarnation;
	struct tide_cm_conn *cm = conn->cm;

	if (cm->hashed_incarnation == conn->link.peer_incarnation)
		return;
	if (cm->hashed_incarnation)
		tide_hash_remove(hash, &cm->by_incarnation);
	cm->hashed_incarnation = conn->link.peer_incarnation;
	if (cm->hashed_incarnation)
		tide_hash_insert(hash, &cm->by_incarnation, cm->hashed_incarnation);
}

void tide_cm_hang_up(struct tide_conn *conn)
{
	tide_list_each(struct tide_cm_sock, sock, &conn->cm->dial.socks, member)
		tide_cm_sock_end(sock);
	tide_progress_set_timer(&conn->worker->progress, &conn->cm->dial.timer, TIDE_NEVER);
}

void tide_cm_finish_handshake(struct tide_conn *conn)
{
	if (conn->cm->accepted)
		tide_cm_sock_poll(conn->cm->accepted);
}

/* The peer goes by this in reading its input while its application is away. */
static uint32_t linger_to_tell(const struct tide_ep *ep)
{
	uint32_t linger_ms = ep->worker->settings.linger_ms;

	if (ep->cm->bound.crowded && (!linger_ms || linger_ms > CROWDED_LINGER_MS))
		return CROWDED_LINGER_MS;
	return linger_ms;
}

/* What a path shows about who can dial whom. */
static enum tide_reach reach_by(const struct tide_conn *conn, const struct tide_cm_sock *sock)
{
	if (sock->same_host || !conn->ep->av)
		return TIDE_REACH_BOTH;
	if (sock->dialled)
		return sock->identity->firewalled ? TIDE_REACH_OUTWARD : TIDE_REACH_BOTH;
	if (sock->hello.flags & TIDE_HELLO_FIREWALLED)
		return TIDE_REACH_BARRED;
	return conn->cm->dial.reached == sock->hello.incarnation ? TIDE_REACH_BOTH
								 : TIDE_REACH_UNTESTED;
}

static enum tide_sentinel_need sentinel_need(const struct tide_conn *conn,
					     const struct tide_cm_sock *sock)
{
	enum tide_reach reach = conn->link.live ? conn->reach : reach_by(conn, sock);

	if (!conn->link.resumable)
		return TIDE_SENTINEL_NEEDLESS;
	if (reach == TIDE_REACH_INWARD || reach == TIDE_REACH_BARRED || tide_conn_is_barred(conn))
		return TIDE_SENTINEL_NEEDED;
	return reach == TIDE_REACH_UNTESTED ? TIDE_SENTINEL_UNLESS_PROBED : TIDE_SENTINEL_NEEDLESS;
}

static void send_msg(struct tide_conn *conn, struct tide_cm_sock *sock, enum tide_cm_msg_type type)
{
	const struct tide_cm_ep *cm_ep = conn->ep->cm;
	const struct tide_channel *channel = conn->channel;
	struct tide_cm_msg msg = {
		.type = (uint8_t) type,
		.extra = conn->cm->extra && conn->role == TIDE_CONN_TWO_WAY,
		.rx_contexts = (uint8_t) conn->ep->rx_ctx_count,
		.window = TIDE_CREDIT_WINDOW,
		.linger_ms = linger_to_tell(conn->ep),
		.timeout_ms = conn->link.config->timeout_ms,
		.epoch = conn->link.epoch,
		.received = channel && channel->ops->received ? channel->ops->received(channel) : 0,
		.age_ms = tide_stranger_age(&cm_ep->identity),
	};

	/*
	 * Whether we are over our bound is decided once for each epoch, since the peer may act on
	 * it at once.
	 */
	if (type == TIDE_CM_MSG_OPEN ? !msg.epoch : type == TIDE_CM_MSG_ACCEPT && !sock->msg.epoch)
		conn->rx.provisional = tide_ep_is_over_bound(conn->ep);
	msg.over_bound = conn->rx.provisional;
	if (type == TIDE_CM_MSG_ACCEPT)
		msg.sentinel = (uint16_t) sentinel_need(conn, sock);
	assert(cm_ep->private_size <= sizeof(msg.data));
	if (type != TIDE_CM_MSG_CONFIRM) {
		msg.data_size = (uint32_t) cm_ep->private_size;
		memcpy(msg.data, cm_ep->private_data, msg.data_size);
	}
	tide_cm_sock_send(sock, &msg);
}

static void note_path(struct tide_conn *conn, const struct tide_cm_sock *sock)
{
	struct tide_dial *dial = &conn->cm->dial;

	/* What is known holds for the rest of the epoch. */
	if (!conn->epoch.resumes || (sock->dialled && conn->reach == TIDE_REACH_UNTESTED))
		conn->reach = reach_by(conn, sock);
	if (sock->dialled)
		dial->reached = sock->hello.incarnation;
	dial->from_afar = !sock->dialled && !sock->same_host;
	dial->in_use = sock->remote;
	dial->in_use.port = sock->dialled ? sock->remote.port : sock->hello.addresses[0].port;
	dial->local_failures = 0;
	dial->probe_backoff_ms = 0;
}

/* Makes the socket, ours or the peer's, the link's path, and ends the handshake. */
static void attach(struct tide_conn *conn, struct tide_cm_sock *sock)
{
	struct tide_attachment attachment = {
		.socket = tide_cm_sock_take_socket(sock),
		.cipher = tide_cm_sock_take_cipher(sock),
		.sink = &conn->sink,
		.epoch = (uint8_t) conn->link.epoch,
		.resumable = conn->link.resumable,
		.peer_received = sock->msg.received,
	};
	int ret = tide_path_attach(&sock->path, attachment, &conn->channel);

	tide_peer_learn(conn->peer, sock->hello.addresses, sock->hello.address_count);
	note_path(conn, sock);
	conn->cm->accepted = NULL;
	conn->cm->trial.transports = sock->dialled ? tide_cm_sock_transports(sock) : 0;
	tide_cm_sock_end(sock);
	tide_cm_hang_up(conn);
	tide_conn_attached(conn, !ret);
}

void tide_cm_step(struct tide_conn *conn, const struct tide_link_event *event,
		  struct tide_cm_sock *sock)
{
	const struct tide_terms terms = {
		.transport = sock->path.transport,
		.window = sock->peer_window,
		.linger_ms = sock->msg.linger_ms,
		.rx_ctx_count = sock->msg.rx_contexts,
		.over_bound = sock->msg.over_bound,
		.stranger_until = tide_stranger_until(sock, &conn->peer->name.addr),
		.data = sock->msg.data,
		.data_size = sock->msg.data_size,
	};
	/* If tide_conn_step frees the socket, it returns none of the actions below. */
	unsigned actions = tide_conn_step(conn, event, &terms);

	if (actions & TIDE_LINK_SEND_OPEN)
		send_msg(conn, sock, TIDE_CM_MSG_OPEN);
	if (actions & TIDE_LINK_SEND_CONFIRM)
		send_msg(conn, sock, TIDE_CM_MSG_CONFIRM);
	if (actions & TIDE_LINK_SEND_ACCEPT) {
		assert(!conn->cm->accepted);
		conn->cm->accepted = sock;
		send_msg(conn, sock, TIDE_CM_MSG_ACCEPT);
	}
	if (actions & TIDE_LINK_SEND_DEFER)
		tide_cm_sock_turn_down(sock, TIDE_CM_MSG_DEFER, NULL, 0);
	else if (actions & TIDE_LINK_SEND_REFUSE)
		tide_cm_sock_turn_down(sock, TIDE_CM_MSG_REFUSE, NULL, 0);
	else if (actions & TIDE_LINK_ATTACH)
		attach(conn, sock);
}

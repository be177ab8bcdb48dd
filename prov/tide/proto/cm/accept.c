#include "proto/cm/accept.h"

#include "proto/cm/dial.h"
#include "proto/cm/sentinel.h"
#include "proto/cm/trial.h"
#include "proto/cm/twin.h"
#include "util/random.h"

static void failed(struct tide_cm_sock *sock, int error)
{
	(void) error;
	tide_conn_step(sock->owner, &(struct tide_link_event){.type = TIDE_LINK_BROKEN}, NULL);
}

static void got_msg(struct tide_cm_sock *sock)
{
	struct tide_conn *conn = sock->owner;

	if (sock->msg.type != TIDE_CM_MSG_CONFIRM || !tide_cm_sock_agree(sock)) {
		failed(sock, 0);
		return;
	}
	tide_cm_step(conn, &(struct tide_link_event){.type = TIDE_LINK_CONFIRMED}, sock);
	tide_dial_probe(conn);
}

static const struct tide_cm_sock_ops sock_ops = {.got_msg = got_msg, .failed = failed};

static enum tide_transport transport_for(const struct tide_conn *conn,
					 const struct tide_cm_sock *sock)
{
	unsigned fallback = tide_cm_sock_transports(sock) & tide_transports_with(TIDE_IS_FALLBACK);

	return tide_dial_choose(conn, 1U << sock->msg.transport | fallback);
}

static int make_path(struct tide_ep *ep, struct tide_cm_sock *sock, enum tide_transport transport)
{
	int ret = tide_cm_sock_offer(sock, &ep->worker->iface, transport);

	return ret ? ret : tide_cm_sock_join(sock);
}

static void give_to_link(struct tide_conn *conn, struct tide_cm_sock *sock)
{
	struct tide_link_event event = {
		.type = TIDE_LINK_OPEN,
		.incarnation = sock->hello.incarnation,
		.epoch = sock->msg.epoch,
		.new_epoch = tide_random_nonzero(),
		.peer_timeout_ms = sock->msg.timeout_ms,
		.resumable = conn->ep->av && tide_transport_has(sock->path.transport, TIDE_REPLAYS),
	};

	/* Without a secret token, anybody could resume the epoch. */
	if (!event.new_epoch) {
		tide_cm_sock_end(sock);
		return;
	}
	tide_cm_sock_close_theirs(sock);
	sock->ops = &sock_ops;
	sock->owner = conn;
	if (!conn->link.epoch && !conn->link.offered)
		conn->cm->extra = sock->msg.extra;
	tide_cm_step(conn, &event, sock);
}

static struct tide_conn *conn_to_resume(struct tide_ep *ep, const struct tide_cm_sock *sock)
{
	uint64_t incarnation = sock->hello.incarnation;
	bool to_self = incarnation == ep->cm->identity.link.incarnation;

	if (sock->msg.type == TIDE_CM_MSG_SENTINEL
		    ? !sock->msg.epoch
		    : !tide_transport_has(sock->msg.transport, TIDE_REPLAYS))
		return NULL;
	tide_hash_each(struct tide_cm_conn, cm, &ep->cm->by_incarnation, incarnation,
		       by_incarnation) {
		struct tide_conn *conn = &cm->conn;

		if (tide_cm_same_peer(conn, sock) && conn->link.epoch == sock->msg.epoch &&
		    (!to_self || conn->role == TIDE_CONN_INBOUND))
			return conn;
	}
	return NULL;
}

static struct tide_conn *conn_of_peer(struct tide_ep *ep, struct tide_peer *peer,
				      const struct tide_cm_sock *sock)
{
	struct tide_conn *conn = sock->msg.extra ? NULL : tide_ep_conn_to(ep, peer);
	bool inbound = sock->msg.extra || (conn && conn->cm->extra &&
					   conn->link.peer_incarnation == sock->hello.incarnation);

	if (conn && !inbound)
		return conn;
	return ep->closing ? NULL
			   : tide_cm_conn_create(ep, peer,
						 inbound ? TIDE_CONN_INBOUND : TIDE_CONN_TWO_WAY);
}

/* The peer that has sent a hello, with a reference for the caller. NULL for lack of memory. */
static struct tide_peer *identify(struct tide_av *av, const struct tide_hello *hello)
{
	struct tide_peer *peer;

	if (!tide_twin_unite(av, NULL, hello->addresses, hello->address_count, &peer))
		return NULL;
	if (!peer)
		peer = tide_peer_find_unknown(av, hello->addresses, hello->address_count);
	return peer ? tide_peer_hold(peer) : tide_peer_create(av, &hello->addresses[0]);
}

static struct tide_conn *conn_for_new_epoch(struct tide_ep *ep, const struct tide_cm_sock *sock)
{
	const struct tide_hello *hello = &sock->hello;
	struct tide_conn *conn = tide_cm_main_conn(ep, sock);
	struct tide_peer *peer;

	if (conn && !sock->msg.extra)
		return conn;
	peer = conn ? tide_peer_hold(conn->peer) : identify(ep->av, hello);
	if (!peer)
		return NULL;
	conn = conn_of_peer(ep, peer, sock);
	tide_peer_release(peer);
	/*
	 * The addresses are noted now, since the application may insert one before the
	 * confirmation.
	 */
	if (conn && !conn->link.epoch &&
	    !tide_peer_learn(conn->peer, hello->addresses, hello->address_count))
		return NULL;
	return conn;
}

void tide_accept_open(struct tide_listener *listener, struct tide_cm_sock *sock)
{
	struct tide_ep *ep = tide_container(listener, struct tide_cm_ep, listener)->ep;
	bool resumes = sock->msg.type != TIDE_CM_MSG_OPEN || sock->msg.epoch;
	struct tide_conn *conn = resumes ? conn_to_resume(ep, sock) : conn_for_new_epoch(ep, sock);

	if (!conn && (resumes || ep->closing))
		tide_cm_sock_turn_down(sock, TIDE_CM_MSG_REFUSE, NULL, 0);
	else if (sock->msg.type == TIDE_CM_MSG_TRIAL)
		tide_trial_answer(conn, sock);
	else if (sock->msg.type == TIDE_CM_MSG_SENTINEL)
		tide_sentinel_keep(conn, sock);
	else if (!conn || (!sock->path.joined && make_path(ep, sock, transport_for(conn, sock))))
		tide_cm_sock_end(sock); /* for lack of resources; the peer dials again */
	else
		give_to_link(conn, sock);
}

int tide_accept_request(struct tide_ep *ep, struct tide_cm_sock *sock)
{
	struct tide_conn *conn = NULL;
	int ret = tide_cm_sock_unpark(sock, &ep->worker->progress, &ep->cm->identity);

	assert(!ep->av && sock->msg.type == TIDE_CM_MSG_OPEN);
	if (!ret)
		ret = make_path(ep, sock, sock->msg.transport);
	if (!ret) {
		conn = tide_cm_conn_to_addr(ep, &sock->hello.addresses[0]);
		ret = conn ? 0 : -FI_ENOMEM;
	}
	if (ret)
		tide_cm_sock_park(sock);
	else
		give_to_link(conn, sock);
	return ret;
}

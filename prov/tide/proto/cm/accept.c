#include "proto/cm/accept.h"

#include "util/random.h"

static void failed(struct tide_call *call, int error)
{
	(void) error;
	tide_conn_step(call->owner, &(struct tide_link_event){.type = TIDE_LINK_BROKEN}, NULL);
}

static void stepped(struct tide_call *call)
{
	if (call->step.type == TIDE_STEP_CONFIRM && tide_call_agree(call))
		tide_conn_step(call->owner, &(struct tide_link_event){.type = TIDE_LINK_CONFIRMED},
			       call);
	else
		failed(call, 0);
}

static const struct tide_call_ops call_ops = {.stepped = stepped, .failed = failed};

static enum tide_transport transport_for(const struct tide_conn *conn, const struct tide_call *call)
{
	unsigned fallback = tide_call_transports(call) & 1U << TIDE_TCP;

	return tide_dial_choose(conn, 1U << call->step.transport | fallback);
}

static int make_path(struct tide_port *port, struct tide_call *call, enum tide_transport transport)
{
	int ret = tide_call_offer(call, &port->engine->hub, transport);

	return ret ? ret : tide_call_join(call);
}

static void hand_over(struct tide_conn *conn, struct tide_call *call)
{
	struct tide_link_event event = {
		.type = TIDE_LINK_OPEN,
		.incarnation = call->greeting.incarnation,
		.epoch = call->step.epoch,
		.new_epoch = tide_random_nonzero(),
		.peer_timeout_ms = call->step.timeout_ms,
		.resumable = conn->port->table && !call->unix_socket,
	};

	/* Without a secret token, anybody could resume the epoch. */
	if (!event.new_epoch) {
		tide_call_end(call);
		return;
	}
	call->ops = &call_ops;
	call->owner = conn;
	if (!conn->link.epoch && !conn->link.offered)
		conn->extra = call->step.extra;
	tide_conn_step(conn, &event, call);
}

static struct tide_conn *conn_to_resume(struct tide_port *port, const struct tide_call *call)
{
	uint64_t incarnation = call->greeting.incarnation;
	bool to_self = incarnation == port->identity.link.incarnation;

	tide_hash_each(struct tide_conn, conn, &port->by_incarnation, incarnation, by_incarnation) {
		if (conn->link.peer == incarnation && conn->link.epoch == call->step.epoch &&
		    (!to_self || conn->secondary))
			return conn;
	}
	return NULL;
}

static struct tide_conn *conn_of_peer(struct tide_port *port, struct tide_peer *peer,
				      const struct tide_call *call)
{
	struct tide_conn *conn = call->step.extra ? NULL : tide_port_conn_to(port, peer);
	bool secondary = call->step.extra ||
			 (conn && conn->extra && conn->link.peer == call->greeting.incarnation);

	if (conn && !secondary)
		return conn;
	return port->closing ? NULL : tide_conn_create(port, peer, secondary);
}

static struct tide_conn *conn_for_new_epoch(struct tide_port *port, const struct tide_call *call)
{
	const struct tide_greeting *greeting = &call->greeting;
	struct tide_conn *conn = tide_port_main_conn(port, greeting->incarnation);
	struct tide_peer *peer;

	if (conn && !call->step.extra)
		return conn;
	peer = conn ? tide_peer_hold(conn->peer)
		    : tide_peer_identify(port->table, greeting->addresses, greeting->address_count);
	if (!peer)
		return NULL;
	conn = conn_of_peer(port, peer, call);
	tide_peer_release(peer);
	/* The application may insert any of its addresses before the confirmation comes. */
	if (conn && !conn->link.epoch &&
	    !tide_peer_learn(conn->peer, greeting->addresses, greeting->address_count))
		return NULL;
	return conn;
}

void tide_answer_open(struct tide_listener *listener, struct tide_call *call)
{
	struct tide_port *port = tide_container(listener, struct tide_port, listener);
	struct tide_conn *conn =
		call->step.epoch ? conn_to_resume(port, call) : conn_for_new_epoch(port, call);

	if (!conn && (call->step.epoch || port->closing))
		tide_call_turn_down(call, TIDE_STEP_REFUSE, NULL, 0);
	else if (!conn || make_path(port, call, transport_for(conn, call)))
		tide_call_end(call); /* for lack of memory or descriptors: they will call again */
	else
		hand_over(conn, call);
}

int tide_answer_request(struct tide_port *port, struct tide_call *call)
{
	struct tide_conn *conn = NULL;
	int ret = tide_call_unpark(call, &port->engine->worker, &port->identity);

	if (!ret)
		ret = make_path(port, call, call->step.transport);
	if (!ret) {
		conn = tide_port_partner(port, &call->greeting.addresses[0]);
		ret = conn ? 0 : -FI_ENOMEM;
	}
	if (ret)
		tide_call_park(call);
	else
		hand_over(conn, call);
	return ret;
}

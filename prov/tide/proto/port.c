#include "proto/port.h"

#include <inttypes.h>
#include <poll.h>

#include "proto/answer.h"
#include "proto/inflow.h"
#include "proto/message.h"
#include "proto/reply.h"
#include "util/log.h"

#define PASSES_PER_WAIT 16

void tide_port_init(struct tide_port *port, struct tide_engine *engine)
{
	*port = (struct tide_port){.engine = engine};
	tide_list_init(&port->conns);
	tide_hash_init(&port->by_incarnation);
	tide_listener_init(&port->listener, &engine->worker, &port->identity, tide_answer_open);
}

static int route_by_table(struct tide_port *port, fi_addr_t dest, struct tide_conn **conn,
			  uint8_t *context)
{
	struct tide_entry *entry = tide_table_at(port->table, dest);
	struct tide_peer *peer;

	if (!entry || tide_table_context(port->table, dest) >= TIDE_CONTEXTS_MAX)
		return -FI_EINVAL;
	*context = (uint8_t) tide_table_context(port->table, dest);
	peer = tide_peer_of_entry(port->table, entry);
	if (!peer)
		return -FI_ENOMEM;
	*conn = tide_port_conn_to(port, peer);
	if (!*conn)
		*conn = tide_conn_create(port, peer, false);
	return *conn ? 0 : -FI_ENOMEM;
}

int tide_port_route(struct tide_port *port, fi_addr_t dest, struct tide_conn **conn,
		    uint8_t *context)
{
	if (port->table)
		return route_by_table(port, dest, conn, context);
	*conn = tide_list_first(&port->conns, struct tide_conn, of_port);
	*context = 0;
	return *conn && (*conn)->link.state != TIDE_LINK_IDLE && !port->closing ? 0
										: -FI_EOPBADSTATE;
}

struct tide_conn *tide_port_main_conn(struct tide_port *port, uint64_t incarnation)
{
	tide_hash_each(struct tide_conn, conn, &port->by_incarnation, incarnation, by_incarnation) {
		if (conn->link.peer == incarnation && !conn->extra)
			return conn;
	}
	return NULL;
}

bool tide_port_feeds(const struct tide_port *port, const struct tide_srx *srx)
{
	for (size_t i = 0; i < port->receiver_count; i++) {
		if (port->receivers[i].srx == srx)
			return true;
	}
	return false;
}

struct tide_conn *tide_port_partner(struct tide_port *port, const struct tide_addr *addr)
{
	struct tide_peer *peer = tide_peer_create(NULL, addr);
	struct tide_conn *conn;

	if (!peer)
		return NULL;
	conn = tide_conn_create(port, peer, false);
	tide_peer_release(peer);
	return conn;
}

void tide_port_wind_down(struct tide_port *port, bool quietly)
{
	port->closing = true;
	for (size_t i = 0; i < port->receiver_count; i++)
		tide_message_release_held(&port->receivers[i]);
	tide_list_each(struct tide_conn, conn, &port->conns, of_port) {
		conn->dropping = true;
		conn->dropping_until = 0;
		conn->origin = NULL;
		conn->dropping_for = NULL;
		tide_op_cancel_all(conn, NULL, quietly);
		tide_reply_stop_reading(conn, NULL);
		tide_list_each(struct tide_inflow, inflow, &conn->inflows, member)
			tide_inflow_refuse(inflow, FI_ECANCELED, FI_ECONNRESET);
		tide_conn_update(conn);
		tide_conn_defer(conn);
	}
}

static bool linger(struct tide_port *port)
{
	struct tide_worker *worker = &port->engine->worker;
	uint64_t deadline = tide_worker_now(worker) + port->engine->settings.linger_ms;

	for (;;) {
		/* Each step of a link's end takes a pass, and most need no more than that. */
		for (int pass = 0; pass < PASSES_PER_WAIT && !tide_list_empty(&port->conns); pass++)
			tide_worker_progress(worker);
		if (tide_list_empty(&port->conns) || tide_worker_now(worker) >= deadline)
			return tide_list_empty(&port->conns);
		tide_worker_control_leave(worker);
		poll(&(struct pollfd){.fd = worker->data.fd, .events = POLLIN}, 1, 1);
		tide_worker_control_enter(worker);
		tide_reactor_dispatch(&worker->data);
	}
}

static void log_traffic(const struct tide_port *port)
{
	for (enum tide_transport transport = 0; transport < TIDE_TRANSPORTS; transport++) {
		const struct tide_traffic *traffic = &port->traffic[transport];

		if (traffic->messages_out || traffic->messages_in)
			tide_info(EP_CTRL,
				  "traffic over %s: sent %" PRIu64 " messages (%" PRIu64
				  " bytes), received %" PRIu64 " messages (%" PRIu64 " bytes)\n",
				  tide_transport_name(transport), traffic->messages_out,
				  traffic->bytes_out, traffic->messages_in, traffic->bytes_in);
	}
}

void tide_port_close(struct tide_port *port)
{
	tide_port_wind_down(port, true);
	if (!linger(port))
		tide_warn(EP_CTRL,
			  "FI_TIDE_LINGER_MS has passed: what %zu peers have not taken is lost\n",
			  tide_list_length(&port->conns));
	tide_list_each(struct tide_conn, conn, &port->conns, of_port) {
		tide_conn_reset(conn, "the endpoint was closed");
		tide_op_fail_all(conn, FI_ECONNRESET, false);
		tide_conn_destroy(conn);
	}
	tide_listener_close(&port->listener);
	tide_hash_destroy(&port->by_incarnation);
	log_traffic(port);
}

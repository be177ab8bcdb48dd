#include "proto/core/ep.h"

#include <inttypes.h>
#include <poll.h>

#include "proto/cm/accept.h"
#include "proto/core/ctrl.h"
#include "proto/core/xfer.h"
#include "proto/rx/unexp.h"
#include "util/log.h"

#define PASSES_PER_WAIT 16
#define SAMPLES_PER_LINGER 8

void tide_port_init(struct tide_port *port, struct tide_engine *engine)
{
	*port = (struct tide_port){.engine = engine};
	tide_list_init(&port->conns);
	tide_list_append(&engine->ports, &port->member);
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

bool tide_port_is_over_bound(const struct tide_port *port)
{
	for (size_t i = 0; i < port->receiver_count; i++) {
		if (port->receivers[i].srx->over_bound)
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
		tide_conn_close(conn);
	}
}

/* What the closing ports have yet to hand over. Of the two, requests are the weightier. */
struct backlog {
	size_t requests;
	size_t bytes;
};

/* In these, a NULL `only` stands for all ports. The lock is given up in between. */
static bool has_links(struct tide_engine *engine, const struct tide_port *only)
{
	if (only)
		return !tide_list_empty(&only->conns);
	tide_list_each(struct tide_port, port, &engine->ports, member) {
		if (port->closing && !tide_list_empty(&port->conns))
			return true;
	}
	return false;
}

static void add_backlog(struct backlog *backlog, const struct tide_port *port)
{
	tide_list_each(struct tide_conn, conn, &port->conns, of_port) {
		backlog->requests += conn->unfinished + conn->replies_owed;
		if (conn->channel)
			backlog->bytes += conn->channel->ops->undelivered(conn->channel);
	}
}

/* Returns whether the backlog has shrunk below *least, and notes the new one there. */
static bool has_shrunk(struct tide_engine *engine, const struct tide_port *only,
		       struct backlog *least)
{
	struct backlog now = {0};

	tide_list_each(struct tide_port, port, &engine->ports, member) {
		if (only ? port == only : port->closing)
			add_backlog(&now, port);
	}
	if (now.requests != least->requests ? now.requests > least->requests
					    : now.bytes >= least->bytes)
		return false;
	*least = now;
	return true;
}

/* Drives the links until they have ended, or their peers have taken nothing for a whole linger. */
static void linger(struct tide_engine *engine, const struct tide_port *only)
{
	struct tide_worker *worker = &engine->worker;
	uint64_t linger_ms = engine->settings.linger_ms, sampled_at = tide_worker_now(worker);
	uint64_t deadline = sampled_at + linger_ms;
	struct backlog least = {SIZE_MAX, SIZE_MAX};

	for (;;) {
		uint64_t now = tide_worker_now(worker);

		/* Each step of a link's end takes a pass, and most need no more than that. */
		for (int pass = 0; pass < PASSES_PER_WAIT && has_links(engine, only); pass++)
			tide_worker_progress(worker);
		if (now - sampled_at > linger_ms / SAMPLES_PER_LINGER) {
			if (has_shrunk(engine, only, &least))
				deadline = sampled_at + linger_ms;
			sampled_at = now;
		}
		if (!has_links(engine, only) || now >= deadline)
			return;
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

static void end_links(struct tide_port *port)
{
	tide_list_each(struct tide_conn, conn, &port->conns, of_port) {
		tide_conn_drop_output(conn);
		tide_conn_reset(conn, "the linger has passed");
		tide_conn_destroy(conn);
	}
	tide_listener_close(&port->listener);
	log_traffic(port);
	memset(port->traffic, 0, sizeof(port->traffic));
}

void tide_port_close(struct tide_port *port)
{
	tide_port_wind_down(port, true);
	linger(port->engine, port);
	end_links(port);
	tide_hash_destroy(&port->by_incarnation);
	tide_list_unlink(&port->member);
}

static void tell_nobody(struct tide_port *port, const struct tide_conn *conn,
			const struct tide_news *news)
{
	(void) port;
	(void) conn;
	(void) news;
}

/* Another thread may still be reading the queues, and an error there might change the status. */
static void mute(struct tide_port *port)
{
	port->tell = tell_nobody;
	for (size_t i = 0; i < port->receiver_count; i++) {
		struct tide_receiver *receiver = &port->receivers[i];

		receiver->cq = receiver->srx->own.cq = NULL;
		receiver->counter = NULL;
	}
}

void tide_ports_close_at_exit(struct tide_engine *engine)
{
	tide_list_each(struct tide_port, port, &engine->ports, member) {
		mute(port);
		tide_port_wind_down(port, true);
	}
	linger(engine, NULL);
	tide_list_each(struct tide_port, port, &engine->ports, member)
		end_links(port);
}

/* An endpoint as its peers see it: an identity, a listener and its connections. */
#ifndef TIDE_PROTO_CORE_EP_H
#define TIDE_PROTO_CORE_EP_H

#include "proto/cm/listener.h"
#include "proto/core/conn.h"

enum tide_news_type {
	TIDE_NEWS_UP,
	TIDE_NEWS_DOWN,
	TIDE_NEWS_FAILED, /* no epoch came about */
	TIDE_NEWS_REMOVED
};

/* A change of a link, for the layer above to turn into an event. */
struct tide_news {
	enum tide_news_type type;
	int cause;
	uint64_t dropped;
	size_t data_size; /* of what came with an accept or a refusal */
	uint8_t data[TIDE_HANDSHAKE_DATA_MAX];
};

struct tide_port {
	struct tide_engine *engine;
	struct tide_table *table; /* NULL on a connected endpoint */
	struct tide_receiver *receivers;
	size_t receiver_count;
	fi_addr_t last_dest;
	struct tide_conn *last_conn; /* its connection, or NULL: spares a chain of five loads */
	bool closing;
	struct tide_list conns;
	struct tide_list member; /* of the engine's ports */
	struct tide_hash by_incarnation;
	uint64_t epochs;
	struct tide_traffic traffic[TIDE_TRANSPORTS];
	void (*tell)(struct tide_port *port, const struct tide_conn *conn,
		     const struct tide_news *news);
	struct tide_identity identity;
	struct tide_listener listener;
	size_t private_size; /* what a connected endpoint sends with its open or accept */
	uint8_t private_data[TIDE_HANDSHAKE_DATA_MAX];
};

/* The caller fills in the identity, the receivers and `tell`. */
void tide_port_init(struct tide_port *port, struct tide_engine *engine);

/* Cancels all but injects, `quietly` or with completions, and starts to end every link in order. */
void tide_port_wind_down(struct tide_port *port, bool quietly);

/* Waits for the links to drain, giving up the control lock meanwhile, and frees all. */
void tide_port_close(struct tide_port *port);

/* Ends every port's links in the same way, with no completion or event. It frees no port. */
void tide_ports_close_at_exit(struct tide_engine *engine);

/* Whether messages that have outlived their links are holding a receive context past its bound. */
bool tide_port_is_over_bound(const struct tide_port *port);

/* The connection for requests to `dest`, made if need be, and the context that `dest` names. */
int tide_port_route(struct tide_port *port, fi_addr_t dest, struct tide_conn **conn,
		    uint8_t *context);

/* The main link to that incarnation, if there is one or our open for it is out. */
struct tide_conn *tide_port_main_conn(struct tide_port *port, uint64_t incarnation);

bool tide_port_feeds(const struct tide_port *port, const struct tide_srx *srx);

/* Makes a connected port's one connection. NULL for lack of memory. */
struct tide_conn *tide_port_partner(struct tide_port *port, const struct tide_addr *addr);

static inline void tide_port_tell(const struct tide_conn *conn, const struct tide_news *news)
{
	conn->port->tell(conn->port, conn, news);
}

/* The connection that carries the port's requests to the peer, if there is one yet. */
TIDE_INLINE struct tide_conn *tide_port_conn_to(const struct tide_port *port,
						struct tide_peer *peer)
{
	for (struct tide_list *node = peer->conns.next; node != &peer->conns; node = node->next) {
		struct tide_conn *conn = tide_container(node, struct tide_conn, of_peer);

		if (tide_likely(conn->port == port && !conn->secondary))
			return conn;
	}
	return NULL;
}

/* tide_port_route's answer where nothing has to be made and the context is 0; else NULL. */
TIDE_INLINE struct tide_conn *tide_port_route_at_once(struct tide_port *port, fi_addr_t dest)
{
	const struct tide_table *table;
	struct tide_peer *peer;

	if (tide_likely(dest == port->last_dest && port->last_conn))
		return port->last_conn;
	table = port->table;
	if (!table)
		return tide_list_first(&port->conns, struct tide_conn, of_port);
	peer = dest < table->size ? table->entries[dest].peer : NULL;
	if (tide_unlikely(!peer))
		return NULL;
	port->last_dest = dest;
	port->last_conn = tide_port_conn_to(port, peer);
	return port->last_conn;
}

#endif

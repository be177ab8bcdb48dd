/* An endpoint as its peers see it: an identity, a listener and its connections. */
#ifndef TIDE_PROTO_CORE_EP_H
#define TIDE_PROTO_CORE_EP_H

#include "proto/cm/listener.h"
#include "proto/core/conn.h"

enum tide_link_change_type {
	TIDE_CHANGE_UP,
	TIDE_CHANGE_DOWN,
	TIDE_CHANGE_FAILED, /* no epoch came about */
	TIDE_CHANGE_REMOVED
};

/* A change of a link, for the layer above to turn into an event. */
struct tide_link_change {
	enum tide_link_change_type type;
	int cause;
	uint64_t dropped;
	size_t data_size; /* of what came with an accept or a refusal */
	uint8_t data[TIDE_HANDSHAKE_DATA_MAX];
};

struct tide_ep {
	struct tide_worker *worker;
	struct tide_av *av; /* NULL on a connected endpoint */
	struct tide_rx_ctx *rx_ctxs;
	size_t rx_ctx_count;
	fi_addr_t last_dest;
	struct tide_conn *last_conn; /* its connection, or NULL: spares a chain of five loads */
	bool closing;
	struct tide_list conns;
	struct tide_list member; /* of the engine's ports */
	struct tide_hash by_incarnation;
	uint64_t epochs;
	struct tide_traffic traffic[TIDE_TRANSPORTS];
	void (*notify)(struct tide_ep *ep, const struct tide_conn *conn,
		       const struct tide_link_change *change);
	struct tide_identity identity;
	struct tide_listener listener;
	size_t private_size; /* what a connected endpoint sends with its open or accept */
	uint8_t private_data[TIDE_HANDSHAKE_DATA_MAX];
};

/* The caller fills in the identity, the receivers and `notify`. */
void tide_ep_init(struct tide_ep *ep, struct tide_worker *worker);

/* Cancels all but injects, `quietly` or with completions, and starts to end every link in order. */
void tide_ep_wind_down(struct tide_ep *ep, bool quietly);

/* Waits for the links to drain, giving up the control lock meanwhile, and frees all. */
void tide_ep_close(struct tide_ep *ep);

/* Ends every port's links in the same way, with no completion or event. It frees no port. */
void tide_eps_close_at_exit(struct tide_worker *worker);

/* Whether messages that have outlived their links are holding a receive context past its bound. */
bool tide_ep_is_over_bound(const struct tide_ep *ep);

/* The connection for requests to `dest`, made if need be, and the context that `dest` names. */
int tide_ep_route(struct tide_ep *ep, fi_addr_t dest, struct tide_conn **conn, uint8_t *context);

/* The main link to that incarnation, if there is one or our open for it is out. */
struct tide_conn *tide_ep_main_conn(struct tide_ep *ep, uint64_t incarnation);

bool tide_ep_feeds(const struct tide_ep *ep, const struct tide_srx *srx);

/* Makes a connected port's one connection. NULL for lack of memory. */
struct tide_conn *tide_ep_connect_to(struct tide_ep *ep, const struct tide_addr *addr);

static inline void tide_ep_notify(const struct tide_conn *conn,
				  const struct tide_link_change *change)
{
	conn->ep->notify(conn->ep, conn, change);
}

/* The connection that carries the port's requests to the peer, if there is one yet. */
TIDE_INLINE struct tide_conn *tide_ep_conn_to(const struct tide_ep *ep, struct tide_peer *peer)
{
	for (struct tide_list *node = peer->conns.next; node != &peer->conns; node = node->next) {
		struct tide_conn *conn = tide_container(node, struct tide_conn, of_peer);

		if (tide_likely(conn->ep == ep && !conn->secondary))
			return conn;
	}
	return NULL;
}

/* tide_ep_route's answer where nothing has to be made and the context is 0; else NULL. */
TIDE_INLINE struct tide_conn *tide_ep_route_at_once(struct tide_ep *ep, fi_addr_t dest)
{
	const struct tide_av *av;
	struct tide_peer *peer;

	if (tide_likely(dest == ep->last_dest && ep->last_conn))
		return ep->last_conn;
	av = ep->av;
	if (!av)
		return tide_list_first(&ep->conns, struct tide_conn, of_ep);
	peer = dest < av->size ? av->entries[dest].peer : NULL;
	if (tide_unlikely(!peer))
		return NULL;
	ep->last_dest = dest;
	ep->last_conn = tide_ep_conn_to(ep, peer);
	return ep->last_conn;
}

#endif

/* An endpoint: its contexts and its connections. Its address and its listener are in cm/. */
#ifndef TIDE_PROTO_CORE_EP_H
#define TIDE_PROTO_CORE_EP_H

#include "link/handshake.h"
#include "proto/core/conn.h"

enum tide_link_change_type {
	TIDE_CHANGE_UP,
	TIDE_CHANGE_DOWN,
	TIDE_CHANGE_IDLE,   /* the link has been evicted, by either side */
	TIDE_CHANGE_FAILED, /* no epoch came about */
	TIDE_CHANGE_REMOVED /* the peer has purged us */
};

/* A change of a link, which api/ turns into an event. */
struct tide_link_change {
	enum tide_link_change_type type;
	int cause;
	uint64_t dropped;
	size_t data_size; /* of the connection data that came with an accept or a refusal */
	uint8_t data[TIDE_HANDSHAKE_DATA_MAX];
};

/* An endpoint. Its worker's lock guards it. */
struct tide_ep {
	struct tide_worker *worker;
	struct tide_av *av; /* NULL on a connected endpoint */
	struct tide_rx_ctx *rx_ctxs;
	size_t rx_ctx_count;
	size_t tx_ctx_count;
	fi_addr_t last_dest;
	struct tide_conn *last_conn; /* cached for `last_dest`, or NULL; it saves five loads */
	bool closing;
	bool notices; /* the application has asked for them */
	bool watches; /* its directed receives watch their peers: see conn/watch.h */
	struct tide_departed *departed; /* or NULL: see conn/departed.h */
	struct tide_list conns;
	struct tide_list member; /* of the worker's endpoints */
	uint64_t epochs;	 /* how many have started, with any peer */
	struct tide_traffic traffic[TIDE_TRANSPORTS];
	void (*notify)(struct tide_ep *ep, const struct tide_conn *conn,
		       const struct tide_link_change *change);
	struct tide_cm_ep *cm;
	const struct tide_cm_ops *cm_ops;
};

/* The caller fills in the contexts and `notify`. */
void tide_ep_init(struct tide_ep *ep, struct tide_worker *worker);

/*
 * Hands an endpoint that has never been enabled, with the receive contexts that are its own, to
 * another worker of its group.
 */
void tide_ep_move(struct tide_ep *ep, struct tide_srx *own_srxs, struct tide_worker *worker);

/* Whether any of the endpoint's messages go to that receive context. */
bool tide_ep_feeds(const struct tide_ep *ep, const struct tide_srx *srx);

/* Whether any of its SRXs is past FI_TIDE_UNEXPECTED_MAX with messages whose links have ended. */
bool tide_ep_is_over_bound(const struct tide_ep *ep);

static inline void tide_ep_notify(const struct tide_conn *conn,
				  const struct tide_link_change *change)
{
	conn->ep->notify(conn->ep, conn, change);
}

/* The connection that carries the endpoint's requests to the peer, if there is one yet. */
TIDE_INLINE struct tide_conn *tide_ep_conn_to(const struct tide_ep *ep, struct tide_peer *peer)
{
	for (struct tide_list *node = peer->conns.next; node != &peer->conns; node = node->next) {
		struct tide_conn *conn = tide_container(node, struct tide_conn, of_peer);

		if (tide_likely(conn->ep == ep && conn->role == TIDE_CONN_TWO_WAY))
			return conn;
	}
	return NULL;
}

#endif

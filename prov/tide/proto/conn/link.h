/*
 * Runs a connection's link: feeds events to the state machine in link/, and carries out its
 * actions. The connection's timer and its task are here too.
 */
#ifndef TIDE_PROTO_CONN_LINK_H
#define TIDE_PROTO_CONN_LINK_H

#include "proto/conn/epoch.h"

/* The handshake sockets belong to cm/, which is above this folder. It gives each endpoint these. */
struct tide_cm_ops {
	/* Carries out TIDE_LINK_HANG_UP, and TIDE_LINK_DETACH for a socket that it has accepted. */
	void (*close_sockets)(struct tide_conn *conn, unsigned actions);
	/* Called after each link event. Carries out TIDE_LINK_DIAL, and notes the link's peer. */
	void (*stepped)(struct tide_conn *conn, unsigned actions);
	void (*free)(struct tide_conn *conn);
};

/* How much memory a connection needs for its endpoint's contexts. */
static inline size_t tide_conn_contexts_size(const struct tide_ep *ep)
{
	return ep->tx_ctx_count * sizeof(struct tide_txq) +
	       (ep->rx_ctx_count + 1) * sizeof(uint64_t);
}

/* `queues` is that memory. An unwanted connection frees itself. */
void tide_conn_init(struct tide_conn *conn, struct tide_ep *ep, struct tide_peer *peer,
		    const struct tide_link_config *config, struct tide_txq *queues);

/* Frees a connection at once. Its link must be idle, with nothing queued. */
void tide_conn_destroy(struct tide_conn *conn);

/*
 * `terms` is NULL unless the event came on a handshake socket. Returns the actions, of which those
 * on that socket are left to the caller: the messages to send, and TIDE_LINK_ATTACH.
 */
unsigned tide_conn_step(struct tide_conn *conn, const struct tide_link_event *event,
			const struct tide_terms *terms);

/* The caller has carried out TIDE_LINK_ATTACH, and so set the channel, or has failed to. */
void tide_conn_attached(struct tide_conn *conn, bool succeeded);

/* Sees to it that a link is up or being opened. */
void tide_conn_want(struct tide_conn *conn);

/* Ends the epoch abruptly, after taking what has arrived. `why` is for the log. */
void tide_conn_reset(struct tide_conn *conn, const char *why);

#endif

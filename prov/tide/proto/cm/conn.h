/* Makes and finds connections, and carries out the link's actions on a handshake socket. */
#ifndef TIDE_PROTO_CM_CONN_H
#define TIDE_PROTO_CM_CONN_H

#include "proto/cm/state.h"

/* Returns NULL for lack of memory. */
struct tide_conn *tide_cm_conn_create(struct tide_ep *ep, struct tide_peer *peer,
				      enum tide_conn_role role);

/* Makes a connected endpoint's one connection. Returns NULL for lack of memory. */
struct tide_conn *tide_cm_conn_to_addr(struct tide_ep *ep, const struct tide_addr *addr);

/* The main link to the sender of that hello, if there is one or our open for it is out. */
struct tide_conn *tide_cm_main_conn(struct tide_ep *ep, const struct tide_cm_sock *sock);

/* Whether the socket's hello came from the connection's peer, and under the same key. */
static inline bool tide_cm_same_peer(const struct tide_conn *conn, const struct tide_cm_sock *sock)
{
	return conn->link.peer_incarnation == sock->hello.incarnation &&
	       conn->peer->name.addr.auth_key == sock->remote.auth_key;
}

/* Keeps the hash that tide_cm_main_conn searches in step with the link. */
void tide_cm_conn_rehash(struct tide_conn *conn);

/* Feeds the link an event that came on `sock`, which may be freed as a result. */
void tide_cm_step(struct tide_conn *conn, const struct tide_link_event *event,
		  struct tide_cm_sock *sock);

/* Ends the sockets that the connection is dialling, and the timer of that dial. */
void tide_cm_hang_up(struct tide_conn *conn);

/* A peer counts itself linked once it has confirmed. This reads a confirmation that has come. */
void tide_cm_finish_handshake(struct tide_conn *conn);

#endif

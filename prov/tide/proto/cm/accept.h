/* The listening side of a handshake, from the peer's open to its confirmation. */
#ifndef TIDE_PROTO_CM_ACCEPT_H
#define TIDE_PROTO_CM_ACCEPT_H

#include "proto/cm/conn.h"

/* For FI_EP_RDM. Takes over the socket, and finds or makes the connection that its open is for. */
void tide_accept_open(struct tide_listener *listener, struct tide_cm_sock *sock);

/* For fi_accept. Takes over a parked socket, unless it fails. */
int tide_accept_request(struct tide_ep *ep, struct tide_cm_sock *sock);

#endif

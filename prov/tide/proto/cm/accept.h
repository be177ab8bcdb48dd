/* The listening side of a handshake, from their open to their confirmation. */
#ifndef TIDE_PROTO_CM_ACCEPT_H
#define TIDE_PROTO_CM_ACCEPT_H

#include "proto/cm/conn.h"

/* For a port with a table: finds the connection that the call is for, and takes over the call. */
void tide_accept_open(struct tide_listener *listener, struct tide_cm_sock *sock);

/* For a connected port. Takes over a parked call, unless it fails. */
int tide_accept_request(struct tide_ep *ep, struct tide_cm_sock *sock);

#endif

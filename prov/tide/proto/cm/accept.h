/* The listening side of a handshake, from their open to their confirmation. */
#ifndef TIDE_PROTO_CM_ACCEPT_H
#define TIDE_PROTO_CM_ACCEPT_H

#include "proto/core/ep.h"

/* For a port with a table: finds the connection that the call is for, and takes over the call. */
void tide_answer_open(struct tide_listener *listener, struct tide_call *call);

/* For a connected port. Takes over a parked call, unless it fails. */
int tide_answer_request(struct tide_port *port, struct tide_call *call);

#endif

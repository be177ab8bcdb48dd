/* Connection management for one endpoint: its address, and the route to each peer. */
#ifndef TIDE_PROTO_CM_EP_H
#define TIDE_PROTO_CM_EP_H

#include "proto/cm/conn.h"

/* The caller fills in the identity, and binds the listener. */
void tide_cm_ep_init(struct tide_cm_ep *cm, struct tide_ep *ep);

/* The endpoint has no connection left. */
void tide_cm_ep_destroy(struct tide_cm_ep *cm);

/*
 * Gives the connection for requests to `dest`, which is made and dialled if need be, and the peer's
 * receive context that `dest` names.
 */
int tide_cm_route(struct tide_ep *ep, fi_addr_t dest, struct tide_conn **conn, uint8_t *context);

#endif

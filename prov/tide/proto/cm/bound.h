/*
 * The bound on an RDM endpoint's links (rule L11).
 *
 * The endpoint evicts its least recently used idle links while it has more than FI_TIDE_LINKS_MAX,
 * or while tide holds over about three quarters of the descriptors that the application has left
 * it. An eviction takes a round trip, so new links go on opening meanwhile, up to a *ceiling* just
 * under the limit. There our dials queue here, and the peers' dials queue in the kernel's backlog.
 *
 * Dials get only a part of the room under the ceiling. Otherwise full endpoints that dial one
 * another would have none left to accept with.
 */
#ifndef TIDE_PROTO_CM_BOUND_H
#define TIDE_PROTO_CM_BOUND_H

#include "proto/cm/state.h"

/* Called once the endpoint's listener has been made. */
void tide_bound_init(struct tide_cm_ep *cm);
void tide_bound_destroy(struct tide_ep *ep);

/* Called after each link event. Carries out TIDE_LINK_DIAL, now or once there is room. */
void tide_bound_stepped(struct tide_conn *conn, unsigned actions);

#endif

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

#include "proto/core/ep.h"

/* What a connection counts as. */
enum tide_place {
	TIDE_PLACE_NONE,    /* it has no socket */
	TIDE_PLACE_WAITING, /* its dial waits for room */
	TIDE_PLACE_DIALLING,
	TIDE_PLACE_LINKED, /* it has an epoch, even if that is unconfirmed or being resumed */
	TIDE_PLACES
};

struct tide_bound_conn {
	enum tide_place place;
	struct tide_list member; /* of that place's list, unless it is TIDE_PLACE_NONE */
	unsigned asks;		 /* the EVICTs that it has sent in this epoch */
	uint64_t since; /* when it took the place, sent EVICT, or had its timeout put off */
};

struct tide_bound {
	struct tide_list conns[TIDE_PLACES]; /* oldest first */
	size_t counts[TIDE_PLACES];
	bool crowded; /* it has had to evict at some time */
	uint64_t
		full_since; /* when room was first refused since it was last given, or TIDE_NEVER */
	uint64_t put_off_at; /* when the waiting dials last had their timeouts put off */
	uint32_t pause_ms;   /* the timer's backoff while nothing changes */
	struct tide_task task;
	struct tide_timer timer;
};

/* Called once the endpoint's listener has been made. */
void tide_bound_init(struct tide_cm_ep *cm);
void tide_bound_destroy(struct tide_ep *ep);

/* Called after each link event. Carries out TIDE_LINK_DIAL, now or once there is room. */
void tide_bound_stepped(struct tide_conn *conn, unsigned actions);

/* The linger to tell a peer, which goes by it in reading input while its application is away. */
uint32_t tide_bound_linger_to_tell(const struct tide_ep *ep);

#endif

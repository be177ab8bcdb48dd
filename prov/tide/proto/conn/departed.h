/*
 * An endpoint that watches its peers (rule L12) remembers the last few that died or closed while
 * they were not in the AV, since their connections are freed. A server that inserts the sender of a
 * request only afterwards would otherwise take it for one that has yet to start, and its transfers
 * and directed receives would wait for the connect timeout.
 */
#ifndef TIDE_PROTO_CONN_DEPARTED_H
#define TIDE_PROTO_CONN_DEPARTED_H

#include "proto/core/ep.h"

#define TIDE_DEPARTED_MAX 256

struct tide_departed {
	size_t oldest;
	struct tide_addr names[TIDE_DEPARTED_MAX];
};

/* The epoch has ended, and not by agreement. Without memory the peer is forgotten. */
void tide_departed_note(const struct tide_conn *conn);

/* Tells a new connection if its peer is one of those. */
void tide_departed_recall(struct tide_conn *conn);

#endif

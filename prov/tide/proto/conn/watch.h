/*
 * On an endpoint that has asked for it, a directed receive *watches* its peer (rule L12): it keeps
 * a link open, and fails if none can be had. cm/watch.h sees to it that there is a connection.
 */
#ifndef TIDE_PROTO_CONN_WATCH_H
#define TIDE_PROTO_CONN_WATCH_H

#include "proto/core/ep.h"

/* Whether a receive relies on this connection to hear of the peer's death. */
bool tide_conn_is_watched(const struct tide_conn *conn);

/* Whether such a receive has no other link to its peer, by this endpoint or another. */
bool tide_watch_needs_link(const struct tide_conn *conn);

/* Whether the peer is known to be dead, so that a dial is given up at its first failure. */
static inline bool tide_watch_knows_death(const struct tide_conn *conn)
{
	return conn->ep->watches && tide_conn_lost_peer(conn);
}

/* No link came about, so the receives that needed one fail. */
void tide_watch_give_up(struct tide_conn *conn, int error);

/* Whether an endpoint that feeds these queues has a live link to their peer, other than this. */
bool tide_peer_queues_have_other_link(const struct tide_peer_queues *queues,
				      const struct tide_conn *conn);

#endif

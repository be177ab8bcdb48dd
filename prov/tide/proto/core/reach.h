/*
 * Which side of a link can dial the other (rule L10). A firewall or a NAT may let only one of them,
 * and a link that is then closed leaves the other side with no way to send.
 *
 * A side that is dialled from another host finds out with a *probe*: a dial back that ends at the
 * peer's hello. It cannot wait until the path breaks, when a firewall and a dead peer look alike.
 * If it cannot dial, cm/sentinel.h tells it of a death.
 */
#ifndef TIDE_PROTO_CORE_REACH_H
#define TIDE_PROTO_CORE_REACH_H

#include "proto/core/conn.h"
#include "proto/core/peer.h"

/* Whether we have been told not to dial the peer: by the peer, or by FI_FIREWALL_ADDR. */
static inline bool tide_conn_is_barred(const struct tide_conn *conn)
{
	const struct tide_av_id *id = &conn->peer->av_id;

	return conn->reach == TIDE_REACH_BARRED ||
	       (tide_peer_in_av(conn->peer) && id->av->entries[id->index].firewalled);
}

/* Whether this side is known to have no way to dial the peer. */
static inline bool tide_conn_cannot_dial(const struct tide_conn *conn)
{
	return conn->reach == TIDE_REACH_INWARD || tide_conn_is_barred(conn);
}

/* Whether this side is known to have one. While a probe is out, neither is known. */
static inline bool tide_conn_can_dial(const struct tide_conn *conn)
{
	return conn->reach != TIDE_REACH_UNTESTED && !tide_conn_cannot_dial(conn);
}

#endif

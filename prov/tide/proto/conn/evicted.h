/*
 * A peer whose link has been evicted (rule L11) has no socket to tell of its death. So while a
 * directed receive or the application's notices would tell of that, the link is opened again once
 * in each ping interval, as a *check*. If any dial shows that the peer has gone, that is reported
 * as a reset would have been.
 *
 * A refusal does not tell a crash from a close. So a closing endpoint opens its evicted links once
 * more, for a *farewell*: only to say BYE.
 *
 * A peer that is not in the AV gets neither. But a server may be about to insert it, so its
 * connection stays for a ping interval, and for as long as its messages wait.
 */
#ifndef TIDE_PROTO_CONN_EVICTED_H
#define TIDE_PROTO_CONN_EVICTED_H

#include "proto/core/ep.h"

/* The epoch has just ended by an eviction. */
void tide_evicted_begin(struct tide_conn *conn);

/* The connection's timer calls this. Returns whether to open the link for a check. */
bool tide_evicted_take_check(struct tide_conn *conn, uint64_t now);

/* These three are called for any connection, and act on an evicted one. */
void tide_evicted_dial_refused(struct tide_conn *conn);
void tide_evicted_dial_failed(struct tide_conn *conn);
void tide_evicted_relinked(struct tide_conn *conn);

static inline bool tide_evicted_keeps_conn(const struct tide_conn *conn)
{
	return conn->epoch.end == TIDE_END_EVICTED && !conn->ep->closing;
}

static inline bool tide_evicted_owes_farewell(const struct tide_conn *conn)
{
	return conn->epoch.end == TIDE_END_EVICTED && conn->ep->closing &&
	       tide_peer_in_av(conn->peer);
}

#endif

/*
 * A side that cannot dial has no refused dial to tell it of the peer's death (rule L3), and the
 * path does not tell it either: a process that dies with input unread resets its connection, just
 * as a NAT does that has forgotten it. So the peer keeps a *sentinel* there, a second connection:
 *
 *	dialler:   hello         sentinel
 *	listener:         hello             (refuse, once it has no more use for it)
 *
 * Nothing waits unread on that one, so a death ends it with a FIN. The network ends it with a reset
 * or not at all, and a dialler that lives resets it too.
 *
 * The accept of each path says whether a sentinel is needed. If that depends on a probe (see
 * core/reach.h), the dialler waits a little for the probe to come.
 */
#ifndef TIDE_PROTO_CM_SENTINEL_H
#define TIDE_PROTO_CM_SENTINEL_H

#include "proto/cm/conn.h"

/* Call it after each step of the link, and when a probe has ended, with no actions. */
void tide_sentinel_stepped(struct tide_conn *conn, unsigned actions);

/* A hello has come to the listener, so its sender can dial us. */
void tide_sentinel_greeted(struct tide_listener *listener, const struct tide_cm_sock *sock);

/* Takes over a socket that the peer has made its sentinel. */
void tide_sentinel_keep(struct tide_conn *conn, struct tide_cm_sock *sock);

#endif

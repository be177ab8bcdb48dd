/*
 * A *dial* is one try at all the ways to a peer: its Unix socket first, then its name, then its
 * other addresses, each a little after the last. Our open goes on the first socket that brings the
 * right endpoint's hello. The link decides whether a dial that fails is followed by another.
 */
#ifndef TIDE_PROTO_CM_DIAL_H
#define TIDE_PROTO_CM_DIAL_H

#include "proto/cm/conn.h"

void tide_dial_start(struct tide_conn *conn);

/* Finds out whether we can dial the peer of a link that is up, unless that is known. */
void tide_dial_probe(struct tide_conn *conn);

/* Gives the best of the set, but the fallback for a live epoch that a better one has failed. */
enum tide_transport tide_dial_choose(const struct tide_conn *conn, unsigned transports);

/* Takes over a socket whose path has been made, and asks on it to resume the epoch. */
void tide_dial_resume_on(struct tide_conn *conn, struct tide_cm_sock *sock);

#endif

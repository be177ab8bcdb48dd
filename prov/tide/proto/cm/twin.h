/*
 * One endpoint that is in the AV under several addresses. Each entry has its peer, since only a
 * hello shows that they are the same. One is then the *primary*: it has the main link, all that
 * arrives, and the receives that are directed at any of them. The others are its *twins*. A twin
 * sends on an extra link of its own, so what is sent to an index always goes to that address.
 */
#ifndef TIDE_PROTO_CM_TWIN_H
#define TIDE_PROTO_CM_TWIN_H

#include "proto/core/peer.h"

/*
 * Sorts out the entries that a hello names, and `dialled` too unless it is NULL. *primary is
 * NULL if there are none. False for lack of memory; a later call finishes the work.
 */
bool tide_twin_unite(struct tide_av *av, struct tide_peer *dialled,
		     const struct tide_addr *addresses, size_t count, struct tide_peer **primary);

/* The oldest twin of a peer that has been removed and purged, if it has one, takes its place. */
void tide_twin_promote(struct tide_peer *removed);

#endif

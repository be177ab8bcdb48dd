/* Purges a peer's receives, messages and requests, in time proportional to their number. */
#ifndef TIDE_PROTO_PURGE_PEER_H
#define TIDE_PROTO_PURGE_PEER_H

#include "proto/core/peer.h"

/* Purges the peer from one receive context. It keeps its AV entry and its links. */
void tide_purge_from_srx(struct tide_peer *peer, struct tide_srx *srx, struct tide_purged *purged);

/* For fi_av_remove: purges the entry's peer from one worker, and starts to close its links. */
void tide_purge_entry(struct tide_av *av, const struct tide_av_entry *entry);

/*
 * Releases every peer in a worker's view of an AV, and destroys the view. No endpoint may use it.
 */
void tide_purge_av(struct tide_av *av);

#endif

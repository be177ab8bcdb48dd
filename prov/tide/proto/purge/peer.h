/* Removing a peer. Each takes time in proportion to that peer's own entries. */
#ifndef TIDE_PROTO_PURGE_PEER_H
#define TIDE_PROTO_PURGE_PEER_H

#include "proto/core/peer.h"

/* From one receive context. The peer keeps its entry and its links. */
void tide_purge_from_srx(struct tide_peer *peer, struct tide_srx *srx, struct tide_purged *purged);

/* From everything in one worker's view. The peer's links drain and end. */
void tide_purge_entry(struct tide_av *av, const struct tide_av_entry *entry);

/* Lets go of every peer, and destroys the view. No endpoint uses it. */
void tide_purge_av(struct tide_av *av);

#endif

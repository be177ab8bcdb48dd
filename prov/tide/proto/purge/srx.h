/* Empties a receive context: of one peer's entries, of an address vector's, or of all. */
#ifndef TIDE_PROTO_PURGE_SRX_H
#define TIDE_PROTO_PURGE_SRX_H

#include "proto/core/peer.h"

/* Cancels the receives directed at the peer, and drops its unexpected and claimed messages. */
void tide_peer_queues_purge(struct tide_peer_queues *queues, struct tide_purged *purged);

/* Destroys an SRX that no endpoint feeds any more, and drops its entries without completions. */
void tide_srx_destroy(struct tide_srx *srx);

/* Binds the SRX to an AV. Gives -FI_EINVAL if its open endpoints use another. */
int tide_srx_use_av(struct tide_srx *srx, struct tide_av *av);
void tide_srx_drop_av(struct tide_srx *srx);

#endif

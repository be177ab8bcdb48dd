/* What can be told of an endpoint's peers. Every function needs the lock of the endpoint's worker.
 */
#ifndef TIDE_API_PEER_STATUS_H
#define TIDE_API_PEER_STATUS_H

#include <rdma/fi_ext_tide.h>

#include "proto/core/ep.h"

#define TIDE_PEER_KEYS (FI_TIDE_PEER_ADDR + 1)

struct tide_peer_status {
	struct tide_addr name;
	uint64_t values[TIDE_PEER_KEYS]; /* by enum fi_tide_peer_key */
};

/* The peer's index, or FI_ADDR_NOTAVAIL. */
static inline fi_addr_t tide_peer_index(const struct tide_peer *peer)
{
	return tide_peer_in_av(peer) ? peer->av_id.index : FI_ADDR_NOTAVAIL;
}

void tide_peer_status_read(struct tide_peer_status *status, const struct tide_ep *ep,
			   struct tide_peer *peer);

/* The same for an entry of the AV, which may never have been used. */
void tide_peer_status_of_entry(struct tide_peer_status *status, const struct tide_ep *ep,
			       const struct tide_av_entry *entry);

/* The same for whoever has that address, in the AV or not. False if nobody has. */
bool tide_peer_status_of_name(struct tide_peer_status *status, const struct tide_ep *ep,
			      struct tide_addr name);

/* Visits once each peer that has a connection with the endpoint, or an entry in its queues. */
void tide_ep_visit_peers(const struct tide_ep *ep,
			 void (*visit)(struct tide_peer *peer, void *argument), void *argument);

#endif

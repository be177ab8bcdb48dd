#include "proto/conn/departed.h"

void tide_departed_note(const struct tide_conn *conn)
{
	struct tide_ep *ep = conn->ep;

	if (!ep->watches || ep->closing || conn->closing.removed || tide_peer_in_av(conn->peer))
		return;
	if (!ep->departed)
		ep->departed = calloc(1, sizeof(*ep->departed));
	if (!ep->departed)
		return;
	ep->departed->names[ep->departed->oldest] = conn->peer->name.addr;
	ep->departed->oldest = (ep->departed->oldest + 1) % TIDE_DEPARTED_MAX;
}

void tide_departed_recall(struct tide_conn *conn)
{
	struct tide_departed *departed = conn->ep->departed;

	if (!departed || conn->role != TIDE_CONN_TWO_WAY)
		return;
	for (size_t i = 0; i < TIDE_DEPARTED_MAX; i++) {
		if (!tide_addr_equal(&departed->names[i], &conn->peer->name.addr))
			continue;
		departed->names[i] = (struct tide_addr){0};
		conn->epoch.end = TIDE_END_PEER_LOST;
	}
}

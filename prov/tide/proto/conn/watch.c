#include "proto/conn/watch.h"

bool tide_peer_queues_have_other_link(const struct tide_peer_queues *queues,
				      const struct tide_conn *conn)
{
	tide_list_each(struct tide_conn, other, &queues->peer->conns, of_peer) {
		if (other != conn && other->link.live && tide_ep_feeds(other->ep, queues->srx))
			return true;
	}
	return false;
}

static bool watches(const struct tide_peer_queues *queues, const struct tide_conn *conn)
{
	return conn->ep->watches && !conn->ep->closing && conn->role == TIDE_CONN_TWO_WAY &&
	       tide_peer_queues_have_posted(queues) && tide_ep_feeds(conn->ep, queues->srx);
}

static bool needs_link(const struct tide_peer_queues *queues, const struct tide_conn *conn)
{
	return watches(queues, conn) && !tide_peer_queues_have_other_link(queues, conn);
}

bool tide_conn_is_watched(const struct tide_conn *conn)
{
	tide_list_each(struct tide_peer_queues, queues, &conn->peer->peer_queues, of_peer) {
		if (watches(queues, conn))
			return true;
	}
	return false;
}

bool tide_watch_needs_link(const struct tide_conn *conn)
{
	tide_list_each(struct tide_peer_queues, queues, &conn->peer->peer_queues, of_peer) {
		if (needs_link(queues, conn))
			return true;
	}
	return false;
}

void tide_watch_give_up(struct tide_conn *conn, int error)
{
	if (conn->epoch.end != TIDE_END_EVICTED)
		conn->epoch.end = TIDE_END_PEER_LOST;
	tide_list_each(struct tide_peer_queues, queues, &conn->peer->peer_queues, of_peer) {
		if (needs_link(queues, conn))
			tide_peer_queues_end_posted(queues, error);
	}
}

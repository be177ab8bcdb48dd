#include "proto/conn/evicted.h"

#include "proto/conn/watch.h"
#include "proto/rx/unexp.h"

static void plan_check(struct tide_conn *conn)
{
	conn->evicted.check_at =
		tide_progress_now(&conn->worker->progress) + conn->link.config->ping_ms;
}

void tide_evicted_begin(struct tide_conn *conn)
{
	/* The next to be inserted at a removed peer's address is a stranger. */
	if (conn->role != TIDE_CONN_TWO_WAY ||
	    (conn->closing.removed && !tide_peer_in_av(conn->peer)))
		return;
	conn->epoch.end = TIDE_END_EVICTED;
	conn->evicted.silent_since = TIDE_NEVER;
	plan_check(conn);
}

static bool has_unlinked_receives(const struct tide_peer_queues *queues,
				  const struct tide_conn *conn)
{
	return tide_peer_queues_have_posted(queues) && tide_ep_feeds(conn->ep, queues->srx) &&
	       !tide_peer_queues_have_other_link(queues, conn);
}

static bool death_would_show(const struct tide_conn *conn)
{
	tide_list_each(struct tide_peer_queues, queues, &conn->peer->peer_queues, of_peer) {
		if (has_unlinked_receives(queues, conn))
			return true;
	}
	return conn->ep->notices;
}

static bool has_messages(const struct tide_conn *conn)
{
	tide_list_each(struct tide_peer_queues, queues, &conn->peer->peer_queues, of_peer) {
		if (!tide_list_empty(&queues->sources[0].unexp) ||
		    !tide_list_empty(&queues->sources[1].unexp) ||
		    !tide_list_empty(&queues->claimed))
			return true;
	}
	return false;
}

bool tide_evicted_take_check(struct tide_conn *conn, uint64_t now)
{
	if (conn->epoch.end != TIDE_END_EVICTED || now < conn->evicted.check_at)
		return false;
	plan_check(conn);
	if (tide_peer_in_av(conn->peer))
		return conn->link.state == TIDE_LINK_IDLE && death_would_show(conn);
	if (!has_messages(conn)) {
		conn->epoch.end = TIDE_END_NONE;
		tide_conn_defer(conn);
	}
	return false;
}

static void lose_peer(struct tide_conn *conn, int cause)
{
	conn->epoch.end = TIDE_END_PEER_LOST;
	if (conn->ep->closing)
		return;
	tide_list_each(struct tide_peer_queues, queues, &conn->peer->peer_queues, of_peer) {
		if (has_unlinked_receives(queues, conn))
			tide_peer_queues_end_posted(queues, cause);
	}
	tide_ep_notify(conn, &(struct tide_link_change){.type = TIDE_CHANGE_DOWN, .cause = cause});
}

void tide_evicted_dial_refused(struct tide_conn *conn)
{
	if (conn->epoch.end == TIDE_END_EVICTED)
		lose_peer(conn, FI_ECONNRESET);
}

/* Whether the peer has by now been out of reach for as long as a link may be silent (rule L2). */
static bool note_silence(struct tide_conn *conn)
{
	uint64_t now = tide_progress_now(&conn->worker->progress);
	uint32_t timeout_ms = conn->link.config->timeout_ms;

	conn->evicted.silent_since = tide_min(conn->evicted.silent_since, now);
	return timeout_ms && now - conn->evicted.silent_since >= timeout_ms;
}

void tide_evicted_dial_failed(struct tide_conn *conn)
{
	if (conn->epoch.end != TIDE_END_EVICTED)
		return;
	if (conn->link.cause == FI_ECONNREFUSED)
		lose_peer(conn, FI_ECONNRESET);
	else if (conn->ep->closing || note_silence(conn))
		lose_peer(conn, FI_ETIMEDOUT);
}

void tide_evicted_relinked(struct tide_conn *conn)
{
	if (!conn->epoch.number || conn->link.peer_incarnation == conn->epoch.peer_incarnation)
		return;
	/* Not at lose_peer, since a peer that was only silent has heard of no reset. */
	tide_unexp_settle(conn, TIDE_FATE_STALE);
	if (conn->epoch.end == TIDE_END_EVICTED)
		lose_peer(conn, FI_ECONNRESET);
}

#include "proto/core/conn.h"

static bool has_path(const struct tide_conn *conn)
{
	return conn->channel &&
	       (conn->link.state == TIDE_LINK_LINKED || conn->link.state == TIDE_LINK_SILENT);
}

/* Whether any condition holds that the fast path does not check for itself. */
static bool needs_general_path(const struct tide_conn *conn)
{
	return !tide_list_empty(&conn->tx.busy) || conn->tx.gating_reads || conn->tx.provisional ||
	       !tide_list_empty(&conn->tx.accesses) || conn->link.close.goal == TIDE_GOAL_CLOSE ||
	       tide_conn_withholds_credit(conn);
}

void tide_conn_update_gate(struct tide_conn *conn)
{
	assert(!conn->channel || conn->channel->attr.eager_max >= TIDE_INJECT_MAX);
	if (!has_path(conn) || !tide_close_allows_frames(&conn->link.close))
		conn->gate = TIDE_GATE_SHUT;
	else if (!tide_close_allows_requests(&conn->link.close))
		conn->gate = TIDE_GATE_CONTROL;
	else if (needs_general_path(conn))
		conn->gate = TIDE_GATE_REQUESTS;
	else
		conn->gate = conn->channel->attr.is_ring ? TIDE_GATE_FAST_RING : TIDE_GATE_FAST;
}

void tide_conn_set_timer(struct tide_conn *conn)
{
	uint64_t when = tide_min(tide_link_next_tick(&conn->link), conn->closing.drain_at);

	if (conn->epoch.end == TIDE_END_EVICTED)
		when = tide_min(when, conn->evicted.check_at);
	tide_progress_set_timer(&conn->worker->progress, &conn->timer, when);
}

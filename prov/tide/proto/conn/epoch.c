#include "proto/conn/epoch.h"

#include "progress/service.h"
#include "proto/conn/departed.h"
#include "proto/conn/evicted.h"
#include "proto/conn/input.h"
#include "proto/conn/watch.h"
#include "proto/core/abort.h"
#include "proto/core/ctrl.h"
#include "proto/rx/unexp.h"
#include "proto/tx/one_sided.h"
#include "util/log.h"
#include "util/netif.h"

static void drop_if_stale(struct tide_unexp *message, void *argument)
{
	struct tide_conn *conn = argument;

	if (message->fate == TIDE_FATE_STALE && message->envelope.rx_ctx->ep == conn->ep) {
		conn->rx.dropped++;
		tide_unexp_drop(message, FI_ECONNRESET);
	}
}

/* Only injects are left at a close, and nobody is there to read their error entries. */
static void report_lost_injects(const struct tide_conn *conn, size_t count, int cause)
{
	if (conn->ep->closing && cause && count)
		tide_alert("an endpoint was closed with %zu injects that did not reach %s: %s",
			   count, tide_addr_format(&conn->peer->name.addr).text,
			   fi_strerror(cause));
}

/* Fails the requests that are older than the peer. The last epoch's peer is no stranger to any. */
static void fail_predecessors_requests(struct tide_conn *conn, uint64_t stranger_until)
{
	const int error = TIDE_UNREACHABLE | FI_ECONNREFUSED;
	const struct tide_abort older = {TIDE_ABORT_REQUESTS | TIDE_ABORT_INJECTS, error,
					 .inject_error = error, .queued_before = stranger_until};

	if (stranger_until && conn->link.peer_incarnation != conn->epoch.peer_incarnation)
		report_lost_injects(conn, tide_abort(conn, &older), FI_ECONNREFUSED);
}

void tide_epoch_start(struct tide_conn *conn, const struct tide_terms *terms,
		      struct tide_link_change *change)
{
	assert(!conn->channel && tide_list_empty(&conn->rx.xfers) && !conn->ctrl.owed);
	tide_evicted_relinked(conn);
	fail_predecessors_requests(conn, terms->stranger_until);
	tide_credits_start(&conn->credits, terms->window, TIDE_CREDIT_WINDOW);
	conn->traffic = (struct tide_traffic){0};
	conn->epoch = (struct tide_conn_epoch){.number = ++conn->ep->epochs,
					       .peer_incarnation = conn->link.peer_incarnation,
					       .transport = terms->transport};
	conn->tx.provisional = terms->over_bound;
	conn->tx.peer_rx_ctx_count = terms->rx_ctx_count;
	tide_service_serve_linger(&conn->worker->progress, terms->linger_ms);
	conn->closing.answer_by = tide_progress_now(&conn->worker->progress) + terms->linger_ms / 2;

	/* Nothing from an epoch that was reset may be received once a new one shows (rule C4). */
	conn->rx.dropped = 0;
	tide_list_each(struct tide_peer_queues, queues, &conn->peer->peer_queues, of_peer) {
		if (queues->stale)
			tide_unexp_visit(queues, drop_if_stale, conn);
	}
	change->type = TIDE_CHANGE_UP;
	change->dropped = conn->rx.dropped;
	tide_ep_notify(conn, change);
	conn->worker->live_epochs++;
	tide_reserve_admits_unexpected(conn->worker); /* fills the reserve for the epoch's end */
}

/* Adds the traffic so far to the endpoint's totals for the epoch's present transport. */
static void book_traffic(struct tide_conn *conn)
{
	struct tide_traffic *total = &conn->ep->traffic[conn->epoch.transport];

	total->messages_out += conn->traffic.messages_out - conn->epoch.booked.messages_out;
	total->bytes_out += conn->traffic.bytes_out - conn->epoch.booked.bytes_out;
	total->messages_in += conn->traffic.messages_in - conn->epoch.booked.messages_in;
	total->bytes_in += conn->traffic.bytes_in - conn->epoch.booked.bytes_in;
	conn->epoch.booked = conn->traffic;
}

void tide_epoch_resume(struct tide_conn *conn, enum tide_transport transport)
{
	book_traffic(conn);
	conn->epoch.transport = transport;
	conn->epoch.resumes++;
}

static enum tide_fate fate_of(const struct tide_conn *conn)
{
	if (conn->epoch.end == TIDE_END_EVICTED)
		return TIDE_FATE_OPEN;
	return conn->epoch.end == TIDE_END_RESET ? TIDE_FATE_STALE : TIDE_FATE_KEPT;
}

/* A message that has arrived whole outlives its epoch, unless it is only provisional. */
static void outlive_or_drop(struct tide_unexp *message, void *argument)
{
	struct tide_conn *conn = argument;
	int cause = conn->link.cause;

	if (message->envelope.conn != conn)
		return;
	tide_unexp_orphan(message, fate_of(conn));
	if (message->envelope.flags & (TIDE_FRAME_RTS | TIDE_FRAME_PROVISIONAL)) {
		conn->rx.dropped++;
		tide_unexp_drop(message, cause ? cause : FI_ECONNRESET);
	}
}

/* A receive may have been watching through this link, so the peer's other connections look again.
 */
static void pass_watch_on(struct tide_peer *peer)
{
	tide_list_each(struct tide_conn, conn, &peer->conns, of_peer)
		tide_conn_defer(conn);
}

static void end_receiving(struct tide_conn *conn, int error)
{
	int cause = conn->link.cause;

	conn->rx.dropped =
		tide_abort(conn, &(struct tide_abort){TIDE_ABORT_INBOUND, .error = error});
	tide_list_each(struct tide_peer_queues, queues, &conn->peer->peer_queues, of_peer) {
		if (!tide_ep_feeds(conn->ep, queues->srx))
			continue;
		tide_unexp_visit(queues, outlive_or_drop, conn);
		if (cause && !conn->ep->closing && !tide_peer_queues_have_other_link(queues, conn))
			tide_peer_queues_end_posted(queues, cause);
		if (queues->srx->watch)
			pass_watch_on(conn->peer);
	}
	if (conn->role == TIDE_CONN_TWO_WAY && fate_of(conn) != TIDE_FATE_OPEN)
		tide_unexp_settle(conn, fate_of(conn));
}

static void fail_requests(struct tide_conn *conn, unsigned kinds, int error, int inject_error)
{
	tide_abort(conn, &(struct tide_abort){kinds | TIDE_ABORT_INJECTS, error,
					      .inject_error = inject_error});
}

void tide_epoch_end(struct tide_conn *conn, bool keep_queued, bool evicted,
		    struct tide_link_change *change)
{
	int cause = conn->link.cause, error = cause ? cause : FI_ECONNRESET;

	/* With the channel closed first, no buffer has to be revoked and no ABORT is sent. */
	if (conn->channel)
		conn->channel->ops->close(conn->channel);
	conn->channel = NULL;
	tide_one_sided_collect(conn);
	tide_conn_stop_dropping(conn);
	tide_list_remove(&conn->exposed);
	book_traffic(conn);
	conn->epoch.end = cause ? TIDE_END_RESET : TIDE_END_ORDERLY;
	if (evicted)
		tide_evicted_begin(conn);

	end_receiving(conn, error);
	tide_ctrl_clear(conn);
	report_lost_injects(conn, conn->tx.unfinished, cause);
	assert(!keep_queued ||
	       (tide_list_empty(&conn->tx.unacked) && tide_list_empty(&conn->tx.streaming)));
	if (!keep_queued) {
		fail_requests(conn, TIDE_ABORT_REQUESTS, error, cause ? error : TIDE_DROPPED);
		tide_departed_note(conn);
	}
	conn->closing = (struct tide_conn_closing){.drain_at = TIDE_NEVER};

	conn->worker->live_epochs--; /* which releases the reserve's blocks for the notice below */
	change->type = evicted ? TIDE_CHANGE_IDLE : TIDE_CHANGE_DOWN;
	change->cause = cause;
	change->dropped = conn->rx.dropped;
	tide_ep_notify(conn, change);
}

static void warn_unreachable(const struct tide_conn *conn)
{
	const struct tide_addr *addr = &conn->peer->name.addr;
	struct tide_netif netif;

	tide_warn(EP_CTRL, "cannot reach %s through interface %s: %s\n",
		  tide_addr_format(addr).text,
		  tide_netif_route(addr, &netif) ? "(none has a route)" : netif.name,
		  fi_strerror(conn->link.cause));
}

void tide_epoch_never_began(struct tide_conn *conn, bool final, struct tide_link_change *change)
{
	int cause = conn->link.cause;
	int error = cause && cause != FI_ECONNRESET ? TIDE_UNREACHABLE | cause : FI_ECONNRESET;

	if (!final && conn->ep->av)
		return;
	if (cause && conn->tx.unfinished && !conn->ep->closing)
		warn_unreachable(conn);
	report_lost_injects(conn, conn->tx.unfinished, cause);
	fail_requests(conn, TIDE_ABORT_REQUESTS, error, error);
	tide_evicted_dial_failed(conn);
	if (cause && conn->ep->watches)
		tide_watch_give_up(conn, error);
	change->type = TIDE_CHANGE_FAILED;
	change->cause = cause;
	tide_ep_notify(conn, change);
}

/*
 * Fails queued RMA to a lost peer. A message may wait for the peer to return, but the memory that
 * RMA names has gone with it.
 */
void tide_epoch_dial_refused(struct tide_conn *conn)
{
	const int error = TIDE_UNREACHABLE | FI_ECONNREFUSED;

	tide_evicted_dial_refused(conn);
	if (conn->ep->watches && conn->epoch.end == TIDE_END_ORDERLY)
		conn->epoch.end = TIDE_END_PEER_LOST;
	if (tide_conn_lost_peer(conn))
		fail_requests(conn, TIDE_ABORT_RMA, error, error);
}

bool tide_epoch_take_rejoin(struct tide_conn *conn)
{
	if (conn->epoch.end != TIDE_END_RESET)
		return false;
	conn->epoch.end = TIDE_END_PEER_LOST;
	return true;
}

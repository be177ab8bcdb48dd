#include "proto/conn/epoch.h"

#include "progress/service.h"
#include "proto/core/ctrl.h"
#include "proto/core/op.h"
#include "proto/core/xfer.h"
#include "proto/rx/unexp.h"
#include "util/log.h"
#include "util/netif.h"

static void drop_if_stale(struct tide_unexp *message, void *argument)
{
	struct tide_conn *conn = argument;

	if (message->stale && message->envelope.rx_ctx->ep == conn->ep) {
		conn->dropped++;
		tide_unexp_drop(message, FI_ECONNRESET);
	}
}

void tide_epoch_start(struct tide_conn *conn, uint32_t peer_window, const struct tide_cm_msg *terms,
		      struct tide_link_change *change)
{
	tide_credits_start(&conn->credits, peer_window, TIDE_CREDIT_WINDOW);
	conn->traffic = conn->booked = (struct tide_traffic){0};
	conn->epoch_number = ++conn->ep->epochs;
	conn->resumes = conn->dropped = 0;
	conn->rejoin = false;
	conn->provisional_out = terms->over_bound;
	conn->peer_rx_contexts = terms->rx_contexts;
	tide_service_serve_linger(&conn->worker->progress, terms->linger_ms);
	tide_list_each(struct tide_peer_queues, queues, &conn->peer->peer_queues, of_peer) {
		if (queues->stale)
			tide_unexp_visit(queues, drop_if_stale, conn);
	}
	change->type = TIDE_CHANGE_UP;
	change->dropped = conn->dropped;
	tide_ep_notify(conn, change);
	conn->worker->live_epochs++;
	tide_reserve_admits_unexpected(conn->worker); /* tops it up for the epoch's end */
}

void tide_epoch_book_traffic(struct tide_conn *conn)
{
	struct tide_traffic *total;

	if (conn->transport == TIDE_TRANSPORTS)
		return;
	total = &conn->ep->traffic[conn->transport];
	total->messages_out += conn->traffic.messages_out - conn->booked.messages_out;
	total->bytes_out += conn->traffic.bytes_out - conn->booked.bytes_out;
	total->messages_in += conn->traffic.messages_in - conn->booked.messages_in;
	total->bytes_in += conn->traffic.bytes_in - conn->booked.bytes_in;
	conn->booked = conn->traffic;
}

/* A message that has arrived whole outlives its epoch, unless it is only provisional. */
static void part_with(struct tide_unexp *message, void *argument)
{
	struct tide_conn *conn = argument;
	int cause = conn->link.cause;

	if (message->envelope.conn != conn)
		return;
	tide_unexp_orphan(message, cause);
	if (message->envelope.flags & (TIDE_FRAME_RTS | TIDE_FRAME_PROVISIONAL)) {
		conn->dropped++;
		tide_unexp_drop(message, cause ? cause : FI_ECONNRESET);
	}
}

static bool has_live_link(const struct tide_peer_queues *queues)
{
	tide_list_each(struct tide_conn, conn, &queues->peer->conns, of_peer) {
		if (conn->link.live && tide_ep_feeds(conn->ep, queues->srx))
			return true;
	}
	return false;
}

static void end_receiving(struct tide_conn *conn, int error)
{
	int cause = conn->link.cause;

	tide_list_each(struct tide_xfer, xfer, &conn->xfers, member) {
		conn->dropped += xfer->slice.recv != NULL;
		tide_xfer_fail(xfer, error);
	}
	tide_list_each(struct tide_peer_queues, queues, &conn->peer->peer_queues, of_peer) {
		if (!tide_ep_feeds(conn->ep, queues->srx))
			continue;
		tide_unexp_visit(queues, part_with, conn);
		if (cause && !conn->ep->closing && !has_live_link(queues))
			tide_peer_queues_end_posted(queues, cause);
	}
}

/* Only injects are left at a close, and nobody is there to read their error entries. */
static void report_lost_injects(const struct tide_conn *conn)
{
	if (conn->ep->closing && conn->link.cause && conn->unfinished)
		tide_alert("an endpoint was closed with %zu injects that did not reach %s: %s",
			   conn->unfinished, tide_addr_format(&conn->peer->name.addr).text,
			   fi_strerror(conn->link.cause));
}

void tide_epoch_end(struct tide_conn *conn, bool keep_queued, struct tide_link_change *change)
{
	int cause = conn->link.cause, error = cause ? cause : FI_ECONNRESET;

	/* First, so that nothing has to be recalled from it. */
	if (conn->channel)
		conn->channel->ops->close(conn->channel);
	conn->channel = NULL;
	conn->dropping_until = 0;
	conn->dropping = conn->ep->closing;
	tide_list_remove(&conn->exposed);
	tide_epoch_book_traffic(conn);

	conn->dropped = 0;
	end_receiving(conn, error);
	tide_ctrl_forget_all(conn);
	report_lost_injects(conn);
	if (!keep_queued)
		tide_op_fail_all(conn, error, cause);
	conn->parting = (struct tide_parting){.look_at = TIDE_NEVER};
	conn->rejoin = conn->peer_lost = cause;

	conn->worker->live_epochs--; /* which frees the blocks for this notice */
	change->type = TIDE_CHANGE_DOWN;
	change->cause = cause;
	change->dropped = conn->dropped;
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

	if (!final && conn->ep->av)
		return;
	if (cause && conn->unfinished && !conn->ep->closing)
		warn_unreachable(conn);
	report_lost_injects(conn);
	tide_op_fail_all(conn,
			 cause && cause != FI_ECONNRESET ? TIDE_UNREACHABLE | cause : FI_ECONNRESET,
			 true);
	change->type = TIDE_CHANGE_FAILED;
	change->cause = cause;
	tide_ep_notify(conn, change);
}

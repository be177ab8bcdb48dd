#include "proto/conn/link.h"

#include "proto/conn/close.h"
#include "proto/conn/evicted.h"
#include "proto/conn/fastpath.h"
#include "proto/conn/input.h"
#include "proto/conn/watch.h"
#include "proto/core/reach.h"
#include "proto/rx/unexp.h"
#include "proto/tx/one_sided.h"
#include "proto/tx/tx.h"
#include "util/log.h"

static const char *cause_text(const struct tide_conn *conn, bool was_live)
{
	if (conn->link.state == TIDE_LINK_LINKED)
		return was_live ? "resumed" : "a new epoch";
	if (conn->link.state == TIDE_LINK_OPENING)
		return "a new epoch is wanted";
	if (conn->link.state == TIDE_LINK_ACCEPTING)
		return "the peer dialled";
	if (conn->epoch.end == TIDE_END_EVICTED && !conn->link.cause)
		return "evicted, to make room for others";
	return conn->link.cause ? fi_strerror(conn->link.cause) : "an orderly end";
}

static void log_change(const struct tide_conn *conn, const char *cause)
{
	static const char *const states[] = {
		[TIDE_LINK_IDLE] = "down",	     [TIDE_LINK_OPENING] = "connecting",
		[TIDE_LINK_ACCEPTING] = "accepting", [TIDE_LINK_LINKED] = "up",
		[TIDE_LINK_RESUMING] = "resuming",   [TIDE_LINK_SILENT] = "silent",
	};

	tide_info(EP_CTRL, "link to %s over %s: %s (%s)\n",
		  tide_addr_format(&conn->peer->name.addr).text,
		  tide_transport_name(conn->epoch.transport), states[conn->link.state], cause);
}

static void detach(struct tide_conn *conn)
{
	if (!conn->channel)
		return;
	/* A reset may follow, and the messages that have arrived whole must outlive it. */
	conn->channel->ops->drain(conn->channel);
	/* A peer that cannot dial would take a plain close for our death. */
	if (conn->link.state == TIDE_LINK_RESUMING)
		conn->channel->ops->abort(conn->channel);
	conn->channel->ops->detach(conn->channel);
}

static bool counts_as_link(const struct tide_link *link)
{
	return link->epoch || link->offered;
}

static unsigned step(struct tide_conn *conn, const struct tide_link_event *event,
		     const struct tide_terms *terms, const char *why)
{
	const struct tide_link before = conn->link;
	unsigned actions =
		tide_link_step(&conn->link, event, tide_progress_now(&conn->worker->progress));
	struct tide_link_change change = {0};

	assert(tide_worker_held(conn->worker));
	/* The connection data is in a handshake socket's buffer, which is about to be freed. */
	if (terms && (event->type == TIDE_LINK_ACCEPTED || event->type == TIDE_LINK_REFUSED)) {
		change.data_size = terms->data_size;
		memcpy(change.data, terms->data, change.data_size);
	}
	conn->peer->links += (size_t) counts_as_link(&conn->link) - counts_as_link(&before);
	tide_conn_update_gate(conn);

	conn->ep->cm_ops->close_sockets(conn, actions);
	if (actions & TIDE_LINK_DETACH)
		detach(conn);
	if (actions & TIDE_LINK_END_EPOCH)
		tide_epoch_end(conn, actions & TIDE_LINK_KEEP_QUEUED,
			       actions & TIDE_LINK_KEEP_QUEUED && before.close.eviction, &change);
	else if (conn->link.state == TIDE_LINK_IDLE && before.state != TIDE_LINK_IDLE)
		tide_epoch_never_began(conn, actions & TIDE_LINK_GIVE_UP, &change);
	assert(terms || !(actions & TIDE_LINK_ATTACH));
	if (terms && actions & TIDE_LINK_START_EPOCH)
		tide_epoch_start(conn, terms, &change);
	else if (terms && actions & TIDE_LINK_ATTACH)
		tide_epoch_resume(conn, terms->transport);
	if (actions & TIDE_LINK_PING && conn->gate > TIDE_GATE_SHUT)
		conn->channel->ops->ping(conn->channel);
	conn->ep->cm_ops->stepped(conn, actions);

	/* The task does the rest, such as TIDE_LINK_HALF_CLOSE on a new path. */
	if (conn->link.state != before.state) {
		log_change(conn, why ? why : cause_text(conn, before.live));
		tide_conn_defer(conn);
	}
	tide_conn_update_gate(conn);
	tide_conn_set_timer(conn);
	return actions;
}

static void step_on(struct tide_conn *conn, enum tide_link_event_type type, const char *why)
{
	step(conn, &(struct tide_link_event){.type = type}, NULL, why);
}

unsigned tide_conn_step(struct tide_conn *conn, const struct tide_link_event *event,
			const struct tide_terms *terms)
{
	if (event->type == TIDE_LINK_DIAL_FAILED && event->error == FI_ECONNREFUSED) {
		tide_epoch_dial_refused(conn);
		if (tide_watch_knows_death(conn))
			return step(conn, &(struct tide_link_event){.type = TIDE_LINK_REFUSED},
				    NULL, NULL);
	}
	return step(conn, event, terms, NULL);
}

void tide_conn_attached(struct tide_conn *conn, bool succeeded)
{
	if (succeeded)
		tide_conn_update_gate(conn);
	else
		step_on(conn, TIDE_LINK_BROKEN, "out of memory or descriptors");
}

static void want(struct tide_conn *conn, bool patient)
{
	if (conn->link.state == TIDE_LINK_IDLE ||
	    (conn->link.state == TIDE_LINK_OPENING && conn->link.patient != patient))
		tide_conn_step(
			conn, &(struct tide_link_event){.type = TIDE_LINK_WANT, .patient = patient},
			NULL);
}

/* Only an open RDM endpoint waits for a peer to start; the others fail at the first refusal. */
void tide_conn_want(struct tide_conn *conn)
{
	want(conn, !conn->ep->closing && conn->ep->av && !tide_watch_knows_death(conn));
}

/* Acts on the trouble that the channel has noted, and on a change of its transport. */
static void check_channel(struct tide_conn *conn)
{
	struct tide_channel *channel = conn->channel;

	if (channel->transport != conn->epoch.transport) {
		tide_epoch_resume(conn, channel->transport);
		log_change(conn, "handed over");
	}
	if (channel->hung_up || channel->stalled)
		channel->ops->drain(channel);
	if (channel->fault) {
		tide_warn(EP_DATA, "resetting the link to %s: %s\n",
			  tide_addr_format(&conn->peer->name.addr).text, channel->fault);
		step_on(conn, TIDE_LINK_RESET, channel->fault);
	} else if (tide_close_heard_bye(&conn->link.close)) {
		step_on(conn, TIDE_LINK_END, NULL);
	} else if (channel->hung_up && !channel->stalled) {
		struct tide_link_event event = {.type = TIDE_LINK_BROKEN,
						.delivered = !channel->ops->undelivered(channel),
						.one_way = !tide_conn_can_dial(conn)};

		if (event.one_way && conn->link.resumable)
			event.peer_closed = channel->ops->peer_closed(channel);
		step(conn, &event, NULL, NULL);
	}
}

void tide_conn_reset(struct tide_conn *conn, const char *why)
{
	if (conn->channel)
		conn->channel->ops->drain(conn->channel);
	step_on(conn, TIDE_LINK_RESET, tide_close_heard_bye(&conn->link.close) ? NULL : why);
}

static void tick(struct tide_timer *timer)
{
	struct tide_conn *conn = tide_container(timer, struct tide_conn, timer);
	struct tide_link_event event = {.type = TIDE_LINK_TICK,
					.one_way = !tide_conn_can_dial(conn)};
	uint64_t now = tide_progress_now(&conn->worker->progress);

	tide_conn_close_tick(conn, now);
	if (tide_evicted_take_check(conn, now))
		want(conn, false);
	if (now < tide_link_next_tick(&conn->link)) {
		tide_conn_set_timer(conn);
		return;
	}
	/* A stalled channel reads nothing, so the peer's silence must not count against it. */
	event.heard = conn->channel &&
		      (conn->channel->ops->heard(conn->channel) || conn->channel->stalled);
	step(conn, &event, NULL, NULL);
}

/* Whether the application may yet send on this connection. */
static bool is_reachable(const struct tide_conn *conn)
{
	return conn->role == TIDE_CONN_TWO_WAY && !conn->ep->closing && tide_peer_in_av(conn->peer);
}

/* With no epoch: opens one if there is a use for it, and otherwise ends the connection. */
static void open_or_end(struct tide_conn *conn)
{
	bool rejoin = tide_epoch_take_rejoin(conn);

	if (!tide_list_empty(&conn->tx.busy) || tide_watch_needs_link(conn) ||
	    tide_evicted_owes_farewell(conn)) {
		tide_conn_want(conn);
	} else if (is_reachable(conn)) {
		if (rejoin)
			want(conn, false);
	} else if (conn->link.state == TIDE_LINK_IDLE) {
		if (!tide_evicted_keeps_conn(conn))
			tide_conn_destroy(conn);
	} else if (conn->ep->closing || (conn->ep->av && !conn->link.offered)) {
		step_on(conn, TIDE_LINK_END, "no longer wanted");
	}
}

static void run_task(struct tide_task *task)
{
	struct tide_conn *conn = tide_container(task, struct tide_conn, sink.task);

	assert(tide_worker_held(conn->worker));
	if (conn->channel)
		check_channel(conn);
	if (conn->link.state == TIDE_LINK_IDLE || conn->link.state == TIDE_LINK_OPENING) {
		open_or_end(conn);
		return;
	}
	if (tide_unlikely(!tide_list_empty(&conn->tx.accesses)))
		tide_one_sided_collect(conn);
	if (conn->gate > TIDE_GATE_SHUT)
		tide_tx_progress(conn);
	if (conn->channel) {
		tide_conn_advance_close(conn);
		conn->channel->ops->flush(conn->channel);
	}
}

static bool make_memory(struct tide_sink *sink)
{
	return tide_unexp_free_headroom(tide_container(sink, struct tide_conn, sink)->worker);
}

static void note_written(struct tide_sink *sink, size_t size)
{
	tide_conn_count_in(tide_container(sink, struct tide_conn, sink), size);
}

void tide_conn_init(struct tide_conn *conn, struct tide_ep *ep, struct tide_peer *peer,
		    const struct tide_link_config *config, struct tide_txq *queues)
{
	*conn = (struct tide_conn){
		.ep = ep,
		.peer = tide_peer_hold(peer),
		.worker = ep->worker,
		.sink = {.deliver = tide_conn_deliver,
			 .place = tide_conn_place,
			 .place_ahead = tide_conn_place_ahead,
			 .written = note_written,
			 .make_memory = make_memory,
			 .take_line = tide_fastpath_take_line,
			 .take_batch = tide_fastpath_take_batch},
		.tx.queues = queues,
		.rx.drop_marks = (void *) (queues + ep->tx_ctx_count),
		.epoch.transport = TIDE_NO_TRANSPORT,
		.closing.drain_at = TIDE_NEVER,
	};
	for (size_t i = 0; i < ep->tx_ctx_count; i++) {
		queues[i] = (struct tide_txq){.counts = {0}};
		tide_list_init(&queues[i].ops);
		tide_list_init(&queues[i].member);
	}
	tide_conn_stop_dropping(conn);
	tide_list_init(&conn->tx.busy);
	tide_list_init(&conn->tx.streaming);
	tide_list_init(&conn->tx.unacked);
	tide_list_init(&conn->tx.accesses);
	tide_list_init(&conn->rx.xfers);
	tide_list_init(&conn->ctrl.queued);
	tide_list_init(&conn->exposed);
	tide_link_init(&conn->link, config);
	tide_task_init(&conn->sink.task, run_task);
	tide_timer_init(&conn->timer, tick);
	tide_list_append(&peer->conns, &conn->of_peer);
	tide_list_append(&ep->conns, &conn->of_ep);
	tide_conn_defer(conn);
}

void tide_conn_destroy(struct tide_conn *conn)
{
	assert(conn->link.state == TIDE_LINK_IDLE && !conn->channel && !conn->tx.unfinished);
	tide_list_remove(&conn->sink.task.member);
	tide_progress_set_timer(&conn->worker->progress, &conn->timer, TIDE_NEVER);
	conn->ep->last_conn = NULL;
	tide_list_unlink(&conn->of_ep);
	tide_list_unlink(&conn->of_peer);
	tide_peer_release(conn->peer);
	conn->ep->cm_ops->free(conn);
}

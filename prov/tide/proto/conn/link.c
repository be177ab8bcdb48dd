/* A connection's life: the link's actions, its timer and its task. */
#include "proto/core/conn.h"

#include <inttypes.h>

#include "proto/conn/epoch.h"
#include "proto/rx/fastpath.h"
#include "proto/tx/tx.h"
#include "util/log.h"

static void run(struct tide_task *task);
static void tick(struct tide_timer *timer);

struct tide_conn *tide_conn_create(struct tide_ep *ep, struct tide_peer *peer, bool secondary)
{
	struct tide_conn *conn = malloc(sizeof(*conn));

	if (!conn)
		return NULL;
	*conn = (struct tide_conn){
		.ep = ep,
		.secondary = secondary,
		.dropping = ep->closing,
		.peer = tide_peer_hold(peer),
		.worker = ep->worker,
		.sink = {.deliver = tide_conn_deliver,
			 .take_batch = tide_fastpath_take_batch,
			 .place = tide_conn_place},
		.transport = TIDE_TRANSPORTS,
		.parting.look_at = TIDE_NEVER,
	};
	tide_task_init(&conn->sink.task, run);
	tide_list_init(&conn->queued);
	tide_list_init(&conn->unacked);
	tide_list_init(&conn->streaming);
	tide_list_init(&conn->replies);
	tide_list_init(&conn->xfers);
	tide_list_init(&conn->exposed);
	tide_link_init(&conn->link, &ep->identity.link);
	tide_timer_init(&conn->timer, tick);
	tide_dial_init(&conn->dial);
	tide_list_append(&peer->conns, &conn->of_peer);
	tide_list_append(&ep->conns, &conn->of_ep);
	tide_conn_defer(conn);
	return conn;
}

void tide_conn_destroy(struct tide_conn *conn)
{
	tide_list_remove(&conn->sink.task.member);
	tide_progress_set_timer(&conn->worker->progress, &conn->timer, TIDE_NEVER);
	conn->ep->last_conn = NULL;
	tide_list_unlink(&conn->of_ep);
	tide_list_unlink(&conn->of_peer);
	tide_peer_release(conn->peer);
	free(conn);
}

void tide_conn_set_timer(struct tide_conn *conn)
{
	tide_progress_set_timer(&conn->worker->progress, &conn->timer,
				tide_min(tide_link_next_tick(&conn->link), conn->parting.look_at));
}

static void index_by_incarnation(struct tide_conn *conn)
{
	struct tide_hash *hash = &conn->ep->by_incarnation;

	if (conn->hashed_incarnation == conn->link.peer)
		return;
	if (conn->hashed_incarnation)
		tide_hash_remove(hash, &conn->by_incarnation);
	conn->hashed_incarnation = conn->link.peer;
	if (conn->hashed_incarnation)
		tide_hash_insert(hash, &conn->by_incarnation, conn->hashed_incarnation);
}

static const char *cause_text(const struct tide_conn *conn, bool was_live)
{
	if (conn->link.state == TIDE_LINK_LINKED)
		return was_live ? "resumed" : "a new epoch";
	if (conn->link.state == TIDE_LINK_OPENING)
		return "a new epoch is wanted";
	if (conn->link.state == TIDE_LINK_ACCEPTING)
		return "the peer called";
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
		  tide_transport_name(conn->transport), states[conn->link.state], cause);
}

static void detach(struct tide_conn *conn)
{
	if (conn->accepted)
		tide_cm_sock_end(conn->accepted);
	conn->accepted = NULL;
	if (!conn->channel)
		return;
	/* A reset may follow, which what has arrived whole must outlive. */
	conn->channel->ops->drain(conn->channel);
	conn->channel->ops->detach(conn->channel);
}

static void send_step(struct tide_conn *conn, struct tide_cm_sock *sock, enum tide_cm_msg_type type)
{
	struct tide_cm_msg msg = {
		.type = (uint8_t) type,
		.extra = conn->extra && !conn->secondary,
		.rx_contexts = (uint8_t) conn->ep->rx_ctx_count,
		.window = TIDE_CREDIT_WINDOW,
		.linger_ms = conn->worker->settings.linger_ms,
		.timeout_ms = conn->link.config->timeout_ms,
		.epoch = conn->link.epoch,
		.received = tide_path_received(conn->channel),
	};

	/* This is decided once for each epoch, since the peer may act on it at once. */
	if (type == TIDE_CM_MSG_OPEN ? !msg.epoch : type == TIDE_CM_MSG_ACCEPT && !sock->msg.epoch)
		conn->provisional_in = tide_ep_is_over_bound(conn->ep);
	msg.over_bound = conn->provisional_in;
	if (type != TIDE_CM_MSG_CONFIRM) {
		msg.data_size = (uint32_t) conn->ep->private_size;
		memcpy(msg.data, conn->ep->private_data, msg.data_size);
	}
	tide_cm_sock_send(sock, &msg);
}

static int attach(struct tide_conn *conn, struct tide_cm_sock *sock)
{
	struct tide_attachment attachment = {
		.socket = tide_cm_sock_take_socket(sock),
		.sink = &conn->sink,
		.epoch = (uint8_t) conn->link.epoch,
		.resumable = conn->link.resumable,
		.peer_received = sock->msg.received,
	};
	int ret = tide_path_attach(&sock->path, &conn->worker->iface, &attachment, &conn->channel);

	tide_epoch_book_traffic(conn);
	conn->transport = sock->path.transport;
	tide_peer_learn(conn->peer, sock->hello.addresses, sock->hello.address_count);
	tide_dial_succeeded(conn, sock);
	conn->accepted = NULL;
	return ret;
}

/* False if the link came up, but its path could not be attached. */
static bool act_on_sock(struct tide_conn *conn, unsigned actions, struct tide_cm_sock *sock,
			struct tide_link_change *change)
{
	if (actions & TIDE_LINK_START_EPOCH)
		tide_epoch_start(conn, sock->peer_window, &sock->msg, change);
	else if (actions & TIDE_LINK_ATTACH)
		conn->resumes++;
	if (actions & TIDE_LINK_SEND_OPEN)
		send_step(conn, sock, TIDE_CM_MSG_OPEN);
	if (actions & TIDE_LINK_SEND_CONFIRM)
		send_step(conn, sock, TIDE_CM_MSG_CONFIRM);
	if (actions & TIDE_LINK_SEND_ACCEPT) {
		conn->accepted = sock;
		send_step(conn, sock, TIDE_CM_MSG_ACCEPT);
	}
	if (actions & (TIDE_LINK_SEND_DEFER | TIDE_LINK_SEND_REFUSE))
		tide_cm_sock_turn_down(sock,
				       actions & TIDE_LINK_SEND_DEFER ? TIDE_CM_MSG_DEFER
								      : TIDE_CM_MSG_REFUSE,
				       NULL, 0);
	return !(actions & TIDE_LINK_ATTACH) || !attach(conn, sock);
}

/* Returns what act_on_call did, or true. */
static bool step(struct tide_conn *conn, const struct tide_link_event *event,
		 struct tide_cm_sock *sock, const char *why)
{
	enum tide_link_state before = conn->link.state;
	bool was_live = conn->link.live, attached = true;
	unsigned actions =
		tide_link_step(&conn->link, event, tide_progress_now(&conn->worker->progress));
	struct tide_link_change change = {0};

	if (actions & TIDE_LINK_GIVE_UP && event->type == TIDE_LINK_TICK &&
	    conn->link.cause == FI_EHOSTUNREACH && conn->ep->av &&
	    !tide_list_empty(&conn->dial.socks))
		conn->link.cause = FI_ETIMEDOUT; /* there was a route, and silence at its end */
	if (sock && (event->type == TIDE_LINK_ACCEPTED || event->type == TIDE_LINK_REFUSED)) {
		change.data_size = sock->msg.data_size;
		memcpy(change.data, sock->msg.data, change.data_size);
	}
	tide_conn_update(conn);
	if (actions & TIDE_LINK_HANG_UP)
		tide_dial_stop(conn);
	if (actions & TIDE_LINK_DETACH)
		detach(conn);
	if (actions & TIDE_LINK_END_EPOCH)
		tide_epoch_end(conn, actions & TIDE_LINK_KEEP_QUEUED, &change);
	else if (conn->link.state == TIDE_LINK_IDLE && before != TIDE_LINK_IDLE)
		tide_epoch_never_began(conn, actions & TIDE_LINK_GIVE_UP, &change);
	if (sock)
		attached = act_on_sock(conn, actions, sock, &change);
	if (actions & TIDE_LINK_DIAL)
		tide_dial_start(conn);
	if (actions & TIDE_LINK_PING && conn->open)
		conn->channel->ops->ping(conn->channel);
	if (actions & TIDE_LINK_HALF_CLOSE && attached)
		conn->channel->ops->shutdown(conn->channel);

	if (conn->link.state != before) {
		log_change(conn, why ? why : cause_text(conn, was_live));
		tide_conn_defer(conn);
	}
	index_by_incarnation(conn);
	tide_conn_update(conn);
	tide_conn_set_timer(conn);
	return attached;
}

static void step_on(struct tide_conn *conn, enum tide_link_event_type type, const char *why)
{
	step(conn, &(struct tide_link_event){.type = type}, NULL, why);
}

void tide_conn_step(struct tide_conn *conn, const struct tide_link_event *event,
		    struct tide_cm_sock *sock)
{
	/* A message may wait for a lost peer's return, but the memory that RMA names is gone. */
	if (event->type == TIDE_LINK_DIAL_FAILED && event->error == FI_ECONNREFUSED &&
	    conn->peer_lost && !conn->link.live)
		tide_op_fail_rma(conn, TIDE_UNREACHABLE | FI_ECONNREFUSED);
	if (!step(conn, event, sock, NULL))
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

/* A closing endpoint does not wait for a peer to start, and a connected one gets a prompt no. */
void tide_conn_want(struct tide_conn *conn)
{
	want(conn, !conn->ep->closing && conn->ep->av);
}

/* Acts on what the channel has noted. */
static void heed_channel(struct tide_conn *conn)
{
	struct tide_channel *channel = conn->channel;

	if (channel->transport != conn->transport) {
		tide_epoch_book_traffic(conn);
		conn->transport = channel->transport;
		conn->resumes++;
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
						.delivered = !channel->ops->undelivered(channel)};

		step(conn, &event, NULL, NULL);
	}
}

void tide_conn_reset(struct tide_conn *conn, const char *why)
{
	if (conn->channel)
		conn->channel->ops->drain(conn->channel);
	step_on(conn, TIDE_LINK_RESET, tide_close_heard_bye(&conn->link.close) ? NULL : why);
}

void tide_conn_drop_output(struct tide_conn *conn)
{
	if (conn->unfinished || !tide_list_empty(&conn->replies) ||
	    (conn->channel && conn->channel->ops->undelivered(conn->channel)))
		tide_alert("FI_TIDE_LINGER_MS (%" PRIu32
			   ") has passed: what %s has not taken is lost",
			   conn->worker->settings.linger_ms,
			   tide_addr_format(&conn->peer->name.addr).text);
	tide_op_fail_all(conn, FI_ECONNRESET, false);
}

static void tick(struct tide_timer *timer)
{
	struct tide_conn *conn = tide_container(timer, struct tide_conn, timer);
	struct tide_link_event event = {.type = TIDE_LINK_TICK};
	uint64_t now = tide_progress_now(&conn->worker->progress);

	if (now >= conn->parting.look_at) {
		conn->parting.look_at = TIDE_NEVER;
		if (conn->channel)
			conn->channel->ops->drain(conn->channel);
		tide_conn_defer(conn);
	}
	tide_conn_check_retirement(conn, now);
	if (now < tide_link_next_tick(&conn->link)) {
		tide_conn_set_timer(conn);
		return;
	}
	/* Nothing can be heard behind a stall, which is no fault of the peer's. */
	event.heard = conn->channel &&
		      (conn->channel->ops->heard(conn->channel) || conn->channel->stalled);
	tide_conn_step(conn, &event, NULL);
}

static bool is_needed(const struct tide_conn *conn)
{
	return !conn->secondary && !conn->ep->closing && tide_peer_in_av(conn->peer);
}

/* With no epoch, and no call of the peer's under way. */
static void seek_or_leave(struct tide_conn *conn)
{
	bool rejoin = conn->rejoin;

	conn->rejoin = false;
	if (!tide_list_empty(&conn->queued)) {
		tide_conn_want(conn);
	} else if (is_needed(conn)) {
		if (rejoin)
			want(conn, false);
	} else if (conn->link.state == TIDE_LINK_IDLE) {
		tide_conn_destroy(conn);
	} else if (conn->ep->closing || (conn->ep->av && !conn->link.offered)) {
		step_on(conn, TIDE_LINK_END, "no longer wanted");
	}
}

static void run(struct tide_task *task)
{
	struct tide_conn *conn = tide_container(task, struct tide_conn, sink.task);

	if (conn->channel)
		heed_channel(conn);
	if (conn->link.state == TIDE_LINK_IDLE || conn->link.state == TIDE_LINK_OPENING) {
		seek_or_leave(conn);
		return;
	}
	if (conn->open)
		tide_tx_pump(conn);
	if (conn->channel) {
		tide_conn_advance_parting(conn);
		tide_channel_flush(conn->channel);
	}
}

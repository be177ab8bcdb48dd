#include "proto/conn/close.h"

#include <inttypes.h>

#include "proto/conn/watch.h"
#include "proto/core/abort.h"
#include "proto/core/reach.h"
#include "util/log.h"

#define DRAIN_FIRST_MS 1
#define DRAIN_MAX_MS 128

static const struct tide_frame wire_frames[] = {
	[TIDE_CLOSE_RETIRE] = {.type = TIDE_FRAME_RETIRE},
	[TIDE_CLOSE_EVICT] = {.type = TIDE_FRAME_RETIRE, .flags = TIDE_FRAME_EVICT},
	[TIDE_CLOSE_READY] = {.type = TIDE_FRAME_READY},
	[TIDE_CLOSE_STAY] = {.type = TIDE_FRAME_STAY},
	[TIDE_CLOSE_AGREED_BYE] = {.type = TIDE_FRAME_BYE, .flags = TIDE_FRAME_AGREED},
	[TIDE_CLOSE_BYE] = {.type = TIDE_FRAME_BYE},
};

static enum tide_close_frame from_wire(const struct tide_frame *frame)
{
	switch (frame->type) {
	case TIDE_FRAME_RETIRE:
		return frame->flags & TIDE_FRAME_EVICT ? TIDE_CLOSE_EVICT : TIDE_CLOSE_RETIRE;
	case TIDE_FRAME_READY:
		return TIDE_CLOSE_READY;
	case TIDE_FRAME_STAY:
		return TIDE_CLOSE_STAY;
	default:
		assert(frame->type == TIDE_FRAME_BYE);
		return frame->flags & TIDE_FRAME_AGREED ? TIDE_CLOSE_AGREED_BYE : TIDE_CLOSE_BYE;
	}
}

/*
 * Feeds the link an event of the close. None of them ends the epoch, so this is safe while a frame
 * is being delivered.
 */
static void step_close(struct tide_conn *conn, enum tide_close_event_type type,
		       enum tide_close_frame frame)
{
	const struct tide_link_event event = {
		.type = TIDE_LINK_CLOSE,
		.close = {.type = type,
			  .frame = frame,
			  .linger_ms = conn->worker->settings.linger_ms},
	};
	unsigned actions =
		tide_link_step(&conn->link, &event, tide_progress_now(&conn->worker->progress));

	assert(!(actions & ~(unsigned) TIDE_LINK_HALF_CLOSE));
	if (actions & TIDE_LINK_HALF_CLOSE)
		conn->channel->ops->shutdown(conn->channel);
	tide_conn_update_gate(conn);
	tide_conn_set_timer(conn);
}

/*
 * Sets a timer to read the channel, with backoff, since the peer is waiting for our next frame and
 * the application may not drive progress for a long time.
 */
static void drain_again_later(struct tide_conn *conn)
{
	struct tide_conn_closing *closing = &conn->closing;

	if (closing->drain_at != TIDE_NEVER || !tide_close_is_under_way(&conn->link.close))
		return;
	closing->drain_backoff_ms = (uint32_t) tide_max(
		DRAIN_FIRST_MS, tide_min(2 * (uint64_t) closing->drain_backoff_ms, DRAIN_MAX_MS));
	closing->drain_at = tide_progress_now(&conn->worker->progress) + closing->drain_backoff_ms;
	tide_conn_set_timer(conn);
}

void tide_conn_on_close_frame(struct tide_conn *conn, const struct tide_frame *frame)
{
	step_close(conn, TIDE_CLOSE_RECEIVED, from_wire(frame));
	if (frame->type == TIDE_FRAME_BYE)
		tide_channel_stop(conn->channel);
	if (frame->type == TIDE_FRAME_STAY && frame->flags & TIDE_FRAME_CANNOT_DIAL &&
	    conn->reach == TIDE_REACH_BOTH)
		conn->reach = TIDE_REACH_OUTWARD;
	tide_conn_defer(conn);
	drain_again_later(conn);
}

void tide_conn_retire(struct tide_conn *conn)
{
	conn->epoch.end = TIDE_END_NONE; /* the next to be inserted at this address is a stranger */
	conn->closing.removed = true;
	conn->closing.requests_seen = conn->traffic.messages_in;
	step_close(conn, TIDE_CLOSE_PEER_REMOVED, TIDE_CLOSE_NO_FRAME);
}

void tide_conn_close(struct tide_conn *conn)
{
	conn->rx.queues = NULL; /* the fast path would not drop the input */
	step_close(conn, TIDE_CLOSE_EP_CLOSING, TIDE_CLOSE_NO_FRAME);
	tide_conn_defer(conn);
}

/*
 * Cancels a removal's close if the peer is in the AV again. fi_av_insert does not tell connections,
 * so each checks before it acts.
 */
static void notice_insertion(struct tide_conn *conn)
{
	if (conn->link.close.deadline != TIDE_NEVER && tide_peer_in_av(conn->peer))
		step_close(conn, TIDE_CLOSE_PEER_INSERTED, TIDE_CLOSE_NO_FRAME);
}

static bool linger_is_over(const struct tide_conn *conn, uint64_t now)
{
	const struct tide_link *link = &conn->link;

	return link->state != TIDE_LINK_IDLE && link->close.goal == TIDE_GOAL_RETIRE &&
	       now >= link->close.deadline;
}

void tide_conn_drop_output(struct tide_conn *conn)
{
	if (conn->tx.unfinished || !tide_list_empty(&conn->ctrl.queued) ||
	    (conn->channel && conn->channel->ops->undelivered(conn->channel)))
		tide_alert("FI_TIDE_LINGER_MS (%" PRIu32
			   ") has passed: what %s has not taken is lost",
			   conn->worker->settings.linger_ms,
			   tide_addr_format(&conn->peer->name.addr).text);
	tide_abort(conn, &(struct tide_abort){TIDE_ABORT_REQUESTS | TIDE_ABORT_INJECTS,
					      FI_ECONNRESET, .inject_error = TIDE_DROPPED});
}

/* At the end of a removal's linger: extends it if the peer is sending, or drops our output. */
static void check_linger(struct tide_conn *conn, uint64_t now)
{
	notice_insertion(conn);
	if (linger_is_over(conn, now) && conn->channel)
		conn->channel->ops->drain(conn->channel);
	/* The drain may have brought a STAY. */
	if (!linger_is_over(conn, now))
		return;
	if (conn->closing.requests_seen == conn->traffic.messages_in &&
	    tide_list_empty(&conn->rx.xfers)) {
		tide_conn_drop_output(conn);
		return;
	}
	conn->closing.requests_seen = conn->traffic.messages_in;
	step_close(conn, TIDE_CLOSE_PEER_ACTIVE, TIDE_CLOSE_NO_FRAME);
}

void tide_conn_close_tick(struct tide_conn *conn, uint64_t now)
{
	if (now >= conn->closing.drain_at) {
		conn->closing.drain_at = TIDE_NEVER;
		if (conn->channel)
			conn->channel->ops->drain(conn->channel);
		tide_conn_defer(conn);
	}
	check_linger(conn, now);
}

/*
 * Whether all our output has been sent. A provisional inject would be dropped with the epoch, so it
 * counts as unsent until its FIN. So does an access until it is done, since it may be lost.
 */
static bool output_is_out(struct tide_conn *conn)
{
	if (!tide_list_empty(&conn->tx.busy) || !tide_list_empty(&conn->tx.streaming) ||
	    !tide_list_empty(&conn->tx.accesses))
		return false;
	tide_list_each(struct tide_op, op, &conn->tx.unacked, member) {
		if (op->frame.flags & TIDE_FRAME_PROVISIONAL)
			return false;
	}
	return true;
}

/* Whether the end of the link could leave our sends with no way to the peer. */
static bool would_strand(const struct tide_conn *conn)
{
	return conn->role == TIDE_CONN_TWO_WAY && !tide_conn_can_dial(conn);
}

static struct tide_close_work work_of(struct tide_conn *conn)
{
	return (struct tide_close_work){
		.unsent = !output_is_out(conn),
		.unfinished = conn->tx.unfinished,
		.serving =
			!tide_list_empty(&conn->tx.streaming) || !tide_list_empty(&conn->rx.xfers),
		.stranded = would_strand(conn),
		.watched = tide_conn_is_watched(conn),
	};
}

static enum tide_close_frame frame_due(struct tide_conn *conn)
{
	enum tide_close_frame frame = tide_link_frame_due(&conn->link, work_of(conn));

	/* The probe may yet turn this STAY into READY. The drain's timer brings us back here. */
	if (frame == TIDE_CLOSE_STAY && conn->reach == TIDE_REACH_UNTESTED &&
	    tide_progress_now(&conn->worker->progress) < conn->closing.answer_by)
		return TIDE_CLOSE_NO_FRAME;
	return frame;
}

/* Returns false if queued control frames have to go first, or there is no room. */
static bool try_to_send(struct tide_conn *conn, enum tide_close_frame frame)
{
	struct tide_frame on_wire = wire_frames[frame];

	if (frame == TIDE_CLOSE_STAY && tide_conn_cannot_dial(conn))
		on_wire.flags = TIDE_FRAME_CANNOT_DIAL;
	if (!tide_list_empty(&conn->ctrl.queued) || !tide_conn_send(conn, &on_wire, NULL))
		return false;
	conn->closing.drain_backoff_ms = 0;
	step_close(conn, TIDE_CLOSE_SENT, frame);
	return true;
}

bool tide_conn_may_evict(struct tide_conn *conn)
{
	return conn->link.state == TIDE_LINK_LINKED && conn->channel &&
	       conn->reach != TIDE_REACH_OUTWARD &&
	       tide_close_may_evict(&conn->link.close, work_of(conn));
}

void tide_conn_evict(struct tide_conn *conn)
{
	assert(tide_conn_may_evict(conn));
	conn->closing.requests_sent = conn->traffic.messages_out;
	if (try_to_send(conn, TIDE_CLOSE_EVICT))
		tide_conn_defer(conn);
}

/* Withdraws an EVICT that a request has followed. The fast path does not tell of those. */
static void notice_use(struct tide_conn *conn)
{
	if (conn->link.close.eviction && conn->closing.requests_sent != conn->traffic.messages_out)
		step_close(conn, TIDE_CLOSE_LINK_USED, TIDE_CLOSE_NO_FRAME);
}

void tide_conn_advance_close(struct tide_conn *conn)
{
	enum tide_close_frame frame;

	notice_insertion(conn);
	if (!tide_close_is_under_way(&conn->link.close))
		return;
	notice_use(conn);
	/* A stream that still had output at its BYE has to be told again to half-close. */
	if (tide_close_said_bye(&conn->link.close))
		conn->channel->ops->shutdown(conn->channel);
	do
		frame = frame_due(conn);
	while (frame && try_to_send(conn, frame));
	if (frame)
		tide_conn_defer(conn);
	drain_again_later(conn);
}

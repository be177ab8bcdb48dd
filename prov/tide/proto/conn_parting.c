/*
 * The orderly end of an epoch. A closing endpoint just says BYE, once its output is out.
 *
 * After a removal the peer is alive and may be sending, so the remover asks first: RETIRE. If the
 * peer has nothing under way it answers READY, and holds its requests back until it hears BYE or
 * STAY. So no request ever crosses the BYE, and those held back open the next epoch.
 *
 * Whoever has said BYE shuts its side of the path down, and waits for the peer to hang up. Closing
 * any sooner could lose data, and would leave the peer sending to nobody.
 */
#include "proto/port.h"
#include "proto/reply.h"

#define LOOK_FIRST_MS 1
#define LOOK_MAX_MS 128

static bool is_idle(const struct tide_conn *conn)
{
	return !conn->unfinished && tide_list_empty(&conn->streaming) &&
	       tide_list_empty(&conn->inflows);
}

static void say(struct tide_conn *conn, enum tide_frame_type type, uint8_t flags)
{
	tide_reply(conn, &(struct tide_frame){.type = (uint8_t) type, .flags = flags});
}

static void say_bye(struct tide_conn *conn)
{
	if (!conn->open || !tide_list_empty(&conn->replies) ||
	    !tide_channel_reserve_last(conn->channel)) {
		tide_conn_defer(conn);
		return;
	}
	tide_conn_emit(conn,
		       (struct tide_frame){.type = TIDE_FRAME_BYE,
					   .flags = conn->parting.retired ? TIDE_FRAME_REPLY : 0});
	conn->parting.said_bye = true;
	conn->parting.look_in_ms = 0;
	tide_conn_update(conn);
	tide_conn_defer(conn);
}

static void on_ready(struct tide_conn *conn)
{
	conn->parting.asked = false;
	if (conn->port->closing)
		return;
	if (is_idle(conn) && !tide_peer_in_table(conn->peer)) {
		conn->parting.retired = true;
		say_bye(conn);
		conn->parting.retired = conn->parting.said_bye;
	}
	if (!conn->parting.said_bye) {
		say(conn, TIDE_FRAME_STAY, 0);
		conn->parting.wanted = true;
	}
}

void tide_conn_on_parting_frame(struct tide_conn *conn, const struct tide_frame *frame)
{
	struct tide_parting *parting = &conn->parting;

	if (frame->type == TIDE_FRAME_BYE) {
		parting->heard_bye = true;
		parting->retired |= parting->agreed && frame->flags & TIDE_FRAME_REPLY;
		tide_channel_stop(conn->channel);
	} else if (parting->said_bye) {
		return;
	} else if (tide_conn_withholds_credit(conn) && tide_reply_is_parting(conn)) {
		tide_channel_fail(conn->channel, "the peer asks to close, and reads no answer");
	} else if (frame->type == TIDE_FRAME_RETIRE) {
		parting->agreed = is_idle(conn);
		say(conn, parting->agreed ? TIDE_FRAME_READY : TIDE_FRAME_STAY, TIDE_FRAME_REPLY);
	} else if (frame->type == TIDE_FRAME_READY) {
		on_ready(conn);
	} else if (frame->flags & TIDE_FRAME_REPLY) {
		parting->asked = false;
		parting->deadline = TIDE_NEVER; /* it stays as any unknown sender would */
	} else {
		parting->agreed = false;
	}
	tide_conn_update(conn);
	tide_conn_defer(conn);
}

static void look_again_later(struct tide_conn *conn)
{
	struct tide_parting *parting = &conn->parting;

	if (parting->look_at != TIDE_NEVER)
		return;
	parting->look_in_ms = (uint32_t) tide_max(
		LOOK_FIRST_MS, tide_min(2 * (uint64_t) parting->look_in_ms, LOOK_MAX_MS));
	parting->look_at = tide_worker_now(&conn->engine->worker) + parting->look_in_ms;
	tide_conn_set_timer(conn);
}

void tide_conn_retire(struct tide_conn *conn)
{
	conn->parting.wanted = true;
	conn->parting.deadline =
		tide_worker_now(&conn->engine->worker) + conn->engine->settings.linger_ms;
	conn->parting.requests_seen = conn->traffic.messages_in;
	tide_conn_set_timer(conn);
}

/* A removed peer that goes on sending is an unknown sender like any other, and gets more time. */
void tide_conn_check_retirement(struct tide_conn *conn, uint64_t now)
{
	struct tide_parting *parting = &conn->parting;

	if (now < parting->deadline)
		return;
	parting->deadline = TIDE_NEVER;
	if (tide_peer_in_table(conn->peer) || conn->port->closing)
		return;
	if (conn->channel)
		conn->channel->ops->drain(conn->channel);
	if (parting->requests_seen == conn->traffic.messages_in &&
	    tide_list_empty(&conn->inflows)) {
		tide_conn_give_up(conn);
		return;
	}
	parting->deadline = now + tide_max(conn->engine->settings.linger_ms, 1);
	parting->requests_seen = conn->traffic.messages_in;
}

/* A provisional inject would be dropped with the epoch, so BYE waits for its answer. */
static bool output_is_out(struct tide_conn *conn)
{
	if (!tide_list_empty(&conn->queued) || !tide_list_empty(&conn->streaming))
		return false;
	tide_list_each(struct tide_op, op, &conn->waiting, member) {
		if (op->frame.flags & TIDE_FRAME_PROVISIONAL)
			return false;
	}
	return true;
}

void tide_conn_advance_parting(struct tide_conn *conn)
{
	struct tide_parting *parting = &conn->parting;

	if (conn->open && conn->port->closing) {
		if (output_is_out(conn))
			say_bye(conn);
		else
			look_again_later(conn);
	} else if (conn->open && parting->wanted && !parting->asked) {
		parting->wanted = !tide_peer_in_table(conn->peer);
		if (parting->wanted && is_idle(conn) && tide_reserve_admits_request(conn->engine)) {
			say(conn, TIDE_FRAME_RETIRE, 0);
			parting->wanted = false;
			parting->asked = true;
			parting->look_in_ms = 0;
		}
	}
	if (parting->said_bye)
		conn->channel->ops->shutdown(conn->channel);
	if (parting->wanted || parting->asked || parting->said_bye)
		look_again_later(conn);
}

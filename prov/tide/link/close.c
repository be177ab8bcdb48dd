#include "link/close.h"

#include <assert.h>

void tide_close_init(struct tide_close *close)
{
	*close = (struct tide_close){.deadline = TIDE_NEVER};
}

#ifndef NDEBUG
static bool is_consistent(const struct tide_close *close)
{
	bool asks = close->state == TIDE_CLOSE_ASKED || close->state == TIDE_CLOSE_OWES_BYE;

	if (asks && close->goal != (close->eviction ? TIDE_GOAL_KEEP : TIDE_GOAL_RETIRE))
		return false;
	if (close->state == TIDE_CLOSE_SAID_BYE && close->goal != TIDE_GOAL_CLOSE)
		return false;
	/* The linger also bounds the wait for the hang-up that follows an AGREED_BYE. */
	if (close->goal == TIDE_GOAL_KEEP && tide_close_is_agreed(close))
		return true;
	return (close->goal == TIDE_GOAL_RETIRE) == (close->deadline != TIDE_NEVER);
}
#endif

static enum tide_close_frame frame_of(const struct tide_close_event *event,
				      enum tide_close_event_type type)
{
	return event->type == type ? event->frame : TIDE_CLOSE_NO_FRAME;
}

static bool opens_exchange(enum tide_close_frame frame)
{
	return frame == TIDE_CLOSE_RETIRE || frame == TIDE_CLOSE_EVICT;
}

/* The state after a READY or STAY for our RETIRE, or after the peer's own RETIRE has crossed it. */
static enum tide_close_state after_asking(const struct tide_close *close,
					  enum tide_close_frame received)
{
	if (received == TIDE_CLOSE_READY)
		return close->state == TIDE_CLOSE_ASKED ? TIDE_CLOSE_OWES_BYE
							: TIDE_CLOSE_OWES_STAY;
	if (received == TIDE_CLOSE_STAY)
		return TIDE_CLOSE_OPEN;
	return opens_exchange(received) && close->yields ? TIDE_CLOSE_OWES_READY_OR_STAY
							 : close->state;
}

/* The close's state machine. An event that a state does not name leaves it as it is. */
static enum tide_close_state next_state(const struct tide_close *close,
					const struct tide_close_event *event)
{
	enum tide_close_frame sent = frame_of(event, TIDE_CLOSE_SENT);
	enum tide_close_frame received = frame_of(event, TIDE_CLOSE_RECEIVED);
	/* A second removal withdraws a RETIRE too, because an insertion came between the two. */
	bool withdraws = !sent && !received && event->type != TIDE_CLOSE_PEER_ACTIVE;

	if (tide_close_heard_bye(close))
		return close->state;
	if (received == TIDE_CLOSE_AGREED_BYE && close->state == TIDE_CLOSE_HELD)
		return TIDE_CLOSE_HEARD_AGREED_BYE;
	if (received == TIDE_CLOSE_AGREED_BYE || received == TIDE_CLOSE_BYE)
		return close->state == TIDE_CLOSE_SAID_AGREED_BYE ? TIDE_CLOSE_HEARD_AGREED_BYE
								  : TIDE_CLOSE_HEARD_BYE;
	if (sent == TIDE_CLOSE_BYE)
		return TIDE_CLOSE_SAID_BYE;

	switch (close->state) {
	case TIDE_CLOSE_OPEN:
		if (opens_exchange(sent))
			return TIDE_CLOSE_ASKED;
		return opens_exchange(received) ? TIDE_CLOSE_OWES_READY_OR_STAY : close->state;
	case TIDE_CLOSE_ASKED:
	case TIDE_CLOSE_WITHDRAWN:
		return withdraws ? TIDE_CLOSE_WITHDRAWN : after_asking(close, received);
	case TIDE_CLOSE_OWES_BYE:
		if (sent)
			return sent == TIDE_CLOSE_AGREED_BYE ? TIDE_CLOSE_SAID_AGREED_BYE
							     : TIDE_CLOSE_OPEN;
		return withdraws ? TIDE_CLOSE_OWES_STAY : close->state;
	case TIDE_CLOSE_OWES_STAY:
		return sent ? TIDE_CLOSE_OPEN : close->state;
	case TIDE_CLOSE_OWES_READY_OR_STAY:
		if (sent)
			return sent == TIDE_CLOSE_READY ? TIDE_CLOSE_HELD : TIDE_CLOSE_OPEN;
		return close->state;
	case TIDE_CLOSE_HELD:
		return received == TIDE_CLOSE_STAY ? TIDE_CLOSE_OPEN : close->state;
	case TIDE_CLOSE_SAID_AGREED_BYE:
	case TIDE_CLOSE_SAID_BYE:
	case TIDE_CLOSE_HEARD_AGREED_BYE:
	case TIDE_CLOSE_HEARD_BYE:
		break;
	}
	return close->state;
}

/* Sets the goal, unless it is TIDE_GOAL_CLOSE, which is final. */
static void set_goal(struct tide_close *close, enum tide_close_goal goal, uint64_t deadline)
{
	if (close->goal == TIDE_GOAL_CLOSE)
		return;
	close->goal = goal;
	close->deadline = deadline;
}

static void update_goal(struct tide_close *close, const struct tide_close_event *event,
			uint64_t now)
{
	switch (event->type) {
	case TIDE_CLOSE_PEER_REMOVED:
		set_goal(close, TIDE_GOAL_RETIRE, now + event->linger_ms);
		break;
	case TIDE_CLOSE_PEER_INSERTED:
		set_goal(close, TIDE_GOAL_KEEP, TIDE_NEVER);
		break;
	case TIDE_CLOSE_PEER_ACTIVE:
		if (close->goal == TIDE_GOAL_RETIRE)
			close->deadline = now + tide_max(event->linger_ms, 1);
		break;
	case TIDE_CLOSE_EP_CLOSING:
		set_goal(close, TIDE_GOAL_CLOSE, TIDE_NEVER);
		break;
	case TIDE_CLOSE_LINK_USED:
		break;
	case TIDE_CLOSE_SENT:
		if (event->frame == TIDE_CLOSE_AGREED_BYE)
			set_goal(close, TIDE_GOAL_KEEP, close->deadline);
		break;
	case TIDE_CLOSE_RECEIVED:
		/* The peer is still using the link, which stays as that of an unknown peer. */
		if (event->frame == TIDE_CLOSE_STAY && close->state == TIDE_CLOSE_ASKED)
			set_goal(close, TIDE_GOAL_KEEP, TIDE_NEVER);
		break;
	}
}

#ifndef NDEBUG
static bool may_send(const struct tide_close *close, enum tide_close_frame frame)
{
	const struct tide_close_work none = {0}, some = {true, true, true, true, true};

	if (frame == TIDE_CLOSE_EVICT)
		return tide_close_may_evict(close, none);
	return frame &&
	       (frame == tide_close_due(close, none) || frame == tide_close_due(close, some));
}
#endif

void tide_close_step(struct tide_close *close, const struct tide_close_event *event, uint64_t now)
{
	enum tide_close_state next = next_state(close, event);

	assert(event->type != TIDE_CLOSE_SENT || may_send(close, event->frame));
	assert(event->type != TIDE_CLOSE_RECEIVED || event->frame);
	update_goal(close, event, now);
	if (next != close->state && opens_exchange(event->frame))
		close->eviction = event->frame == TIDE_CLOSE_EVICT;
	else if (next == TIDE_CLOSE_OPEN || frame_of(event, TIDE_CLOSE_RECEIVED) == TIDE_CLOSE_BYE)
		close->eviction = false;
	close->state = next;
	assert(is_consistent(close));
}

static bool is_idle(struct tide_close_work work, bool eviction)
{
	if (eviction && (work.watched || work.stranded))
		return false;
	return !work.unsent && !work.unfinished && !work.serving;
}

bool tide_close_may_evict(const struct tide_close *close, struct tide_close_work work)
{
	return !tide_close_is_under_way(close) && is_idle(work, true);
}

enum tide_close_frame tide_close_due(const struct tide_close *close, struct tide_close_work work)
{
	bool idle = is_idle(work, close->eviction);

	if (close->goal == TIDE_GOAL_CLOSE && !work.unsent && tide_close_allows_frames(close))
		return TIDE_CLOSE_BYE;

	switch (close->state) {
	case TIDE_CLOSE_OPEN:
		/* RETIRE does not wait for the peer's transfers, which may outlast the linger. */
		if (close->goal == TIDE_GOAL_RETIRE && !work.unfinished)
			return TIDE_CLOSE_RETIRE;
		break;
	case TIDE_CLOSE_OWES_BYE:
		return idle ? TIDE_CLOSE_AGREED_BYE : TIDE_CLOSE_STAY;
	case TIDE_CLOSE_OWES_STAY:
		return TIDE_CLOSE_STAY;
	case TIDE_CLOSE_OWES_READY_OR_STAY:
		return idle && !work.stranded ? TIDE_CLOSE_READY : TIDE_CLOSE_STAY;
	case TIDE_CLOSE_ASKED:
	case TIDE_CLOSE_WITHDRAWN:
	case TIDE_CLOSE_HELD:
	case TIDE_CLOSE_SAID_AGREED_BYE:
	case TIDE_CLOSE_SAID_BYE:
	case TIDE_CLOSE_HEARD_AGREED_BYE:
	case TIDE_CLOSE_HEARD_BYE:
		break;
	}
	return TIDE_CLOSE_NO_FRAME;
}

void tide_close_start_over(struct tide_close *close, bool requests_remain)
{
	close->state = TIDE_CLOSE_OPEN;
	close->yields = close->eviction = false;
	if (close->goal != TIDE_GOAL_RETIRE || !requests_remain)
		set_goal(close, TIDE_GOAL_KEEP, TIDE_NEVER);
	assert(is_consistent(close));
}

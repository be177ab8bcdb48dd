#include "proto/cm/bound.h"

#include "proto/cm/dial.h"
#include "proto/conn/close.h"
#include "util/log.h"
#include "util/process.h"

/* However short descriptors are, an endpoint may keep this many links, and try for one more. */
#define LINKS_MIN 4

/* The ceiling leaves the application a sixteenth of the descriptors, and at least this many. */
#define SPARE_MIN 6

/* Evictions start three sixteenths below it, and at least this many. */
#define MARGIN_MIN 4

#define EVICTIONS_AT_ONCE 32

/* An EVICT with no answer counts as an eviction for this long. Then another link is asked. */
#define PATIENCE_MS 3000
#define PATIENCE_WHEN_FULL_MS 50

/* A link whose peer has said STAY is left alone for a time that doubles. */
#define ASK_AGAIN_FIRST_MS 4U
#define ASK_AGAIN_DOUBLINGS 10

#define PAUSE_MAX_MS 1000

/* At the ceiling, a client has this part of the connect timeout to say hello (rule L9). */
#define HELLO_PARTS 64

/* An endpoint with this part of the descriptors keeps checking whether others need them. */
#define LARGE_PARTS 32

/* The process's endpoints that have links, which share its descriptors. */
static atomic_size_t linked_endpoints;

/* All in descriptors of the whole process. */
struct room {
	size_t available;
	size_t target;
	size_t ceiling;
	size_t settled; /* what tide holds for links, if the endpoint's dials succeed */
	size_t peak;	/* what it holds if each of the endpoint's handshakes takes one more */
};

static size_t less(size_t a, size_t b)
{
	return a - tide_min(a, b);
}

static struct room measure(const struct tide_ep *ep)
{
	const struct tide_fd_usage usage = tide_fd_usage();
	size_t dials = ep->cm->bound.counts[TIDE_PLACE_DIALLING];
	size_t socks = ep->cm->listener.sock_count;
	size_t ceiling = less(usage.available, tide_max(usage.available / 16, SPARE_MIN));

	return (struct room){
		.available = usage.available,
		.target = less(ceiling, tide_max(usage.available / 16 * 3, MARGIN_MIN)),
		.ceiling = ceiling,
		/* Accepted sockets may be strays, for which no link is closed. */
		.settled = usage.held + dials - socks,
		.peak = usage.held + dials + socks,
	};
}

static uint64_t now_of(const struct tide_ep *ep)
{
	return tide_progress_now(&ep->worker->progress);
}

static uint32_t connect_timeout(const struct tide_ep *ep)
{
	return ep->cm->identity.link.connect_timeout_ms;
}

/* Returns `has_room`, and tells the user if there has been none for long. */
static bool note_room(struct tide_ep *ep, bool has_room)
{
	struct tide_bound *bound = &ep->cm->bound;

	bound->full_since = has_room ? TIDE_NEVER : tide_min(bound->full_since, now_of(ep));
	if (!has_room && now_of(ep) - bound->full_since > connect_timeout(ep) / 2)
		tide_alert_once(
			&tide_fd_lack_alerted,
			"cannot open a link for now: descriptors are short, and none of %zu links "
			"can be closed (see ulimit -n)",
			bound->counts[TIDE_PLACE_LINKED]);
	return has_room;
}

static bool admits_dial(struct tide_ep *ep)
{
	const size_t *counts = ep->cm->bound.counts;
	struct room room;

	if (counts[TIDE_PLACE_LINKED] + counts[TIDE_PLACE_DIALLING] <= LINKS_MIN)
		return true;
	room = measure(ep);
	return note_room(ep, room.peak < room.target || (room.peak < room.ceiling &&
							 4 * counts[TIDE_PLACE_DIALLING] <=
								 room.ceiling - room.target));
}

static bool admits_socket(const struct tide_ep *ep)
{
	struct room room;

	if (ep->cm->bound.counts[TIDE_PLACE_LINKED] + ep->cm->listener.sock_count <= LINKS_MIN)
		return true;
	room = measure(ep);
	return room.peak < room.ceiling;
}

static void tend_soon(struct tide_ep *ep)
{
	tide_progress_defer(&ep->worker->progress, &ep->cm->bound.task);
}

static bool has_room(struct tide_listener *listener)
{
	struct tide_ep *ep = tide_container(listener, struct tide_cm_ep, listener)->ep;

	if (admits_socket(ep))
		return note_room(ep, true);
	tend_soon(ep);
	return false;
}

static void move(struct tide_conn *conn, enum tide_place place)
{
	struct tide_bound *bound = &conn->ep->cm->bound;
	struct tide_bound_conn *self = &conn->cm->bound;

	if (place == self->place)
		return;
	if (self->place) {
		tide_list_unlink(&self->member);
		if (!--bound->counts[self->place] && self->place == TIDE_PLACE_LINKED)
			linked_endpoints--;
	}
	*self = (struct tide_bound_conn){.place = place, .since = now_of(conn->ep)};
	if (place) {
		tide_list_append(&bound->conns[place], &self->member);
		if (!bound->counts[place]++ && place == TIDE_PLACE_LINKED)
			linked_endpoints++;
	}
	tide_conn_note_use(conn);
	bound->pause_ms = 0;
	tend_soon(conn->ep);
}

static enum tide_place place_of(const struct tide_conn *conn)
{
	if (conn->link.epoch)
		return TIDE_PLACE_LINKED;
	return tide_list_empty(&conn->cm->dial.socks) ? TIDE_PLACE_NONE : TIDE_PLACE_DIALLING;
}

static bool has_to_wait(struct tide_conn *conn, unsigned actions)
{
	/* A resume only replaces a socket, and has a deadline that the peer shares. */
	if (conn->link.state != TIDE_LINK_OPENING)
		return false;
	if (!(actions & TIDE_LINK_DIAL))
		return conn->cm->bound.place == TIDE_PLACE_WAITING;
	return conn->ep->cm->bound.counts[TIDE_PLACE_WAITING] || !admits_dial(conn->ep);
}

void tide_bound_stepped(struct tide_conn *conn, unsigned actions)
{
	bool waits = has_to_wait(conn, actions);

	if (actions & TIDE_LINK_DIAL && !waits)
		tide_dial_start(conn);
	if (conn->ep->av)
		move(conn, waits ? TIDE_PLACE_WAITING : place_of(conn));
}

/*
 * A peer that has not been dialled yet has not failed to answer, so the wait for room counts
 * against no timeout. Once no dial gets under way any more it does, so that no send hangs.
 */
static void put_off_timeouts(struct tide_ep *ep)
{
	struct tide_bound *bound = &ep->cm->bound;
	uint64_t now = now_of(ep);

	if (now - bound->put_off_at < connect_timeout(ep) / 4)
		return;
	bound->put_off_at = now;
	tide_list_each(struct tide_cm_conn, cm, &bound->conns[TIDE_PLACE_WAITING], bound.member) {
		const struct tide_link_event event = {.type = TIDE_LINK_WAITED,
						      .waited_ms = now - cm->bound.since};

		cm->bound.since = now;
		tide_conn_step(&cm->conn, &event, NULL);
	}
}

static void start_dials(struct tide_ep *ep)
{
	struct tide_bound *bound = &ep->cm->bound;

	tide_list_each(struct tide_cm_conn, cm, &bound->conns[TIDE_PLACE_WAITING], bound.member) {
		if (!admits_dial(ep))
			break;
		tide_dial_start(&cm->conn);
		move(&cm->conn, place_of(&cm->conn));
	}
	if (bound->counts[TIDE_PLACE_DIALLING])
		put_off_timeouts(ep);
}

/* How many links are too many. Those of other endpoints go first if they have more. */
static size_t count_excess(const struct tide_ep *ep, const struct room *room)
{
	size_t links = ep->cm->bound.counts[TIDE_PLACE_LINKED];
	size_t most = ep->worker->settings.links_max;
	size_t share = room->target / tide_max(linked_endpoints, 1) / 2;
	size_t kept = room->peak < room->ceiling ? tide_max(share, LINKS_MIN) : LINKS_MIN;

	return tide_max(most ? less(links, most) : 0,
			tide_min(less(room->settled, room->target), less(links, kept)));
}

/* The links to evict, the least recently used first. */
struct choice {
	struct tide_conn *conns[EVICTIONS_AT_ONCE];
	size_t count;
};

static void consider(struct choice *choice, struct tide_conn *conn)
{
	size_t i = choice->count;

	if (i == EVICTIONS_AT_ONCE && choice->conns[i - 1]->used_at < conn->used_at)
		return;
	if (!tide_conn_may_evict(conn))
		return;
	if (i == EVICTIONS_AT_ONCE)
		i--;
	else
		choice->count++;
	for (; i && choice->conns[i - 1]->used_at > conn->used_at; i--)
		choice->conns[i] = choice->conns[i - 1];
	choice->conns[i] = conn;
}

static bool may_ask(const struct tide_bound_conn *self, uint64_t now)
{
	return !self->asks ||
	       now - self->since >= ASK_AGAIN_FIRST_MS << tide_min(self->asks, ASK_AGAIN_DOUBLINGS);
}

static void evict(struct tide_ep *ep, size_t excess, uint64_t patience_ms)
{
	struct tide_bound *bound = &ep->cm->bound;
	struct choice choice = {.count = 0};
	uint64_t now = now_of(ep);

	bound->crowded = true;
	tide_list_each(struct tide_cm_conn, cm, &bound->conns[TIDE_PLACE_LINKED], bound.member) {
		if (cm->conn.link.close.eviction)
			excess = less(excess, now - cm->bound.since < patience_ms);
		else if (may_ask(&cm->bound, now))
			consider(&choice, &cm->conn);
	}
	for (size_t i = 0; i < tide_min(excess, choice.count); i++) {
		struct tide_conn *conn = choice.conns[i];

		conn->cm->bound.asks++;
		conn->cm->bound.since = now;
		tide_conn_evict(conn);
	}
	if (choice.count == EVICTIONS_AT_ONCE && excess > choice.count)
		tend_soon(ep);
}

/* Neither a STAY nor another endpoint's descriptors are reported here, so a timer looks again. */
static void set_timer(struct tide_ep *ep, bool unsettled, const struct room *room)
{
	struct tide_bound *bound = &ep->cm->bound;
	uint64_t when = TIDE_NEVER;

	if (unsettled) {
		bound->pause_ms =
			(uint32_t) tide_min(2 * (uint64_t) bound->pause_ms + 2,
					    tide_min(PAUSE_MAX_MS, connect_timeout(ep) / 4));
		when = now_of(ep) + tide_max(bound->pause_ms, 1);
	} else if (bound->counts[TIDE_PLACE_LINKED] >
		   tide_max(room->available / LARGE_PARTS, LINKS_MIN)) {
		when = now_of(ep) + PAUSE_MAX_MS;
	}
	if (when < bound->timer.when)
		tide_progress_set_timer(&ep->worker->progress, &bound->timer, when);
}

static void tend(struct tide_task *task)
{
	struct tide_ep *ep = tide_container(task, struct tide_cm_ep, bound.task)->ep;
	struct room room;
	size_t excess;

	assert(tide_worker_held(ep->worker));
	if (!admits_socket(ep))
		tide_listener_drop_silent(&ep->cm->listener, connect_timeout(ep) / HELLO_PARTS);
	start_dials(ep);
	if (ep->cm->listener.full && note_room(ep, admits_socket(ep)))
		tide_listener_wake(&ep->cm->listener);
	room = measure(ep);
	excess = ep->closing ? 0 : count_excess(ep, &room);
	if (excess)
		evict(ep, excess, room.peak < room.ceiling ? PATIENCE_MS : PATIENCE_WHEN_FULL_MS);
	set_timer(ep, excess || ep->cm->listener.full || ep->cm->bound.counts[TIDE_PLACE_WAITING],
		  &room);
}

static void time_is_up(struct tide_timer *timer)
{
	tend(&tide_container(timer, struct tide_bound, timer)->task);
}

void tide_bound_init(struct tide_cm_ep *cm)
{
	struct tide_bound *bound = &cm->bound;

	cm->listener.has_room = has_room;
	*bound = (struct tide_bound){.full_since = TIDE_NEVER};
	for (size_t i = 0; i < TIDE_PLACES; i++)
		tide_list_init(&bound->conns[i]);
	tide_task_init(&bound->task, tend);
	tide_timer_init(&bound->timer, time_is_up);
}

void tide_bound_destroy(struct tide_ep *ep)
{
	struct tide_bound *bound = &ep->cm->bound;

	assert(!bound->counts[TIDE_PLACE_WAITING] && !bound->counts[TIDE_PLACE_DIALLING] &&
	       !bound->counts[TIDE_PLACE_LINKED]);
	tide_list_remove(&bound->task.member);
	tide_progress_set_timer(&ep->worker->progress, &bound->timer, TIDE_NEVER);
}

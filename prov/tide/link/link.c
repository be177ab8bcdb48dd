#include "link/link.h"

#include <assert.h>

#include "compat/ofi.h"

#define BACKOFF_FIRST_MS 1
#define BACKOFF_MAX_MS 128

/* How long a peer must insist on a new epoch, with the old one silent, to be believed. */
#define DOUBT_MS 500

/*
 * Input gets no time stamp. It is checked this many times per timeout, so silence is noticed up to
 * one check late.
 */
#define CHECKS_PER_TIMEOUT 4

void tide_link_init(struct tide_link *link, const struct tide_link_config *config)
{
	*link = (struct tide_link){
		.config = config,
		.deadline = TIDE_NEVER,
		.redial_at = TIDE_NEVER,
		.doubted_at = TIDE_NEVER,
	};
	tide_close_init(&link->close);
}

static bool dialling(const struct tide_link *link)
{
	return link->state == TIDE_LINK_OPENING || link->state == TIDE_LINK_RESUMING;
}

static bool attached(const struct tide_link *link)
{
	return link->state == TIDE_LINK_LINKED || link->state == TIDE_LINK_SILENT;
}

static uint64_t resume_timeout(const struct tide_link_config *config)
{
	return config->timeout_ms ? tide_min(config->timeout_ms, config->connect_timeout_ms)
				  : config->connect_timeout_ms;
}

static uint64_t silence_deadline(const struct tide_link *link, uint64_t now)
{
	return link->config->timeout_ms ? now + link->config->timeout_ms : TIDE_NEVER;
}

/* Lets go of whatever sockets the present state has. */
static unsigned leave(struct tide_link *link)
{
	link->offered = false;
	link->redial_at = TIDE_NEVER;
	if (link->state == TIDE_LINK_IDLE)
		return 0;
	return dialling(link) ? TIDE_LINK_HANG_UP : TIDE_LINK_DETACH;
}

/*
 * Takes the link to TIDE_LINK_IDLE. `outcome` is the actions that say what becomes of its requests.
 */
static unsigned finish(struct tide_link *link, int cause, unsigned outcome)
{
	unsigned actions = leave(link) | outcome;
	struct tide_close close = link->close;

	tide_close_start_over(&close, !outcome || outcome & TIDE_LINK_KEEP_QUEUED);
	tide_link_init(link, link->config);
	link->close = close;
	link->cause = cause;
	return actions;
}

static unsigned to_idle(struct tide_link *link, int cause)
{
	/*
	 * A peer that has taken our AGREED_BYE refuses a resume, and nothing is lost if it has not.
	 */
	if (tide_close_is_agreed(&link->close))
		return finish(link, 0, TIDE_LINK_END_EPOCH | TIDE_LINK_KEEP_QUEUED);
	if (link->live)
		return finish(link, tide_close_heard_bye(&link->close) ? 0 : cause,
			      TIDE_LINK_END_EPOCH);
	/*
	 * An epoch that never started here needs no END_EPOCH, since nothing was sent or received
	 * in it.
	 */
	return finish(link, cause, link->state == TIDE_LINK_OPENING ? TIDE_LINK_GIVE_UP : 0);
}

static unsigned to_dialling(struct tide_link *link, enum tide_link_state state, int cause,
			    uint64_t deadline)
{
	unsigned actions = leave(link);

	link->state = state;
	link->cause = cause;
	link->deadline = deadline;
	link->backoff_ms = BACKOFF_FIRST_MS;
	link->doubted_at = TIDE_NEVER;
	return actions | TIDE_LINK_DIAL;
}

static unsigned ping(const struct tide_link *link)
{
	return attached(link) && tide_close_allows_frames(&link->close) ? TIDE_LINK_PING : 0;
}

/*
 * How much later than we the peer may notice that the path has gone, which it may do only by its
 * own timeout. A side that cannot dial has to wait for that.
 */
static uint64_t peers_delay(const struct tide_link *link, int cause)
{
	uint64_t needed =
		link->peer_timeout_ms + (uint64_t) link->peer_timeout_ms / CHECKS_PER_TIMEOUT;
	uint64_t passed = cause == FI_ETIMEDOUT ? link->config->timeout_ms : 0;

	return needed - tide_min(needed, passed);
}

static unsigned lose_path(struct tide_link *link, int cause, bool one_way, uint64_t now)
{
	uint64_t delay = one_way ? peers_delay(link, cause) : 0;

	if (!link->resumable || tide_close_heard_bye(&link->close))
		return to_idle(link, cause);
	return to_dialling(link, TIDE_LINK_RESUMING, cause,
			   now + delay + resume_timeout(link->config));
}

static unsigned to_linked(struct tide_link *link, uint64_t now)
{
	unsigned actions = link->live ? 0 : TIDE_LINK_START_EPOCH;

	link->state = TIDE_LINK_LINKED;
	link->live = true;
	link->offered = false;
	link->cause = 0;
	link->deadline = silence_deadline(link, now);
	link->redial_at = TIDE_NEVER;
	link->doubted_at = TIDE_NEVER;
	link->ping_at = now + link->ping_ms;
	link->ticked_at = now;
	if (tide_close_said_bye(&link->close))
		actions |= TIDE_LINK_HALF_CLOSE;
	return actions | TIDE_LINK_ATTACH;
}

/* The two ends' settings may differ: each pings often enough for the other's timeout. */
static void agree_terms(struct tide_link *link, const struct tide_link_event *event)
{
	uint64_t ping_ms = link->config->ping_ms;

	if (event->peer_timeout_ms)
		ping_ms = tide_min(ping_ms, event->peer_timeout_ms / 2);
	link->ping_ms = (uint32_t) tide_max(ping_ms, 1);
	link->peer_timeout_ms = event->peer_timeout_ms;
	link->peer_closed = false;
	link->resumable = event->resumable;
}

static unsigned on_want(struct tide_link *link, bool patient, uint64_t now)
{
	uint64_t deadline = now + link->config->connect_timeout_ms;

	if (link->state == TIDE_LINK_IDLE) {
		link->patient = patient;
		return to_dialling(link, TIDE_LINK_OPENING, FI_EHOSTUNREACH, deadline);
	}
	if (link->state == TIDE_LINK_OPENING && patient != link->patient) {
		link->patient = patient;
		if (patient)
			link->deadline = deadline;
	}
	return 0;
}

static unsigned on_refused(struct tide_link *link)
{
	if (link->state == TIDE_LINK_OPENING)
		return to_idle(link, FI_ECONNREFUSED);
	return link->state == TIDE_LINK_RESUMING ? to_idle(link, link->cause) : 0;
}

static unsigned on_hello(struct tide_link *link, uint64_t incarnation)
{
	if (!dialling(link) || link->offered)
		return 0;
	if (link->state == TIDE_LINK_RESUMING && incarnation != link->peer_incarnation)
		return on_refused(link);
	link->peer_incarnation = incarnation;
	link->offered = true;
	return TIDE_LINK_SEND_OPEN;
}

static unsigned on_dial_failed(struct tide_link *link, int error, uint64_t now)
{
	bool opening = link->state == TIDE_LINK_OPENING;

	if (!dialling(link))
		return 0;
	if (error == FI_ECONNREFUSED && !(opening && link->patient))
		return on_refused(link);
	if (opening) {
		link->peer_incarnation = 0;
		if (error != FI_EAGAIN)
			link->cause = error;
		if (error == TIDE_FI_EFIREWALLADDR || (error == FI_EHOSTUNREACH && !link->patient))
			return to_idle(link, error);
	}
	link->offered = false;
	link->redial_at = now + link->backoff_ms;
	link->backoff_ms = (uint32_t) tide_min(2 * (uint64_t) link->backoff_ms, BACKOFF_MAX_MS);
	return TIDE_LINK_HANG_UP;
}

static unsigned on_accepted(struct tide_link *link, const struct tide_link_event *event,
			    uint64_t now)
{
	if (!link->offered)
		return 0;
	if (!event->epoch || (link->epoch && event->epoch != link->epoch))
		return on_refused(link);
	link->epoch = event->epoch;
	agree_terms(link, event);
	return TIDE_LINK_SEND_CONFIRM | to_linked(link, now);
}

static unsigned accept_open(struct tide_link *link, const struct tide_link_event *event,
			    uint64_t now)
{
	unsigned actions;

	/* Crossed opens: both ends keep the socket that the greater incarnation dialled. */
	if (link->offered && link->config->incarnation > event->incarnation)
		return TIDE_LINK_SEND_DEFER;

	actions = leave(link);
	if (!event->epoch) {
		link->epoch = event->new_epoch;
		link->close.yields = true;
		link->peer_incarnation = event->incarnation;
		link->deadline = now + link->config->connect_timeout_ms;
	} else if (attached(link)) {
		link->deadline = now + resume_timeout(link->config);
	}
	if (!event->epoch || !link->cause)
		link->cause = FI_ECONNRESET;
	link->state = TIDE_LINK_ACCEPTING;
	agree_terms(link, event);
	return actions | TIDE_LINK_SEND_ACCEPT;
}

/*
 * The peer asks for a new epoch while this one is live. The open may be stale or an impostor's, so
 * it proves nothing; but if it is right, the path is dead and the peer will refuse a resume.
 */
static unsigned doubt(struct tide_link *link, uint64_t now)
{
	if (!link->resumable)
		return TIDE_LINK_SEND_DEFER;
	if (link->doubted_at == TIDE_NEVER) {
		link->doubted_at = now;
		return TIDE_LINK_SEND_DEFER | ping(link);
	}
	if (now - link->doubted_at < DOUBT_MS)
		return TIDE_LINK_SEND_DEFER;
	if (link->state == TIDE_LINK_RESUMING)
		return TIDE_LINK_SEND_DEFER | to_idle(link, link->cause);
	return TIDE_LINK_SEND_DEFER | lose_path(link, FI_ECONNRESET, false, now);
}

static unsigned on_open(struct tide_link *link, const struct tide_link_event *event, uint64_t now)
{
	if (!event->epoch)
		return link->epoch ? doubt(link, now) : accept_open(link, event, now);
	if (event->epoch != link->epoch || event->incarnation != link->peer_incarnation ||
	    !link->resumable || !event->resumable)
		return TIDE_LINK_SEND_REFUSE;
	return accept_open(link, event, now);
}

static unsigned tick_attached(struct tide_link *link, const struct tide_link_event *event,
			      uint64_t now)
{
	link->ticked_at = now;
	if (event->heard) {
		link->state = TIDE_LINK_LINKED;
		link->cause = 0;
		link->deadline = silence_deadline(link, now);
		link->doubted_at = TIDE_NEVER;
	} else if (now >= link->deadline) {
		if (link->state == TIDE_LINK_SILENT)
			return to_idle(link, FI_ETIMEDOUT);
		if (link->resumable)
			return lose_path(link, FI_ETIMEDOUT, event->one_way, now);
		link->state = TIDE_LINK_SILENT;
		link->cause = FI_ETIMEDOUT;
		link->deadline = now + resume_timeout(link->config);
	}
	if (now < link->ping_at)
		return 0;
	link->ping_at = now + link->ping_ms;
	return ping(link);
}

/*
 * A removal's linger has passed, so the epoch ends. Output that the peer has not taken is lost,
 * unless the end was agreed and only the hang-up is missing.
 */
static unsigned end_linger(struct tide_link *link)
{
	/* Sending AGREED_BYE sets this goal, but leaves the deadline running. */
	if (link->close.goal == TIDE_GOAL_KEEP)
		return to_idle(link, FI_ETIMEDOUT);
	return finish(link, tide_close_heard_bye(&link->close) ? 0 : FI_ETIMEDOUT,
		      link->live ? TIDE_LINK_END_EPOCH : TIDE_LINK_GIVE_UP);
}

/*
 * The error for a connect timeout. A dial that is still under way has a route, but a silent peer.
 */
static int timeout_cause(const struct tide_link *link)
{
	bool silent =
		link->patient && link->cause == FI_EHOSTUNREACH && link->redial_at == TIDE_NEVER;

	return link->state != TIDE_LINK_OPENING || silent ? FI_ETIMEDOUT : link->cause;
}

static unsigned on_tick(struct tide_link *link, const struct tide_link_event *event, uint64_t now)
{
	if (link->state != TIDE_LINK_IDLE && now >= link->close.deadline)
		return end_linger(link);
	if (attached(link))
		return tick_attached(link, event, now);
	if (now >= link->deadline)
		return to_idle(link, timeout_cause(link));
	if (now < link->redial_at)
		return 0;
	link->redial_at = TIDE_NEVER;
	return TIDE_LINK_DIAL;
}

static unsigned on_broken(struct tide_link *link, const struct tide_link_event *event, uint64_t now)
{
	if (attached(link) && tide_close_said_bye(&link->close) && event->delivered)
		return to_idle(link, 0);
	if (attached(link)) {
		link->peer_closed = event->peer_closed;
		return lose_path(link, FI_ECONNRESET, event->one_way, now);
	}
	if (link->state != TIDE_LINK_ACCEPTING)
		return 0;
	if (!link->resumable)
		return to_idle(link, link->cause);
	/* Only the confirmation may have been lost, with the peer already sending. */
	return to_dialling(link, TIDE_LINK_RESUMING, link->cause, link->deadline);
}

static unsigned on_close(struct tide_link *link, const struct tide_close_event *event, uint64_t now)
{
	bool sent = event->type == TIDE_CLOSE_SENT;

	assert(!sent || attached(link));
	/*
	 * The last frames on a path are read as it is detached, which may be after the epoch's end.
	 */
	if (event->type == TIDE_CLOSE_RECEIVED && !link->live)
		return 0;
	tide_close_step(&link->close, event, now);
	return sent && tide_close_said_bye(&link->close) ? TIDE_LINK_HALF_CLOSE : 0;
}

/* Resets the epoch, unless the peer has already ended it with BYE. */
static unsigned on_reset(struct tide_link *link)
{
	if (link->live && !tide_close_heard_bye(&link->close))
		return finish(link, FI_ECONNRESET, TIDE_LINK_END_EPOCH);
	return to_idle(link, FI_ECONNRESET);
}

static unsigned dispatch(struct tide_link *link, const struct tide_link_event *event, uint64_t now)
{
	switch (event->type) {
	case TIDE_LINK_WANT:
		return on_want(link, event->patient, now);
	case TIDE_LINK_WAITED:
		assert(link->state == TIDE_LINK_OPENING);
		link->deadline += event->waited_ms;
		return 0;
	case TIDE_LINK_GOT_HELLO:
		return on_hello(link, event->incarnation);
	case TIDE_LINK_DIAL_FAILED:
		return on_dial_failed(link, event->error, now);
	case TIDE_LINK_REFUSED:
		return on_refused(link);
	case TIDE_LINK_ACCEPTED:
		return on_accepted(link, event, now);
	case TIDE_LINK_OPEN:
		return on_open(link, event, now);
	case TIDE_LINK_CONFIRMED:
		return link->state == TIDE_LINK_ACCEPTING ? to_linked(link, now) : 0;
	case TIDE_LINK_BROKEN:
		return on_broken(link, event, now);
	case TIDE_LINK_TICK:
		return on_tick(link, event, now);
	case TIDE_LINK_CLOSE:
		return on_close(link, &event->close, now);
	case TIDE_LINK_END:
		return to_idle(link, 0);
	case TIDE_LINK_RESET:
		return on_reset(link);
	}
	return 0;
}

#ifndef NDEBUG
static bool is_consistent(const struct tide_link *link)
{
	bool has_epoch = link->state != TIDE_LINK_IDLE && link->state != TIDE_LINK_OPENING;

	if (link->live ? !has_epoch : attached(link) || link->close.state != TIDE_CLOSE_OPEN)
		return false;
	return has_epoch == (link->epoch != 0) && (!link->offered || dialling(link));
}
#endif

unsigned tide_link_step(struct tide_link *link, const struct tide_link_event *event, uint64_t now)
{
	unsigned actions = dispatch(link, event, now);

	assert(is_consistent(link));
	return actions;
}

enum tide_close_frame tide_link_frame_due(const struct tide_link *link, struct tide_close_work work)
{
	return attached(link) ? tide_close_due(&link->close, work) : TIDE_CLOSE_NO_FRAME;
}

uint64_t tide_link_next_tick(const struct tide_link *link)
{
	uint32_t timeout_ms = link->config->timeout_ms;
	uint64_t next = tide_min(link->deadline, link->close.deadline);

	if (link->state == TIDE_LINK_IDLE)
		return TIDE_NEVER;
	if (!attached(link))
		return tide_min(next, link->redial_at);
	if (timeout_ms)
		next = tide_min(next, link->ticked_at + 1 + timeout_ms / CHECKS_PER_TIMEOUT);
	return tide_min(next, link->ping_at);
}

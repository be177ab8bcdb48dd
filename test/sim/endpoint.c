#include "sim/endpoint.h"

#include <rdma/fi_errno.h>

#include "sim/close.h"
#include "sim/network.h"
#include "sim/stream.h"

/* The defaults, against a side that would time out on pings at the default rate. */
static const struct tide_link_config configs[SIDES] = {
	{.ping_ms = 30000, .timeout_ms = 60000, .connect_timeout_ms = 30000},
	{.ping_ms = 40000, .timeout_ms = 25000, .connect_timeout_ms = 10000},
};

/* A resume has this long before opens for a new epoch, which may be stale, can end it. */
#define GRACE_MS 500

/* An event, and for one from the network, where it came from. */
struct stimulus {
	struct tide_link_event event;
	struct sockpair *sockpair;
	uint8_t wanted; /* ACCEPTED, CONFIRMED: where the replay starts */
};

void endpoint_init(struct world *world, unsigned side, uint64_t incarnation)
{
	struct endpoint *self = &world->endpoints[side];

	*self = (struct endpoint){.config = configs[side],
				  .detached_at = TIDE_NEVER,
				  .removed_at = TIDE_NEVER,
				  .in_av = true};
	self->config.incarnation = incarnation;
	tide_link_init(&self->link, &self->config);
}

static uint64_t epoch_bit(uint64_t epoch)
{
	return (uint64_t) 1 << (epoch % 64);
}

static uint8_t next_epoch(const struct world *world)
{
	return (uint8_t) (world->last_epoch % UINT8_MAX + 1);
}

static void use_up_epoch(struct world *world)
{
	world->last_epoch = next_epoch(world);
	for (unsigned side = 0; side < SIDES; side++)
		world->endpoints[side].started &= ~epoch_bit(world->last_epoch);
}

static void start_epoch(struct world *world, unsigned side)
{
	struct endpoint *self = &world->endpoints[side];

	require(world, !self->stream.epoch,
		"C3: an epoch starts with no word of the last one's end");
	require(world, !(self->started & epoch_bit(self->link.epoch)),
		"C4: an epoch that had ended starts again");
	self->rejoin = false;
	self->started |= epoch_bit(self->link.epoch);
	stream_start(world, side);
}

static bool cause_fits(const struct tide_link_event *event, int cause)
{
	if (!cause)
		return true; /* close_check_end judges an orderly end */
	switch (event->type) {
	case TIDE_LINK_END:
		return false;
	case TIDE_LINK_TICK:
		return cause == FI_ETIMEDOUT;
	case TIDE_LINK_RESET:
		return cause == FI_ECONNRESET;
	default:
		return cause == FI_ECONNRESET || cause == FI_ETIMEDOUT;
	}
}

static bool may_end_epoch(const struct world *world, unsigned side, enum tide_link_event_type type)
{
	const struct endpoint *self = &world->endpoints[side];

	if (type == TIDE_LINK_END || type == TIDE_LINK_RESET || type == TIDE_LINK_TICK)
		return true;
	if (type == TIDE_LINK_BROKEN && (!world->resumable || self->stream.bye_received))
		return true;
	if (type == TIDE_LINK_OPEN && self->detached_at != TIDE_NEVER &&
	    self->now - self->detached_at >= GRACE_MS)
		return true;
	return world->endpoints[other(side)].link.epoch != self->stream.epoch;
}

static void fail_sends(struct world *world, struct endpoint *self)
{
	world->failures += self->link.cause || self->queued;
	self->queued = 0;
	self->removed_at = TIDE_NEVER;
}

static void end_epoch(struct world *world, unsigned side, const struct tide_link_event *event,
		      unsigned actions)
{
	struct endpoint *self = &world->endpoints[side];

	require(world, self->stream.epoch, "C3: an end is told twice, or with no epoch");
	require(world, cause_fits(event, self->link.cause), "C3: an end has the wrong cause");
	require(world, may_end_epoch(world, side, event->type),
		"C2: an epoch that both sides hold is thrown away");
	close_check_end(world, side, event, actions);
	stream_end(world, side);
	self->rejoin = self->link.cause;
	self->watching &= !self->link.cause;
	if (!(actions & TIDE_LINK_KEEP_QUEUED))
		fail_sends(world, self);
}

static void give_up(struct world *world, unsigned side, const struct tide_link_event *event)
{
	struct endpoint *self = &world->endpoints[side];
	int cause = self->link.cause;

	require(world,
		event->type == TIDE_LINK_END || event->type == TIDE_LINK_RESET ||
			cause == FI_ECONNREFUSED || cause == FI_EHOSTUNREACH ||
			(cause == FI_ETIMEDOUT && event->type == TIDE_LINK_TICK),
		"L5: an open fails with the wrong cause");
	self->watching = false;
	fail_sends(world, self);
}

static void let_go(struct world *world, unsigned side, unsigned actions)
{
	struct sockpair *sockpair = sockpair_of(world, side);
	bool own_sockpair;

	if (!sockpair)
		return;
	own_sockpair = sockpair->sockets[side] <= SOCKET_GREETED;
	if (actions & (own_sockpair ? TIDE_LINK_HANG_UP : TIDE_LINK_DETACH))
		sockpair_close(sockpair, side);
}

static void say(struct world *world, unsigned side, struct sockpair *sockpair,
		enum packet_type type)
{
	const struct endpoint *self = &world->endpoints[side];

	sockpair_write(sockpair, side,
		       (struct packet){.type = (uint8_t) type,
				       .epoch = (uint8_t) self->link.epoch,
				       .sequence = self->stream.frames_in});
}

static void answer(struct world *world, unsigned side, const struct stimulus *stimulus,
		   unsigned actions)
{
	struct sockpair *sockpair = stimulus->sockpair;

	if (actions & TIDE_LINK_SEND_OPEN)
		say(world, side, sockpair, PACKET_OPEN);
	if (actions & TIDE_LINK_SEND_ACCEPT) {
		require(world, !sockpair_of(world, side), "a socket is left open at an accept");
		require(world,
			!stimulus->event.epoch ||
				stimulus->event.epoch == world->endpoints[side].link.epoch,
			"C4: the resume of another epoch is accepted");
		if (!stimulus->event.epoch)
			use_up_epoch(world);
		say(world, side, sockpair, PACKET_ACCEPT);
		sockpair->sockets[side] = SOCKET_ACCEPTED;
	}
	if (actions & (TIDE_LINK_SEND_DEFER | TIDE_LINK_SEND_REFUSE)) {
		say(world, side, sockpair,
		    actions & TIDE_LINK_SEND_DEFER ? PACKET_DEFER : PACKET_REFUSE);
		sockpair_close(sockpair, side);
	}
	if (actions & TIDE_LINK_SEND_CONFIRM)
		say(world, side, sockpair, PACKET_CONFIRM);
	if (actions & TIDE_LINK_ATTACH) {
		sockpair->sockets[side] = SOCKET_PATH;
		world->endpoints[side].stream.half_closed = false;
		stream_replay(world, side, sockpair, stimulus->wanted);
	}
}

static void step(struct world *world, unsigned side, const struct stimulus *stimulus)
{
	struct endpoint *self = &world->endpoints[side];
	unsigned actions = tide_link_step(&self->link, &stimulus->event, self->now);

	self->unborn = false;
	if (actions & (TIDE_LINK_HANG_UP | TIDE_LINK_DETACH))
		let_go(world, side, actions);
	if (actions & TIDE_LINK_END_EPOCH)
		end_epoch(world, side, &stimulus->event, actions);
	if (actions & TIDE_LINK_GIVE_UP)
		give_up(world, side, &stimulus->event);
	if (actions & TIDE_LINK_START_EPOCH)
		start_epoch(world, side);
	if (stimulus->sockpair)
		answer(world, side, stimulus, actions);
	if ((actions & TIDE_LINK_DIAL) &&
	    require(world, !sockpair_of(world, side), "a socket is left open at a dial"))
		sockpair_dial(world, side);
	if (actions & TIDE_LINK_PING)
		stream_ping(world, side);
	if (actions & TIDE_LINK_HALF_CLOSE)
		self->stream.half_closed = true;

	if (!self->stream.epoch || (actions & TIDE_LINK_ATTACH))
		self->detached_at = TIDE_NEVER;
	else if (actions & TIDE_LINK_DETACH)
		self->detached_at = tide_min(self->detached_at, self->now);
}

static void want(struct world *world, unsigned side, bool patient)
{
	step(world, side,
	     &(struct stimulus){.event = {.type = TIDE_LINK_WANT, .patient = patient}});
}

static void step_close(struct world *world, unsigned side, enum tide_close_event_type type,
		       enum tide_close_frame frame)
{
	step(world, side,
	     &(struct stimulus){
		     .event = {.type = TIDE_LINK_CLOSE, .close = {type, frame, LINGER_MS}}});
}

static void end(struct world *world, unsigned side)
{
	step(world, side, &(struct stimulus){.event.type = TIDE_LINK_END});
}

static void send_close_frames(struct world *world, unsigned side)
{
	while (!world->violation && tide_close_is_under_way(&world->endpoints[side].link.close)) {
		enum tide_close_frame frame =
			tide_link_frame_due(&world->endpoints[side].link, stream_work(world, side));

		if (!frame || !stream_write_close(world, side, frame))
			return;
		close_note_sent(world, side, frame);
		step_close(world, side, TIDE_CLOSE_SENT, frame);
	}
}

/* The provider frees a link that nothing needs. A closed endpoint gets a successor at once. */
static void let_link_go(struct world *world, unsigned side)
{
	struct endpoint *self = &world->endpoints[side];

	if (self->link.state == TIDE_LINK_OPENING && (self->closing || !self->link.offered))
		end(world, side);
	if (self->link.state != TIDE_LINK_IDLE)
		return;
	tide_link_init(&self->link, &self->config);
	self->removed_at = TIDE_NEVER;
	if (self->closing)
		endpoint_restart(world, side, side);
}

static void seek_or_leave(struct world *world, unsigned side)
{
	struct endpoint *self = &world->endpoints[side];
	bool rejoin = self->rejoin;

	self->rejoin = false;
	if (self->queued || self->watching)
		want(world, side, !self->closing);
	else if (!self->in_av || self->closing)
		let_link_go(world, side);
	else if (rejoin)
		want(world, side, false);
}

/* What the provider's task for a connection does. */
static void run_task(struct world *world, unsigned side)
{
	const struct tide_link *link = &world->endpoints[side].link;
	uint8_t messages_out = world->endpoints[side].stream.messages_out;

	if (tide_close_heard_bye(&link->close))
		end(world, side);
	if (link->state == TIDE_LINK_IDLE || link->state == TIDE_LINK_OPENING) {
		seek_or_leave(world, side);
		return;
	}
	stream_flush(world, side);
	if (link->close.eviction && messages_out != world->endpoints[side].stream.messages_out)
		step_close(world, side, TIDE_CLOSE_LINK_USED, TIDE_CLOSE_NO_FRAME);
	send_close_frames(world, side);
}

/* Follows everything that happens to an endpoint. */
static void carry_on(struct world *world, unsigned side)
{
	struct endpoint *self = &world->endpoints[side];
	const struct tide_link *link = &self->link;

	if (!self->stalled)
		run_task(world, side);
	self->peer_active &= link->close.goal == TIDE_GOAL_RETIRE;
	stream_check_credits(world, side);
	close_check(world, side);
	require(world, self->stream.epoch == (link->live ? link->epoch : 0),
		"C3: an epoch starts or ends without a word");
	if (link->state == TIDE_LINK_IDLE)
		require(world, !sockpair_of(world, side), "an idle link holds a socket");
	else
		require(world, tide_link_next_tick(link) != TIDE_NEVER, "L5: a wait has no end");
}

static void drive(struct world *world, unsigned side, const struct stimulus *stimulus)
{
	step(world, side, stimulus);
	carry_on(world, side);
}

static void tell(struct world *world, unsigned side, enum tide_link_event_type type)
{
	drive(world, side, &(struct stimulus){.event.type = type});
}

static void fail_dial(struct world *world, unsigned side, int error)
{
	drive(world, side,
	      &(struct stimulus){.event = {.type = TIDE_LINK_DIAL_FAILED, .error = error}});
}

static void insert(struct world *world, unsigned side)
{
	world->endpoints[side].in_av = true;
	world->endpoints[side].removed_at = TIDE_NEVER;
	step_close(world, side, TIDE_CLOSE_PEER_INSERTED, TIDE_CLOSE_NO_FRAME);
}

void endpoint_insert(struct world *world, unsigned side)
{
	insert(world, side);
	carry_on(world, side);
}

void endpoint_send(struct world *world, unsigned side)
{
	if (!world->endpoints[side].in_av)
		insert(world, side);
	world->endpoints[side].queued++;
	carry_on(world, side);
}

void endpoint_match(struct world *world, unsigned side)
{
	stream_match(world, side);
	carry_on(world, side);
}

/* Drops unmatched messages and cancels sends that wait for an ack. Queued sends are injects. */
static void purge(struct world *world, unsigned side)
{
	struct stream *stream = &world->endpoints[side].stream;

	while (stream->matched != stream->messages_in)
		stream_match(world, side);
	stream->cancelled = stream->messages_out;
	world->endpoints[side].watching = false;
}

void endpoint_remove(struct world *world, unsigned side)
{
	struct endpoint *self = &world->endpoints[side];

	self->in_av = false;
	self->removed_at = self->now;
	self->peer_active = false;
	purge(world, side);
	step_close(world, side, TIDE_CLOSE_PEER_REMOVED, TIDE_CLOSE_NO_FRAME);
	carry_on(world, side);
}

void endpoint_close(struct world *world, unsigned side)
{
	world->endpoints[side].closing = true;
	world->endpoints[side].removed_at = TIDE_NEVER;
	purge(world, side);
	step_close(world, side, TIDE_CLOSE_EP_CLOSING, TIDE_CLOSE_NO_FRAME);
	carry_on(world, side);
}

bool endpoint_may_evict(const struct world *world, unsigned side)
{
	const struct endpoint *self = &world->endpoints[side];

	return self->link.state == TIDE_LINK_LINKED &&
	       tide_close_may_evict(&self->link.close, stream_work(world, side));
}

void endpoint_evict(struct world *world, unsigned side)
{
	if (stream_write_close(world, side, TIDE_CLOSE_EVICT)) {
		close_note_sent(world, side, TIDE_CLOSE_EVICT);
		step_close(world, side, TIDE_CLOSE_SENT, TIDE_CLOSE_EVICT);
	}
	carry_on(world, side);
}

void endpoint_watch(struct world *world, unsigned side)
{
	world->endpoints[side].watching = true;
	carry_on(world, side);
}

void endpoint_stall(struct world *world, unsigned side, bool stalled)
{
	world->endpoints[side].stalled = stalled;
	carry_on(world, side);
}

void endpoint_reset(struct world *world, unsigned side)
{
	tell(world, side, TIDE_LINK_RESET);
}

static void exchange_hellos(struct world *world, unsigned side, struct sockpair *sockpair)
{
	struct endpoint *peer = &world->endpoints[other(side)];
	struct stimulus stimulus = {
		.event = {.type = TIDE_LINK_GOT_HELLO, .incarnation = peer->config.incarnation},
		.sockpair = sockpair,
	};

	peer->unborn = false;
	sockpair->sockets[side] = SOCKET_GREETED;
	sockpair->sockets[other(side)] = SOCKET_LISTENING;
	drive(world, side, &stimulus);
}

static void read_cm_msg(struct world *world, unsigned side, struct sockpair *sockpair,
			struct packet packet)
{
	static const enum tide_link_event_type types[] = {
		[PACKET_OPEN] = TIDE_LINK_OPEN,		[PACKET_ACCEPT] = TIDE_LINK_ACCEPTED,
		[PACKET_DEFER] = TIDE_LINK_DIAL_FAILED, [PACKET_REFUSE] = TIDE_LINK_REFUSED,
		[PACKET_CONFIRM] = TIDE_LINK_CONFIRMED,
	};
	struct stimulus stimulus = {
		.event = {.type = types[packet.type],
			  .incarnation = sockpair->dialler_incarnation,
			  .epoch = packet.epoch,
			  .new_epoch = next_epoch(world),
			  .peer_timeout_ms = configs[other(side)].timeout_ms,
			  .resumable = world->resumable,
			  .error = FI_EAGAIN},
		.sockpair = sockpair,
		.wanted = packet.sequence,
	};

	drive(world, side, &stimulus);
}

static void read_frame(struct world *world, unsigned side, struct packet packet)
{
	struct endpoint *self = &world->endpoints[side];
	bool sender_was_full = world->endpoints[other(side)].kept.count == KEPT_MAX;

	stream_receive(world, side, packet);
	if (packet.type > PACKET_CLOSE) {
		enum tide_close_frame frame = (enum tide_close_frame)(packet.type - PACKET_CLOSE);

		close_note_received(world, side, frame);
		step_close(world, side, TIDE_CLOSE_RECEIVED, frame);
	}
	if (packet.type == PACKET_MESSAGE && self->link.close.goal == TIDE_GOAL_RETIRE)
		self->peer_active = true;
	if (self->closing)
		purge(world, side);
	carry_on(world, side);
	if (sender_was_full)
		carry_on(world, other(side));
}

void endpoint_read(struct world *world, unsigned side, struct sockpair *sockpair)
{
	struct packet packet;

	if (sockpair->sockets[side] == SOCKET_DIALLING) {
		exchange_hellos(world, side, sockpair);
		return;
	}
	if (!sockpair->inboxes[side].count) {
		endpoint_lose(world, side, sockpair);
		return;
	}
	packet = queue_pop(&sockpair->inboxes[side]);
	if (packet.type < PACKET_MESSAGE)
		read_cm_msg(world, side, sockpair, packet);
	else if (require(world, sockpair->sockets[side] == SOCKET_PATH,
			 "C4: a frame arrives before its epoch is confirmed"))
		read_frame(world, side, packet);
}

void endpoint_lose(struct world *world, unsigned side, struct sockpair *sockpair)
{
	/* A cut may also have swallowed the news that the last frames had arrived. */
	bool delivered = !world->endpoints[side].kept.count && !sockpair->cut;

	switch (sockpair->sockets[side]) {
	case SOCKET_DIALLING:
		fail_dial(world, side, FI_EHOSTUNREACH);
		break;
	case SOCKET_GREETED:
		fail_dial(world, side, FI_EAGAIN);
		break;
	case SOCKET_LISTENING:
		sockpair_close(sockpair, side);
		break;
	default:
		drive(world, side,
		      &(struct stimulus){
			      .event = {.type = TIDE_LINK_BROKEN, .delivered = delivered}});
	}
}

void endpoint_find_port_closed(struct world *world, unsigned side)
{
	fail_dial(world, side, FI_ECONNREFUSED);
}

static void renew_linger(struct world *world, unsigned side)
{
	struct endpoint *self = &world->endpoints[side];

	self->peer_active = false;
	if (self->removed_at != TIDE_NEVER)
		self->removed_at = self->now;
	step_close(world, side, TIDE_CLOSE_PEER_ACTIVE, TIDE_CLOSE_NO_FRAME);
}

void endpoint_wait(struct world *world, unsigned side, uint64_t time)
{
	struct endpoint *self = &world->endpoints[side];

	while (!world->violation && tide_link_next_tick(&self->link) <= time) {
		struct stimulus tick = {.event = {.type = TIDE_LINK_TICK, .heard = self->heard}};

		self->now = tide_max(self->now, tide_link_next_tick(&self->link));
		self->heard = false;
		if (self->peer_active && self->now >= self->link.close.deadline)
			renew_linger(world, side);
		drive(world, side, &tick);
		require(world, tide_link_next_tick(&self->link) > self->now,
			"a tick leaves its own timer due");
	}
	self->now = time;
}

void endpoint_restart(struct world *world, unsigned side, bool above)
{
	unsigned distance = ++world->restarts + SIDES;
	uint64_t now = world->endpoints[side].now;

	for (size_t i = 0; i < SOCKPAIRS_MAX; i++)
		sockpair_close(&world->sockpairs[i], side);
	endpoint_init(world, side,
		      above ? FIRST_INCARNATION + distance : FIRST_INCARNATION - distance);
	world->endpoints[side].now = now;
	world->endpoints[side].unborn = true;
}

#include "sim/endpoint.h"

#include <rdma/fi_errno.h>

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
	struct call *call;
	uint8_t wanted; /* ACCEPTED, CONFIRMED: where the replay starts */
};

void endpoint_init(struct world *world, unsigned side, uint64_t incarnation)
{
	struct endpoint *self = &world->endpoints[side];

	*self = (struct endpoint){
		.config = configs[side], .detached_at = TIDE_NEVER, .in_table = true};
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
	self->started |= epoch_bit(self->link.epoch);
	stream_start(world, side);
}

static bool cause_fits(const struct tide_link_event *event, int cause)
{
	switch (event->type) {
	case TIDE_LINK_END:
		return !cause;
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
	if (type == TIDE_LINK_BROKEN && !world->resumable)
		return true;
	if (type == TIDE_LINK_OPEN && self->detached_at != TIDE_NEVER &&
	    self->now - self->detached_at >= GRACE_MS)
		return true;
	return world->endpoints[other(side)].link.epoch != self->stream.epoch;
}

static void fail_sends(struct world *world, struct endpoint *self)
{
	if (!self->link.cause)
		return;
	self->queued = 0;
	world->failures++;
}

static void end_epoch(struct world *world, unsigned side, const struct tide_link_event *event)
{
	struct endpoint *self = &world->endpoints[side];

	require(world, self->stream.epoch, "C3: an end is told twice, or with no epoch");
	require(world, cause_fits(event, self->link.cause), "C3: an end has the wrong cause");
	require(world, may_end_epoch(world, side, event->type),
		"C2: an epoch that both sides hold is thrown away");
	stream_end(world, side);
	fail_sends(world, self);
}

static void give_up(struct world *world, unsigned side, const struct tide_link_event *event)
{
	struct endpoint *self = &world->endpoints[side];
	int cause = self->link.cause;

	require(world,
		event->type == TIDE_LINK_END || event->type == TIDE_LINK_RESET ||
			cause == FI_ECONNREFUSED || cause == FI_EHOSTUNREACH,
		"L5: an open fails with the wrong error");
	fail_sends(world, self);
}

static void let_go(struct world *world, unsigned side, unsigned actions)
{
	struct call *call = call_of(world, side);
	bool own_call;

	if (!call)
		return;
	own_call = call->sockets[side] <= SOCKET_GREETED;
	if (actions & (own_call ? TIDE_LINK_HANG_UP : TIDE_LINK_DETACH))
		call_close(call, side);
}

static void say(struct world *world, unsigned side, struct call *call, enum packet_type type)
{
	const struct endpoint *self = &world->endpoints[side];

	call_write(call, side,
		   (struct packet){.type = (uint8_t) type,
				   .epoch = (uint8_t) self->link.epoch,
				   .sequence = self->stream.frames_in});
}

static void answer(struct world *world, unsigned side, const struct stimulus *stimulus,
		   unsigned actions)
{
	struct call *call = stimulus->call;

	if (actions & TIDE_LINK_SEND_OPEN)
		say(world, side, call, PACKET_OPEN);
	if (actions & TIDE_LINK_SEND_ACCEPT) {
		require(world, !call_of(world, side), "a socket is left open at an accept");
		require(world,
			!stimulus->event.epoch ||
				stimulus->event.epoch == world->endpoints[side].link.epoch,
			"C4: the resume of another epoch is accepted");
		if (!stimulus->event.epoch)
			use_up_epoch(world);
		say(world, side, call, PACKET_ACCEPT);
		call->sockets[side] = SOCKET_ACCEPTED;
	}
	if (actions & (TIDE_LINK_SEND_DEFER | TIDE_LINK_SEND_REFUSE)) {
		say(world, side, call,
		    actions & TIDE_LINK_SEND_DEFER ? PACKET_DEFER : PACKET_REFUSE);
		call_close(call, side);
	}
	if (actions & TIDE_LINK_SEND_CONFIRM)
		say(world, side, call, PACKET_CONFIRM);
	if (actions & TIDE_LINK_ATTACH) {
		call->sockets[side] = SOCKET_PATH;
		stream_replay(world, side, call, stimulus->wanted);
	}
}

static unsigned step(struct world *world, unsigned side, const struct stimulus *stimulus)
{
	struct endpoint *self = &world->endpoints[side];
	unsigned actions = tide_link_step(&self->link, &stimulus->event, self->now);

	self->unborn = false;
	if (actions & (TIDE_LINK_HANG_UP | TIDE_LINK_DETACH))
		let_go(world, side, actions);
	if (actions & TIDE_LINK_END_EPOCH)
		end_epoch(world, side, &stimulus->event);
	if (actions & TIDE_LINK_GIVE_UP)
		give_up(world, side, &stimulus->event);
	if (actions & TIDE_LINK_START_EPOCH)
		start_epoch(world, side);
	if (stimulus->call)
		answer(world, side, stimulus, actions);
	if ((actions & TIDE_LINK_DIAL) &&
	    require(world, !call_of(world, side), "a socket is left open at a dial"))
		call_dial(world, side);
	if (actions & TIDE_LINK_PING)
		stream_ping(world, side);

	if (!self->stream.epoch || (actions & TIDE_LINK_ATTACH))
		self->detached_at = TIDE_NEVER;
	else if (actions & TIDE_LINK_DETACH)
		self->detached_at = tide_min(self->detached_at, self->now);
	return actions;
}

static void want(struct world *world, unsigned side, bool patient)
{
	step(world, side,
	     &(struct stimulus){.event = {.type = TIDE_LINK_WANT, .patient = patient}});
}

/* Follows everything that happens to an endpoint. */
static void carry_on(struct world *world, unsigned side)
{
	struct endpoint *self = &world->endpoints[side];
	const struct tide_link *link = &self->link;

	if (self->queued && !link->live)
		want(world, side, true);
	stream_flush(world, side);
	stream_check_credits(world, side);
	require(world, self->stream.epoch == (link->live ? link->epoch : 0),
		"C3: an epoch starts or ends without a word");
	if (link->state == TIDE_LINK_IDLE)
		require(world, !call_of(world, side), "an idle link holds a socket");
	else
		require(world, tide_link_next_tick(link) != TIDE_NEVER, "L5: a wait has no end");
}

static void drive(struct world *world, unsigned side, const struct stimulus *stimulus)
{
	struct endpoint *self = &world->endpoints[side];

	if ((step(world, side, stimulus) & TIDE_LINK_END_EPOCH) && self->link.cause &&
	    self->in_table)
		want(world, side, false);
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

void endpoint_send(struct world *world, unsigned side)
{
	world->endpoints[side].in_table = true;
	world->endpoints[side].queued++;
	carry_on(world, side);
}

void endpoint_match(struct world *world, unsigned side)
{
	stream_match(world, side);
	carry_on(world, side);
}

/* A second removal stands for the end of the linger. */
void endpoint_remove(struct world *world, unsigned side)
{
	struct endpoint *self = &world->endpoints[side];

	self->in_table = false;
	self->queued = 0;
	if (self->stream.epoch && !self->stream.said_goodbye)
		stream_say_goodbye(world, side);
	else
		tell(world, side, TIDE_LINK_END);
}

void endpoint_reset(struct world *world, unsigned side)
{
	tell(world, side, TIDE_LINK_RESET);
}

static void greet(struct world *world, unsigned side, struct call *call)
{
	struct endpoint *peer = &world->endpoints[other(side)];
	struct stimulus stimulus = {
		.event = {.type = TIDE_LINK_GREETED, .incarnation = peer->config.incarnation},
		.call = call,
	};

	peer->unborn = false;
	call->sockets[side] = SOCKET_GREETED;
	call->sockets[other(side)] = SOCKET_LISTENING;
	drive(world, side, &stimulus);
}

static void read_step(struct world *world, unsigned side, struct call *call, struct packet packet)
{
	static const enum tide_link_event_type types[] = {
		[PACKET_OPEN] = TIDE_LINK_OPEN,		[PACKET_ACCEPT] = TIDE_LINK_ACCEPTED,
		[PACKET_DEFER] = TIDE_LINK_DIAL_FAILED, [PACKET_REFUSE] = TIDE_LINK_REFUSED,
		[PACKET_CONFIRM] = TIDE_LINK_CONFIRMED,
	};
	struct stimulus stimulus = {
		.event = {.type = types[packet.type],
			  .incarnation = call->caller,
			  .epoch = packet.epoch,
			  .new_epoch = next_epoch(world),
			  .peer_timeout_ms = configs[other(side)].timeout_ms,
			  .resumable = world->resumable,
			  .error = FI_EAGAIN},
		.call = call,
		.wanted = packet.sequence,
	};

	drive(world, side, &stimulus);
}

static void read_frame(struct world *world, unsigned side, struct packet frame)
{
	stream_receive(world, side, frame);
	if (frame.type != PACKET_GOODBYE) {
		carry_on(world, side);
		return;
	}
	stream_say_goodbye(world, side);
	tell(world, side, TIDE_LINK_END);
}

void endpoint_read(struct world *world, unsigned side, struct call *call)
{
	struct packet packet;

	if (call->sockets[side] == SOCKET_RINGING) {
		greet(world, side, call);
		return;
	}
	if (!call->inboxes[side].count) {
		endpoint_lose(world, side, call);
		return;
	}
	packet = queue_pop(&call->inboxes[side]);
	if (packet.type < PACKET_MESSAGE)
		read_step(world, side, call, packet);
	else if (require(world, call->sockets[side] == SOCKET_PATH,
			 "C4: a frame arrives before its epoch is confirmed"))
		read_frame(world, side, packet);
}

void endpoint_lose(struct world *world, unsigned side, struct call *call)
{
	switch (call->sockets[side]) {
	case SOCKET_RINGING:
		fail_dial(world, side, FI_EHOSTUNREACH);
		break;
	case SOCKET_GREETED:
		fail_dial(world, side, FI_EAGAIN);
		break;
	case SOCKET_LISTENING:
		call_close(call, side);
		break;
	default:
		tell(world, side, TIDE_LINK_BROKEN);
	}
}

void endpoint_find_port_closed(struct world *world, unsigned side)
{
	fail_dial(world, side, FI_ECONNREFUSED);
}

void endpoint_wait(struct world *world, unsigned side, uint64_t time)
{
	struct endpoint *self = &world->endpoints[side];

	while (!world->violation && tide_link_next_tick(&self->link) <= time) {
		struct stimulus tick = {.event = {.type = TIDE_LINK_TICK, .heard = self->heard}};

		self->now = tide_max(self->now, tide_link_next_tick(&self->link));
		self->heard = false;
		drive(world, side, &tick);
		require(world, tide_link_next_tick(&self->link) > self->now,
			"a tick leaves its own timer due");
	}
	self->now = time;
}

void endpoint_restart(struct world *world, unsigned side, uint64_t incarnation)
{
	for (size_t i = 0; i < CALLS_MAX; i++)
		call_close(&world->calls[i], side);
	endpoint_init(world, side, incarnation);
	world->endpoints[side].unborn = true;
}

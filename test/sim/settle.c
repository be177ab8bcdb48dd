#include "sim/settle.h"

#include "sim/endpoint.h"
#include "sim/network.h"
#include "sim/stream.h"

/* Silence, a resume and a new open may each have to time out in turn, on each side. */
#define SETTLE_MS 240000
#define ROUNDS_MAX 5000
#define IDLE_MS 600000
#define KNOWN_RESTS 65536

enum cuts {
	CUTS_NOTICED,
	CUTS_SILENT /* only a timeout finds them */
};

/* Gives every socket and every unexpected message one turn. False if none had anything to do. */
static bool run_round(struct world *world, enum cuts cuts)
{
	bool busy = false;

	for (unsigned side = 0; side < SIDES; side++) {
		const struct stream *stream = &world->endpoints[side].stream;

		if (world->endpoints[side].stalled) {
			endpoint_stall(world, side, false);
			busy = true;
		}
		for (struct sockpair *sockpair = world->sockpairs;
		     sockpair < world->sockpairs + SOCKPAIRS_MAX; sockpair++) {
			if (!sockpair->sockets[side] || world->violation)
				continue;
			if (sockpair->cut && cuts == CUTS_NOTICED)
				endpoint_lose(world, side, sockpair);
			else if (sockpair_readable(sockpair, side))
				endpoint_read(world, side, sockpair);
			else
				continue;
			busy = true;
		}
		if (stream->matched != stream->messages_in) {
			endpoint_match(world, side);
			busy = true;
		}
	}
	return busy;
}

static bool linked(struct world *world)
{
	struct sockpair *path = sockpair_of(world, 0);

	return path && !path->cut && path->sockets[0] == SOCKET_PATH &&
	       path->sockets[1] == SOCKET_PATH;
}

static bool is_closing(const struct world *world)
{
	return tide_close_is_under_way(&world->endpoints[0].link.close) ||
	       tide_close_is_under_way(&world->endpoints[1].link.close);
}

static bool at_rest(struct world *world)
{
	const struct endpoint *a = &world->endpoints[0], *b = &world->endpoints[1];

	if (a->link.state == TIDE_LINK_IDLE && b->link.state == TIDE_LINK_IDLE)
		return true;
	return linked(world) && !is_closing(world) && a->link.state == TIDE_LINK_LINKED &&
	       b->link.state == TIDE_LINK_LINKED;
}

/* Returns how much time has passed. */
static uint64_t await_tick(struct world *world)
{
	uint64_t wait = SETTLE_MS;

	for (unsigned side = 0; side < SIDES; side++) {
		const struct endpoint *self = &world->endpoints[side];

		wait = tide_min(wait,
				tide_max(tide_link_next_tick(&self->link), self->now) - self->now);
	}
	for (unsigned side = 0; side < SIDES; side++)
		endpoint_wait(world, side, world->endpoints[side].now + wait);
	return wait;
}

static void settle_with(struct world *world, enum cuts cuts)
{
	uint64_t elapsed = 0;

	for (unsigned rounds = 0; require(world, rounds < ROUNDS_MAX && elapsed <= SETTLE_MS,
					  "L2: the link never comes to rest") &&
				  !world->violation;
	     rounds++) {
		if (run_round(world, cuts))
			continue;
		if (at_rest(world))
			break;
		require(world, !linked(world) || !is_closing(world),
			"L6: a close stops on a sound path");
		elapsed += await_tick(world);
	}
	for (const struct endpoint *self = world->endpoints; self < world->endpoints + SIDES;
	     self++) {
		require(world, !self->queued, "L5: a send hangs");
		require(world, !self->watching || self->link.live,
			"L12: a receive watches its peer without a link");
		require(world,
			!self->closing && !self->stream.holding && !stream_said_bye(&self->stream),
			"L6: a side stays held or half closed");
		require(world, self->removed_at == TIDE_NEVER, "P7: a removed peer keeps its link");
	}
}

void settle(struct world *world)
{
	settle_with(world, CUTS_NOTICED);
}

/* The epoch that nothing has doomed: both sides run it, and could resume it. 0 if there is none. */
static uint8_t sound_epoch(const struct world *world)
{
	const struct stream *a = &world->endpoints[0].stream, *b = &world->endpoints[1].stream;

	return world->resumable && a->epoch == b->epoch ? a->epoch : 0;
}

/* Whether a close may rightly fail a send: an endpoint is closing, or a linger is nearly over. */
static bool close_may_fail_sends(const struct world *world)
{
	for (const struct endpoint *self = world->endpoints; self < world->endpoints + SIDES;
	     self++) {
		if (self->closing || self->link.close.deadline < self->now + LINGER_MS / 2)
			return true;
	}
	return false;
}

static unsigned undelivered(const struct world *world)
{
	unsigned count = 0;

	for (const struct endpoint *self = world->endpoints; self < world->endpoints + SIDES;
	     self++)
		count += self->queued + stream_in_flight(self, PACKET_MESSAGE);
	return count;
}

static void exchange_messages(struct world *world)
{
	unsigned delivered = world->delivered, failures = world->failures;

	for (unsigned side = 0; side < SIDES; side++)
		endpoint_send(world, side);
	settle(world);
	require(world, linked(world) && world->failures == failures,
		"L1: the link does not come up once the faults stop");
	require(world, world->delivered == delivered + SIDES, "L1: a message is lost or repeated");

	for (unsigned side = 0; side < SIDES; side++)
		stream_ping(world, side);
	settle(world);
	for (unsigned side = 0; side < SIDES; side++) {
		require(world, !world->endpoints[side].kept.count, "L2: a frame never arrives");
		require(world, stream_has_full_window(world, side),
			"C2: a link at rest lacks its full window");
	}
}

/* Most schedules come to rest in the same few states, each of which needs to be tried only once. */
static bool is_new_rest(const struct world *world)
{
	static uint64_t known[KNOWN_RESTS];
	uint64_t fingerprint = world_fingerprint(world), *slot = &known[fingerprint % KNOWN_RESTS];

	if (*slot == fingerprint)
		return false;
	*slot = fingerprint;
	return true;
}

static const char *recover(const struct world *from, enum cuts cuts)
{
	uint8_t epoch = cuts == CUTS_NOTICED ? sound_epoch(from) : 0;
	struct world world;

	world_copy(&world, from);
	settle_with(&world, cuts);
	require(&world, !epoch || is_closing(from) || epoch == sound_epoch(&world),
		"L2: an epoch that could be resumed is lost");
	if (epoch && !close_may_fail_sends(from))
		require(&world,
			world.failures == from->failures &&
				world.delivered == from->delivered + undelivered(from),
			"P5: a removal or an eviction fails, loses or repeats a send");
	if (!world.violation && is_new_rest(&world))
		exchange_messages(&world);
	return world.violation;
}

static bool has_cut(const struct world *world)
{
	for (const struct sockpair *sockpair = world->sockpairs;
	     sockpair < world->sockpairs + SOCKPAIRS_MAX; sockpair++) {
		if (sockpair->cut && (sockpair->sockets[0] || sockpair->sockets[1]))
			return true;
	}
	return false;
}

const char *check_recovery(const struct world *world)
{
	const char *violation = recover(world, CUTS_NOTICED);

	return violation || !has_cut(world) ? violation : recover(world, CUTS_SILENT);
}

const char *check_idling(const struct world *from)
{
	struct world world;

	world_copy(&world, from);
	settle(&world);
	exchange_messages(&world);
	for (uint64_t elapsed = 0; elapsed < IDLE_MS && !world.violation;) {
		elapsed += await_tick(&world);
		require(&world, at_rest(&world) && linked(&world), "L2: an idle link times out");
		settle(&world);
	}
	return world.violation;
}

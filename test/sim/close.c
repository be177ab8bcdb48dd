#include "sim/close.h"

#include "sim/network.h"
#include "sim/stream.h"

/* Whether a request of either side's is on its way, or still waits for its ack. */
static bool has_open_request(const struct world *world, unsigned side)
{
	const struct endpoint *self = &world->endpoints[side],
			      *peer = &world->endpoints[other(side)];

	if (stream_in_flight(self, PACKET_MESSAGE) || stream_work(world, side).unfinished)
		return true;
	return peer->stream.epoch == self->stream.epoch && stream_in_flight(peer, PACKET_MESSAGE);
}

void close_note_sent(struct world *world, unsigned side, enum tide_close_frame frame)
{
	struct endpoint *self = &world->endpoints[side];

	if (frame == TIDE_CLOSE_READY) {
		require(world, !stream_work(world, side).unfinished,
			"P5: READY is said with a request unfinished");
		require(world, !self->stream.being_evicted || !self->watching,
			"L11: READY is said for the eviction of a watched link");
		self->stream.holding = true;
	} else if (frame == TIDE_CLOSE_RETIRE || frame == TIDE_CLOSE_EVICT) {
		self->stream.evicting = frame == TIDE_CLOSE_EVICT;
	} else if (frame == TIDE_CLOSE_AGREED_BYE) {
		require(world, self->stream.evicting || !self->in_av,
			"P7: the link to a peer in the AV is retired");
		require(world, !self->watching, "L11: a watched link is evicted");
		require(world, !has_open_request(world, side),
			"P5: a request crosses an agreed BYE");
		self->removed_at = TIDE_NEVER;
	} else if (frame == TIDE_CLOSE_BYE) {
		require(world, self->closing && !self->queued,
			"L6: BYE is said before the last accepted inject");
	}
}

void close_note_received(struct world *world, unsigned side, enum tide_close_frame frame)
{
	struct endpoint *self = &world->endpoints[side];

	if (frame == TIDE_CLOSE_AGREED_BYE || frame == TIDE_CLOSE_BYE)
		self->stream.bye_received = (uint8_t) frame;
	else if (frame == TIDE_CLOSE_RETIRE || frame == TIDE_CLOSE_EVICT)
		self->stream.being_evicted = frame == TIDE_CLOSE_EVICT;
	else if (frame == TIDE_CLOSE_STAY && self->stream.holding)
		self->stream.holding = false;
	else if (frame == TIDE_CLOSE_STAY && !self->stream.evicting)
		self->removed_at = TIDE_NEVER; /* the peer may keep the link */
}

static bool is_agreed(const struct stream *stream)
{
	return stream->last_sent == TIDE_CLOSE_AGREED_BYE ||
	       (stream->bye_received == TIDE_CLOSE_AGREED_BYE && !stream_said_bye(stream));
}

static void check_orderly_end(struct world *world, unsigned side)
{
	const struct endpoint *self = &world->endpoints[side];
	const struct stream *stream = &self->stream;

	require(world, stream->bye_received || stream_said_bye(stream),
		"C3: an end with no BYE is told as an orderly one");
	/* A peer that is closing wants no more. */
	if (stream->bye_received == TIDE_CLOSE_BYE)
		return;
	require(world, !stream_in_flight(self, PACKET_MESSAGE),
		"L6: a completed send is lost in an orderly end");
	require(world,
		stream->bye_received || is_agreed(stream) || !stream_in_flight(self, PACKET_ACK),
		"L6: an ack is lost in an orderly end");
}

void close_check_end(struct world *world, unsigned side, const struct tide_link_event *event,
		     unsigned actions)
{
	const struct endpoint *self = &world->endpoints[side];
	bool lingered = event->type == TIDE_LINK_TICK && !self->in_av;
	bool agreed = is_agreed(&self->stream);

	if (!self->link.cause)
		check_orderly_end(world, side);
	require(world, !self->stream.bye_received || !self->link.cause,
		"L6: the peer's orderly end is told as a reset");
	if (actions & TIDE_LINK_KEEP_QUEUED)
		require(world, agreed && !self->link.cause,
			"L4: requests outlive an epoch whose end was not agreed");
	else
		require(world, !agreed || lingered || event->type == TIDE_LINK_RESET,
			"P5: held requests are dropped at an agreed end");
}

void close_check(struct world *world, unsigned side)
{
	const struct endpoint *self = &world->endpoints[side];
	const struct sockpair *sockpair = sockpair_of(world, side);
	const struct tide_link *link = &self->link;

	if (sockpair && sockpair->sockets[side] == SOCKET_PATH && !self->stream.bye_received)
		require(world, self->stream.half_closed == stream_said_bye(&self->stream),
			"L6: the path is not half closed just when BYE is out");
	if (self->removed_at != TIDE_NEVER && link->state != TIDE_LINK_IDLE)
		require(world, tide_link_next_tick(link) <= self->removed_at + LINGER_MS,
			"L13: a removed peer's link can outlast the linger");
	if (self->in_av)
		require(world, link->close.deadline == TIDE_NEVER,
			"C2: a peer that is in the AV has a linger running");
}

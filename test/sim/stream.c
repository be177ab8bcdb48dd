#include "sim/stream.h"

#include "sim/network.h"

/* Two messages fill one window and three the other, so that credit runs out within a few moves. */
#define PAYLOAD (160 * TIDE_KIB)
static const uint32_t windows[SIDES] = {TIDE_CREDIT_WINDOW, TIDE_CREDIT_WINDOW_MIN};

void stream_start(struct world *world, unsigned side)
{
	struct endpoint *self = &world->endpoints[side];

	self->stream = (struct stream){.epoch = (uint8_t) self->link.epoch};
	tide_credits_start(&self->credits, windows[other(side)], windows[side]);
}

/* The credits stay as they are: the next epoch has to put them right. */
void stream_end(struct world *world, unsigned side)
{
	struct endpoint *self = &world->endpoints[side];

	self->stream = (struct stream){0};
	self->kept.count = 0;
}

void stream_replay(struct world *world, unsigned side, struct sockpair *path, uint8_t wanted)
{
	struct endpoint *self = &world->endpoints[side];
	uint8_t missing = (uint8_t) (self->stream.frames_out - wanted);

	if (!require(world, missing <= self->kept.count,
		     "L2: a resume asks for frames that were delivered, or never sent"))
		return;
	for (size_t i = self->kept.count - missing; i < self->kept.count; i++)
		sockpair_write(path, side, self->kept.packets[i]);
}

bool stream_said_bye(const struct stream *stream)
{
	return stream->last_sent == TIDE_CLOSE_AGREED_BYE || stream->last_sent == TIDE_CLOSE_BYE;
}

static void write_frame(struct world *world, unsigned side, enum packet_type type)
{
	struct endpoint *self = &world->endpoints[side];
	struct sockpair *sockpair = sockpair_of(world, side);
	struct packet frame = {
		.type = (uint8_t) type,
		.epoch = self->stream.epoch,
		.sequence = self->stream.frames_out++,
		.matched = self->stream.matched,
		.released = self->credits.released,
	};

	require(world, !stream_said_bye(&self->stream), "L6: a frame follows BYE");
	tide_credits_returned(&self->credits);
	self->stream.matched_told = self->stream.matched;
	queue_push(&self->kept, frame);
	if (sockpair && sockpair->sockets[side] == SOCKET_PATH)
		sockpair_write(sockpair, side, frame);
}

/*
 * Every other message is unfinished until it is acknowledged, which it is once it is matched. The
 * rest complete as they are written. Returns how many of a sender's first messages want an ack.
 */
static uint8_t acks_for(unsigned sender, uint8_t messages)
{
	return (uint8_t) ((messages + sender) / 2);
}

static bool owes_ack(const struct world *world, unsigned side)
{
	const struct stream *stream = &world->endpoints[side].stream;

	return stream->acks_out < acks_for(other(side), stream->matched);
}

struct tide_close_work stream_work(const struct world *world, unsigned side)
{
	const struct endpoint *self = &world->endpoints[side];
	const struct stream *stream = &self->stream;
	uint64_t finished = tide_max(stream->acks_in, acks_for(side, stream->cancelled));

	return (struct tide_close_work){
		.unsent = self->queued,
		.unfinished = self->queued || finished < acks_for(side, stream->messages_out),
		.serving = acks_for(other(side), stream->matched) <
			   acks_for(other(side), stream->messages_in),
		.watched = self->watching,
	};
}

unsigned stream_in_flight(const struct endpoint *self, enum packet_type type)
{
	unsigned count = 0;

	for (size_t i = 0; i < self->kept.count; i++)
		count += self->kept.packets[i].type == type;
	return count;
}

static bool has_room(const struct endpoint *self)
{
	return self->stream.epoch && !self->stalled && self->kept.count < KEPT_MAX;
}

static bool writable(const struct endpoint *self)
{
	return has_room(self) && tide_close_allows_frames(&self->link.close);
}

void stream_flush(struct world *world, unsigned side)
{
	struct endpoint *self = &world->endpoints[side];
	uint32_t cost = tide_credit_cost(PAYLOAD);

	while (owes_ack(world, side) && writable(self)) {
		self->stream.acks_out++;
		write_frame(world, side, PACKET_ACK);
	}
	while (self->queued && has_room(self) && tide_close_allows_requests(&self->link.close) &&
	       tide_credits_tx_left(&self->credits) >= cost) {
		require(world, !self->stream.holding, "P5: a request follows READY");
		tide_credits_spend(&self->credits, cost);
		self->queued--;
		self->stream.messages_out++;
		write_frame(world, side, PACKET_MESSAGE);
	}
	if (writable(self) && tide_credits_due(&self->credits))
		write_frame(world, side, PACKET_PING);
}

void stream_ping(struct world *world, unsigned side)
{
	if (has_room(&world->endpoints[side]))
		write_frame(world, side, PACKET_PING);
}

bool stream_write_close(struct world *world, unsigned side, enum tide_close_frame frame)
{
	if (!has_room(&world->endpoints[side]) || owes_ack(world, side))
		return false;
	write_frame(world, side, (enum packet_type)(PACKET_CLOSE + frame));
	world->endpoints[side].stream.last_sent = (uint8_t) frame;
	return true;
}

/* The sender forgets a frame the moment it is taken, which no real acknowledgement can beat. */
static void acknowledge(struct world *world, unsigned sender, struct packet frame)
{
	if (world->endpoints[sender].stream.epoch == frame.epoch)
		queue_pop(&world->endpoints[sender].kept);
}

void stream_receive(struct world *world, unsigned side, struct packet frame)
{
	struct endpoint *self = &world->endpoints[side];

	if (!require(world, frame.epoch == self->stream.epoch,
		     "C4: a frame arrives in an epoch that is not its own") ||
	    !require(world, frame.sequence == self->stream.frames_in,
		     "L2: a frame is lost, repeated or out of order"))
		return;
	self->heard = true;
	self->stream.frames_in++;
	self->stream.matched_by_peer = frame.matched;
	require(world, tide_credits_regain(&self->credits, frame.released),
		"C2: more credit comes back than was spent");
	if (frame.type == PACKET_MESSAGE) {
		require(world, tide_credits_charge(&self->credits, tide_credit_cost(PAYLOAD)),
			"C2: a message overruns the window");
		self->stream.messages_in++;
		world->delivered++;
	}
	self->stream.acks_in += frame.type == PACKET_ACK;
	acknowledge(world, other(side), frame);
}

void stream_match(struct world *world, unsigned side)
{
	struct endpoint *self = &world->endpoints[side];

	self->stream.matched++;
	tide_credits_release(&self->credits, tide_credit_cost(PAYLOAD));
}

static uint32_t window_less(unsigned receiver, uint8_t messages, uint8_t matched)
{
	return windows[receiver] - (uint8_t) (messages - matched) * tide_credit_cost(PAYLOAD);
}

void stream_check_credits(struct world *world, unsigned side)
{
	const struct endpoint *self = &world->endpoints[side];
	const struct stream *stream = &self->stream;

	if (!stream->epoch)
		return;
	require(world,
		tide_credits_tx_left(&self->credits) ==
			window_less(other(side), stream->messages_out, stream->matched_by_peer),
		"C2: the sender's credit is not the window less this epoch's messages");
	require(world,
		tide_credits_rx_left(&self->credits) ==
			window_less(side, stream->messages_in, stream->matched_told),
		"C2: the receiver's credit is not the window less this epoch's messages");
}

bool stream_has_full_window(const struct world *world, unsigned side)
{
	return tide_credits_tx_left(&world->endpoints[side].credits) == windows[other(side)] &&
	       tide_credits_rx_left(&world->endpoints[other(side)].credits) == windows[other(side)];
}

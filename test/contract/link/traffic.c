#include "contract/link/traffic.h"

#define STREAM_TAG 0x57e0000000000000ULL
#define FLOOD_TAGS 0xffffffffULL
#define BLOCKED_MS 200

static void stream_check_oldest(struct stream *stream)
{
	size_t slot = stream->checked % STREAM_DEPTH;
	struct op *send = stream->sends[slot], *receive = stream->receives[slot];

	expect_done(send);
	expect_payload(receive, send->xfer.size, stream->checked++);
	op_free(send);
	op_free(receive);
}

static void stream_post(struct stream *stream)
{
	static const size_t bounds[] = {SMALL, SMALL, SMALL, KIB, KIB, 8 * KIB, 96 * KIB, LARGE};
	size_t bound = bounds[random_below(&stream->random, COUNT_OF(bounds))];
	size_t slot = stream->posted % STREAM_DEPTH;
	struct xfer xfer = {.addr = stream->from,
			    .tag = STREAM_TAG,
			    .size = 8 + random_below(&stream->random, bound),
			    .seed = stream->posted++};

	stream->receives[slot] = post_recv(stream->receiver, xfer);
	xfer.addr = stream->addr;
	xfer.flags = random_below(&stream->random, 4) ? 0 : FI_DELIVERY_COMPLETE;
	stream->sends[slot] = post_send(stream->sender, xfer);
}

void stream_step(struct stream *stream)
{
	while (stream->checked < stream->posted &&
	       stream->sends[stream->checked % STREAM_DEPTH]->done &&
	       stream->receives[stream->checked % STREAM_DEPTH]->done)
		stream_check_oldest(stream);
	while (stream->posted - stream->checked < STREAM_DEPTH)
		stream_post(stream);
}

void stream_run(struct stream *stream, uint64_t count)
{
	uint64_t goal = stream->checked + count;

	AWAIT((stream_step(stream), stream->checked >= goal));
}

void stream_finish(struct stream *stream)
{
	while (stream->checked < stream->posted)
		stream_check_oldest(stream);
}

void flood_step(struct node *node, void *argument)
{
	struct flood *flood = argument;
	uint8_t payload[4 * KIB];

	CHECK_TRUE(flood->size <= sizeof(payload));
	for (; flood->sent < flood->limit; flood->sent++) {
		ssize_t result;

		payload_fill(payload, flood->size, flood->sent);
		result = fi_tinject(node->ep, payload, flood->size, 0, flood->sent);
		if (result == -FI_EAGAIN)
			return;
		CHECK_OK(result);
	}
}

/* Whether the flood reached its limit before it had been stuck for that long. */
static bool flood_for(struct node *sender, struct flood *flood, unsigned stuck_ms)
{
	uint64_t moved_ms = now_ms();

	while (flood->sent < flood->limit && now_ms() - moved_ms < scaled_time(stuck_ms)) {
		uint64_t before = flood->sent;

		node_call(sender, flood_step, flood, sizeof(*flood));
		drive();
		if (flood->sent > before)
			moved_ms = now_ms();
		else
			relax(moved_ms);
	}
	return flood->sent == flood->limit;
}

void flood_all(struct node *sender, struct flood *flood)
{
	CHECK(flood_for(sender, flood, DEADLINE_MS), "the flood stuck after %ju messages",
	      (uintmax_t) flood->sent);
}

void flood_until_blocked(struct node *sender, struct flood *flood)
{
	CHECK(!flood_for(sender, flood, BLOCKED_MS), "nothing held the flood back");
}

void flood_expect(struct node *receiver, fi_addr_t from, size_t size, uint64_t number)
{
	struct op *receive =
		post_recv(receiver, XFER(.addr = from, .size = size, .ignore = FLOOD_TAGS));

	CHECK_EQ(expect_payload(receive, size, number)->entry.tag, number);
	op_free(receive);
}

/* Rendezvous messages, whose data may go ahead before it is known whether a receive is waiting. */
#include "contract/harness/fixture.h"

#define FLIGHT_MAX 4
#define HITS 12 /* more than it takes for a sender to trust again after a miss */

enum room {
	ROOM_EXACT,
	ROOM_SPARE,
	ROOM_BYTE_SHORT,
	ROOM_PART,
	ROOM_NONE,
	ROOMS
};

static const size_t sizes[] = {64 * KIB - 1, 64 * KIB,	  64 * KIB + 1, MIB - 1,    MIB,
			       MIB + 1,	     4 * MIB - 1, 4 * MIB,	4 * MIB + 1};

struct message {
	struct op *send, *receive;
	bool expected;
};

static size_t room_for(size_t size, enum room room, uint64_t *random)
{
	switch (room) {
	case ROOM_SPARE:
		return size + 100;
	case ROOM_BYTE_SHORT:
		return size - 1;
	case ROOM_PART:
		return 1 + random_below(random, size - 1);
	case ROOM_NONE:
		return 0;
	default:
		return size;
	}
}

static struct message message_new(struct pair pair, size_t size, size_t room, bool expected)
{
	static uint64_t serial;
	uint64_t tag = ++serial;

	return (struct message){
		op_new(pair.peer, OP_SEND, XFER(.tag = tag, .size = size, .seed = tag)),
		op_new(pair.self, OP_RECV, XFER(.tag = tag, .size = room)), expected};
}

static void message_check(const struct message *message)
{
	struct op *send = message->send, *receive = message->receive;
	size_t size = send->xfer.size, room = receive->xfer.size;

	check_case("message %ju, %s, %zu bytes into %zu", (uintmax_t) send->xfer.tag,
		   message->expected ? "expected" : "unexpected", size, room);
	expect_done(send);
	op_drop_buffer(send);
	if (room >= size) {
		expect_payload(receive, size, send->xfer.seed);
	} else {
		CHECK_EQ(expect_error(receive, FI_ETRUNC)->entry.len, room);
		CHECK_EQ(receive->result.entry.olen, size - room);
		CHECK_TRUE(op_holds(receive, 0, room, send->xfer.seed));
	}
	CHECK_EQ(receive->result.entry.tag, send->xfer.tag);
	op_free(send);
	op_free(receive);
}

/* The late receives are posted newest first, so that data is asked for out of order. */
static void fly(struct pair pair, const struct message *messages, size_t count)
{
	uint64_t unexpected = 0;

	for (size_t i = 0; i < count; i++) {
		if (messages[i].expected)
			op_post(messages[i].receive);
		else
			unexpected++;
	}
	for (size_t i = 0; i < count; i++)
		op_post(messages[i].send);
	expect_unexpected(pair.self, unexpected);
	for (size_t i = count; i--;)
		if (!messages[i].expected)
			op_post(messages[i].receive);
	for (size_t i = 0; i < count; i++)
		message_check(&messages[i]);
}

static void regain_trust(struct pair pair)
{
	for (unsigned i = 0; i < HITS; i++)
		exchange(pair.peer, 0, pair.self, 64 * KIB + 1);
}

static void expect_nothing_left(struct pair pair)
{
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_RX_UNEXPECTED), 0);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_RX_MATCHED), 0);
	CHECK_EQ(peer_value(pair.peer, 0, FI_TIDE_PEER_TX_QUEUED), 0);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH), 1);
}

TEST(rndv, each_kind_of_receive_meets_data_that_went_ahead)
{
	static const size_t edges[] = {64 * KIB + 1, 4 * MIB + 1};
	struct pair pair = pair_here(CONFIG());
	uint64_t random = 1;

	for (size_t i = 0; i < COUNT_OF(edges); i++) {
		for (unsigned way = 0; way < 2 * ROOMS; way++) {
			size_t room = room_for(edges[i], way / 2, &random);
			struct message message = message_new(pair, edges[i], room, way % 2);

			regain_trust(pair);
			fly(pair, &message, 1);
		}
	}
	expect_nothing_left(pair);
}

static void mix(struct pair pair, uint64_t random)
{
	for (size_t round = 0; round < scaled_count(16); round++) {
		struct message messages[FLIGHT_MAX];
		size_t count = 2 + random_below(&random, FLIGHT_MAX - 1);

		if (random_below(&random, 3))
			regain_trust(pair);
		for (size_t i = 0; i < count; i++) {
			size_t size = sizes[random_below(&random, COUNT_OF(sizes))];
			size_t room = room_for(size, random_below(&random, ROOMS), &random);

			messages[i] = message_new(pair, size, room, random_below(&random, 2));
		}
		fly(pair, messages, count);
	}
	expect_nothing_left(pair);
}

TEST(rndv, a_mix_in_flight_is_intact_when_the_sides_take_turns)
{
	mix(pair_here(CONFIG()), 2);
}

TEST(rndv, a_mix_in_flight_is_intact_when_the_sides_run_at_once)
{
	mix(pair_apart(CONFIG()), 3);
}

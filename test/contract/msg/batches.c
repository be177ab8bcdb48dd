/* Small messages that have piled up, which a ring's reader takes in batches. */
#include "contract/harness/fixture.h"

#define BURST_MAX 1500
#define SIZE_MOST 300

/* What becomes of a message, if it is not for the oldest receive. */
enum fate {
	FATE_NORMAL,
	FATE_TRUNCATED,
	FATE_NEWEST_RECEIVE,
	FATE_UNEXPECTED,
	FATES
};

struct burst {
	struct pair pair;
	fi_addr_t source; /* the sender's index at the receiver */
	uint64_t random;
	size_t count;
	struct {
		struct op *send, *receive;
		enum fate fate;
	} messages[BURST_MAX];
};

/* The sender is not index 0, which a source that was left unset would pass for. */
static void burst_open(struct burst *burst, uint64_t seed)
{
	struct node *self = node_open(CONFIG()), *peer = node_open(CONFIG());
	union name nobody = closed_address();

	insert_name(self, &nobody);
	*burst = (struct burst){{self, peer}, link_up(self, peer), .random = seed};
}

static void burst_add(struct burst *burst, struct xfer xfer, enum fate fate)
{
	size_t i = burst->count++;
	struct xfer receive = {.addr = xfer.addr, .untagged = xfer.untagged};

	xfer.addr = 0;
	xfer.seed = random_next(&burst->random);
	xfer.data = ~xfer.seed;
	xfer.tag = receive.tag = xfer.untagged ? 0 : i + 1;
	receive.size = fate == FATE_TRUNCATED ? xfer.size++ : xfer.size + i % 3;
	burst->messages[i].send = op_new(burst->pair.peer, OP_SEND, xfer);
	burst->messages[i].receive = op_new(burst->pair.self, OP_RECV, receive);
	burst->messages[i].fate = fate;
}

static uint64_t received(const struct burst *burst, enum fi_tide_peer_key key)
{
	return peer_value(burst->pair.self, burst->source, key);
}

/* Makes progress, and leaves the completions to pile up. Returns how many messages have come. */
static uint64_t take_in(const struct burst *burst)
{
	(void) fi_cq_read(burst->pair.self->cq, NULL, 0);
	return received(burst, FI_TIDE_PEER_RX_MESSAGES);
}

static void post_receives(struct burst *burst, unsigned fates)
{
	for (size_t i = 0; i < burst->count; i++)
		if (fates & 1U << burst->messages[i].fate)
			op_post(burst->messages[i].receive);
}

static void check_message(const struct burst *burst, struct op *send, struct op *receive)
{
	const struct xfer *sent = &send->xfer;
	const struct completion *got;

	if (receive->xfer.size < sent->size) {
		got = expect_error(receive, FI_ETRUNC);
		CHECK_TRUE(got->entry.len == sent->size - 1 && got->entry.olen == 1);
		CHECK_TRUE(op_holds(receive, 0, sent->size - 1, sent->seed));
	} else {
		got = expect_payload(receive, sent->size, sent->seed);
		CHECK_EQ(got->source, burst->source);
	}
	CHECK_EQ(got->entry.flags, FI_RECV | (sent->untagged ? FI_MSG : FI_TAGGED) | sent->flags);
	CHECK_EQ(got->entry.tag, sent->tag);
	if (sent->flags & FI_REMOTE_CQ_DATA)
		CHECK_EQ(got->entry.data, sent->data);
	expect_done(send);
}

/* Returns the bytes that were sent. */
static uint64_t check_messages(struct burst *burst)
{
	uint64_t next = 0, bytes = 0;

	for (size_t i = 0; i < burst->count; i++) {
		struct op *send = burst->messages[i].send, *receive = burst->messages[i].receive;

		check_case("message %zu of %zu", i, burst->count);
		check_message(burst, send, receive);
		if (burst->messages[i].fate != FATE_UNEXPECTED) {
			CHECK_TRUE(receive->result.order >= next);
			next = receive->result.order + 1;
		}
		bytes += send->xfer.size;
		op_free(send);
		op_free(receive);
	}
	return bytes;
}

static void burst_run(struct burst *burst)
{
	struct pair pair = burst->pair;
	uint64_t messages = received(burst, FI_TIDE_PEER_RX_MESSAGES) + burst->count;
	uint64_t bytes = received(burst, FI_TIDE_PEER_RX_BYTES);

	post_receives(burst, 1U << FATE_NORMAL | 1U << FATE_TRUNCATED);
	post_receives(burst, 1U << FATE_NEWEST_RECEIVE);
	node_hold(pair.self, true);
	for (size_t i = 0; i < burst->count; i++) {
		ssize_t posted;

		AWAIT((posted = op_try(burst->messages[i].send)) != -FI_EAGAIN ||
		      take_in(burst) >= messages);
		CHECK_OK(posted);
	}
	AWAIT(take_in(burst) >= messages);
	node_hold(pair.self, false);
	post_receives(burst, 1U << FATE_UNEXPECTED);

	bytes += check_messages(burst);
	CHECK_EQ(received(burst, FI_TIDE_PEER_RX_MESSAGES), messages);
	CHECK_EQ(received(burst, FI_TIDE_PEER_RX_BYTES), bytes);
	CHECK_EQ(peer_value(pair.peer, 0, FI_TIDE_PEER_TX_MESSAGES), messages);
	CHECK_EQ(peer_value(pair.peer, 0, FI_TIDE_PEER_TX_BYTES), bytes);
	CHECK_EQ(received(burst, FI_TIDE_PEER_RX_POSTED), 0);
	CHECK_EQ(received(burst, FI_TIDE_PEER_RX_UNEXPECTED), 0);
	AWAIT(peer_value(pair.peer, 0, FI_TIDE_PEER_TX_CREDITS) ==
	      received(burst, FI_TIDE_PEER_RX_CREDITS));
	burst->count = 0;
}

static struct xfer kind_of(const struct burst *burst, size_t way)
{
	return XFER(.untagged = way & 1, .flags = way & 2 ? FI_REMOTE_CQ_DATA : 0,
		    .addr = way & 4 ? ANY : burst->source);
}

TEST(batches, more_of_a_kind_than_a_batch_or_the_cq_holds)
{
	static const size_t counts[] = {63, 64, 65, 200, 1100};
	static struct burst burst;

	burst_open(&burst, 1);
	for (size_t way = 0; way < 8; way++) {
		for (size_t i = 0; i < COUNT_OF(counts); i++) {
			struct xfer xfer = kind_of(&burst, way);

			while (burst.count < counts[i]) {
				xfer.size = random_below(&burst.random, 25);
				burst_add(&burst, xfer, FATE_NORMAL);
			}
			burst_run(&burst);
		}
	}
}

TEST(batches, other_kinds_sizes_and_fates_in_the_middle_keep_their_places)
{
	static struct burst burst;

	burst_open(&burst, 2);
	for (unsigned round = 0; round < 12; round++) {
		struct xfer xfer = kind_of(&burst, round);

		while (burst.count < (round % 4 == 3 ? BURST_MAX : 150)) {
			enum fate fate = FATE_NORMAL;

			if (!random_below(&burst.random, 12))
				xfer = kind_of(&burst, random_below(&burst.random, 8));
			/* Without a tag, no message can pass the oldest receive. */
			if (!random_below(&burst.random, 12))
				fate = xfer.untagged ? FATE_TRUNCATED
						     : random_below(&burst.random, FATES);
			xfer.size = random_below(&burst.random, SIZE_MOST + 1);
			burst_add(&burst, xfer, fate);
		}
		burst_run(&burst);
	}
}

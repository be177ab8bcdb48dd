/* What a transfer costs in the steady state, counted at the verbs calls of both ends together. */
#include <string.h>
#include <strings.h>

#include "contract/harness/fixture.h"
#include "devices.h"
#include "spy.h"

#define LONG (16 * MIB)

/* Timers add a frame now and then, so a cost is the least of this many tries. */
#define TRIES 3

static void clear_counts(void)
{
	spy.counts = (struct spy_counts){0};
}

/* Posts two operations on the buffers that they have, and waits for both. */
static void transfer(struct op *send, struct op *receive)
{
	send->done = receive->done = false;
	op_post(receive);
	op_post(send);
	AWAIT(send->done && receive->done);
	CHECK_TRUE(!send->result.entry.err && !receive->result.entry.err);
}

TEST(counts, a_long_message_takes_four_sends_and_registers_each_buffer_once)
{
	struct pair pair = (needs_lockable(16 * LONG), pair_here(CONFIG()));
	struct op *send = op_new(pair.self, OP_SEND, XFER(.size = LONG, .seed = 1));
	struct op *receive = op_new(pair.peer, OP_RECV, XFER(.size = LONG));
	size_t sends = SIZE_MAX;

	clear_counts();
	transfer(send, receive);
	CHECK_EQ(spy.counts.registrations, 2);
	for (int try = 0; try < TRIES && sends > 4; try++) {
		op_erase(receive);
		clear_counts();
		transfer(send, receive);
		sends = spy.counts.sends;
		CHECK_EQ(spy.counts.registrations + spy.counts.windows, 0);
		CHECK_EQ(spy.counts.binds, 1);
		CHECK(spy.counts.most_read_bytes >= 4 * MIB,
		      "only %zu bytes were being read at once",
		      (size_t) spy.counts.most_read_bytes);
	}
	CHECK_EQ(sends, 4);
	expect_payload(receive, LONG, 1);
}

static size_t most_reads_for_many_messages(struct pair pair)
{
	struct op *receives[24];

	pair_hold(pair, true);
	for (size_t i = 0; i < COUNT_OF(receives); i++) {
		receives[i] = post_recv(pair.self, XFER(.size = 80 * KIB));
		post_send(pair.peer, XFER(.size = 80 * KIB, .seed = i));
	}
	node_drive(pair.peer);
	node_hold(pair.self, false);
	AWAIT(peer_value(pair.self, 0, FI_TIDE_PEER_RX_MATCHED) == COUNT_OF(receives));
	node_hold(pair.self, true);
	node_hold(pair.peer, false);
	drive_for(10 * QUIET_MS);
	clear_counts();
	node_hold(pair.self, false);
	for (size_t i = 0; i < COUNT_OF(receives); i++)
		expect_payload(receives[i], 80 * KIB, i);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_RESUMES), 0);
	return spy.counts.most_reads;
}

static void limit_reads(struct node *node, void *depth)
{
	(void) node;
	spy.read_depth = *(int *) depth;
}

/* Either side may have the lesser device. */
TEST(counts, reads_of_several_messages_are_in_flight_up_to_the_lesser_device_s_limit)
{
	int depths[][2] = {{16, 4}, {8, 16}};

	needs_lockable(32 * MIB);
	for (size_t i = 0; i < COUNT_OF(depths); i++) {
		struct node *peer = node_spawn(CONFIG()), *self = node_open(CONFIG());

		node_call(self, limit_reads, &depths[i][0], sizeof(int));
		node_call(peer, limit_reads, &depths[i][1], sizeof(int));
		link_up(self, peer);
		CHECK_EQ(most_reads_for_many_messages((struct pair){self, peer}), i ? 8 : 4);
		nodes_close_all();
	}
}

#define BURST 8

/* The service thread writes out a burst that pauses, so nothing comes between its calls. */
static void send_burst(struct pair pair, size_t count)
{
	struct op *sends[BURST], *last = NULL;

	for (size_t i = 0; i < count; i++) {
		last = post_recv(pair.peer, XFER(.size = 8));
		sends[i] = op_new(pair.self, OP_SEND,
				  XFER(.size = 8, .seed = i, .flags = i + 1 < count ? FI_MORE : 0));
	}
	drive_for(QUIET_MS);
	clear_counts();
	for (size_t i = 0; i < count; i++)
		CHECK_OK(op_try(sends[i]));
	expect_payload(last, 8, count - 1);
}

static size_t cost_of_burst(struct pair pair, size_t count, const atomic_size_t *counter)
{
	size_t least = SIZE_MAX;

	for (int try = 0; try < TRIES; try++) {
		send_burst(pair, count);
		if (*counter < least)
			least = *counter;
	}
	return least;
}

TEST(counts, eight_bytes_take_one_work_request_and_a_burst_one_doorbell)
{
	struct pair pair = pair_here(CONFIG());

	CHECK_EQ(cost_of_burst(pair, 1, &spy.counts.requests), 1);
	CHECK_EQ(cost_of_burst(pair, BURST, &spy.counts.doorbells), 1);
}

static atomic_size_t copied;

/* The provider's copies come here. A sanitizer needs these two names for itself. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
#define COUNTS_COPIES true

/* Headers and the harness's arguments are shorter than this. */
#define COUNTED_MIN 512

static void *count_copy(void *to, const void *from, size_t size)
{
	static void (*volatile const copy)(const void *, void *, size_t) = bcopy;

	if (size >= COUNTED_MIN)
		copied += size;
	copy(from, to, size);
	return to;
}

extern __typeof__(count_copy) memcpy __attribute__((alias("count_copy"), visibility("default")));
extern __typeof__(count_copy) memmove __attribute__((alias("count_copy"), visibility("default")));
#else
#define COUNTS_COPIES false
#endif

TEST(counts, a_message_of_32_kib_is_copied_twice)
{
	struct pair pair = pair_here(CONFIG());
	struct op *send = op_new(pair.self, OP_SEND, XFER(.size = 32 * KIB, .seed = 1));
	struct op *receive = op_new(pair.peer, OP_RECV, XFER(.size = 32 * KIB));
	size_t least = SIZE_MAX;

	for (int try = 0; try < TRIES; try++) {
		copied = 0;
		transfer(send, receive);
		least = copied < least ? copied : least;
	}
	expect_payload(receive, 32 * KIB, 1);
	if (!COUNTS_COPIES)
		skip_test("needs a build by GCC with no sanitizer");
	CHECK_EQ(least, 2 * (32 * KIB));
}

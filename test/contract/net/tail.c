/* Over TCP, a lone long send may complete while its tail is under way. Its buffer is free then. */
#include "contract/fault/sockets.h"

/* The last one ends in a frame too short to be answered early. */
static const size_t sizes[] = {100 * KIB, 300 * KIB + 1, MIB, MIB + 70 * KIB, 2 * MIB + 5};

/* The path holds much less than a tail, and each side moves only when it is driven. */
static struct pair narrow_pair(void)
{
	struct node *self = node_spawn(CONFIG(.notices = true));
	struct pair pair = {self, node_spawn(CONFIG(.notices = true))};

	narrow(pair.peer); /* its listener, since a window that has been offered cannot shrink */
	pair_link(pair.self, pair.peer);
	narrow(pair.self);
	return pair;
}

static void hold_both(struct pair pair, bool held)
{
	node_hold(pair.self, held);
	node_hold(pair.peer, held);
}

static bool ends_in_a_turn(struct pair pair, const struct op *send)
{
	node_drive(pair.peer);
	node_drive(pair.self);
	return send->done;
}

/* Overwrites the buffer as soon as the send completes. Leaves both held; returns the receive. */
static struct op *send_and_overwrite(struct pair pair, size_t size, bool expected)
{
	struct xfer xfer = {.size = size, .seed = size};
	struct op *receive = op_new(pair.peer, OP_RECV, xfer), *send;

	check_case("%zu bytes, %s", size, expected ? "expected" : "unexpected");
	if (expected)
		op_post(receive);
	hold_both(pair, true);
	send = post_send(pair.self, xfer);
	if (!expected) {
		AWAIT(ends_in_a_turn(pair, send) ||
		      peer_value(pair.peer, 0, FI_TIDE_PEER_RX_UNEXPECTED));
		op_post(receive);
	}
	AWAIT(ends_in_a_turn(pair, send));
	expect_done(send);
	op_drop_buffer(send);
	return receive;
}

/* `sequel` lets the tail go on. */
static void each_tail(void (*sequel)(struct pair pair))
{
	size_t early = 0;

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		struct pair pair = narrow_pair();
		struct op *receive = send_and_overwrite(pair, sizes[i], i % 2 == 0);

		early += !receive->done;
		sequel(pair);
		expect_payload(receive, sizes[i], sizes[i]);
		nodes_close_all();
	}
	CHECK(early, "no send completed before its receive, so nothing was tested");
}

static void go_on(struct pair pair)
{
	hold_both(pair, false);
	exchange(pair.self, 0, pair.peer, SMALL);
}

TEST(tcp_tail, a_completed_sends_buffer_may_be_overwritten)
{
	each_tail(go_on);
}

static void break_and_go_on(struct pair pair)
{
	CHECK_TRUE(sever(pair.peer) > 0); /* which discards what it had not read */
	go_on(pair);
	CHECK_TRUE(peer_value(pair.self, 0, FI_TIDE_PEER_RESUMES) > 0);
}

TEST(tcp_tail, L2_a_lost_tail_is_sent_again_as_it_was)
{
	each_tail(break_and_go_on);
}

static void close_sender(struct pair pair)
{
	node_start(pair.self, close_endpoint, NULL, 0);
	node_hold(pair.peer, false);
	node_finish(pair.self, NULL, 0);
	expect_down(pair.peer, 0);
}

TEST(tcp_tail, L6_a_tail_arrives_though_its_sender_closes_at_once)
{
	each_tail(close_sender);
}

/* P4 and P7: what a removal does to transfers towards the peer, and what it costs. */
#include "contract/harness/fixture.h"

#define HEAP_SLACK (256 * KIB)

TEST(removal, P4_unfinished_operations_are_cancelled_and_their_buffers_are_free)
{
	for (int linked = 0; linked < 2; linked++) {
		struct node *self = node_open(CONFIG()), *peer = node_spawn(CONFIG());
		uint64_t key = region_open(peer, LARGE, REMOTE_ACCESS, 1)->key;
		struct op *ops[6], *receive;

		check_case("%s", linked ? "linked" : "still dialling");
		linked ? link_up(self, peer) : insert_peer(self, peer);
		node_stop(peer);
		ops[0] = post_send(self, XFER(.size = LARGE));
		ops[1] = post_send(self, XFER(.tag = 1, .flags = FI_MATCH_COMPLETE));
		ops[2] = post_send(self, XFER(.tag = 1, .flags = FI_DELIVERY_COMPLETE));
		ops[3] = post_read(self, XFER(.size = LARGE, .key = key));
		ops[4] = post_fetch_add(self, XFER(.size = 8, .key = key));
		ops[5] = post_write(self, XFER(.size = LARGE, .key = key));
		CHECK_OK(remove_peer(self, 0));
		for (size_t i = 0; i < COUNT_OF(ops); i++) {
			op_drop_buffer(ops[i]);
			expect_cancelled(ops[i]);
		}

		node_continue(peer);
		exchange(self, insert_peer(self, peer), peer, LARGE);
		receive = post_recv(peer, XFER(.addr = ANY, .size = LARGE));
		drive_for(QUIET_MS);
		CHECK_TRUE(!receive->done || receive->result.entry.err == FI_ECONNRESET);
	}
}

TEST(removal, P4_a_half_sent_message_is_never_received_as_a_success)
{
	struct pair pair = pair_apart(CONFIG());
	struct op *receive = post_recv(pair.peer, XFER(.size = BULK));
	struct op *send = half_fill(pair.self, receive);

	CHECK_OK(remove_peer(pair.self, 0));
	op_drop_buffer(send);
	expect_cancelled(send);
	pair_hold(pair, false);
	expect_error(receive, FI_ECONNRESET);
}

TEST(removal, P4_accepted_injects_are_still_delivered)
{
	for (int linked = 0; linked < 2; linked++) {
		struct node *self = node_open(CONFIG()), *peer = node_spawn(CONFIG());
		struct flood flood = {.size = 4 * KIB, .limit = UINT32_MAX};

		linked ? link_up(self, peer) : insert_peer(self, peer);
		node_stop(peer);
		flood_step(self, &flood);
		CHECK_OK(remove_peer(self, 0));
		node_continue(peer);
		for (uint64_t number = 0; number < flood.sent; number++)
			flood_expect(peer, ANY, flood.size, number);
		expect_quiet(self);
	}
}

TEST(removal, P4_acknowledgements_owed_are_still_delivered)
{
	struct pair pair = pair_apart(CONFIG());
	struct op *send = post_send(pair.peer, XFER(.size = SMALL, .flags = FI_MATCH_COMPLETE));

	expect_unexpected(pair.self, 1);
	post_recv(pair.self, XFER(.size = SMALL));
	CHECK_OK(remove_peer(pair.self, 0));
	expect_done(send);
}

TEST(removal, P5_a_first_message_that_progress_never_saw_is_dropped)
{
	struct pair pair = {node_open(CONFIG()), node_spawn(CONFIG())};
	struct op *any = post_recv(pair.self, XFER(.addr = ANY, .size = SMALL));

	node_hold(pair.self, true);
	insert_peer(pair.self, pair.peer);
	expect_done(post_send(pair.peer,
			      XFER(.addr = insert_peer(pair.peer, pair.self), .size = SMALL)));
	node_drive(pair.peer);
	CHECK_OK(remove_peer(pair.self, 0));
	node_hold(pair.self, false);
	post_send(pair.peer, XFER(.size = SMALL, .seed = 2));
	expect_payload(any, SMALL, 2);
}

TEST(removal, P5_both_sides_may_remove_each_other_at_once)
{
	struct pair pair = pair_apart(CONFIG());

	for (unsigned round = 0; round < 20; round++) {
		pair_hold(pair, round % 2);
		CHECK_OK(remove_peer(pair.self, 0));
		CHECK_OK(remove_peer(pair.peer, 0));
		pair_hold(pair, false);
		link_up(pair.self, pair.peer);
	}
}

TEST(removal, P7_a_small_cq_takes_every_cancellation)
{
	struct node *self = node_open(CONFIG(.cq_size = 2));
	struct op *posted[3000];

	insert_peer(self, self);
	for (size_t i = 0; i < COUNT_OF(posted); i++)
		posted[i] = post_recv(self, XFER(.tag = i));
	CHECK_OK(remove_peer(self, 0));
	for (size_t i = 0; i < COUNT_OF(posted); i++)
		expect_cancelled(posted[i]);
}

TEST(removal, P7_other_peers_traffic_goes_on)
{
	struct pair pair = pair_apart(CONFIG());
	struct node *removed = node_open(CONFIG());
	struct stream in = {pair.peer, pair.self, .random = 1},
		      out = {pair.self, pair.peer, .random = 2};

	insert_peer(removed, pair.self);
	for (unsigned round = 0; round < 10; round++) {
		CHECK_EQ(insert_peer(pair.self, removed), 1);
		deliver(removed, XFER(.size = SMALL));
		stream_run(&in, 10);
		stream_run(&out, 10);
		CHECK_OK(remove_peer(pair.self, 1));
	}
	stream_finish(&in);
	stream_finish(&out);
}

TEST(removal, P7_what_the_peer_held_comes_back_whether_it_lives_or_dies)
{
	struct pair first = pair_apart(CONFIG());
	struct usage before = (expect_working(first), usage_of(NULL));

	for (int dies = 0; dies < 2; dies++) {
		struct node *peer = node_spawn(CONFIG());

		check_case("%s", dies ? "dead" : "alive");
		CHECK_EQ(link_up(first.self, peer), 1);
		exchange(first.self, 1, peer, LARGE);
		node_stop(peer);
		CHECK_OK(fi_tinject(first.self->ep, "", 1, 1, 0));
		CHECK_OK(remove_peer(first.self, 1));
		dies ? node_kill(peer) : node_continue(peer);
		expect_released(first.self, &before);
		AWAIT(usage_of(NULL).heap < before.heap + HEAP_SLACK);
	}
}

static void send_and_remove(struct pair pair, uint64_t first, uint64_t end)
{
	for (uint64_t number = first; number < end; number++) {
		struct op *send;

		CHECK_EQ(insert_peer(pair.self, pair.peer), 0);
		send = post_send(pair.self, XFER(.tag = number, .size = SMALL, .seed = number));
		expect_done(send);
		op_free(send);
		test_feed_watchdog();
		CHECK_OK(remove_peer(pair.self, 0));
		flood_expect(pair.peer, ANY, SMALL, number);
	}
}

TEST(churn, one_address_is_inserted_used_and_removed_ten_thousand_times)
{
	struct pair pair = {node_open(CONFIG()), node_open(CONFIG())};
	size_t rounds = scaled_count(THREAD_SANITIZER ? 1000 : 10000), before;

	send_and_remove(pair, 0, rounds / 10);
	before = usage_of(NULL).heap;
	send_and_remove(pair, rounds / 10, rounds);
	AWAIT(usage_of(NULL).heap < before + HEAP_SLACK);
}

TEST(churn, the_next_owners_of_dead_peers_indices_inherit_nothing)
{
	static const fi_addr_t dead[] = {5, 2}, taken[] = {2, 5, 8};
	struct node *self = node_open(CONFIG()), *peers[8];

	for (fi_addr_t addr = 0; addr < COUNT_OF(peers); addr++) {
		peers[addr] = (addr % 3 == 2 ? node_spawn : node_open)(CONFIG());
		CHECK_EQ(link_up(self, peers[addr]), addr);
		deliver(peers[addr], XFER(.size = SMALL, .seed = addr));
	}
	for (size_t i = 0; i < COUNT_OF(dead); i++) {
		node_kill(peers[dead[i]]);
		CHECK_OK(remove_peer(self, dead[i]));
	}
	for (size_t i = 0; i < COUNT_OF(taken); i++) {
		struct node *heir = node_open(CONFIG());
		struct op *receive;

		CHECK_EQ(link_up(self, heir), taken[i]);
		receive = post_recv(self, XFER(.addr = taken[i], .size = SMALL));
		post_send(heir, XFER(.size = SMALL, .seed = 100));
		expect_payload(receive, SMALL, 100);
	}
	for (fi_addr_t addr = 0; addr < COUNT_OF(peers); addr++)
		if (addr % 3 != 2)
			expect_payload(post_recv(self, XFER(.addr = ANY, .size = SMALL)), SMALL,
				       addr);
	expect_no_message(self, 0);
}

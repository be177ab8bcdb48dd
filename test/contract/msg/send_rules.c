/* L1 and L8: first sends, and when a send completes. */
#include "contract/harness/fixture.h"

#define QUEUE_SIZE 16

TEST(first_use, L1_sends_queue_until_the_link_is_up_and_only_a_full_queue_refuses)
{
	struct node *self = node_open(CONFIG(.tx_size = QUEUE_SIZE)), *peer = node_spawn(CONFIG());
	struct op *sends[QUEUE_SIZE + 1];

	insert_peer(self, peer);
	node_stop(peer);
	for (size_t i = 0; i < COUNT_OF(sends); i++) {
		sends[i] = op_new(self, OP_SEND,
				  XFER(.tag = i, .size = i % 3 ? SMALL : LARGE, .seed = i));
		CHECK_EQ(op_try(sends[i]), i < QUEUE_SIZE ? 0 : -FI_EAGAIN);
	}
	expect_pending(sends[1]);
	node_continue(peer);
	op_post(sends[QUEUE_SIZE]);
	for (size_t i = 0; i < COUNT_OF(sends); i++) {
		flood_expect(peer, ANY, sends[i]->xfer.size, i);
		expect_done(sends[i]);
	}
	expect_path(self, 0);
}

TEST(first_use, L1_both_sides_inject_at_once_and_get_one_link)
{
	struct node *host = node_spawn(CONFIG(.bare = true));

	for (size_t round = 0; round < scaled_count(40); round++) {
		struct flood flood = {.size = SMALL, .limit = 10};
		struct node *nodes[] = {node_open(CONFIG(.notices = true)),
					node_spawn(CONFIG(.notices = true, .beside = host))};

		for (size_t i = 0; i < 2; i++)
			insert_peer(nodes[i], nodes[!i]);
		node_start(nodes[1], flood_step, &flood, sizeof(flood));
		flood_step(nodes[0], &flood);
		node_finish(nodes[1], NULL, 0);
		for (size_t i = 0; i < 2; i++) {
			for (uint64_t number = 0; number < flood.limit; number++)
				flood_expect(nodes[i], 0, SMALL, number);
			expect_up(nodes[i]);
		}
		expect_working(((struct pair){nodes[0], nodes[1]}));
		for (size_t i = 0; i < 2; i++) {
			CHECK_EQ(nodes[i]->event_count, 1);
			CHECK_EQ(peer_value(nodes[i], 0, FI_TIDE_PEER_RX_UNEXPECTED), 0);
		}
		node_close(nodes[0]);
		node_close(nodes[1]);
		CHECK_OK(remove_peer(host, 0));
	}
}

enum moment {
	AT_ONCE,
	ON_ARRIVAL,
	ON_MATCH
};

static void expect_done_at(struct op *send, enum moment moment, enum moment now)
{
	if (moment == now)
		expect_done(send);
	else if (moment > now)
		expect_pending(send);
}

TEST(completion_levels, L8_each_is_honoured_as_a_flag_and_as_the_default)
{
	static const struct {
		uint64_t flags;
		enum moment moment;
	} levels[] = {{0, AT_ONCE},
		      {FI_INJECT_COMPLETE, AT_ONCE},
		      {FI_TRANSMIT_COMPLETE, ON_ARRIVAL},
		      {FI_DELIVERY_COMPLETE, ON_ARRIVAL},
		      {FI_MATCH_COMPLETE, ON_MATCH}};
	struct node *peer = node_spawn(CONFIG());

	for (size_t i = 0; i < 2 * COUNT_OF(levels); i++) {
		uint64_t flags = levels[i / 2].flags;
		struct node *self = node_open(CONFIG(.tx_flags = i % 2 ? flags : 0));
		struct op *send =
			op_new(self, OP_SEND, XFER(.size = SMALL, .seed = i, .flags = flags));

		check_case("%#jx %s", (uintmax_t) flags, i % 2 ? "by default" : "as a flag");
		link_up(self, peer);
		node_stop(peer);
		CHECK_OK(i % 2 ? fi_tsend(self->ep, send->buffer, SMALL, NULL, 0, 0, send)
			       : op_try(send));
		expect_done_at(send, levels[i / 2].moment, AT_ONCE);
		if (send->done)
			op_drop_buffer(send);
		node_continue(peer);
		expect_done_at(send, levels[i / 2].moment, ON_ARRIVAL);
		expect_payload(post_recv(peer, XFER(.addr = ANY, .size = SMALL)), SMALL, i);
		expect_done(send);
	}
}

TEST(completion_levels, L8_a_delivered_large_message_needs_no_more_of_its_sender)
{
	struct pair pair = {node_open(CONFIG()), node_spawn(CONFIG())};
	struct op *receive =
		(link_up(pair.self, pair.peer), post_recv(pair.self, XFER(.size = BULK)));

	expect_done(
		post_send(pair.peer, XFER(.size = BULK, .seed = 1, .flags = FI_DELIVERY_COMPLETE)));
	CHECK_TRUE(op_holds(receive, 0, BULK, 1));
	node_kill(pair.peer);
	expect_done(receive);
}

/* Returns with accepted injects that the held peer's credit keeps from being sent. */
static struct pair back_up(void)
{
	struct pair pair = pair_up();
	struct flood flood = {.size = 4 * KIB, .limit = UINT32_MAX};

	node_hold(pair.peer, true);
	flood_step(pair.self, &flood);
	CHECK_TRUE(peer_value(pair.self, 0, FI_TIDE_PEER_TX_QUEUED));
	return pair;
}

TEST(completion_levels, L8_each_inject_that_a_reset_keeps_back_gives_an_error)
{
	struct pair pair = back_up();
	uint64_t queued = peer_value(pair.self, 0, FI_TIDE_PEER_TX_QUEUED);

	node_kill(pair.peer);
	expect_down(pair.self, FI_ECONNRESET);
	CHECK_TRUE(expect_stray(pair.self, FI_ECONNRESET)->entry.flags & FI_SEND);
	AWAIT(pair.self->stray_count == queued);
}

TEST(completion_levels, L8_injects_that_an_orderly_end_or_a_removal_drops_give_none)
{
	for (int removes = 0; removes < 2; removes++) {
		struct pair pair = back_up();

		if (removes) {
			CHECK_OK(remove_peer(pair.peer, 0));
			node_hold(pair.peer, false);
		} else {
			node_close(pair.peer);
		}
		AWAIT(!peer_value(pair.self, 0, FI_TIDE_PEER_TX_QUEUED));
		drive_for(QUIET_MS);
		CHECK_EQ(pair.self->stray_count, 0);
	}
}

TEST(completion_levels, an_unmatched_large_message_holds_up_neither_side)
{
	struct pair pair = pair_apart(CONFIG());
	struct op *sends[3];

	for (uint64_t i = 0; i < COUNT_OF(sends); i++)
		sends[i] = post_send(pair.self,
				     XFER(.tag = i, .size = i == 1 ? BULK : SMALL, .seed = i));
	for (uint64_t i = 0; i < COUNT_OF(sends); i += 2) {
		expect_payload(post_recv(pair.peer, XFER(.tag = i, .size = SMALL)), SMALL, i);
		expect_done(sends[i]);
	}
	expect_payload(post_recv(pair.peer, XFER(.tag = 1, .size = BULK)), BULK, 1);
	expect_done(sends[1]);
}

/* L6: an orderly end. */
#include "contract/harness/fixture.h"
#include "contract/link/traffic.h"

#define FLOOD_SIZE (4 * KIB)
#define ENDLESS 100000

/* Leaves accepted injects queued at the sender, beyond what the path holds. */
static struct flood back_up(struct node *sender)
{
	struct flood flood = {.size = FLOOD_SIZE, .limit = ENDLESS};

	node_call(sender, flood_step, &flood, sizeof(flood));
	CHECK_TRUE(flood.sent < ENDLESS);
	return flood;
}

TEST(orderly_end, L6_accepted_injects_arrive_first)
{
	struct pair pair = pair_up();
	struct flood flood;

	node_hold(pair.self, true);
	flood = back_up(pair.peer);
	node_hold(pair.self, false);
	node_close(pair.peer);
	CHECK_EQ(expect_down(pair.self, 0)->dropped, 0);
	for (uint64_t number = 0; number < flood.sent; number++)
		flood_expect(pair.self, 0, FLOOD_SIZE, number);
	expect_quiet(pair.self);
}

static void inject_and_close(struct node *node, void *flood)
{
	flood_step(node, flood);
	close_endpoint(node, NULL);
}

TEST(orderly_end, L6_injects_arrive_though_the_link_was_not_yet_up)
{
	struct node *self = node_open(CONFIG()), *peer = node_spawn(CONFIG());
	struct flood flood = {.size = SMALL, .limit = 10};

	insert_peer(peer, self);
	node_call(peer, inject_and_close, &flood, sizeof(flood));
	node_close(peer);
	for (uint64_t number = 0; number < flood.limit; number++)
		flood_expect(self, FI_ADDR_UNSPEC, SMALL, number);
}

static void receive_and_close(struct node *node, void *xfer)
{
	expect_done(post_recv(node, *(struct xfer *) xfer));
	close_endpoint(node, NULL);
}

TEST(orderly_end, L6_acknowledgements_owed_arrive_first)
{
	struct node *self = node_open(CONFIG());
	struct xfer sends[] = {{.size = SMALL, .flags = FI_DELIVERY_COMPLETE},
			       {.size = SMALL, .flags = FI_MATCH_COMPLETE},
			       {.size = LARGE, .flags = FI_DELIVERY_COMPLETE},
			       {.size = LARGE}};

	for (struct xfer *send = sends; send < sends + COUNT_OF(sends); send++) {
		struct node *peer = node_spawn(CONFIG());
		struct xfer receive = {.size = send->size};

		send->addr = link_up(self, peer);
		node_start(peer, receive_and_close, &receive, sizeof(receive));
		expect_done(post_send(self, *send));
		node_finish(peer, NULL, 0);
	}
}

TEST(orderly_end, L6_only_unfinished_transfers_fail)
{
	struct pair pair = pair_up();
	struct op *posted = post_recv(pair.self, XFER(.tag = 1, .size = SMALL));
	struct op *unmatched = post_send(pair.self, XFER(.tag = 2, .size = LARGE));

	deliver(pair.peer, XFER(.tag = 3, .size = SMALL, .seed = 3));
	node_close(pair.peer);
	expect_down(pair.self, 0);
	expect_error(unmatched, FI_ECONNRESET);
	expect_pending(posted);
	expect_payload(post_recv(pair.self, XFER(.tag = 3, .size = SMALL)), SMALL, 3);

	node_restart(pair.peer);
	insert_peer(pair.peer, pair.self);
	post_send(pair.peer, XFER(.tag = 1, .size = SMALL, .seed = 1));
	expect_payload(posted, SMALL, 1);
}

TEST(orderly_end, L6_unexpected_messages_outlive_the_next_epoch)
{
	struct pair pair = pair_up();

	deliver(pair.peer, XFER(.tag = 1, .size = SMALL, .seed = 1));
	node_close(pair.peer);
	node_restart(pair.peer);
	insert_peer(pair.peer, pair.self);
	expect_working(pair);
	expect_payload(post_recv(pair.self, XFER(.tag = 1, .size = SMALL)), SMALL, 1);
}

static void close_both(struct node *nodes[static 2])
{
	for (size_t i = 0; i < 2; i++)
		node_start(nodes[i], close_endpoint, NULL, 0);
	AWAIT(!node_busy(nodes[0]) && !node_busy(nodes[1]));
}

TEST(orderly_end, L6_two_that_close_together_do_not_wait_for_each_other)
{
	struct node *nodes[2];

	for (size_t i = 0; i < 2; i++)
		nodes[i] = node_spawn(CONFIG());
	link_up(nodes[0], nodes[1]);
	pair_hold((struct pair){nodes[0], nodes[1]}, true);
	for (size_t i = 0; i < 2; i++)
		back_up(nodes[i]);
	close_both(nodes);
}

TEST(orderly_end, L6_nor_do_two_that_have_no_room_for_unexpected_messages)
{
	struct node *nodes[2];

	setting("FI_TIDE_UNEXPECTED_MAX", "64K");
	for (size_t i = 0; i < 2; i++)
		nodes[i] = node_spawn(CONFIG());
	link_up(nodes[0], nodes[1]);
	for (size_t i = 0; i < 2; i++)
		flood_until_blocked(nodes[i],
				    &(struct flood){.size = FLOOD_SIZE, .limit = ENDLESS});
	close_both(nodes);
}

/* Returns a node in the middle of fi_close, with injects that its stopped peer has not taken. */
static struct node *close_towards_stopped(struct node *stopped)
{
	struct node *closer = node_spawn(CONFIG());

	log_capture(closer);
	link_up(closer, stopped);
	node_hold(stopped, true);
	node_stop(stopped); /* first, or its service thread may keep up with a slow sender */
	back_up(closer);
	node_start(closer, close_endpoint, NULL, 0);
	return closer;
}

TEST(orderly_end, L6_a_death_ends_the_linger)
{
	struct node *peer = node_spawn(CONFIG()), *closer;

	closer = close_towards_stopped(peer);
	drive_for(QUIET_MS);
	CHECK_TRUE(node_busy(closer));
	node_kill(peer);
	AWAIT(!node_busy(closer));
	CHECK_EQ(log_warnings(closer, "FI_TIDE_LINGER_MS"), 0);
}

TEST(orderly_end, L6_the_linger_is_bounded_and_logged)
{
	struct node *peer = node_spawn(CONFIG(.notices = true)), *closer;

	setting_ms("FI_TIDE_LINGER_MS", EXPIRING_LINGER_MS);
	closer = close_towards_stopped(peer);
	AWAIT(!node_busy(closer));
	CHECK_EQ(log_warnings(closer, "FI_TIDE_LINGER_MS"), 1);

	/* Data was lost, so the peer must not take this for an orderly end. */
	node_continue(peer);
	node_hold(peer, false);
	expect_up(peer);
	expect_down(peer, FI_ECONNRESET);
}

static void send_until_one_is_queued(struct node *node, void *count)
{
	static const uint8_t bytes[200];
	struct fi_cq_tagged_entry entry;

	for (;; ++*(size_t *) count) {
		CHECK_OK(fi_tsend(node->ep, bytes, sizeof(bytes), NULL, 0, 0, NULL));
		if (fi_cq_read(node->cq, &entry, 1) != 1)
			break;
	}
	close_endpoint(node, NULL);
}

TEST(orderly_end, L6_a_full_ring_still_takes_the_goodbye)
{
	struct pair pair;
	size_t count = 0;

	if (expected_path() != FI_TIDE_PATH_SHM)
		skip_test("only shared memory has a ring");
	pair = pair_up();
	node_hold(pair.self, true);
	node_call(pair.peer, send_until_one_is_queued, &count, sizeof(count));
	node_hold(pair.self, false);
	expect_down(pair.self, 0);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_RX_UNEXPECTED), count);
}

TEST(orderly_end, L6_an_idle_peer_does_not_hold_up_the_close)
{
	struct node *peer = node_spawn(CONFIG()), *closer;

	closer = node_spawn(CONFIG());
	link_up(closer, peer);
	node_hold(peer, true);
	expect_done(post_send(closer, XFER(.size = SMALL, .seed = 1)));
	node_close(closer);
	node_hold(peer, false);
	expect_payload(post_recv(peer, XFER(.size = SMALL)), SMALL, 1);
}

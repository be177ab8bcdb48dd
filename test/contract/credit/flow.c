/* C1: the window, the bound on unexpected messages, and what never waits for either. */
#include "contract/harness/fixture.h"

#define BOUND (4 * MIB)
#define BOUND_TEXT "4194304"
#define HEAP_ALLOWANCE (4 * MIB) /* for the window and the link's own buffers */
#define WARNING "FI_TIDE_UNEXPECTED_MAX"
#define FLOODED (256 * MIB)
#define OTHER_TAG (1ULL << 40)

static struct node *open_bounded(void)
{
	setting("FI_TIDE_UNEXPECTED_MAX", BOUND_TEXT);
	log_capture(NULL);
	return node_open(CONFIG(.notices = true));
}

static struct pair pair_bounded(void)
{
	struct node *self = open_bounded();

	return pair_link(self, node_spawn(CONFIG(.notices = true)));
}

static struct flood fill_pool(struct node *sender, size_t size)
{
	struct flood flood = {.size = size, .limit = FLOODED / (size + 64)};

	do
		flood_until_blocked(sender, &flood);
	while (!log_warnings(NULL, WARNING) && flood.sent < flood.limit);
	return flood;
}

static void expect_capped_and_drained(struct node *self, struct node *sender, fi_addr_t from,
				      size_t size)
{
	size_t before = usage_of(self).heap;
	struct flood flood = fill_pool(sender, size);
	size_t held = usage_of(self).heap - before;

	CHECK(held > BOUND / 2 && held < BOUND + HEAP_ALLOWANCE, "%zu bytes are held", held);
	for (uint64_t number = 0; number < flood.sent; number++)
		flood_expect(self, from, size, number);
	CHECK_EQ(log_warnings(self, WARNING), 1);
	exchange(sender, 0, self, LARGE);
}

TEST(flood, C1_is_capped_and_drains_in_order)
{
	struct pair pair = pair_bounded();

	expect_capped_and_drained(pair.self, pair.peer, 0, 4 * KIB);
}

TEST(flood, C1_of_empty_messages_is_capped_too)
{
	struct pair pair = pair_bounded();

	expect_capped_and_drained(pair.self, pair.peer, 0, 0);
}

TEST(flood, C1_from_an_unknown_peer_is_capped_too)
{
	struct node *self = open_bounded(), *unknown = node_spawn(CONFIG());

	insert_peer(unknown, self);
	expect_capped_and_drained(self, unknown, FI_ADDR_UNSPEC, KIB);
}

TEST(flood, C1_of_large_messages_is_capped_too)
{
	struct pair pair = pair_bounded();
	struct op *sends[800];
	size_t before = usage_of(pair.self).heap;

	for (size_t i = 0; i < COUNT_OF(sends); i++)
		sends[i] = post_send(pair.peer, XFER(.size = 128 * KIB, .tag = i, .seed = i));
	drive_for(5 * QUIET_MS);
	CHECK_TRUE(usage_of(pair.self).heap < before + BOUND + HEAP_ALLOWANCE);
	for (size_t i = 0; i < COUNT_OF(sends); i++) {
		flood_expect(pair.self, 0, 128 * KIB, i);
		expect_done(sends[i]);
	}
}

TEST(flood, C1_lets_other_peers_through)
{
	struct pair pair = pair_bounded();
	struct node *other = node_spawn(CONFIG());
	struct xfer xfer = {.tag = OTHER_TAG, .size = SMALL, .seed = 1};
	fi_addr_t addr;

	fill_pool(pair.peer, KIB);
	addr = link_up(pair.self, other);
	/* Many windows' worth, and then one that has to wait for its receive. */
	for (unsigned i = 0; i < 200; i++)
		exchange(other, 0, pair.self, i % 10 ? 15 * KIB : LARGE);
	deliver(other, xfer);
	xfer.addr = addr;
	expect_payload(post_recv(pair.self, xfer), SMALL, 1);
}

TEST(flood, C1_holds_up_neither_replies_nor_matched_data)
{
	struct pair pair = pair_bounded();
	struct region *region = region_open(pair.peer, LARGE, REMOTE_ACCESS, 1);
	struct xfer early = {.tag = OTHER_TAG, .size = LARGE, .seed = 1};
	struct xfer matched = {.tag = OTHER_TAG, .size = SMALL};
	struct op *send = post_send(pair.peer, early);

	fill_pool(pair.peer, KIB);
	payload_fill(region->bytes, LARGE, 2);
	expect_payload(post_read(pair.self, XFER(.size = LARGE, .key = region->key)), LARGE, 2);
	expect_done(post_fetch_add(pair.self, XFER(.size = 8, .key = region->key)));
	exchange(pair.self, 0, pair.peer, LARGE);
	post_recv(pair.peer, matched);
	matched.flags = FI_MATCH_COMPLETE;
	expect_done(post_send(pair.self, matched));

	expect_payload(post_recv(pair.self, early), LARGE, 1);
	expect_done(send);
}

TEST(flood, C1_a_removal_makes_room_for_the_others)
{
	struct pair pair = pair_bounded();
	struct node *other = node_spawn(CONFIG());
	fi_addr_t addr = link_up(pair.self, other);
	struct flood flood;

	fill_pool(pair.peer, KIB);
	node_kill(pair.peer);
	flood = fill_pool(other, KIB);
	CHECK_OK(remove_peer(pair.self, 0));
	flood.limit = flood.sent + BOUND / 4 / KIB;
	flood_all(other, &flood);
	for (uint64_t number = 0; number < flood.sent; number++)
		flood_expect(pair.self, addr, KIB, number);
}

TEST(credit, C1_unmatched_messages_of_any_size_and_kind_block_nothing)
{
	static const size_t sizes[] = {0, SMALL, 15 * KIB, 60 * KIB, LARGE};
	static const uint64_t kinds[] = {0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE};
	struct pair pair = pair_up();
	struct op *sends[300];

	for (size_t i = 0; i < COUNT_OF(sends); i++)
		sends[i] = post_send(pair.peer, XFER(.size = sizes[i % 5], .flags = kinds[i % 3],
						     .untagged = i % 2, .seed = i));
	expect_working(pair);
	for (size_t i = 0; i < COUNT_OF(sends); i++) {
		struct op *receive =
			post_recv(pair.self, XFER(.size = sizes[i % 5], .untagged = i % 2));

		expect_payload(receive, sizes[i % 5], i);
		expect_done(sends[i]);
		op_free(receive);
	}
}

/* What is sent ahead of a match fills the path, and the receiver is not there to say stop. */
TEST(credit, C1_unmatched_rndv_messages_hold_no_send_up_while_the_receiver_is_away)
{
	struct pair pair = pair_here((struct config){0});
	struct op *sends[6], *last;

	node_hold(pair.self, true);
	for (size_t i = 0; i < COUNT_OF(sends); i++)
		sends[i] = post_send(pair.peer, XFER(.size = 4 * MIB, .seed = i));
	last = post_send(pair.peer, XFER(.size = SMALL, .tag = 1, .seed = 9));
	expect_done(last);

	node_hold(pair.self, false);
	expect_payload(post_recv(pair.self, XFER(.size = SMALL, .tag = 1)), SMALL, 9);
	for (size_t i = 0; i < COUNT_OF(sends); i++) {
		expect_payload(post_recv(pair.self, XFER(.size = 4 * MIB)), 4 * MIB, i);
		expect_done(sends[i]);
	}
}

TEST(credit, C1_the_default_holds_a_million_messages_for_any_order)
{
	const uint64_t prime_stride = 7919;
	struct pair pair = pair_up();
	struct flood flood = {.size = 8, .limit = scaled_count(1000000)};

	flood_all(pair.peer, &flood);
	AWAIT(peer_value(pair.self, 0, FI_TIDE_PEER_RX_UNEXPECTED) == flood.limit);
	for (uint64_t i = 0; i < flood.limit; i++) {
		uint64_t number = (flood.limit - 1 - i) * prime_stride % flood.limit;
		struct op *receive = post_recv(pair.self, XFER(.size = 8, .tag = number));

		expect_payload(receive, 8, number);
		op_free(receive);
		if (!(i % 100000))
			test_feed_watchdog();
	}
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_RX_UNEXPECTED), 0);
}

TEST(credit, C1_is_spent_by_sending_and_returns_when_the_peer_reads)
{
	struct pair pair = pair_up();
	uint64_t window = peer_value(pair.self, 0, FI_TIDE_PEER_TX_WINDOW);
	struct flood flood = {.size = 4 * KIB, .limit = 8};

	node_stop(pair.peer);
	flood_all(pair.self, &flood);
	CHECK_TRUE(peer_value(pair.self, 0, FI_TIDE_PEER_TX_CREDITS) <= window - 32 * KIB);
	node_continue(pair.peer);
	flood.limit = 4 * window / flood.size;
	flood_all(pair.self, &flood);
	AWAIT(peer_value(pair.peer, 0, FI_TIDE_PEER_RX_UNEXPECTED) == flood.limit);
	expect_credits(pair, window - 1);
}

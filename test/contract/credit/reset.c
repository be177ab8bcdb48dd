/* C2 and C4: a new epoch owes nothing to the last. */
#include "contract/link/traffic.h"

/* Notices alternate between up and down, and an end names the epoch that began. */
struct history {
	struct node *node;
	uint64_t epoch;
	bool up;
};

static void follow(struct history *history)
{
	while (history->node->events_seen < history->node->event_count) {
		if (history->up) {
			CHECK_EQ(expect_down(history->node, FI_ECONNRESET)->epoch, history->epoch);
		} else {
			uint64_t epoch = expect_up(history->node)->epoch;

			CHECK_TRUE(epoch > history->epoch);
			history->epoch = epoch;
		}
		history->up = !history->up;
	}
}

static struct history history_of(struct node *node)
{
	return (struct history){node, peer_value(node, 0, FI_TIDE_PEER_EPOCH), true};
}

/* Resets that are still on their way may each fail one attempt. */
static void get_through(struct node *sender)
{
	struct xfer xfer = {.flags = FI_DELIVERY_COMPLETE};

	AWAIT(!op_wait(post_send(sender, xfer))->entry.err);
}

static void expect_fresh_epoch(struct pair pair)
{
	expect_down(pair.self, FI_ECONNRESET);
	expect_down(pair.peer, FI_ECONNRESET);
	expect_up(pair.self);
	expect_up(pair.peer);
	expect_credits(pair, 0);
}

TEST(credit_reset, C2_an_exhausted_window_is_whole_again)
{
	struct pair pair = (setting("FI_TIDE_UNEXPECTED_MAX", "1048576"), pair_up());

	for (unsigned round = 0; round < 3; round++) {
		struct flood out = {.size = KIB, .limit = MIB}, in = out;

		flood_until_blocked(pair.self, &out);
		flood_until_blocked(pair.peer, &in);
		CHECK_TRUE(out.sent > MIB / 2 / KIB && in.sent > MIB / 2 / KIB);
		CHECK_OK(reset_peer(round % 2 ? pair.self : pair.peer, 0));
		expect_fresh_epoch(pair);
	}
	expect_working(pair);
}

/* The pauses are a fraction of a handshake, so that resets fall into every part of it. */
TEST(credit_reset, C2_both_sides_agree_after_any_sequence_of_resets)
{
	struct pair pair = pair_up();
	struct history sides[] = {history_of(pair.self), history_of(pair.peer)};
	uint64_t random = 1;

	for (size_t round = 0; round < scaled_count(40); round++) {
		for (size_t resets = 1 + random_below(&random, 6); resets; resets--) {
			struct node *node = sides[random_below(&random, 2)].node;

			if (random_below(&random, 2))
				post_send(node, XFER(.size = random_below(&random, 100 * KIB)));
			CHECK_OK(reset_peer(node, 0));
			for (size_t pause = random_below(&random, 30); pause; pause--)
				drive_for(0);
		}
		for (size_t side = 0; side < 2; side++)
			get_through(sides[side].node);
		expect_credits(pair, KIB);
		for (size_t side = 0; side < 2; side++) {
			AWAIT((follow(&sides[side]), sides[side].up));
			CHECK_EQ(peer_value(sides[side].node, 0, FI_TIDE_PEER_EPOCH),
				 sides[side].epoch);
		}
	}
	expect_working(pair);
}

TEST(credit_reset, C4_no_unexpected_message_survives_into_the_new_epoch)
{
	struct pair pair = pair_up();
	struct xfer xfer = {.tag = 1, .size = SMALL, .seed = 1};
	struct op *receive;

	deliver(pair.peer, xfer);
	node_hold(pair.self, true);
	expect_done(post_send(pair.peer, xfer)); /* this one is still in the path */
	CHECK_OK(reset_peer(pair.peer, 0));
	node_hold(pair.self, false);
	expect_fresh_epoch(pair);

	receive = post_recv(pair.self, xfer);
	expect_pending(receive);
	xfer.seed = 2;
	post_send(pair.peer, xfer);
	expect_payload(receive, SMALL, 2);
}

TEST(credit_reset, C4_no_write_lands_after_the_new_epoch_shows)
{
	struct pair pair = pair_up();
	struct region *region = region_open(pair.self, BULK, REMOTE_ACCESS, 1);
	struct op *write;

	node_hold(pair.self, true);
	write = post_write(pair.peer, XFER(.size = BULK, .seed = 1, .key = region->key));
	CHECK_OK(reset_peer(pair.peer, 0));
	expect_error(write, FI_ECONNRESET);
	node_hold(pair.self, false);
	expect_down(pair.self, FI_ECONNRESET);
	expect_up(pair.self);

	payload_fill(region->bytes, BULK, 2);
	expect_working(pair);
	CHECK_TRUE(payload_matches(region->bytes, BULK, 2));
}

/* The new send is the first of its epoch as the old one was, so only the epoch tells them apart. */
TEST(credit_reset, C4_no_old_acknowledgement_completes_a_new_send)
{
	struct pair pair = pair_up();
	struct xfer send = {.size = SMALL, .flags = FI_MATCH_COMPLETE}, receive = {.size = SMALL};
	struct op *old, *new;

	CHECK_OK(reset_peer(pair.self, 0));
	expect_fresh_epoch(pair);
	old = post_send(pair.self, send);
	AWAIT(peer_value(pair.peer, 0, FI_TIDE_PEER_RX_UNEXPECTED) == 1);
	node_hold(pair.self, true);
	expect_done(post_recv(pair.peer, receive));
	CHECK_OK(reset_peer(pair.self, 0));
	send.seed = 1;
	new = post_send(pair.self, send);
	node_hold(pair.self, false);

	op_wait(old);
	AWAIT(peer_value(pair.peer, 0, FI_TIDE_PEER_RX_UNEXPECTED) == 1);
	expect_pending(new);
	expect_payload(post_recv(pair.peer, receive), SMALL, 1);
	expect_done(new);
}

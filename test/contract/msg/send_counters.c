/* L8: a counter counts no inject as a success that has not reached its completion level. */
#include <string.h>

#include "contract/harness/fixture.h"

#define INJECTS 100

static uint64_t counted(const struct node *node)
{
	return fi_cntr_read(node->tx_counter) + fi_cntr_readerr(node->tx_counter);
}

/* Leaves out what linking counted. */
static struct pair pair_counting(uint64_t tx_flags)
{
	struct node *self = node_open(CONFIG(.counters = true, .tx_flags = tx_flags));
	struct pair pair = {self, node_spawn(CONFIG())};

	link_up(self, pair.peer);
	CHECK_OK(fi_cntr_set(self->tx_counter, 0));
	return pair;
}

TEST(inject_counts, L8_follow_the_completion_level_of_op_flags)
{
	static const uint64_t levels[] = {FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE,
					  FI_MATCH_COMPLETE};

	for (size_t i = 0; i < COUNT_OF(levels); i++) {
		struct pair pair = pair_counting(levels[i]);
		struct region *region = region_open(pair.peer, 16, REMOTE_ACCESS, 1);
		struct fid_ep *ep = pair.self->ep;
		const uint64_t word = 7, messages = 2, accesses = 2;

		check_case("%#jx", (uintmax_t) levels[i]);
		node_stop(pair.peer);
		CHECK_OK(fi_inject_write(ep, &word, 8, 0, 0, region->key));
		CHECK_OK(fi_inject_atomic(ep, &word, 1, 0, 8, region->key, FI_UINT64,
					  FI_ATOMIC_WRITE));
		CHECK_OK(fi_inject(ep, &word, 8, 0));
		CHECK_OK(fi_tinject(ep, &word, 8, 0, 0));
		drive_for(QUIET_MS);
		CHECK_EQ(counted(pair.self), 0);

		node_continue(pair.peer);
		expect_unexpected(pair.peer, messages);
		if (levels[i] == FI_MATCH_COMPLETE) {
			drive_for(QUIET_MS);
			CHECK_TRUE(counted(pair.self) <= accesses);
			post_recv(pair.peer, XFER(.size = 8, .untagged = true));
			post_recv(pair.peer, XFER(.size = 8));
		}
		AWAIT(fi_cntr_read(pair.self->tx_counter) == accesses + messages);
		CHECK_TRUE(!memcmp(region->bytes, &word, 8) &&
			   !memcmp(region->bytes + 8, &word, 8));
		expect_quiet(pair.self);
	}
}

static void remove_or_close(struct node *node, bool removes)
{
	check_case("%s", removes ? "a removal" : "a close");
	if (removes)
		CHECK_OK(remove_peer(node, 0));
	else
		node_call(node, close_endpoint, NULL, 0);
	node_hold(node, false);
}

TEST(inject_counts, L8_only_the_writes_that_landed_are_successes)
{
	for (int removes = 0; removes < 2; removes++) {
		struct pair pair = pair_counting(FI_DELIVERY_COMPLETE);
		struct region *region = region_open(pair.peer, INJECTS, REMOTE_ACCESS, 1);
		uint64_t landed = 0;

		node_hold(pair.peer, true);
		for (uint64_t i = 0; i < INJECTS; i++)
			CHECK_OK(fi_inject_write(pair.self->ep, "x", 1, 0, i, region->key));
		drive_for(QUIET_MS);
		remove_or_close(pair.peer, removes);
		AWAIT(counted(pair.self) == INJECTS);
		for (size_t i = 0; i < INJECTS; i++)
			landed += region->bytes[i] == 'x';
		CHECK_EQ(fi_cntr_read(pair.self->tx_counter), landed);
		expect_quiet(pair.self);
	}
}

struct counts {
	uint64_t successes, errors;
};

static void count_step(struct node *node, void *counts)
{
	*(struct counts *) counts =
		(struct counts){fi_cntr_read(node->tx_counter), fi_cntr_readerr(node->tx_counter)};
}

/* The sender is stopped during the close, which would otherwise take its injects and drop them. */
TEST(inject_counts, L8_those_that_an_orderly_end_leaves_unsent_are_errors_without_an_entry)
{
	struct node *sender = node_spawn(CONFIG(.counters = true, .notices = true)), *closer;
	struct flood flood = {.size = 4 * KIB, .limit = 1000};
	struct counts counts;

	setting_ms("FI_TIDE_LINGER_MS", EXPIRING_LINGER_MS);
	closer = node_spawn(CONFIG(.notices = true));
	pair_link(sender, closer);
	node_hold(closer, true);
	flood_all(sender, &flood);
	node_stop(sender);
	node_close(closer);
	node_continue(sender);
	expect_down(sender, 0);
	AWAIT(!peer_value(sender, 0, FI_TIDE_PEER_TX_QUEUED));
	node_call(sender, count_step, &counts, sizeof(counts));
	CHECK_TRUE(counts.errors > flood.sent / 2);
	CHECK_EQ(counts.successes + counts.errors, flood.sent + 1); /* and the one that linked */
	expect_quiet(sender);
}

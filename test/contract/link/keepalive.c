/* L2 and L3: pings, silence, and telling a busy peer from a dead one. */
#include "contract/link/traffic.h"

static uint64_t epoch_of(struct pair pair)
{
	return peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH);
}

static void expect_never_suspected(struct pair pair, uint64_t epoch)
{
	expect_undisturbed(pair, epoch);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_RESUMES), 0);
}

TEST(keepalive, L2_pings_keep_an_idle_link_up)
{
	struct pair pair = (short_timeouts(), pair_up());
	uint64_t epoch = epoch_of(pair);

	drive_for(BEYOND_TIMEOUTS_MS);
	expect_never_suspected(pair, epoch);
}

TEST(keepalive, L2_silence_resets_the_link_and_the_peer_may_return)
{
	struct pair pair = (short_timeouts(), pair_up());
	struct op *receive = post_recv(pair.self, XFER(.size = SMALL)), *send;
	uint64_t epoch = epoch_of(pair), stopped_ms = now_ms();

	node_stop(pair.peer);
	send = post_send(pair.self, XFER(.size = LARGE));
	expect_failure(send, FI_ECONNRESET, FI_ETIMEDOUT);
	CHECK(now_ms() - stopped_ms >= SHORT_MS / 2, "the link timed out early");
	expect_failure(receive, FI_ECONNRESET, FI_ETIMEDOUT);
	CHECK_EQ(expect_down(pair.self, FI_ETIMEDOUT)->epoch, epoch);
	AWAIT(state_of(pair.self, 0) == FI_TIDE_LINK_DOWN);
	expect_quiet(pair.self);

	node_continue(pair.peer);
	CHECK_TRUE(expect_notice(pair.peer, FI_TIDE_EVENT_LINK_DOWN)->cause);
	expect_working(pair);
	CHECK_TRUE(expect_up(pair.self)->epoch > epoch);
}

TEST(keepalive, L4_input_that_lies_unread_neither_hides_silence_nor_is_lost_to_it)
{
	struct pair pair = (short_timeouts(), pair_up());
	struct op *receive = post_recv(pair.self, XFER(.size = SMALL));

	node_hold(pair.self, true);
	expect_done(post_send(pair.peer, XFER(.size = SMALL, .seed = 1)));
	drive_for(QUIET_MS);
	node_stop(pair.peer);
	AWAIT(state_of(pair.self, 0) == FI_TIDE_LINK_DOWN);
	node_hold(pair.self, false);
	expect_payload(receive, SMALL, 1);
	node_kill(pair.peer);
}

/* The buffers are filled first, since the timeout runs from the moment of the stop. */
TEST(keepalive, L4_silence_fails_every_kind_of_operation_as_a_reset)
{
	struct pair pair = (short_timeouts(), pair_up());
	struct xfer small = {.size = 8, .flags = FI_DELIVERY_COMPLETE}, large = {.size = LARGE};
	struct op *ops[] = {op_new(pair.self, OP_RECV, large), op_new(pair.self, OP_SEND, small),
			    op_new(pair.self, OP_WRITE, large), op_new(pair.self, OP_READ, large),
			    op_new(pair.self, OP_FETCH_ADD, small)};
	struct flood flood = {.size = 4 * KIB, .limit = UINT32_MAX};

	post_send(pair.peer, large);
	AWAIT(peer_value(pair.self, 0, FI_TIDE_PEER_RX_UNEXPECTED));
	exchange(pair.peer, 0, pair.self, SMALL);
	node_stop(pair.peer);
	for (size_t i = 0; i < COUNT_OF(ops); i++)
		op_post(ops[i]);
	flood_step(pair.self, &flood);
	for (size_t i = 0; i < COUNT_OF(ops); i++)
		expect_failure(ops[i], FI_ECONNRESET, FI_ETIMEDOUT);
	CHECK_EQ(expect_stray(pair.self, FI_ECONNRESET)->entry.prov_errno, FI_ETIMEDOUT);
	node_kill(pair.peer);
}

TEST(keepalive, L13_much_unread_input_does_not_pass_for_life_for_ever)
{
	struct pair pair = (short_timeouts(), pair_up());
	struct flood flood = {.size = 4 * KIB, .limit = 8};

	node_hold(pair.self, true);
	flood_all(pair.peer, &flood);
	drive_for(QUIET_MS);
	node_stop(pair.peer);
	AWAIT(state_of(pair.self, 0) == FI_TIDE_LINK_DOWN);
	node_hold(pair.self, false);
	expect_down(pair.self, FI_ETIMEDOUT);
	for (uint64_t number = 0; number < flood.sent; number++)
		flood_expect(pair.self, 0, flood.size, number);
	node_kill(pair.peer);
}

TEST(keepalive, L2_a_timeout_of_zero_waits_for_ever)
{
	struct pair pair;
	struct op *send;
	uint64_t epoch;

	short_timeouts();
	setting("FI_TIDE_LINK_TIMEOUT_MS", "0");
	pair = pair_up();
	epoch = epoch_of(pair);
	node_stop(pair.peer);
	send = post_send(pair.self, XFER(.size = SMALL, .flags = FI_DELIVERY_COMPLETE));
	drive_for(BEYOND_TIMEOUTS_MS);
	expect_pending(send);
	node_continue(pair.peer);
	expect_done(send);
	expect_never_suspected(pair, epoch);
}

TEST(keepalive, L3_peers_that_never_call_libfabric_stay_up)
{
	struct pair pair = (short_timeouts(), pair_up());
	uint64_t epoch = epoch_of(pair);

	node_hold(pair.self, true);
	node_hold(pair.peer, true);
	drive_for(BEYOND_TIMEOUTS_MS);
	node_hold(pair.self, false);
	node_hold(pair.peer, false);
	expect_never_suspected(pair, epoch);
}

/* The path towards the idle peer is full, so pings cannot simply queue behind the data. */
TEST(keepalive, L3_a_peer_that_does_not_read_stays_up)
{
	struct pair pair = (short_timeouts(), pair_up());
	struct region *region = region_open(pair.peer, BULK, REMOTE_ACCESS, 1);
	uint64_t epoch = epoch_of(pair);
	struct op *write;

	node_hold(pair.peer, true);
	write = post_write(pair.self, XFER(.size = BULK, .seed = 1, .key = region->key));
	drive_for(BEYOND_TIMEOUTS_MS);
	node_hold(pair.peer, false);
	expect_done(write);
	CHECK_TRUE(payload_matches(region->bytes, BULK, 1));
	expect_never_suspected(pair, epoch);
}

static void expect_death_noticed(struct node *survivor, struct node *victim)
{
	struct op *receive = post_recv(survivor, XFER(.size = SMALL));
	struct deadline second;

	node_kill(victim);
	for (second = deadline_in(1000), drive(); !receive->done; drive())
		deadline_check(HERE, &second, "the death to be noticed");
	expect_failure(receive, FI_ECONNRESET, FI_ECONNRESET);
	expect_down(survivor, FI_ECONNRESET);
}

TEST(keepalive, L3_the_dialler_notices_a_death_within_a_second)
{
	struct pair pair = pair_up();

	expect_death_noticed(pair.self, pair.peer);
}

TEST(keepalive, L3_the_listener_notices_a_death_within_a_second)
{
	struct node *listener = node_open(CONFIG(.notices = true));
	struct node *dialler = node_spawn(CONFIG(.notices = true));

	pair_link(dialler, listener);
	expect_death_noticed(listener, dialler);
}

/* L2: a TCP link resumes its epoch. */
#include "contract/fault/sockets.h"
#include "contract/link/traffic.h"

/* Both are peers, since `sever` takes a whole process's connections. */
static struct pair spawn_pair(void)
{
	struct node *self = node_spawn(CONFIG(.notices = true));

	return pair_link(self, node_spawn(CONFIG(.notices = true)));
}

TEST(tcp_resume, L2_an_idle_link_keeps_its_epoch_and_its_queues)
{
	struct pair pair = spawn_pair();
	struct op *posted = post_recv(pair.self, XFER(.tag = 1, .size = SMALL));
	struct op *unmatched = post_send(pair.self, XFER(.tag = 2, .size = LARGE, .seed = 2));
	uint64_t epoch = peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH);

	deliver(pair.self, XFER(.tag = 3, .size = SMALL, .seed = 3));
	log_capture(pair.self);
	sever_and_resume(pair, pair.self);
	CHECK_EQ(log_count(pair.self, "over tcp: resuming ("), 1);
	CHECK_EQ(log_count(pair.self, "over tcp: up ("), 1);
	sever_and_resume(pair, pair.peer);

	post_send(pair.peer, XFER(.tag = 1, .size = SMALL, .seed = 1));
	expect_payload(posted, SMALL, 1);
	expect_payload(post_recv(pair.peer, XFER(.tag = 2, .size = LARGE)), LARGE, 2);
	expect_payload(post_recv(pair.peer, XFER(.tag = 3, .size = SMALL)), SMALL, 3);
	expect_done(unmatched);
	expect_undisturbed(pair, epoch);
}

TEST(tcp_resume, L2_completed_sends_that_the_break_lost_are_sent_again)
{
	struct pair pair = spawn_pair();
	struct flood flood = {.size = KIB, .limit = 500};

	node_hold(pair.peer, true);
	flood_all(pair.self, &flood);
	CHECK_EQ(sever(pair.peer), 1); /* which discards what it had not read */
	node_hold(pair.peer, false);
	for (uint64_t number = 0; number < flood.limit; number++)
		flood_expect(pair.peer, 0, KIB, number);
	expect_working(pair);
	CHECK_EQ(peer_value(pair.peer, 0, FI_TIDE_PEER_RX_UNEXPECTED), 0);
	expect_credits(pair, peer_value(pair.self, 0, FI_TIDE_PEER_TX_WINDOW) - 1);
}

TEST(tcp_resume, L2_rma_is_intact_and_each_atomic_is_applied_once)
{
	struct pair pair = spawn_pair();
	struct region *data = region_open(pair.peer, 8 * LARGE, REMOTE_ACCESS, 1);
	struct region *counter = region_open(pair.peer, sizeof(uint64_t), REMOTE_ACCESS, 2);
	uint64_t *count = (uint64_t *) counter->bytes;
	struct op *adds[8];

	*count = 0;
	for (uint64_t round = 1; round <= 10; round++) {
		struct xfer whole = {.size = data->size, .seed = round, .key = data->key};
		struct op *write = post_write(pair.self, whole), *read;

		sever_and_resume(pair, round % 2 ? pair.self : pair.peer);
		expect_done(write);
		read = post_read(pair.self, whole);
		for (size_t i = 0; i < COUNT_OF(adds); i++)
			adds[i] = post_fetch_add(pair.self, XFER(.size = 8, .data = 1, .key = 2));
		sever_and_resume(pair, round % 4 < 2 ? pair.self : pair.peer);
		expect_payload(read, whole.size, round);
		for (size_t i = 0; i < COUNT_OF(adds); i++)
			expect_done(adds[i]);
		CHECK_EQ(*count, round * COUNT_OF(adds));
		op_free(write);
		op_free(read);
	}
}

TEST(tcp_resume, L2_a_peer_that_wakes_during_the_resume_loses_nothing)
{
	struct pair pair;
	struct op *send;
	uint64_t epoch;

	setting_ms("FI_TIDE_LINK_PING_MS", PING_MS);
	setting_ms("FI_TIDE_LINK_TIMEOUT_MS", 2 * SHORT_MS);
	pair = pair_up();
	epoch = peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH);
	node_stop(pair.peer);
	send = post_send(pair.self, XFER(.size = LARGE, .seed = 1));
	AWAIT(state_of(pair.self, 0) == FI_TIDE_LINK_RESUMING);
	node_continue(pair.peer);

	expect_payload(post_recv(pair.peer, XFER(.size = LARGE)), LARGE, 1);
	expect_done(send);
	expect_undisturbed(pair, epoch);
}

TEST(tcp_resume, L2_an_unknown_peer_resumes_too)
{
	struct node *server = node_spawn(CONFIG()), *client = node_spawn(CONFIG());
	fi_addr_t addr = insert_peer(client, server);
	struct op *send = post_send(client, XFER(.addr = addr, .size = LARGE, .seed = 1));

	exchange(client, addr, server, SMALL);
	CHECK_EQ(sever(server), 1);
	expect_payload(post_recv(server, XFER(.addr = FI_ADDR_UNSPEC, .size = LARGE)), LARGE, 1);
	expect_done(send);
	CHECK_TRUE(peer_value(client, addr, FI_TIDE_PEER_RESUMES) > 0);
}

TEST(tcp_resume, L6_a_close_outlasts_a_break)
{
	struct pair pair = spawn_pair();
	struct flood flood = {.size = KIB, .limit = 200};

	node_hold(pair.self, true);
	flood_all(pair.peer, &flood);
	node_stop(pair.self);
	CHECK_EQ(sever(pair.peer), 1);
	node_continue(pair.self);
	node_hold(pair.self, false);
	node_close(pair.peer);
	expect_down(pair.self, 0);
	for (uint64_t number = 0; number < flood.limit; number++)
		flood_expect(pair.self, 0, KIB, number);
}

/* L1, L2 and M when RDMA fails and TCP does not. */
#include "contract/fault/sockets.h"
#include "devices.h"

/* Checked traffic both ways, with messages of all sizes in flight when the fault comes. */
static void load_across(struct pair pair, void (*fault)(struct pair pair))
{
	struct stream out = {pair.self, pair.peer, .random = 1};
	struct stream in = {pair.peer, pair.self, .random = 2};

	stream_run(&out, STREAM_DEPTH);
	pair_hold(pair, true);
	stream_step(&in);
	stream_step(&out);
	fault(pair);
	pair_hold(pair, false);
	stream_run(&in, STREAM_DEPTH);
	stream_finish(&out);
	stream_finish(&in);
}

static void cut(struct pair pair)
{
	(void) pair;
	fabric_cut();
}

TEST(failover, L2_a_loaded_link_moves_to_tcp_and_back_with_nothing_lost)
{
	struct pair pair = pair_on_two_devices();
	uint64_t epoch = peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH);

	load_across(pair, cut);
	expect_on(pair, FI_TIDE_PATH_TCP);
	expect_undisturbed(pair, epoch);

	fabric_heal();
	load_until_on(pair, FI_TIDE_PATH_VERBS);
	expect_undisturbed(pair, epoch);
}

/* One small send asks for no completion, and its sender never calls again. */
TEST(failover, L2_a_lone_send_is_not_left_on_a_dead_path)
{
	struct pair pair = pair_on_two_devices();
	struct flood flood = {.size = SMALL, .limit = 1};

	fabric_cut();
	node_hold(pair.self, true);
	flood_all(pair.self, &flood);
	flood_expect(pair.peer, 0, SMALL, 0);
	expect_on(pair, FI_TIDE_PATH_TCP);
}

static void break_socket(struct pair pair)
{
	sever_and_resume(pair, pair.self);
}

TEST(failover, L2_a_broken_socket_leads_to_a_new_queue_pair)
{
	struct pair pair = pair_on_two_devices();
	uint64_t epoch = peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH);

	load_across(pair, break_socket);
	expect_on(pair, FI_TIDE_PATH_VERBS);
	expect_undisturbed(pair, epoch);
}

TEST(failover, M_a_loaded_connection_goes_on_over_its_socket)
{
	struct pair pair = connection_on_two_devices();

	log_capture(pair.self);
	load_across(pair, cut);
	CHECK_EQ(log_count(pair.self, "over tcp: up (handed over)"), 1);
	expect_quiet(pair.self);
	CHECK_OK(cm_shutdown(pair.self));
	expect_cm(pair.peer, FI_SHUTDOWN, 0);
}

TEST(failover, L1_M_links_come_up_over_tcp_where_rdma_does_not_get_through)
{
	struct node *self, *peer;
	struct pair connection;
	struct op *first;

	setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", 2 * SHORT_MS);
	self = spawn_on(0, CONFIG());
	peer = spawn_on(1, CONFIG());
	fabric_cut();
	insert_peer(peer, self);
	first = post_send(self, XFER(.addr = insert_peer(self, peer), .size = SMALL, .seed = 1));
	expect_payload(post_recv(peer, XFER(.size = SMALL)), SMALL, 1);
	expect_done(first);
	expect_on(((struct pair){self, peer}), FI_TIDE_PATH_TCP);
	CHECK_EQ(peer_value(self, 0, FI_TIDE_PEER_RESUMES), 0);

	connection = connection_on_two_devices();
	exchange(connection.self, 0, connection.peer, LARGE);

	/* A trial that fails leaves the path alone, and a later one succeeds. */
	log_capture(self);
	AWAIT((exchange(self, 0, peer, SMALL), log_count(self, "cannot set up an RDMA queue")));
	CHECK_EQ(peer_value(self, 0, FI_TIDE_PEER_RESUMES), 0);
	fabric_heal();
	load_until_on((struct pair){self, peer}, FI_TIDE_PATH_VERBS);
}

TEST(failover, L5_with_verbs_alone_no_send_succeeds_where_rdma_does_not_get_through)
{
	struct node *self, *peer;

	setting("FI_TIDE_TRANSPORTS", "verbs");
	setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", SHORT_MS);
	self = spawn_on(0, CONFIG());
	peer = spawn_on(1, CONFIG());
	fabric_cut();
	expect_unreachable(post_send(self, XFER(.addr = insert_peer(self, peer), .size = SMALL)));
	fabric_heal();
	insert_peer(peer, self);
	exchange(self, 0, peer, SMALL);
	expect_on(((struct pair){self, peer}), FI_TIDE_PATH_VERBS);
}

TEST(failover, S1_an_endpoint_on_loopback_listens_on_no_device)
{
	struct node *self = node_open(CONFIG()), *peer = node_spawn(CONFIG(.host = "127.0.0.1"));

	exchange(self, insert_peer(self, peer), peer, SMALL);
	CHECK_EQ(peer_value(self, 0, FI_TIDE_PEER_PATH), FI_TIDE_PATH_TCP);
}

static void ask_for_low_latency(struct fi_info *hints)
{
	hints->tx_attr->tclass = FI_TC_LOW_LATENCY;
}

static void ask_for_bulk_data(struct fi_info *hints)
{
	hints->tx_attr->tclass = FI_TC_BULK_DATA;
}

TEST(failover, each_side_sends_in_its_own_traffic_class)
{
	struct node *self = spawn_on(0, CONFIG(.notices = true, .adjust = ask_for_low_latency));
	struct pair pair =
		pair_link(self, spawn_on(1, CONFIG(.notices = true, .adjust = ask_for_bulk_data)));

	fabric_admit_only_marked();
	expect_working(pair);
	expect_on(pair, FI_TIDE_PATH_VERBS);
	CHECK_EQ(peer_value(self, 0, FI_TIDE_PEER_RESUMES), 0);
}

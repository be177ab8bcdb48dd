/* Faults in the network between two hosts. */
#include <arpa/inet.h>

#include "contract/fault/sockets.h"
#include "contract/link/traffic.h"
#include "contract/net/hosts.h"

/* Checked traffic both ways. */
struct load {
	struct pair pair;
	struct stream out, in;
	uint64_t epoch;
};

/* Shared memory is allowed, and must not be chosen between the hosts. */
static struct pair pair_across(void)
{
	struct node *self = (setting("FI_TIDE_TRANSPORTS", "shm,tcp"), host_spawn(0));
	struct node *peer = host_spawn(1);

	setting("FI_TIDE_TRANSPORTS", "tcp"); /* the path that pair_link insists on */
	return pair_link(self, peer);
}

static struct load load_start(void)
{
	struct pair pair = pair_across();

	return (struct load){.pair = pair,
			     .out = {pair.self, pair.peer, .random = 1},
			     .in = {pair.peer, pair.self, .random = 2},
			     .epoch = peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH)};
}

static void load_run(struct load *load, uint64_t count)
{
	stream_step(&load->in);
	stream_run(&load->out, count);
	stream_run(&load->in, count);
	stream_step(&load->out);
}

static void load_finish(struct load *load)
{
	stream_finish(&load->out);
	stream_finish(&load->in);
	expect_undisturbed(load->pair, load->epoch);
	CHECK_EQ(peer_value(load->pair.self, 0, FI_TIDE_PEER_RX_UNEXPECTED), 0);
	CHECK_EQ(peer_value(load->pair.peer, 0, FI_TIDE_PEER_RX_UNEXPECTED), 0);
}

TEST(netns, L2_a_hundred_breaks_under_load_lose_repeat_and_reorder_nothing)
{
	struct load load = (hosts_open(NULL), load_start());
	uint64_t random = 3;

	for (unsigned breaks = 0; breaks < 100; breaks++) {
		struct node *sender = breaks % 2 ? load.pair.self : load.pair.peer;
		struct node *receiver = breaks % 2 ? load.pair.peer : load.pair.self;

		/* A host that has not read for a moment is sure to have data in flight. */
		node_hold(receiver, true);
		stream_step(breaks % 2 ? &load.out : &load.in);
		if (random_below(&random, 2))
			node_drive(receiver);
		node_hold(receiver, false);
		sever_and_resume(load.pair, random_below(&random, 2) ? sender : receiver);
		load_run(&load, 1 + random_below(&random, STREAM_DEPTH));
		test_feed_watchdog();
	}
	load_finish(&load);
	CHECK_TRUE(peer_value(load.pair.self, 0, FI_TIDE_PEER_RESUMES) >= 100);
}

static void expect_failover(struct load *load)
{
	uint64_t resumes = peer_value(load->pair.self, 0, FI_TIDE_PEER_RESUMES);

	load_run(load, 4 * STREAM_DEPTH);
	CHECK_TRUE(peer_value(load->pair.self, 0, FI_TIDE_PEER_RESUMES) > resumes);
}

TEST(netns, L2_the_loss_of_either_interface_costs_no_message)
{
	struct load load = (hosts_open(NULL), short_timeouts(), load_start());

	load_run(&load, STREAM_DEPTH);
	hosts_block("first");
	expect_failover(&load);

	hosts_heal();
	load_run(&load, STREAM_DEPTH);
	host_run(1, "ip link delete second");
	expect_failover(&load);
	load_finish(&load);
}

TEST(netns, L2_a_partition_shorter_than_the_timeouts_costs_no_message)
{
	struct load load = (hosts_open(NULL), load_start());

	load_run(&load, STREAM_DEPTH);
	hosts_block(NULL);
	CHECK_EQ(sever(load.pair.self), 1);
	stream_step(&load.out);
	stream_step(&load.in);
	AWAIT(state_of(load.pair.self, 0) == FI_TIDE_LINK_RESUMING);
	hosts_heal();
	load_run(&load, 4 * STREAM_DEPTH);
	load_finish(&load);
}

TEST(netns, L4_a_long_partition_gives_errors_and_one_notice_each_and_then_heals)
{
	struct pair pair = (hosts_open(NULL), short_timeouts(), pair_across());
	struct node *nodes[] = {pair.self, pair.peer};
	struct op *receives[2], *sends[2];

	for (size_t i = 0; i < 2; i++) {
		receives[i] = post_recv(nodes[i], XFER(.tag = 1, .size = SMALL));
		sends[i] = post_send(nodes[i], XFER(.tag = 2, .size = LARGE));
	}
	hosts_block(NULL);
	for (size_t i = 0; i < 2; i++) {
		expect_failure(receives[i], FI_ECONNRESET, FI_ETIMEDOUT);
		expect_failure(sends[i], FI_ECONNRESET, FI_ETIMEDOUT);
		expect_down(nodes[i], FI_ETIMEDOUT);
		sends[i] = post_send(nodes[i], XFER(.size = SMALL));
	}
	for (size_t i = 0; i < 2; i++) {
		expect_error(sends[i], FI_EHOSTUNREACH);
		expect_quiet(nodes[i]);
	}

	hosts_heal();
	exchange(pair.self, 0, pair.peer, SMALL);
	expect_credits(pair, KIB);
	expect_working(pair);
	for (size_t i = 0; i < 2; i++) {
		expect_up(nodes[i]);
		expect_quiet(nodes[i]);
		CHECK_EQ(peer_value(nodes[i], 0, FI_TIDE_PEER_RX_UNEXPECTED), 0);
	}
}

/* As a container engine leaves them: up, with an address and no carrier, and the same everywhere.
 */
static const char dead_interfaces[] =
	"for n in 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19; do\n"
	"	echo link add name dead$n type veth peer name unplugged$n\n"
	"	echo address add 203.0.113.$((8 * n + 1))/29 dev dead$n\n"
	"	echo link set dev dead$n up\n"
	"done | ip -batch -";

TEST(netns, many_dead_interfaces_that_come_first_stop_neither_local_nor_remote_peers)
{
	struct load load = (hosts_open(dead_interfaces), load_start());

	CHECK_EQ(load.pair.self->name.in.sin_addr.s_addr, inet_addr("192.0.2.1"));
	load_run(&load, STREAM_DEPTH);
	sever_and_resume(load.pair, load.pair.self);
	load_finish(&load);

	setting("FI_TIDE_IFACE", "dead0");
	link_up(host_spawn(0), host_spawn(0));
	setting("FI_TIDE_TRANSPORTS", "shm,tcp");
	link_up(host_spawn(0), host_spawn(0));
}

TEST(netns, L5_an_unreachable_peer_gives_an_error_that_names_the_interface)
{
	struct node *self = (hosts_open(dead_interfaces), short_timeouts(), host_spawn(0));
	union name beyond = {.in = {AF_INET, htons(7), {inet_addr("203.0.113.2")}, {0}}};

	log_capture(self);
	expect_error(post_send(self, XFER(.addr = insert_name(self, &beyond), .size = SMALL)),
		     FI_EHOSTUNREACH);
	CHECK_TRUE(log_warnings(self, "dead0") > 0);
}

/* The restart stands for a third host, with the same port and the same address on a bridge. */
TEST(netns, A4_unknown_peers_that_share_a_further_address_are_kept_apart)
{
	struct node *self = (hosts_open(NULL), host_spawn(0)), *unknown;

	host_run(1, "ip link add name shared type veth peer name unplugged\n"
		    "ip address add 203.0.113.1/24 dev shared; ip link set dev shared up");
	setting("FI_TIDE_IFACE", "first,shared");
	unknown = host_spawn(1);
	deliver(unknown, XFER(.addr = insert_peer(unknown, self), .size = SMALL, .seed = 1));
	node_close(unknown);

	setting("FI_TIDE_IFACE", "second,shared");
	node_restart(unknown);
	CHECK_EQ(unknown->name.in.sin_addr.s_addr, inet_addr("198.51.100.2"));
	deliver(unknown, XFER(.addr = insert_peer(unknown, self), .size = SMALL, .seed = 2));
	expect_payload(post_recv(self, XFER(.addr = insert_peer(self, unknown), .size = SMALL)),
		       SMALL, 2);
}

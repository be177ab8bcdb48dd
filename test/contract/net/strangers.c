/* L5: what was posted to a dead peer does not reach an endpoint that merely gets its port. */
#include <arpa/inet.h>

#include "contract/net/hosts.h"

#define PORT 5000
#define PORT_TEXT "5000"
#define SET_KERNEL_PORTS(range) "echo " range " >/proc/sys/net/ipv4/ip_local_port_range"

/* An age is known only to within the time that a handshake takes, which this must exceed. */
#define APART_MS 2000

/* More than is allowed for the clocks' ticks, so that a miscounted age shows. */
#define WAIT_MS 300

enum tag {
	OLD = 1,
	YOUNG
};

/* Clients are on host 0. The server is too for shared memory, and has PORT there as index 0. */
static struct node *open_server(bool shm)
{
	const union name name = {.in = {AF_INET, htons(PORT), {inet_addr("192.0.2.1")}, {0}}};
	struct node *server;

	hosts_open("echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets");
	setting("FI_TIDE_TRANSPORTS", shm ? "shm,tcp" : "tcp");
	setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", 10 * DEADLINE_MS);
	server = host_spawn(shm ? 0 : 1);
	insert_name(server, &name);
	return server;
}

static void open_endpoint(struct node *node, void *unused)
{
	(void) unused;
	CHECK_OK(fi_endpoint(node->domain, node->info, &node->ep, NULL));
	node_name(node, &node->ep->fid);
}

static void enable(struct node *node, void *unused)
{
	(void) unused;
	node_enable(node, node->ep);
}

static void ask_for_own_name(struct node *node, void *unused)
{
	(void) unused;
	CHECK_OK(fi_setname(&node->ep->fid, &node->name, node->name_size));
}

/* A client that is named, but not enabled. */
static struct node *name_client(uint16_t port)
{
	struct config config = host_config(0, "192.0.2.1", NULL);
	struct node *client;

	config.port = port;
	config.bare = true;
	client = node_spawn(config);
	node_call(client, open_endpoint, NULL, 0);
	return client;
}

/* The kernel has only PORT to give. The server is stopped meanwhile, or its dials could take it. */
static struct node *name_client_by_kernel(struct node *server)
{
	struct node *client;

	node_stop(server);
	host_run(0, SET_KERNEL_PORTS(PORT_TEXT " " PORT_TEXT));
	client = name_client(0);
	host_run(0, SET_KERNEL_PORTS("32768 60999"));
	node_continue(server);
	CHECK_EQ(ntohs(client->name.in.sin_port), PORT);
	return client;
}

static struct op *post_old(struct node *server)
{
	struct op *send = post_send(server, XFER(.tag = OLD, .size = SMALL, .seed = OLD));

	drive_for(APART_MS);
	return send;
}

static void inject_old(struct node *node, void *unused)
{
	(void) unused;
	CHECK_OK(fi_tinject(node->ep, "old", 3, 0, OLD));
}

static void expect_next(struct node *client, uint64_t seed)
{
	expect_payload(post_recv(client, XFER(.addr = FI_ADDR_UNSPEC, .ignore = OLD | YOUNG,
					      .size = SMALL)),
		       SMALL, seed);
}

static void expect_old_refused(struct node *server, struct op *old, struct node *client)
{
	expect_failure(old, FI_EHOSTUNREACH, FI_ECONNREFUSED);
	post_send(server, XFER(.tag = YOUNG, .size = SMALL, .seed = YOUNG));
	expect_next(client, YOUNG);
}

static void expect_old_delivered(struct op *old, struct node *client)
{
	node_call(client, enable, NULL, 0);
	expect_done(old);
	expect_next(client, OLD);
}

/* The younger sends are posted between the stranger's fi_getname and its fi_enable. */
static void replace_a_dead_client(bool shm)
{
	struct node *server = open_server(shm), *client = name_client_by_kernel(server);
	struct op *send;

	node_call(client, enable, NULL, 0);
	pair_link(server, client);
	node_kill(client);
	expect_down(server, FI_ECONNRESET);
	node_call(server, inject_old, NULL, 0);
	send = post_old(server);

	client = name_client_by_kernel(server);
	for (uint64_t seed = 10; seed < 13; seed++)
		post_send(server, XFER(.tag = YOUNG, .size = SMALL, .seed = seed));
	drive_for(WAIT_MS);
	node_call(client, enable, NULL, 0);
	for (uint64_t seed = 10; seed < 13; seed++)
		expect_next(client, seed);
	expect_failure(send, FI_EHOSTUNREACH, FI_ECONNREFUSED);
	expect_stray(server, FI_EHOSTUNREACH);
	expect_path(server, 0);
}

TEST(strangers, L5_only_the_younger_sends_reach_a_stranger_over_shm)
{
	replace_a_dead_client(true);
}

TEST(strangers, L5_only_the_younger_sends_reach_a_stranger_over_tcp)
{
	replace_a_dead_client(false);
}

TEST(strangers, L5_older_requests_fail_when_the_stranger_is_the_one_to_dial)
{
	struct node *server = open_server(false), *client;
	struct op *write, *send;

	host_run(0, "nft 'add table inet wall\n"
		    "add chain inet wall in { type filter hook input priority 0; }\n"
		    "add rule inet wall in tcp dport " PORT_TEXT " drop'");
	write = post_write(server, XFER(.size = SMALL));
	send = post_old(server);
	client = name_client_by_kernel(server);
	node_call(client, enable, NULL, 0);
	exchange(client, insert_peer(client, server), server, SMALL);
	expect_failure(write, FI_EHOSTUNREACH, FI_ECONNREFUSED);
	expect_old_refused(server, send, client);
}

TEST(strangers, L5_the_time_for_which_a_peer_was_stopped_counts_towards_its_age)
{
	struct node *server = open_server(true), *client = name_client_by_kernel(server);
	struct op *send;

	node_call(client, enable, NULL, 0);
	node_stop(client);
	send = post_old(server);
	node_continue(client);
	expect_done(send);
	expect_next(client, OLD);
}

TEST(strangers, L5_a_peer_that_asks_for_its_port_is_no_stranger)
{
	struct op *send = post_old(open_server(true));

	expect_old_delivered(send, name_client(PORT));
}

TEST(strangers, L5_a_peer_that_asks_for_the_port_that_it_has_is_no_stranger)
{
	struct node *server = open_server(false), *client;
	struct op *send = post_old(server);

	client = name_client_by_kernel(server);
	node_call(client, ask_for_own_name, NULL, 0);
	expect_old_delivered(send, client);
}

TEST(strangers, L5_a_peer_with_a_range_of_one_port_is_no_stranger)
{
	struct op *send = post_old(open_server(false));

	setting("FI_TIDE_PORT_RANGE", PORT_TEXT);
	expect_old_delivered(send, name_client(0));
}

TEST(strangers, L5_a_peer_behind_a_forwarded_port_is_no_stranger)
{
	struct op *send = post_old(open_server(false));
	struct node *client;

	setting("FI_TIDE_PORT_RANGE", "6000-6001");
	name_client(6000);
	client = name_client(0);
	host_run(0, "nft 'add table ip nat\n"
		    "add chain ip nat in { type nat hook prerouting priority -100; }\n"
		    "add rule ip nat in tcp dport " PORT_TEXT " redirect to :6001'");
	expect_old_delivered(send, client);
}

TEST(strangers, L5_a_peer_that_announces_a_port_picked_from_a_range_is_a_stranger)
{
	struct node *server = open_server(true), *client;
	struct op *send = post_old(server);

	setting("FI_TIDE_PORT_RANGE", "6000-6001");
	setting("FI_TIDE_ANNOUNCE", ":4999-" PORT_TEXT);
	name_client(6000);
	client = name_client(0);
	node_call(client, enable, NULL, 0);
	expect_old_refused(server, send, client);
}

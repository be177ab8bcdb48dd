/* L10: the port range, and the announced address. The hosts' ports are all free. */
#include <arpa/inet.h>
#include <string.h>

#include "contract/cm/fixture.h"
#include "contract/fault/sockets.h"
#include "contract/net/hosts.h"

#define LOW 5000
#define PORTS 4
#define RANGE "5000-5003"

static unsigned port_of(const struct node *node)
{
	return ntohs(node->name.in.sin_port);
}

static struct node *spawn_connected(int host, const char *source, bool server)
{
	struct config config = host_config(host, source, NULL);

	config.type = FI_EP_MSG;
	config.caps = CM_CAPS;
	config.notices = false;
	config.bare = server;
	return node_spawn(config);
}

static void open_only_the_range(void)
{
	hosts_open("nft 'add table inet wall\n"
		   "add chain inet wall in { type filter hook input priority 0; }\n"
		   "add rule inet wall in iifname != lo tcp flags == syn tcp dport != " RANGE
		   " drop'");
	setting("FI_TIDE_PORT_RANGE", RANGE);
}

static void endpoint_step(struct node *node, void *result)
{
	struct fid_ep *ep = NULL;

	*(int *) result = fi_endpoint(node->domain, node->info, &ep, NULL);
	CLOSE(ep);
}

static int try_another_endpoint(struct node *node)
{
	int result = 0;

	node_call(node, endpoint_step, &result, sizeof(result));
	return result;
}

TEST(ports, L10_endpoints_fill_the_range_and_one_more_is_an_error_that_names_it)
{
	struct node *far = (open_only_the_range(), host_spawn(1)), *nodes[PORTS];
	unsigned taken = 0;
	int errors;

	for (size_t i = 0; i < PORTS; i++) {
		/* Every other one binds each of its addresses by itself. */
		setting("FI_TIDE_IFACE", i % 2 ? "first,second" : NULL);
		nodes[i] = host_spawn(0);
		CHECK_TRUE(port_of(nodes[i]) - LOW < PORTS);
		taken |= 1U << (port_of(nodes[i]) - LOW);
		link_up(far, nodes[i]);
	}
	CHECK_EQ(taken, (1U << PORTS) - 1);
	errors = stderr_capture(nodes[0]);
	CHECK_EQ(try_another_endpoint(nodes[0]), -FI_EADDRINUSE);
	expect_alert(errors, "FI_TIDE_PORT_RANGE=" RANGE);

	/* A port is free again at once, although its last connection is not forgotten yet. */
	node_close(nodes[1]);
	CHECK_OK(try_another_endpoint(nodes[0]));
}

TEST(ports, L10_a_port_that_the_application_names_is_used_as_it_is)
{
	struct config config = (open_only_the_range(), host_config(0, "0.0.0.0", NULL));

	config.port = LOW - 1;
	CHECK_EQ(port_of(node_spawn(config)), LOW - 1);
}

/* None of them listens until all are open, and each is then given an address, but no port. */
static void passive_step(struct node *node, void *unused)
{
	struct sockaddr_in address = {AF_INET, 0, {inet_addr("192.0.2.1")}, {0}};
	struct fid_pep *peps[PORTS], *extra;

	(void) unused;
	for (size_t i = 0; i < PORTS; i++)
		CHECK_OK(fi_passive_ep(node->fabric, node->info, &peps[i], NULL));
	CHECK_EQ(fi_passive_ep(node->fabric, node->info, &extra, NULL), -FI_EADDRINUSE);
	for (size_t i = 0; i < PORTS; i++) {
		CHECK_OK(fi_setname(&peps[i]->fid, &address, sizeof(address)));
		CHECK_OK(fi_pep_bind(peps[i], &node->eq->fid, 0));
		CHECK_OK(fi_listen(peps[i]));
		node_name(node, &peps[i]->fid);
		CHECK_TRUE(port_of(node) - LOW < PORTS);
	}
	for (size_t i = 0; i < PORTS; i++)
		CLOSE(peps[i]);
}

TEST(ports, L10_each_passive_endpoint_has_a_port_of_the_range_to_itself)
{
	struct node *server = (open_only_the_range(), spawn_connected(0, "0.0.0.0", true));
	int errors = stderr_capture(server);

	node_call(server, passive_step, NULL, 0);
	expect_alert(errors, "FI_TIDE_PORT_RANGE=" RANGE);
}

TEST(ports, L10_a_connection_crosses_the_firewall_and_its_client_uses_up_no_port)
{
	struct node *server = (open_only_the_range(), spawn_connected(0, "0.0.0.0", true));
	struct node *client = spawn_connected(1, "0.0.0.0", false);

	CHECK_TRUE(port_of(client) - LOW >= PORTS);
	expect_working(cm_advance(client, server, CM_CONNECTED));
}

/*
 * Host 1 gets a private address, to which host 0 has no route. Ports 30000 and 30001 of its public
 * one are forwarded there, but only for other hosts.
 */
#define PRIVATE "203.0.113.2"
#define PUBLIC "192.0.2.2"
static void hide_behind_nat(void)
{
	hosts_open(NULL);
	host_run(1,
		 "ip link add name private type veth peer name unplugged\n"
		 "ip address add " PRIVATE "/24 dev private; ip link set dev private up\n"
		 "nft 'add table nat; add chain nat in { type nat hook prerouting priority 0; }\n"
		 "add rule nat in tcp dport 30000 dnat to " PRIVATE ":5000\n"
		 "add rule nat in tcp dport 30001 dnat to " PRIVATE ":5001'");
}

static void announce(bool on)
{
	setting("FI_TIDE_PORT_RANGE", on ? "5000-5001" : NULL);
	setting("FI_TIDE_ANNOUNCE", on ? PUBLIC ":30000-30001" : NULL);
}

static struct node *spawn_hidden(void)
{
	struct node *node = (announce(true), node_spawn(host_config(1, PRIVATE, NULL)));

	CHECK_EQ(node->name.in.sin_addr.s_addr, inet_addr(PUBLIC));
	CHECK_TRUE(port_of(node) - 30000 < 2);
	announce(false);
	return node;
}

TEST(ports, L10_an_endpoint_behind_a_nat_is_dialled_and_known_by_its_announced_name)
{
	struct node *outer = (hide_behind_nat(), host_spawn(0));
	struct pair pair = pair_link(outer, spawn_hidden());
	struct node *second = spawn_hidden();

	sever_and_resume(pair, pair.self);
	expect_working(pair);

	deliver(second, XFER(.addr = insert_peer(second, outer), .size = SMALL, .seed = 1));
	expect_payload(post_recv(outer, XFER(.addr = insert_peer(outer, second), .size = SMALL)),
		       SMALL, 1);
}

#ifdef HAVE_LIBSODIUM
/* An encrypted link is refused unless its listener announces the address that was dialled. */
TEST(ports, L10_an_announced_name_serves_for_encryption)
{
	struct node *outer, *hidden;
	struct pair pair;

	hide_behind_nat();
	setting("FI_TIDE_AUTH_KEY", "the tide turns at six");
	setting("FI_TIDE_ENCRYPT", "yes");
	outer = host_spawn(0);
	hidden = spawn_hidden();
	pair = pair_link(outer, hidden);
	sever_and_resume(pair, outer);
	expect_working(pair);
	link_up(spawn_hidden(), hidden);
}
#endif

TEST(ports, L10_a_client_behind_a_nat_needs_no_setting)
{
	struct pair pair = {.self = (hide_behind_nat(), host_spawn(0))};

	pair.peer = node_spawn(host_config(1, PRIVATE, NULL));
	deliver(pair.peer,
		XFER(.addr = insert_peer(pair.peer, pair.self), .size = SMALL, .seed = 1));
	CHECK_EQ(insert_peer(pair.self, pair.peer), 0);
	expect_payload(post_recv(pair.self, XFER(.size = SMALL)), SMALL, 1);
	expect_up(pair.self);
	expect_up(pair.peer);
	sever_and_resume(pair, pair.self);
	expect_working(pair);
}

TEST(ports, L10_endpoints_behind_one_nat_find_each_other_and_themselves)
{
	static const char *const transports[] = {"tcp", "shm,tcp"};

	hide_behind_nat();
	for (size_t i = 0; i < COUNT_OF(transports); i++) {
		struct node *first = (setting("FI_TIDE_TRANSPORTS", transports[i]), spawn_hidden());

		link_up(first, spawn_hidden());
		exchange(first, insert_peer(first, first), first, SMALL);
		nodes_close_all();
	}
}

/* The name is an address of the host's own, where shared memory would be expected. */
TEST(ports, L10_a_host_links_with_a_container_whose_ports_it_publishes)
{
	struct node *host, *dialled, *dialling;

	hosts_open(NULL);
	host_run(0, "nft 'add table nat; add chain nat out { type nat hook output priority 0; }\n"
		    "add rule nat out ip daddr 192.0.2.1 tcp dport " RANGE " dnat to 192.0.2.2'");
	setting("FI_TIDE_TRANSPORTS", "shm,tcp");
	host = host_spawn(0);
	setting("FI_TIDE_ANNOUNCE", "192.0.2.1");
	setting("FI_TIDE_PORT_RANGE", RANGE);
	dialled = host_spawn(1);
	dialling = host_spawn(1);
	CHECK_EQ(dialled->name.in.sin_addr.s_addr, inet_addr("192.0.2.1"));
	exchange(host, insert_peer(host, dialled), dialled, SMALL);

	CHECK_EQ(insert_peer(host, dialling), 1);
	post_send(dialling, XFER(.addr = insert_peer(dialling, host), .size = SMALL, .seed = 1));
	expect_payload(post_recv(host, XFER(.addr = 1, .size = SMALL)), SMALL, 1);
}

TEST(ports, L10_a_passive_endpoint_announces_too)
{
	struct node *client = (hide_behind_nat(), spawn_connected(0, "0.0.0.0", false));
	struct node *server = (announce(true), spawn_connected(1, PRIVATE, true));

	expect_working(cm_advance(client, server, CM_CONNECTED));
	CHECK_EQ(server->name.in.sin_addr.s_addr, inet_addr(PUBLIC));
}

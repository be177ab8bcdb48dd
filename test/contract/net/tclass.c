/* A traffic class that fi_getinfo has granted marks the endpoint's TCP sockets. */
#include "contract/cm/fixture.h"
#include "contract/fault/sockets.h"

static void ask_for_dscp_5(struct fi_info *hints)
{
	hints->tx_attr->tclass = fi_tc_dscp_set(5);
}

static void ask_for_a_bulk_domain(struct fi_info *hints)
{
	hints->domain_attr->tclass = FI_TC_BULK_DATA;
}

static void ask_for_low_latency_in_a_bulk_domain(struct fi_info *hints)
{
	hints->domain_attr->tclass = FI_TC_BULK_DATA;
	hints->tx_attr->tclass = FI_TC_LOW_LATENCY;
}

static const struct {
	void (*adjust)(struct fi_info *hints);
	int dscp;
} classes[] = {
	{NULL, 0},
	{ask_for_dscp_5, 5},
	{ask_for_a_bulk_domain, 10},
	{ask_for_low_latency_in_a_bulk_domain, 18},
};

static void read_tos(struct node *node, void *tos)
{
	bool v6 = node->name.any.sa_family == AF_INET6;
	socklen_t size = sizeof(int);

	CHECK_OK(getsockopt(connection_of_process(), v6 ? IPPROTO_IPV6 : IPPROTO_IP,
			    v6 ? IPV6_TCLASS : IP_TOS, tos, &size));
}

static int dscp_of(struct node *node)
{
	int tos = -1;

	node_call(node, read_tos, &tos, sizeof(tos));
	return tos >> 2;
}

/* Each class is the dialler's once, and the accepting side's once. */
static void expect_each_class(const char *host)
{
	for (size_t i = 0; i < COUNT_OF(classes); i++) {
		size_t j = (i + 1) % COUNT_OF(classes);
		struct node *self = node_spawn(CONFIG(.host = host, .adjust = classes[i].adjust));
		struct node *peer = node_spawn(CONFIG(.host = host, .adjust = classes[j].adjust));

		check_case("class %zu", i);
		link_up(self, peer);
		CHECK_EQ(dscp_of(self), classes[i].dscp);
		CHECK_EQ(dscp_of(peer), classes[j].dscp);
		nodes_close_all();
	}
}

TEST(tcp_tclass, marks_each_end_over_ipv4)
{
	expect_each_class("127.0.0.1");
}

TEST(tcp_tclass, marks_each_end_over_ipv6)
{
	struct fi_info *hints = hints_for(CONFIG()), *info = NULL;
	int ret = fi_getinfo(TEST_VERSION, "::1", "0", FI_SOURCE, hints, &info);

	fi_freeinfo(hints);
	fi_freeinfo(info);
	if (ret)
		skip_test("this host has no IPv6 loopback address");
	expect_each_class("::1");
}

TEST(tcp_tclass, marks_the_socket_of_a_resumed_link)
{
	struct config config = CONFIG(.notices = true, .adjust = ask_for_dscp_5);
	struct node *self = node_spawn(config);
	struct pair pair = pair_link(self, node_spawn(config));

	sever_and_resume(pair, self);
	AWAIT(dscp_of(pair.self) == 5 && dscp_of(pair.peer) == 5);
}

TEST(tcp_tclass, marks_both_ends_of_a_connection)
{
	struct node *client = node_spawn(CM_CONFIG(.adjust = ask_for_dscp_5));
	struct node *server = node_spawn(CM_CONFIG(.bare = true, .adjust = ask_for_a_bulk_domain));

	cm_advance(client, server, CM_CONNECTED);
	CHECK_EQ(dscp_of(client), 5);
	CHECK_EQ(dscp_of(server), 10);
}

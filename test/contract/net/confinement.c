/* S1: an endpoint listens no more widely than it was told. */
#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "contract/net/hosts.h"

#define DESCRIPTORS_SEARCHED 256
#define TEXT_MAX 256

static void open_hosts(void)
{
	hosts_open("echo 1 >/proc/sys/net/ipv6/conf/default/addr_gen_mode");
	host_run(0, "ip address add 192.0.2.3/24 dev first\n"
		    "ip address add 203.0.113.1/24 dev first label first:1\n"
		    "ip address add fe80::1/64 dev second nodad");
}

static int option_of(int fd, int option)
{
	int value;

	return getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){sizeof(value)}) ? -1 : value;
}

static void list_listeners(struct node *node, void *argument)
{
	char *text = argument, host[NI_MAXHOST];

	(void) node;
	for (int fd = 0; fd < DESCRIPTORS_SEARCHED; fd++) {
		socklen_t size = sizeof(union name);
		size_t used = strlen(text);
		union name name;

		if (option_of(fd, SO_ACCEPTCONN) != 1 || option_of(fd, SO_PROTOCOL) != IPPROTO_TCP)
			continue;
		CHECK_OK(getsockname(fd, &name.any, &size));
		CHECK_OK(getnameinfo(&name.any, size, host, sizeof(host), NULL, 0, NI_NUMERICHOST));
		CHECK_TRUE(snprintf(text + used, TEXT_MAX - used, "%s%s", used ? " " : "", host) <
			   (int) (TEXT_MAX - used));
	}
}

/* The kernel's word on where the node's process listens for TCP. */
static void expect_listening(struct node *node, const char *wanted)
{
	char got[TEXT_MAX] = "";

	node_call(node, list_listeners, got, sizeof(got));
	CHECK(!strcmp(got, wanted), "it listens at %s, not at %s", got, wanted);
}

static void listen_passively(struct node *node, void *unused)
{
	(void) unused;
	CHECK_OK(fi_passive_ep(node->fabric, node->info, &node->listener, NULL));
	CHECK_OK(fi_pep_bind(node->listener, &node->eq->fid, 0));
	CHECK_OK(fi_listen(node->listener));
}

struct confinement {
	const char *source, *domain, *iface;
	const char *listens;
};

/* Both kinds of listener; and two such endpoints must link, over either transport. */
static void expect_confined(const struct confinement *told)
{
	static const char *const transports[] = {"shm,tcp", "tcp"};
	struct config config = host_config(0, told->source, told->domain);
	struct node *self, *peer;

	check_case("source %s, domain %s, FI_TIDE_IFACE %s", told->source,
		   told->domain ? told->domain : "unset", told->iface ? told->iface : "unset");
	setting("FI_TIDE_IFACE", told->iface);
	for (size_t i = 0; i < COUNT_OF(transports); i++) {
		setting("FI_TIDE_TRANSPORTS", transports[i]);
		self = node_spawn(config);
		peer = node_spawn(config);
		expect_listening(self, told->listens);
		link_up(self, peer);
		node_close(self);
		node_close(peer);
	}
	config.type = FI_EP_MSG;
	config.caps = FI_MSG;
	config.bare = true;
	self = node_spawn(config);
	node_call(self, listen_passively, NULL, 0);
	expect_listening(self, told->listens);
	node_close(self);
	test_feed_watchdog();
}

TEST(netns, S1_a_domain_or_a_source_address_confines_an_endpoint)
{
	static const struct confinement cases[] = {
		{"0.0.0.0", NULL, NULL, "0.0.0.0"},
		{"0.0.0.0", "lo", NULL, "127.0.0.1"},
		{"0.0.0.0", "second", NULL, "198.51.100.1"},
		{"0.0.0.0", "first:1", NULL, "203.0.113.1"},
		{"::", "second", NULL, "fe80::1%second"},
		{"::", "fe80::1%second", NULL, "fe80::1%second"},
		{"192.0.2.3", NULL, NULL, "192.0.2.3"},
		{"203.0.113.1", NULL, NULL, "203.0.113.1"},
		{"fe80::1%second", NULL, NULL, "fe80::1%second"},
	};

	open_hosts();
	for (size_t i = 0; i < COUNT_OF(cases); i++)
		expect_confined(&cases[i]);
}

TEST(netns, S1_FI_TIDE_IFACE_confines_an_endpoint)
{
	static const struct confinement cases[] = {
		{"0.0.0.0", NULL, "first", "192.0.2.1 203.0.113.1 192.0.2.3"},
		{"0.0.0.0", NULL, "lo,second", "198.51.100.1 127.0.0.1"},
		{"0.0.0.0", "second", "first,second", "198.51.100.1"},
		{"::", NULL, "second", "fe80::1%second"},
		{"0.0.0.0", NULL, "first:1", "203.0.113.1"},
		{"::", NULL, "fe80::1%second", "fe80::1%second"},
	};

	open_hosts();
	for (size_t i = 0; i < COUNT_OF(cases); i++)
		expect_confined(&cases[i]);
}

TEST(netns, S1_a_confined_endpoint_answers_at_each_of_its_addresses_and_no_other)
{
	struct node *self =
		(open_hosts(), short_timeouts(), setting("FI_TIDE_IFACE", "first"), host_spawn(0));
	union name name = self->name;

	setting("FI_TIDE_IFACE", NULL);
	setting("FI_TIDE_TRANSPORTS", "shm,tcp");
	for (int host = 0; host < 2; host++) {
		struct node *peer = host_spawn(host);

		name.in.sin_addr.s_addr = inet_addr("198.51.100.1");
		expect_unreachable(post_send(peer, XFER(.addr = insert_name(peer, &name))));
		name.in.sin_addr.s_addr = inet_addr("192.0.2.3");
		exchange(peer, insert_name(peer, &name), self, SMALL);
	}
}

enum handling {
	AS_PICKED,
	AS_HINTS,
	AS_HINTS_WITHOUT_SOURCE,
	WITHOUT_SOURCE,
	RENAMED_TO_THE_WILDCARD
};

struct pick {
	const char *domain;
	enum handling handling;
	const char *listens;
};

/* The first entry of that domain, in the answer to hints that name none. */
static struct fi_info *pick_entry(const char *domain)
{
	struct fi_info *hints = hints_for(CONFIG()), *all, *entry;

	CHECK_OK(fi_getinfo(TEST_VERSION, NULL, NULL, 0, hints, &all));
	for (entry = all; entry && strcmp(entry->domain_attr->name, domain) != 0;)
		entry = entry->next;
	CHECK(entry, "the domain %s is not listed", domain);
	entry = fi_dupinfo(entry);
	fi_freeinfo(all);
	fi_freeinfo(hints);
	return entry;
}

static void open_picked(struct node *node, void *argument)
{
	const struct pick *pick = argument;
	struct fi_info *info = pick_entry(pick->domain), *hints = info;
	struct sockaddr_in wildcard = {.sin_family = AF_INET};

	if (pick->handling == AS_HINTS_WITHOUT_SOURCE || pick->handling == WITHOUT_SOURCE) {
		free(info->src_addr);
		info->src_addr = NULL;
		info->src_addrlen = 0;
	}
	if (pick->handling == AS_HINTS || pick->handling == AS_HINTS_WITHOUT_SOURCE) {
		CHECK_OK(fi_getinfo(TEST_VERSION, NULL, NULL, 0, hints, &info));
		fi_freeinfo(hints);
	}
	CHECK_OK(fi_endpoint(node->domain, info, &node->ep, NULL));
	if (pick->handling == RENAMED_TO_THE_WILDCARD)
		CHECK_OK(fi_setname(&node->ep->fid, &wildcard, sizeof(wildcard)));
	fi_freeinfo(info);
}

TEST(netns, S1_an_entry_that_is_picked_from_the_list_or_comes_back_as_hints_is_no_wider)
{
	static struct pick picks[] = {
		{"second", AS_PICKED, "0.0.0.0"},
		{"first:1", AS_PICKED, "0.0.0.0"},
		{"lo", AS_PICKED, "127.0.0.1"},
		{"lo", AS_HINTS, "127.0.0.1"},
		{"lo", WITHOUT_SOURCE, "127.0.0.1"},
		{"lo", RENAMED_TO_THE_WILDCARD, "127.0.0.1"},
		{"second", AS_HINTS, "198.51.100.1"},
		{"second", AS_HINTS_WITHOUT_SOURCE, "198.51.100.1"},
	};

	open_hosts();
	for (size_t i = 0; i < COUNT_OF(picks); i++) {
		struct config config = host_config(0, "0.0.0.0", NULL);
		struct node *node = (config.bare = true, node_spawn(config));

		check_case("%s, handling %d", picks[i].domain, picks[i].handling);
		node_call(node, open_picked, &picks[i], sizeof(picks[i]));
		expect_listening(node, picks[i].listens);
		node_close(node);
	}
}

static void expect_fabrics(struct node *node, void *unused)
{
	struct fi_info *first = pick_entry("first"), *second = pick_entry("second");
	struct fi_info *loopback = pick_entry("lo"), *again;
	struct fid_fabric *fabric;

	(void) node;
	(void) unused;
	CHECK_OK(strcmp(first->fabric_attr->name, second->fabric_attr->name));
	CHECK_TRUE(strcmp(first->fabric_attr->name, loopback->fabric_attr->name) != 0);
	CHECK_OK(fi_getinfo(TEST_VERSION, NULL, NULL, 0, loopback, &again));
	CHECK_OK(strcmp(again->fabric_attr->name, loopback->fabric_attr->name));
	CHECK_OK(fi_fabric(again->fabric_attr, &fabric, NULL));
	CLOSE(fabric);
	fi_freeinfo(again);
	fi_freeinfo(loopback);
	fi_freeinfo(second);
	fi_freeinfo(first);
}

/* Open MPI deals its ranks out over all entries that have the first one's fabric. */
TEST(netns, S1_loopback_is_not_in_the_fabric_that_reaches_other_hosts)
{
	open_hosts();
	node_call(host_spawn(0), expect_fabrics, NULL, 0);
}

static void expect_refusals(struct node *node, void *unused)
{
	struct sockaddr_in outside = {AF_INET, 0, {inet_addr("198.51.100.1")}, {0}};
	struct fi_info *hints = hints_for(CONFIG()), *info;

	(void) unused;
	CHECK_OK(fi_endpoint(node->domain, node->info, &node->ep, NULL));
	CHECK_EQ(fi_setname(&node->ep->fid, &outside, sizeof(outside)), -FI_EADDRNOTAVAIL);

	/* The host has this interface, but it has no address. */
	setting("FI_TIDE_IFACE", "bare");
	for (int i = 0; i < 2; i++)
		CHECK_EQ(fi_getinfo(TEST_VERSION, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}

TEST(netns, S1_what_FI_TIDE_IFACE_rules_out_is_refused)
{
	struct config config = (open_hosts(), host_config(0, "0.0.0.0", NULL));
	struct node *node =
		(setting("FI_TIDE_IFACE", "first"), config.bare = true, node_spawn(config));
	int alerts = stderr_capture(node);

	host_run(0, "ip link add name bare type veth peer name unplugged");
	node_call(node, expect_refusals, NULL, 0);
	expect_alert(alerts, "FI_TIDE_IFACE");
}

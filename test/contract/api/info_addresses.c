/* fi_getinfo: addresses, interfaces, transports and settings. */
#include <net/if.h>
#include <string.h>
#include <unistd.h>

#include "contract/harness/fixture.h"

static struct fi_info *ask(const char *node, const char *service, uint64_t flags, uint32_t format)
{
	struct fi_info *hints = hints_for(CONFIG()), *info = NULL;

	hints->addr_format = format;
	(void) fi_getinfo(TEST_VERSION, node, service, flags, hints, &info);
	fi_freeinfo(hints);
	return info;
}

static void need_ipv6(void)
{
	struct sockaddr_in6 name = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
	int probe = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (probe < 0 || bind(probe, (struct sockaddr *) &name, sizeof(name)))
		skip_test("the loopback interface has no IPv6 address");
	close(probe);
}

static void expect_resolved(const char *node, uint32_t format, size_t size)
{
	struct fi_info *source = ask(node, "4711", FI_SOURCE, 0), *target = ask(node, "4711", 0, 0);

	CHECK_TRUE(source && target && !source->dest_addr && target->src_addr);
	CHECK_TRUE(source->addr_format == format && target->addr_format == format);
	CHECK_TRUE(source->src_addrlen == size && target->dest_addrlen == size);
	CHECK_EQ(ntohs(((union name *) source->src_addr)->in.sin_port), 4711);
	CHECK_OK(memcmp(source->src_addr, target->dest_addr, size));
	CHECK_OK(strcmp(target->domain_attr->name, "lo"));
	CHECK_TRUE(
		!ask(node, NULL, 0, format == FI_SOCKADDR_IN ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN));
	fi_freeinfo(source);
	fi_freeinfo(target);
}

TEST(addresses, ipv4_names_a_source_or_a_destination)
{
	expect_resolved("127.0.0.1", FI_SOCKADDR_IN, sizeof(struct sockaddr_in));
	CHECK_TRUE(!ask("localhost", NULL, FI_NUMERICHOST, 0));
	CHECK_TRUE(!ask("127.0.0.1", "65536", FI_SOURCE, 0));
}

TEST(addresses, ipv6_is_resolved_and_carries_messages)
{
	struct pair pair;

	need_ipv6();
	if (expected_path() == FI_TIDE_PATH_VERBS)
		skip_test("RDMA has no path over the loopback interface");
	expect_resolved("::1", FI_SOCKADDR_IN6, sizeof(struct sockaddr_in6));
	pair = pair_apart(CONFIG(.host = "::1"));
	CHECK_EQ(pair.self->name_size, sizeof(struct sockaddr_in6));
	expect_working(pair);
}

TEST(addresses, each_interface_is_a_domain_and_loopback_comes_last)
{
	struct fi_info *all = ask(NULL, NULL, 0, 0);
	bool loopback_seen = false;

	for (const struct fi_info *entry = all; entry; entry = entry->next) {
		bool loopback = !strcmp(entry->domain_attr->name, "lo");

		CHECK_TRUE(if_nametoindex(entry->domain_attr->name));
		CHECK_TRUE(loopback || !loopback_seen);
		loopback_seen = loopback;
	}
	CHECK_TRUE(loopback_seen);
	fi_freeinfo(all);
}

TEST(settings, FI_TIDE_IFACE_limits_the_domains)
{
	struct fi_info *all;

	log_capture(NULL);
	setting("FI_TIDE_IFACE", "absent0,lo");
	all = ask(NULL, NULL, 0, 0);
	CHECK_TRUE(all);
	for (const struct fi_info *entry = all; entry; entry = entry->next)
		CHECK_OK(strcmp(entry->domain_attr->name, "lo"));
	fi_freeinfo(all);

	setting("FI_TIDE_IFACE", "absent0");
	CHECK_TRUE(!ask(NULL, NULL, 0, 0));
	CHECK_TRUE(log_warnings(NULL, "FI_TIDE_IFACE"));
}

static struct node *spawn_with(const char *transports)
{
	setting("FI_TIDE_TRANSPORTS", transports);
	return node_spawn(CONFIG());
}

TEST(settings, L1_each_link_takes_the_best_path_that_both_ends_allow)
{
	static const struct {
		const char *transports;
		enum fi_tide_path path;
	} peers[] = {{"tcp", FI_TIDE_PATH_TCP},
		     {"shm", FI_TIDE_PATH_SHM},
		     {"tcp,shm", FI_TIDE_PATH_SHM}};
	struct node *self = spawn_with("shm,tcp");

	for (size_t i = 0; i < 2 * COUNT_OF(peers); i++) {
		struct node *peer = spawn_with(peers[i / 2].transports);
		fi_addr_t there = insert_peer(self, peer), back = insert_peer(peer, self);

		check_case("%s, %s", peers[i / 2].transports, i % 2 ? "dialled" : "dialling");
		if (i % 2)
			exchange(self, there, peer, LARGE);
		exchange(peer, back, self, LARGE);
		CHECK_EQ(peer_value(self, there, FI_TIDE_PEER_PATH), peers[i / 2].path);
		CHECK_EQ(peer_value(peer, back, FI_TIDE_PEER_PATH), peers[i / 2].path);
	}
}

TEST(settings, ends_that_allow_no_common_path_get_no_link)
{
	struct node *shm = (short_timeouts(), spawn_with("shm")), *tcp = spawn_with("tcp");
	struct op *there = post_send(shm, XFER(.addr = insert_peer(shm, tcp)));

	expect_unreachable(post_send(tcp, XFER(.addr = insert_peer(tcp, shm))));
	expect_unreachable(there);
}

TEST(settings, without_an_rdma_device_only_verbs_alone_is_an_error)
{
	struct node *self, *peer;

	if (!access("/dev/infiniband", F_OK))
		skip_test("this host has an RDMA device");
	log_capture(NULL);
	setting("FI_TIDE_TRANSPORTS", "verbs,tcp");
	self = node_open(CONFIG());
	peer = node_open(CONFIG());
	setting("FI_TIDE_TRANSPORTS", "tcp"); /* the path that link_up insists on */
	link_up(self, peer);
	CHECK_EQ(log_count(NULL, "RDMA"), 0);

	setting("FI_TIDE_TRANSPORTS", "verbs");
	CHECK_TRUE(!ask(NULL, NULL, 0, 0));
	CHECK_TRUE(log_warnings(NULL, "no RDMA device") > 0);
}

static bool is_listed(const char *name)
{
	struct fi_param *params;
	bool found = false;
	int count;

	CHECK_OK(fi_getparams(&params, &count));
	for (int i = 0; i < count; i++)
		found |= !strcmp(params[i].name, name) && *params[i].help_string;
	fi_freeparams(params);
	return found;
}

TEST(settings, each_is_listed)
{
	static const char *const names[] = {
		"FI_TIDE_TRANSPORTS",	   "FI_TIDE_IFACE",	     "FI_TIDE_LINK_PING_MS",
		"FI_TIDE_LINK_TIMEOUT_MS", "FI_TIDE_LINGER_MS",	     "FI_TIDE_CONNECT_TIMEOUT_MS",
		"FI_TIDE_AUTH_KEY",	   "FI_TIDE_UNEXPECTED_MAX", "FI_TIDE_ENCRYPT",
		"FI_TIDE_PASSIVE_TARGETS",
	};

	for (size_t i = 0; i < COUNT_OF(names); i++)
		CHECK(is_listed(names[i]), "%s is not listed", names[i]);
}

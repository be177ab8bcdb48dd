/* Addresses, and the interfaces that have them. Only numeric names are resolved. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "compat/ofi.h"
#include "util/memory.h"
#include "util/netif.h"
#include "util/settings.h"

TestSuite(address, .timeout = 30);
static void define_settings(void)
{
	static const char *const transports[] = {"tcp", NULL};

	tide_settings_define(transports);
}

TestSuite(netif, .init = define_settings, .timeout = 30);

static struct tide_addr numeric(const char *node, const char *service)
{
	struct tide_addr addr;

	cr_assert_eq(tide_addr_resolve(&addr, node, service, AF_UNSPEC, true), 0, "%s", node);
	return addr;
}

Test(address, every_spelling_resolves_and_prints_back)
{
	static const char *const cases[][3] = {
		{"192.0.2.1", "7", "fi_sockaddr_in://192.0.2.1:7"},
		{"192.0.2.1", NULL, "fi_sockaddr_in://192.0.2.1:0"},
		{NULL, "65535", "fi_sockaddr_in://0.0.0.0:65535"},
		{"2001:db8::1", "7", "fi_sockaddr_in6://[2001:db8::1]:7"},
		{"fi_sockaddr_in://192.0.2.1", "9", "fi_sockaddr_in://192.0.2.1:9"},
		{"fi_sockaddr_in://:9", NULL, "fi_sockaddr_in://0.0.0.0:9"},
		{"fi_sockaddr_in6://:9", NULL, "fi_sockaddr_in6://[::]:9"},
		{"fi_sockaddr://[::1]:9?qos=3", NULL, "fi_sockaddr_in6://[::1]:9"},
	};

	for (size_t i = 0; i < tide_count(cases); i++) {
		struct tide_addr addr = numeric(cases[i][0], cases[i][1]);
		struct tide_addr_text printed = tide_addr_format(&addr);
		struct tide_addr again = numeric(printed.text, NULL);

		cr_expect_str_eq(printed.text, cases[i][2]);
		cr_expect(tide_addr_equal(&addr, &again), "%s", printed.text);
	}
}

Test(address, bad_names_are_refused)
{
	static const char *const cases[][2] = {
		{"192.0.2.1", "65536"},
		{"192.0.2.1", "99999999999999999999999"},
		{"192.0.2.256", "7"},
		{"localhost", "7"},
		{"fi_addr_psmx://1:7", NULL},
		{"fi_sockaddr_in://[::1]:7", NULL},
		{"fi_sockaddr_in6://[::1:7", NULL},
		{"fi_sockaddr_in6://[::1]7", NULL},
	};
	struct tide_addr addr;

	for (size_t i = 0; i < tide_count(cases); i++)
		cr_expect_lt(tide_addr_resolve(&addr, cases[i][0], cases[i][1], AF_UNSPEC, true), 0,
			     "%s", cases[i][0]);
	cr_expect_lt(tide_addr_resolve(&addr, "::1", NULL, AF_INET, true), 0);
	cr_expect_lt(tide_addr_resolve(&addr, "fi_sockaddr_in://:7", NULL, AF_INET6, true), 0);
}

Test(address, an_unaligned_sockaddr_is_read_and_a_short_or_peer_prov_one_refused)
{
	struct tide_addr addr = numeric("2001:db8::1", "7");
	const struct sockaddr peer_prov = {.sa_family = AF_UNIX};
	char bytes[1 + sizeof(struct sockaddr_in6)];
	size_t size = sizeof(struct sockaddr_in6);
	struct tide_addr read;

	tide_addr_export(&addr, bytes + 1, &size);
	cr_assert_eq(tide_addr_from_sockaddr(&read, bytes + 1, size), 0);
	cr_expect(tide_addr_equal(&addr, &read));
	while (size--)
		cr_expect_eq(tide_addr_from_sockaddr(&read, bytes + 1, size), -FI_EINVAL);
	cr_expect_eq(tide_addr_from_sockaddr(&read, &peer_prov, sizeof(peer_prov)), -FI_EINVAL);
	cr_expect_eq(tide_addr_from_sockaddr(&read, NULL, sizeof(peer_prov)), -FI_EINVAL);
}

Test(address, padding_and_needless_scopes_do_not_tell_addresses_apart)
{
	static const char *const nodes[] = {"192.0.2.1", "2001:db8::1", "fe80::1"};

	for (size_t i = 0; i < tide_count(nodes); i++) {
		struct tide_addr addr = numeric(nodes[i], "7");
		bool link_local = addr.ip[0] == 0xfe;
		union tide_sockaddr sockaddr;
		socklen_t size = tide_addr_to_sockaddr(&addr, &sockaddr);
		struct tide_addr read;

		if (addr.family == AF_INET)
			sockaddr.in.sin_zero[0] = 1;
		else
			sockaddr.in6.sin6_flowinfo = sockaddr.in6.sin6_scope_id = 1;
		cr_assert_eq(tide_addr_from_sockaddr(&read, &sockaddr, size), 0);
		cr_expect_eq(tide_addr_equal(&addr, &read), !link_local, "%s", nodes[i]);
	}
}

Test(address, export_truncates_and_gives_the_whole_length)
{
	struct tide_addr addr = numeric("192.0.2.1", "258");
	char bytes[] = "........";
	size_t size = 4;

	tide_addr_export(&addr, bytes, &size);
	cr_expect_eq(size, sizeof(struct sockaddr_in));
	cr_expect_str_eq(bytes + 2, "\1\2....");
	size = 0;
	tide_addr_export(&addr, NULL, &size);
	cr_expect_eq(size, sizeof(struct sockaddr_in));
}

Test(address, wildcards_and_loopbacks_are_known)
{
	static const struct {
		const char *node;
		bool wildcard;
		bool loopback;
	} cases[] = {
		{"0.0.0.0", true, false}, {"::", true, false},	     {"127.9.9.9", false, true},
		{"::1", false, true},	  {"7f00::1", false, false}, {"192.0.2.1", false, false},
	};

	for (size_t i = 0; i < tide_count(cases); i++) {
		struct tide_addr addr = numeric(cases[i].node, "7");
		struct tide_addr other_port = numeric(cases[i].node, "8");
		struct tide_addr next = numeric(cases[(i + 1) % tide_count(cases)].node, "7");

		cr_expect_eq(tide_addr_is_wildcard(&addr), cases[i].wildcard, "%s", cases[i].node);
		cr_expect_eq(tide_addr_is_loopback(&addr), cases[i].loopback, "%s", cases[i].node);
		cr_expect(tide_addr_same_ip(&addr, &other_port));
		cr_expect_not(tide_addr_same_ip(&addr, &next));
	}
}

/* A cluster's addresses differ in one byte and a few ports. Either end of the hash may be used. */
Test(address, the_hash_spreads_a_cluster_evenly)
{
	enum {
		BUCKETS = 256,
		PORTS = 128
	};
	struct tide_addr addr = numeric("192.0.2.0", NULL);
	unsigned low[BUCKETS] = {0};
	unsigned high[BUCKETS] = {0};

	for (unsigned i = 0; i < BUCKETS * PORTS; i++) {
		addr.ip[3] = (uint8_t) (i / PORTS);
		addr.port = (uint16_t) (40000 + i % PORTS);
		low[tide_addr_hash(&addr) % BUCKETS]++;
		high[tide_addr_hash(&addr) >> 56]++;
	}
	for (size_t i = 0; i < BUCKETS; i++)
		cr_assert(low[i] < PORTS * 3 / 2 && high[i] < PORTS * 3 / 2);
}

Test(netif, loopback_comes_last_and_ipv4_first_on_an_interface)
{
	struct tide_netif *list;
	int count;

	count = tide_netif_list(&(struct tide_settings){0}, &list);
	cr_assert_gt(count, 0);
	cr_expect(tide_addr_is_loopback(&list[count - 1].addr));
	for (int i = 1; i < count; i++) {
		cr_expect_eq(list[i].addr.scope, 0);
		if (!strcmp(list[i - 1].name, list[i].name))
			cr_expect_leq(list[i - 1].addr.family, list[i].addr.family);
	}
	free(list);
}

Test(netif, the_setting_allows_whole_names_only)
{
	struct tide_netif *list;
	int count;

	setenv("FI_TIDE_IFACE", "absent0, lo", 1);
	count = tide_netif_list_all(&list);
	cr_assert_gt(count, 0);
	for (int i = 0; i < count; i++)
		cr_expect_str_eq(list[i].name, "lo");
	free(list);

	setenv("FI_TIDE_IFACE", "l,lo0", 1);
	cr_expect_eq(tide_netif_list_all(&list), -FI_EINVAL);
	cr_expect_null(list);
}

Test(netif, an_address_is_chosen_by_interface_alias_or_itself)
{
	const struct tide_netif alias = {"eth0:1", "eth0", .addr = numeric("192.0.2.1", NULL)};
	const struct tide_netif scoped = {"eth0", "eth0", .addr = numeric("fe80::1%2", NULL)};

	cr_expect(tide_netif_matches(&alias, "eth0") && tide_netif_matches(&alias, "eth0:1"));
	cr_expect(tide_netif_matches(&alias, "192.0.2.1"));
	cr_expect(!tide_netif_matches(&alias, "eth0:2") &&
		  !tide_netif_matches(&alias, "192.0.2.10"));
	cr_expect(tide_netif_matches(&scoped, "fe80::1%eth0") &&
		  tide_netif_matches(&scoped, "fe80:0::1%2"));
	cr_expect(!tide_netif_matches(&scoped, "fe80::1%eth1") &&
		  !tide_netif_matches(&scoped, "eth0:1"));
	cr_expect_str_eq(tide_addr_format(&scoped.addr).text, "fi_sockaddr_in6://[fe80::1%2]:0");
}

Test(netif, a_route_is_found_through_an_interface_that_is_not_allowed)
{
	struct tide_addr to = numeric("127.1.2.3", NULL);
	struct tide_netif netif;

	setenv("FI_TIDE_IFACE", "absent0", 1);
	cr_assert_eq(tide_netif_route(&to, &netif), 0);
	cr_expect_str_eq(netif.name, "lo");
	cr_expect_str_eq(tide_addr_format(&netif.addr).text, "fi_sockaddr_in://127.0.0.1:0");
	cr_expect_eq(netif.prefix, 8);
}

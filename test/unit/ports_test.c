/* Port ranges and announcements, as people type them. */
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include "util/ports.h"

TestSuite(ports, .timeout = 30);

Test(ports, a_range_is_read_as_it_is_typed)
{
	static const char *const texts[] = {"5000-5099",    " 5000 - 5099 ",  "'5000:5099'",
					    "5000..5099",   "5000\u20135099", "5000 TO 5099",
					    "5000-5099/tcp"};
	struct tide_port_range range;

	for (size_t i = 0; i < tide_count(texts); i++) {
		cr_expect_eq(tide_parse_port_range(texts[i], &range), 0, "%s", texts[i]);
		cr_expect(range.low == 5000 && range.high == 5099, "%s", texts[i]);
	}
	cr_expect(!tide_parse_port_range("65535", &range) && tide_port_count(range) == 1);
	cr_expect(!tide_parse_port_range("Any", &range) && !tide_port_count(range));
}

Test(ports, a_bad_range_is_refused)
{
	static const char *const texts[] = {"0-10",	   "5099-5000",	    "5000-", "-5000",
					    "5000-65536",  "1-4294967297",  "ports", "50-60-70",
					    "50-60,70-80", "5000-5099/udp", "0x50",  "5000,5099"};
	struct tide_port_range range;

	for (size_t i = 0; i < tide_count(texts); i++)
		cr_expect_eq(tide_parse_port_range(texts[i], &range), -FI_EINVAL, "%s", texts[i]);
}

static struct tide_addr address(const char *host, const char *port)
{
	struct tide_addr addr;

	cr_assert_eq(tide_addr_resolve(&addr, host, port, AF_UNSPEC, true), 0);
	return addr;
}

Test(ports, an_announcement_maps_both_ways)
{
	static const struct {
		const char *text, *own, *own_port, *name, *port;
	} cases[] = {
		{"192.0.2.1", "203.0.113.2", "5003", "192.0.2.1", "5003"},
		{" '192.0.2.1:30000-30009' ", "203.0.113.2", "5003", "192.0.2.1", "30003"},
		{"192.0.2.1:30000-30009", "203.0.113.2", "4999", "192.0.2.1", "4999"},
		{":30000-30009", "203.0.113.2", "5009", "203.0.113.2", "30009"},
		{"2001:db8::1", "2001:db8::2", "5000", "2001:db8::1", "5000"},
		{"[2001:db8::1]:30000-30009", "2001:db8::2", "5000", "2001:db8::1", "30000"},
		{"192.0.2.1", "2001:db8::2", "5000", "2001:db8::2", "5000"},
		{"192.0.2.1", "127.0.0.1", "5000", "127.0.0.1", "5000"},
		{"None", "203.0.113.2", "5000", "203.0.113.2", "5000"},
	};
	const struct tide_port_range range = {5000, 5009};

	for (size_t i = 0; i < tide_count(cases); i++) {
		const struct tide_addr own = address(cases[i].own, cases[i].own_port);
		struct tide_addr name, expected = address(cases[i].name, cases[i].port);
		struct tide_addr neighbour = address(cases[i].own, "1");
		struct tide_announcement announcement;

		cr_assert_eq(tide_parse_announcement(cases[i].text, &announcement), 0, "case %zu",
			     i);
		name = tide_announced(&announcement, range, &own);
		cr_expect(tide_addr_equal(&name, &expected), "case %zu", i);
		cr_expect_eq(tide_unannounced(&announcement, range, &name, &neighbour),
			     !tide_addr_equal(&name, &own), "case %zu", i);
		cr_expect(tide_addr_equal(&neighbour, &own), "case %zu", i);
	}
}

Test(ports, loopback_is_announced_only_by_its_address)
{
	struct tide_announcement announcement;

	cr_expect_eq(tide_parse_announcement("localhost", &announcement), -FI_EINVAL);
	cr_expect_eq(tide_parse_announcement("127.0.0.1", &announcement), 0);
	cr_expect(tide_addr_is_loopback(&announcement.host));
}

/* None of these gets as far as a name server. */
Test(ports, a_bad_announcement_is_refused)
{
	static const char *const texts[] = {"0.0.0.0",	    "::",	    "5000",
					    "192.0.2",	    "192.0.2.1:0",  "192.0.2.1:",
					    "192.0.2.1/24", "[2001:db8::1", "192.0.2.1 192.0.2.2"};
	struct tide_announcement announcement;

	for (size_t i = 0; i < tide_count(texts); i++)
		cr_expect_eq(tide_parse_announcement(texts[i], &announcement), -FI_EINVAL, "%s",
			     texts[i]);
}

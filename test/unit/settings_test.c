/* The FI_TIDE_* settings. Each test has a process, and so an environment, of its own. */
#include <criterion/criterion.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "compat/ofi.h"
#include "util/settings.h"
#include "util/settings_parse.h"

static const char *const transports[] = {"shm", "verbs", "tcp", NULL};
#define SHM (1U << 0)
#define VERBS (1U << 1)
#define TCP (1U << 2)

struct reading {
	const char *text;
	uint64_t value;
};

static struct tide_settings settings;

static void start_afresh(void)
{
	struct fi_param *params;
	int count;

	setenv("FI_LOG_LEVEL", "info", 1);
	setenv("FI_PROVIDER_PATH", "/nonexistent", 1);
	unsetenv("FI_LOG_PROV");
	unsetenv("FI_LOG_SUBSYS");
	/* The log goes to a file that the test can read. */
	cr_assert_geq(dup2(fileno(tmpfile()), STDERR_FILENO), 0);

	/* libfabric starts at its first call, and forgets what was defined before. */
	cr_assert_eq(fi_getparams(&params, &count), 0);
	fi_freeparams(params);
	tide_settings_define(transports);
	cr_assert_eq(fi_getparams(&params, &count), 0);
	for (int i = 0; i < count; i++) {
		if (strstr(params[i].name, "FI_TIDE_"))
			unsetenv(params[i].name);
	}
	fi_freeparams(params);
}

TestSuite(settings, .init = start_afresh, .timeout = 30);

static int read_with(const char *variable, const char *value)
{
	setenv(variable, value, 1);
	return tide_settings_read(&settings);
}

static int times_logged(const char *text)
{
	static char log[1 << 20];
	ssize_t size = pread(STDERR_FILENO, log, sizeof(log) - 1, 0);
	int times = 0;

	cr_assert_gt(size, 0);
	log[size] = '\0';
	for (const char *at = strstr(log, text); at; at = strstr(at + 1, text))
		times++;
	return times;
}

/* libfabric's own lines in the log start with its name, and an alert with tide's. */
#define ALERT "\ntide: "

static void expect_refused(const char *variable, const char *const *values, size_t count)
{
	for (size_t i = 0; i < count; i++)
		cr_expect_eq(read_with(variable, values[i]), -FI_EINVAL, "%s", values[i]);
	cr_expect_eq(times_logged(ALERT), 1);
}

Test(settings, defaults)
{
	cr_assert_eq(tide_settings_read(&settings), 0);
	cr_expect_eq(settings.transports, SHM | VERBS | TCP);
	cr_expect_str_empty(settings.iface);
	cr_expect_eq(settings.ping_ms, 30000);
	cr_expect_eq(settings.link_timeout_ms, 60000);
	cr_expect_eq(settings.connect_timeout_ms, 30000);
	cr_expect_eq(settings.linger_ms, 10000);
	cr_expect_eq(settings.unexpected_max, 512 * TIDE_MIB);
	cr_expect_eq(settings.auth_key_size, 0);
	cr_expect_eq(times_logged(ALERT), 0);
}

Test(settings, an_empty_value_is_an_unset_one)
{
	cr_expect_eq(read_with("FI_TIDE_TRANSPORTS", ""), 0);
	cr_expect_eq(read_with("FI_TIDE_LINGER_MS", " \"\" "), 0);
	cr_expect_eq(settings.transports, SHM | VERBS | TCP);
	cr_expect_eq(settings.linger_ms, 10000);
}

Test(settings, each_time_reaches_its_own_field)
{
	cr_expect_eq(read_with("FI_TIDE_LINK_PING_MS", "010"), 0);
	cr_expect_eq(read_with("FI_TIDE_LINK_TIMEOUT_MS", "0"), 0);
	cr_expect_eq(read_with("FI_TIDE_CONNECT_TIMEOUT_MS", "2147483647"), 0);
	cr_expect_eq(read_with("FI_TIDE_LINGER_MS", "4"), 0);
	cr_expect_eq(settings.ping_ms, 10);
	cr_expect_eq(settings.link_timeout_ms, 0);
	cr_expect_eq(settings.connect_timeout_ms, INT32_MAX);
	cr_expect_eq(settings.linger_ms, 4);
	cr_expect_eq(times_logged(ALERT), 0);
}

Test(settings, times_take_units)
{
	static const struct reading cases[] = {
		{"30s", 30000},	 {"500ms", 500},   {"2min", 120000},	  {"2 Minutes", 120000},
		{"1.5 S", 1500}, {".25s", 250},	   {" '250' ", 250},	  {"\"1h\"\r", 3600000},
		{"2m", 120000},	 {"0.001 sec", 1}, {"596h", 2145600000U},
	};

	for (size_t i = 0; i < tide_count(cases); i++) {
		cr_expect_eq(read_with("FI_TIDE_LINGER_MS", cases[i].text), 0, "%s", cases[i].text);
		cr_expect_eq(settings.linger_ms, cases[i].value, "%s", cases[i].text);
	}
}

Test(settings, a_bad_time_is_refused)
{
	static const char *const bad[] = {
		"soon",
		"-1",
		"+1",
		"1.5",
		"30.000",
		"30,000",
		"30 000",
		"0.5ms",
		"0.0001s",
		"s",
		".s",
		"1s,",
		"1 s s",
		"1min30s",
		"5us",
		"1M B",
		"0x10",
		"1e3",
		"2147483648",
		"597h",
		"99999999999999999999",
		"18446744073709552s",
	};

	expect_refused("FI_TIDE_LINK_TIMEOUT_MS", bad, tide_count(bad));
	cr_expect_eq(times_logged(ALERT "FI_TIDE_LINK_TIMEOUT_MS=\"soon\" is refused: expected a"),
		     1);
}

Test(settings, a_ping_needs_a_time_above_zero)
{
	static const char *const bad[] = {"0", "0s", "0.0min"};

	expect_refused("FI_TIDE_LINK_PING_MS", bad, tide_count(bad));
}

Test(settings, sizes_take_units)
{
	static const struct reading cases[] = {
		{"0", 0},
		{"1000", 1000},
		{"100 bytes", 100},
		{"4k", 4096},
		{"0.1K", 102},
		{"64MB", 64 * TIDE_MIB},
		{"64MiB", 64 * TIDE_MIB},
		{"64 M", 64 * TIDE_MIB},
		{" '64mb' ", 64 * TIDE_MIB},
		{"1.5G", 1536 * TIDE_MIB},
		{"1T", 1ULL << 40},
		{"0.999999T", 1099510528264},
	};

	for (size_t i = 0; i < tide_count(cases); i++) {
		cr_expect_eq(read_with("FI_TIDE_UNEXPECTED_MAX", cases[i].text), 0, "%s",
			     cases[i].text);
		cr_expect_eq(settings.unexpected_max, cases[i].value, "%s", cases[i].text);
	}
}

Test(settings, a_count_is_a_whole_number_with_no_unit)
{
	static const char *const bad[] = {"-1", "1.5", "1k", "many", "18446744073709551616"};

	cr_expect(!read_with("FI_TIDE_LINKS_MAX", " 500 ") && settings.links_max == 500);
	cr_expect(!read_with("FI_TIDE_LINKS_MAX", "") && !settings.links_max);
	expect_refused("FI_TIDE_LINKS_MAX", bad, tide_count(bad));
}

Test(settings, a_bad_size_is_refused)
{
	static const char *const bad[] = {"1MM",    "M",   "1.5", "1,5G",	 "-1M",
					  "1.2.3M", "64s", "50%", "8589934592G", "17179869184G"};

	expect_refused("FI_TIDE_UNEXPECTED_MAX", bad, tide_count(bad));
}

Test(settings, transports_are_listed_or_excluded)
{
	static const struct reading cases[] = {
		{"verbs", VERBS},
		{" shm", SHM},
		{"TCP, shm", TCP | SHM},
		{"tcp shm,", TCP | SHM},
		{"'shm','tcp'", TCP | SHM},
		{"^tcp", SHM | VERBS},
		{" \"^ Tcp\"", SHM | VERBS},
		{"^tcp,verbs", SHM},
		{"^tcp,^verbs", SHM},
		{"All", SHM | VERBS | TCP},
	};

	for (size_t i = 0; i < tide_count(cases); i++) {
		cr_expect_eq(read_with("FI_TIDE_TRANSPORTS", cases[i].text), 0, "%s",
			     cases[i].text);
		cr_expect_eq(settings.transports, cases[i].value, "%s", cases[i].text);
	}
}

Test(settings, an_unknown_transport_or_none_is_refused)
{
	static const char *const bad[] = {"sm", "^sm",	    "tcp,udp", "tc",   "tcpx",		",",
					  "^",	"shm,^tcp", "shm;tcp", "^all", "^shm,verbs,tcp"};

	expect_refused("FI_TIDE_TRANSPORTS", bad, tide_count(bad));
}

Test(settings, interfaces_are_handed_on_as_the_host_names_them)
{
	static const char *const spellings[] = {"lo", " LO ", "\"absent0 lo\"", "lo, lo,absent0,"};

	for (size_t i = 0; i < tide_count(spellings); i++) {
		cr_expect_eq(read_with("FI_TIDE_IFACE", spellings[i]), 0, "%s", spellings[i]);
		cr_expect_str_eq(settings.iface, "lo", "%s", spellings[i]);
	}
}

static bool iface_has(const char *name)
{
	char list[sizeof(settings.iface) + 2], item[IF_NAMESIZE + 2];

	(void) snprintf(list, sizeof(list), ",%s,", settings.iface);
	(void) snprintf(item, sizeof(item), ",%s,", name);
	return strstr(list, item);
}

Test(settings, an_exclusion_becomes_the_other_interfaces)
{
	char all[sizeof(settings.iface)], none[sizeof(all) + 1];

	cr_assert_eq(read_with("FI_TIDE_IFACE", "^absent0"), 0);
	cr_expect(iface_has("lo"));
	memcpy(all, settings.iface, sizeof(all));

	if (strcmp(all, "lo") != 0) {
		cr_expect_eq(read_with("FI_TIDE_IFACE", "^LO"), 0);
		cr_expect_not(iface_has("lo"));
		cr_expect_eq(strlen(settings.iface), strlen(all) - strlen("lo,"));
	}
	/* An empty list would allow them all. */
	(void) snprintf(none, sizeof(none), "^%s", all);
	cr_expect_eq(read_with("FI_TIDE_IFACE", none), -FI_EINVAL);
}

Test(settings, a_list_that_names_no_interface_is_refused)
{
	static const char *const bad[] = {"absent0",	 ",",	     "^",
					  "lo,^absent0", "^docker*", "^10.0.0.1",
					  "^10.0.0.0/8", "^lo:1",    "lo,sixteen_letters0"};

	expect_refused("FI_TIDE_IFACE", bad, tide_count(bad));
}

Test(settings, a_list_of_interfaces_is_never_cut_short)
{
	char names[sizeof("lo")];

	cr_expect_eq(tide_parse_interfaces("lo", names, sizeof(names)), 0);
	cr_expect_eq(tide_parse_interfaces("lo", names, sizeof(names) - 1), -FI_EINVAL);
}

Test(settings, each_refused_setting_has_its_line)
{
	setenv("FI_TIDE_LINGER_MS", "long", 1);
	cr_expect_eq(read_with("FI_TIDE_TRANSPORTS", "sm"), -FI_EINVAL);
	cr_expect_eq(tide_settings_read(&settings), -FI_EINVAL);
	cr_expect_eq(times_logged(ALERT "FI_TIDE_LINGER_MS="), 1);
	cr_expect_eq(times_logged(ALERT "FI_TIDE_TRANSPORTS="), 1);
}

Test(settings, a_refused_value_is_shown_escaped_and_cut_short)
{
	char value[2000] = {0};

	cr_expect_eq(read_with("FI_TIDE_LINGER_MS", "1\n\033[2J%s\xff"), -FI_EINVAL);
	cr_expect_eq(times_logged(ALERT "FI_TIDE_LINGER_MS=\"1\\x0a\\x1b[2J%s\\xff\" is"), 1);
	unsetenv("FI_TIDE_LINGER_MS");

	memset(value, '\1', sizeof(value) - 1);
	cr_expect_eq(read_with("FI_TIDE_IFACE", value), -FI_EINVAL);
	cr_expect_gt(times_logged("\\x01...\" is refused: expected a list"), 0);
	cr_expect_eq(times_logged("one of this host's\n"), times_logged("\\x01...\""));
}

Test(settings, an_unknown_name_is_pointed_out_without_its_value)
{
	cr_expect_eq(read_with("FI_TIDE_AUTHKEY", "open sesame"), 0);
	cr_expect_eq(tide_settings_read(&settings), 0);
	cr_expect_eq(times_logged(ALERT "FI_TIDE_AUTHKEY is not a setting"), 1);
	cr_expect_eq(times_logged("sesame"), 0);
}

Test(settings, the_key_is_taken_as_it_is_and_never_logged)
{
	int ret = read_with("FI_TIDE_AUTH_KEY", " 'open Sesame'");

#ifdef HAVE_LIBSODIUM
	cr_expect_eq(ret, 0);
	cr_expect_eq(settings.auth_key_size, strlen(" 'open Sesame'"));
	cr_expect_str_eq((char *) settings.auth_key, " 'open Sesame'");
#else
	cr_expect_eq(ret, -FI_EINVAL);
	cr_expect_gt(times_logged("without libsodium"), 0);
#endif
	cr_expect_eq(times_logged("Sesame"), 0);
}

Test(settings, encryption_is_off_unless_it_is_asked_for)
{
	static const char *const on[] = {"1", "yes", " On ", "'TRUE'"};
	static const char *const off[] = {"0", "No", "off", "false", ""};
	static const char *const bad[] = {"2", "aes", "yes no", "o"};

	for (size_t i = 0; i < tide_count(on); i++) {
#ifdef HAVE_LIBSODIUM
		cr_expect(!read_with("FI_TIDE_ENCRYPT", on[i]) && settings.encrypt, "%s", on[i]);
#else
		cr_expect_eq(read_with("FI_TIDE_ENCRYPT", on[i]), -FI_EINVAL);
		cr_expect_eq(times_logged(ALERT "FI_TIDE_ENCRYPT is refused: tide was built"), 1);
#endif
	}
	for (size_t i = 0; i < tide_count(off); i++)
		cr_expect(!read_with("FI_TIDE_ENCRYPT", off[i]) && !settings.encrypt, "%s", off[i]);
	expect_refused("FI_TIDE_ENCRYPT", bad, tide_count(bad));
}

Test(settings, an_empty_or_long_key_is_not_taken_for_none)
{
	char key[TIDE_AUTH_KEY_MAX + 2] = {0};
	const char *const bad[] = {key, ""};

	memset(key, 'k', sizeof(key) - 1);
	expect_refused("FI_TIDE_AUTH_KEY", bad, tide_count(bad));
	cr_expect_eq(times_logged("kkkk"), 0);
}

/* The FI_TIDE_* settings. Each test has a process, and so an environment, of its own. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "util/compat.h"
#include "util/settings.h"

#define ALL_TRANSPORTS (1U << TIDE_SHM | 1U << TIDE_VERBS | 1U << TIDE_TCP)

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
	tide_settings_define();
	cr_assert_eq(fi_getparams(&params, &count), 0);
	for (int i = 0; i < count; i++) {
		if (strstr(params[i].name, "FI_TIDE_"))
			unsetenv(params[i].name);
	}
	fi_freeparams(params);
}

TestSuite(settings, .init = start_afresh, .timeout = 30);

static void read_with(const char *variable, const char *value)
{
	setenv(variable, value, 1);
	tide_settings_read(&settings);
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

Test(settings, defaults)
{
	tide_settings_read(&settings);
	cr_expect_eq(settings.transports, ALL_TRANSPORTS);
	cr_expect_str_empty(settings.iface);
	cr_expect_eq(settings.ping_ms, 30000);
	cr_expect_eq(settings.link_timeout_ms, 60000);
	cr_expect_eq(settings.connect_timeout_ms, 30000);
	cr_expect_eq(settings.linger_ms, 10000);
	cr_expect_eq(settings.unexpected_max, 512 * TIDE_MIB);
	cr_expect_eq(settings.auth_key_size, 0);
	cr_expect_not(settings.auth_key_invalid);
}

Test(settings, each_time_reaches_its_own_field)
{
	read_with("FI_TIDE_LINK_PING_MS", "010");
	read_with("FI_TIDE_LINK_TIMEOUT_MS", "0");
	read_with("FI_TIDE_CONNECT_TIMEOUT_MS", "2147483647");
	read_with("FI_TIDE_LINGER_MS", "4");
	cr_expect_eq(settings.ping_ms, 10);
	cr_expect_eq(settings.link_timeout_ms, 0);
	cr_expect_eq(settings.connect_timeout_ms, INT32_MAX);
	cr_expect_eq(settings.linger_ms, 4);
	cr_expect_eq(times_logged("ignoring FI_TIDE"), 0);
}

Test(settings, a_bad_time_keeps_the_default_and_is_warned_of_once)
{
	static const char *const bad[] = {"soon", "-1",	 "+1",	       "1s",
					  "0",	  "1.5", "2147483648", "99999999999999999999"};

	for (size_t i = 0; i < tide_count(bad); i++) {
		read_with("FI_TIDE_LINK_PING_MS", bad[i]);
		cr_expect_eq(settings.ping_ms, 30000, "%s", bad[i]);
	}
	cr_expect_eq(times_logged("ignoring FI_TIDE_LINK_PING_MS=soon"), 1);
	cr_expect_eq(times_logged("ignoring FI_TIDE"), 1);
}

Test(settings, sizes_take_suffixes)
{
	static const struct {
		const char *text;
		uint64_t size;
	} cases[] = {
		{"0", 0},
		{"1000", 1000},
		{"4k", 4096},
		{"3M", 3 * TIDE_MIB},
		{"8G", 8ULL << 30},
		{"1T", 512 * TIDE_MIB},
		{"1MM", 512 * TIDE_MIB},
		{"M", 512 * TIDE_MIB},
		{"17179869184G", 512 * TIDE_MIB},
	};

	for (size_t i = 0; i < tide_count(cases); i++) {
		read_with("FI_TIDE_UNEXPECTED_MAX", cases[i].text);
		cr_expect_eq(settings.unexpected_max, cases[i].size, "%s", cases[i].text);
	}
}

Test(settings, transports_are_taken_as_a_whole_list_or_not_at_all)
{
	static const struct {
		const char *text;
		unsigned transports;
	} cases[] = {
		{"verbs", 1U << TIDE_VERBS}, {"TCP, shm", 1U << TIDE_TCP | 1U << TIDE_SHM},
		{"tcp,udp", ALL_TRANSPORTS}, {"tc", ALL_TRANSPORTS},
		{",", ALL_TRANSPORTS},	     {"", ALL_TRANSPORTS},
	};

	for (size_t i = 0; i < tide_count(cases); i++) {
		read_with("FI_TIDE_TRANSPORTS", cases[i].text);
		cr_expect_eq(settings.transports, cases[i].transports, "%s", cases[i].text);
	}
	cr_expect_eq(times_logged("ignoring FI_TIDE_TRANSPORTS=tcp,udp"), 1);
}

Test(settings, a_list_of_interfaces_is_never_cut_short)
{
	char list[sizeof(settings.iface) + 1] = {0};

	memset(list, 'x', sizeof(list) - 1);
	read_with("FI_TIDE_IFACE", list + 1);
	cr_expect_str_eq(settings.iface, list + 1);
	read_with("FI_TIDE_IFACE", list);
	cr_expect_str_empty(settings.iface);
	cr_expect_eq(times_logged("ignoring FI_TIDE_IFACE"), 1);
}

Test(settings, the_key_is_never_logged)
{
	read_with("FI_TIDE_AUTH_KEY", "open sesame");
#ifdef HAVE_LIBSODIUM
	cr_expect_eq(settings.auth_key_size, strlen("open sesame"));
	cr_expect_str_eq((char *) settings.auth_key, "open sesame");
	cr_expect_not(settings.auth_key_invalid);
#else
	cr_expect(settings.auth_key_invalid);
	cr_expect_eq(times_logged("without libsodium"), 1);
#endif
	cr_expect_eq(times_logged("sesame"), 0);
}

Test(settings, an_empty_or_long_key_is_not_taken_for_none)
{
	char key[TIDE_AUTH_KEY_MAX + 2] = {0};

	read_with("FI_TIDE_AUTH_KEY", key);
	cr_expect(settings.auth_key_invalid);
	memset(key, 'k', sizeof(key) - 1);
	read_with("FI_TIDE_AUTH_KEY", key);
	cr_expect(settings.auth_key_invalid);
	cr_expect_eq(settings.auth_key_size, 0);
	cr_expect_eq(times_logged("FI_TIDE_AUTH_KEY is unusable"), 1);
}

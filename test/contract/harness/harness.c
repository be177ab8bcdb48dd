#include "contract/harness/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <criterion/internal/ordered-set.h>

/* A backstop for a call that never returns: every wait has a much shorter deadline. */
#define WATCHDOG_SECONDS 120

/* Criterion's workers leave by _exit, which skips the leak check. Null without the sanitizer. */
int leak_check(void) __asm__("__lsan_do_recoverable_leak_check") __attribute__((weak));

void test_feed_watchdog(void)
{
	alarm(scaled_time(WATCHDOG_SECONDS));
}

void test_run(const struct test_case *test)
{
	test_feed_watchdog();
	setting("FI_PROVIDER", "tide");
	setting_ms("FI_TIDE_LINGER_MS", LONG_LINGER_MS);
	if (!getenv("FI_TIDE_PASSIVE_TARGETS"))
		setting("FI_TIDE_PASSIVE_TARGETS", "no");
	test->body();
	nodes_close_all();
	check_others();
	if (leak_check)
		CHECK(!leak_check(), "memory leaked");
}

/* Finds a test by its name, or prints every name if none is wanted. */
static const struct test_case *find_test(struct criterion_test_set *tests, const char *wanted)
{
	char name[256];

	FOREACH_SET(struct criterion_suite_set * suite, tests->suites)
	{
		FOREACH_SET(struct criterion_test * test, suite->tests)
		{
			(void) snprintf(name, sizeof(name), "%s/%s", test->category, test->name);
			if (!wanted)
				puts(name);
			else if (!strcmp(name, wanted))
				return test->data->data;
		}
	}
	return NULL;
}

int main(int argc, char *argv[])
{
	struct criterion_test_set *tests = criterion_initialize();
	bool passed = true;

	if (argc == 2 && !strcmp(argv[1], "--names")) {
		find_test(tests, NULL);
	} else if (argc == 3 && !strcmp(argv[1], "--direct")) {
		const struct test_case *test = find_test(tests, argv[2]);

		check_without_criterion();
		CHECK(test, "there is no test %s", argv[2]);
		test_run(test);
	} else if (criterion_handle_args(argc, argv, true)) {
		passed = criterion_run_all_tests(tests);
	}
	criterion_finalize(tests);
	return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

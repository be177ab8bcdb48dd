#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/log.h"

/* The name under which the code being tested logs and reads its settings. */
struct fi_provider tide_provider = {.name = "tide"};

int main(int argc, char *argv[])
{
	struct criterion_test_set *tests = criterion_initialize();
	bool passed = !criterion_handle_args(argc, argv, true) || criterion_run_all_tests(tests);

	/* The tests ran in processes of their own. This one has only Criterion's leaks to report.
	 */
	(void) fflush(NULL);
	_Exit(passed ? EXIT_SUCCESS : EXIT_FAILURE);
}

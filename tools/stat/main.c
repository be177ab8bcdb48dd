#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stat.h"

#define USAGE "usage: fi_tide_stat [--json] [--timeout SECONDS] PID\n"
#define EXIT_USAGE 2

struct options {
	bool json;
	unsigned timeout_s;
	pid_t pid;
};

void die(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	(void) fputs("fi_tide_stat: ", stderr);
	(void) vfprintf(stderr, format, arguments);
	(void) fputc('\n', stderr);
	va_end(arguments);
	exit(EXIT_FAILURE);
}

void *resize(void *array, size_t count, size_t size)
{
	array = reallocarray(array, count, size);
	if (!array)
		die("out of memory");
	return array;
}

static _Noreturn void refuse_usage(void)
{
	(void) fputs(USAGE, stderr);
	exit(EXIT_USAGE);
}

/* Blanks around it are allowed, since ps pads its numbers. */
static int positive_number(const char *text, const char *what)
{
	char *end;
	long number = strtol(text, &end, 10);

	while (isspace((unsigned char) *end))
		end++;
	if (!*end && number > 0 && number <= INT_MAX)
		return (int) number;
	(void) fprintf(stderr, "fi_tide_stat: '%s' is not %s\n", text, what);
	refuse_usage();
}

static struct options read_options(int argc, char **argv)
{
	static const struct option names[] = {
		{"json", no_argument, NULL, 'j'},
		{"timeout", required_argument, NULL, 't'},
		{"help", no_argument, NULL, 'h'},
		{"version", no_argument, NULL, 'V'},
		{0},
	};
	struct options options = {.timeout_s = 10};

	for (int option; (option = getopt_long(argc, argv, "jt:hV", names, NULL)) != -1;) {
		switch (option) {
		case 'j':
			options.json = true;
			break;
		case 't':
			options.timeout_s =
				(unsigned) positive_number(optarg, "a whole number of seconds");
			break;
		case 'h':
			puts(USAGE
			     "Shows the peers, links and queues of a process that uses tide.");
			exit(EXIT_SUCCESS);
		case 'V':
			puts("fi_tide_stat " PACKAGE_VERSION);
			exit(EXIT_SUCCESS);
		default:
			refuse_usage();
		}
	}
	if (optind != argc - 1)
		refuse_usage();
	options.pid = positive_number(argv[optind], "a process id");
	return options;
}

int main(int argc, char **argv)
{
	const struct options options = read_options(argc, argv);
	struct text text = {0};
	struct domain *domains;
	struct report report;
	size_t count;

	check_process(options.pid);
	count = find_domains(options.pid, &domains);
	for (size_t i = 0; i < count; i++)
		ask(options.pid, &domains[i], options.timeout_s, &text);
	free(domains);
	if (!text.size)
		die("process %d has no enabled endpoint of tide", options.pid);
	if (!parse_report(&text, &report))
		die("process %d sent a malformed report", options.pid);

	if (options.json)
		print_json(options.pid, &report);
	else
		print_tables(&report);
	free(report.endpoints);
	free(report.records);
	free(text.bytes);
	if (fflush(stdout) || ferror(stdout))
		die("cannot write the output: %s", strerror(errno));
	return EXIT_SUCCESS;
}

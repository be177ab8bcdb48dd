/* Takes one measurement on one provider, and prints lines of "metric value". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench/cases.h"

#define USAGE_ERROR 2

struct options options = {.provider = "tide", .size = 8, .window = 1, .budget_ms = 100};

static void case_version(void)
{
	team_report("major", FI_MAJOR(fi_version()));
	team_report("minor", FI_MINOR(fi_version()));
}

static const struct {
	const char *name;
	void (*work)(void);
	unsigned ranks; /* 0: as many as -c says */
	const char *help;
} cases[] = {
	{"latency", case_latency, 2, "half a round trip of tagged messages"},
	{"stream", case_stream, 2, "one message of a stream"},
	{"fresh", case_fresh, 2, "latency, with each buffer written before and read after"},
	{"late", case_late, 2, "one message of a stream whose receives are posted after it"},
	{"multi", case_multi, 2, "one message of a stream into FI_MULTI_RECV buffers"},
	{"burst", case_burst, 2, "a window of sends whose sender then computes, to its arrival"},
	{"write", case_write, 2, "one RMA write, to its delivery"},
	{"read", case_read, 2, "one RMA read"},
	{"fetch-add", case_fetch_add, 2, "one 64-bit fetch-and-add"},
	{"ring", case_ring, 0, "one step of a ring of COUNT ranks"},
	{"threads", case_threads, 1,
	 "one message, as two threads of a domain each stream to itself"},
	{"processes", case_processes, 2, "the same with two processes"},
	{"insert", case_insert, 1, "inserting COUNT addresses"},
	{"remove", case_remove, 1, "removing a peer with 100 receives beside COUNT others"},
	{"unexpected", case_unexpected, 2, "matching against COUNT unexpected messages"},
	{"masks", case_masks, 1, "COUNT receives with 16 ignore masks, matched newest first"},
	{"late-masks", case_late_masks, 1, "the same, posted after their messages"},
	{"cancel", case_cancel, 1, "cancelling COUNT receives, newest first"},
	{"line", case_line, 2, "half a round trip of a bare cache line"},
	{"socket", case_socket, 2, "half a round trip over a bare polled socket"},
	{"memcpy", case_memcpy, 1, "one copy"},
	{"version", case_version, 1, "the running libfabric's version"},
};

#define CASE_COUNT (sizeof(cases) / sizeof(*cases))

static _Noreturn void usage(void)
{
	fputs("usage: measure [OPTION]... CASE\n"
	      "  -p NAME    the provider (tide)\n"
	      "  -s BYTES   the size of a message (8)\n"
	      "  -w N       operations in flight (1)\n"
	      "  -c COUNT   see the cases\n"
	      "  -r N       post N receives that never match first\n"
	      "  -i N       link N idle peers first (latency only)\n"
	      "  -t MS      how long to measure (100)\n"
	      "  -n N       run exactly N rounds instead, after one to warm up\n"
	      "  -1         receive a whole window into one buffer\n"
	      "  -T         ask for FI_THREAD_SAFE instead of FI_THREAD_DOMAIN\n"
	      "  -b         wait in fi_cq_sread instead of polling\n"
	      "  -e         count allocations and system calls instead of time\n"
	      "  -R RANK    be only that rank, 0 or 1, with the other on another host: rank 1's\n"
	      "             standard input and output lead to the socket that is rank 0's input\n"
	      "cases:\n",
	      stderr);
	for (size_t i = 0; i < CASE_COUNT; i++)
		fprintf(stderr, "  %-11s%s\n", cases[i].name, cases[i].help);
	exit(USAGE_ERROR);
}

static size_t number(size_t least)
{
	char *end;
	unsigned long long value = strtoull(optarg, &end, 10);

	if (end == optarg || *end || value < least || value > UINT32_MAX)
		usage();
	return value;
}

static void take_option(int option)
{
	switch (option) {
	case 'p':
		options.provider = optarg;
		break;
	case 's':
		options.size = number(0);
		break;
	case 'w':
		options.window = number(1);
		break;
	case 'c':
		options.count = number(0);
		break;
	case 'r':
		options.posted = number(0);
		break;
	case 'i':
		options.idle = number(0);
		break;
	case 't':
		options.budget_ms = number(1);
		break;
	case 'n':
		options.rounds = number(1);
		break;
	case '1':
		options.one_buffer = true;
		break;
	case 'T':
		options.thread_safe = true;
		break;
	case 'b':
		options.blocking = true;
		break;
	case 'e':
		options.count_events = true;
		break;
	case 'R':
		options.apart = true;
		options.rank = (unsigned) number(0);
		break;
	default:
		usage();
	}
}

/* The other cases have one rank, or ranks that share memory. */
static void check_apart(void (*work)(void))
{
	if (options.rank > 1 || options.idle || options.count_events)
		die("-R takes 0 or 1, and goes with neither -i nor -e");
	if (work != case_latency && work != case_stream && work != case_fresh &&
	    work != case_late && work != case_multi && work != case_write && work != case_read &&
	    work != case_fetch_add)
		die("this case cannot run on two hosts");
}

int main(int argc, char **argv)
{
	int option;

	while ((option = getopt(argc, argv, "p:s:w:c:r:i:t:n:1TbeR:")) != -1)
		take_option(option);
	for (size_t i = 0; optind == argc - 1 && i < CASE_COUNT; i++) {
		if (strcmp(argv[optind], cases[i].name) != 0)
			continue;
		if (options.apart)
			check_apart(cases[i].work);
		return team_run(cases[i].ranks ? cases[i].ranks : (unsigned) options.count,
				cases[i].work);
	}
	usage();
}

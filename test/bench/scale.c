/* How costs grow with the number of addresses, entries and peers. */
#include <dirent.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "bench/cases.h"

#define SAMPLES 501
#define OTHER_PEERS 1000
#define VICTIM_ENTRIES 100
#define MATCH_BATCH 10

static double resident_bytes(void)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "r");
	double bytes = -1;
	char line[256];

	while (file && fgets(line, sizeof(line), file)) {
		if (!strncmp(line, "Rss:", strlen("Rss:")))
			bytes = strtod(line + strlen("Rss:"), NULL) * 1024;
	}
	if (bytes < 0)
		die("cannot read the resident size");
	fclose(file);
	return bytes;
}

static double descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	double count = 0;

	if (!folder)
		die("cannot list the descriptors");
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

static int compare_times(const void *a, const void *b)
{
	uint64_t x = *(const uint64_t *) a;
	uint64_t y = *(const uint64_t *) b;

	return (x > y) - (x < y);
}

static double median(uint64_t times[static SAMPLES])
{
	const size_t middle = SAMPLES / 2;

	qsort(times, SAMPLES, sizeof(*times), compare_times);
	return (double) times[middle];
}

/* Loopback addresses, on a port that this process holds to its end and never listens on. */
static struct sockaddr_in *absent_peers(const struct endpoint *endpoint, size_t count)
{
	struct sockaddr_in *names = allocate(count * sizeof(*names));
	struct sockaddr_in name = {.sin_family = AF_INET};
	socklen_t size = sizeof(name);
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	if (endpoint->info->addr_format != FI_SOCKADDR_IN || count >= IN_CLASSA_HOST - 1)
		die("this case needs IPv4 addresses, and no more than loopback has");
	if (fd < 0 || bind(fd, (struct sockaddr *) &name, size) ||
	    getsockname(fd, (struct sockaddr *) &name, &size))
		die("cannot reserve a port");
	for (size_t i = 0; i < count; i++) {
		names[i] = name;
		names[i].sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1 + (uint32_t) i);
	}
	return names;
}

/* Inserting options.count addresses, all together. */
void case_insert(void)
{
	fi_addr_t *indices = allocate(options.count * sizeof(*indices));
	struct sockaddr_in *names;
	struct endpoint endpoint;
	double resident;
	double open;
	uint64_t start;

	endpoint_join(&endpoint, 0);
	names = absent_peers(&endpoint, options.count);
	open = descriptors();
	resident = resident_bytes();
	start = now_ns();
	if (fi_av_insert(endpoint.av, names, options.count, indices, 0, NULL) !=
	    (int) options.count)
		die("fi_av_insert refused some addresses");
	team_report("ns", (double) (now_ns() - start));
	team_report("bytes", (resident_bytes() - resident) / (double) options.count);
	team_report("descriptors", descriptors() - open);
	endpoint_leave(&endpoint);
	free(names);
	free(indices);
}

static uint64_t time_removal(struct endpoint *endpoint, const struct sockaddr_in *name)
{
	fi_addr_t victim = endpoint_insert(endpoint, name);
	uint64_t elapsed;

	for (unsigned i = 0; i < VICTIM_ENTRIES; i++)
		endpoint_park(endpoint, victim, TAG_BACKLOG + i, NULL, 0);
	elapsed = now_ns();
	CHECK(fi_av_remove(endpoint->av, &victim, 1, 0));
	elapsed = now_ns() - elapsed;

	for (unsigned i = 0; i < VICTIM_ENTRIES; i++) {
		struct fi_cq_err_entry error = {0};

		if (fi_cq_readerr(endpoint->cq, &error, 0) != 1 || error.err != FI_ECANCELED)
			die("the removal cancelled %u receives of %d", i, VICTIM_ENTRIES);
	}
	return elapsed;
}

/* Removing a peer with 100 posted receives, beside options.count for other peers. */
void case_remove(void)
{
	fi_addr_t others[OTHER_PEERS];
	uint64_t times[SAMPLES];
	struct sockaddr_in *names;
	struct endpoint endpoint;

	endpoint_join(&endpoint, 0);
	names = absent_peers(&endpoint, OTHER_PEERS + 1);
	for (size_t i = 0; i < OTHER_PEERS; i++)
		others[i] = endpoint_insert(&endpoint, &names[i]);
	for (size_t i = 0; i < options.count; i++)
		endpoint_park(&endpoint, others[i % OTHER_PEERS], TAG_BACKLOG + i / OTHER_PEERS,
			      NULL, 0);
	for (size_t i = 0; i < SAMPLES; i++)
		times[i] = time_removal(&endpoint, &names[OTHER_PEERS]);
	team_report("ns", median(times));
	endpoint_leave(&endpoint);
	free(names);
}

/* Rank 1 sends the tags from `first` to `end`, and both return once those wait at rank 0. */
static void deliver_unexpected(struct endpoint *endpoint, uint64_t first, uint64_t end)
{
	if (team_rank) {
		for (uint64_t tag = first; tag < end; tag++)
			endpoint_send(endpoint, endpoint->ranks[0], tag, &tag, sizeof(tag));
		endpoint_send(endpoint, endpoint->ranks[0], TAG_ANSWER, &end, 0);
	} else {
		endpoint_receive(endpoint, endpoint->ranks[1], TAG_ANSWER, NULL, 0);
	}
	endpoint_wait(endpoint, 0);
	team_barrier();
}

static uint64_t time_matching(struct endpoint *endpoint, uint64_t first)
{
	uint64_t values[MATCH_BATCH] = {0};
	uint64_t elapsed = now_ns();

	for (size_t i = MATCH_BATCH; i--;)
		endpoint_receive(endpoint, endpoint->ranks[1], first + i, &values[i],
				 sizeof(*values));
	endpoint_wait(endpoint, sizeof(values));
	elapsed = now_ns() - elapsed;

	for (size_t i = 0; i < MATCH_BATCH; i++) {
		if (values[i] != first + i)
			die("a receive matched the wrong message");
	}
	return elapsed;
}

/* Receiving one of the ten newest of options.count unexpected messages, each with its own tag. */
void case_unexpected(void)
{
	uint64_t times[SAMPLES] = {0};
	uint64_t tag = TAG_BACKLOG + options.count - MATCH_BATCH;
	struct endpoint endpoint;

	if (options.count < MATCH_BATCH)
		die("this case needs a count of at least %d", MATCH_BATCH);
	endpoint_join(&endpoint, 0);
	deliver_unexpected(&endpoint, TAG_BACKLOG, tag);
	for (size_t i = 0; i < SAMPLES; i++, tag += MATCH_BATCH) {
		deliver_unexpected(&endpoint, tag, tag + MATCH_BATCH);
		if (!team_rank)
			times[i] = time_matching(&endpoint, tag);
		team_barrier();
	}
	team_report("ns", median(times) / MATCH_BATCH);
	endpoint_leave(&endpoint);
}

/* The idle endpoints have a domain of their own, so that rank 1's busy one does not drive them. */
static struct endpoint idle_endpoint;
static struct fid_ep **idle_eps;

static void send_hellos_from_new_endpoints(void)
{
	struct endpoint *endpoint = &idle_endpoint;
	fi_addr_t hub;

	endpoint_open(endpoint, 0);
	hub = endpoint_insert(endpoint, team_cards[0].name);
	idle_eps = allocate(options.idle * sizeof(*idle_eps));
	for (size_t i = 0; i < options.idle; i++) {
		char name[sizeof(team_cards->name)] = {0};
		size_t size = sizeof(name);

		endpoint->ep = idle_eps[i] = endpoint_add_ep(endpoint);
		CHECK(fi_getname(&endpoint->ep->fid, name, &size));
		endpoint_send(endpoint, hub, TAG_HELLO, name, sizeof(name));
		endpoint_receive(endpoint, hub, TAG_ANSWER, NULL, 0);
		endpoint_wait(endpoint, 0);
	}
}

static void answer_hellos(struct endpoint *endpoint)
{
	double resident = resident_bytes();
	double open = descriptors();

	for (size_t i = 0; i < options.idle; i++) {
		char name[sizeof(team_cards->name)];

		endpoint_receive(endpoint, FI_ADDR_UNSPEC, TAG_HELLO, name, sizeof(name));
		endpoint_wait(endpoint, sizeof(name));
		endpoint_send(endpoint, endpoint_insert(endpoint, name), TAG_ANSWER, name, 0);
	}
	team_report("bytes", (resident_bytes() - resident) / (double) options.idle);
	team_report("descriptors", (descriptors() - open) / (double) options.idle);
}

void idle_peers_open(struct endpoint *endpoint)
{
	struct rlimit files;

	if (!options.idle)
		return;
	if (!getrlimit(RLIMIT_NOFILE, &files)) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	if (team_rank)
		send_hellos_from_new_endpoints();
	else
		answer_hellos(endpoint);
}

void idle_peers_close(void)
{
	if (!idle_eps)
		return;
	for (size_t i = 0; i < options.idle; i++)
		CHECK(fi_close(&idle_eps[i]->fid));
	endpoint_close(&idle_endpoint);
	free(idle_eps);
}

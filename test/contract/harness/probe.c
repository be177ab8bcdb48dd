#include "contract/harness/probe.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include <rdma/fi_ext.h>

#include "contract/harness/op.h"

#define LOG_LINES 1024
#define LOG_LINE_MAX 256
#define ALERTS_MAX (64 * KIB)

struct query {
	union name name;
	fi_addr_t addr;
	enum fi_tide_peer_key key;
	uint64_t value;
	int result;
};

static struct query ask(struct node *node, step_fn *step, struct query query)
{
	node_call(node, step, &query, sizeof(query));
	return query;
}

static void insert_step(struct node *node, void *argument)
{
	struct query *query = argument;

	CHECK_EQ(fi_av_insert(node->av, &query->name, 1, &query->addr, 0, NULL), 1);
}

fi_addr_t insert_name(struct node *node, const union name *name)
{
	return ask(node, insert_step, (struct query){.name = *name}).addr;
}

fi_addr_t insert_peer(struct node *node, const struct node *peer)
{
	return insert_name(node, &peer->name);
}

static void remove_step(struct node *node, void *argument)
{
	struct query *query = argument;

	query->result = fi_av_remove(node->av, &query->addr, 1, 0);
}

int remove_peer(struct node *node, fi_addr_t addr)
{
	return ask(node, remove_step, (struct query){.addr = addr}).result;
}

static void reset_step(struct node *node, void *argument)
{
	struct query *query = argument;

	query->result = fi_tide_peer_reset(node->ep, query->addr, 0);
}

int reset_peer(struct node *node, fi_addr_t addr)
{
	return ask(node, reset_step, (struct query){.addr = addr}).result;
}

static void value_step(struct node *node, void *argument)
{
	struct query *query = argument;
	struct fid *snapshot = NULL;

	CHECK_OK(fi_tide_peer_query(node->ep, query->addr, 0, &snapshot));
	CHECK_TRUE(snapshot);
	CHECK_OK(fi_tide_peer_get(snapshot, query->key, &query->value));
	CHECK_OK(fi_close(snapshot));
}

uint64_t peer_value(struct node *node, fi_addr_t addr, enum fi_tide_peer_key key)
{
	return ask(node, value_step, (struct query){.addr = addr, .key = key}).value;
}

union name closed_address(void)
{
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM}, *found;
	union name name = {0};
	socklen_t size = sizeof(name);
	int holder;

	CHECK_OK(getaddrinfo(test_address(), "0", &hints, &found));
	holder = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	CHECK_TRUE(holder >= 0);
	CHECK_OK(bind(holder, found->ai_addr, found->ai_addrlen));
	CHECK_OK(getsockname(holder, &name.any, &size));
	freeaddrinfo(found);
	return name;
}

fi_addr_t link_up_at(struct site site, struct node *node, struct node *peer)
{
	fi_addr_t there = insert_peer(node, peer), back = insert_peer(peer, node);

	exchange_at(site, node, there, peer, SMALL);
	exchange_at(site, peer, back, node, SMALL);
	expect_path(node, there);
	expect_path(peer, back);
	return there;
}

const struct event *expect_event_at(struct site site, struct node *node, uint32_t type)
{
	const struct event *event;

	AWAIT_AT(site, node->event_count > node->events_seen, "an event");
	event = &node->events[node->events_seen++ % EVENTS_MAX];
	if (event->type != type)
		fail_at(site, "got the event %#x (error %d), not %#x", event->type, event->err,
			type);
	return event;
}

void expect_quiet_at(struct site site, struct node *node)
{
	const struct event *event = &node->events[node->events_seen % EVENTS_MAX];

	drive_for(QUIET_MS);
	if (node->event_count != node->events_seen)
		fail_at(site, "an unexpected event %#x (error %d)", event->type, event->err);
	if (node->stray_count != node->strays_seen)
		fail_at(site, "an unexpected completion without a context (error %d)",
			node->strays[node->strays_seen % STRAYS_MAX].entry.err);
}

static void call_or_run(struct node *node, step_fn *step, void *argument, size_t size)
{
	if (node)
		node_call(node, step, argument, size);
	else
		step(NULL, argument);
}

static size_t count_entries(const char *path)
{
	DIR *directory = opendir(path);
	size_t count = 0;

	CHECK(directory, "cannot open %s", path);
	for (const struct dirent *entry; (entry = readdir(directory));)
		count += entry->d_name[0] != '.';
	closedir(directory);
	return count;
}

static size_t shared_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char access[5];
	size_t count = 0;

	CHECK_TRUE(maps);
	while (fscanf(maps, "%*s %4s%*[^\n]", access) == 1)
		count += access[3] == 's';
	CHECK_OK(fclose(maps));
	return count;
}

static size_t resident_bytes(void)
{
	FILE *statm = fopen("/proc/self/statm", "re");
	char pages[32];

	CHECK_TRUE(statm);
	CHECK_EQ(fscanf(statm, "%*s %31s", pages), 1);
	CHECK_OK(fclose(statm));
	return strtoul(pages, NULL, 10) * (size_t) getpagesize();
}

/* librdmacm keeps a device open from its first use on, which must not pass for a leak. */
static void open_rdma_devices(void)
{
	void *library = dlopen("librdmacm.so.1", RTLD_LAZY);
	void *(*get_devices)(int *count);

	CHECK(library, "%s", dlerror());
	*(void **) &get_devices = dlsym(library, "rdma_get_devices");
	free(get_devices(NULL)); /* and not rdma_free_devices, so that they stay open */
}

static void usage_step(struct node *node, void *argument)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct mallinfo2 heap;
	struct timespec cpu;

	(void) node;
	if (expected_path() == FI_TIDE_PATH_VERBS)
		pthread_once(&once, open_rdma_devices);
	heap = mallinfo2();
	CHECK_OK(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu));
	*(struct usage *) argument = (struct usage){
		.descriptors = count_entries("/proc/self/fd") - 1,
		.mappings = shared_mappings(),
		.threads = count_entries("/proc/self/task"),
		.resident = resident_bytes(),
		.heap = sanitizer_heap ? sanitizer_heap() : heap.uordblks + heap.hblkhd,
		.cpu_ms = (uint64_t) cpu.tv_sec * 1000 + (uint64_t) cpu.tv_nsec / 1000000,
	};
}

struct usage usage_of(struct node *node)
{
	struct usage usage = {0};

	call_or_run(node, usage_step, &usage, sizeof(usage));
	return usage;
}

struct log_line {
	bool warning;
	char text[LOG_LINE_MAX];
};

struct log_search {
	struct log_line wanted;
	size_t count;
};

/* The newest lines. The provider's thread logs too. */
static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static struct log_line log_lines[LOG_LINES];
static size_t log_total;

static int log_enabled(const struct fi_provider *provider, enum fi_log_level level,
		       enum fi_log_subsys subsystem, uint64_t flags)
{
	(void) level, (void) subsystem, (void) flags;
	return !strcmp(provider->name, "tide");
}

static int log_ready(const struct fi_provider *provider, enum fi_log_level level,
		     enum fi_log_subsys subsystem, uint64_t flags, uint64_t *showtime)
{
	*showtime = 0;
	return log_enabled(provider, level, subsystem, flags);
}

static void log_keep(const struct fi_provider *provider, enum fi_log_level level,
		     enum fi_log_subsys subsystem, const char *function, int line, const char *text)
{
	struct log_line *kept;

	(void) provider, (void) subsystem, (void) function, (void) line;
	pthread_mutex_lock(&log_lock);
	kept = &log_lines[log_total++ % LOG_LINES];
	kept->warning = level == FI_LOG_WARN;
	(void) snprintf(kept->text, sizeof(kept->text), "%s", text);
	pthread_mutex_unlock(&log_lock);
}

static void capture_step(struct node *node, void *unused)
{
	static struct fi_ops_log ops = {
		.enabled = log_enabled, .ready = log_ready, .log = log_keep};
	static struct fid_logging logging = {.ops = &ops};

	(void) node, (void) unused;
	CHECK_OK(fi_import_log(TEST_VERSION, 0, &logging));
}

void log_capture(struct node *node)
{
	call_or_run(node, capture_step, NULL, 0);
}

static void clear_step(struct node *node, void *unused)
{
	(void) node, (void) unused;
	pthread_mutex_lock(&log_lock);
	log_total = 0;
	pthread_mutex_unlock(&log_lock);
}

void log_clear(struct node *node)
{
	call_or_run(node, clear_step, NULL, 0);
}

static void search_step(struct node *node, void *argument)
{
	struct log_search *search = argument;

	(void) node;
	pthread_mutex_lock(&log_lock);
	for (size_t i = 0; i < log_total && i < LOG_LINES; i++)
		if (log_lines[i].warning || !search->wanted.warning)
			search->count += strstr(log_lines[i].text, search->wanted.text) != NULL;
	pthread_mutex_unlock(&log_lock);
}

static size_t log_find(struct node *node, const char *text, bool warning)
{
	struct log_search search = {.wanted.warning = warning};

	(void) snprintf(search.wanted.text, sizeof(search.wanted.text), "%s", text);
	call_or_run(node, search_step, &search, sizeof(search));
	return search.count;
}

size_t log_count(struct node *node, const char *text)
{
	return log_find(node, text, false);
}

size_t log_warnings(struct node *node, const char *text)
{
	return log_find(node, text, true);
}

static void divert_step(struct node *node, void *path)
{
	int file = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);

	(void) node;
	CHECK_TRUE(file >= 0);
	CHECK_EQ(dup2(file, STDERR_FILENO), STDERR_FILENO);
	CHECK_OK(close(file));
}

int stderr_capture(struct node *node)
{
	int file = memfd_create("stderr", MFD_CLOEXEC);
	char path[64];

	CHECK_TRUE(file >= 0 && node->process);
	(void) snprintf(path, sizeof(path), "/proc/%d/fd/%d", getpid(), file);
	node_call(node, divert_step, path, sizeof(path));
	return file;
}

/* What libfabric's own log printed, under FI_LOG_LEVEL, is left out. */
static void read_alerts(int file, char alerts[static ALERTS_MAX])
{
	char text[ALERTS_MAX] = "", *rest = text, *end;

	CHECK_TRUE(pread(file, text, sizeof(text) - 1, 0) >= 0);
	for (; *rest; rest = end) {
		end = strchrnul(rest, '\n');
		end += *end != '\0';
		if (!getenv("FI_LOG_LEVEL") || strstr(rest, "libfabric:") != rest)
			alerts = mempcpy(alerts, rest, (size_t) (end - rest));
	}
	*alerts = '\0';
}

void expect_no_alert_at(struct site site, int file)
{
	char alerts[ALERTS_MAX];

	read_alerts(file, alerts);
	if (*alerts)
		fail_at(site, "standard error has \"%s\"", alerts);
}

void expect_alert_at(struct site site, int file, const char *text)
{
	char alerts[ALERTS_MAX];
	const char *end;

	read_alerts(file, alerts);
	end = strchr(alerts, '\n');
	if (strstr(alerts, "tide: ") != alerts || !end || end[1] || !strstr(alerts, text))
		fail_at(site, "standard error has \"%s\", not one line about %s", alerts, text);
}

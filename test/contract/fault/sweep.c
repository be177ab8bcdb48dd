#include "contract/fault/sweep.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "contract/fault/allocator.h"

#define TASKS_MAX 4096

struct side sides[2];
static struct allocator *allocator;
static struct path_counts *counts;
static struct task tasks[TASKS_MAX];
static size_t task_count;
static bool refused, refusal_allowed, endings_allowed;

/* The copy is in a folder beside this program. */
static void load_plugin(void)
{
	char program[PATH_MAX / 2] = "", path[PATH_MAX];
	void *plugin;

	CHECK_TRUE(readlink("/proc/self/exe", program, sizeof(program) - 1) > 0);
	*strrchr(program, '/') = '\0';
	snprintf(path, sizeof(path), "%s/failing/.libs", program);
	setting("FI_PROVIDER_PATH", path);
	snprintf(path, sizeof(path), "%s/failing/.libs/libtide-fi.so", program);
	plugin = dlopen(path, RTLD_NOW);
	CHECK(plugin, "%s", dlerror());
	allocator = dlsym(plugin, ALLOCATOR_SYMBOL);
	counts = dlsym(plugin, PATH_COUNTS_SYMBOL);
	CHECK_TRUE(allocator && counts);
}

struct path_counts *path_counts(void)
{
	if (!counts)
		load_plugin();
	return counts;
}

void fail_allocation(long nth)
{
	if (!allocator)
		load_plugin();
	allocator->failed_caller = NULL;
	allocator->countdown = nth;
}

void watch_for_secret(const char *secret)
{
	fail_allocation(0);
	allocator->secret = secret;
}

long blocks_freed_unwiped(void)
{
	return allocator->unwiped;
}

long postpone_failure(void)
{
	return atomic_exchange(&allocator->countdown, 0);
}

void exhaust_memory(bool exhausted)
{
	allocator->exhausted = exhausted;
	allocator->limited = false;
}

void limit_memory(void)
{
	allocator->room = 0;
	allocator->limited = true;
}

bool allocation_failed(void)
{
	return allocator->failed_caller;
}

bool must_repeat(struct site site, const char *call, ssize_t result, unsigned tries)
{
	bool for_memory = result == -FI_ENOMEM || result == -FI_EAGAIN;

	/* The service thread may have met the failure, and ended the request before we knew. */
	if (result == -FI_EOPBADSTATE && refusal_allowed && allocation_failed()) {
		refused = true;
		return false;
	}
	if (result < 0 && (!for_memory || !allocation_failed() || tries))
		check_equal_at(site, call, result, 0);
	return result < 0;
}

struct task *task_in(struct fid_ep *ep, size_t size, uint64_t seed)
{
	struct task *task = &tasks[task_count++];

	CHECK_TRUE(task_count <= TASKS_MAX);
	*task = (struct task){.ep = ep, .buffer = calloc(1, size + 1), .size = size, .seed = seed};
	CHECK_TRUE(task->buffer);
	return task;
}

struct task *task_out(struct fid_ep *ep, size_t size, uint64_t seed)
{
	struct task *task = task_in(ep, size, 0);

	payload_fill(task->buffer, size, seed);
	return task;
}

static void note_error(int err)
{
	if (endings_allowed && (!err || err == FI_ECANCELED || err == FI_ECONNRESET))
		return;
	CHECK(refusal_allowed && allocation_failed(), "got the error %d, or 0 for a link's end",
	      err);
	refused = true;
}

static void complete(const struct fi_cq_err_entry *entry)
{
	struct task *task = entry->op_context;

	if (entry->err)
		note_error(entry->err);
	if (!task)
		return;
	CHECK(!task->done, "an operation completed twice");
	task->done = true;
	task->err = entry->err;
	if (!task->err && task->seed)
		CHECK_TRUE(payload_matches(task->buffer, task->size, task->seed));
}

static bool read_cq(struct side *side)
{
	struct fi_cq_err_entry entry = {0};
	ssize_t count = fi_cq_read(side->cq, &entry, 1);

	if (count == -FI_EAVAIL)
		count = fi_cq_readerr(side->cq, &entry, 0);
	if (count == 1)
		complete(&entry);
	else if (count != -FI_EAGAIN)
		note_error((int) -count);
	return count == 1;
}

static void read_eq(struct side *side)
{
	struct fi_eq_err_entry error = {0};
	union {
		struct fi_eq_cm_entry connection;
		struct fi_tide_notice notice;
	} event;
	uint32_t type = 0;
	ssize_t size = fi_eq_read(side->eq, &type, &event, sizeof(event), 0);

	if (size == -FI_EAVAIL) {
		CHECK_EQ(fi_eq_readerr(side->eq, &error, 0), sizeof(error));
		note_error(error.err);
	} else if (size < 0) {
		if (size != -FI_EAGAIN)
			note_error((int) -size);
	} else if (type == FI_CONNREQ) {
		side->request = event.connection.info;
	} else if (type == FI_CONNECTED || type == FI_TIDE_EVENT_LINK_UP) {
		side->ups++;
	} else if (type == FI_SHUTDOWN || type == FI_TIDE_EVENT_LINK_DOWN) {
		side->downs++;
		note_error(0);
	}
}

void read_queues(void)
{
	for (struct side *side = sides; side < sides + 2; side++) {
		while (read_cq(side))
			continue;
		read_eq(side);
	}
}

void allow_refusal(bool allowed)
{
	refusal_allowed = allowed;
}

bool was_refused(void)
{
	return refused;
}

void allow_endings(bool allowed)
{
	endings_allowed = allowed;
}

void tasks_finish(void)
{
	for (size_t i = 0; i < task_count; i++)
		SWEEP_AWAIT(tasks[i].done);
}

static void close_side(struct side *side)
{
	void *objects[] = {side->ep, side->srx, side->listener, side->mr, side->counter,
			   side->cq, side->av,	side->domain,	side->eq, side->fabric};

	for (size_t i = 0; i < COUNT_OF(objects); i++)
		if (objects[i])
			CHECK_OK(fi_close(objects[i]));
	fi_freeinfo(side->request);
	*side = (struct side){0};
}

static void run_once(void (*scenario)(struct fi_info *info), struct fi_info *info, long nth)
{
	struct usage before = usage_of(NULL);
	long live = allocator->live;

	refused = refusal_allowed = endings_allowed = false;
	test_feed_watchdog();
	check_case("allocation %ld fails", nth);
	fail_allocation(nth);
	scenario(info);
	close_side(&sides[0]);
	close_side(&sides[1]);
	allocator->countdown = 0;
	while (task_count)
		free(tasks[--task_count].buffer);

	CHECK(allocator->live == live, "%ld blocks leaked when allocation %ld failed",
	      allocator->live - live, nth);
	CHECK_EQ(usage_of(NULL).descriptors, before.descriptors);
	CHECK_EQ(usage_of(NULL).mappings, before.mappings);
}

void sweep(struct config config, void (*scenario)(struct fi_info *info))
{
	struct fi_info *hints = hints_for(config), *info;
	long nth = 0;

	fail_allocation(0);
	CHECK_OK(fi_getinfo(TEST_VERSION, test_address(), "0", FI_SOURCE, hints, &info));
	do
		run_once(scenario, info, ++nth);
	while (allocation_failed());
	CHECK(nth > 2, "the scenario made only %ld allocations", nth - 1);
	printf("each of %ld allocations failed in turn\n", nth - 1);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

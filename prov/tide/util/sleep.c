#include "util/sleep.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <sys/resource.h>

#include "util/clock.h"
#include "util/memory.h"
#include "util/process.h"

/* A reply often comes sooner than a sleep and a wake-up would take. */
#define PASSES_BEFORE_SLEEP 64

/* Empty polls between two yields. */
#define PATIENCE_MIN 64
#define PATIENCE_MAX 32768

static int include(int set, int fd)
{
	return epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) ? -errno
											   : 0;
}

static int open_fd(struct tide_waitable *waitable)
{
	int ret;

	waitable->external.flag_fd = tide_flag_open();
	if (waitable->external.flag_fd < 0)
		return waitable->external.flag_fd;
	waitable->fd = tide_fd_open(epoll_create1(EPOLL_CLOEXEC));
	if (waitable->fd < 0)
		return waitable->fd;
	ret = include(waitable->fd, waitable->external.flag_fd);
	return ret ? ret : include(waitable->fd, waitable->worker->data.fd);
}

int tide_waitable_open(struct tide_waitable *waitable, struct tide_worker *worker, bool with_fd)
{
	int ret;

	*waitable = (struct tide_waitable){.worker = worker, .fd = -1, .external.flag_fd = -1};
	tide_list_init(&waitable->sleepers);
	tide_list_init(&waitable->external.member);
	ret = with_fd ? open_fd(waitable) : 0;
	if (ret)
		tide_waitable_close(waitable);
	return ret;
}

static void enrol(struct tide_waitable *waitable, struct tide_sleeper *sleeper)
{
	if (sleeper->raised)
		tide_flag_lower(sleeper->flag_fd);
	sleeper->raised = false;
	if (!tide_list_linked(&sleeper->member)) {
		tide_list_append(&waitable->sleepers, &sleeper->member);
		waitable->worker->sleepers++;
	}
}

static void withdraw(struct tide_waitable *waitable, struct tide_sleeper *sleeper)
{
	if (tide_list_linked(&sleeper->member)) {
		tide_list_remove(&sleeper->member);
		waitable->worker->sleepers--;
	}
}

void tide_waitable_close(struct tide_waitable *waitable)
{
	withdraw(waitable, &waitable->external);
	tide_fd_close(&waitable->fd);
	tide_fd_close(&waitable->external.flag_fd);
}

void tide_waitable_wake_all(struct tide_waitable *waitable)
{
	tide_list_each(struct tide_sleeper, sleeper, &waitable->sleepers, member) {
		withdraw(waitable, sleeper);
		sleeper->raised = true;
		tide_flag_raise(sleeper->flag_fd);
	}
}

bool tide_waitable_arm_fd(struct tide_waitable *waitable)
{
	enrol(waitable, &waitable->external);
	tide_worker_arm(waitable->worker);
	return !waitable->external.raised;
}

static int take_sleeper(struct tide_worker *worker, struct tide_sleeper **taken)
{
	struct tide_sleeper *sleeper =
		tide_list_first(&worker->spare_sleepers, struct tide_sleeper, member);

	if (sleeper) {
		tide_list_unlink(&sleeper->member);
	} else {
		int fd = tide_flag_open();

		if (fd < 0)
			return fd;
		sleeper = tide_zalloc(sizeof(*sleeper));
		if (!sleeper) {
			tide_fd_close(&fd);
			return -ENOMEM;
		}
		sleeper->flag_fd = fd;
	}
	tide_list_init(&sleeper->member);
	*taken = sleeper;
	return 0;
}

static void sleep_once(struct tide_waitable *waitable, int timeout_ms)
{
	struct tide_worker *worker = waitable->worker;
	struct pollfd fds[] = {{.fd = worker->data.fd, .events = POLLIN},
			       {.fd = -1, .events = POLLIN}};
	struct tide_sleeper *sleeper = NULL;

	if (take_sleeper(worker, &sleeper)) {
		/* Out of descriptors: nothing can wake us, so look again soon. */
		timeout_ms = 1;
	} else {
		enrol(waitable, sleeper);
		fds[1].fd = sleeper->flag_fd;
	}

	tide_worker_leave(worker); /* arms the worker */
	poll(fds, tide_count(fds), timeout_ms);
	tide_worker_enter(worker);

	if (sleeper) {
		withdraw(waitable, sleeper);
		tide_list_append(&worker->spare_sleepers, &sleeper->member);
	}
	if (fds[0].revents)
		tide_reactor_dispatch(&worker->data);
}

int tide_waitable_wait(struct tide_waitable *waitable, bool (*done)(void *argument), void *argument,
		       int timeout_ms)
{
	struct tide_worker *worker = waitable->worker;
	uint64_t deadline = tide_deadline_after(timeout_ms);

	for (unsigned quiet = 0;;) {
		quiet = tide_worker_progress(worker) || worker->busy ? 0 : quiet + 1;
		if (done(argument))
			return 0;
		timeout_ms = tide_timeout_until(deadline);
		if (!timeout_ms)
			return -ETIMEDOUT;
		if (quiet >= PASSES_BEFORE_SLEEP) {
			sleep_once(waitable, timeout_ms);
		} else {
			/* Lets guests and other callers in. */
			tide_worker_leave(worker);
			tide_worker_enter(worker);
		}
	}
}

static long times_preempted(void)
{
	struct rusage usage;

	return getrusage(RUSAGE_THREAD, &usage) ? -1 : usage.ru_nivcsw;
}

void tide_idle_yield(struct tide_worker *worker)
{
	unsigned patience = atomic_load_explicit(&worker->patience, memory_order_relaxed);
	long before = times_preempted();

	sched_yield();
	patience = before >= 0 && times_preempted() == before ? 2 * patience : 0;
	atomic_store_explicit(&worker->patience,
			      (unsigned) tide_max(PATIENCE_MIN, tide_min(patience, PATIENCE_MAX)),
			      memory_order_relaxed);
}

void tide_sleepers_free_spare(struct tide_worker *worker)
{
	tide_list_each(struct tide_sleeper, sleeper, &worker->spare_sleepers, member) {
		tide_fd_close(&sleeper->flag_fd);
		tide_free(sleeper);
	}
	tide_list_init(&worker->spare_sleepers);
}

#include "transport/pin/monitor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/process.h"

#define REPORTS (UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP)

/* Another thread's change is over within microseconds, unless that thread has lost its core. */
#define CATCH_UP_YIELDS 64

/*
 * Any thread may be waiting for the monitor from inside free(), with the allocator's locks held. So
 * neither the monitor's thread nor a holder of its mutex ever allocates, frees or takes a lock.
 */
struct tide_monitor {
	pthread_mutex_t mutex; /* guards the spans, and is held from reading a report to its use */
	struct tide_list spans;
	int fd;
	int stop;
	pthread_t thread;
	unsigned generation;
	size_t users;
	bool has_watched;
};

/* This and `users` change only between tide_fd_begin and tide_fd_end, so no fork comes between. */
static struct tide_monitor *current;

static void mark_stale(struct tide_monitor *monitor, uintptr_t start, uintptr_t end)
{
	tide_list_each(struct tide_span, span, &monitor->spans, member) {
		if (span->start < end && start < span->end && !atomic_exchange(&span->stale, true))
			tide_flag_raise(span->flag);
	}
}

static void take_report(struct tide_monitor *monitor)
{
	struct uffd_msg report;

	pthread_mutex_lock(&monitor->mutex);
	if (read(monitor->fd, &report, sizeof(report)) == sizeof(report)) {
		if (report.event == UFFD_EVENT_REMAP)
			mark_stale(monitor, report.arg.remap.from,
				   report.arg.remap.from + report.arg.remap.len);
		else
			mark_stale(monitor, report.arg.remove.start, report.arg.remove.end);
	}
	pthread_mutex_unlock(&monitor->mutex);
}

static void *run(void *argument)
{
	struct tide_monitor *monitor = argument;
	struct pollfd fds[] = {{monitor->fd, POLLIN, 0}, {monitor->stop, POLLIN, 0}};

	while (poll(fds, tide_count(fds), -1) < 0 || !fds[1].revents)
		take_report(monitor);
	/*
	 * A thread's exit gives back its stack, which may be watched, so the userfaultfd must end
	 * first. Closing it would need the lock of the descriptors' record.
	 */
	dup3(monitor->stop, monitor->fd, O_CLOEXEC);
	return NULL;
}

static bool start_thread(struct tide_monitor *monitor)
{
	sigset_t all, saved;
	int error;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	error = pthread_create(&monitor->thread, NULL, run, monitor);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (!error)
		pthread_setname_np(monitor->thread, "tide-monitor");
	return !error;
}

static void release(struct tide_monitor *monitor)
{
	tide_fd_close(&monitor->fd);
	tide_fd_close(&monitor->stop);
	pthread_mutex_destroy(&monitor->mutex);
	free(monitor);
}

static struct tide_monitor *create(void)
{
	struct tide_monitor *monitor = calloc(1, sizeof(*monitor));
	struct uffdio_api api = {.api = UFFD_API, .features = REPORTS};

	if (!monitor)
		return NULL;
	pthread_mutex_init(&monitor->mutex, NULL);
	tide_list_init(&monitor->spans);
	monitor->generation = tide_process_generation();
	monitor->stop = tide_flag_open();
	/* Without the last flag the call needs a privilege. */
	monitor->fd = tide_fd_open(
		(int) syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY));
	if (monitor->stop >= 0 && monitor->fd >= 0 && !ioctl(monitor->fd, UFFDIO_API, &api) &&
	    api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP && start_thread(monitor))
		return monitor;
	release(monitor);
	return NULL;
}

static void destroy(struct tide_monitor *monitor)
{
	assert(tide_list_empty(&monitor->spans));
	tide_flag_raise(monitor->stop);
	pthread_join(monitor->thread, NULL);
	release(monitor);
}

/* Takes a share of the current monitor. If there is none, `fresh` becomes it. */
static struct tide_monitor *share(struct tide_monitor *fresh)
{
	struct tide_monitor *monitor;

	tide_fd_begin();
	if (!current || current->generation != tide_process_generation())
		current = fresh;
	monitor = current;
	if (monitor)
		monitor->users++;
	tide_fd_end();
	return monitor;
}

struct tide_monitor *tide_monitor_get(void)
{
	struct tide_monitor *monitor = share(NULL), *fresh;

	if (monitor)
		return monitor;
	fresh = create();
	monitor = share(fresh);
	if (fresh && fresh != monitor)
		destroy(fresh);
	return monitor;
}

/*
 * A child that was made without the fork handlers keeps the userfaultfd open, and an munmap here
 * would then wait for a report that nobody reads. Mappings move and grow, so the kernel is asked
 * which are registered. Registering one again fails if it belongs to another userfaultfd.
 */
static void unregister_mappings(const struct tide_monitor *monitor)
{
	FILE *smaps = fopen("/proc/self/smaps", "re");
	struct uffdio_register request = {.mode = UFFDIO_REGISTER_MODE_WP};
	char *line = NULL, *rest;
	size_t room = 0;

	if (!smaps)
		return;
	while (getline(&line, &room, smaps) > 0) {
		uintptr_t start = strtoul(line, &rest, 16);

		if (*rest == '-')
			request.range =
				(struct uffdio_range){start, strtoul(rest + 1, NULL, 16) - start};
		else if (!strncmp(line, "VmFlags:", strlen("VmFlags:")) && strstr(line, " uw") &&
			 !ioctl(monitor->fd, UFFDIO_REGISTER, &request))
			ioctl(monitor->fd, UFFDIO_UNREGISTER, &request.range);
	}
	free(line);
	fclose(smaps);
}

void tide_monitor_put(struct tide_monitor *monitor)
{
	bool last;

	tide_fd_begin();
	last = !--monitor->users;
	if (last)
		current = NULL;
	if (last && monitor->has_watched) /* before a successor can watch anything */
		unregister_mappings(monitor);
	tide_fd_end();
	if (last)
		destroy(monitor);
}

/* A line of /proc/self/maps is "START-END rw-p OFFSET DEVICE INODE NAME". */
static bool is_private_anonymous(const char *after_range)
{
	static const char wanted[] = "p 00000000 00:00 0 ";

	return !strncmp(after_range + strlen(" rw-"), wanted, strlen(wanted));
}

/* Finds the whole mappings that hold the span. New ones are listed early, so little is read. */
static bool find_mappings(const struct tide_span *span, struct uffdio_range *range)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	uintptr_t reached = span->start;
	char *line = NULL, *rest;
	size_t room = 0;

	if (!maps)
		return false;
	while (reached < span->end && getline(&line, &room, maps) > 0) {
		uintptr_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, &rest, 16);

		if (end <= reached)
			continue;
		if (start > reached || !is_private_anonymous(rest))
			break;
		if (reached == span->start)
			range->start = start;
		range->len = end - range->start;
		reached = end;
	}
	free(line);
	fclose(maps);
	return reached >= span->end;
}

/*
 * Registering a part of a mapping would split it, and mremap fails across a split. The mode is that
 * of write protection, but no page is ever protected, so no fault comes to the monitor.
 */
bool tide_monitor_watch(struct tide_monitor *monitor, struct tide_span *span)
{
	struct uffdio_register request = {.mode = UFFDIO_REGISTER_MODE_WP};

	if (!find_mappings(span, &request.range) || ioctl(monitor->fd, UFFDIO_REGISTER, &request))
		return false;
	atomic_store(&span->stale, false);
	pthread_mutex_lock(&monitor->mutex);
	tide_list_append(&monitor->spans, &span->member);
	monitor->has_watched = true;
	pthread_mutex_unlock(&monitor->mutex);
	return true;
}

/* The mappings stay registered, since other spans may lie in them. */
void tide_monitor_forget(struct tide_monitor *monitor, struct tide_span *span)
{
	pthread_mutex_lock(&monitor->mutex);
	tide_list_remove(&span->member);
	pthread_mutex_unlock(&monitor->mutex);
}

/*
 * A second thread can map an address anew before the first one's munmap has been reported. From the
 * start of a change until its report has been read, the kernel refuses even an empty request with
 * EAGAIN.
 */
static bool is_changing(const struct tide_monitor *monitor)
{
	return ioctl(monitor->fd, UFFDIO_WRITEPROTECT, &(struct uffdio_writeprotect){.mode = 0}) &&
	       errno == EAGAIN;
}

bool tide_monitor_catch_up(struct tide_monitor *monitor)
{
	for (int yields = 0; is_changing(monitor); yields++) {
		if (yields == CATCH_UP_YIELDS)
			return false;
		sched_yield();
	}
	pthread_mutex_lock(&monitor->mutex);
	pthread_mutex_unlock(&monitor->mutex);
	return true;
}

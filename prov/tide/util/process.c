#include "util/process.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/memory.h"

#define POLLED_AT_ONCE 256

/* A count of the application's descriptors stands this long, and longer if it has cost much. */
#define RECOUNT_MS 100

static struct {
	pthread_mutex_t mutex;
	bool *ours; /* indexed by descriptor */
	size_t size;
	size_t count;
	size_t highest; /* that tide has been given, or SIZE_MAX if it has been refused one */
	size_t foreign; /* how many the application had at the last count */
	uint64_t recount_at;
} fds = {.mutex = PTHREAD_MUTEX_INITIALIZER};

atomic_bool tide_fd_lack_alerted;

static pthread_once_t fork_handlers = PTHREAD_ONCE_INIT;
static unsigned generation;

static void lock_fds(void)
{
	pthread_mutex_lock(&fds.mutex);
}

void tide_fd_end(void)
{
	pthread_mutex_unlock(&fds.mutex);
}

static void start_child(void)
{
	for (size_t fd = 0; fd < fds.size; fd++) {
		if (fds.ours[fd])
			close((int) fd);
		fds.ours[fd] = false;
	}
	fds.count = 0;
	generation++;
	tide_fd_end();
}

static void install_fork_handlers(void)
{
	pthread_atfork(lock_fds, tide_fd_end, start_child);
}

void tide_fd_begin(void)
{
	pthread_once(&fork_handlers, install_fork_handlers);
	lock_fds();
}

static bool note_fd(int fd)
{
	if ((size_t) fd >= fds.size) {
		size_t size = 2 * (size_t) fd + 64;
		bool *ours = realloc(fds.ours, size);

		if (!ours)
			return false;
		memset(ours + fds.size, 0, size - fds.size);
		fds.ours = ours;
		fds.size = size;
	}
	fds.ours[fd] = true;
	fds.count++;
	fds.highest = tide_max(fds.highest, (size_t) fd);
	return true;
}

static void forget_fd(int fd)
{
	if ((size_t) fd >= fds.size || !fds.ours[fd])
		return;
	fds.ours[fd] = false;
	if (!--fds.count) {
		free(fds.ours);
		fds.ours = NULL;
		fds.size = 0;
	}
}

int tide_fd_record(int fd)
{
	if (fd < 0 && errno == EMFILE)
		fds.highest = SIZE_MAX;
	if (fd < 0)
		return -errno;
	if (note_fd(fd))
		return fd;
	close(fd);
	return -ENOMEM;
}

int tide_fd_record_and_end(int fd)
{
	fd = tide_fd_record(fd);
	tide_fd_end();
	return fd;
}

void tide_fd_close(int *fd)
{
	if (*fd < 0)
		return;
	lock_fds();
	close(*fd);
	forget_fd(*fd);
	tide_fd_end();
	*fd = -1;
}

void tide_fd_adopt(int fd)
{
	tide_fd_begin();
	note_fd(fd);
	tide_fd_end();
}

void tide_fd_disown(int fd)
{
	lock_fds();
	forget_fd(fd);
	tide_fd_end();
}

/* Needs neither /proc nor a free descriptor. */
static size_t count_open(size_t limit)
{
	struct pollfd polled[POLLED_AT_ONCE];
	size_t open = 0;

	for (size_t first = 0; first < limit; first += POLLED_AT_ONCE) {
		size_t count = tide_min(limit - first, POLLED_AT_ONCE);

		for (size_t i = 0; i < count; i++)
			polled[i] = (struct pollfd){.fd = (int) (first + i)};
		if (poll(polled, count, 0) < 0)
			continue;
		for (size_t i = 0; i < count; i++)
			open += !(polled[i].revents & POLLNVAL);
	}
	return open;
}

struct tide_fd_usage tide_fd_usage(void)
{
	struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
	struct tide_fd_usage usage;

	getrlimit(RLIMIT_NOFILE, &limit);
	lock_fds();
	/* The kernel gives out the lowest free number, so low ones show that there is room. */
	if (fds.highest >= limit.rlim_cur / 2 && tide_now_ms() >= fds.recount_at) {
		size_t open = count_open(limit.rlim_cur);

		fds.foreign = open - tide_min(open, fds.count);
		fds.recount_at = tide_now_ms() + RECOUNT_MS + limit.rlim_cur / POLLED_AT_ONCE;
	}
	usage = (struct tide_fd_usage){fds.count,
				       limit.rlim_cur - tide_min(fds.foreign, limit.rlim_cur)};
	tide_fd_end();
	return usage;
}

int tide_flag_open(void)
{
	return tide_fd_open(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
}

void tide_flag_raise(int fd)
{
	eventfd_write(fd, 1);
}

void tide_flag_lower(int fd)
{
	eventfd_t count;

	eventfd_read(fd, &count);
}

unsigned tide_process_generation(void)
{
	return generation;
}

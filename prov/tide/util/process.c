#include "util/process.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "util/memory.h"

static struct {
	pthread_mutex_t mutex;
	bool *ours; /* indexed by descriptor */
	size_t size;
	size_t count;
} fds = {.mutex = PTHREAD_MUTEX_INITIALIZER};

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

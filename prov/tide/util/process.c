#include "util/process.h"

#include <errno.h>
#include <limits.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "util/hash.h"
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
		bool *ours = tide_realloc(fds.ours, size);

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
		tide_free(fds.ours);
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

static uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t) now.tv_sec * 1000000000U + (uint64_t) now.tv_nsec;
}

void tide_copy_if_mapped(void *to, const void *from, size_t size)
{
	ssize_t copied;

	memset(to, 0, size);
	copied = process_vm_readv(getpid(), &(struct iovec){to, size}, 1,
				  &(struct iovec){(void *) from, size}, 1, 0);
	/* A sandbox may deny the call. */
	if (copied < 0 && errno != EFAULT)
		memcpy(to, from, size);
}

uint64_t tide_now_ms(void)
{
	return now_ns() / 1000000U;
}

uint64_t tide_deadline_after(int timeout_ms)
{
	if (timeout_ms < 0)
		return TIDE_NEVER;
	/* The clock is rounded down, and a wait must not end early. */
	return timeout_ms ? tide_now_ms() + (uint64_t) timeout_ms + 1 : 0;
}

int tide_timeout_until(uint64_t deadline)
{
	uint64_t now;

	if (deadline == TIDE_NEVER)
		return -1;
	now = tide_now_ms();
	return deadline > now ? (int) tide_min(deadline - now, INT_MAX) : 0;
}

/* Where a sandbox denies getrandom: the kernel's bytes from exec, stirred with the clock. */
static void improvise_random(uint8_t *buffer, size_t size)
{
	uint64_t seed[2];

	memcpy(seed, (const void *) getauxval(AT_RANDOM), sizeof(seed)); /* NOLINT(*-int-to-ptr) */
	for (size_t i = 0; i < size; i++) {
		seed[0] = tide_hash_mix(seed[0] + now_ns(), seed[1] + (uint64_t) getpid());
		buffer[i] = (uint8_t) seed[0];
	}
}

void tide_random(void *buffer, size_t size)
{
	ssize_t got;

	do
		got = getrandom(buffer, size, 0);
	while (got < 0 && errno == EINTR);
	if (got != (ssize_t) size)
		improvise_random(buffer, size);
}

uint64_t tide_random_nonzero(void)
{
	uint64_t value = 0;

	while (!value)
		tide_random(&value, sizeof(value));
	return value;
}

static bool membarrier(int command)
{
	return !syscall(SYS_membarrier, command, 0, 0);
}

bool tide_barrier_enlist(enum tide_barrier_scope scope)
{
	return membarrier(scope == TIDE_BARRIER_HOST ? MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED
						     : MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

void tide_barrier(enum tide_barrier_scope scope)
{
	/* Denied by a filter that came later: a millisecond drains any store buffer. */
	if (!membarrier(scope == TIDE_BARRIER_HOST ? MEMBARRIER_CMD_GLOBAL_EXPEDITED
						   : MEMBARRIER_CMD_PRIVATE_EXPEDITED))
		nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

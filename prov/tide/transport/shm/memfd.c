#include "transport/shm/memfd.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/process.h"

#define SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

static int map(int fd, size_t size, void **memory)
{
	void *mapped;
	int ret = 0;

	/* A fork in between would leave the child holding the pages. */
	tide_fd_begin();
	mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (mapped == MAP_FAILED) {
		ret = -errno;
	} else {
		madvise(mapped, size, MADV_DONTFORK);
		*memory = mapped;
	}
	tide_fd_end();
	return ret;
}

int tide_memfd_create(const char *name, size_t size, void **memory)
{
	int fd = tide_fd_open(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	int ret;

	if (fd < 0)
		return fd;
	if (ftruncate(fd, (off_t) size) || fcntl(fd, F_ADD_SEALS, SEALS))
		ret = -errno;
	else
		ret = map(fd, size, memory);
	if (!ret)
		return fd;
	tide_fd_close(&fd);
	return ret;
}

int tide_memfd_map(int fd, size_t size, void **memory)
{
	int seals = fcntl(fd, F_GET_SEALS);
	struct stat status;

	if (seals < 0 || (seals & SEALS) != SEALS || fstat(fd, &status) ||
	    status.st_size != (off_t) size)
		return -EINVAL;
	return map(fd, size, memory);
}

void tide_memfd_unmap(void *memory, size_t size)
{
	if (memory)
		munmap(memory, size);
}

void tide_memfd_discard(void *memory, size_t size)
{
	size_t page = (size_t) sysconf(_SC_PAGESIZE);
	size_t skipped = tide_round_up((uintptr_t) memory, page) - (uintptr_t) memory;

	if (size > skipped)
		madvise((char *) memory + skipped, size - skipped, MADV_REMOVE);
}

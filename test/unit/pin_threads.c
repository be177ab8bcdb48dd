/*
 * Caches that open and close while other threads unmap, trim the heap and fork. It is a program of
 * its own because Criterion's runner does not start under ThreadSanitizer.
 */
#include <linux/userfaultfd.h>
#include <malloc.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "transport/pin/cache.h"

#define SIZE (64 * TIDE_KIB)
#define THREADS 3
#define OPENINGS 20
#define BUFFERS 10 /* for each opening */
#define DEADLINE_S 120
#define SKIPPED 77

static struct tide_regions regions;
static atomic_uint last_stamp, hits;

static void require(bool holds, const char *what)
{
	if (holds)
		return;
	printf("not ok - %s\n", what);
	(void) fflush(stdout);
	abort();
}

/* A registration remembers the stamp that its memory had. */
static void *pin_pages(struct tide_pin_cache *unused, void *base, size_t size)
{
	void *stamp = malloc(sizeof(unsigned));

	(void) unused;
	(void) size;
	return stamp ? memcpy(stamp, base, sizeof(unsigned)) : NULL;
}

static void use_new_buffer(struct tide_pin_cache *cache, unsigned *buffer)
{
	struct tide_pin *pins[2];

	*buffer = ++last_stamp;
	for (size_t i = 0; i < tide_count(pins); i++) {
		pins[i] = tide_pin_get(cache, buffer, SIZE, NULL);
		require(pins[i] && *(unsigned *) pins[i]->handle == *buffer, "no pin is stale");
	}
	hits += pins[0] == pins[1];
	tide_pin_put(cache, pins[0]);
	tide_pin_put(cache, pins[1]);
}

/* The allocator gives the block back from inside free(), with its lock held. */
static void use_heap(struct tide_pin_cache *cache)
{
	void *block = calloc(4, SIZE);
	struct tide_pin *pin =
		block ? tide_pin_get(cache, (uint8_t *) block + SIZE, SIZE, NULL) : NULL;

	require(pin, "the heap can be pinned");
	tide_pin_put(cache, pin);
	free(block);
}

static void use_mapping(struct tide_pin_cache *cache, bool forks)
{
	unsigned *buffer =
		mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int status;

	require(buffer != MAP_FAILED, "memory can be mapped");
	use_new_buffer(cache, buffer);
	madvise(buffer, SIZE, MADV_DONTNEED);
	use_new_buffer(cache, buffer);
	if (forks) {
		pid_t child = fork();

		if (!child)
			_exit(madvise(buffer, SIZE, MADV_DONTNEED));
		require(waitpid(child, &status, 0) == child && !status, "a child can drop pages");
	}
	munmap(buffer, SIZE);
}

static void *work(void *unused)
{
	for (int opening = 0; opening < OPENINGS; opening++) {
		struct tide_pin_cache cache = {pin_pages, free, &regions, .bytes_max = TIDE_MIB};

		tide_pin_cache_open(&cache);
		for (int i = 0; i < BUFFERS; i++) {
			use_mapping(&cache, !i && !(opening % 4));
			use_heap(&cache);
		}
		tide_pin_cache_sweep(&cache);
		tide_pin_cache_close(&cache);
	}
	return unused;
}

static bool can_watch(void)
{
	struct uffdio_api api = {.api = UFFD_API};
	int fd = (int) syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);

	return fd >= 0 && !ioctl(fd, UFFDIO_API, &api) && !close(fd) &&
	       api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP;
}

int main(void)
{
	pthread_t threads[THREADS];

	if (!can_watch()) {
		puts("ok - pin_threads # SKIP needs userfaultfd with write protection");
		return SKIPPED;
	}
	alarm(DEADLINE_S);
	mallopt(M_MMAP_THRESHOLD, 16 * SIZE);
	mallopt(M_TRIM_THRESHOLD, SIZE);
	mallopt(M_TOP_PAD, 0);
	tide_regions_init(&regions);
	for (size_t i = 0; i < THREADS; i++)
		require(!pthread_create(&threads[i], NULL, work, NULL), "a thread starts");
	for (size_t i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	require(hits, "some pins are used again");
	puts("ok - no pin is stale, and no thread is held up for ever");
	return 0;
}

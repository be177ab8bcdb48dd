/* The registration cache, on the real kernel's reports and a device that only keeps count. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <criterion/criterion.h>

#include "transport/pin/cache.h"

#define SIZE (64 * TIDE_KIB) /* whole pages on any processor */

TestSuite(pin, .timeout = 60);

static struct tide_regions regions;
static struct tide_pin_cache cache;
static size_t registrations, locked, device_limit = SIZE_MAX;

/* A real device would go on seeing the pages of this moment. */
struct handle {
	size_t size;
	uint8_t first_byte;
};

static void *pin_pages(struct tide_pin_cache *unused, void *base, size_t size)
{
	struct handle *handle;

	(void) unused;
	if (size > device_limit - locked) {
		errno = ENOMEM;
		return NULL;
	}
	handle = malloc(sizeof(*handle));
	cr_assert(handle);
	*handle = (struct handle){size, *(uint8_t *) base};
	registrations++;
	locked += size;
	return handle;
}

static void unpin_pages(void *handle)
{
	locked -= ((struct handle *) handle)->size;
	free(handle);
}

static void open_cache(uint64_t bytes_max)
{
	tide_regions_init(&regions);
	cache = (struct tide_pin_cache){pin_pages, unpin_pages, &regions, .bytes_max = bytes_max};
	tide_pin_cache_open(&cache);
}

static void close_cache(void)
{
	tide_pin_cache_close(&cache);
	cr_assert_eq(locked, 0);
}

static uint8_t *map_at(void *address, size_t size, int kind)
{
	uint8_t *bytes = mmap(address, size, PROT_READ | PROT_WRITE,
			      kind | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

	cr_assert_neq(bytes, MAP_FAILED);
	return bytes;
}

/* Pins a buffer for one transfer. Returns how many registrations that took. */
static size_t use_with(const void *mr_desc, const uint8_t *bytes, size_t size)
{
	size_t before = registrations;
	struct tide_pin *pin = tide_pin_get(&cache, bytes, size, mr_desc);

	cr_assert(pin);
	cr_assert(pin->span.start <= (uintptr_t) bytes &&
		  (uintptr_t) bytes + size <= pin->span.end);
	tide_pin_put(&cache, pin);
	return registrations - before;
}

static size_t use(const uint8_t *bytes, size_t size)
{
	return use_with(NULL, bytes, size);
}

/* Asks the kernel itself, so that a broken monitor cannot pass for a missing feature. */
static void open_watching_cache(uint64_t bytes_max)
{
	struct uffdio_api api = {.api = UFFD_API};
	int fd = (int) syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY);

	if (fd < 0 || ioctl(fd, UFFDIO_API, &api) ||
	    !(api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP))
		cr_skip_test("needs userfaultfd with write protection");
	close(fd);
	open_cache(bytes_max);
}

Test(pin, a_buffer_and_its_parts_are_registered_once)
{
	uint8_t *bytes = map_at(NULL, 2 * SIZE, MAP_PRIVATE);

	open_watching_cache(TIDE_MIB);
	cr_assert_eq(use(bytes + 1, SIZE - 1), 1);
	cr_assert_eq(use(bytes + 1, SIZE - 1), 0);
	cr_assert_eq(use(bytes + SIZE / 2, 100), 0);
	cr_assert_eq(use(bytes + 1, SIZE), 1);
	close_cache();
}

static void unmap_and_map(uint8_t *bytes)
{
	cr_assert(!munmap(bytes, SIZE));
	map_at(bytes, SIZE, MAP_PRIVATE);
}

static void map_over(uint8_t *bytes)
{
	map_at(bytes, SIZE, MAP_PRIVATE);
}

static void move_away(uint8_t *bytes)
{
	cr_assert_neq(mremap(bytes, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP,
			     map_at(NULL, SIZE, MAP_PRIVATE)),
		      MAP_FAILED);
}

static void move_onto(uint8_t *bytes)
{
	cr_assert_eq(mremap(map_at(NULL, SIZE, MAP_PRIVATE), SIZE, SIZE,
			    MREMAP_MAYMOVE | MREMAP_FIXED, bytes),
		     bytes);
}

static void drop_pages(uint8_t *bytes)
{
	cr_assert(!madvise(bytes, SIZE, MADV_DONTNEED));
}

static void free_pages(uint8_t *bytes)
{
	cr_assert(!madvise(bytes, SIZE, MADV_FREE));
}

Test(pin, every_change_of_a_part_ends_a_pin_and_spares_its_neighbour)
{
	static void (*const changes[])(uint8_t *) = {unmap_and_map, map_over,	move_away,
						     move_onto,	    drop_pages, free_pages};

	open_watching_cache(2 * TIDE_MIB);
	for (size_t i = 0; i < tide_count(changes); i++) {
		uint8_t *bytes = map_at(NULL, 4 * SIZE, MAP_PRIVATE);

		cr_assert_eq(use(bytes, 2 * SIZE) + use(bytes + 2 * SIZE, SIZE), 2);
		for (int round = 0; round < 2; round++) {
			changes[i](bytes + SIZE);
			cr_assert_eq(use(bytes, 2 * SIZE), 1, "change %zu", i);
			cr_assert_eq(use(bytes, 2 * SIZE) + use(bytes + 2 * SIZE, SIZE), 0);
		}
	}
	close_cache();
}

Test(pin, a_lowered_break_ends_a_pin)
{
	uint8_t *bytes;

	open_watching_cache(TIDE_MIB);
	use(map_at(NULL, SIZE, MAP_PRIVATE), SIZE); /* so that malloc need not move the break */
	bytes = (uint8_t *) sbrk(3 * SIZE) + SIZE;
	cr_assert_eq(use(bytes, SIZE) + use(bytes, SIZE), 1);
	cr_assert_eq(sbrk(-3 * (intptr_t) SIZE), bytes + 2 * SIZE);
	sbrk(3 * SIZE);
	cr_assert_eq(use(bytes, SIZE), 1);
	close_cache();
}

Test(pin, a_mapping_that_is_pinned_in_part_can_still_grow)
{
	uint8_t *bytes = map_at(NULL, 3 * SIZE, MAP_PRIVATE);

	open_watching_cache(TIDE_MIB);
	use(bytes + SIZE, SIZE);
	cr_assert_neq(mremap(bytes, 3 * SIZE, 64 * SIZE, MREMAP_MAYMOVE), MAP_FAILED);
	close_cache();
}

Test(pin, unmapped_memory_is_let_go_without_another_transfer)
{
	uint8_t *bytes = map_at(NULL, SIZE, MAP_PRIVATE);

	open_watching_cache(TIDE_MIB);
	use(bytes, SIZE);
	cr_assert_eq(poll(&(struct pollfd){cache.stale_flag, POLLIN, 0}, 1, 0), 0);
	munmap(bytes, SIZE);
	cr_assert_eq(poll(&(struct pollfd){cache.stale_flag, POLLIN, 0}, 1, 30000), 1);
	tide_pin_cache_sweep(&cache);
	cr_assert_eq(locked, 0);
	close_cache();
}

static _Atomic(uint8_t *) to_unmap;
static atomic_bool finished;

static void *unmap_on_request(void *unused)
{
	for (uint8_t *bytes; !finished; sched_yield()) {
		if ((bytes = atomic_exchange(&to_unmap, NULL)))
			munmap(bytes, SIZE);
	}
	return unused;
}

/* Far below the other mappings, or any thread's next mmap could take a hole that is made in it. */
static uint8_t *map_apart(size_t size)
{
	uint8_t *hint = map_at(NULL, size, MAP_PRIVATE) - 16384 * TIDE_MIB;
	uint8_t *bytes =
		mmap(hint, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	cr_assert_neq(bytes, MAP_FAILED);
	return bytes;
}

/* The address is free as soon as munmap has begun, which is before the monitor hears of it. */
Test(pin, an_address_that_another_thread_is_still_unmapping_is_not_taken_for_the_old)
{
	uint8_t *bytes = map_apart(3 * SIZE) + SIZE;
	time_t deadline = time(NULL) + 50;
	pthread_t thread;

	open_watching_cache(TIDE_MIB);
	cr_assert(!pthread_create(&thread, NULL, unmap_on_request, NULL));
	for (uint8_t round = 1; round <= 100; round++) {
		struct tide_pin *pin;

		*bytes = round;
		pin = tide_pin_get(&cache, bytes, SIZE, NULL);
		cr_assert_eq(((struct handle *) pin->handle)->first_byte, round);
		tide_pin_put(&cache, pin);
		to_unmap = bytes;
		while (syscall(SYS_mmap, bytes, SIZE, PROT_READ | PROT_WRITE,
			       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) < 0) {
			if (time(NULL) > deadline)
				cr_assert_fail("the address never became free");
			sched_yield();
		}
	}
	finished = true;
	pthread_join(thread, NULL);
	close_cache();
}

Test(pin, the_least_recently_used_pin_makes_room_within_half_the_memlock_limit)
{
	uint8_t *bytes = map_at(NULL, 4 * SIZE, MAP_PRIVATE);
	struct tide_pin *busy;

	if (setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){4 * SIZE, 4 * SIZE}))
		cr_skip_test("needs a memlock limit of 256 KiB");
	open_watching_cache(TIDE_MIB);
	cr_assert_eq(use(bytes, SIZE) + use(bytes + SIZE, SIZE), 2);
	cr_assert_eq(use(bytes, SIZE), 0);
	cr_assert_eq(use(bytes + 2 * SIZE, SIZE), 1);
	cr_assert_eq(use(bytes, SIZE), 0);

	/* What cannot fit is registered for one transfer, and ends no pin that is in use. */
	busy = tide_pin_get(&cache, bytes, SIZE, NULL);
	cr_assert_eq(use(bytes, 3 * SIZE) + use(bytes, 3 * SIZE), 2);
	cr_assert_eq(locked, 2 * SIZE);
	cr_assert_eq(use(bytes + SIZE, 2 * SIZE), 1);
	cr_assert_eq(locked, SIZE);
	tide_pin_put(&cache, busy);
	close_cache();
}

Test(pin, idle_pins_give_way_when_the_device_refuses)
{
	uint8_t *bytes = map_at(NULL, 3 * SIZE, MAP_PRIVATE);

	open_watching_cache(TIDE_MIB);
	device_limit = 2 * SIZE;
	cr_assert_eq(use(bytes, SIZE) + use(bytes + SIZE, 2 * SIZE), 2);
	cr_assert_null(tide_pin_get(&cache, bytes, 3 * SIZE, NULL));
	cr_assert_eq(errno, ENOMEM);
	close_cache();
}

Test(pin, shared_memory_is_kept_only_for_the_descriptor_of_a_region_that_holds_it)
{
	uint8_t *bytes = map_at(NULL, 2 * SIZE, MAP_SHARED);
	struct tide_region old = {.base = bytes, .size = 2 * SIZE};
	struct tide_region new = {.base = bytes, .size = SIZE};

	open_cache(TIDE_MIB);
	cr_assert_eq(use(bytes, SIZE) + use(bytes, SIZE), 2);
	cr_assert_eq(locked, 0);

	tide_regions_add(&regions, &old);
	tide_regions_add(&regions, &new);
	cr_assert_eq(use_with(&old, bytes, SIZE) + use_with(&old, bytes + SIZE, SIZE), 1);
	cr_assert_eq(use(bytes, SIZE) + use(bytes, SIZE), 2);
	cr_assert_eq(use_with("no region", bytes, SIZE), 1);
	cr_assert_eq(use_with(&new, bytes + SIZE, SIZE) + use_with(&new, bytes + SIZE, SIZE), 2);
	cr_assert_eq(use_with(&new, bytes, SIZE) + use_with(&new, bytes, SIZE), 1);
	cr_assert(old.used && new.used);

	tide_regions_remove(&regions, &old);
	tide_pin_cache_forget_region(&cache, &old);
	cr_assert_eq(locked, SIZE);
	close_cache();
}

Test(pin, nothing_is_kept_where_userfaultfd_is_denied)
{
	struct sock_filter deny[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	uint8_t *bytes = map_at(NULL, SIZE, MAP_PRIVATE);

	cr_assert(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		  &(struct sock_fprog){tide_count(deny), deny})) {
		cr_assert(errno == EINVAL && prctl(PR_GET_SECCOMP) < 0);
		cr_skip_test("needs seccomp");
	}
	open_cache(TIDE_MIB);
	cr_assert_eq(use(bytes, SIZE) + use(bytes, SIZE), 2);
	cr_assert_eq(locked, 0);
	close_cache();
}

Test(pin, a_forked_child_holds_up_no_unmapping_after_the_close)
{
	uint8_t *bytes = map_at(NULL, SIZE, MAP_PRIVATE);
	int pipe_ends[2];
	pid_t child;

	open_watching_cache(TIDE_MIB);
	use(bytes, SIZE);
	cr_assert(!pipe(pipe_ends));
	child = fork();
	if (!child)
		_exit(close(pipe_ends[1]) || munmap(bytes, SIZE) || read(pipe_ends[0], &child, 1));
	cr_assert_eq(use(bytes, SIZE), 0);
	close_cache();
	cr_assert(!munmap(bytes, SIZE));
	close(pipe_ends[1]);
	cr_assert_eq(waitpid(child, NULL, 0), child);
}

Test(pin, nor_does_a_child_that_skipped_the_fork_handlers_even_after_a_mapping_has_moved)
{
	uint8_t *bytes = map_at(NULL, SIZE, MAP_PRIVATE), *moved = map_at(NULL, SIZE, MAP_SHARED);
	int pipe_ends[2], status;
	pid_t child;

	open_watching_cache(TIDE_MIB);
	use(bytes, SIZE);
	cr_assert_eq(mremap(bytes, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, moved), moved);
	cr_assert(!pipe(pipe_ends));
	child = (pid_t) syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
	if (!child) /* its end frees a parent that is stuck */
		_exit(close(pipe_ends[1]) ||
		      poll(&(struct pollfd){pipe_ends[0], POLLIN, 0}, 1, 10000) != 1);
	close_cache();
	cr_assert(!munmap(moved, SIZE));
	close(pipe_ends[1]);
	cr_assert_eq(waitpid(child, &status, 0), child);
	cr_assert_eq(status, 0, "munmap waited for the child");
}

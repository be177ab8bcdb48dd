#include "contract/harness/process.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "contract/harness/check.h"

#define ARENA_SIZE (512 * MIB)
#define ALIGNMENT ((size_t) 64)

struct arena {
	atomic_size_t used;
	atomic_bool failing, failed;
	char failure[FAILURE_MAX];
	_Alignas(ALIGNMENT) char bytes[];
};

/* Spawns if `run` is set, and waits otherwise. */
struct request {
	void (*run)(void *argument);
	void *argument;
	pid_t pid;
	int options;
};

static struct arena *arena;
static pid_t test_pid;
static int nursery;

static pid_t fork_mortal(void)
{
	pid_t parent = getpid(), child = fork();

	if (!child && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent))
		_exit(EXIT_FAILURE);
	return child;
}

static _Noreturn void nursery_serve(int channel)
{
	struct request request;
	int answer;

	while (recv(channel, &request, sizeof(request), 0) == sizeof(request)) {
		if (!request.run) {
			if (waitpid(request.pid, &answer, request.options) <= 0)
				answer = -1;
		} else {
			answer = fork_mortal();
			if (!answer) {
				close(channel);
				request.run(request.argument);
				exit(EXIT_SUCCESS);
			}
		}
		send(channel, &answer, sizeof(answer), MSG_NOSIGNAL);
	}
	_exit(EXIT_SUCCESS);
}

__attribute__((constructor(102))) static void nursery_start(void)
{
	int ends[2];
	pid_t child = -1;

	test_pid = getpid();
	arena = mmap(NULL, sizeof(*arena) + ARENA_SIZE, PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (arena != MAP_FAILED && !socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
		child = fork_mortal();
	if (child < 0) {
		perror("starting the nursery");
		abort();
	}
	close(ends[child ? 1 : 0]);
	if (!child)
		nursery_serve(ends[1]);
	nursery = ends[0];
}

static int nursery_ask(struct request request)
{
	ssize_t got;
	int answer;

	CHECK_EQ(send(nursery, &request, sizeof(request), MSG_NOSIGNAL), sizeof(request));
	do
		got = recv(nursery, &answer, sizeof(answer), 0);
	while (got < 0 && errno == EINTR);
	CHECK_EQ(got, sizeof(answer));
	return answer;
}

pid_t process_spawn(void (*run)(void *argument), void *shared_argument)
{
	pid_t pid = nursery_ask((struct request){.run = run, .argument = shared_argument});

	CHECK(pid > 0, "fork failed");
	return pid;
}

int process_wait(pid_t pid, int options)
{
	return nursery_ask((struct request){.pid = pid, .options = options});
}

static bool abandons_memory;

/* LeakSanitizer asks this at exit. */
int leak_check_is_off(void) __asm__("__lsan_is_turned_off");

int leak_check_is_off(void)
{
	return abandons_memory;
}

void process_exit(void)
{
	abandons_memory = true;
	exit(EXIT_SUCCESS);
}

bool process_is_test(void)
{
	return getpid() == test_pid;
}

void *shared_alloc(size_t size)
{
	size_t rounded = (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
	size_t offset = atomic_fetch_add(&arena->used, rounded);

	CHECK(offset + rounded <= ARENA_SIZE, "out of shared memory");
	return arena->bytes + offset;
}

void failure_post(const char *message)
{
	if (atomic_exchange(&arena->failing, true))
		return;
	(void) snprintf(arena->failure, sizeof(arena->failure), "%s", message);
	arena->failed = true;
}

const char *failure_posted(void)
{
	return arena->failed ? arena->failure : NULL;
}

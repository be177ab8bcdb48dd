#include "bench/events.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "bench/team.h"

#define SYSTEM_CALL_STOP (SIGTRAP | 0x80)

static struct events *counted;

/* A sanitizer has an allocator of its own, and only glibc's can be reached under other names. */
#if defined(__GLIBC__) && !defined(BENCH_SANITIZED)
#define CAN_COUNT_ALLOCATIONS true

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t nmemb, size_t size);
void *__libc_realloc(void *ptr, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static void *count(void *memory)
{
	if (counted)
		counted->allocations++;
	return memory;
}

void *malloc(size_t size)
{
	return count(__libc_malloc(size));
}

void *calloc(size_t nmemb, size_t size)
{
	return count(__libc_calloc(nmemb, size));
}

void *realloc(void *ptr, size_t size)
{
	return count(__libc_realloc(ptr, size));
}

void *aligned_alloc(size_t alignment, size_t size)
{
	return count(__libc_memalign(alignment, size));
}

int posix_memalign(void **memptr, size_t alignment, size_t size)
{
	*memptr = aligned_alloc(alignment, size);
	return *memptr ? 0 : ENOMEM;
}
#else
#define CAN_COUNT_ALLOCATIONS false
#endif

void events_start(struct events *events)
{
	if (!CAN_COUNT_ALLOCATIONS)
		die("this build cannot count allocations");
	if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) || raise(SIGSTOP))
		die("cannot count system calls: ptrace: %s", strerror(errno));
	counted = events;
}

void events_resume(struct events *events, pid_t thread, int status)
{
	static unsigned stops;
	long signal = WSTOPSIG(status);

	/* A call stops its thread twice, going in and coming out. */
	if (signal == SYSTEM_CALL_STOP)
		events->system_calls += stops++ % 2;
	else if (signal == SIGSTOP)
		ptrace(PTRACE_SETOPTIONS, thread, NULL,
		       (long) (PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE));
	if (signal == SYSTEM_CALL_STOP || signal == SIGSTOP || signal == SIGTRAP)
		signal = 0;
	ptrace(PTRACE_SYSCALL, thread, NULL, signal);
}

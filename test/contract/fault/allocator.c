/* The linker's --wrap puts these between the plugin's own objects and the C library. */
#include "contract/fault/allocator.h"

#include <malloc.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
void *__real_reallocarray(void *memory, size_t count, size_t size);
ssize_t __real___getdelim(char **line, size_t *room, int delimiter, FILE *file);
void __real_free(void *memory);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *memory, size_t size);
void *__wrap_reallocarray(void *memory, size_t count, size_t size);
ssize_t __wrap___getdelim(char **line, size_t *room, int delimiter, FILE *file);
ssize_t __wrap_getline(char **line, size_t *room, FILE *file);
void __wrap_free(void *memory);

struct allocator tide_test_allocator;

static bool fails(void *caller, size_t size)
{
	struct allocator *allocator = &tide_test_allocator;

	if (atomic_fetch_sub(&allocator->countdown, 1) != 1 && !allocator->exhausted &&
	    (!allocator->limited || (long) size <= allocator->room))
		return false;
	allocator->failed_caller = caller;
	return true;
}

/* `blocks` is 1 for memory that has been allocated, and -1 for memory that is about to be freed. */
static void *counted(void *memory, long blocks)
{
	if (memory) {
		tide_test_allocator.live += blocks;
		tide_test_allocator.room -= blocks * (long) malloc_usable_size(memory);
	}
	return memory;
}

void *__wrap_malloc(size_t size)
{
	if (fails(__builtin_return_address(0), size))
		return NULL;
	/* The test's own copies of the secret must not turn up in the plugin's blocks. */
	return counted(tide_test_allocator.secret ? __real_calloc(1, size) : __real_malloc(size),
		       1);
}

void *__wrap_calloc(size_t count, size_t size)
{
	if (fails(__builtin_return_address(0), count * size))
		return NULL;
	return counted(__real_calloc(count, size), 1);
}

void *__wrap_realloc(void *memory, size_t size)
{
	if (fails(__builtin_return_address(0), size))
		return NULL;
	return counted(__real_realloc(counted(memory, -1), size), 1);
}

void *__wrap_reallocarray(void *memory, size_t count, size_t size)
{
	if (fails(__builtin_return_address(0), count * size))
		return NULL;
	return counted(__real_reallocarray(counted(memory, -1), count, size), 1);
}

/* What an optimised build calls for getline. */
ssize_t __wrap___getdelim(char **line, size_t *room, int delimiter, FILE *file)
{
	ssize_t length;

	counted(*line, -1);
	length = __real___getdelim(line, room, delimiter, file);
	counted(*line, 1);
	return length;
}

ssize_t __wrap_getline(char **line, size_t *room, FILE *file)
{
	return __wrap___getdelim(line, room, '\n', file);
}

void __wrap_free(void *memory)
{
	const char *secret = tide_test_allocator.secret;

	if (memory && secret && memmem(memory, malloc_usable_size(memory), secret, strlen(secret)))
		tide_test_allocator.unwiped++;
	__real_free(counted(memory, -1));
}

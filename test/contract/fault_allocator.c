/* The linker's --wrap puts these between the plugin's own objects and the C library. */
#include "fault_allocator.h"

#include <stdbool.h>
#include <stddef.h>

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
void __real_free(void *memory);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *memory, size_t size);
void __wrap_free(void *memory);

struct allocator tide_test_allocator;

static bool fails(void *caller)
{
	if (atomic_fetch_sub(&tide_test_allocator.countdown, 1) != 1 &&
	    !tide_test_allocator.exhausted)
		return false;
	tide_test_allocator.failed_caller = caller;
	return true;
}

static void *counted(void *memory)
{
	tide_test_allocator.live += memory != NULL;
	return memory;
}

void *__wrap_malloc(size_t size)
{
	return fails(__builtin_return_address(0)) ? NULL : counted(__real_malloc(size));
}

void *__wrap_calloc(size_t count, size_t size)
{
	return fails(__builtin_return_address(0)) ? NULL : counted(__real_calloc(count, size));
}

void *__wrap_realloc(void *memory, size_t size)
{
	if (fails(__builtin_return_address(0)))
		return NULL;
	return memory ? __real_realloc(memory, size) : counted(__real_malloc(size));
}

void __wrap_free(void *memory)
{
	tide_test_allocator.live -= memory != NULL;
	__real_free(memory);
}

/* Small things that every layer uses. */
#ifndef TIDE_UTIL_BASE_H
#define TIDE_UTIL_BASE_H

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#define tide_container(ptr, type, member)                                                          \
	((type *) (void *) ((char *) (ptr) -offsetof(type, member)))
#define tide_count(array) (sizeof(array) / sizeof((array)[0]))
#define tide_likely(x) __builtin_expect(!!(x), 1)
#define tide_unlikely(x) __builtin_expect(!!(x), 0)

/* For the few functions on the path of a small message, and for what they leave aside. */
#define TIDE_INLINE static inline __attribute__((always_inline))
#define TIDE_NOINLINE __attribute__((noinline))
#define TIDE_COLD __attribute__((noinline, cold)) /* a call of it leaves the caller's hot code */

#define TIDE_CACHE_LINE 64U
#define TIDE_KIB ((size_t) 1024)
#define TIDE_MIB (1024 * TIDE_KIB)

/* A time in milliseconds that never comes. */
#define TIDE_NEVER UINT64_MAX

/* Any x86-64 since 2006 takes this instruction, but compilers use it only if told the model. */
TIDE_INLINE void tide_prefetch_to_write(const void *line)
{
#ifdef __x86_64__
	__asm__("prefetchw %0" : : "m"(*(const char *) line));
#else
	__builtin_prefetch(line, 1);
#endif
}

static inline uint64_t tide_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t tide_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* `unit` is a power of two. */
static inline uint64_t tide_round_up(uint64_t value, uint64_t unit)
{
	return (value + unit - 1) & ~(unit - 1);
}

#endif

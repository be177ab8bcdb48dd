/* Checks that work in any process and thread of a test, time, and payloads. */
#ifndef HARNESS_CHECK_H
#define HARNESS_CHECK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB ((size_t) 1 << 10)
#define MIB ((size_t) 1 << 20)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Null without that sanitizer. */
void thread_sanitizer_init(void) __asm__("__tsan_init") __attribute__((weak));
#define THREAD_SANITIZER (thread_sanitizer_init != NULL)

/* Null without any sanitizer that has an allocator of its own. */
size_t sanitizer_heap(void) __asm__("__sanitizer_get_current_allocated_bytes")
	__attribute__((weak));
#define SANITIZER (sanitizer_heap != NULL)

struct site {
	const char *file;
	int line;
};
#define HERE ((struct site){__FILE__, __LINE__})

_Noreturn void fail_at(struct site site, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
_Noreturn void fail_unequal_at(struct site site, const char *text, int64_t got, int64_t wanted);

/* Inline, so that a static analyser knows that the two are equal afterwards. */
static inline void check_equal_at(struct site site, const char *text, int64_t got, int64_t wanted)
{
	if (got != wanted)
		fail_unequal_at(site, text, got, wanted);
}

#define CHECK(condition, ...) ((condition) ? (void) 0 : fail_at(HERE, __VA_ARGS__))
#define CHECK_TRUE(condition) CHECK(condition, "%s is false", #condition)
#define CHECK_EQ(got, wanted) check_equal_at(HERE, #got, (int64_t) (got), (int64_t) (wanted))
#define CHECK_OK(call) check_equal_at(HERE, #call, (int64_t) (call), 0)

/* In a test that loops over cases, names the one that a later failure belongs to. */
void check_case(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Ends the test, and has it reported as skipped. */
_Noreturn void skip_test(const char *reason);

/* Fails the test if a check has failed in a peer or in another thread. */
void check_others(void);

/* From now on a failure is printed, and ends the process. */
void check_without_criterion(void);

uint64_t now_ms(void);
unsigned scaled_time(unsigned time);
size_t scaled_count(size_t count);

/* Sets a variable for the nodes opened from now on, in any process. NULL unsets it. */
void setting(const char *name, const char *value);
void setting_ms(const char *name, unsigned ms); /* scaled */

struct deadline {
	uint64_t start_ms;
	unsigned limit_ms;
};
#define DEADLINE_MS 15000
struct deadline deadline_in(unsigned ms); /* scaled */

/* Gives the processor away: by yielding at first, and by short naps once a wait has grown long. */
void relax(uint64_t since_ms);

/* Relaxes, and fails once the deadline has passed. */
void deadline_check(struct site site, const struct deadline *deadline, const char *what);

/* Waits without calling libfabric; AWAIT in node.h drives progress as well. */
#define SPIN_UNTIL(condition)                                                                      \
	for (struct deadline spin_ = deadline_in(DEADLINE_MS); !(condition);)                      \
	deadline_check(HERE, &spin_, #condition)

/* A payload depends on its seed and on each byte's position, so that misplaced data shows. */
void payload_fill(void *buffer, size_t size, uint64_t seed);
bool payload_matches(const void *buffer, size_t size, uint64_t seed);
bool bytes_are(const void *buffer, size_t size, uint8_t value);

uint64_t random_next(uint64_t *state);
size_t random_below(uint64_t *state, size_t bound);

#endif

#include "contract/harness/check.h"

#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include "contract/harness/process.h"

#define YIELDING_MS 3

/* A nap grows with the wait, or tests that wait side by side would use up the processors. */
#define NAP_MIN_US 50
#define NAP_MAX_US 1000
#define NAP_US_PER_MS 5
#define EXIT_SKIPPED 77

static bool without_criterion;
static _Thread_local char case_name[128];

void check_without_criterion(void)
{
	without_criterion = true;
}

void check_case(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	(void) vsnprintf(case_name, sizeof(case_name), format, arguments);
	va_end(arguments);
}

void skip_test(const char *reason)
{
	(void) fprintf(stderr, "skipped: %s\n", reason);
	if (!without_criterion)
		cr_skip_test("%s", reason);
	_exit(EXIT_SKIPPED);
}

static _Noreturn void fail_test(const char *message)
{
	if (without_criterion)
		(void) fprintf(stderr, "%s\n", message);
	else
		cr_assert_fail("%s", message);
	_exit(EXIT_FAILURE);
}

/* Only the test's main thread may call Criterion; the others leave it a message. */
void fail_at(struct site site, const char *format, ...)
{
	const char *slash = strrchr(site.file, '/');
	char text[FAILURE_MAX / 2], message[FAILURE_MAX];
	va_list arguments;

	va_start(arguments, format);
	(void) vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	(void) snprintf(message, sizeof(message), "%s:%d: %s%s%s%s", slash ? slash + 1 : site.file,
			site.line, case_name, *case_name ? ": " : "",
			process_is_test() ? "" : "in a peer: ", text);

	if (process_is_test() && gettid() == getpid())
		fail_test(failure_posted() ? failure_posted() : message);
	failure_post(message);
	if (process_is_test())
		pthread_exit(NULL);
	_exit(EXIT_FAILURE);
}

void check_others(void)
{
	if (failure_posted())
		fail_at(HERE, "another process or thread failed");
}

void fail_unequal_at(struct site site, const char *text, int64_t got, int64_t wanted)
{
	if (got < -1 && got > -FI_ERRNO_MAX)
		fail_at(site, "%s is %" PRId64 " (%s), not %" PRId64, text, got,
			fi_strerror((int) -got), wanted);
	fail_at(site, "%s is %" PRId64 ", not %" PRId64, text, got, wanted);
}

uint64_t now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t) now.tv_sec * 1000 + (uint64_t) now.tv_nsec / 1000000;
}

static unsigned slowdown = 1;

__attribute__((constructor(101))) static void read_slowdown(void)
{
	const char *text = getenv("TIDE_TEST_SLOWDOWN");
	unsigned long factor = text ? strtoul(text, NULL, 10) : 0;

	if (factor)
		slowdown = (unsigned) factor;
}

unsigned scaled_time(unsigned time)
{
	return time * slowdown;
}

size_t scaled_count(size_t count)
{
	return (count + slowdown - 1) / slowdown;
}

void setting(const char *name, const char *value)
{
	CHECK_OK(value ? setenv(name, value, 1) : unsetenv(name));
}

void setting_ms(const char *name, unsigned ms)
{
	char text[16];

	(void) snprintf(text, sizeof(text), "%u", scaled_time(ms));
	setting(name, text);
}

struct deadline deadline_in(unsigned ms)
{
	return (struct deadline){.start_ms = now_ms(), .limit_ms = scaled_time(ms)};
}

void relax(uint64_t since_ms)
{
	uint64_t waited_ms = now_ms() - since_ms, nap_us = NAP_MIN_US + waited_ms * NAP_US_PER_MS;
	uint64_t longest_us = scaled_time(NAP_MAX_US);

	if (waited_ms < YIELDING_MS)
		sched_yield();
	else
		usleep((useconds_t) (nap_us < longest_us ? nap_us : longest_us));
}

void deadline_check(struct site site, const struct deadline *deadline, const char *what)
{
	check_others();
	if (now_ms() - deadline->start_ms > deadline->limit_ms)
		fail_at(site, "waited %u ms for %s", deadline->limit_ms, what);
	relax(deadline->start_ms);
}

/* SplitMix64. */
uint64_t random_next(uint64_t *state)
{
	uint64_t value = *state += 0x9e3779b97f4a7c15ULL;

	value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9ULL;
	value = (value ^ (value >> 27)) * 0x94d049bb133111ebULL;
	return value ^ (value >> 31);
}

size_t random_below(uint64_t *state, size_t bound)
{
	return (size_t) (random_next(state) % bound);
}

void payload_fill(void *buffer, size_t size, uint64_t seed)
{
	uint8_t *at = buffer;
	uint64_t word;

	for (; size >= sizeof(word); at += sizeof(word), size -= sizeof(word)) {
		word = random_next(&seed);
		memcpy(at, &word, sizeof(word));
	}
	word = random_next(&seed);
	if (size)
		memcpy(at, &word, size);
}

bool payload_matches(const void *buffer, size_t size, uint64_t seed)
{
	const uint8_t *at = buffer;
	uint64_t word;

	for (; size >= sizeof(word); at += sizeof(word), size -= sizeof(word)) {
		memcpy(&word, at, sizeof(word));
		if (word != random_next(&seed))
			return false;
	}
	word = random_next(&seed);
	return !size || !memcmp(at, &word, size);
}

bool bytes_are(const void *buffer, size_t size, uint8_t value)
{
	const uint8_t *bytes = buffer;

	return !size || (bytes[0] == value && !memcmp(bytes, bytes + 1, size - 1));
}

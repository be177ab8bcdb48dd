/* The lock's bias: who gets it, and that it lets no two in. */
#include <criterion/criterion.h>
#include <sched.h>

#include "progress/barrier.h"
#include "progress/lock.h"

TestSuite(lock, .timeout = 120);

#define STREAK 1000

static struct tide_lock lock;
static unsigned long entries; /* guarded by the lock */
static atomic_ulong calls;

static void open_lock(bool callers_serialised)
{
	if (!tide_barrier_enlist())
		cr_skip_test("this system has no membarrier");
	tide_lock_init(&lock, callers_serialised);
}

/* Loses a count if another is inside too. Now and then it invites that. */
static void work_inside(void)
{
	unsigned long before = entries;

	if (atomic_fetch_add_explicit(&calls, 1, memory_order_relaxed) % 257 == 0)
		sched_yield();
	entries = before + 1;
}

/* Returns whether the call got in by the bias. */
static bool call(void)
{
	bool biased = tide_lock_try_biased(&lock);

	if (!biased)
		tide_lock_enter_slowly(&lock);
	work_inside();
	cr_assert_eq(lock.by_mutex, !biased);
	if (biased)
		tide_lock_leave_biased(&lock);
	else
		tide_lock_leave_slowly(&lock);
	return biased;
}

static void *make_streak(void *ends_biased)
{
	for (int i = 0; i < STREAK; i++)
		*(bool *) ends_biased = call();
	return NULL;
}

static bool streak_here(void)
{
	bool ends_biased;

	make_streak(&ends_biased);
	return ends_biased;
}

static bool streak_elsewhere(void)
{
	pthread_t thread;
	bool ends_biased;

	cr_assert_eq(pthread_create(&thread, NULL, make_streak, &ends_biased), 0);
	pthread_join(thread, NULL);
	return ends_biased;
}

Test(lock, serialised_callers_all_have_the_bias)
{
	open_lock(true);
	cr_assert(call());
	cr_assert(streak_elsewhere());
	cr_assert(call());
}

Test(lock, a_streak_earns_the_bias_and_another_thread_ends_it)
{
	open_lock(false);
	cr_assert_not(call());
	cr_assert(streak_here());
	tide_lock_control_enter(&lock);
	tide_lock_control_leave(&lock);
	cr_assert(call());
	cr_assert_not(streak_elsewhere(), "the favourite has not given up its place");
	cr_assert_not(call());
	cr_assert(streak_elsewhere());
	cr_assert_not(call());
}

Test(lock, a_forbidden_bias_never_returns)
{
	open_lock(false);
	cr_assert(streak_here());
	tide_lock_control_enter(&lock);
	tide_lock_forbid_bias(&lock);
	tide_lock_control_leave(&lock);
	cr_assert_not(streak_here());
}

static void *intrude(void *as_caller)
{
	if (as_caller) {
		call();
	} else {
		tide_lock_control_enter(&lock);
		work_inside();
		tide_lock_control_leave(&lock);
	}
	return NULL;
}

Test(lock, nobody_gets_in_beside_the_favourite)
{
	for (int round = 0; round < 20; round++) {
		pthread_t thread;

		open_lock(false);
		cr_assert(streak_here());
		cr_assert(tide_lock_try_biased(&lock));
		cr_assert_eq(pthread_create(&thread, NULL, intrude, round % 2 ? &lock : NULL), 0);
		while (!atomic_load(&lock.obstacles))
			sched_yield();
		for (unsigned long before = entries, i = 0; i < 10; i++) {
			sched_yield();
			cr_assert_eq(entries, before);
		}
		tide_lock_leave_biased(&lock);
		streak_here();
		pthread_join(thread, NULL);
		tide_lock_destroy(&lock);
	}
	cr_assert_eq(entries, calls);
}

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
	if (lock.by_mutex == biased) /* a Criterion assertion takes too long to stand here */
		cr_assert_fail("the lock has the wrong way out");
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
	cr_assert(streak_elsewhere(), "the former favourite is in the way");
	cr_assert_not(call());
}

/* Plays a former favourite that was held up in a try, just after it had read its seat. */
Test(lock, a_late_try_neither_gets_in_nor_hides_the_new_favourite)
{
	uintptr_t seat;

	open_lock(false);
	cr_assert(streak_elsewhere());
	seat = atomic_load(&lock.favourite) % TIDE_LOCK_SEATS;
	cr_assert(streak_here());
	cr_assert(tide_lock_try_biased(&lock));
	atomic_store(&lock.inside.seats[seat], true);
	cr_assert_neq(atomic_load(&lock.obstacles), seat);
	atomic_store(&lock.inside.seats[seat], false);
	cr_assert_not(tide_lock_control_try(&lock, 0));
	tide_lock_leave_biased(&lock);
}

Test(lock, with_every_seat_kept_the_mutex_serves)
{
	open_lock(false);
	for (uintptr_t seat = 0; seat < TIDE_LOCK_SEATS; seat++)
		lock.seated[seat] = (seat + 1) * TIDE_LOCK_SEATS;
	cr_assert_not(streak_here());
}

static void *call_in_streaks(void *unused)
{
	for (int streak = 0; streak < 20; streak++) {
		for (int i = 0; i < STREAK; i++)
			call();
		tide_lock_control_enter(&lock);
		lock.streak_needed = 2; /* so that the bias keeps changing hands */
		work_inside();
		tide_lock_control_leave(&lock);
	}
	return unused;
}

Test(lock, a_bias_that_changes_hands_lets_no_two_in)
{
	pthread_t threads[3];

	open_lock(false);
	for (size_t i = 0; i < tide_count(threads); i++)
		cr_assert_eq(pthread_create(&threads[i], NULL, call_in_streaks, NULL), 0);
	for (size_t i = 0; i < tide_count(threads); i++)
		pthread_join(threads[i], NULL);
	cr_assert_eq(entries, calls);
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
		while (atomic_load(&lock.obstacles) < TIDE_LOCK_CONTROL)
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

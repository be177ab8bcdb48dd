#include "progress/lock.h"

#include <sched.h>

#include "progress/barrier.h"
#include "util/clock.h"

/*
 * The streak that earns the bias. It doubles at each loss, so that threads which take turns soon
 * stop paying for barriers.
 */
#define STREAK_MIN 256U
#define STREAK_MAX (1U << 20)

#define NOBODY 0

void tide_lock_init(struct tide_lock *lock, bool callers_serialised)
{
	bool has_barriers = tide_barrier_enlist();
	bool biased = has_barriers && callers_serialised;

	*lock = (struct tide_lock){
		.favourite = NOBODY,
		.id_mask = biased ? 0 : UINTPTR_MAX,
		.obstacles = biased ? 0 : TIDE_LOCK_UNBIASED,
		.by_mutex = !biased,
		.biased = biased,
		.streak_needed = has_barriers && !biased ? STREAK_MIN : 0,
	};
	pthread_mutex_init(&lock->mutex, NULL);
	pthread_mutex_init(&lock->gate, NULL);
}

void tide_lock_destroy(struct tide_lock *lock)
{
	pthread_mutex_destroy(&lock->gate);
	pthread_mutex_destroy(&lock->mutex);
}

static uintptr_t favourite(const struct tide_lock *lock)
{
	return atomic_load_explicit(&lock->favourite, memory_order_relaxed);
}

/*
 * With the mutex held and an obstacle up, waits until no caller is inside by the bias. Returns
 * false at the deadline.
 */
static bool await_biased_caller(struct tide_lock *lock, uint64_t deadline)
{
	if (!lock->biased)
		return true;
	if (favourite(lock) != tide_thread_id())
		tide_barrier();
	while (atomic_load_explicit(&lock->caller_inside, memory_order_acquire)) {
		if (!tide_timeout_until(deadline))
			return false;
		sched_yield();
	}
	return true;
}

static void grant_bias(struct tide_lock *lock, uintptr_t thread)
{
	lock->biased = true;
	atomic_store_explicit(&lock->favourite, thread, memory_order_relaxed);
	atomic_fetch_and(&lock->obstacles, ~TIDE_LOCK_UNBIASED);
}

static void revoke_bias(struct tide_lock *lock)
{
	atomic_fetch_or(&lock->obstacles, TIDE_LOCK_UNBIASED);
	await_biased_caller(lock, TIDE_NEVER);
	lock->biased = false;
	lock->by_mutex = true;
	lock->streak_needed = (uint32_t) tide_min(2 * lock->streak_needed, STREAK_MAX);
}

/*
 * A former favourite may be in the middle of a try, and about to write `caller_inside`. So it keeps
 * the place until it shows up here.
 */
static void count_call(struct tide_lock *lock, uintptr_t thread)
{
	if (favourite(lock) == thread)
		atomic_store_explicit(&lock->favourite, NOBODY, memory_order_relaxed);
	if (lock->last_caller != thread)
		lock->streak = 0;
	lock->last_caller = thread;
	if (lock->streak < lock->streak_needed)
		lock->streak++;
	else if (lock->streak_needed && favourite(lock) == NOBODY)
		grant_bias(lock, thread);
}

void tide_lock_enter_slowly(struct tide_lock *lock)
{
	uintptr_t thread = tide_thread_id();

	if (atomic_load_explicit(&lock->obstacles, memory_order_relaxed) & ~TIDE_LOCK_UNBIASED) {
		pthread_mutex_lock(&lock->gate);
		pthread_mutex_unlock(&lock->gate);
	}
	pthread_mutex_lock(&lock->mutex);
	if (lock->biased && (thread & lock->id_mask) != favourite(lock))
		revoke_bias(lock);
	if (lock->biased)
		lock->by_mutex = true;
	else
		count_call(lock, thread);
	tide_lock_note_held(lock, true);
}

void tide_lock_leave_slowly(struct tide_lock *lock)
{
	if (lock->biased)
		lock->by_mutex = false;
	tide_lock_note_held(lock, false);
	pthread_mutex_unlock(&lock->mutex);
}

void tide_lock_control_enter(struct tide_lock *lock)
{
	assert(!tide_lock_held(lock));
	pthread_mutex_lock(&lock->gate);
	atomic_fetch_add(&lock->obstacles, 1);
	pthread_mutex_lock(&lock->mutex);
	pthread_mutex_unlock(&lock->gate);
	await_biased_caller(lock, TIDE_NEVER);
	tide_lock_note_held(lock, true);
}

static bool take_mutex_by(struct tide_lock *lock, uint64_t deadline)
{
	while (pthread_mutex_trylock(&lock->mutex)) {
		if (!tide_timeout_until(deadline))
			return false;
		sched_yield();
	}
	return true;
}

bool tide_lock_control_try(struct tide_lock *lock, int timeout_ms)
{
	uint64_t deadline = tide_deadline_after(timeout_ms);

	atomic_fetch_add(&lock->obstacles, 1);
	if (take_mutex_by(lock, deadline)) {
		if (await_biased_caller(lock, deadline)) {
			tide_lock_note_held(lock, true);
			return true;
		}
		pthread_mutex_unlock(&lock->mutex);
	}
	atomic_fetch_sub(&lock->obstacles, 1);
	return false;
}

void tide_lock_control_leave(struct tide_lock *lock)
{
	tide_lock_note_held(lock, false);
	atomic_fetch_sub_explicit(&lock->obstacles, 1, memory_order_release);
	pthread_mutex_unlock(&lock->mutex);
}

void tide_lock_forbid_bias(struct tide_lock *lock)
{
	assert(tide_lock_held(lock) && lock->id_mask);
	if (lock->biased)
		revoke_bias(lock);
	lock->streak_needed = 0;
}

#include "progress/lock.h"

#include <sched.h>

#include "progress/barrier.h"
#include "util/clock.h"

void tide_lock_init(struct tide_lock *lock, bool callers_serialised)
{
	atomic_init(&lock->caller_inside, false);
	atomic_init(&lock->control_waiters, 0);
	lock->biased = callers_serialised && tide_barrier_enlist(TIDE_BARRIER_PROCESS);
	lock->by_mutex = !lock->biased;
	atomic_init(&lock->holder, 0);
	pthread_mutex_init(&lock->mutex, NULL);
	pthread_mutex_init(&lock->gate, NULL);
}

void tide_lock_destroy(struct tide_lock *lock)
{
	pthread_mutex_destroy(&lock->gate);
	pthread_mutex_destroy(&lock->mutex);
}

TIDE_NOINLINE void tide_lock_yield_to_control(struct tide_lock *lock)
{
	pthread_mutex_lock(&lock->gate);
	pthread_mutex_unlock(&lock->gate);
}

static void announce_control(struct tide_lock *lock)
{
	atomic_fetch_add(&lock->control_waiters, 1);
	if (lock->biased)
		tide_barrier(TIDE_BARRIER_PROCESS);
}

static bool caller_inside(struct tide_lock *lock)
{
	return atomic_load_explicit(&lock->caller_inside, memory_order_acquire);
}

void tide_lock_control_enter(struct tide_lock *lock)
{
	assert(!tide_lock_held(lock));
	pthread_mutex_lock(&lock->gate);
	announce_control(lock);
	pthread_mutex_lock(&lock->mutex);
	pthread_mutex_unlock(&lock->gate);
	while (caller_inside(lock))
		sched_yield();
	tide_lock_note_held(lock, true);
}

bool tide_lock_control_try(struct tide_lock *lock, int timeout_ms)
{
	uint64_t deadline = tide_deadline_after(timeout_ms);

	announce_control(lock);
	while (caller_inside(lock) || pthread_mutex_trylock(&lock->mutex)) {
		if (!tide_timeout_until(deadline)) {
			atomic_fetch_sub(&lock->control_waiters, 1);
			return false;
		}
		sched_yield();
	}
	tide_lock_note_held(lock, true);
	return true;
}

void tide_lock_control_leave(struct tide_lock *lock)
{
	tide_lock_note_held(lock, false);
	atomic_fetch_sub_explicit(&lock->control_waiters, 1, memory_order_release);
	pthread_mutex_unlock(&lock->mutex);
}

/*
 * The one lock of a domain.
 *
 * *Callers* are data-path calls. Where the application serialises them (FI_THREAD_DOMAIN) the lock
 * is biased: a caller takes it with a store and a load. An atomic instruction would wait for the
 * last message's cache line to be won, and so halve the message rate.
 *
 * *Guests* are the service thread and control calls, which may come at any time. They pay for the
 * bias with a barrier on the other threads, and go before callers, so that none starves.
 */
#ifndef TIDE_PROGRESS_LOCK_H
#define TIDE_PROGRESS_LOCK_H

#include <pthread.h>
#include <stdatomic.h>

#include "util/base.h"

struct tide_lock {
	atomic_bool caller_inside; /* on the biased path */
	bool biased;
	bool mutex_held; /* how the present holder got in */
	atomic_uint control_waiters;
	pthread_mutex_t mutex;
	pthread_mutex_t gate; /* held by a guest that waits for the mutex */
};

void tide_lock_init(struct tide_lock *lock, bool callers_serialised);
void tide_lock_destroy(struct tide_lock *lock);
void tide_lock_enter_slowly(struct tide_lock *lock);
void tide_lock_control_enter(struct tide_lock *lock);
void tide_lock_control_leave(struct tide_lock *lock);

/* For a guest that must not wait long, even if the holder never leaves. */
bool tide_lock_control_try(struct tide_lock *lock, int timeout_ms);

/* The biased path alone. If it is open, either way to leave will do. */
TIDE_INLINE bool tide_lock_try_biased(struct tide_lock *lock)
{
	if (tide_unlikely(!lock->biased))
		return false;
	atomic_store_explicit(&lock->caller_inside, true, memory_order_relaxed);
	/* Orders that store before this load, with the guest's tide_barrier. */
	atomic_signal_fence(memory_order_seq_cst);
	if (tide_likely(!atomic_load_explicit(&lock->control_waiters, memory_order_acquire)))
		return true;
	atomic_store_explicit(&lock->caller_inside, false, memory_order_release);
	return false;
}

TIDE_INLINE void tide_lock_leave_biased(struct tide_lock *lock)
{
	atomic_store_explicit(&lock->caller_inside, false, memory_order_release);
}

TIDE_INLINE void tide_lock_enter(struct tide_lock *lock)
{
	if (!tide_lock_try_biased(lock))
		tide_lock_enter_slowly(lock);
}

TIDE_INLINE void tide_lock_leave(struct tide_lock *lock)
{
	if (tide_likely(!lock->mutex_held)) {
		tide_lock_leave_biased(lock);
		return;
	}
	lock->mutex_held = false;
	pthread_mutex_unlock(&lock->mutex);
}

#endif

/*
 * A worker's lock. It has two ways in.
 *
 * *Callers* are data-path calls. Where the application serialises them (FI_THREAD_DOMAIN) the lock
 * is biased: a caller takes it with a store and a load. An atomic instruction would wait for the
 * last message's cache line to be won, and so halve the message rate.
 *
 * The *control* way is for the service thread and control calls, which may come at any time. They
 * pay for the bias with a barrier on the other threads, and go before callers, so none starves.
 */
#ifndef TIDE_PROGRESS_LOCK_H
#define TIDE_PROGRESS_LOCK_H

#include <pthread.h>
#include <stdatomic.h>

#include "util/base.h"

struct tide_lock {
	atomic_bool caller_inside; /* a caller holds the lock by the biased path */
	bool biased;
	bool by_mutex; /* how the present caller got in; always true without the bias */
	atomic_uint control_waiters;
	pthread_mutex_t mutex;
	pthread_mutex_t gate;	   /* held by a control call that waits for the mutex */
	_Atomic(pthread_t) holder; /* kept only for assertions; 0 while the lock is free */
};

void tide_lock_init(struct tide_lock *lock, bool callers_serialised);
void tide_lock_destroy(struct tide_lock *lock);
void tide_lock_yield_to_control(struct tide_lock *lock);
void tide_lock_control_enter(struct tide_lock *lock);
void tide_lock_control_leave(struct tide_lock *lock);

/* For a control call that must not wait long, even if the holder never leaves. */
bool tide_lock_control_try(struct tide_lock *lock, int timeout_ms);

/* For assertions only, since a build without them does not note the holder. */
static inline bool tide_lock_held(const struct tide_lock *lock)
{
	return pthread_equal(atomic_load_explicit(&lock->holder, memory_order_relaxed),
			     pthread_self());
}

TIDE_INLINE void tide_lock_note_held(struct tide_lock *lock, bool held)
{
#ifdef NDEBUG
	(void) lock;
	(void) held;
#else
	assert(tide_lock_held(lock) != held);
	atomic_store_explicit(&lock->holder, held ? pthread_self() : 0, memory_order_relaxed);
#endif
}

/* Takes the lock as a caller, if the bias allows that. */
TIDE_INLINE bool tide_lock_try_biased(struct tide_lock *lock)
{
	if (tide_unlikely(!lock->biased))
		return false;
	atomic_store_explicit(&lock->caller_inside, true, memory_order_relaxed);
	/* Orders that store before this load, with the control side's tide_barrier. */
	atomic_signal_fence(memory_order_seq_cst);
	if (tide_likely(!atomic_load_explicit(&lock->control_waiters, memory_order_acquire))) {
		tide_lock_note_held(lock, true);
		return true;
	}
	atomic_store_explicit(&lock->caller_inside, false, memory_order_release);
	return false;
}

TIDE_INLINE void tide_lock_leave_biased(struct tide_lock *lock)
{
	tide_lock_note_held(lock, false);
	atomic_store_explicit(&lock->caller_inside, false, memory_order_release);
}

/* Takes the lock as a caller, by its mutex. */
TIDE_INLINE void tide_lock_enter_slowly(struct tide_lock *lock)
{
	if (tide_unlikely(atomic_load_explicit(&lock->control_waiters, memory_order_relaxed)))
		tide_lock_yield_to_control(lock);
	pthread_mutex_lock(&lock->mutex);
	tide_lock_note_held(lock, true);
	if (tide_unlikely(lock->biased))
		lock->by_mutex = true;
}

TIDE_INLINE void tide_lock_leave_slowly(struct tide_lock *lock)
{
	if (tide_unlikely(lock->biased))
		lock->by_mutex = false;
	tide_lock_note_held(lock, false);
	pthread_mutex_unlock(&lock->mutex);
}

#endif

/*
 * A worker's lock. It has two ways in.
 *
 * *Callers* are data-path calls. While the lock is *biased*, a caller takes it with a store and a
 * load. An atomic instruction would wait for the last message's cache line to be won, and so halve
 * the message rate. Where the application serialises its calls (FI_THREAD_DOMAIN), the bias is for
 * every thread and for good. Elsewhere a thread earns it by a long streak of calls, and loses it at
 * the first call of another.
 *
 * The *control* way is for the service thread and control calls, which may come at any time. They
 * pay for the bias with a barrier on the other threads, and go before callers, so none starves.
 */
#ifndef TIDE_PROGRESS_LOCK_H
#define TIDE_PROGRESS_LOCK_H

#include <pthread.h>
#include <stdatomic.h>

#include "util/base.h"

/*
 * A thread that has lost the bias may be in the middle of a try, and about to set and clear its
 * flag. So each favourite has a *seat*, with a flag of its own, and keeps it until it next calls.
 */
#define TIDE_LOCK_SEATS 8U

/* In `obstacles`, above the favourite's seat: one for each control call, and the lack of a bias. */
#define TIDE_LOCK_CONTROL TIDE_LOCK_SEATS
#define TIDE_LOCK_UNBIASED (1U << 31)

struct tide_lock {
	_Atomic uintptr_t favourite; /* its id, masked, plus its seat */
	uintptr_t id_mask;	     /* 0 where callers are serialised */
	union {
		atomic_bool seats[TIDE_LOCK_SEATS];
		_Atomic uint64_t any; /* not 0 while a caller holds the lock by the bias */
	} inside;
	atomic_uint obstacles; /* a seat's holder may use the bias only while this is its number */
	bool by_mutex;	       /* how the present caller got in; always true without the bias */

	/* The mutex guards these five. */
	bool biased;
	uintptr_t last_caller;
	uint32_t streak;
	uint32_t streak_needed; /* 0 if the bias cannot be earned */
	uintptr_t seated[TIDE_LOCK_SEATS];

	pthread_mutex_t mutex;
	pthread_mutex_t gate;	   /* held by a control call that waits for the mutex */
	_Atomic(pthread_t) holder; /* kept only for assertions; 0 while the lock is free */
};

void tide_lock_init(struct tide_lock *lock, bool callers_serialised);
void tide_lock_destroy(struct tide_lock *lock);

/* Take and release the lock as a caller, by its mutex. */
void tide_lock_enter_slowly(struct tide_lock *lock);
void tide_lock_leave_slowly(struct tide_lock *lock);

void tide_lock_control_enter(struct tide_lock *lock);
void tide_lock_control_leave(struct tide_lock *lock);

/* For a control call that must not wait long, even if the holder never leaves. */
bool tide_lock_control_try(struct tide_lock *lock, int timeout_ms);

/* From now on every caller takes the mutex. The lock is held by a control call. */
void tide_lock_forbid_bias(struct tide_lock *lock);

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

/*
 * A multiple of TIDE_LOCK_SEATS, and never 0. pthread_self would do, but a call makes the fast
 * paths save their registers.
 */
TIDE_INLINE uintptr_t tide_thread_id(void)
{
#if defined(__x86_64__)
	uintptr_t id;

	__asm__("mov %%fs:0, %0" : "=r"(id));
	return id;
#elif defined(__aarch64__)
	return (uintptr_t) __builtin_thread_pointer();
#else
	return (uintptr_t) pthread_self();
#endif
}

/*
 * These two are a relaxed load and a relaxed store. They are spelt out for x86-64, where gcc spends
 * a further instruction on each.
 */
TIDE_INLINE uintptr_t tide_lock_seat_of(const struct tide_lock *lock, uintptr_t id)
{
#ifdef __x86_64__
	__asm__ volatile("xorq %1, %0" : "+r"(id) : "m"(lock->favourite) : "cc");
	return id;
#else
	return id ^ atomic_load_explicit(&lock->favourite, memory_order_relaxed);
#endif
}

TIDE_INLINE void tide_lock_raise_flag(struct tide_lock *lock, uintptr_t seat)
{
#ifdef __x86_64__
	__asm__ volatile("movb $1, %0" : "=m"(lock->inside.seats[seat]));
#else
	atomic_store_explicit(&lock->inside.seats[seat], true, memory_order_relaxed);
#endif
}

/* Takes the lock as a caller, if the bias allows that. */
TIDE_INLINE bool tide_lock_try_biased(struct tide_lock *lock)
{
	uintptr_t seat = tide_lock_seat_of(lock, tide_thread_id() & lock->id_mask);

	if (tide_unlikely(seat >= TIDE_LOCK_SEATS))
		return false;
	tide_lock_raise_flag(lock, seat);
	/* Orders that store before this load, with the other side's tide_barrier. */
	atomic_signal_fence(memory_order_seq_cst);
	if (tide_likely(atomic_load_explicit(&lock->obstacles, memory_order_acquire) == seat)) {
		tide_lock_note_held(lock, true);
		return true;
	}
	atomic_store_explicit(&lock->inside.seats[seat], false, memory_order_release);
	return false;
}

TIDE_INLINE void tide_lock_leave_biased(struct tide_lock *lock)
{
	tide_lock_note_held(lock, false);
	/* This spares a load of the seat. Any other flag is that of a try which will fail. */
	atomic_store_explicit(&lock->inside.any, 0, memory_order_release);
}

#endif

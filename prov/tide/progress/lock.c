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
#define SEAT_MASK (TIDE_LOCK_SEATS - 1)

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
	return atomic_load_explicit(&lock->favourite, memory_order_relaxed) &
	       ~(uintptr_t) SEAT_MASK;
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
	while (atomic_load_explicit(&lock->inside.any, memory_order_acquire)) {
		if (!tide_timeout_until(deadline))
			return false;
		sched_yield();
	}
	return true;
}

static void grant_bias(struct tide_lock *lock, uintptr_t thread)
{
	unsigned seat = 0;

	assert(!(thread & SEAT_MASK));
	while (seat < TIDE_LOCK_SEATS && lock->seated[seat] != NOBODY)
		seat++;
	if (seat == TIDE_LOCK_SEATS)
		return;
	lock->biased = true;
	lock->seated[seat] = thread;
	atomic_store_explicit(&lock->favourite, thread | seat, memory_order_relaxed);
	atomic_fetch_xor(&lock->obstacles, TIDE_LOCK_UNBIASED | seat);
}

static void revoke_bias(struct tide_lock *lock)
{
	atomic_fetch_or(&lock->obstacles, TIDE_LOCK_UNBIASED);
	await_biased_caller(lock, TIDE_NEVER);
	atomic_store_explicit(&lock->favourite, NOBODY, memory_order_relaxed);
	atomic_fetch_and(&lock->obstacles, ~SEAT_MASK);
	lock->biased = false;
	lock->by_mutex = true;
	lock->streak_needed = (uint32_t) tide_min(2 * lock->streak_needed, STREAK_MAX);
}

static void give_up_seat(struct tide_lock *lock, uintptr_t thread)
{
	for (unsigned seat = 0; seat < TIDE_LOCK_SEATS; seat++) {
		if (lock->seated[seat] == thread)
			lock->seated[seat] = NOBODY;
	}
}

static void count_call(struct tide_lock *lock, uintptr_t thread)
{
	if (lock->last_caller != thread) {
		lock->streak = 0;
		give_up_seat(lock, thread);
	}
	lock->last_caller = thread;
	if (lock->streak < lock->streak_needed)
		lock->streak++;
	else if (lock->streak_needed)
		grant_bias(lock, thread);
}

void tide_lock_enter_slowly(struct tide_lock *lock)
{
	uintptr_t thread = tide_thread_id();

	if (atomic_load_explicit(&lock->obstacles, memory_order_relaxed) &
	    ~(TIDE_LOCK_UNBIASED | SEAT_MASK)) {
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
	atomic_fetch_add(&lock->obstacles, TIDE_LOCK_CONTROL);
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

	atomic_fetch_add(&lock->obstacles, TIDE_LOCK_CONTROL);
	if (take_mutex_by(lock, deadline)) {
		if (await_biased_caller(lock, deadline)) {
			tide_lock_note_held(lock, true);
			return true;
		}
		pthread_mutex_unlock(&lock->mutex);
	}
	atomic_fetch_sub(&lock->obstacles, TIDE_LOCK_CONTROL);
	return false;
}

void tide_lock_control_leave(struct tide_lock *lock)
{
	tide_lock_note_held(lock, false);
	atomic_fetch_sub_explicit(&lock->obstacles, TIDE_LOCK_CONTROL, memory_order_release);
	pthread_mutex_unlock(&lock->mutex);
}

void tide_lock_forbid_bias(struct tide_lock *lock)
{
	assert(tide_lock_held(lock) && lock->id_mask);
	if (lock->biased)
		revoke_bias(lock);
	lock->streak_needed = 0;
}

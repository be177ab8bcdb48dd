/*
 * A worker's doorbell, shared with all its local peers. A peer whose ring is not being polled sets
 * its bit here, so that any number of idle peers cost one load.
 */
#ifndef TIDE_TRANSPORT_SHM_BELL_H
#define TIDE_TRANSPORT_SHM_BELL_H

#include <stdatomic.h>

#include "util/base.h"

#define TIDE_BELL_WORDS 16U
#define TIDE_BELL_BITS (64 * TIDE_BELL_WORDS) /* further peers share bits */

struct tide_bell {
	_Atomic uint64_t rung_words;
	_Atomic uint64_t asleep; /* the number of its present sleep; 0 once it has been woken */
	_Atomic uint64_t words[TIDE_BELL_WORDS];
};
_Static_assert(sizeof(struct tide_bell) == 144, "the shared layout is fixed");

/* Returns the sleep that the worker has to be woken from, or 0. */
static inline uint64_t tide_bell_ring(struct tide_bell *bell, uint32_t bit)
{
	atomic_fetch_or(&bell->words[bit / 64], 1ULL << bit % 64);
	atomic_fetch_or(&bell->rung_words, 1ULL << bit / 64);
	return atomic_load(&bell->asleep);
}

/*
 * Spares other peers the system call. Only once the wake-up is on its way: a peer that is stopped,
 * or whose link has just been closed, must not leave the worker asleep for all the others.
 */
static inline void tide_bell_note_woken(struct tide_bell *bell, uint64_t sleep)
{
	atomic_compare_exchange_strong(&bell->asleep, &sleep, 0);
}

#endif

/*
 * Copies long payloads into a ring, through the caches or past them, whichever is quicker for now.
 *
 * Cores that share a cache pass lines on faster than memory does. Between cores that share none,
 * each line has to be won back from the reader first, and stores that go straight to memory can be
 * faster. Processes move, and a virtual machine cannot see its host's layout, so the copier times
 * itself. A way shows its cost only when the last lap of the ring has gone the same way, so each
 * is kept for a *spell* of more than a lap.
 */
#ifndef TIDE_TRANSPORT_SHM_COPIER_H
#define TIDE_TRANSPORT_SHM_COPIER_H

#include "transport/shm/ring.h"

/* Anything shorter is not worth timing. */
#define TIDE_COPIER_MIN (6 * TIDE_KIB)

#define TIDE_COPIER_SPELL (2 * TIDE_RING_BULK)

/* One spell in this many tries the slower way again. */
#define TIDE_COPIER_SPELLS_PER_TRIAL 128U

/* All zeros is a new one. */
struct tide_copier {
	/* In ticks for each KiB: through the caches, and past them. 0 means unknown. */
	uint32_t costs[2];
	uint32_t copied; /* bytes, in this spell */
	uint32_t spells;
	bool bypasses; /* in this spell */
};

/* A copy of `size` bytes has taken that long. */
void tide_copier_learn(struct tide_copier *copier, uint32_t size, uint64_t ticks);

/* Either way, a store with release order may follow. */
void tide_copier_copy(struct tide_copier *copier, void *to, const void *from, size_t size);

#endif

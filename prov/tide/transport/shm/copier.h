/*
 * Copies long payloads into a ring, through the caches or past them, whichever is quicker for now.
 *
 * Cores that share a cache pass lines on faster than memory does. Between cores that share none,
 * each line has to be won back from the reader first, and stores that go straight to memory are up
 * to three times as fast. Processes move, and a virtual machine cannot see its host's layout, so
 * the copier times itself.
 */
#ifndef TIDE_TRANSPORT_SHM_COPIER_H
#define TIDE_TRANSPORT_SHM_COPIER_H

#include "util/base.h"

/* Anything shorter is not worth timing. */
#define TIDE_COPIER_MIN (6 * TIDE_KIB)

/* All zeros is a new one. */
struct tide_copier {
	/* In ticks for each KiB: through the caches, and past them. 0 means unknown. */
	uint32_t costs[2];
	uint32_t copies;
};

/* Whether the next copy goes past the caches. Now and then it tries the slower way again. */
bool tide_copier_choose(struct tide_copier *copier);
void tide_copier_learn(struct tide_copier *copier, bool bypassed, uint64_t cost);

/* Either way, a store with release order may follow. */
void tide_copier_copy(struct tide_copier *copier, void *to, const void *from, size_t size);

#endif

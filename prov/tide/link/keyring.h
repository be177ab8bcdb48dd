/*
 * The authorization keys of an address vector (FI_AV_AUTH_KEY). Keys are numbered from 1, so that 0
 * means none. A peer's address includes its key's number, so one endpoint under two keys is two
 * peers, each with its own link.
 */
#ifndef TIDE_LINK_KEYRING_H
#define TIDE_LINK_KEYRING_H

#include "link/handshake.h"

#define TIDE_KEYRING_MAX 64

/* Key 1's handle. No entry has so high an index, and fi_av_lookup_auth_key takes either kind. */
#define TIDE_KEY_HANDLE_FIRST (1ULL << 31)

/* The keys that an AV had at one moment. None of them changes while it is in somebody's keyring. */
struct tide_keyring {
	/* The AV's keys, starting with number 1. NULL if it takes no keys. */
	const struct tide_key *keys;
	uint64_t members;
};

static inline uint64_t tide_keyring_bit(unsigned number)
{
	assert(number && number <= TIDE_KEYRING_MAX);
	return 1ULL << (number - 1);
}

/* NULL unless the ring has a key of that number. */
static inline const struct tide_key *tide_keyring_find(const struct tide_keyring *ring,
						       unsigned number)
{
	return number && ring->members & tide_keyring_bit(number) ? &ring->keys[number - 1] : NULL;
}

/* The number of the ring's key that the application calls `handle`, or 0. */
static inline uint8_t tide_keyring_number(const struct tide_keyring *ring, uint64_t handle)
{
	uint64_t slot = handle - TIDE_KEY_HANDLE_FIRST;

	return slot < TIDE_KEYRING_MAX && ring->members >> slot & 1 ? (uint8_t) (slot + 1) : 0;
}

#endif

/*
 * The table of transports. The layers above ask it what a transport can do, and never name one.
 * A new transport defines a struct tide_transport_ops in its own folder, and adds a row here.
 */
#ifndef TIDE_TRANSPORT_TABLE_H
#define TIDE_TRANSPORT_TABLE_H

#include <rdma/fi_ext_tide.h>

#include "util/base.h"

struct tide_attachment;
struct tide_channel;
struct tide_iface;
struct tide_offer;
struct tide_path_half;
struct tide_path_waiter;
struct tide_region;

/*
 * The rows. The handshake carries these numbers, so a new row goes just before the test's.
 * A *set* of transports has the bit 1 << number for each.
 */
enum tide_transport {
	TIDE_SHM,
	TIDE_VERBS,
	TIDE_TCP,
	TIDE_TEST_TRANSPORT, /* its row is empty except in a test build */
	TIDE_TRANSPORTS,
	TIDE_NO_TRANSPORT = TIDE_TRANSPORTS
};

enum tide_transport_ability {
	/* It reaches only this host, and its handshake runs on a Unix socket instead of TCP. */
	TIDE_IS_LOCAL = 1 << 0,

	/* FI_OPT_SHARED_MEMORY_PERMITTED governs it. */
	TIDE_SHARES_MEMORY = 1 << 1,

	/* Its channel is a stream, so an epoch can resume over any transport that has this. */
	TIDE_REPLAYS = 1 << 2,

	/*
	 * It needs only the handshake's TCP socket, and its half of a path is empty. So it can take
	 * over from another transport at any point of the handshake.
	 */
	TIDE_IS_FALLBACK = 1 << 3,

	/* It can encrypt a path, with the handshake's cipher. */
	TIDE_ENCRYPTS = 1 << 4,

	/* It registers memory with a device, and so has a use for FI_MR_ALLOCATED. */
	TIDE_PINS_MEMORY = 1 << 5
};

/* path.h says when each operation on a path is called. Errors are negative errno values. */
struct tide_transport_ops {
	const char *name;	/* in FI_TIDE_TRANSPORTS and in the log */
	enum fi_tide_path path; /* what fi_tide_peer_query reports */
	unsigned abilities;

	/* Optional. Says why this process cannot use the transport, or returns NULL if it can. */
	const char *(*why_unusable)(void);

	/* Optional. Runs when a worker closes, after its last channel. */
	void (*destroy_iface)(struct tide_iface *iface);

	/* Optional, and called only if the transport has state. Ends a region's grants and pins. */
	void (*forget_region)(struct tide_iface *iface, const struct tide_region *region);

	/*
	 * Allocates all that the path will need, as *state, and describes our half for the peer.
	 * The descriptors in `ours` remain the transport's.
	 */
	int (*offer)(const struct tide_offer *offer, void **state, struct tide_path_half *ours);

	/*
	 * Optional. Takes in the peer's half, whose descriptors remain the caller's. On the
	 * dialler's side it may give -EINPROGRESS, and must then call the waiter in time.
	 */
	int (*join)(void *state, const struct tide_path_half *theirs,
		    struct tide_path_waiter *waiter);

	/*
	 * Takes over the state, the socket and any cipher, even if it fails, and allocates nothing.
	 * *channel is the stream to resume, or NULL. The caller closes whatever is left there.
	 */
	int (*attach)(void *state, const struct tide_attachment *attachment,
		      struct tide_channel **channel);

	/* Frees a state that will not be attached. */
	void (*abandon)(void *state);
};

/* Returns NULL for an empty row. */
const struct tide_transport_ops *tide_transport_ops(enum tide_transport transport);

/* Returns "none" for TIDE_NO_TRANSPORT. */
const char *tide_transport_name(enum tide_transport transport);

/* Returns the names in the order of the rows, and then NULL. */
const char *const *tide_transport_names(void);

/* The set of the transports that have the ability. */
unsigned tide_transports_with(enum tide_transport_ability ability);

/* Those of the set that put no plain text on a network. */
static inline unsigned tide_transports_private(unsigned set)
{
	return set & (tide_transports_with(TIDE_IS_LOCAL) | tide_transports_with(TIDE_ENCRYPTS));
}

/* Those of the set that this process can use. */
unsigned tide_transports_usable(unsigned set);

static inline bool tide_transport_has(enum tide_transport transport,
				      enum tide_transport_ability ability)
{
	return tide_transports_with(ability) & 1U << transport;
}

/* The lowest number in a set that is not empty, but a fallback only if there is no other. */
enum tide_transport tide_transports_best(unsigned set);

#endif

/*
 * A remote endpoint that is in use. Queues and links hang off this object and never off an index,
 * so the next owner of an index inherits nothing. A peer with no entry is an *unknown peer*. Each
 * worker has its own object for a remote endpoint, which its lock guards.
 */
#ifndef TIDE_PROTO_CORE_PEER_H
#define TIDE_PROTO_CORE_PEER_H

#include "proto/core/srx.h"

/* One of a peer's addresses. The view's `peer_addrs` finds the peer by any of them. */
struct tide_peer_addr {
	struct tide_addr addr;
	struct tide_peer *peer;
	struct tide_hash_node node;
};

struct tide_peer {
	struct tide_av_id av_id;
	struct tide_list conns;
	struct tide_list peer_queues;
	/* From its AV entry, its connections and its unexpected messages. */
	size_t references;
	struct tide_av *av; /* NULL for a connected endpoint's peer */
	/* Its address in the AV, or else the one that it announced first. */
	struct tide_peer_addr name;
	struct tide_peer_addr *others; /* all that it last announced, perhaps with its name */
	size_t other_count;
	size_t links;		   /* its connections that have an epoch, or have offered one */
	struct tide_peer *primary; /* held; NULL unless this is a twin: see twin.h */
	struct tide_list twins;	   /* its twins that are in the AV */
	struct tide_list of_primary;
};

/* One peer's posted receives and unexpected messages in one receive context. */
struct tide_peer_queues {
	struct tide_source sources[2]; /* untagged and tagged */
	struct tide_srx *srx;
	struct tide_peer *peer;
	struct tide_list of_peer;
	struct tide_list of_srx;
	struct tide_list claimed;
	struct tide_list prov_msgs; /* its messages that peer providers carry */
	size_t stale;		    /* how many of its messages are from an epoch that was reset */
};

/* An unknown peer with one reference. NULL for lack of memory. */
struct tide_peer *tide_peer_create(struct tide_av *av, const struct tide_addr *addr);
void tide_peer_release(struct tide_peer *peer);

static inline struct tide_peer *tide_peer_hold(struct tide_peer *peer)
{
	peer->references++;
	return peer;
}

static inline bool tide_peer_in_av(const struct tide_peer *peer)
{
	return peer->av_id.av;
}

/* The peer whose queues hold this one's messages, and the receives that are directed at it. */
static inline struct tide_peer *tide_peer_primary(struct tide_peer *peer)
{
	return peer->primary ? peer->primary : peer;
}

/* Makes it a twin of `primary`, or of none. */
void tide_peer_set_primary(struct tide_peer *peer, struct tide_peer *primary);

/* The entry's peer, made if need be. NULL for lack of memory. */
struct tide_peer *tide_peer_of_entry(struct tide_av *av, struct tide_av_entry *entry);

/* The peer outside the address vector that has one of these addresses, or NULL. */
struct tide_peer *tide_peer_find_unknown(struct tide_av *av, const struct tide_addr *addresses,
					 size_t count);

/* The unknown or linked peer that has announced the address, or NULL. */
struct tide_peer *tide_peer_find_announced(struct tide_av *av, const struct tide_addr *addr);

/* Notes the addresses that it has announced. False for lack of memory; the old ones then stay. */
bool tide_peer_learn(struct tide_peer *peer, const struct tide_addr *addresses, size_t count);

/* Each gets the addresses that the other has announced, which needs no memory. */
void tide_peer_swap_addresses(struct tide_peer *a, struct tide_peer *b);

/*
 * Called for a new AV entry. An unknown peer with that address becomes the entry's peer. If a
 * linked peer in the AV has announced the address, the entry becomes its twin.
 */
void tide_peer_bind_entry(struct tide_av *av, struct tide_av_entry *entry);

/*
 * Called when the peer's AV entry is removed. It becomes an unknown peer, and loses one reference.
 */
void tide_peer_unbind_entry(struct tide_peer *peer);

TIDE_INLINE struct tide_peer_queues *tide_peer_queues_find(struct tide_peer *peer,
							   const struct tide_srx *srx)
{
	tide_list_each(struct tide_peer_queues, queues, &peer->peer_queues, of_peer) {
		if (tide_likely(queues->srx == srx))
			return queues;
	}
	return NULL;
}

static inline bool tide_peer_queues_have_posted(const struct tide_peer_queues *queues)
{
	return !tide_list_empty(&queues->sources[0].posted) ||
	       !tide_list_empty(&queues->sources[1].posted);
}

/* The peer's queues in that SRX, made if need be. NULL for lack of memory. */
struct tide_peer_queues *tide_peer_queues_get(struct tide_peer *peer, struct tide_srx *srx);

/* Frees a peer's queues, which must be empty. */
void tide_peer_queues_destroy(struct tide_peer_queues *queues);

#endif

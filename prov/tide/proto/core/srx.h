/*
 * A receive context: posted receives and waiting messages. An ordinary endpoint has one of its own,
 * and fi_srx_context makes one that several endpoints feed.
 */
#ifndef TIDE_PROTO_CORE_SRX_H
#define TIDE_PROTO_CORE_SRX_H

#include "proto/core/peer.h"

/* Where what arrives at one endpoint, or one context of a scalable one, is matched and reported. */
struct tide_receiver {
	struct tide_srx *srx;
	struct tide_cq *cq;
	struct tide_counter *counter;
	uint64_t completion;  /* FI_COMPLETION, unless each receive has to ask for it */
	bool names_strangers; /* FI_SOURCE_ERR */
	struct tide_counter *remote_reads;
	struct tide_counter *remote_writes;
	struct tide_port *port;
	struct tide_list of_srx;
};

struct tide_srx {
	struct tide_engine *engine;
	struct tide_table *table;
	bool directed; /* FI_DIRECTED_RECV */
	bool warned;
	size_t min_multi_recv;
	fi_addr_t last_source;
	struct tide_origin *last_origin; /* its origin, or NULL: spares a chain of five loads */
	struct tide_matcher matchers[2]; /* untagged and tagged */
	uint64_t pooled;		 /* bytes of waiting messages whose credit has gone back */
	struct tide_list held;		 /* those that the pool had no room for, oldest first */
	size_t over_bound;		 /* how many of those have outlived their links */
	struct tide_hash claims;
	struct tide_list origins;
	struct tide_list receivers; /* oldest first */
	struct tide_receiver own;   /* what is bound to a shared context itself */
	struct tide_list member;
};

/* How many entries of each kind a purge took. */
struct tide_purged {
	uint64_t posted;
	uint64_t waiting;
	uint64_t matched;
	uint64_t deferred; /* of the matched, those that another provider has yet to let go of */
};

void tide_srx_init(struct tide_srx *srx, struct tide_engine *engine, bool directed);

/* Drops what is left, without completions. No endpoint feeds it any more. */
void tide_srx_destroy(struct tide_srx *srx);

/* Gives -FI_EINVAL if its open endpoints use another table. */
int tide_srx_use_table(struct tide_srx *srx, struct tide_table *table);
void tide_srx_drop_table(struct tide_srx *srx);

void tide_srx_add_receiver(struct tide_srx *srx, struct tide_receiver *receiver);

/* Drops the waiting messages that came through it. Its endpoint has no connections left. */
void tide_srx_remove_receiver(struct tide_receiver *receiver);

/* Where receives complete that no message has matched. */
struct tide_receiver *tide_srx_reporter(struct tide_srx *srx);

/* Ends every posted receive; an `error` of 0 does so without completions. */
void tide_srx_end_posted(struct tide_srx *srx, int error);

/* Returns whether a posted receive had that context. */
bool tide_srx_cancel(struct tide_srx *srx, const void *context);

/* Returns how many receives were directed at the peer. */
uint64_t tide_origin_end_posted(struct tide_origin *origin, int error);

/* Cancels the receives directed at the peer, and drops its waiting and claimed messages. */
void tide_origin_purge(struct tide_origin *origin, struct tide_purged *purged);

/* The queue that a receiver's completions go to, if any. */
static inline struct tide_cq *tide_receiver_cq(const struct tide_receiver *receiver)
{
	return receiver->cq ? receiver->cq : receiver->srx->own.cq;
}

/* FI_COMPLETION, unless that queue was bound with FI_SELECTIVE_COMPLETION. */
static inline uint64_t tide_receiver_completion(const struct tide_receiver *receiver)
{
	return receiver->cq ? receiver->completion : receiver->srx->own.completion;
}

#endif

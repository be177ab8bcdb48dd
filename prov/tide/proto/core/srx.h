/*
 * An *SRX* is any receive queue, shared or not: posted receives and unexpected messages. An
 * ordinary endpoint has one of its own, and fi_srx_context makes one that several endpoints feed.
 * Each feeds it through a struct tide_rx_ctx, which says where its completions go.
 */
#ifndef TIDE_PROTO_CORE_SRX_H
#define TIDE_PROTO_CORE_SRX_H

#include "match/match.h"
#include "proto/core/av.h"

/* Where what arrives at one endpoint, or one context of a scalable one, is matched and reported. */
struct tide_rx_ctx {
	struct tide_srx *srx;
	struct tide_cq *cq;
	struct tide_cntr *counter;
	uint64_t completion; /* FI_COMPLETION, unless each receive has to ask for it */
	bool source_err;     /* FI_SOURCE_ERR */
	struct tide_cntr *remote_reads;
	struct tide_cntr *remote_writes;
	struct tide_ep *ep;
	struct tide_list of_srx;
};

/* Its worker's lock guards an SRX, shared or not. Every endpoint that feeds it has that worker. */
struct tide_srx {
	struct tide_worker *worker;
	struct tide_av *av;
	uint64_t caps; /* the receive capabilities that were asked for */
	bool warned;
	size_t min_multi_recv;
	fi_addr_t last_source;
	struct tide_peer_queues *last_queues; /* cached for `last_source`, or NULL */
	/* Set while directed receives watch their peers, and called for each: see cm/watch.h. */
	int (*watch)(struct tide_peer_queues *queues);
	struct tide_matcher matchers[2]; /* untagged and tagged */
	uint64_t pooled;       /* bytes of unexpected messages whose credit has gone back */
	struct tide_list held; /* unexpected messages that still hold their credit, oldest first */
	size_t over_bound;     /* how many of those have outlived their links */
	struct tide_hash claims;
	struct tide_list peer_queues;
	struct tide_list rx_ctxs; /* oldest first */
	struct tide_rx_ctx own;	  /* what is bound to a shared context itself */
	struct tide_list member;
};

/* How many entries of each kind a purge took. */
struct tide_purged {
	uint64_t posted;
	uint64_t unexp;
	uint64_t matched;  /* receives that were being filled, and claimed messages */
	uint64_t deferred; /* of the matched, those that a peer provider is still filling */
};

void tide_srx_init(struct tide_srx *srx, struct tide_worker *worker, uint64_t caps);

/* Whether a receive of that kind heeds the source that it names. */
static inline bool tide_srx_directs(const struct tide_srx *srx, bool tagged)
{
	return srx->caps & (FI_DIRECTED_RECV | (tagged ? TIDE_FI_TAGGED_DIRECTED_RECV : 0));
}

void tide_srx_add_rx_ctx(struct tide_srx *srx, struct tide_rx_ctx *rx_ctx);

/* No unexpected message may still refer to the context: see tide_unexp_remove_rx_ctx. */
void tide_srx_remove_rx_ctx(struct tide_rx_ctx *rx_ctx);

/* The context that reports a receive which ends without a message, as when it is cancelled. */
struct tide_rx_ctx *tide_srx_reporter(struct tide_srx *srx);

/* The CQ that the context's completions go to, if any. */
static inline struct tide_cq *tide_rx_ctx_cq(const struct tide_rx_ctx *rx_ctx)
{
	return rx_ctx->cq ? rx_ctx->cq : rx_ctx->srx->own.cq;
}

/* FI_COMPLETION, unless that queue was bound with FI_SELECTIVE_COMPLETION. */
static inline uint64_t tide_rx_ctx_completion(const struct tide_rx_ctx *rx_ctx)
{
	return rx_ctx->cq ? rx_ctx->completion : rx_ctx->srx->own.completion;
}

#endif

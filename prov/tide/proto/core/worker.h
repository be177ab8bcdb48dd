/*
 * What the endpoints that share a CQ, a counter or a shared context have in common. The lock of
 * `progress` guards the worker and everything in proto/ that hangs off it. api/worker.h says which
 * objects get which worker.
 */
#ifndef TIDE_PROTO_CORE_WORKER_H
#define TIDE_PROTO_CORE_WORKER_H

#include "transport/iface.h"
#include "util/hash.h"

/* Unexpected messages and copied payloads come in sizes from 64 bytes up, each twice the last. */
#define TIDE_SIZE_CLASSES 11

/*
 * The size of a *block*, which holds a receive, an inbound transfer, a control frame or a
 * completion that has overflowed: see reserve.h.
 */
#define TIDE_BLOCK_SIZE 248

/* What closing endpoints have yet to deliver. Backlogs compare by requests, then by bytes. */
struct tide_backlog {
	size_t requests;
	size_t bytes;
};

/* A close's wait for its peers, which starts again whenever the backlog has shrunk. */
struct tide_linger {
	uint64_t sampled_at;
	uint64_t deadline; /* 0 until it has started */
	struct tide_backlog least;
};

struct tide_worker {
	struct tide_progress progress;
	struct tide_pool recvs;
	struct tide_pool ops;
	struct tide_pool blocks;
	struct tide_pool reserve;
	struct tide_pool by_size[TIDE_SIZE_CLASSES];
	void *headroom; /* NULL while memory is short, and in a dormant worker */
	struct tide_timer memory_check;
	struct tide_timer cancel_check;
	struct tide_linger exit_linger;
	size_t live_epochs;
	size_t blocks_per_epoch; /* for the notice of its end, once any endpoint asks for notices */
	uint64_t uses;		 /* counts the uses of its links, which puts them in order */
	uint32_t last_id;
	struct tide_hash ops_by_id;
	struct tide_hash unexp_by_id; /* unexpected messages whose senders await a CTS or a FIN */
	struct tide_hash xfers_by_id;
	/* Each is empty until fi_cancel fills it, and is then kept up until it is empty again. */
	struct tide_hash ops_by_context;
	struct tide_hash xfers_by_context;
	struct tide_mr_table *mrs; /* the domain's */
	struct tide_list avs;	   /* its views of the domain's address vectors */
	struct tide_list eps;
	struct tide_list cqs;
	struct tide_list srxs;
	struct tide_list exposed; /* connections that may be holding on to a region */
	struct tide_iface iface;
	struct tide_settings settings; /* a copy of the domain's, which never change */

	/* The domain's lock guards these, which are for api/worker.h. */
	size_t users;
	struct tide_worker *joined; /* the leader that it first followed, which it keeps alive */
	bool polled;		    /* in a leader: the group has a CQ or a counter */
	struct tide_list of_domain;
};

/* For assertions only: whether this thread holds the worker's lock. */
static inline bool tide_worker_held(struct tide_worker *worker)
{
	return tide_progress_held(&worker->progress);
}

static inline struct tide_worker *tide_worker_leader(struct tide_worker *worker)
{
	return tide_container(tide_progress_leader(&worker->progress), struct tide_worker,
			      progress);
}

/* The pool whose objects hold a struct tide_unexp and a payload of up to 64 KiB. */
static inline struct tide_pool *tide_worker_pool_for(struct tide_worker *worker, size_t payload)
{
	return &worker->by_size[payload <= 64 ? 0 : 58 - __builtin_clzll(payload - 1)];
}

#endif

/*
 * Which of a domain's objects share a worker.
 *
 * Each CQ, counter, shared context and endpoint starts with a dormant worker of its own, which is
 * only a lock. Binding two objects joins their workers into a group, with one lock. An endpoint
 * that is enabled moves to the worker of its SRX, or else to its group's leader, which is opened if
 * need be. So a group has one open worker, unless it came from two that were open already; those
 * keep their pools, transports and peers, and each pass polls both.
 *
 * All of a domain is one group where a second lock could not be used or would strand something:
 * under FI_THREAD_DOMAIN, and once a region has a counter or an endpoint has nothing to poll.
 *
 * Every function here needs the domain's lock, and no worker's unless it says so.
 */
#ifndef TIDE_API_WORKER_H
#define TIDE_API_WORKER_H

#include "proto/core/worker.h"

struct tide_domain;

/* A worker for a new object, which becomes one of its users. NULL for lack of memory. */
struct tide_worker *tide_worker_get(struct tide_domain *domain);

/*
 * Add and drop a user; a worker's lock may be held. tide_workers_reap frees workers that have none.
 */
struct tide_worker *tide_worker_hold(struct tide_worker *worker);
void tide_worker_put(struct tide_domain *domain, struct tide_worker *worker);

void tide_workers_reap(struct tide_domain *domain);

/* Makes a leader ready for traffic, with its lock held. Opening twice is harmless. */
int tide_worker_open(struct tide_domain *domain, struct tide_worker *leader);

/* Puts the two in one group. If neither has been opened, the group of `bound` leads. */
void tide_workers_join(struct tide_domain *domain, struct tide_worker *worker,
		       struct tide_worker *bound);

/* Puts all the domain's workers, present and future, in the group of this one. */
void tide_workers_join_all(struct tide_domain *domain, struct tide_worker *worker);

/* Take and release the lock of every open worker, to change what they all read. */
void tide_workers_lock(struct tide_domain *domain);
void tide_workers_unlock(struct tide_domain *domain);

/* Sends what such a change has queued. The caller still holds all those locks. */
void tide_workers_flush(struct tide_domain *domain);

/* Takes one worker's lock for a control call. The domain's lock is not needed. */
static inline void tide_worker_lock(struct tide_worker *worker)
{
	tide_progress_control_enter(&worker->progress);
}

static inline void tide_worker_unlock(struct tide_worker *worker)
{
	tide_progress_control_leave(&worker->progress);
}

#endif

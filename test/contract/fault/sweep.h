/*
 * Runs a scenario again and again, failing its first allocation, then its second, and so on. The
 * harness's nodes take any error for a failure, so the scenario has its own, more patient, parts.
 */
#ifndef FAULT_SWEEP_H
#define FAULT_SWEEP_H

#include "contract/fault/paths.h"
#include "contract/link/fixture.h"

/* One side's objects. Both sides are in this process. */
struct side {
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_eq *eq;
	struct fid_cq *cq;
	struct fid_cntr *counter;
	struct fid_mr *mr;
	struct fid_pep *listener;
	struct fid_ep *srx, *ep, *rx;
	union name name;
	struct fi_info *request;
	unsigned ups, downs;
};

/* An operation, with its buffer. */
struct task {
	struct fid_ep *ep; /* where it is posted */
	uint8_t *buffer;
	size_t size;
	uint64_t seed; /* if not 0, the payload that it must hold when it succeeds */
	bool done;
	int err;
};

extern struct side sides[2];

/* The scenario opens its objects in `sides`. Afterwards they are closed, and nothing may be left.
 */
void sweep(struct config config, void (*scenario)(struct fi_info *info));

/* Loads the copy of the plugin, and makes the `nth` allocation from now fail. */
void fail_allocation(long nth);
bool allocation_failed(void);

/* Loads that copy, and gives its counts. */
struct path_counts *path_counts(void);

/* Calls the failure off, and returns the argument that makes fail_allocation bring it back. */
long postpone_failure(void);

/* After fail_allocation, makes every allocation in this process fail, or none. */
void exhaust_memory(bool exhausted);

/* Until exhaust_memory is called, the plugin gets no more memory than it frees. */
void limit_memory(void);

/* A call that meets the failure must say so and change nothing, so that it works the next time. */
#define PERSIST(call) for (unsigned tries_ = 0; must_repeat(HERE, #call, (call), tries_); tries_++)
bool must_repeat(struct site site, const char *call, ssize_t result, unsigned tries);

/* A task that is sent starts with that payload; one that is filled must end with it. */
struct task *task_out(struct fid_ep *ep, size_t size, uint64_t seed);
struct task *task_in(struct fid_ep *ep, size_t size, uint64_t seed);

/* Reads both sides' queues. An error or the end of a link fails the test, unless it is allowed. */
void read_queues(void);
#define SWEEP_AWAIT(condition) SPIN_UNTIL((condition) || (read_queues(), (condition)))

/* While the scenario ends links on purpose, resets and cancellations are expected. */
void allow_endings(bool allowed);

/* Until a connection is made, the failure may end its request, as in M4. */
void allow_refusal(bool allowed);
bool was_refused(void);

void tasks_finish(void);

/* From now on, counts the blocks that the provider frees with that text still in them. */
void watch_for_secret(const char *secret);
long blocks_freed_unwiped(void);

#endif

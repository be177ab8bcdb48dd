/* Completion queues and counters. A queue grows instead of filling up, and if it cannot, it
 * overflows into a list. */
#ifndef TIDE_PROTO_CORE_CQ_H
#define TIDE_PROTO_CORE_CQ_H

#include "compat/ofi.h"
#include "progress/sleep.h"
#include "proto/core/worker.h"
#include "util/address.h"

/* Names an AV entry. The generation makes it stale once that peer has been removed. */
struct tide_av_id {
	struct tide_av_table *av; /* NULL: nobody */
	uint32_t index;
	uint32_t generation;
};

struct tide_completion {
	struct fi_cq_tagged_entry entry; /* each other CQ format is a prefix of this one */
	struct tide_av_id source;
};

/* In a completion's flags: the next slot holds its struct tide_failure. */
#define TIDE_CQ_FAILED (1ULL << 63)

/* A flag that is ORed into the FI_E* code that says why no link came up (rule L5). */
#define TIDE_UNREACHABLE (1 << 16)

struct tide_failure {
	int error; /* the cause, which becomes prov_errno */
	size_t overflow;
	struct tide_addr source; /* for FI_EADDRNOTAVAIL */
	fi_addr_t key_id; /* with it: what the application calls the source's authorization key */
};

union tide_cq_slot {
	struct tide_completion completion;
	struct tide_failure failure;
};

/*
 * A completion queue. Its worker's lock guards it, and every worker that writes to it shares that
 * lock.
 */
struct tide_cq {
	union tide_cq_slot *slots;
	size_t mask;
	size_t head;
	size_t tail;
	struct tide_waitable waitable;
	struct tide_list overflow; /* completions that found the slots full, oldest first */
	bool overrun; /* a peer provider's completion was lost; the reader has yet to be told */
	struct tide_worker *worker;
	size_t users;
	struct tide_list member;
};

/* A counter. The lock of its waitable's engine guards it. */
struct tide_cntr {
	uint64_t value;
	uint64_t errors;
	bool counts_bytes; /* FI_CNTR_EVENTS_BYTES */
	struct tide_waitable waitable;
	size_t users;
};

static inline struct tide_worker *tide_cntr_worker(const struct tide_cntr *counter)
{
	return tide_container(counter->waitable.progress, struct tide_worker, progress);
}

int tide_cq_open(struct tide_cq *cq, struct tide_worker *worker, bool with_fd);
void tide_cq_close(struct tide_cq *cq);

/*
 * After a read: moves overflowed completions into the slots, or rewinds and shrinks an empty queue.
 */
void tide_cq_settle(struct tide_cq *cq);

/* Adds any completion. `failure` is NULL for a success. The writer's reserve pays for overflow. */
void tide_cq_write(struct tide_worker *writer, struct tide_cq *cq,
		   const struct tide_completion *completion, const struct tide_failure *failure);

/* The `err` of an error entry with that cause. Open MPI knows only a few codes as a lost rank. */
static inline int tide_cq_error_for(int cause)
{
	if (cause == (TIDE_UNREACHABLE | TIDE_FI_EFIREWALLADDR))
		return TIDE_FI_EFIREWALLADDR;
	if (cause & TIDE_UNREACHABLE)
		return FI_EHOSTUNREACH;
	return cause == FI_ETIMEDOUT ? FI_ECONNRESET : cause;
}

void tide_cq_forget_av(struct tide_cq *cq, const struct tide_av_table *av);

static inline bool tide_cq_empty(const struct tide_cq *cq)
{
	return cq->head == cq->tail;
}

static inline union tide_cq_slot *tide_cq_slot(const struct tide_cq *cq, size_t position)
{
	return &cq->slots[position & cq->mask];
}

/* Whether there are two free slots, as a failure needs. */
static inline bool tide_cq_has_room(const struct tide_cq *cq)
{
	return cq->tail - cq->head < cq->mask;
}

/* How many of its entries come before the slots wrap. */
static inline size_t tide_cq_contiguous(const struct tide_cq *cq)
{
	return tide_min(cq->tail - cq->head, cq->mask + 1 - (cq->head & cq->mask));
}

/* Whether that many more fit side by side, from `slots[tail]` on. An emptied queue starts at 0. */
static inline bool tide_cq_has_batch_room(const struct tide_cq *cq, size_t count)
{
	return cq->tail + count < cq->mask;
}

/* The reader has taken that many slots. */
TIDE_INLINE void tide_cq_consume(struct tide_cq *cq, size_t slots)
{
	assert(slots <= cq->tail - cq->head);
	cq->head += slots;
	if (tide_cq_empty(cq) || tide_unlikely(!tide_list_empty(&cq->overflow)))
		tide_cq_settle(cq);
}

/* Returns the next slot. The caller has checked for room, and has woken any sleepers. */
static inline struct tide_completion *tide_cq_append(struct tide_cq *cq)
{
	assert(tide_worker_held(cq->worker) && cq->tail - cq->head <= cq->mask);
	return &tide_cq_slot(cq, cq->tail++)->completion;
}

TIDE_INLINE void tide_cq_add(struct tide_worker *writer, struct tide_cq *cq,
			     struct tide_completion completion)
{
	if (tide_likely(tide_cq_has_room(cq))) {
		tide_waitable_wake(&cq->waitable);
		*tide_cq_append(cq) = completion;
	} else {
		struct tide_completion copy = completion; /* so the other branch needs no stack */

		tide_cq_write(writer, cq, &copy, NULL);
	}
}

/* Counts a transfer of `size` bytes that has succeeded. `counter` may be NULL. */
TIDE_INLINE void tide_cntr_note(struct tide_cntr *counter, uint64_t size)
{
	if (tide_likely(!counter))
		return;
	assert(tide_progress_held(counter->waitable.progress));
	counter->value += counter->counts_bytes ? size : 1;
	tide_waitable_wake(&counter->waitable);
}

/* A failure counts as one, whatever its size. `counter` may be NULL. */
static inline void tide_cntr_note_error(struct tide_cntr *counter)
{
	if (!counter)
		return;
	counter->errors++;
	tide_waitable_wake(&counter->waitable);
}

#endif

/* Completion queues and counters. A queue grows instead of filling up. */
#ifndef TIDE_PROTO_CQ_H
#define TIDE_PROTO_CQ_H

#include "proto/engine.h"
#include "util/address.h"
#include "util/compat.h"
#include "util/sleep.h"

/* Names a table's entry for as long as the same peer has it. */
struct tide_ticket {
	struct tide_table *table; /* NULL: nobody */
	uint32_t index;
	uint32_t generation;
};

struct tide_completion {
	struct fi_cq_tagged_entry entry; /* the other formats are its beginnings */
	struct tide_ticket source;
};

/* In a completion's flags: the next slot holds its struct tide_failure. */
#define TIDE_CQ_FAILED (1ULL << 63)

struct tide_failure {
	int error;
	size_t overflow;
	struct tide_addr sender; /* for FI_EADDRNOTAVAIL */
};

union tide_cq_slot {
	struct tide_completion completion;
	struct tide_failure failure;
};

struct tide_cq {
	union tide_cq_slot *slots;
	size_t mask;
	size_t head;
	size_t tail;
	struct tide_waitable waitable;
	bool overrun; /* a completion was lost for lack of memory, and the reader is yet to hear */
	size_t users;
	struct tide_list member;
};

struct tide_counter {
	uint64_t value;
	uint64_t errors;
	struct tide_waitable waitable;
	size_t users;
};

int tide_cq_open(struct tide_cq *cq, struct tide_engine *engine, bool with_fd);
void tide_cq_close(struct tide_cq *cq);
bool tide_cq_grow(struct tide_cq *cq);

/* For when the reader has emptied the queue. */
void tide_cq_shrink(struct tide_cq *cq);

void tide_cq_add_failure(struct tide_cq *cq, const struct tide_completion *completion,
			 const struct tide_failure *failure);
void tide_cq_forget_table(struct tide_cq *cq, const struct tide_table *table);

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
static inline size_t tide_cq_side_by_side(const struct tide_cq *cq)
{
	return tide_min(cq->tail - cq->head, cq->mask + 1 - (cq->head & cq->mask));
}

/* Whether that many more fit side by side, from `slots[tail]` on. An emptied queue starts at 0. */
static inline bool tide_cq_has_run(const struct tide_cq *cq, size_t count)
{
	return cq->tail + count < cq->mask;
}

TIDE_INLINE bool tide_cq_make_room(struct tide_cq *cq)
{
	tide_waitable_wake(&cq->waitable);
	return tide_likely(tide_cq_has_room(cq)) || tide_cq_grow(cq);
}

/* There is room, and nobody is left asleep. */
static inline struct tide_completion *tide_cq_append(struct tide_cq *cq)
{
	return &tide_cq_slot(cq, cq->tail++)->completion;
}

TIDE_INLINE void tide_cq_add(struct tide_cq *cq, struct tide_completion completion)
{
	if (tide_cq_make_room(cq))
		*tide_cq_append(cq) = completion;
}

/* `counter` may be NULL. */
TIDE_INLINE void tide_counter_note(struct tide_counter *counter, bool failed)
{
	if (tide_likely(!counter))
		return;
	if (failed)
		counter->errors++;
	else
		counter->value++;
	tide_waitable_wake(&counter->waitable);
}

#endif

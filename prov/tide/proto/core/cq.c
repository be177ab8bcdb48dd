#include "proto/core/cq.h"

#include "proto/core/reserve.h"

#define FIRST_SLOTS 1024
#define KEPT_SLOTS 16384

struct overflow {
	struct tide_list member;
	struct tide_completion completion;
	struct tide_failure failure;
};
_Static_assert(sizeof(struct overflow) <= TIDE_BLOCK_SIZE, "a block holds a completion");

int tide_cq_open(struct tide_cq *cq, struct tide_worker *worker, bool with_fd)
{
	int ret;

	*cq = (struct tide_cq){.mask = FIRST_SLOTS - 1, .worker = worker};
	tide_list_init(&cq->overflow);
	cq->slots = malloc(FIRST_SLOTS * sizeof(*cq->slots));
	if (!cq->slots)
		return -FI_ENOMEM;
	ret = tide_waitable_open(&cq->waitable, &worker->progress, with_fd);
	if (ret)
		free(cq->slots);
	else
		tide_list_append(&worker->cqs, &cq->member);
	return ret;
}

static void free_overflow(struct tide_cq *cq, struct overflow *overflow)
{
	struct tide_worker *leader = tide_worker_leader(cq->worker);

	tide_list_unlink(&overflow->member);
	tide_reserve_recycle(leader, &leader->blocks, overflow);
}

void tide_cq_close(struct tide_cq *cq)
{
	tide_list_each(struct overflow, overflow, &cq->overflow, member)
		free_overflow(cq, overflow);
	tide_list_unlink(&cq->member);
	tide_waitable_close(&cq->waitable);
	free(cq->slots);
}

static bool resize(struct tide_cq *cq, size_t count)
{
	union tide_cq_slot *slots = malloc(count * sizeof(*slots));

	if (!slots)
		return false;
	for (size_t position = cq->head; position != cq->tail; position++)
		slots[position - cq->head] = *tide_cq_slot(cq, position);
	free(cq->slots);
	cq->slots = slots;
	cq->mask = count - 1;
	cq->tail -= cq->head;
	cq->head = 0;
	return true;
}

static void append(struct tide_cq *cq, const struct tide_completion *completion,
		   const struct tide_failure *failure)
{
	*tide_cq_append(cq) = *completion;
	if (completion->entry.flags & TIDE_CQ_FAILED)
		tide_cq_slot(cq, cq->tail++)->failure = *failure;
}

static TIDE_NOINLINE void take_overflow(struct tide_cq *cq)
{
	tide_list_each(struct overflow, overflow, &cq->overflow, member) {
		if (!tide_cq_has_room(cq))
			break;
		append(cq, &overflow->completion, &overflow->failure);
		free_overflow(cq, overflow);
	}
}

void tide_cq_settle(struct tide_cq *cq)
{
	if (tide_unlikely(!tide_list_empty(&cq->overflow))) {
		take_overflow(cq);
		return;
	}
	cq->head = cq->tail = 0; /* the same few slots stay in the cache */
	if (tide_unlikely(cq->mask >= KEPT_SLOTS))
		resize(cq, FIRST_SLOTS);
}

void tide_cq_write(struct tide_worker *writer, struct tide_cq *cq,
		   const struct tide_completion *completion, const struct tide_failure *failure)
{
	struct overflow entry = {.completion = *completion}, *kept;

	assert(tide_worker_leader(writer) == tide_worker_leader(cq->worker));
	if (failure) {
		entry.completion.entry.flags |= TIDE_CQ_FAILED;
		entry.failure = *failure;
	}
	tide_waitable_wake(&cq->waitable);
	if (tide_cq_has_room(cq) ||
	    (tide_list_empty(&cq->overflow) && resize(cq, 2 * (cq->mask + 1)))) {
		append(cq, &entry.completion, &entry.failure);
		return;
	}
	kept = tide_reserve_take(writer);
	*kept = entry;
	tide_list_append(&cq->overflow, &kept->member);
}

void tide_cq_forget_av(struct tide_cq *cq, const struct tide_av_table *av)
{
	for (size_t position = cq->head; position != cq->tail; position++) {
		struct tide_completion *completion = &tide_cq_slot(cq, position)->completion;

		if (completion->source.av == av)
			completion->source.av = NULL;
		if (completion->entry.flags & TIDE_CQ_FAILED)
			position++;
	}
	tide_list_each(struct overflow, overflow, &cq->overflow, member) {
		if (overflow->completion.source.av == av)
			overflow->completion.source.av = NULL;
	}
}

#include "proto/cq.h"

#include "util/log.h"

#define FIRST_SLOTS 1024
#define KEPT_SLOTS 16384

int tide_cq_open(struct tide_cq *cq, struct tide_engine *engine, bool with_fd)
{
	int ret;

	*cq = (struct tide_cq){.mask = FIRST_SLOTS - 1};
	cq->slots = tide_alloc(FIRST_SLOTS * sizeof(*cq->slots));
	if (!cq->slots)
		return -FI_ENOMEM;
	ret = tide_waitable_open(&cq->waitable, &engine->worker, with_fd);
	if (ret)
		tide_free(cq->slots);
	else
		tide_list_append(&engine->cqs, &cq->member);
	return ret;
}

void tide_cq_close(struct tide_cq *cq)
{
	tide_list_unlink(&cq->member);
	tide_waitable_close(&cq->waitable);
	tide_free(cq->slots);
}

static bool resize(struct tide_cq *cq, size_t count)
{
	union tide_cq_slot *slots = tide_alloc(count * sizeof(*slots));

	if (!slots)
		return false;
	for (size_t position = cq->head; position != cq->tail; position++)
		slots[position - cq->head] = *tide_cq_slot(cq, position);
	tide_free(cq->slots);
	cq->slots = slots;
	cq->mask = count - 1;
	cq->tail -= cq->head;
	cq->head = 0;
	return true;
}

bool tide_cq_grow(struct tide_cq *cq)
{
	if (resize(cq, 2 * (cq->mask + 1)))
		return true;
	if (!cq->overrun)
		tide_warn(CQ, "out of memory: a completion is lost\n");
	cq->overrun = true;
	return false;
}

void tide_cq_shrink(struct tide_cq *cq)
{
	cq->head = cq->tail = 0; /* the same few slots stay in the cache */
	if (tide_unlikely(cq->mask >= KEPT_SLOTS))
		resize(cq, FIRST_SLOTS);
}

void tide_cq_add_failure(struct tide_cq *cq, const struct tide_completion *completion,
			 const struct tide_failure *failure)
{
	union tide_cq_slot *slot;

	if (!tide_cq_make_room(cq))
		return;
	slot = tide_cq_slot(cq, cq->tail++);
	slot->completion = *completion;
	slot->completion.entry.flags |= TIDE_CQ_FAILED;
	tide_cq_slot(cq, cq->tail++)->failure = *failure;
}

void tide_cq_forget_table(struct tide_cq *cq, const struct tide_table *table)
{
	for (size_t position = cq->head; position != cq->tail; position++) {
		struct tide_completion *completion = &tide_cq_slot(cq, position)->completion;

		if (completion->source.table == table)
			completion->source.table = NULL;
		if (completion->entry.flags & TIDE_CQ_FAILED)
			position++;
	}
}

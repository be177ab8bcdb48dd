#include "proto/core/reserve.h"

#include <assert.h>

#include "util/log.h"

/* An object is freed only after its FIN and its completion have been given their blocks. */
#define BLOCKS_IN_HAND 4

/* The most that one request needs at once, with what it is owed from then on. */
#define BLOCKS_PER_REQUEST 4

#define BLOCKS_PER_NOTICE 3
#define BLOCKS_FOR_RECEIVES 64
#define SURPLUS_MAX 2048

/* Enough for the full credit windows of several links. */
#define HEADROOM (4 * TIDE_MIB)

/*
 * The blocks that admitted work may still need. Each object below provides one itself, when it is
 * freed. Beyond that, a request of ours may need an ABORT; an inbound transfer, a FIN; and an
 * unexpected message, both a struct tide_xfer and a CTS.
 */
static size_t owed(const struct tide_worker *worker)
{
	return BLOCKS_IN_HAND + worker->ops_by_id.count + worker->xfers_by_id.count +
	       2 * worker->unexp_by_id.count + worker->blocks_per_epoch * worker->live_epochs;
}

static size_t full(const struct tide_worker *worker)
{
	return owed(worker) + BLOCKS_PER_REQUEST + BLOCKS_FOR_RECEIVES;
}

static TIDE_NOINLINE bool top_up(struct tide_worker *worker, size_t wanted)
{
	struct tide_pool *reserve = &worker->reserve;

	while (reserve->spare_count < wanted && worker->blocks.spare)
		tide_pool_push(reserve, tide_pool_pop(&worker->blocks));
	return reserve->spare_count >= wanted || tide_pool_fill(reserve, wanted);
}

bool tide_reserve_admits_unexpected(struct tide_worker *worker)
{
	size_t wanted = full(worker);

	assert(tide_worker_held(worker));
	return tide_likely(worker->reserve.spare_count >= wanted) || top_up(worker, wanted);
}

bool tide_reserve_admits_request(struct tide_worker *worker)
{
	return tide_reserve_admits_unexpected(worker) ||
	       worker->reserve.spare_count >= owed(worker) + BLOCKS_PER_REQUEST;
}

void *tide_reserve_take(struct tide_worker *worker)
{
	void *block = tide_pool_get(&worker->blocks);

	if (tide_likely(block))
		return block;
	assert(worker->reserve.spare);
	return tide_pool_pop(&worker->reserve);
}

void *tide_reserve_take_spare(struct tide_worker *worker)
{
	return worker->reserve.spare_count > owed(worker) + BLOCKS_PER_REQUEST
		       ? tide_pool_pop(&worker->reserve)
		       : NULL;
}

void *tide_reserve_alloc(struct tide_worker *worker, size_t size)
{
	void *memory = malloc(size);

	assert(size <= TIDE_BLOCK_SIZE);
	return memory ? memory : tide_reserve_take_spare(worker);
}

void tide_reserve_expect_notices(struct tide_worker *worker)
{
	worker->blocks_per_epoch = BLOCKS_PER_NOTICE;
	tide_reserve_admits_unexpected(worker);
}

static TIDE_NOINLINE void shed_surplus(struct tide_worker *worker, struct tide_pool *pool,
				       void *object)
{
	tide_pool_put(pool, object);
	while (worker->reserve.spare_count > full(worker) + SURPLUS_MAX)
		free(tide_pool_pop(&worker->reserve));
}

void tide_reserve_recycle(struct tide_worker *worker, struct tide_pool *pool, void *object)
{
	struct tide_pool *reserve = &worker->reserve;
	size_t wanted = full(worker);

	assert(tide_worker_held(worker) && pool->size >= TIDE_BLOCK_SIZE);
	/* Being one request short is usual, and the next admission makes it up with real blocks. */
	if (tide_unlikely(reserve->spare_count + BLOCKS_PER_REQUEST < wanted))
		tide_pool_push(reserve, object);
	else if (tide_unlikely(reserve->spare_count > wanted + SURPLUS_MAX))
		shed_surplus(worker, pool, object);
	else
		tide_pool_put(pool, object);
}

bool tide_reserve_free_headroom(struct tide_worker *worker)
{
	if (!worker->headroom)
		return false;
	free(worker->headroom);
	worker->headroom = NULL;
	tide_alert("out of memory: senders will wait until receives are posted");
	return true;
}

/*
 * The headroom is taken back only if as much again is free, or the next message would use it up
 * again.
 */
bool tide_reserve_regain_headroom(struct tide_worker *worker)
{
	void *volatile beside = malloc(HEADROOM);

	if (beside && !worker->headroom)
		worker->headroom = malloc(HEADROOM);
	free(beside);
	return worker->headroom;
}

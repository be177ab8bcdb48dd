#include "proto/core/reserve.h"

#include <assert.h>

#include "util/log.h"

/* An object is freed only after its reply and its completion have been given their blocks. */
#define BLOCKS_IN_HAND 4

/* The most that one request needs at once, with what it is owed from then on. */
#define BLOCKS_PER_REQUEST 4

#define BLOCKS_PER_NOTICE 3
#define BLOCKS_FOR_RECEIVES 64
#define SURPLUS_MAX 2048

/* Enough for the full credit windows of several links. */
#define HEADROOM (4 * TIDE_MIB)

/*
 * Each of these objects pays for one block itself, when it is freed. Beyond that, a request of ours
 * may need an ABORT; a transfer that is coming in, a DONE; and an unexpected message, both the
 * state of such a transfer and a PULL.
 */
static size_t owed(const struct tide_engine *engine)
{
	return BLOCKS_IN_HAND + engine->ops_by_id.count + engine->inflows_by_id.count +
	       2 * engine->messages_by_id.count + engine->blocks_per_epoch * engine->live_epochs;
}

static size_t full(const struct tide_engine *engine)
{
	return owed(engine) + BLOCKS_PER_REQUEST + BLOCKS_FOR_RECEIVES;
}

bool tide_reserve_admits_unexpected(struct tide_engine *engine)
{
	struct tide_pool *reserve = &engine->reserve;
	size_t wanted = full(engine);

	while (reserve->spare_count < wanted && engine->blocks.spare)
		tide_pool_push(reserve, tide_pool_pop(&engine->blocks));
	return tide_likely(reserve->spare_count >= wanted) || tide_pool_fill(reserve, wanted);
}

bool tide_reserve_admits_request(struct tide_engine *engine)
{
	return tide_reserve_admits_unexpected(engine) ||
	       engine->reserve.spare_count >= owed(engine) + BLOCKS_PER_REQUEST;
}

void *tide_reserve_take(struct tide_engine *engine)
{
	void *block = tide_pool_get(&engine->blocks);

	if (tide_likely(block))
		return block;
	assert(engine->reserve.spare);
	return tide_pool_pop(&engine->reserve);
}

void *tide_reserve_lend(struct tide_engine *engine)
{
	return engine->reserve.spare_count > owed(engine) + BLOCKS_PER_REQUEST
		       ? tide_pool_pop(&engine->reserve)
		       : NULL;
}

void *tide_reserve_alloc(struct tide_engine *engine, size_t size)
{
	void *memory = tide_alloc(size);

	assert(size <= TIDE_BLOCK_SIZE);
	return memory ? memory : tide_reserve_lend(engine);
}

void tide_reserve_expect_notices(struct tide_engine *engine)
{
	engine->blocks_per_epoch = BLOCKS_PER_NOTICE;
	tide_reserve_admits_unexpected(engine);
}

void tide_reserve_recycle(struct tide_engine *engine, struct tide_pool *pool, void *object)
{
	struct tide_pool *reserve = &engine->reserve;
	size_t wanted = full(engine);

	assert(pool->size >= TIDE_BLOCK_SIZE);
	/* Being one request short is usual, and the next admission makes it up with real blocks. */
	if (tide_unlikely(reserve->spare_count + BLOCKS_PER_REQUEST < wanted)) {
		tide_pool_push(reserve, object);
		return;
	}
	tide_pool_put(pool, object);
	while (tide_unlikely(reserve->spare_count > wanted + SURPLUS_MAX))
		tide_free(tide_pool_pop(reserve));
}

bool tide_reserve_free_headroom(struct tide_engine *engine)
{
	if (!engine->headroom)
		return false;
	tide_free(engine->headroom);
	engine->headroom = NULL;
	tide_alert("out of memory: senders will wait until receives are posted");
	return true;
}

/* There must be as much again beside it, or the next message would start this over. */
bool tide_reserve_regain_headroom(struct tide_engine *engine)
{
	void *volatile beside = tide_alloc(HEADROOM);

	if (beside && !engine->headroom)
		engine->headroom = tide_alloc(HEADROOM);
	tide_free(beside);
	return engine->headroom;
}

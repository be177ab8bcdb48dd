#include "proto/core/worker.h"

#include "proto/core/ep.h"
#include "proto/core/op.h"
#include "proto/core/reserve.h"
#include "proto/core/xfer.h"
#include "proto/rx/unexp.h"

#define SPARE_OBJECTS 2048
#define SPARE_BYTES_PER_SIZE TIDE_MIB

_Static_assert(sizeof(struct tide_recv) <= TIDE_BLOCK_SIZE &&
		       sizeof(struct tide_inflow) <= TIDE_BLOCK_SIZE,
	       "a block can stand in for these");

static void close_at_exit(struct tide_worker *worker)
{
	tide_ports_close_at_exit(tide_container(worker, struct tide_engine, worker));
}

int tide_engine_open(struct tide_engine *engine, bool callers_serialised, bool automatic)
{
	const struct tide_settings *settings = &engine->settings;
	int ret = tide_settings_read(&engine->settings);

	if (ret)
		return ret;
	tide_pool_init(&engine->recvs, TIDE_BLOCK_SIZE, SPARE_OBJECTS);
	tide_pool_init(&engine->ops, sizeof(struct tide_op), SPARE_OBJECTS);
	tide_pool_init(&engine->blocks, TIDE_BLOCK_SIZE, SPARE_OBJECTS);
	tide_pool_init(&engine->reserve, TIDE_BLOCK_SIZE, SIZE_MAX);
	for (size_t i = 0; i < TIDE_SIZE_CLASSES; i++) {
		size_t size = sizeof(struct tide_message) + ((size_t) 64 << i);

		tide_pool_init(&engine->by_size[i], size, SPARE_BYTES_PER_SIZE / size + 1);
	}
	tide_hash_init(&engine->ops_by_id);
	tide_hash_init(&engine->messages_by_id);
	tide_hash_init(&engine->inflows_by_id);
	tide_hash_init(&engine->regions);
	tide_list_init(&engine->ports);
	tide_list_init(&engine->cqs);
	tide_list_init(&engine->srxs);
	tide_list_init(&engine->exposed);
	tide_hub_init(&engine->hub, &engine->worker, &engine->settings);
	tide_timer_init(&engine->memory_check, tide_message_check_memory);
	ret = tide_reserve_admits_unexpected(engine) && tide_reserve_regain_headroom(engine)
		      ? tide_worker_open(&engine->worker, settings, callers_serialised, automatic)
		      : -FI_ENOMEM;
	if (ret) {
		tide_free(engine->headroom);
		tide_pool_drain(&engine->reserve);
	}
	engine->worker.at_exit = close_at_exit;
	return ret;
}

void tide_engine_close(struct tide_engine *engine)
{
	tide_worker_close(&engine->worker);
	tide_hub_destroy(&engine->hub);
	tide_hash_destroy(&engine->regions);
	tide_hash_destroy(&engine->inflows_by_id);
	tide_hash_destroy(&engine->messages_by_id);
	tide_hash_destroy(&engine->ops_by_id);
	for (size_t i = 0; i < TIDE_SIZE_CLASSES; i++)
		tide_pool_drain(&engine->by_size[i]);
	tide_free(engine->headroom);
	tide_pool_drain(&engine->reserve);
	tide_pool_drain(&engine->blocks);
	tide_pool_drain(&engine->ops);
	tide_pool_drain(&engine->recvs);
}

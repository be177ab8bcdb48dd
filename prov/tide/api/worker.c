#include "api/worker.h"

#include "proto/purge/close.h"
#include "proto/rx/unexp.h"

#define SPARE_OBJECTS 2048
#define SPARE_BYTES_PER_SIZE TIDE_MIB

static void close_at_exit(struct tide_progress *progress)
{
	tide_eps_close_at_exit(tide_container(progress, struct tide_worker, progress));
}

int tide_worker_open(struct tide_worker *worker, bool callers_serialised, bool automatic)
{
	const struct tide_settings *settings = &worker->settings;
	int ret = tide_settings_read(&worker->settings);

	if (ret)
		return ret;
	tide_pool_init(&worker->recvs, TIDE_BLOCK_SIZE, SPARE_OBJECTS);
	tide_pool_init(&worker->ops, sizeof(struct tide_op), SPARE_OBJECTS);
	tide_pool_init(&worker->blocks, TIDE_BLOCK_SIZE, SPARE_OBJECTS);
	tide_pool_init(&worker->reserve, TIDE_BLOCK_SIZE, SIZE_MAX);
	for (size_t i = 0; i < TIDE_SIZE_CLASSES; i++) {
		size_t size = sizeof(struct tide_unexp) + ((size_t) 64 << i);

		tide_pool_init(&worker->by_size[i], size, SPARE_BYTES_PER_SIZE / size + 1);
	}
	tide_hash_init(&worker->ops_by_id);
	tide_hash_init(&worker->unexp_by_id);
	tide_hash_init(&worker->xfers_by_id);
	tide_hash_init(&worker->mrs);
	tide_list_init(&worker->eps);
	tide_list_init(&worker->cqs);
	tide_list_init(&worker->srxs);
	tide_list_init(&worker->exposed);
	tide_iface_init(&worker->iface, &worker->progress, &worker->settings);
	tide_timer_init(&worker->cancel_check, NULL);
	tide_timer_init(&worker->memory_check, tide_unexp_check_memory);
	ret = tide_reserve_admits_unexpected(worker) && tide_reserve_regain_headroom(worker)
		      ? tide_progress_open(&worker->progress, settings, callers_serialised,
					   automatic)
		      : -FI_ENOMEM;
	if (ret) {
		free(worker->headroom);
		tide_pool_drain(&worker->reserve);
	}
	worker->progress.at_exit = close_at_exit;
	return ret;
}

void tide_worker_close(struct tide_worker *worker)
{
	tide_progress_close(&worker->progress);
	tide_iface_destroy(&worker->iface);
	tide_hash_destroy(&worker->mrs);
	tide_hash_destroy(&worker->xfers_by_id);
	tide_hash_destroy(&worker->unexp_by_id);
	tide_hash_destroy(&worker->ops_by_id);
	for (size_t i = 0; i < TIDE_SIZE_CLASSES; i++)
		tide_pool_drain(&worker->by_size[i]);
	free(worker->headroom);
	tide_pool_drain(&worker->reserve);
	tide_pool_drain(&worker->blocks);
	tide_pool_drain(&worker->ops);
	tide_pool_drain(&worker->recvs);
}

/*
 * Memory set aside so that a lack of it loses nothing (rule C1).
 *
 * Work that is under way may still need small *blocks*: for a FIN that finds no room in its
 * channel, or a completion that finds none in its queue. The reserve holds enough for all of it.
 * New work is taken on only if the reserve can be topped up, and an object that is freed while the
 * reserve is low joins it.
 *
 * The data of a matched message may be behind requests that the peer has already sent, so those
 * must find memory too. The *headroom* is an untouched allocation that is freed for them when
 * memory first runs out. Until it can be had again, unexpected messages return no credit, as at
 * their bound.
 */
#ifndef TIDE_PROTO_CORE_RESERVE_H
#define TIDE_PROTO_CORE_RESERVE_H

#include "proto/core/worker.h"

/*
 * Tops the reserve up. Returns whether it has the blocks to finish one more request, ours or a
 * peer's.
 */
bool tide_reserve_admits_request(struct tide_worker *worker);

/*
 * As tide_reserve_admits_request, for an unexpected message. That must also leave blocks for the
 * receives that will match such messages.
 */
bool tide_reserve_admits_unexpected(struct tide_worker *worker);

/* A block for work that has been admitted, for which it cannot be NULL. */
void *tide_reserve_take(struct tide_worker *worker);

/* A block for a new receive or a notice, or NULL if admitted work needs all that are left. */
void *tide_reserve_take_spare(struct tide_worker *worker);

/* Memory for a part of a notice: from malloc, or else a spare block. NULL if both fail. */
void *tide_reserve_alloc(struct tide_worker *worker, size_t size);

/* From now on, blocks are kept for the notice of each epoch's end. */
void tide_reserve_expect_notices(struct tide_worker *worker);

/* Frees an object of at least TIDE_BLOCK_SIZE: to its pool, unless the reserve needs it. */
void tide_reserve_recycle(struct tide_worker *worker, struct tide_pool *pool, void *object);

/* Frees the headroom. Returns false if that has been done before. */
bool tide_reserve_free_headroom(struct tide_worker *worker);

/* Returns whether it has the headroom again. */
bool tide_reserve_regain_headroom(struct tide_worker *worker);

#endif

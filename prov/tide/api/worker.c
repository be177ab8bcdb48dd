#include "api/worker.h"

#include "api/domain.h"
#include "proto/purge/close.h"
#include "proto/purge/peer.h"
#include "proto/rx/unexp.h"

#define SPARE_OBJECTS 2048
#define SPARE_BYTES_PER_SIZE TIDE_MIB

static bool close_at_exit(struct tide_progress *progress)
{
	return tide_eps_close_at_exit(tide_container(progress, struct tide_worker, progress));
}

static void init_pools(struct tide_worker *worker)
{
	tide_pool_init(&worker->recvs, TIDE_BLOCK_SIZE, SPARE_OBJECTS);
	tide_pool_init(&worker->ops, sizeof(struct tide_op), SPARE_OBJECTS);
	tide_pool_init(&worker->blocks, TIDE_BLOCK_SIZE, SPARE_OBJECTS);
	tide_pool_init(&worker->reserve, TIDE_BLOCK_SIZE, SIZE_MAX);
	for (size_t i = 0; i < TIDE_SIZE_CLASSES; i++) {
		size_t size = sizeof(struct tide_unexp) + ((size_t) 64 << i);

		tide_pool_init(&worker->by_size[i], size, SPARE_BYTES_PER_SIZE / size + 1);
	}
}

static void drain_pools(struct tide_worker *worker)
{
	for (size_t i = 0; i < TIDE_SIZE_CLASSES; i++)
		tide_pool_drain(&worker->by_size[i]);
	free(worker->headroom);
	worker->headroom = NULL;
	tide_pool_drain(&worker->reserve);
	tide_pool_drain(&worker->blocks);
	tide_pool_drain(&worker->ops);
	tide_pool_drain(&worker->recvs);
}

static struct tide_worker *create(struct tide_domain *domain)
{
	struct tide_worker *worker = calloc(1, sizeof(*worker));

	if (!worker)
		return NULL;
	tide_progress_init(&worker->progress, &domain->service,
			   domain->threading == FI_THREAD_DOMAIN, domain->automatic);
	worker->progress.at_exit = close_at_exit;
	worker->settings = domain->settings;
	worker->mrs = &domain->mrs;
	init_pools(worker);
	tide_hash_init(&worker->ops_by_id);
	tide_hash_init(&worker->unexp_by_id);
	tide_hash_init(&worker->xfers_by_id);
	tide_hash_init(&worker->ops_by_context);
	tide_hash_init(&worker->xfers_by_context);
	tide_list_init(&worker->avs);
	tide_list_init(&worker->eps);
	tide_list_init(&worker->cqs);
	tide_list_init(&worker->srxs);
	tide_list_init(&worker->exposed);
	tide_iface_init(&worker->iface, &worker->progress, &worker->settings);
	worker->iface.regions = &domain->mrs.allocated;
	tide_timer_init(&worker->cancel_check, NULL);
	tide_timer_init(&worker->memory_check, tide_unexp_check_memory);
	tide_list_append(&domain->dormant_workers, &worker->of_domain);
	return worker;
}

/* Frees a worker. Its timers are cancelled, since a follower's are in its leader's heap. */
static void destroy(struct tide_worker *worker)
{
	assert(tide_list_empty(&worker->eps) && tide_list_empty(&worker->cqs) &&
	       tide_list_empty(&worker->srxs) && tide_list_empty(&worker->exposed));
	tide_worker_lock(worker);
	tide_list_each(struct tide_av, av, &worker->avs, of_worker)
		tide_purge_av(av);
	tide_iface_destroy(&worker->iface);
	tide_progress_set_timer(&worker->progress, &worker->cancel_check, TIDE_NEVER);
	tide_progress_set_timer(&worker->progress, &worker->memory_check, TIDE_NEVER);
	tide_worker_unlock(worker);

	tide_progress_destroy(&worker->progress);
	tide_hash_destroy(&worker->xfers_by_id);
	tide_hash_destroy(&worker->ops_by_context);
	tide_hash_destroy(&worker->xfers_by_context);
	tide_hash_destroy(&worker->unexp_by_id);
	tide_hash_destroy(&worker->ops_by_id);
	drain_pools(worker);
	explicit_bzero(worker->settings.auth_key, sizeof(worker->settings.auth_key));
	free(worker);
}

static void move_to(struct tide_list *list, struct tide_worker *worker)
{
	tide_list_unlink(&worker->of_domain);
	tide_list_append(list, &worker->of_domain);
}

struct tide_worker *tide_worker_get(struct tide_domain *domain)
{
	struct tide_worker *worker =
		domain->common_worker ? tide_worker_leader(domain->common_worker) : create(domain);

	return worker ? tide_worker_hold(worker) : NULL;
}

struct tide_worker *tide_worker_hold(struct tide_worker *worker)
{
	worker->users++;
	return worker;
}

void tide_worker_put(struct tide_domain *domain, struct tide_worker *worker)
{
	assert(worker->users);
	if (!--worker->users)
		move_to(&domain->unused_workers, worker);
}

void tide_workers_reap(struct tide_domain *domain)
{
	struct tide_worker *worker;

	while ((worker = tide_list_first(&domain->unused_workers, struct tide_worker, of_domain))) {
		struct tide_worker *joined = worker->joined;

		tide_list_unlink(&worker->of_domain);
		assert(domain->unused_workers.next != &worker->of_domain);
		destroy(worker);
		if (joined)
			tide_worker_put(domain, joined);
	}
}

static bool is_open(const struct tide_worker *worker)
{
	return tide_progress_is_open(&worker->progress);
}

int tide_worker_open(struct tide_domain *domain, struct tide_worker *leader)
{
	int ret;

	assert(tide_worker_held(leader) && !leader->joined);
	if (is_open(leader))
		return 0;
	ret = tide_reserve_admits_unexpected(leader) && tide_reserve_regain_headroom(leader)
		      ? tide_progress_open(&leader->progress)
		      : -FI_ENOMEM;
	if (ret)
		drain_pools(leader);
	else
		move_to(&domain->open_workers, leader);
	return ret;
}

/* Whichever of the two was opened first, or `bound` if neither was. */
static struct tide_worker *choose_leader(struct tide_domain *domain, struct tide_worker *worker,
					 struct tide_worker *bound)
{
	if (!is_open(worker))
		return bound;
	tide_list_each(struct tide_worker, open, &domain->open_workers, of_domain) {
		if (open == worker || open == bound)
			return open;
	}
	return worker;
}

void tide_workers_join(struct tide_domain *domain, struct tide_worker *worker,
		       struct tide_worker *bound)
{
	struct tide_worker *leader, *other;

	worker = tide_worker_leader(worker);
	bound = tide_worker_leader(bound);
	if (worker == bound)
		return;
	leader = choose_leader(domain, worker, bound);
	other = leader == worker ? bound : worker;
	leader->polled |= other->polled;
	other->joined = tide_worker_hold(leader);

	/* Locks are taken in one order: a dormant worker's, then open ones' from the oldest. */
	tide_worker_lock(is_open(other) ? leader : other);
	tide_worker_lock(is_open(other) ? other : leader);
	tide_progress_join(&leader->progress, &other->progress);
	tide_worker_unlock(leader);
}

void tide_workers_join_all(struct tide_domain *domain, struct tide_worker *worker)
{
	if (domain->common_worker)
		return;
	domain->common_worker = tide_worker_hold(worker);
	tide_list_each(struct tide_worker, other, &domain->open_workers, of_domain)
		tide_workers_join(domain, other, worker);
	tide_list_each(struct tide_worker, other, &domain->dormant_workers, of_domain)
		tide_workers_join(domain, other, worker);
}

static void visit_leaders(struct tide_domain *domain, void (*visit)(struct tide_worker *leader))
{
	tide_list_each(struct tide_worker, worker, &domain->open_workers, of_domain) {
		if (!worker->joined)
			visit(worker);
	}
}

/* This must not count as a pass, or the service thread would think that the input is being read. */
static void flush(struct tide_worker *leader)
{
	tide_progress_run_tasks(&leader->progress);
}

void tide_workers_lock(struct tide_domain *domain)
{
	visit_leaders(domain, tide_worker_lock);
}

void tide_workers_unlock(struct tide_domain *domain)
{
	visit_leaders(domain, tide_worker_unlock);
}

void tide_workers_flush(struct tide_domain *domain)
{
	visit_leaders(domain, flush);
}

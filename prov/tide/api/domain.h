/*
 * The domain. It keeps what its workers share: the settings, the regions, the address vectors and
 * one service thread.
 *
 * A data call takes only its worker's lock. Calls that open, bind or close objects, or change an
 * address vector, take the domain's lock first, and so are always thread-safe. Only the holder of
 * the domain's lock may hold the locks of two workers. The service thread never takes it.
 */
#ifndef TIDE_API_DOMAIN_H
#define TIDE_API_DOMAIN_H

#include <net/if.h>

#include "api/fabric.h"
#include "api/info_offer.h"
#include "api/stat.h"
#include "api/worker.h"
#include "link/handshake.h"
#include "progress/service.h"
#include "proto/core/mr.h"

struct tide_domain {
	struct fid_domain fid;
	struct tide_fabric *fabric;
	atomic_size_t users;
	char interface[IF_NAMESIZE];
	int family; /* of its addresses, or AF_UNSPEC for either */
	uint64_t caps;
	enum fi_threading threading;
	int mr_mode;
	bool connected;		/* it was opened for FI_EP_MSG */
	bool automatic;		/* FI_PROGRESS_AUTO */
	bool virtual_addresses; /* FI_MR_VIRT_ADDR */
	bool chooses_keys;	/* FI_MR_PROV_KEY */
	uint32_t tclass;	/* for endpoints that have none of their own */
	bool keys_in_av;	/* FI_AV_AUTH_KEY */
	struct tide_key key;
	struct tide_eq *eq; /* for endpoints that are given none */
	struct tide_settings settings;
	struct tide_mr_table mrs;
	struct tide_service service;
	struct tide_stat stat;

	/* The domain's lock guards the rest, and which objects are bound to which. */
	pthread_mutex_t mutex;
	struct tide_list open_workers; /* in the order of their opening, which is the lock order */
	struct tide_list dormant_workers;
	struct tide_list unused_workers;
	struct tide_worker *common_worker; /* NULL unless the whole domain is one group */
};

int tide_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **fid,
		     void *context);

/* Makes hints that refer to an open domain describe it. False if it is not one that they fit. */
bool tide_domain_narrow_hints(struct tide_hints *hints);

static inline struct tide_domain *tide_domain_of(struct fid_domain *fid)
{
	return tide_container(fid, struct tide_domain, fid);
}

static inline void tide_domain_lock(struct tide_domain *domain)
{
	pthread_mutex_lock(&domain->mutex);
}

/* The caller holds no worker's lock. */
static inline void tide_domain_unlock(struct tide_domain *domain)
{
	tide_workers_reap(domain);
	pthread_mutex_unlock(&domain->mutex);
}

/* tide_worker_get and tide_worker_put, under the domain's lock. A CQ or counter is `polled`. */
struct tide_worker *tide_domain_get_worker(struct tide_domain *domain, bool polled);
void tide_domain_put_worker(struct tide_domain *domain, struct tide_worker *worker);

/* A forked child's copy of its parent's objects is left alone when it is closed. */
static inline bool tide_domain_inherited(const struct tide_domain *domain)
{
	return tide_service_inherited(&domain->service);
}

/* Whether the application has promised that a region keeps its pages. */
static inline bool tide_domain_keeps_pages(const struct tide_domain *domain)
{
	return domain->mr_mode == TIDE_FI_MR_BASIC || domain->mr_mode & FI_MR_ALLOCATED;
}

/* Frees one of the domain's objects, which was counted among its users. */
static inline void tide_domain_free_object(struct tide_domain *domain, void *object)
{
	free(object);
	atomic_fetch_sub(&domain->users, 1);
}

#endif

/*
 * The domain: one engine and one lock for all its objects. Data calls take the lock as callers;
 * calls that open, bind, close or change the table take it as guests, and so are always
 * thread-safe.
 */
#ifndef TIDE_API_DOMAIN_H
#define TIDE_API_DOMAIN_H

#include <net/if.h>

#include "api/fabric.h"
#include "api/info_offer.h"
#include "api/worker.h"
#include "link/handshake.h"

struct tide_domain {
	struct fid_domain fid;
	struct tide_worker worker;
	struct tide_fabric *fabric;
	atomic_size_t users;
	char interface[IF_NAMESIZE];
	int family; /* of its addresses, or AF_UNSPEC for either */
	uint64_t caps;
	enum fi_threading threading;
	int mr_mode;
	bool connected;		/* it was opened for FI_EP_MSG */
	bool virtual_addresses; /* FI_MR_VIRT_ADDR */
	bool chooses_keys;	/* FI_MR_PROV_KEY */
	uint32_t tclass;	/* for endpoints that have none of their own */
	bool keys_in_av;	/* FI_AV_AUTH_KEY */
	struct tide_key key;
	struct tide_eq *eq; /* for endpoints that are given none */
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
	tide_progress_control_enter(&domain->worker.progress);
}

static inline void tide_domain_unlock(struct tide_domain *domain)
{
	tide_progress_control_leave(&domain->worker.progress);
}

/* A forked child's copy of its parent's objects is left alone when it is closed. */
static inline bool tide_domain_inherited(const struct tide_domain *domain)
{
	return tide_progress_inherited(&domain->worker.progress);
}

/* Frees one of the domain's objects, which was counted among its users. */
static inline void tide_domain_free_object(struct tide_domain *domain, void *object)
{
	free(object);
	atomic_fetch_sub(&domain->users, 1);
}

#endif

/* The address vector. */
#ifndef TIDE_API_AV_H
#define TIDE_API_AV_H

#include "api/av_ref.h"
#include "api/domain.h"
#include "proto/core/av.h"

struct tide_fid_av {
	struct fid_av fid;
	struct tide_av_table table;
	struct tide_domain *domain;
	struct tide_av_keys *keys; /* NULL without FI_AV_AUTH_KEY */
	/* A struct tide_av_ref for each entry that notices have named. */
	struct tide_hash refs;
	pthread_mutex_t refs_mutex; /* guards `refs`; not needed with every worker locked */
	size_t users;		    /* under the domain's lock */
	bool has_user_ids; /* opened with FI_AV_USER_ID, so ids come from fi_av_set_user_id */
};

int tide_fid_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **fid,
		     void *context);

/* NULL unless the object is an address vector of that domain. */
struct tide_fid_av *tide_fid_av_in(const struct tide_domain *domain, struct fid *fid);

/* Take and release the locks that a change to the AV needs: the domain's and every worker's. */
void tide_fid_av_lock(struct tide_fid_av *av);
void tide_fid_av_unlock(struct tide_fid_av *av);

/* Drops one of an entry's references; the last removes the peer. The caller locks and flushes. */
void tide_fid_av_release(struct tide_fid_av *av, struct tide_av_entry *entry);

/* In av_insert.c. */
int tide_fid_av_insert(struct fid_av *fid, const void *addresses, size_t count, fi_addr_t *indices,
		       uint64_t flags, void *context);
int tide_fid_av_insertsvc(struct fid_av *fid, const char *node, const char *service,
			  fi_addr_t *index, uint64_t flags, void *context);
int tide_fid_av_insertsym(struct fid_av *fid, const char *node, size_t nodes, const char *service,
			  size_t services, fi_addr_t *indices, uint64_t flags, void *context);

static inline struct tide_fid_av *tide_fid_av_of(struct fid_av *fid)
{
	return tide_container(fid, struct tide_fid_av, fid);
}

#endif

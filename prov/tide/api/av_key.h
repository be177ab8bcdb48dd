/* An address vector's authorization keys, in a domain that was opened with FI_AV_AUTH_KEY. */
#ifndef TIDE_API_AV_KEY_H
#define TIDE_API_AV_KEY_H

#include "api/av.h"
#include "proto/core/mr.h"

/* Gives a new AV room for keys, if its domain wants that. */
int tide_av_keys_open(struct tide_fid_av *av);
void tide_av_keys_close(struct tide_fid_av *av);

/* libfabric's calls. They take the lock. */
int tide_av_key_insert(struct fid_av *fid, const void *bytes, size_t size, fi_addr_t *handle,
		       uint64_t flags);
int tide_av_key_lookup(struct fid_av *fid, fi_addr_t addr, void *bytes, size_t *size);
int tide_av_keys_remove(struct tide_fid_av *av, const fi_addr_t *handles, size_t count);
int tide_av_key_set_user_id(struct tide_fid_av *av, fi_addr_t handle, fi_addr_t user_id);

/*
 * Count the users of a keyring's keys, since a key cannot be removed while an endpoint or a region
 * uses it. The caller has the domain's lock.
 */
void tide_av_keys_hold(struct tide_fid_av *av, const struct tide_keyring *ring);
void tide_av_keys_release(struct tide_fid_av *av, const struct tide_keyring *ring);

/*
 * Works out who may reach a region, and holds their keys and the AV, which it returns in *av. These
 * two take the lock.
 */
int tide_mr_scope_open(struct tide_domain *domain, const struct fi_mr_attr *attr, uint64_t flags,
		       struct tide_mr_scope *scope, struct tide_fid_av **av);
void tide_mr_scope_close(const struct tide_mr_scope *scope, struct tide_fid_av *av);

#endif

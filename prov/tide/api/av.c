#include "api/av.h"

#include <stdio.h>

#include "api/av_key.h"
#include "proto/purge/peer.h"

#define CONTEXT_BITS_MAX 32

/* Whether each index has as many references as it has occurrences in `indices`. Changes nothing. */
static bool can_remove(struct tide_av_table *table, const fi_addr_t *indices, size_t count)
{
	size_t valid = 0;

	for (struct tide_av_entry *entry;
	     valid < count && (entry = tide_av_table_at(table, indices[valid])); valid++)
		entry->references--;
	for (size_t i = 0; i < valid; i++)
		table->entries[indices[i] & table->index_mask].references++;
	return valid == count;
}

void tide_fid_av_lock(struct tide_fid_av *av)
{
	tide_domain_lock(av->domain);
	tide_workers_lock(av->domain);
}

void tide_fid_av_unlock(struct tide_fid_av *av)
{
	tide_workers_unlock(av->domain);
	tide_domain_unlock(av->domain);
}

void tide_fid_av_release(struct tide_fid_av *av, struct tide_av_entry *entry)
{
	if (--entry->references)
		return;
	tide_av_refs_remove(&av->refs, tide_av_table_index(&av->table, entry));
	tide_list_each(struct tide_av, view, &av->table.views, of_table)
		tide_purge_entry(view, entry);
	tide_av_vacate(&av->table, entry);
}

static int remove_addresses(struct fid_av *fid, fi_addr_t *indices, size_t count, uint64_t flags)
{
	struct tide_fid_av *av = tide_fid_av_of(fid);
	bool valid;

	if (flags == TIDE_FI_AUTH_KEY)
		return tide_av_keys_remove(av, indices, count);
	if (flags)
		return -FI_EBADFLAGS;
	if (count && !indices)
		return -FI_EINVAL;
	tide_fid_av_lock(av);
	valid = can_remove(&av->table, indices, count);
	for (size_t i = 0; valid && i < count; i++)
		tide_fid_av_release(av, tide_av_table_at(&av->table, indices[i]));
	tide_workers_flush(av->domain);
	tide_fid_av_unlock(av);
	return valid ? 0 : -FI_EINVAL;
}

static int lookup(struct fid_av *fid, fi_addr_t index, void *address, size_t *size)
{
	struct tide_fid_av *av = tide_fid_av_of(fid);
	const struct tide_av_entry *entry;

	if (!size || (*size && !address))
		return -FI_EINVAL;
	tide_domain_lock(av->domain);
	entry = tide_av_table_at(&av->table, index);
	if (entry)
		tide_addr_export(&entry->addr, address, size);
	tide_domain_unlock(av->domain);
	return entry ? 0 : -FI_EINVAL;
}

static const char *straddr(struct fid_av *fid, const void *address, char *buffer, size_t *size)
{
	struct tide_addr addr;

	(void) fid;
	if (!address || !size || (*size && !buffer) ||
	    tide_addr_from_sockaddr(&addr, address, sizeof(union tide_sockaddr)))
		return NULL;
	*size = (size_t) snprintf(buffer, *size, "%s", tide_addr_format(&addr).text) + 1;
	return buffer;
}

static int set_user_id(struct fid_av *fid, fi_addr_t index, fi_addr_t user_id, uint64_t flags)
{
	struct tide_fid_av *av = tide_fid_av_of(fid);
	struct tide_av_entry *entry;

	if (flags == TIDE_FI_AUTH_KEY)
		return tide_av_key_set_user_id(av, index, user_id);
	if (flags)
		return -FI_EBADFLAGS;
	tide_fid_av_lock(av);
	entry = av->has_user_ids ? tide_av_table_at(&av->table, index) : NULL;
	if (entry)
		entry->user_id = user_id;
	tide_fid_av_unlock(av);
	return entry ? 0 : -FI_EINVAL;
}

/* Clears this AV from unread completions. Only open workers' CQs have any, and those are locked. */
static void forget_sources(struct tide_fid_av *av, struct tide_list *workers)
{
	tide_list_each(struct tide_worker, worker, workers, of_domain) {
		if (!tide_progress_is_open(&tide_worker_leader(worker)->progress))
			continue;
		tide_list_each(struct tide_cq, cq, &worker->cqs, member)
			tide_cq_forget_av(cq, &av->table);
	}
}

static void remove_all(struct tide_fid_av *av)
{
	for (uint32_t index = 0; av->refs.count && index < av->table.size; index++)
		tide_av_refs_remove(&av->refs, index);
	tide_hash_destroy(&av->refs);
	pthread_mutex_destroy(&av->refs_mutex);
	tide_list_each(struct tide_av, view, &av->table.views, of_table)
		tide_purge_av(view);
	forget_sources(av, &av->domain->open_workers);
	forget_sources(av, &av->domain->dormant_workers);
	tide_av_table_destroy(&av->table);
}

static int close_av(struct fid *fid)
{
	struct tide_fid_av *av = tide_container(fid, struct tide_fid_av, fid.fid);
	bool busy;

	if (tide_domain_inherited(av->domain))
		return 0;
	tide_fid_av_lock(av);
	busy = av->users;
	if (!busy)
		remove_all(av);
	tide_fid_av_unlock(av);
	if (busy)
		return -FI_EBUSY;
	tide_av_keys_close(av);
	tide_domain_free_object(av->domain, av);
	return 0;
}

static TIDE_OPS(fi_ops, fid_ops) = {
	.close = close_av,
};

static TIDE_OPS(tide_ops_av, ops) = {
	.insert = tide_fid_av_insert,
	.insertsvc = tide_fid_av_insertsvc,
	.insertsym = tide_fid_av_insertsym,
	.remove = remove_addresses,
	.lookup = lookup,
	.straddr = straddr,
	.insert_auth_key = tide_av_key_insert,
	.lookup_auth_key = tide_av_key_lookup,
	.set_user_id = set_user_id,
};

struct tide_fid_av *tide_fid_av_in(const struct tide_domain *domain, struct fid *fid)
{
	struct tide_fid_av *av = tide_container(fid, struct tide_fid_av, fid.fid);

	return fid->ops == fid_ops && av->domain == domain ? av : NULL;
}

int tide_fid_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **fid,
		     void *context)
{
	struct tide_fid_av *av;

	if (!attr || !fid || attr->type > FI_AV_TABLE || attr->rx_ctx_bits < 0 ||
	    attr->rx_ctx_bits > CONTEXT_BITS_MAX)
		return -FI_EINVAL;
	if (attr->name || attr->flags & ~(FI_SYMMETRIC | TIDE_FI_AV_USER_ID))
		return -FI_ENOSYS;
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	av->fid = (struct fid_av){{FI_CLASS_AV, context, fid_ops}, (struct fi_ops_av *) ops};
	av->domain = tide_domain_of(domain);
	av->has_user_ids = attr->flags & TIDE_FI_AV_USER_ID;
	tide_av_table_init(&av->table, (unsigned) attr->rx_ctx_bits);
	tide_hash_init(&av->refs);
	if (tide_av_keys_open(av)) {
		free(av);
		return -FI_ENOMEM;
	}
	pthread_mutex_init(&av->refs_mutex, NULL);
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	atomic_fetch_add(&av->domain->users, 1);
	*fid = &av->fid;
	return 0;
}

#include "api/mr.h"

#include "api/av_key.h"
#include "api/bindings.h"
#include "api/cq.h"
#include "proto/purge/close.h"
#include "util/log.h"
#include "util/random.h"

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define ANY_ACCESS (REMOTE_ACCESS | FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_COLLECTIVE)

struct tide_fid_mr {
	struct fid_mr fid;
	struct tide_mr core; /* in the domain's MR table only if it allows remote access */
	struct tide_domain *domain;
	struct tide_fid_av *av; /* whose keys it holds, under FI_AV_AUTH_KEY */
};

static struct tide_fid_mr *mr_of(struct fid *fid)
{
	return tide_container(fid, struct tide_fid_mr, fid.fid);
}

static void purge_in(struct tide_worker *worker, struct tide_mr *mr)
{
	tide_worker_lock(worker);
	tide_purge_mr(worker, mr);
	tide_worker_unlock(worker);
}

/*
 * Stops all remote access to the region, and ends its registrations. It locks one worker at a time,
 * so none waits for another.
 */
static void withdraw(struct tide_domain *domain, struct tide_mr *mr)
{
	bool exposed = mr->access & REMOTE_ACCESS;

	if (mr->region.size)
		tide_regions_remove(&domain->mrs.allocated, &mr->region);
	if (!exposed && !atomic_load(&mr->region.used))
		return;
	if (!domain->mrs.shared) {
		tide_worker_lock(domain->common_worker);
		if (exposed)
			tide_mr_remove(&domain->mrs, mr);
		tide_purge_mr(domain->common_worker, mr);
		tide_worker_unlock(domain->common_worker);
		return;
	}
	if (exposed)
		tide_mr_remove(&domain->mrs, mr);
	tide_domain_lock(domain);
	tide_list_each(struct tide_worker, worker, &domain->open_workers, of_domain)
		purge_in(worker, mr);
	tide_domain_unlock(domain);
}

static void unbind_counter(struct tide_mr *mr)
{
	struct tide_worker *worker = tide_cntr_worker(mr->writes);

	tide_worker_lock(worker);
	tide_unbind_counter(&mr->writes);
	tide_worker_unlock(worker);
}

static int close_mr(struct fid *fid)
{
	struct tide_fid_mr *mr = mr_of(fid);

	if (tide_domain_inherited(mr->domain))
		return 0;
	withdraw(mr->domain, &mr->core);
	if (mr->core.writes)
		unbind_counter(&mr->core);
	if (mr->av)
		tide_mr_scope_close(&mr->core.scope, mr->av);
	tide_domain_free_object(mr->domain, mr);
	return 0;
}

/* The domain must be locked. */
static void end_grants(struct tide_domain *domain, struct tide_mr *mr)
{
	if (!atomic_load(&mr->region.granted))
		return;
	tide_list_each(struct tide_worker, worker, &domain->open_workers, of_domain) {
		tide_worker_lock(worker);
		tide_iface_forget_region(&worker->iface, &mr->region);
		tide_worker_unlock(worker);
	}
}

static int bind_mr(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct tide_fid_mr *mr = mr_of(fid);
	struct tide_cntr *counter = other ? tide_cntr_in(mr->domain, other) : NULL;
	int ret = -FI_EINVAL;

	/* A region serves all the domain's endpoints, so binding it to one changes nothing. */
	if (other && (other->fclass == FI_CLASS_EP || other->fclass == FI_CLASS_SEP))
		return 0;
	if (counter && flags != FI_REMOTE_WRITE)
		return -FI_EBADFLAGS;
	tide_domain_lock(mr->domain);
	if (counter && !mr->core.writes) {
		struct tide_worker *worker = tide_cntr_worker(counter);

		/* Any endpoint may now write to the counter. */
		tide_workers_join_all(mr->domain, worker);
		tide_worker_lock(worker);
		mr->core.writes = counter;
		counter->users++;
		tide_worker_unlock(worker);
		end_grants(mr->domain, &mr->core);
		ret = 0;
	}
	tide_domain_unlock(mr->domain);
	return ret;
}

/* A raw key is the bytes of the ordinary one. */
static int give_raw_key(const struct tide_fid_mr *mr, const struct fi_mr_raw_attr *attr)
{
	size_t room;

	if (!attr || !attr->key_size)
		return -FI_EINVAL;
	if (attr->flags)
		return -FI_EBADFLAGS;
	room = *attr->key_size;
	*attr->key_size = sizeof(mr->core.key);
	if (room < sizeof(mr->core.key))
		return -FI_ETOOSMALL;
	if (!attr->raw_key || !attr->base_addr)
		return -FI_EINVAL;
	memcpy(attr->raw_key, &mr->core.key, sizeof(mr->core.key));
	*attr->base_addr = mr->core.first_address;
	return 0;
}

int tide_mr_map_raw(const struct fi_mr_map_raw *map)
{
	if (!map || !map->raw_key || !map->key || map->key_size != sizeof(*map->key))
		return -FI_EINVAL;
	if (map->flags)
		return -FI_EBADFLAGS;
	memcpy(map->key, map->raw_key, sizeof(*map->key));
	return 0;
}

/* A region is enabled from the start. Without FI_MR_ALLOCATED it follows what is mapped there. */
static int control(struct fid *fid, int command, void *argument)
{
	if (command == FI_GET_RAW_MR)
		return give_raw_key(mr_of(fid), argument);
	return command == FI_ENABLE || command == FI_REFRESH ? 0 : -FI_ENOSYS;
}

static TIDE_OPS(fi_ops, fid_ops) = {
	.close = close_mr,
	.bind = bind_mr,
	.control = control,
};

static int expose(struct tide_fid_mr *mr)
{
	struct tide_domain *domain = mr->domain;
	int ret;

	if (!domain->mrs.shared)
		tide_worker_lock(domain->common_worker);
	do {
		if (domain->chooses_keys)
			mr->core.key = tide_random_nonzero() >> 1; /* never FI_KEY_NOTAVAIL */
		ret = domain->chooses_keys && !mr->core.key ? -FI_EIO
							    : tide_mr_add(&domain->mrs, &mr->core);
	} while (ret == -FI_ENOKEY && domain->chooses_keys);
	if (!domain->mrs.shared)
		tide_worker_unlock(domain->common_worker);
	if (!ret && domain->settings.passive_targets)
		tide_service_become_target(&domain->service);
	return ret;
}

static int open_scope(struct tide_fid_mr *mr, const struct fi_mr_attr *attr, uint64_t flags)
{
	if (mr->domain->keys_in_av)
		return tide_mr_scope_open(mr->domain, attr, flags, &mr->core.scope, &mr->av);
	if (attr->auth_key_size) {
		tide_warn(MR, "a region cannot have an auth_key; give it to the domain instead\n");
		return -FI_EINVAL;
	}
	return flags & TIDE_FI_AUTH_KEY ? -FI_EBADFLAGS : 0;
}

/* Reads only the members that the structure has had since API 1.5. */
static int register_by_attr(struct fid *domain_fid, const struct fi_mr_attr *attr, uint64_t flags,
			    struct fid_mr **fid)
{
	struct tide_domain *domain = tide_container(domain_fid, struct tide_domain, fid.fid);
	struct tide_fid_mr *mr;
	int ret;

	if (flags & ~(FI_RMA_EVENT | FI_HMEM_HOST_ALLOC | TIDE_FI_AUTH_KEY))
		return -FI_EBADFLAGS;
	if (!attr || !fid || attr->iov_count > 1 || (attr->iov_count && !attr->mr_iov) ||
	    attr->access & ~ANY_ACCESS)
		return -FI_EINVAL;
	mr = calloc(1, sizeof(*mr));
	if (!mr)
		return -FI_ENOMEM;
	mr->domain = domain;
	mr->core = (struct tide_mr){
		.key = attr->requested_key, .first_address = attr->offset, .access = attr->access};
	if (attr->iov_count) {
		mr->core.base = attr->mr_iov->iov_base;
		mr->core.size = attr->mr_iov->iov_len;
	}
	if (domain->virtual_addresses)
		mr->core.first_address = (uintptr_t) mr->core.base;

	if (tide_domain_keeps_pages(domain) && mr->core.base) {
		mr->core.region.base = mr->core.base;
		mr->core.region.size = mr->core.size;
	}

	ret = open_scope(mr, attr, flags);
	if (!ret && attr->access & REMOTE_ACCESS) {
		ret = expose(mr);
		if (ret && mr->av)
			tide_mr_scope_close(&mr->core.scope, mr->av);
	}
	if (ret) {
		free(mr);
		return ret;
	}
	if (mr->core.region.size)
		tide_regions_add(&domain->mrs.allocated, &mr->core.region);
	mr->fid = (struct fid_mr){
		{FI_CLASS_MR, attr->context, fid_ops}, &mr->core.region, mr->core.key};
	atomic_fetch_add(&domain->users, 1);
	*fid = &mr->fid;
	return 0;
}

static int register_vector(struct fid *domain, const struct iovec *iov, size_t count,
			   uint64_t access, uint64_t offset, uint64_t key, uint64_t flags,
			   struct fid_mr **fid, void *context)
{
	const struct fi_mr_attr attr = {.mr_iov = iov,
					.iov_count = count,
					.access = access,
					.offset = offset,
					.requested_key = key,
					.context = context};

	return register_by_attr(domain, &attr, flags, fid);
}

static int register_buffer(struct fid *domain, const void *buffer, size_t size, uint64_t access,
			   uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **fid,
			   void *context)
{
	return register_vector(domain, &(struct iovec){(void *) buffer, size}, 1, access, offset,
			       key, flags, fid, context);
}

TIDE_OPS(fi_ops_mr, tide_mr_ops) = {
	.reg = register_buffer,
	.regv = register_vector,
	.regattr = register_by_attr,
};

#include "api/fabric.h"

#include "api/cq.h"
#include "api/eq.h"
#include "api/info_offer.h"
#include "api/pep.h"
#include "api/request.h"

static int close_fabric(struct fid *fid)
{
	struct tide_fabric *fabric = tide_container(fid, struct tide_fabric, fid.fid);

	if (tide_fabric_inherited(fabric))
		return 0;
	if (atomic_load(&fabric->users))
		return -FI_EBUSY;
	tide_request_free_all(fabric);
	pthread_mutex_destroy(&fabric->mutex);
	free(fabric);
	return 0;
}

static int try_one(struct fid *fid)
{
	switch (fid ? fid->fclass : FI_CLASS_UNSPEC) {
	case FI_CLASS_CQ:
		return tide_cq_trywait(fid);
	case FI_CLASS_CNTR:
		return tide_cntr_trywait(fid);
	case FI_CLASS_EQ:
		return tide_eq_trywait(fid);
	default:
		return -FI_EINVAL;
	}
}

static int trywait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	int ret = count && !fids ? -FI_EINVAL : 0;

	(void) fabric;
	for (int i = 0; i < count && !ret; i++)
		ret = try_one(fids[i]);
	return ret;
}

static int open_domain_with_flags(struct fid_fabric *fabric, struct fi_info *info,
				  struct fid_domain **domain, uint64_t flags, void *context)
{
	return flags ? -FI_EBADFLAGS : tide_domain_open(fabric, info, domain, context);
}

static TIDE_OPS(fi_ops, fid_ops) = {
	.close = close_fabric,
};

static TIDE_OPS(fi_ops_fabric, ops) = {
	.domain = tide_domain_open,
	.passive_ep = tide_pep_open,
	.eq_open = tide_eq_open,
	.trywait = trywait,
	.domain2 = open_domain_with_flags,
};

bool tide_fabric_narrow_hints(struct tide_hints *hints)
{
	struct fid_fabric *fid = hints->fabric.fabric;
	const char *name;

	if (!fid)
		return true;
	if (fid->fid.ops != fid_ops)
		return false;
	name = tide_fabric_of(fid)->name;
	if (!hints->fabric.name)
		hints->fabric.name = (char *) name;
	return !name || !strcmp(name, hints->fabric.name);
}

int tide_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fid, void *context)
{
	struct tide_fabric *fabric;

	if (attr->name && !tide_is_fabric_name(attr->name))
		return -FI_ENODATA;
	if (attr->api_version < TIDE_FI_VERSION_MIN)
		return -FI_ENOSYS;
	fabric = calloc(1, sizeof(*fabric));
	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid = (struct fid_fabric){.fid = {FI_CLASS_FABRIC, context, fid_ops}, .ops = ops};
	if (attr->name)
		fabric->name = !strcmp(attr->name, TIDE_FABRIC_NAME) ? TIDE_FABRIC_NAME
								     : TIDE_LOCAL_FABRIC_NAME;
	fabric->version = attr->api_version;
	fabric->generation = tide_process_generation();
	pthread_mutex_init(&fabric->mutex, NULL);
	tide_list_init(&fabric->peps);
	tide_list_init(&fabric->requests);
	*fid = &fabric->fid;
	return 0;
}

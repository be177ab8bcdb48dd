#include "api/domain.h"

#include <stdio.h>

#include "api/atomic.h"
#include "api/av.h"
#include "api/cq.h"
#include "api/ep.h"
#include "api/eq.h"
#include "api/info.h"
#include "api/mr.h"
#include "api/shared_ctx.h"
#include "util/log.h"

struct tide_worker *tide_domain_get_worker(struct tide_domain *domain, bool polled)
{
	struct tide_worker *worker;

	tide_domain_lock(domain);
	worker = tide_worker_get(domain);
	if (worker)
		worker->polled |= polled;
	tide_domain_unlock(domain);
	return worker;
}

void tide_domain_put_worker(struct tide_domain *domain, struct tide_worker *worker)
{
	tide_domain_lock(domain);
	tide_worker_put(domain, worker);
	tide_domain_unlock(domain);
}

static void destroy_shared_state(struct tide_domain *domain)
{
	if (domain->common_worker)
		tide_domain_put_worker(domain, domain->common_worker);
	assert(tide_list_empty(&domain->open_workers) && tide_list_empty(&domain->dormant_workers));
	tide_service_destroy(&domain->service);
	tide_stat_destroy(&domain->stat);
	tide_mr_table_destroy(&domain->mrs);
	pthread_mutex_destroy(&domain->mutex);
}

static int init_shared_state(struct tide_domain *domain)
{
	bool serialised = domain->threading == FI_THREAD_DOMAIN;
	int ret = tide_settings_read(&domain->settings);

	if (ret)
		return ret;
	pthread_mutex_init(&domain->mutex, NULL);
	tide_mr_table_init(&domain->mrs, !serialised);
	tide_service_init(&domain->service, &domain->settings);
	tide_stat_init(&domain->stat, &domain->service);
	tide_list_init(&domain->open_workers);
	tide_list_init(&domain->dormant_workers);
	tide_list_init(&domain->unused_workers);
	if (!serialised)
		return 0;
	domain->common_worker = tide_worker_get(domain);
	if (domain->common_worker)
		return 0;
	destroy_shared_state(domain);
	return -FI_ENOMEM;
}

static void free_domain(struct tide_domain *domain)
{
	explicit_bzero(&domain->key, sizeof(domain->key));
	explicit_bzero(domain->settings.auth_key, sizeof(domain->settings.auth_key));
	free(domain);
}

static int close_domain(struct fid *fid)
{
	struct tide_domain *domain = tide_container(fid, struct tide_domain, fid.fid);

	if (tide_domain_inherited(domain))
		return 0;
	if (atomic_load(&domain->users))
		return -FI_EBUSY;
	destroy_shared_state(domain);
	tide_eq_unbind(&domain->eq, fid);
	atomic_fetch_sub(&domain->fabric->users, 1);
	free_domain(domain);
	return 0;
}

static int bind_domain(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct tide_domain *domain = tide_container(fid, struct tide_domain, fid.fid);

	/* The only flag, FI_REG_MR, asks for asynchronous registration, which tide lacks. */
	return flags ? -FI_ENOSYS : tide_eq_bind(&domain->eq, other);
}

/* FI_MAP_RAW_MR and FI_UNMAP_KEY. A mapped key holds no resource, so unmapping does nothing. */
static int control(struct fid *fid, int command, void *argument)
{
	(void) fid;
	if (command == FI_MAP_RAW_MR)
		return tide_mr_map_raw(argument);
	return command == FI_UNMAP_KEY ? 0 : -FI_ENOSYS;
}

static int open_endpoint_with_flags(struct fid_domain *domain, struct fi_info *info,
				    struct fid_ep **ep, uint64_t flags, void *context)
{
	return flags ? -FI_EBADFLAGS : tide_fid_ep_open(domain, info, ep, context);
}

static TIDE_OPS(fi_ops, fid_ops) = {
	.close = close_domain,
	.bind = bind_domain,
	.control = control,
};

static TIDE_OPS(fi_ops_domain, ops) = {
	.av_open = tide_fid_av_open,
	.cq_open = tide_fid_cq_open,
	.endpoint = tide_fid_ep_open,
	.scalable_ep = tide_fid_ep_open_scalable,
	.cntr_open = tide_fid_cntr_open,
	.stx_ctx = tide_stx_open,
	.srx_ctx = tide_shared_rx_open,
	.query_atomic = tide_atomic_query,
	.endpoint2 = open_endpoint_with_flags,
};

static bool suits_hints(const struct tide_domain *domain, const struct tide_hints *hints)
{
	const struct fi_domain_attr *attr = &hints->domain;
	int family = tide_family_of_format(hints->info.addr_format);

	return (!hints->fabric.fabric || hints->fabric.fabric == &domain->fabric->fid) &&
	       (!attr->name || !*domain->interface || !strcmp(attr->name, domain->interface)) &&
	       (!tide_hints_keys_in_av(hints) || domain->keys_in_av) &&
	       (!family || !domain->family || family == domain->family) &&
	       (!attr->threading || attr->threading == FI_THREAD_DOMAIN ||
		domain->threading != FI_THREAD_DOMAIN) &&
	       (attr->data_progress != FI_PROGRESS_AUTO || domain->automatic);
}

bool tide_domain_narrow_hints(struct tide_hints *hints)
{
	struct fid_domain *fid = hints->domain.domain;
	struct tide_domain *domain;

	if (!fid)
		return true;
	if (fid->fid.ops != fid_ops || !suits_hints(tide_domain_of(fid), hints)) {
		tide_info(CORE,
			  "domain_attr->domain is not tide's, or does not meet the other hints\n");
		return false;
	}
	domain = tide_domain_of(fid);
	hints->fabric.fabric = &domain->fabric->fid;
	if (*domain->interface)
		hints->domain.name = domain->interface;
	if (domain->family)
		hints->info.addr_format =
			domain->family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
	hints->domain.threading = domain->threading;
	hints->domain.data_progress = domain->automatic ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
	hints->domain.mr_mode = domain->mr_mode;
	if (domain->keys_in_av)
		hints->domain.auth_key_size = TIDE_FI_AV_AUTH_KEY;
	return true;
}

static int read_attributes(struct tide_domain *domain, const struct tide_hints *asked)
{
	int mr_mode = asked->domain.mr_mode;

	snprintf(domain->interface, sizeof(domain->interface), "%s",
		 asked->domain.name ? asked->domain.name : "");
	domain->family = tide_family_of_format(asked->info.addr_format);
	domain->threading = asked->domain.threading;
	domain->automatic = asked->domain.data_progress == FI_PROGRESS_AUTO;
	domain->mr_mode = mr_mode;
	domain->tclass = asked->domain.tclass;
	domain->caps = asked->info.caps | (asked->domain.caps & FI_DIRECTED_RECV);
	domain->connected = asked->ep.type == FI_EP_MSG;
	domain->virtual_addresses = mr_mode == TIDE_FI_MR_BASIC || mr_mode & FI_MR_VIRT_ADDR;
	domain->chooses_keys = mr_mode == TIDE_FI_MR_BASIC || mr_mode & FI_MR_PROV_KEY;
	domain->keys_in_av = tide_hints_keys_in_av(asked);
	if (domain->keys_in_av)
		return 0;
	return tide_key_set(&domain->key, asked->domain.auth_key, asked->domain.auth_key_size);
}

int tide_domain_open(struct fid_fabric *fabric_fid, struct fi_info *info, struct fid_domain **fid,
		     void *context)
{
	struct tide_fabric *fabric = tide_fabric_of(fabric_fid);
	struct tide_domain *domain;
	struct tide_hints asked;
	int ret = fid ? tide_info_read(&asked, fabric->version, info) : -FI_EINVAL;

	if (ret)
		return ret;
	domain = calloc(1, sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	ret = read_attributes(domain, &asked);
	if (!ret)
		ret = init_shared_state(domain);
	if (ret) {
		free_domain(domain);
		return ret;
	}
	domain->fid = (struct fid_domain){{FI_CLASS_DOMAIN, context, fid_ops}, ops, tide_mr_ops};
	domain->fabric = fabric;
	atomic_fetch_add(&fabric->users, 1);
	*fid = &domain->fid;
	return 0;
}

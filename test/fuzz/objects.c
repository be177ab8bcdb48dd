#include "fuzz/objects.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_ext_tide.h>
#include <rdma/providers/fi_prov.h>
#include <stdlib.h>

#include "fuzz/input.h"

#define API_VERSION FI_VERSION(1, 17)

struct fi_provider *fi_prov_ini(void);

static const size_t region_sizes[REGIONS] = {
	[REGION_LARGE] = 128 * TIDE_KIB, [REGION_SMALL] = 100, [REGION_READ_ONLY] = 100};

/* Kept for all runs. The entries are indexed by the scenario's `connected` and `serialised`. */
static struct fi_info *infos[2][2];
static struct fid_fabric *fabric;

static struct fi_info *get_info(struct fi_provider *provider, bool connected, bool serialised)
{
	struct fi_info *hints = fi_allocinfo(), *info = NULL;

	insist(hints, "out of memory");
	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_MULTI_RECV |
		      (connected ? 0 : FI_DIRECTED_RECV | FI_SOURCE);
	hints->ep_attr->type = connected ? FI_EP_MSG : FI_EP_RDM;
	hints->domain_attr->threading = serialised ? FI_THREAD_DOMAIN : FI_THREAD_SAFE;
	insist(!provider->getinfo(API_VERSION, "127.0.0.1", NULL, FI_SOURCE, hints, &info),
	       "fi_getinfo fails");
	fi_freeinfo(hints);
	info->fabric_attr->api_version = API_VERSION;
	return info;
}

static void open_fabric(void)
{
	struct fi_provider *provider;

	setenv("FI_TIDE_LINGER_MS", "0", 1); /* the clock stands still inside a call */
	provider = fi_prov_ini();
	for (int i = 0; i < 4; i++)
		infos[i / 2][i % 2] = get_info(provider, i / 2, i % 2);
	insist(!provider->fabric(infos[0][0]->fabric_attr, &fabric, NULL), "fi_fabric fails");
}

void objects_toggle_region(struct objects *objects, enum region_kind kind)
{
	uint64_t access = FI_REMOTE_READ | (kind == REGION_READ_ONLY ? 0 : FI_REMOTE_WRITE);
	struct region *region = &objects->regions[kind];
	size_t size = region_sizes[kind];

	if (!region->mr) {
		region->memory = malloc(size);
		insist(region->memory, "out of memory");
		memset(region->memory, 1, size);
		insist(!fi_mr_reg(objects->domain, region->memory, size, access, 0, kind, 0,
				  &region->mr, NULL),
		       "fi_mr_reg fails");
		return;
	}
	insist(!fi_close(&region->mr->fid), "a region does not close");
	for (size_t i = 0; kind == REGION_READ_ONLY && i < size; i++)
		insist(region->memory[i] == 1, "the peer has written to a read-only region");
	free(region->memory);
	region->mr = NULL;
}

bool objects_open_endpoint(struct objects *objects, struct fi_info *info)
{
	if (fi_endpoint(objects->domain, info, &objects->ep, NULL))
		return false;
	insist(!fi_ep_bind(objects->ep, &objects->cq->fid, FI_TRANSMIT | FI_RECV) &&
		       !fi_ep_bind(objects->ep, &objects->eq->fid, 0),
	       "the queues cannot be bound");
	if (objects->av)
		insist(!fi_ep_bind(objects->ep, &objects->av->fid, 0) &&
			       !fi_tide_notices(objects->ep, 1, 0),
		       "the AV cannot be bound");
	insist(!fi_enable(objects->ep), "fi_enable fails");
	return true;
}

void objects_close_endpoint(struct objects *objects)
{
	if (objects->ep)
		insist(!fi_close(&objects->ep->fid), "the endpoint does not close");
	objects->ep = NULL;
}

void objects_open(struct objects *objects, const struct scenario *scenario)
{
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_TAGGED, .size = 16};
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
	struct fi_eq_attr eq_attr = {0};

	setenv("FI_TIDE_TRANSPORTS", scenario->shm ? "shm,tcp" : "tcp", 1);
	setenv("FI_TIDE_UNEXPECTED_MAX", scenario->small_pool ? "2K" : "1M", 1);
	if (!fabric)
		open_fabric();
	*objects = (struct objects){.info = infos[scenario->connected][scenario->serialised]};
	insist(!fi_domain(fabric, objects->info, &objects->domain, NULL) &&
		       !fi_cq_open(objects->domain, &cq_attr, &objects->cq, NULL) &&
		       !fi_eq_open(fabric, &eq_attr, &objects->eq, NULL),
	       "the domain does not open");
	if (scenario->connected)
		insist(!fi_passive_ep(fabric, objects->info, &objects->pep, NULL) &&
			       !fi_pep_bind(objects->pep, &objects->eq->fid, 0) &&
			       !fi_listen(objects->pep),
		       "the passive endpoint does not open");
	else
		insist(!fi_av_open(objects->domain, &av_attr, &objects->av, NULL) &&
			       objects_open_endpoint(objects, objects->info),
		       "the endpoint does not open");
	for (enum region_kind kind = 0; kind < REGIONS; kind++)
		objects_toggle_region(objects, kind);
}

void objects_close(struct objects *objects)
{
	objects_close_endpoint(objects);
	for (enum region_kind kind = 0; kind < REGIONS; kind++) {
		if (objects->regions[kind].mr)
			objects_toggle_region(objects, kind);
	}
	insist(!fi_close(&objects->eq->fid) && !fi_close(&objects->cq->fid) &&
		       (!objects->av || !fi_close(&objects->av->fid)) &&
		       !fi_close(&objects->domain->fid),
	       "an object is still in use after the endpoint has closed");
}

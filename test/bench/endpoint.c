#include "bench/endpoint.h"

#include <string.h>

#include <rdma/fi_ext_tide.h>

#define API_VERSION FI_VERSION(1, 17)
#define BATCH 16

/* The provider's own entry, in preference to a utility provider's on top of it. */
static struct fi_info *choose(struct fi_info *list)
{
	for (struct fi_info *info = list; info; info = info->next) {
		if (!strcmp(info->fabric_attr->prov_name, options.provider))
			return fi_dupinfo(info);
	}
	return fi_dupinfo(list);
}

void endpoint_open_cq(struct endpoint *endpoint)
{
	struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_TAGGED, .size = 4096};

	if (options.blocking)
		attr.wait_obj = FI_WAIT_UNSPEC;
	CHECK(fi_cq_open(endpoint->domain, &attr, &endpoint->cq, NULL));
}

void endpoint_open_threaded(struct endpoint *endpoint, uint64_t caps, enum fi_threading threading)
{
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
	struct fi_info *hints = fi_allocinfo();
	struct fi_info *list;

	if (!hints)
		die("no memory for hints");
	hints->caps = FI_TAGGED | FI_DIRECTED_RECV | caps;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = threading;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = strdup(options.provider);
	CHECK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &list));
	*endpoint = (struct endpoint){.info = choose(list)};
	if (!endpoint->info)
		die("no memory for an fi_info");
	fi_freeinfo(list);
	fi_freeinfo(hints);

	endpoint->inject_size = endpoint->info->tx_attr->inject_size;
	CHECK(fi_fabric(endpoint->info->fabric_attr, &endpoint->fabric, NULL));
	CHECK(fi_domain(endpoint->fabric, endpoint->info, &endpoint->domain, NULL));
	CHECK(fi_av_open(endpoint->domain, &av_attr, &endpoint->av, NULL));
	endpoint_open_cq(endpoint);
}

void endpoint_open(struct endpoint *endpoint, uint64_t caps)
{
	endpoint_open_threaded(endpoint, caps,
			       options.thread_safe ? FI_THREAD_SAFE : FI_THREAD_DOMAIN);
}

struct fid_ep *endpoint_add_ep(struct endpoint *endpoint)
{
	struct fid_ep *ep;

	CHECK(fi_endpoint(endpoint->domain, endpoint->info, &ep, NULL));
	CHECK(fi_ep_bind(ep, &endpoint->av->fid, 0));
	CHECK(fi_ep_bind(ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV));
	if (endpoint->info->caps & FI_MULTI_RECV)
		CHECK(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &options.size,
				sizeof(options.size)));
	CHECK(fi_enable(ep));
	return ep;
}

fi_addr_t endpoint_insert(struct endpoint *endpoint, const void *name)
{
	fi_addr_t address;

	if (fi_av_insert(endpoint->av, name, 1, &address, 0, NULL) != 1)
		die("fi_av_insert refused an address");
	return address;
}

void endpoint_close(struct endpoint *endpoint)
{
	CHECK(fi_close(&endpoint->cq->fid));
	CHECK(fi_close(&endpoint->av->fid));
	CHECK(fi_close(&endpoint->domain->fid));
	CHECK(fi_close(&endpoint->fabric->fid));
	fi_freeinfo(endpoint->info);
}

static inline void take_completions(struct endpoint *endpoint,
				    const struct fi_cq_tagged_entry *entries, ssize_t count)
{
	if (count == -FI_EAGAIN) {
		if (team_crowded)
			sched_yield();
		return;
	}
	if (count == -FI_EAVAIL) {
		struct fi_cq_err_entry error = {0};

		CHECK(fi_cq_readerr(endpoint->cq, &error, 0));
		die("an operation failed: %s", fi_strerror(error.err));
	}
	endpoint_check(count, "fi_cq_read");
	for (ssize_t i = 0; i < count; i++) {
		if (entries[i].flags & FI_RECV) {
			endpoint->receiving--;
			endpoint->received_bytes += entries[i].len;
		} else {
			endpoint->sending--;
		}
	}
}

void endpoint_progress(struct endpoint *endpoint)
{
	struct fi_cq_tagged_entry entries[BATCH];

	take_completions(endpoint, entries, fi_cq_read(endpoint->cq, entries, BATCH));
}

void endpoint_block(struct endpoint *endpoint)
{
	struct fi_cq_tagged_entry entries[BATCH];

	take_completions(endpoint, entries, fi_cq_sread(endpoint->cq, entries, BATCH, NULL, -1));
}

static void progress_while_waiting(void *endpoint)
{
	endpoint_progress(endpoint);
}

void endpoint_join(struct endpoint *endpoint, uint64_t caps)
{
	struct card *card = &team_cards[team_rank];
	size_t size = sizeof(card->name);

	endpoint_open(endpoint, caps);
	endpoint->ep = endpoint_add_ep(endpoint);
	CHECK(fi_getname(&endpoint->ep->fid, card->name, &size));
	team_barrier();
	for (unsigned rank = 0; rank < team_size; rank++)
		endpoint->ranks[rank] = endpoint_insert(endpoint, team_cards[rank].name);
	team_barrier();
	team_while_waiting(progress_while_waiting, endpoint);
}

/* tide falls back from RDMA to TCP by itself, which must not pass for a result over RDMA. */
static void report_path(struct endpoint *endpoint)
{
	struct fid *snapshot;
	uint64_t path = FI_TIDE_PATH_NONE;

	CHECK(fi_tide_peer_query(endpoint->ep, endpoint->ranks[1], 0, &snapshot));
	CHECK(fi_tide_peer_get(snapshot, FI_TIDE_PEER_PATH, &path));
	CHECK(fi_close(snapshot));
	team_report("path", (double) path);
}

void endpoint_leave(struct endpoint *endpoint)
{
	if (options.apart && !team_rank && !strcmp(options.provider, "tide"))
		report_path(endpoint);
	team_barrier();
	/* Some providers fail leftover receives when a peer closes, so nobody may still look. */
	team_while_waiting(NULL, NULL);
	team_barrier();
	CHECK(fi_close(&endpoint->ep->fid));
	endpoint_close(endpoint);
}

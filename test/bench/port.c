#include "bench/port.h"

#include <string.h>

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

void port_open_cq(struct port *port)
{
	struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_TAGGED, .size = 4096};

	CHECK(fi_cq_open(port->domain, &attr, &port->cq, NULL));
}

void port_open_threaded(struct port *port, uint64_t caps, enum fi_threading threading)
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
	*port = (struct port){.info = choose(list)};
	if (!port->info)
		die("no memory for an fi_info");
	fi_freeinfo(list);
	fi_freeinfo(hints);

	port->inject_size = port->info->tx_attr->inject_size;
	CHECK(fi_fabric(port->info->fabric_attr, &port->fabric, NULL));
	CHECK(fi_domain(port->fabric, port->info, &port->domain, NULL));
	CHECK(fi_av_open(port->domain, &av_attr, &port->av, NULL));
	port_open_cq(port);
}

void port_open(struct port *port, uint64_t caps)
{
	port_open_threaded(port, caps, FI_THREAD_DOMAIN);
}

struct fid_ep *port_add_endpoint(struct port *port)
{
	struct fid_ep *ep;

	CHECK(fi_endpoint(port->domain, port->info, &ep, NULL));
	CHECK(fi_ep_bind(ep, &port->av->fid, 0));
	CHECK(fi_ep_bind(ep, &port->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(ep));
	return ep;
}

fi_addr_t port_insert(struct port *port, const void *name)
{
	fi_addr_t address;

	if (fi_av_insert(port->av, name, 1, &address, 0, NULL) != 1)
		die("fi_av_insert refused an address");
	return address;
}

void port_close(struct port *port)
{
	CHECK(fi_close(&port->cq->fid));
	CHECK(fi_close(&port->av->fid));
	CHECK(fi_close(&port->domain->fid));
	CHECK(fi_close(&port->fabric->fid));
	fi_freeinfo(port->info);
}

void port_progress(struct port *port)
{
	struct fi_cq_tagged_entry entries[BATCH];
	ssize_t count = fi_cq_read(port->cq, entries, BATCH);

	if (count == -FI_EAGAIN) {
		if (team_crowded)
			sched_yield();
		return;
	}
	if (count == -FI_EAVAIL) {
		struct fi_cq_err_entry error = {0};

		CHECK(fi_cq_readerr(port->cq, &error, 0));
		die("an operation failed: %s", fi_strerror(error.err));
	}
	port_check(count, "fi_cq_read");
	for (ssize_t i = 0; i < count; i++) {
		if (entries[i].flags & FI_RECV) {
			port->receiving--;
			port->received_bytes += entries[i].len;
		} else {
			port->sending--;
		}
	}
}

static void progress_while_waiting(void *port)
{
	port_progress(port);
}

void port_join(struct port *port, uint64_t caps)
{
	struct card *card = &team_cards[team_rank];
	size_t size = sizeof(card->name);

	port_open(port, caps);
	port->ep = port_add_endpoint(port);
	CHECK(fi_getname(&port->ep->fid, card->name, &size));
	team_barrier();
	for (unsigned rank = 0; rank < team_size; rank++)
		port->ranks[rank] = port_insert(port, team_cards[rank].name);
	team_barrier();
	team_while_waiting(progress_while_waiting, port);
}

void port_leave(struct port *port)
{
	team_barrier();
	/* Some providers fail leftover receives when a peer closes, so nobody may still look. */
	team_while_waiting(NULL, NULL);
	team_barrier();
	CHECK(fi_close(&port->ep->fid));
	port_close(port);
}

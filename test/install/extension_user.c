/* A whole program that uses the extension. It is both C and C++, and fits every revision. */
#include <rdma/fi_ext_tide.h>

#include <stdio.h>
#include <stdlib.h>

#include <rdma/fi_cm.h>

#define MUST(call) must(call, #call)

static void must(long status, const char *call)
{
	if (status >= 0)
		return;
	fprintf(stderr, "%s: %s\n", call, fi_strerror((int) -status));
	exit(1);
}

int main(void)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fi_av_attr av_attr;
	struct fi_cq_attr cq_attr;
	struct fi_tide_purged purged;
	char name[FI_NAME_MAX], buffer[8];
	size_t length = sizeof(name);
	fi_addr_t peer;

	if (!hints)
		return 1;
	memset(&av_attr, 0, sizeof(av_attr));
	memset(&cq_attr, 0, sizeof(cq_attr));
	hints->caps = FI_MSG | FI_DIRECTED_RECV;
	hints->ep_attr->type = FI_EP_RDM;
	MUST(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &info));
	MUST(fi_fabric(info->fabric_attr, &fabric, NULL));
	MUST(fi_domain(fabric, info, &domain, NULL));
	MUST(fi_av_open(domain, &av_attr, &av, NULL));
	MUST(fi_cq_open(domain, &cq_attr, &cq, NULL));
	MUST(fi_endpoint(domain, info, &ep, NULL));
	MUST(fi_ep_bind(ep, &av->fid, 0));
	MUST(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(fi_enable(ep));
	MUST(fi_getname(&ep->fid, name, &length));
	MUST(fi_av_insert(av, name, 1, &peer, 0, NULL));

	MUST(fi_recv(ep, buffer, sizeof(buffer), NULL, peer, NULL));
	MUST(fi_tide_srx_remove_peer(ep, peer, 0, &purged));
	printf("revision %d purged %u posted receive\n", FI_TIDE_REVISION,
	       (unsigned int) purged.posted);

	MUST(fi_close(&ep->fid));
	MUST(fi_close(&cq->fid));
	MUST(fi_close(&av->fid));
	MUST(fi_close(&domain->fid));
	MUST(fi_close(&fabric->fid));
	fi_freeinfo(info);
	fi_freeinfo(hints);
	return purged.posted != 1;
}

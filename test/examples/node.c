#include "node.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <rdma/fi_cm.h>

void die(const char *format, ...)
{
	va_list arguments;

	fflush(stdout);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	_Exit(EXIT_FAILURE);
}

void must(ssize_t result, const char *call)
{
	if (result < 0)
		die("%s: %s", call, fi_strerror((int) -result));
}

double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double) time.tv_sec + (double) time.tv_nsec / 1e9;
}

static struct fi_info *find_provider(uint16_t port)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_info *info;
	char service[8];

	if (!hints)
		die("out of memory");
	hints->caps = FI_TAGGED | FI_DIRECTED_RECV;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->av_type = FI_AV_TABLE;
	snprintf(service, sizeof(service), "%u", port);
	MUST(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", service, FI_SOURCE, hints, &info));
	fi_freeinfo(hints);
	return info;
}

void node_open(struct node *node, uint16_t port)
{
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_MSG};
	size_t size = sizeof(node->name);

	node->info = find_provider(port);
	MUST(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
	MUST(fi_domain(node->fabric, node->info, &node->domain, NULL));
	MUST(fi_av_open(node->domain, &av_attr, &node->av, NULL));
	MUST(fi_cq_open(node->domain, &cq_attr, &node->cq, NULL));
	MUST(fi_endpoint(node->domain, node->info, &node->ep, NULL));
	MUST(fi_ep_bind(node->ep, &node->av->fid, 0));
	MUST(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(fi_enable(node->ep));
	MUST(fi_getname(&node->ep->fid, &node->name, &size));
}

void node_close(struct node *node)
{
	MUST(fi_close(&node->ep->fid));
	MUST(fi_close(&node->cq->fid));
	MUST(fi_close(&node->av->fid));
	MUST(fi_close(&node->domain->fid));
	MUST(fi_close(&node->fabric->fid));
	fi_freeinfo(node->info);
	*node = (struct node){0};
}

fi_addr_t node_insert(struct node *node, const struct sockaddr_in *name)
{
	fi_addr_t index;

	if (fi_av_insert(node->av, name, 1, &index, 0, NULL) != 1)
		die("fi_av_insert refused port %u", ntohs(name->sin_port));
	return index;
}

bool node_poll(struct node *node, struct fi_cq_err_entry *completion)
{
	struct fi_cq_msg_entry entry;
	ssize_t count = fi_cq_read(node->cq, &entry, 1);

	*completion = (struct fi_cq_err_entry){0};
	if (count == -FI_EAGAIN)
		return false;
	if (count == -FI_EAVAIL) {
		MUST(fi_cq_readerr(node->cq, completion, 0));
		return true;
	}
	must(count, "fi_cq_read");
	completion->op_context = entry.op_context;
	completion->len = entry.len;
	return true;
}

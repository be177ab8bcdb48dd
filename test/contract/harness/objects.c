#include "contract/harness/objects.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "contract/harness/op.h"

const char *test_address(void)
{
	const char *address = getenv("TIDE_TEST_ADDRESS");

	return address ? address : "127.0.0.1";
}

enum fi_tide_path expected_path(void)
{
	const char *allowed = getenv("FI_TIDE_TRANSPORTS");

	if (!allowed || strstr(allowed, "shm"))
		return FI_TIDE_PATH_SHM;
	return strstr(allowed, "verbs") ? FI_TIDE_PATH_VERBS : FI_TIDE_PATH_TCP;
}

static enum fi_threading test_threading(void)
{
	const char *model = getenv("TIDE_TEST_THREADING");

	if (!model || !strcmp(model, "domain"))
		return FI_THREAD_DOMAIN;
	CHECK(!strcmp(model, "safe"), "TIDE_TEST_THREADING is neither domain nor safe");
	return FI_THREAD_SAFE;
}

struct fi_info *hints_for(struct config config)
{
	struct fi_info *hints = fi_allocinfo();

	CHECK_TRUE(hints);
	hints->caps = config.caps ? config.caps : DEFAULT_CAPS;
	hints->ep_attr->type = config.type ? config.type : FI_EP_RDM;
	hints->ep_attr->rx_ctx_cnt = config.srx ? FI_SHARED_CONTEXT : 0;
	hints->domain_attr->threading = config.threading ? config.threading : test_threading();
	hints->domain_attr->data_progress = config.progress ? config.progress : FI_PROGRESS_MANUAL;
	hints->domain_attr->av_type = config.av_type;
	hints->tx_attr->size = config.tx_size;
	hints->tx_attr->op_flags = config.tx_flags;
	hints->rx_attr->op_flags = config.rx_flags;
	if (config.adjust)
		config.adjust(hints);
	return hints;
}

static void get_info(struct node *node)
{
	const struct config *config = &node->config;
	struct fi_info *hints = hints_for(*config);
	char port[8];

	(void) snprintf(port, sizeof(port), "%u", config->port);
	CHECK_OK(fi_getinfo(config->version ? config->version : TEST_VERSION,
			    config->host ? config->host : test_address(), port, FI_SOURCE, hints,
			    &node->info));
	fi_freeinfo(hints);
	node->info->domain_attr->mr_mode |= config->mr_mode;
	if (config->tx_size)
		node->info->tx_attr->size = config->tx_size;
}

static void open_domain(struct node *node)
{
	const struct node *host = node->config.beside;
	struct fi_av_attr av_attr = {.type = node->config.av_type,
				     .rx_ctx_bits = node->config.rx_ctx_bits,
				     .count = node->config.av_count,
				     .flags = node->config.av_flags};

	if (host) {
		node->fabric = host->fabric;
		node->domain = host->domain;
		node->av = host->av;
		node->srx = node->config.srx ? host->srx : NULL;
		return;
	}
	CHECK_OK(fi_fabric(node->info->fabric_attr, &node->fabric, NULL));
	CHECK_OK(fi_domain(node->fabric, node->info, &node->domain, NULL));
	if (node->config.type != FI_EP_MSG)
		CHECK_OK(fi_av_open(node->domain, &av_attr, &node->av, NULL));
	if (node->config.srx)
		CHECK_OK(fi_srx_context(node->domain, node->info->rx_attr, &node->srx, NULL));
}

static void open_queues(struct node *node)
{
	const struct config *config = &node->config;
	struct fi_eq_attr eq = {.wait_obj = config->wait};
	struct fi_cntr_attr counter = {.events = FI_CNTR_EVENTS_COMP, .wait_obj = config->wait};
	struct fi_cq_attr cq = {.format = config->format ? config->format : FI_CQ_FORMAT_TAGGED,
				.size = config->cq_size,
				.wait_obj = config->wait};

	CHECK_OK(fi_eq_open(node->fabric, &eq, &node->eq, NULL));
	CHECK_OK(fi_cq_open(node->domain, &cq, &node->cq, NULL));
	if (config->counters) {
		CHECK_OK(fi_cntr_open(node->domain, &counter, &node->tx_counter, NULL));
		CHECK_OK(fi_cntr_open(node->domain, &counter, &node->rx_counter, NULL));
	}
}

void node_enable(struct node *node, struct fid_ep *ep)
{
	uint64_t selective = node->config.selective ? FI_SELECTIVE_COMPLETION : 0;

	if (node->av)
		CHECK_OK(fi_ep_bind(ep, &node->av->fid, 0));
	if (node->srx)
		CHECK_OK(fi_ep_bind(ep, &node->srx->fid, 0));
	CHECK_OK(fi_ep_bind(ep, &node->eq->fid, 0));
	CHECK_OK(fi_ep_bind(ep, &node->cq->fid, FI_TRANSMIT | FI_RECV | selective));
	if (node->config.counters) {
		CHECK_OK(fi_ep_bind(ep, &node->tx_counter->fid, FI_SEND | FI_READ | FI_WRITE));
		CHECK_OK(fi_ep_bind(ep, &node->rx_counter->fid, FI_RECV));
	}
	CHECK_OK(fi_enable(ep));
	if (node->config.notices)
		CHECK_OK(fi_tide_notices(ep, 1, 0));
	node->ep = ep;
	node->rx = node->srx ? node->srx : ep;
}

void node_name(struct node *node, struct fid *fid)
{
	node->name_size = sizeof(node->name);
	CHECK_OK(fi_getname(fid, &node->name, &node->name_size));
}

void objects_open(struct node *node)
{
	struct fid_ep *ep;

	get_info(node);
	open_domain(node);
	open_queues(node);
	if (node->config.bare)
		return;
	CHECK_OK(fi_endpoint(node->domain, node->info, &ep, node));
	node_enable(node, ep);
	node_name(node, &ep->fid);
}

void objects_close(struct node *node)
{
	regions_release(node);
	CLOSE(node->ep);
	CLOSE(node->listener);
	if (!node->config.beside)
		CLOSE(node->srx);
	CLOSE(node->tx_counter);
	CLOSE(node->rx_counter);
	CLOSE(node->cq);
	CLOSE(node->eq);
	if (!node->config.beside) {
		CLOSE(node->av);
		CLOSE(node->domain);
		CLOSE(node->fabric);
	}
	fi_freeinfo(node->info);
	ops_release(node);
}

static bool poll_cq(struct node *node)
{
	struct completion got = {.source = FI_ADDR_NOTAVAIL};
	ssize_t count = fi_cq_readfrom(node->cq, &got.entry, 1, &got.source);

	if (count == -FI_EAGAIN)
		return false;
	if (count == -FI_EAVAIL) {
		got.entry.err_data = &got.sender;
		got.entry.err_data_size = sizeof(got.sender);
		count = fi_cq_readerr(node->cq, &got.entry, 0);
		CHECK(got.entry.err > 0, "an error entry has the code %d", got.entry.err);
	}
	CHECK_EQ(count, 1);
	got.order = node->completions++;
	if (got.entry.op_context) {
		op_record(got.entry.op_context, &got);
	} else {
		node->strays[node->stray_count % STRAYS_MAX] = got;
		node->stray_count++;
	}
	return true;
}

static bool poll_eq(struct node *node)
{
	struct event got = {0};
	struct fi_eq_err_entry error = {.err_data = got.bytes, .err_data_size = sizeof(got.bytes)};
	ssize_t size = fi_eq_read(node->eq, &got.type, got.bytes, sizeof(got.bytes), 0);

	if (size == -FI_EAGAIN)
		return false;
	if (size == -FI_EAVAIL) {
		CHECK_EQ(fi_eq_readerr(node->eq, &error, 0), sizeof(error));
		got.type = 0;
		got.err = error.err;
		got.size = error.err_data_size;
		got.fid = error.fid;
	} else {
		CHECK(size > 0, "fi_eq_read gave %zd", size);
		got.size = (size_t) size;
		got.fid = got.notice.fid; /* every kind of entry starts with it */
	}
	node->events[node->event_count % EVENTS_MAX] = got;
	node->event_count++;
	return true;
}

bool objects_poll(struct node *node)
{
	bool any = false;

	while (node->cq && poll_cq(node))
		any = true;
	while (node->eq && poll_eq(node))
		any = true;
	return any;
}

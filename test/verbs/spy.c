#include "spy.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <infiniband/verbs.h>

#include "contract/harness/check.h"
#include "feign.h"

#undef ibv_reg_mr

struct spy spy;

/* An rkey descriptor, as it is sent. */
static struct {
	uint64_t address;
	uint32_t key;
	uint32_t size;
} exported;

static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
static int (*real_poll_cq)(struct ibv_cq *, int, struct ibv_wc *);
static struct ibv_mw *(*real_alloc_mw)(struct ibv_pd *, enum ibv_mw_type);
static atomic_size_t reads_in_flight, bytes_in_flight;

void *real_symbol(const char *name)
{
	void *symbol = dlsym(dlopen("libibverbs.so.1", RTLD_LAZY), name);

	CHECK(symbol, "libibverbs has no %s", name);
	return symbol;
}

static void swap_key(struct ibv_send_wr *first)
{
	for (struct ibv_send_wr *request = first; request; request = request->next) {
		if (request->opcode == IBV_WR_SEND_WITH_IMM && !exported.size) {
			/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
			memcpy(&exported, (void *) (uintptr_t) request->sg_list->addr,
			       sizeof(exported));
		} else if (request->opcode == IBV_WR_RDMA_READ && !spy.swapped) {
			CHECK_TRUE(request->sg_list->length <= exported.size);
			request->wr.rdma.remote_addr = exported.address;
			request->wr.rdma.rkey = exported.key;
			spy.swapped = true;
		}
	}
}

static void count_request(const struct ibv_send_wr *request)
{
	struct spy_counts *counts = &spy.counts;

	if (request->opcode == IBV_WR_SEND && !request->num_sge)
		return;
	counts->requests++;
	switch (request->opcode) {
	case IBV_WR_BIND_MW:
		counts->binds++;
		break;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		counts->writes++;
		break;
	case IBV_WR_RDMA_READ:
		counts->reads++;
		if (++reads_in_flight > counts->most_reads)
			counts->most_reads = reads_in_flight;
		bytes_in_flight += request->sg_list->length;
		if (bytes_in_flight > counts->most_read_bytes)
			counts->most_read_bytes = bytes_in_flight;
		break;
	default:
		counts->sends++;
	}
}

static int spy_on_post(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **refused)
{
	size_t before = spy.counts.requests;

	if (spy.swaps_key)
		swap_key(first);
	if (first->opcode == IBV_WR_RDMA_WRITE_WITH_IMM &&
	    atomic_exchange(&spy.spoils_write, false))
		first->wr.rdma.rkey ^= 1;
	for (const struct ibv_send_wr *request = first; request; request = request->next)
		count_request(request);
	spy.counts.doorbells += spy.counts.requests != before;
	return real_post_send(qp, first, refused);
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *completions)
{
	int count = real_poll_cq(cq, room, completions);

	for (int i = 0; i < count; i++) {
		if (completions[i].status == IBV_WC_SUCCESS &&
		    completions[i].opcode == IBV_WC_RDMA_WRITE &&
		    atomic_exchange(&spy.loses_ack, false)) {
			completions[i].status = IBV_WC_RETRY_EXC_ERR;
			return i + 1;
		}
		if (completions[i].status == IBV_WC_SUCCESS &&
		    completions[i].opcode == IBV_WC_RDMA_READ) {
			reads_in_flight--;
			bytes_in_flight -= completions[i].byte_len;
		}
	}
	return count;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	spy.counts.windows++;
	return real_alloc_mw(pd, type);
}

/* The calls of the data path are inline, and go through the context. */
INTERPOSED struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_context_ops *ops = &pd->context->ops;

	if (ops->post_send != spy_on_post) {
		real_post_send = ops->post_send;
		real_poll_cq = ops->poll_cq;
		real_alloc_mw = ops->alloc_mw;
		ops->post_send = spy_on_post;
		ops->poll_cq = poll_cq;
		ops->alloc_mw = real_alloc_mw ? alloc_mw : NULL;
	}
	return REAL(ibv_create_qp)(pd, qp_init_attr);
}

INTERPOSED int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	int ret = REAL(ibv_query_device)(context, device_attr);

	feign_limits(context, device_attr);
	if (!ret && spy.read_depth && spy.read_depth < device_attr->max_qp_rd_atom)
		device_attr->max_qp_rd_atom = spy.read_depth;
	return ret;
}

INTERPOSED void ibv_ack_cq_events(struct ibv_cq *cq, unsigned nevents)
{
	spy.counts.wake_ups += nevents;
	REAL(ibv_ack_cq_events)(cq, nevents);
}

INTERPOSED enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return spy.fork_unsafe ? IBV_FORK_DISABLED : REAL(ibv_is_fork_initialized)();
}

/* The kernel shows MADV_DONTFORK as the flag "dc" of a mapping. */
static bool is_kept_from_child(uintptr_t address)
{
	FILE *maps = fopen("/proc/self/smaps", "re");
	bool inside = false, kept = false;
	char line[512], *rest;

	CHECK_TRUE(maps);
	while (fgets(line, sizeof(line), maps)) {
		uintptr_t start = strtoul(line, &rest, 16);

		if (*rest == '-')
			inside = start <= address && address < strtoul(rest + 1, NULL, 16);
		else if (inside && strstr(line, "VmFlags:"))
			kept = strstr(line, " dc");
	}
	fclose(maps);
	return kept;
}

static void note_registration(const void *addr)
{
	spy.counts.registrations++;
	if (!spy.fork_unsafe)
		return;
	spy.registered++;
	spy.inherited += !is_kept_from_child((uintptr_t) addr);
}

/* The macro ibv_reg_mr calls either of these two, as the compiler decides. */
INTERPOSED struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t) addr, (unsigned) access);
}

INTERPOSED struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
					   uint64_t iova, unsigned access)
{
	note_registration(addr);
	return REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
}

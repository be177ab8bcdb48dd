#include "spy.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <infiniband/verbs.h>

#include "contract/harness/check.h"

#undef ibv_reg_mr

#define INTERPOSED __attribute__((visibility("default")))
#define REAL(name) (__extension__(__typeof__(&(name))) real_symbol(#name))

struct spy spy;

/* An rkey descriptor, as it is sent. */
static struct {
	uint64_t address;
	uint32_t key;
	uint32_t size;
} exported;

static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);

static void *real_symbol(const char *name)
{
	void *symbol = dlsym(dlopen("libibverbs.so.1", RTLD_LAZY), name);

	CHECK(symbol, "libibverbs has no %s", name);
	return symbol;
}

static int post_swapped(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **refused)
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
	return real_post_send(qp, first, refused);
}

/* ibv_post_send is inline, and calls through the context. */
INTERPOSED struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_context_ops *ops = &pd->context->ops;

	if (spy.swaps_key && ops->post_send != post_swapped) {
		real_post_send = ops->post_send;
		ops->post_send = post_swapped;
	}
	return REAL(ibv_create_qp)(pd, qp_init_attr);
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
	if (!spy.fork_unsafe)
		return;
	spy.registered++;
	spy.inherited += !is_kept_from_child((uintptr_t) addr);
}

/* The macro ibv_reg_mr calls either of these two, as the compiler decides. */
INTERPOSED struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	note_registration(addr);
	return REAL(ibv_reg_mr)(pd, addr, length, access);
}

INTERPOSED struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
					   uint64_t iova, unsigned access)
{
	note_registration(addr);
	return REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
}

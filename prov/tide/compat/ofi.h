/*
 * libfabric's headers, and what 2.x added to those of 1.17. One binary built on the older headers
 * serves the newer library, so the additions are spelled out here, and checked against the real
 * ones whenever those are installed.
 */
#ifndef TIDE_COMPAT_OFI_H
#define TIDE_COMPAT_OFI_H

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_eq.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include "util/base.h"

_Static_assert(sizeof(void *) == 8 && sizeof(size_t) == 8, "tide needs a 64-bit target");

/* The oldest API that tide serves. Earlier ones have shorter error entries and attributes. */
#define TIDE_FI_VERSION_MIN FI_VERSION(1, 5)

/* tide serves every API of a major version that it knows, since minor versions only add to it. */
#define TIDE_FI_VERSION_MAX FI_VERSION(2, UINT16_MAX)

#define TIDE_FI_AV_USER_ID (1ULL << 41)

/* Since 2.2: a flag of fi_av_insert, and the error of a transfer that it rules out. */
#define TIDE_FI_FIREWALL_ADDR (1ULL << 42)
#define TIDE_FI_EFIREWALLADDR 271

/* Before 2.0 these two bits were flags for registering device memory. */
#define TIDE_FI_TAGGED_DIRECTED_RECV (1ULL << 45)
#define TIDE_FI_TAGGED_MULTI_RECV (1ULL << 46)

/* Since 1.20: a flag, and the domain's auth_key_size that puts the keys in its AVs. */
#define TIDE_FI_AUTH_KEY (1ULL << 57)
#define TIDE_FI_AV_AUTH_KEY SIZE_MAX

/* 2.x warns of the real names, which older applications still use. */
#define TIDE_FI_MR_BASIC (1 << 0)
#define TIDE_FI_MR_SCALABLE (1 << 1)

/* Each of these continues one of libfabric's enumerations. */
#define TIDE_FI_DIFF (FI_MSWAP + 1)
#define TIDE_FI_PROGRESS_CONTROL_UNIFIED (FI_PROGRESS_MANUAL + 1)
#define TIDE_FI_CNTR_EVENTS_BYTES (FI_CNTR_EVENTS_COMP + 1) /* since 1.22 */
#define TIDE_FI_SOCKADDR_IP 17U

enum {
	TIDE_FI_OPT_CUDA_API_PERMITTED = FI_OPT_XPU_TRIGGER + 1,
	TIDE_FI_OPT_SHARED_MEMORY_PERMITTED,
	TIDE_FI_OPT_MAX_MSG_SIZE,
	TIDE_FI_OPT_MAX_TAGGED_SIZE,
	TIDE_FI_OPT_MAX_RMA_SIZE,
	TIDE_FI_OPT_MAX_ATOMIC_SIZE,
	TIDE_FI_OPT_INJECT_MSG_SIZE,
	TIDE_FI_OPT_INJECT_TAGGED_SIZE,
	TIDE_FI_OPT_INJECT_RMA_SIZE,
	TIDE_FI_OPT_INJECT_ATOMIC_SIZE,
	TIDE_FI_OPT_FIREWALL_ADDR
};

/* struct fi_ops_av, which gained its last three slots in 1.20. */
struct tide_ops_av {
	size_t size;
	int (*insert)(struct fid_av *av, const void *addr, size_t count, fi_addr_t *fi_addr,
		      uint64_t flags, void *context);
	int (*insertsvc)(struct fid_av *av, const char *node, const char *service,
			 fi_addr_t *fi_addr, uint64_t flags, void *context);
	int (*insertsym)(struct fid_av *av, const char *node, size_t nodecnt, const char *service,
			 size_t svccnt, fi_addr_t *fi_addr, uint64_t flags, void *context);
	int (*remove)(struct fid_av *av, fi_addr_t *fi_addr, size_t count, uint64_t flags);
	int (*lookup)(struct fid_av *av, fi_addr_t fi_addr, void *addr, size_t *addrlen);
	const char *(*straddr)(struct fid_av *av, const void *addr, char *buf, size_t *len);
	int (*av_set)(struct fid_av *av, struct fi_av_set_attr *attr, struct fid_av_set **av_set,
		      void *context);
	int (*insert_auth_key)(struct fid_av *av, const void *auth_key, size_t auth_key_size,
			       fi_addr_t *fi_addr, uint64_t flags);
	int (*lookup_auth_key)(struct fid_av *av, fi_addr_t fi_addr, void *auth_key,
			       size_t *auth_key_size);
	int (*set_user_id)(struct fid_av *av, fi_addr_t fi_addr, fi_addr_t user_id, uint64_t flags);
};

/* struct fi_cq_err_entry, which gained src_addr in 1.20. */
struct tide_cq_err_entry {
	void *op_context;
	uint64_t flags;
	size_t len;
	void *buf;
	uint64_t data;
	uint64_t tag;
	size_t olen;
	int err;
	int prov_errno;
	void *err_data;
	size_t err_data_size;
	fi_addr_t src_addr;
};

/* struct fi_mr_auth_key, since 1.20. */
struct tide_mr_auth_key {
	struct fid_av *av;
	fi_addr_t src_addr;
};

/* What follows tclass in struct fi_domain_attr. */
struct tide_domain_attr_tail {
	size_t max_ep_auth_key;	     /* since 1.20 */
	uint32_t max_group_id;	     /* since 2.0 */
	uint64_t max_cntr_value;     /* since 2.5 */
	uint64_t max_err_cntr_value; /* since 2.5 */
};

#define TIDE_DOMAIN_ATTR_TAIL (offsetof(struct fi_domain_attr, tclass) + sizeof(size_t))

#define TIDE_HEADERS_SINCE(major, minor)                                                           \
	(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= FI_VERSION(major, minor))
#define TIDE_SAME_VALUE(name) _Static_assert((uint64_t) TIDE_##name == (uint64_t) (name), #name)
#define TIDE_SAME_PLACE(type, member)                                                              \
	_Static_assert(offsetof(struct tide_##type, member) == offsetof(struct fi_##type, member), \
		       #member)
#define TIDE_SAME_TAIL(member)                                                                     \
	_Static_assert(TIDE_DOMAIN_ATTR_TAIL + offsetof(struct tide_domain_attr_tail, member) ==   \
			       offsetof(struct fi_domain_attr, member),                            \
		       #member)

TIDE_SAME_PLACE(ops_av, av_set);
TIDE_SAME_PLACE(cq_err_entry, err_data_size);

#if TIDE_HEADERS_SINCE(2, 0)
TIDE_SAME_VALUE(FI_AV_USER_ID);
TIDE_SAME_VALUE(FI_AUTH_KEY);
TIDE_SAME_VALUE(FI_AV_AUTH_KEY);
TIDE_SAME_VALUE(FI_CNTR_EVENTS_BYTES);
TIDE_SAME_VALUE(FI_TAGGED_DIRECTED_RECV);
TIDE_SAME_VALUE(FI_TAGGED_MULTI_RECV);
TIDE_SAME_VALUE(FI_PROGRESS_CONTROL_UNIFIED);
TIDE_SAME_VALUE(FI_OPT_CUDA_API_PERMITTED);
TIDE_SAME_VALUE(FI_OPT_SHARED_MEMORY_PERMITTED);
TIDE_SAME_VALUE(FI_OPT_MAX_MSG_SIZE);
TIDE_SAME_VALUE(FI_OPT_MAX_TAGGED_SIZE);
TIDE_SAME_VALUE(FI_OPT_MAX_RMA_SIZE);
TIDE_SAME_VALUE(FI_OPT_MAX_ATOMIC_SIZE);
TIDE_SAME_VALUE(FI_OPT_INJECT_MSG_SIZE);
TIDE_SAME_VALUE(FI_OPT_INJECT_TAGGED_SIZE);
TIDE_SAME_VALUE(FI_OPT_INJECT_RMA_SIZE);
TIDE_SAME_VALUE(FI_OPT_INJECT_ATOMIC_SIZE);
TIDE_SAME_PLACE(ops_av, insert_auth_key);
TIDE_SAME_PLACE(ops_av, lookup_auth_key);
TIDE_SAME_PLACE(ops_av, set_user_id);
TIDE_SAME_PLACE(cq_err_entry, src_addr);
TIDE_SAME_PLACE(mr_auth_key, src_addr);
TIDE_SAME_TAIL(max_ep_auth_key);
TIDE_SAME_TAIL(max_group_id);
#endif

#if TIDE_HEADERS_SINCE(2, 6)
TIDE_SAME_VALUE(FI_DIFF);
TIDE_SAME_VALUE(FI_EFIREWALLADDR);
TIDE_SAME_VALUE(FI_FIREWALL_ADDR);
TIDE_SAME_VALUE(FI_OPT_FIREWALL_ADDR);
TIDE_SAME_VALUE(FI_SOCKADDR_IP);
TIDE_SAME_TAIL(max_cntr_value);
TIDE_SAME_TAIL(max_err_cntr_value);
#endif

#endif

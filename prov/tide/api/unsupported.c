/* libfabric's wrappers call most slots unchecked, so each needs a function that says no. */
#include "api/fid.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter) */

#define REFUSE(type, name, ...)                                                                    \
	type name(__VA_ARGS__)                                                                     \
	{                                                                                          \
		return -FI_ENOSYS;                                                                 \
	}

REFUSE(int, tide_no_bind, struct fid *fid, struct fid *other, uint64_t flags)
REFUSE(int, tide_no_control, struct fid *fid, int command, void *argument)
REFUSE(int, tide_no_ops_open, struct fid *fid, const char *name, uint64_t flags, void **ops,
       void *context)
REFUSE(int, tide_no_tostr, const struct fid *fid, char *buffer, size_t size)
REFUSE(int, tide_no_ops_set, struct fid *fid, const char *name, uint64_t flags, void *ops,
       void *context)
REFUSE(int, tide_no_wait_set, struct fid_fabric *fabric, struct fi_wait_attr *attr,
       struct fid_wait **set)
REFUSE(int, tide_no_poll_set, struct fid_domain *domain, struct fi_poll_attr *attr,
       struct fid_poll **set)
REFUSE(int, tide_no_collective, struct fid_domain *domain, enum fi_collective_op op,
       struct fi_collective_attr *attr, uint64_t flags)
REFUSE(int, tide_no_av_set, struct fid_av *av, struct fi_av_set_attr *attr, struct fid_av_set **set,
       void *context)
REFUSE(int, tide_no_insert_auth_key, struct fid_av *av, const void *key, size_t size,
       fi_addr_t *addr, uint64_t flags)
REFUSE(int, tide_no_lookup_auth_key, struct fid_av *av, fi_addr_t addr, void *key, size_t *size)
REFUSE(int, tide_no_join, struct fid_ep *ep, const void *addr, uint64_t flags,
       struct fid_mc **group, void *context)

#define SOURCE struct fid_ep *ep, const void *buffer, size_t count, void *desc
#define RESULT void *result, void *result_desc, fi_addr_t group

REFUSE(static ssize_t, no_barrier, struct fid_ep *ep, fi_addr_t group, void *context)
REFUSE(static ssize_t, no_barrier2, struct fid_ep *ep, fi_addr_t group, uint64_t flags,
       void *context)
REFUSE(static ssize_t, no_broadcast, struct fid_ep *ep, void *buffer, size_t count, void *desc,
       fi_addr_t group, fi_addr_t root, enum fi_datatype datatype, uint64_t flags, void *context)
REFUSE(static ssize_t, no_exchange, SOURCE, RESULT, enum fi_datatype datatype, uint64_t flags,
       void *context)
REFUSE(static ssize_t, no_reduction, SOURCE, RESULT, enum fi_datatype datatype, enum fi_op op,
       uint64_t flags, void *context)
REFUSE(static ssize_t, no_rooted_exchange, SOURCE, RESULT, fi_addr_t root,
       enum fi_datatype datatype, uint64_t flags, void *context)
REFUSE(static ssize_t, no_rooted_reduction, SOURCE, RESULT, fi_addr_t root,
       enum fi_datatype datatype, enum fi_op op, uint64_t flags, void *context)
REFUSE(static ssize_t, no_collective_msg, struct fid_ep *ep, const struct fi_msg_collective *msg,
       struct fi_ioc *results, void **result_desc, size_t result_count, uint64_t flags)

/* NOLINTEND(misc-unused-parameters,readability-non-const-parameter) */

struct fi_ops_collective tide_no_collectives = {
	.size = sizeof(struct fi_ops_collective),
	.barrier = no_barrier,
	.broadcast = no_broadcast,
	.alltoall = no_exchange,
	.allreduce = no_reduction,
	.allgather = no_exchange,
	.reduce_scatter = no_reduction,
	.reduce = no_rooted_reduction,
	.scatter = no_rooted_exchange,
	.gather = no_rooted_exchange,
	.msg = no_collective_msg,
	.barrier2 = no_barrier2,
};

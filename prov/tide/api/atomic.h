/* Atomic operations on remote memory. */
#ifndef TIDE_API_ATOMIC_H
#define TIDE_API_ATOMIC_H

#include "compat/ofi.h"

extern struct fi_ops_atomic *tide_atomic_ops;

int tide_atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		      struct fi_atomic_attr *attr, uint64_t flags);

#endif

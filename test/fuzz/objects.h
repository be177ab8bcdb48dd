/* The libfabric objects of one run, opened straight from the provider that is linked in. */
#ifndef FUZZ_OBJECTS_H
#define FUZZ_OBJECTS_H

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "util/base.h"

/* Also their keys. */
enum region_kind {
	REGION_LARGE,
	REGION_SMALL,
	REGION_READ_ONLY,
	REGIONS
};

struct region {
	struct fid_mr *mr;
	uint8_t *memory;
};

struct objects {
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_eq *eq;
	struct fid_ep *ep;
	struct region regions[REGIONS];
};

/* With `small_pool`, unexpected messages soon reach their bound. */
void objects_open(struct objects *objects, bool small_pool);
void objects_close(struct objects *objects);

/* Closes and frees the region if it is open, and otherwise opens it. */
void objects_toggle_region(struct objects *objects, enum region_kind kind);

#endif

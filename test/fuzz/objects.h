/* The libfabric objects of one run, opened straight from the provider that is linked in. */
#ifndef FUZZ_OBJECTS_H
#define FUZZ_OBJECTS_H

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "fuzz/scenario.h"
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
	struct fi_info *info;
	struct fid_domain *domain;
	struct fid_av *av;   /* FI_EP_RDM alone */
	struct fid_pep *pep; /* FI_EP_MSG alone */
	struct fid_cq *cq;
	struct fid_eq *eq;
	struct fid_ep *ep;
	struct region regions[REGIONS];
};

/* Under FI_EP_MSG this opens the passive endpoint, and no other. */
void objects_open(struct objects *objects, const struct scenario *scenario);
void objects_close(struct objects *objects);

/* Returns false if fi_endpoint refuses, as it may for a connection request. */
bool objects_open_endpoint(struct objects *objects, struct fi_info *info);
void objects_close_endpoint(struct objects *objects);

/* Closes and frees the region if it is open, and otherwise opens it. */
void objects_toggle_region(struct objects *objects, enum region_kind kind);

#endif

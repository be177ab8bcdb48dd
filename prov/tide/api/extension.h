/* The provider's side of rdma/fi_ext_tide.h. */
#ifndef TIDE_API_EXTENSION_H
#define TIDE_API_EXTENSION_H

#include <rdma/fi_ext_tide.h>

#include "api/ep.h"

/* fi_open_ops, for every object that the extension's calls take. */
int tide_extension_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			void *context);

/* In notice.c. Turns a change of a link into a notice, if the application has asked for those. */
void tide_extension_notify(struct tide_ep *ep, const struct tide_conn *conn,
			   const struct tide_link_change *change);

/* fi_tide_peer_remove_if_down, under tide_workers_lock. False if the notice is out of date. */
bool tide_notice_remove_if_down(struct tide_fid_ep *endpoint, fi_addr_t addr, uint64_t epoch);

/* In export.c. */
int tide_export_open(struct fid *srx, struct fid *cq_fid, uint64_t flags,
		     struct fid_peer_srx **peer_srx, struct fid_peer_cq **peer_cq);

#endif

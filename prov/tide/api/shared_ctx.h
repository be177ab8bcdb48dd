/* Shared receive and transmit contexts. */
#ifndef TIDE_API_SHARED_CTX_H
#define TIDE_API_SHARED_CTX_H

#include "api/context.h"

/*
 * A shared transmit context. Transmit queues belong to connections, so its endpoints share only a
 * worker.
 */
struct tide_stx;

int tide_shared_rx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **fid,
			void *context);

/* NULL unless the object is a shared receive context of that domain. */
struct tide_srx *tide_shared_rx_in(const struct tide_domain *domain, struct fid *fid);

int tide_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **fid,
		  void *context);

/* NULL unless the object is a shared transmit context of that domain. */
struct tide_worker *tide_stx_worker(const struct tide_domain *domain, struct fid *fid);

int tide_stx_bind(struct tide_stx **stx, const struct tide_domain *domain, struct fid *fid);
uint64_t tide_stx_msg_order(const struct tide_stx *stx);
void tide_stx_unbind(struct tide_stx **stx);

#endif

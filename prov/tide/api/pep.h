/* Passive endpoints. Each has a progress engine of its own, since it belongs to no domain. */
#ifndef TIDE_API_PEP_H
#define TIDE_API_PEP_H

#include "api/fabric.h"
#include "proto/cm/ep.h"

int tide_pep_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **fid,
		  void *context);
int tide_pep_listen(struct fid_pep *fid);
int tide_pep_reject(struct fid_pep *fid, fid_t handle, const void *data, size_t size);
int tide_pep_get_name(fid_t fid, void *name, size_t *size);
int tide_pep_set_name(fid_t fid, const struct tide_addr *addr);
int tide_pep_permit_shm(fid_t fid, bool permitted);

/* Moves the address of a passive endpoint that is not listening to a new active endpoint. */
int tide_pep_hand_over_address(struct tide_fabric *fabric, fid_t handle, struct tide_ep *ep);

#endif

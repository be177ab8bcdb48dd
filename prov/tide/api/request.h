/*
 * Connection requests, from FI_CONNREQ until they are accepted or rejected. The fabric keeps them,
 * and a handle is looked up before it is trusted, since applications keep stale ones in an fi_info.
 */
#ifndef TIDE_API_REQUEST_H
#define TIDE_API_REQUEST_H

#include "api/ep.h"

struct tide_pep;

/* Makes a request, which takes over the parked handshake socket. NULL for lack of memory. */
struct fid *tide_request_create(struct tide_fabric *fabric, const struct tide_pep *pep,
				struct tide_cm_sock *sock, const struct tide_addr *our_addr);

/* Gives the request's addresses to an endpoint. -FI_ENOENT if the handle is no request. */
int tide_request_adopt(struct tide_fabric *fabric, fid_t handle, struct tide_fid_ep *endpoint);

/* Calls `accept_sock`, which takes over the socket of the endpoint's request unless it fails. */
int tide_request_accept(struct tide_fabric *fabric, struct tide_fid_ep *endpoint,
			int (*accept_sock)(struct tide_fid_ep *endpoint,
					   struct tide_cm_sock *sock));

int tide_request_reject(struct tide_fabric *fabric, fid_t handle, const void *data, size_t size);
void tide_request_reject_for(struct tide_fabric *fabric, const struct tide_fid_ep *endpoint);

/* Rejects a passive endpoint's requests. Their handles stay valid, for the application to close. */
void tide_request_reject_all_of(struct tide_fabric *fabric, const struct tide_pep *pep);

void tide_request_free_all(struct tide_fabric *fabric);

#endif

/* The examples of fi_ext_tide(3). It includes no libfabric header, so that they have to. */
#ifndef ABI_MANUAL_H
#define ABI_MANUAL_H

#include <stdint.h>
#include <stdio.h>

struct fid_av;
struct fid_cq;
struct fid_domain;
struct fid_ep;
struct fid_eq;
struct fid_peer_cq;
struct fid_peer_srx;

int start_afresh(struct fid_ep *ep, uint64_t peer, FILE *log);
int shares_memory(struct fid_ep *ep, uint64_t peer);
int remove_failed(struct fid_eq *eq);
int join(struct fid_ep *ep, struct fid_av *av, const void *server_name, uint64_t *number,
	 void *context);
int serve_members(struct fid_eq *eq, struct fid_av *av);

/* Every test of shm in test/peer is set up by these two. */
int import_into(struct fid_domain *shm, struct fid_peer_srx *peer_srx, struct fid_peer_cq *peer_cq,
		struct fid_ep **srx, struct fid_cq **cq);
int introduce(struct fid_ep *tide_srx, uint64_t peer, struct fid_av *shm_av, const char *shm_name,
	      uint64_t *shm_addr);

#endif

/* A node whose shared receive context is exported, and the AV entries of its senders. */
#ifndef PEER_OWNER_H
#define PEER_OWNER_H

#include "contract/harness/fixture.h"

struct owner {
	struct node *node;
	struct fid_peer_srx *srx;
	struct fid_peer_cq *cq;
};

/* A node with a shared context, in a process that can load libfabric's shm as well. */
struct node *owner_node(struct config config);

struct owner owner_of(struct node *node);
void owner_close(struct owner *owner);

/* Inserts an address that tide never dials, and returns what another provider should report. */
fi_addr_t owner_enrol(struct owner *owner, fi_addr_t expected_index);

/* fi_tide_srx_remove_peer, which must report those counts. */
void expect_purge_at(struct site site, struct owner *owner, fi_addr_t addr,
		     struct fi_tide_purged wanted);
#define expect_purge(owner, addr, ...)                                                             \
	expect_purge_at(HERE, owner, addr, (struct fi_tide_purged){__VA_ARGS__})

#endif

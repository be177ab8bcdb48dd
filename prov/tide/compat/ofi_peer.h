/*
 * The structures of fi_peer(3) as libfabric 2.x has them. 1.17's headers describe an older and
 * different interface, so they are spelled out here, and checked against the real ones whenever
 * those are installed.
 */
#ifndef TIDE_COMPAT_OFI_PEER_H
#define TIDE_COMPAT_OFI_PEER_H

#include "compat/ofi.h"

#define TIDE_PEER_SINCE FI_VERSION(2, 0)

/* The other provider's view of one message. It is at the end of a struct tide_peer_rx_room. */
struct tide_peer_rx_entry {
	struct tide_fid_peer_srx *srx;
	fi_addr_t addr;
	size_t msg_size;
	uint64_t tag;
	uint64_t cq_data;
	uint64_t flags;
	void *context;
	size_t count;
	void **desc;
	void *peer_context;
	void *owner_context;
	struct iovec *iov;
};

/* struct fi_peer_rx_entry began with two links until 2.3. It has no size that would tell. */
struct tide_peer_rx_room {
	void *links[2];
	struct tide_peer_rx_entry entry;
};

/* Where in the room that version's struct fi_peer_rx_entry starts. */
#define TIDE_PEER_RX_START(version)                                                                \
	((version) >= FI_VERSION(2, 3) ? offsetof(struct tide_peer_rx_room, entry) : 0)

struct tide_peer_match_attr {
	fi_addr_t addr;
	size_t msg_size;
	uint64_t tag;
};

/* Each `entry` is a struct fi_peer_rx_entry in the running library's layout. */
struct tide_ops_srx_owner {
	size_t size;
	int (*get_msg)(struct tide_fid_peer_srx *srx, struct tide_peer_match_attr *attr,
		       void **entry);
	int (*get_tag)(struct tide_fid_peer_srx *srx, struct tide_peer_match_attr *attr,
		       void **entry);
	int (*queue_msg)(void *entry);
	int (*queue_tag)(void *entry);
	void (*foreach_unspec_addr)(struct tide_fid_peer_srx *srx,
				    fi_addr_t (*get_addr)(void *entry));
	void (*free_entry)(void *entry);
};

struct tide_ops_srx_peer {
	size_t size;
	int (*start_msg)(void *entry);
	int (*start_tag)(void *entry);
	int (*discard_msg)(void *entry);
	int (*discard_tag)(void *entry);
};

struct tide_fid_peer_srx {
	struct fid_ep ep_fid;
	struct tide_ops_srx_owner *owner_ops;
	struct tide_ops_srx_peer *peer_ops;
};

struct tide_fid_peer_cq {
	struct fid fid;
	struct tide_ops_cq_owner *owner_ops;
};

struct tide_ops_cq_owner {
	size_t size;
	ssize_t (*write)(struct tide_fid_peer_cq *cq, void *context, uint64_t flags, size_t len,
			 void *buf, uint64_t data, uint64_t tag, fi_addr_t src);
	ssize_t (*writeerr)(struct tide_fid_peer_cq *cq, const struct fi_cq_err_entry *entry);
};

#if TIDE_HEADERS_SINCE(2, 0)
#include <rdma/providers/fi_peer.h>

#define TIDE_SAME_FID_PLACE(type, member)                                                          \
	_Static_assert(offsetof(struct tide_##type, member) == offsetof(struct type, member),      \
		       #member)
#define TIDE_SAME_RX_PLACE(member)                                                                 \
	_Static_assert(offsetof(struct tide_peer_rx_room, entry.member) ==                         \
			       TIDE_PEER_RX_START(TIDE_HEADERS_VERSION) +                          \
				       offsetof(struct fi_peer_rx_entry, member),                  \
		       #member)
#define TIDE_HEADERS_VERSION FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)

_Static_assert(sizeof(struct tide_peer_rx_room) ==
		       TIDE_PEER_RX_START(TIDE_HEADERS_VERSION) + sizeof(struct fi_peer_rx_entry),
	       "struct fi_peer_rx_entry has another size");
TIDE_SAME_RX_PLACE(srx);
TIDE_SAME_RX_PLACE(addr);
TIDE_SAME_RX_PLACE(msg_size);
TIDE_SAME_RX_PLACE(tag);
TIDE_SAME_RX_PLACE(cq_data);
TIDE_SAME_RX_PLACE(flags);
TIDE_SAME_RX_PLACE(context);
TIDE_SAME_RX_PLACE(count);
TIDE_SAME_RX_PLACE(desc);
TIDE_SAME_RX_PLACE(peer_context);
TIDE_SAME_RX_PLACE(owner_context);
TIDE_SAME_RX_PLACE(iov);
TIDE_SAME_PLACE(peer_match_attr, addr);
TIDE_SAME_PLACE(peer_match_attr, msg_size);
TIDE_SAME_PLACE(peer_match_attr, tag);
TIDE_SAME_PLACE(ops_srx_owner, get_msg);
TIDE_SAME_PLACE(ops_srx_owner, get_tag);
TIDE_SAME_PLACE(ops_srx_owner, queue_msg);
TIDE_SAME_PLACE(ops_srx_owner, queue_tag);
TIDE_SAME_PLACE(ops_srx_owner, foreach_unspec_addr);
TIDE_SAME_PLACE(ops_srx_owner, free_entry);
TIDE_SAME_PLACE(ops_srx_peer, start_msg);
TIDE_SAME_PLACE(ops_srx_peer, start_tag);
TIDE_SAME_PLACE(ops_srx_peer, discard_msg);
TIDE_SAME_PLACE(ops_srx_peer, discard_tag);
TIDE_SAME_PLACE(ops_cq_owner, write);
TIDE_SAME_PLACE(ops_cq_owner, writeerr);
TIDE_SAME_FID_PLACE(fid_peer_srx, owner_ops);
TIDE_SAME_FID_PLACE(fid_peer_srx, peer_ops);
TIDE_SAME_FID_PLACE(fid_peer_cq, owner_ops);
#endif

#endif

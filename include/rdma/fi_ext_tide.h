/*
 * The tide provider's extension to libfabric. See fi_ext_tide(3).
 *
 * Every call is an inline wrapper that finds the provider through fi_open_ops, so a program links
 * with libfabric alone. Tables and structures only grow, at their ends.
 */
#ifndef FI_EXT_TIDE_H
#define FI_EXT_TIDE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FI_TIDE_REVISION 3
#define FI_TIDE_OPS "fi_tide_ops"

/* tide's ep_attr->protocol. The top bit marks a provider's own, so it does not fit an int. */
#define FI_TIDE_PROTOCOL 0x800071deU

/* For fi_setopt at FI_OPT_ENDPOINT, before fi_enable: a bool, like FI_TIDE_WATCH_PEERS. */
#define FI_TIDE_OPT_WATCH_PEERS (-0x71de0001)

/* How many entries of each kind fi_tide_srx_remove_peer purged. */
struct fi_tide_purged {
	uint64_t posted;
	uint64_t unexpected;
	uint64_t matched;  /* claimed messages too */
	uint64_t deferred; /* of the matched, those that another provider still holds */
};

/* From fi_peer(3). Which header defines them depends on libfabric's version. */
struct fid_peer_srx;
struct fid_peer_cq;

/* What fi_tide_peer_get can read from a snapshot. */
enum fi_tide_peer_key {
	FI_TIDE_PEER_STATE,	    /* enum fi_tide_link_state */
	FI_TIDE_PEER_EPOCH,	    /* grows with each new epoch; 0 before the first */
	FI_TIDE_PEER_PATH,	    /* enum fi_tide_path */
	FI_TIDE_PEER_RESUMES,	    /* times that this epoch has been resumed */
	FI_TIDE_PEER_TX_WINDOW,	    /* bytes of credit that the peer granted for this epoch */
	FI_TIDE_PEER_TX_CREDITS,    /* how much of that can be spent now */
	FI_TIDE_PEER_RX_WINDOW,	    /* bytes of credit granted to the peer */
	FI_TIDE_PEER_RX_CREDITS,    /* how much of that it can spend, by what has arrived */
	FI_TIDE_PEER_TX_QUEUED,	    /* unfinished operations towards the peer */
	FI_TIDE_PEER_RX_POSTED,	    /* receives directed at it */
	FI_TIDE_PEER_RX_UNEXPECTED, /* its unexpected messages */
	FI_TIDE_PEER_RX_MATCHED,    /* its messages that are claimed or still arriving */
	FI_TIDE_PEER_TX_MESSAGES,   /* messages, RMA and atomics sent in this epoch */
	FI_TIDE_PEER_TX_BYTES,	    /* their payload */
	FI_TIDE_PEER_RX_MESSAGES,   /* the same, received */
	FI_TIDE_PEER_RX_BYTES,

	/* Revision 3. */
	FI_TIDE_PEER_ADDR /* its index, or FI_ADDR_NOTAVAIL if it is not in the AV */
};

enum fi_tide_link_state {
	FI_TIDE_LINK_DOWN,
	FI_TIDE_LINK_CONNECTING,
	FI_TIDE_LINK_UP,
	FI_TIDE_LINK_RESUMING,
	FI_TIDE_LINK_IDLE /* evicted, and the peer is taken to live */
};

enum fi_tide_path {
	FI_TIDE_PATH_NONE,
	FI_TIDE_PATH_SHM,
	FI_TIDE_PATH_VERBS,
	FI_TIDE_PATH_TCP
};

/* Event numbers that fi_eq_read returns once fi_tide_notices has turned them on. */
#define FI_TIDE_EVENT_LINK_UP 0x71de0001U
#define FI_TIDE_EVENT_LINK_DOWN 0x71de0002U
#define FI_TIDE_EVENT_REMOVED 0x71de0003U
#define FI_TIDE_EVENT_LINK_IDLE 0x71de0004U

/* fi_eq_read fills as much of this as its buffer holds, and returns that length. */
struct fi_tide_notice {
	fid_t fid;	  /* the endpoint */
	void *context;	  /* the endpoint's context */
	fi_addr_t addr;	  /* FI_ADDR_NOTAVAIL for a peer that is not, or no longer, in the AV */
	uint64_t epoch;	  /* as FI_TIDE_PEER_EPOCH */
	uint64_t dropped; /* LINK_UP, LINK_DOWN: the peer's messages, here; REMOVED: ours, there */
	int32_t cause;	  /* LINK_DOWN: FI_ECONNRESET, FI_ETIMEDOUT, or 0 for an orderly end */
	uint32_t namelen;
	uint8_t name[32]; /* the peer's address, as fi_av_insert takes it */
};

struct fi_tide_ops {
	size_t size;
	int (*srx_remove_peer)(struct fid *srx, fi_addr_t addr, uint64_t flags,
			       struct fi_tide_purged *purged, uint32_t revision);
	int (*peer_query)(struct fid *ep, fi_addr_t addr, uint64_t flags, struct fid **snapshot);
	int (*peer_get)(struct fid *snapshot, uint32_t key, uint64_t *value);
	int (*peer_reset)(struct fid *ep, fi_addr_t addr, uint64_t flags);
	int (*notices)(struct fid *ep, int enable, uint64_t flags);
	int (*srx_export)(struct fid *srx, struct fid *cq, uint64_t flags,
			  struct fid_peer_srx **peer_srx, struct fid_peer_cq **peer_cq);
	int (*srx_peer_id)(struct fid *srx, fi_addr_t addr, uint64_t flags, fi_addr_t *id);

	/* Revision 3. */
	int (*peer_remove_if_down)(struct fid *ep, fi_addr_t addr, uint64_t epoch, uint64_t flags);
	int (*peer_query_name)(struct fid *ep, const void *name, size_t namelen, uint64_t flags,
			       struct fid **snapshot);
	int (*peer_name)(struct fid *snapshot, void *name, size_t *namelen);
	int (*peer_list)(struct fid *ep, uint64_t flags, struct fid **list, size_t *count);
	int (*peer_at)(struct fid *list, size_t position, struct fid **snapshot);
};

/* The extension's ops for an object. NULL unless it is tide's and has the slot at `offset`. */
static inline const struct fi_tide_ops *fi_tide_ops_of(struct fid *fid, size_t offset)
{
	const struct fi_tide_ops *ops;
	void *found = NULL;

	if (!fid || !fid->ops || fid->ops->size <= offsetof(struct fi_ops, ops_open) ||
	    !fid->ops->ops_open || fi_open_ops(fid, FI_TIDE_OPS, 0, &found, NULL) || !found)
		return NULL;
	ops = (const struct fi_tide_ops *) found;
	return ops->size > offset ? ops : NULL;
}

#define FI_TIDE_OPS_WITH(object, slot)                                                             \
	fi_tide_ops_of((struct fid *) (object), offsetof(struct fi_tide_ops, slot))

static inline int fi_tide_srx_remove_peer(struct fid_ep *srx, fi_addr_t addr, uint64_t flags,
					  struct fi_tide_purged *purged)
{
	const struct fi_tide_ops *ops = FI_TIDE_OPS_WITH(srx, srx_remove_peer);

	/* An older provider leaves the fields that it does not know at zero. */
	if (purged)
		memset(purged, 0, sizeof(*purged));
	return ops ? ops->srx_remove_peer(&srx->fid, addr, flags, purged, FI_TIDE_REVISION)
		   : -FI_ENOSYS;
}

/* The snapshot is opaque: read it with fi_tide_peer_get, and free it with fi_close. */
static inline int fi_tide_peer_query(struct fid_ep *ep, fi_addr_t addr, uint64_t flags,
				     struct fid **snapshot)
{
	const struct fi_tide_ops *ops = FI_TIDE_OPS_WITH(ep, peer_query);

	return ops ? ops->peer_query(&ep->fid, addr, flags, snapshot) : -FI_ENOSYS;
}

/* The same for a peer that need not be in the AV. Gives -FI_ENOENT if nobody has that address. */
static inline int fi_tide_peer_query_name(struct fid_ep *ep, const void *name, size_t namelen,
					  uint64_t flags, struct fid **snapshot)
{
	const struct fi_tide_ops *ops = FI_TIDE_OPS_WITH(ep, peer_query_name);

	return ops ? ops->peer_query_name(&ep->fid, name, namelen, flags, snapshot) : -FI_ENOSYS;
}

/* All the endpoint's peers at one instant. Read it with fi_tide_peer_at; free it with fi_close. */
static inline int fi_tide_peer_list(struct fid_ep *ep, uint64_t flags, struct fid **list,
				    size_t *count)
{
	const struct fi_tide_ops *ops = FI_TIDE_OPS_WITH(ep, peer_list);

	return ops ? ops->peer_list(&ep->fid, flags, list, count) : -FI_ENOSYS;
}

/* The snapshot is a copy, with an fi_close of its own. */
static inline int fi_tide_peer_at(struct fid *list, size_t position, struct fid **snapshot)
{
	const struct fi_tide_ops *ops = FI_TIDE_OPS_WITH(list, peer_at);

	return ops ? ops->peer_at(list, position, snapshot) : -FI_ENOSYS;
}

/* The peer's address, as fi_av_insert takes it. The arguments are those of fi_getname. */
static inline int fi_tide_peer_name(struct fid *snapshot, void *name, size_t *namelen)
{
	const struct fi_tide_ops *ops = FI_TIDE_OPS_WITH(snapshot, peer_name);

	return ops ? ops->peer_name(snapshot, name, namelen) : -FI_ENOSYS;
}

static inline int fi_tide_peer_get(struct fid *snapshot, enum fi_tide_peer_key key, uint64_t *value)
{
	const struct fi_tide_ops *ops = FI_TIDE_OPS_WITH(snapshot, peer_get);

	return ops ? ops->peer_get(snapshot, (uint32_t) key, value) : -FI_ENOSYS;
}

static inline int fi_tide_peer_reset(struct fid_ep *ep, fi_addr_t addr, uint64_t flags)
{
	const struct fi_tide_ops *ops = FI_TIDE_OPS_WITH(ep, peer_reset);

	return ops ? ops->peer_reset(&ep->fid, addr, flags) : -FI_ENOSYS;
}

static inline int fi_tide_notices(struct fid_ep *ep, int enable, uint64_t flags)
{
	const struct fi_tide_ops *ops = FI_TIDE_OPS_WITH(ep, notices);

	return ops ? ops->notices(&ep->fid, enable, flags) : -FI_ENOSYS;
}

/*
 * fi_av_remove for the peer of a LINK_DOWN notice, given the notice's fid, addr and epoch. Gives
 * -FI_ENOENT, and removes nobody, if that peer has returned or has already been removed.
 */
static inline int fi_tide_peer_remove_if_down(struct fid_ep *ep, fi_addr_t addr, uint64_t epoch,
					      uint64_t flags)
{
	const struct fi_tide_ops *ops = FI_TIDE_OPS_WITH(ep, peer_remove_if_down);

	return ops ? ops->peer_remove_if_down(&ep->fid, addr, epoch, flags) : -FI_ENOSYS;
}

/* For another provider to import. Close both objects with fi_close, after that provider's own. */
static inline int fi_tide_srx_export(struct fid_ep *srx, struct fid_cq *cq, uint64_t flags,
				     struct fid_peer_srx **peer_srx, struct fid_peer_cq **peer_cq)
{
	const struct fi_tide_ops *ops = FI_TIDE_OPS_WITH(srx, srx_export);

	return ops ? ops->srx_export(&srx->fid, (struct fid *) cq, flags, peer_srx, peer_cq)
		   : -FI_ENOSYS;
}

/* The FI_AV_USER_ID to give that provider for a peer. It is valid until the peer is removed. */
static inline int fi_tide_srx_peer_id(struct fid_ep *srx, fi_addr_t addr, uint64_t flags,
				      fi_addr_t *id)
{
	const struct fi_tide_ops *ops = FI_TIDE_OPS_WITH(srx, srx_peer_id);

	return ops ? ops->srx_peer_id(&srx->fid, addr, flags, id) : -FI_ENOSYS;
}

#ifdef __cplusplus
}
#endif

#endif

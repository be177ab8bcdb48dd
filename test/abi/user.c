#include "user.h"

#include <rdma/fi_ext_tide.h>

#define CONSTANT(name)                                                                             \
	{                                                                                          \
#name, name                                                                        \
	}
#define FIELD(type, member)                                                                        \
	{#type "." #member, offsetof(struct fi_tide_##type, member)},                              \
	{                                                                                          \
		"the size of " #type "." #member, sizeof(((struct fi_tide_##type *) NULL)->member) \
	}

static const struct fact facts[] = {
	CONSTANT(FI_TIDE_PEER_STATE),
	CONSTANT(FI_TIDE_PEER_EPOCH),
	CONSTANT(FI_TIDE_PEER_PATH),
	CONSTANT(FI_TIDE_PEER_RESUMES),
	CONSTANT(FI_TIDE_PEER_TX_WINDOW),
	CONSTANT(FI_TIDE_PEER_TX_CREDITS),
	CONSTANT(FI_TIDE_PEER_RX_WINDOW),
	CONSTANT(FI_TIDE_PEER_RX_CREDITS),
	CONSTANT(FI_TIDE_PEER_TX_QUEUED),
	CONSTANT(FI_TIDE_PEER_RX_POSTED),
	CONSTANT(FI_TIDE_PEER_RX_UNEXPECTED),
	CONSTANT(FI_TIDE_PEER_RX_MATCHED),
	CONSTANT(FI_TIDE_PEER_TX_MESSAGES),
	CONSTANT(FI_TIDE_PEER_TX_BYTES),
	CONSTANT(FI_TIDE_PEER_RX_MESSAGES),
	CONSTANT(FI_TIDE_PEER_RX_BYTES),
	CONSTANT(FI_TIDE_LINK_DOWN),
	CONSTANT(FI_TIDE_LINK_CONNECTING),
	CONSTANT(FI_TIDE_LINK_UP),
	CONSTANT(FI_TIDE_LINK_RESUMING),
	CONSTANT(FI_TIDE_PATH_NONE),
	CONSTANT(FI_TIDE_PATH_SHM),
	CONSTANT(FI_TIDE_PATH_VERBS),
	CONSTANT(FI_TIDE_PATH_TCP),
	CONSTANT(FI_TIDE_EVENT_LINK_UP),
	CONSTANT(FI_TIDE_EVENT_LINK_DOWN),
	CONSTANT(FI_TIDE_EVENT_REMOVED),
	FIELD(purged, posted),
	FIELD(purged, unexpected),
	FIELD(purged, matched),
	FIELD(purged, deferred),
	FIELD(notice, fid),
	FIELD(notice, context),
	FIELD(notice, addr),
	FIELD(notice, epoch),
	FIELD(notice, dropped),
	FIELD(notice, cause),
	FIELD(notice, namelen),
	FIELD(notice, name),
	FIELD(ops, size),
	FIELD(ops, srx_remove_peer),
	FIELD(ops, peer_query),
	FIELD(ops, peer_get),
	FIELD(ops, peer_reset),
	FIELD(ops, notices),
	FIELD(ops, srx_export),
	FIELD(ops, srx_peer_id),
	{NULL, 0},
};

static int purge(struct fid_ep *ep, fi_addr_t addr, uint64_t *words)
{
	return fi_tide_srx_remove_peer(ep, addr, 0, (struct fi_tide_purged *) words);
}

static int read_epoch(struct fid_ep *ep, fi_addr_t addr, uint64_t *epoch)
{
	struct fid *snapshot;
	int ret = fi_tide_peer_query(ep, addr, 0, &snapshot);

	if (ret)
		return ret;
	ret = fi_tide_peer_get(snapshot, FI_TIDE_PEER_EPOCH, epoch);
	fi_close(snapshot);
	return ret;
}

static int reset(struct fid_ep *ep, fi_addr_t addr)
{
	return fi_tide_peer_reset(ep, addr, 0);
}

static int ask_for_notices(struct fid_ep *ep)
{
	return fi_tide_notices(ep, 1, 0);
}

#define PASTE(a, b) a##b
#define USER_OF(revision) PASTE(user_of_revision_, revision)

const struct user USER_OF(FI_TIDE_REVISION) = {
	FI_TIDE_REVISION, sizeof(struct fi_tide_ops), facts, purge, read_epoch, reset,
	ask_for_notices,
};

#include "api/snapshot.h"

#include "api/cm.h"
#include "api/extension.h"

struct snapshot {
	struct fid fid;
	bool is_list;
	size_t count;
	struct tide_peer_status peers[];
};

static int close_snapshot(struct fid *fid)
{
	free(tide_container(fid, struct snapshot, fid));
	return 0;
}

static TIDE_OPS(fi_ops, fid_ops) = {
	.close = close_snapshot,
	.ops_open = tide_extension_open,
};

bool tide_is_snapshot(const struct fid *fid)
{
	return fid->ops == fid_ops;
}

/* NULL for an object of any other kind. */
static const struct snapshot *snapshot_of(struct fid *fid, bool is_list)
{
	const struct snapshot *snapshot = tide_container(fid, struct snapshot, fid);

	return tide_is_snapshot(fid) && snapshot->is_list == is_list ? snapshot : NULL;
}

static struct snapshot *create(bool is_list, size_t room)
{
	struct snapshot *snapshot = malloc(sizeof(*snapshot) + room * sizeof(*snapshot->peers));

	if (snapshot)
		*snapshot = (struct snapshot){{FI_CLASS_UNSPEC, NULL, fid_ops}, is_list, 0};
	return snapshot;
}

int tide_snapshot_open(const struct tide_peer_status *status, struct fid **fid)
{
	struct snapshot *snapshot = create(false, 1);

	if (!snapshot)
		return -FI_ENOMEM;
	snapshot->peers[snapshot->count++] = *status;
	*fid = &snapshot->fid;
	return 0;
}

struct listing {
	const struct tide_ep *ep;
	struct snapshot *list;
};

static void count_peer(struct tide_peer *peer, void *count)
{
	(void) peer;
	++*(size_t *) count;
}

static void list_peer(struct tide_peer *peer, void *argument)
{
	struct listing *listing = argument;

	tide_peer_status_read(&listing->list->peers[listing->list->count++], listing->ep, peer);
}

int tide_snapshot_open_list(const struct tide_ep *ep, struct fid **fid, size_t *count)
{
	struct listing listing = {ep, NULL};
	size_t room = 0;

	tide_ep_visit_peers(ep, count_peer, &room);
	listing.list = create(true, room);
	if (!listing.list)
		return -FI_ENOMEM;
	tide_ep_visit_peers(ep, list_peer, &listing);
	assert(listing.list->count == room);
	*fid = &listing.list->fid;
	*count = room;
	return 0;
}

int tide_snapshot_get(struct fid *fid, uint32_t key, uint64_t *value)
{
	const struct snapshot *snapshot = snapshot_of(fid, false);

	if (!snapshot || !value)
		return -FI_EINVAL;
	if (key >= TIDE_PEER_KEYS)
		return -FI_ENOSYS;
	*value = snapshot->peers->values[key];
	return 0;
}

int tide_snapshot_name(struct fid *fid, void *name, size_t *size)
{
	const struct snapshot *snapshot = snapshot_of(fid, false);

	return snapshot ? tide_give_name(&snapshot->peers->name, name, size) : -FI_EINVAL;
}

int tide_snapshot_at(struct fid *fid, size_t position, struct fid **snapshot)
{
	const struct snapshot *list = snapshot_of(fid, true);

	if (!list || position >= list->count || !snapshot)
		return -FI_EINVAL;
	return tide_snapshot_open(&list->peers[position], snapshot);
}

#include "api/extension.h"

#include "api/snapshot.h"
#include "proto/purge/peer.h"
#include "proto/rx/peer_prov.h"

/* The first released revision. A field added later is written only for callers that have it. */
#define OLDEST_REVISION 2

static struct tide_fid_ep *endpoint_behind(struct fid *fid)
{
	struct tide_fid_ep *endpoint =
		tide_is_snapshot(fid) ? NULL : tide_context_of(fid)->endpoint;

	return endpoint && !tide_fid_ep_is_connected(endpoint) ? endpoint : NULL;
}

static struct tide_av_entry *entry_in(const struct tide_av *av, fi_addr_t addr)
{
	return av ? tide_av_at(av, addr) : NULL;
}

static struct tide_srx *srx_behind(struct fid *fid)
{
	return tide_is_snapshot(fid) ? NULL : tide_context_of(fid)->options;
}

static int srx_remove_peer(struct fid *fid, fi_addr_t addr, uint64_t flags,
			   struct fi_tide_purged *report, uint32_t revision)
{
	struct tide_srx *srx = srx_behind(fid);
	struct tide_purged purged = {0};
	struct tide_av_entry *entry;

	if (flags)
		return -FI_EBADFLAGS;
	if (!srx || revision < OLDEST_REVISION)
		return -FI_EINVAL;
	tide_context_lock(tide_context_of(fid));
	entry = entry_in(srx->av, addr);
	if (entry && tide_av_peer(srx->av, entry))
		tide_purge_from_srx(tide_av_peer(srx->av, entry), srx, &purged);
	tide_progress_flush(&srx->worker->progress);
	tide_context_unlock(tide_context_of(fid));
	if (!entry)
		return -FI_EINVAL;
	if (report) {
		report->posted = purged.posted;
		report->unexpected = purged.unexp;
		report->matched = purged.matched;
		report->deferred = purged.deferred;
	}
	return 0;
}

static int srx_peer_id(struct fid *fid, fi_addr_t addr, uint64_t flags, fi_addr_t *id)
{
	struct tide_srx *srx = srx_behind(fid);
	const struct tide_av_entry *entry;

	if (flags)
		return -FI_EBADFLAGS;
	if (!srx || !id)
		return -FI_EINVAL;
	tide_context_lock(tide_context_of(fid));
	entry = entry_in(srx->av, addr);
	if (entry)
		*id = tide_peer_prov_id(srx->av, entry);
	tide_context_unlock(tide_context_of(fid));
	return entry ? 0 : -FI_EINVAL;
}

static int peer_query(struct fid *fid, fi_addr_t addr, uint64_t flags, struct fid **snapshot)
{
	struct tide_fid_ep *endpoint = endpoint_behind(fid);
	struct tide_peer_status status;
	struct tide_av_entry *entry;

	if (flags)
		return -FI_EBADFLAGS;
	if (!endpoint || !snapshot)
		return -FI_EINVAL;
	tide_context_lock(&endpoint->context);
	entry = entry_in(endpoint->core.av, addr);
	if (entry)
		tide_peer_status_of_entry(&status, &endpoint->core, entry);
	tide_context_unlock(&endpoint->context);
	return entry ? tide_snapshot_open(&status, snapshot) : -FI_EINVAL;
}

static int peer_query_name(struct fid *fid, const void *name, size_t size, uint64_t flags,
			   struct fid **snapshot)
{
	struct tide_fid_ep *endpoint = endpoint_behind(fid);
	struct tide_peer_status status;
	struct tide_addr addr;
	bool found;

	if (flags)
		return -FI_EBADFLAGS;
	if (!endpoint || !snapshot || tide_addr_from_sockaddr(&addr, name, size))
		return -FI_EINVAL;
	tide_context_lock(&endpoint->context);
	found = endpoint->core.av && tide_peer_status_of_name(&status, &endpoint->core, addr);
	tide_context_unlock(&endpoint->context);
	return found ? tide_snapshot_open(&status, snapshot) : -FI_ENOENT;
}

static int peer_list(struct fid *fid, uint64_t flags, struct fid **list, size_t *count)
{
	struct tide_fid_ep *endpoint = endpoint_behind(fid);
	int ret;

	if (flags)
		return -FI_EBADFLAGS;
	if (!endpoint || !list || !count)
		return -FI_EINVAL;
	tide_context_lock(&endpoint->context);
	ret = tide_snapshot_open_list(&endpoint->core, list, count);
	tide_context_unlock(&endpoint->context);
	return ret;
}

static int peer_reset(struct fid *fid, fi_addr_t addr, uint64_t flags)
{
	struct tide_fid_ep *endpoint = endpoint_behind(fid);
	struct tide_av_entry *entry;
	struct tide_peer *peer;

	if (flags)
		return -FI_EBADFLAGS;
	if (!endpoint)
		return -FI_EINVAL;
	tide_context_lock(&endpoint->context);
	entry = entry_in(endpoint->core.av, addr);
	peer = entry ? tide_av_peer(endpoint->core.av, entry) : NULL;
	if (peer) {
		tide_list_each(struct tide_conn, conn, &peer->conns, of_peer) {
			if (conn->ep == &endpoint->core)
				tide_conn_reset(conn, "the application asked for a reset");
		}
	}
	tide_progress_flush(endpoint->context.progress);
	tide_context_unlock(&endpoint->context);
	return entry ? 0 : -FI_EINVAL;
}

static int peer_remove_if_down(struct fid *fid, fi_addr_t addr, uint64_t epoch, uint64_t flags)
{
	struct tide_fid_ep *endpoint = endpoint_behind(fid);
	bool removed;

	if (flags)
		return -FI_EBADFLAGS;
	if (!endpoint)
		return -FI_EINVAL;
	tide_domain_lock(endpoint->context.domain);
	tide_workers_lock(endpoint->context.domain);
	removed = tide_notice_remove_if_down(endpoint, addr, epoch);
	tide_workers_flush(endpoint->context.domain);
	tide_workers_unlock(endpoint->context.domain);
	tide_domain_unlock(endpoint->context.domain);
	return removed ? 0 : -FI_ENOENT;
}

static int notices(struct fid *fid, int enable, uint64_t flags)
{
	struct tide_fid_ep *endpoint = endpoint_behind(fid);
	bool has_eq;

	if (flags)
		return -FI_EBADFLAGS;
	if (!endpoint)
		return -FI_EINVAL;
	tide_context_lock(&endpoint->context);
	has_eq = endpoint->eq || (!endpoint->enabled && endpoint->context.domain->eq);
	endpoint->core.notices = enable && has_eq;
	if (endpoint->core.notices)
		tide_reserve_expect_notices(endpoint->core.worker);
	tide_context_unlock(&endpoint->context);
	return has_eq ? 0 : -FI_ENOEQ;
}

static const struct fi_tide_ops extension_ops = {
	.size = sizeof(extension_ops),
	.srx_remove_peer = srx_remove_peer,
	.peer_query = peer_query,
	.peer_get = tide_snapshot_get,
	.peer_reset = peer_reset,
	.notices = notices,
	.srx_export = tide_export_open,
	.srx_peer_id = srx_peer_id,
	.peer_remove_if_down = peer_remove_if_down,
	.peer_query_name = peer_query_name,
	.peer_name = tide_snapshot_name,
	.peer_list = peer_list,
	.peer_at = tide_snapshot_at,
};

int tide_extension_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			void *context)
{
	(void) fid;
	(void) context;
	if (!name || strcmp(name, FI_TIDE_OPS) != 0)
		return -FI_ENOSYS;
	if (flags)
		return -FI_EBADFLAGS;
	if (!ops)
		return -FI_EINVAL;
	*ops = (void *) &extension_ops;
	return 0;
}

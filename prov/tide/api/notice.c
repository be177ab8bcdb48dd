/* Notices of link changes, and fi_tide_peer_remove_if_down, which acts on one. */
#include "api/av.h"
#include "api/eq.h"
#include "api/extension.h"

/* Ties the notice to its peer's entry. False for lack of memory. */
static bool name_entry(struct tide_event *event, struct tide_fid_av *av,
		       const struct tide_conn *conn)
{
	bool named;

	pthread_mutex_lock(&av->refs_mutex);
	event->peer = tide_av_ref_get(conn->worker, &av->refs, conn->peer->av_id.index);
	named = event->peer && (event->type != FI_TIDE_EVENT_LINK_DOWN ||
				tide_av_ref_note_down(conn->worker, event->peer, event->about,
						      conn->epoch.number));
	pthread_mutex_unlock(&av->refs_mutex);
	return named;
}

static void note_up(struct tide_fid_av *av, const struct tide_peer *peer)
{
	pthread_mutex_lock(&av->refs_mutex);
	tide_av_refs_note_up(&av->refs, peer->av_id.index);
	pthread_mutex_unlock(&av->refs_mutex);
}

/* Makes the notice for a change of a link. NULL for lack of memory. */
static struct tide_event *new_notice(struct tide_fid_ep *endpoint, const struct tide_conn *conn,
				     const struct tide_link_change *change)
{
	static const uint32_t types[] = {
		[TIDE_CHANGE_UP] = FI_TIDE_EVENT_LINK_UP,
		[TIDE_CHANGE_DOWN] = FI_TIDE_EVENT_LINK_DOWN,
		[TIDE_CHANGE_IDLE] = FI_TIDE_EVENT_LINK_IDLE,
		[TIDE_CHANGE_REMOVED] = FI_TIDE_EVENT_REMOVED,
	};
	struct fid *fid = &endpoint->context.fid.fid;
	struct fi_tide_notice notice = {
		.fid = fid,
		.context = fid->context,
		.addr = FI_ADDR_NOTAVAIL,
		.epoch = conn->epoch.number,
		.dropped = change->dropped,
		.cause = change->cause,
	};
	struct tide_event *event =
		tide_reserve_alloc(conn->worker, sizeof(*event) + sizeof(notice));
	size_t size = sizeof(notice.name);

	if (!event)
		return NULL;
	*event = (struct tide_event){
		.type = types[change->type], .about = fid, .size = sizeof(notice)};
	tide_addr_export(&conn->peer->name.addr, notice.name, &size);
	notice.namelen = (uint32_t) size;
	memcpy(event->bytes, &notice, sizeof(notice));
	if (!tide_peer_in_av(conn->peer) || name_entry(event, endpoint->av, conn))
		return event;
	tide_av_ref_put(event->peer);
	free(event);
	return NULL;
}

void tide_extension_notify(struct tide_ep *ep, const struct tide_conn *conn,
			   const struct tide_link_change *change)
{
	struct tide_fid_ep *endpoint = tide_container(ep, struct tide_fid_ep, core);

	/*
	 * A new epoch with any endpoint makes a LINK_DOWN notice stale, even if that endpoint has
	 * notices off.
	 */
	if (change->type == TIDE_CHANGE_UP && tide_peer_in_av(conn->peer))
		note_up(endpoint->av, conn->peer);
	if (ep->notices && change->type != TIDE_CHANGE_FAILED)
		tide_eq_post(endpoint->eq, new_notice(endpoint, conn, change));
}

static void finish_handshakes(struct tide_peer *peer)
{
	tide_list_each(struct tide_conn, conn, &peer->conns, of_peer)
		tide_cm_finish_handshake(conn);
}

bool tide_notice_remove_if_down(struct tide_fid_ep *endpoint, fi_addr_t addr, uint64_t epoch)
{
	struct tide_fid_av *av = endpoint->av;
	struct tide_av_entry *entry = av ? tide_av_table_at(&av->table, addr) : NULL;

	if (!entry)
		return false;
	tide_list_each(struct tide_av, view, &av->table.views, of_table) {
		if (tide_av_peer(view, entry))
			finish_handshakes(tide_av_peer(view, entry));
	}
	if (!tide_av_refs_still_down(&av->refs, tide_av_table_index(&av->table, entry),
				     &endpoint->context.fid.fid, epoch))
		return false;
	tide_fid_av_release(av, entry);
	return true;
}

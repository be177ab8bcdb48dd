/* Notices of links, and the removal of a peer on the strength of one. */
#include "api/av.h"
#include "api/eq.h"
#include "api/extension.h"

/* Ties the notice to its peer's entry. False for lack of memory. */
static bool name_entry(struct tide_event *event, struct tide_av *av, const struct tide_conn *conn)
{
	event->peer = tide_av_ref_get(conn->engine, &av->refs, conn->peer->ticket.index);
	return event->peer &&
	       (event->type != FI_TIDE_EVENT_LINK_DOWN ||
		tide_av_ref_note_down(conn->engine, event->peer, event->about, conn->epoch_number));
}

/* NULL for lack of memory. */
static struct tide_event *new_notice(struct tide_endpoint *endpoint, const struct tide_conn *conn,
				     const struct tide_news *news)
{
	static const uint32_t types[] = {
		[TIDE_NEWS_UP] = FI_TIDE_EVENT_LINK_UP,
		[TIDE_NEWS_DOWN] = FI_TIDE_EVENT_LINK_DOWN,
		[TIDE_NEWS_REMOVED] = FI_TIDE_EVENT_REMOVED,
	};
	struct fid *fid = &endpoint->context.fid.fid;
	struct fi_tide_notice notice = {
		.fid = fid,
		.context = fid->context,
		.addr = FI_ADDR_NOTAVAIL,
		.epoch = conn->epoch_number,
		.dropped = news->dropped,
		.cause = news->cause,
	};
	struct tide_event *event =
		tide_reserve_alloc(conn->engine, sizeof(*event) + sizeof(notice));
	size_t size = sizeof(notice.name);

	if (!event)
		return NULL;
	*event = (struct tide_event){
		.type = types[news->type], .about = fid, .size = sizeof(notice)};
	tide_addr_export(&conn->peer->name.addr, notice.name, &size);
	notice.namelen = (uint32_t) size;
	memcpy(event->bytes, &notice, sizeof(notice));
	if (!tide_peer_in_table(conn->peer) || name_entry(event, endpoint->av, conn))
		return event;
	tide_av_ref_put(event->peer);
	tide_free(event);
	return NULL;
}

void tide_extension_tell(struct tide_port *port, const struct tide_conn *conn,
			 const struct tide_news *news)
{
	struct tide_endpoint *endpoint = tide_container(port, struct tide_endpoint, port);

	/* A return to any endpoint counts, also to one that has not asked for notices. */
	if (news->type == TIDE_NEWS_UP && tide_peer_in_table(conn->peer))
		tide_av_refs_note_up(&endpoint->av->refs, conn->peer->ticket.index);
	if (endpoint->notices && news->type != TIDE_NEWS_FAILED)
		tide_eq_post(endpoint->eq, new_notice(endpoint, conn, news));
}

/* A peer counts itself linked once it has sent its confirmation, which may still be unread here. */
static void finish_handshakes(struct tide_peer *peer)
{
	tide_list_each(struct tide_conn, conn, &peer->conns, of_peer) {
		if (conn->answered)
			tide_call_poll(conn->answered);
	}
}

bool tide_notice_remove_if_down(struct tide_endpoint *endpoint, fi_addr_t addr, uint64_t epoch)
{
	struct tide_av *av = endpoint->av;
	struct tide_entry *entry = av ? tide_table_at(&av->table, addr) : NULL;

	if (!entry || !entry->peer)
		return false;
	finish_handshakes(entry->peer);
	if (!tide_av_refs_still_down(&av->refs, tide_table_index(&av->table, entry),
				     &endpoint->context.fid.fid, epoch))
		return false;
	tide_av_release(av, entry);
	return true;
}

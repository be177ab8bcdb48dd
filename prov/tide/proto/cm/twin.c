#include "proto/cm/twin.h"

#include "proto/core/ep.h"

/* Whether the peer has links or messages. Those cannot move, so it cannot become a twin. */
static bool is_established(const struct tide_peer *peer)
{
	tide_list_each(struct tide_peer_queues, queues, &peer->peer_queues, of_peer) {
		if (!tide_list_empty(&queues->sources[0].unexp) ||
		    !tide_list_empty(&queues->sources[1].unexp) ||
		    !tide_list_empty(&queues->claimed) || !tide_list_empty(&queues->prov_msgs))
			return true;
	}
	return peer->links;
}

/*
 * Directs the receives for `from` at `to`. The matcher hashes a receive on its source, so all are
 * posted again, in their order.
 */
static void redirect(struct tide_matcher *matcher, struct tide_source *from, struct tide_source *to)
{
	struct tide_posted *posted = NULL;
	size_t count = 0;

	if (tide_list_empty(&from->posted))
		return;
	while ((posted = tide_match_next_posted(matcher, posted)))
		count++;
	while (count--) {
		posted = tide_match_next_posted(matcher, NULL);
		tide_match_unpost(matcher, posted);
		tide_match_post(matcher, posted,
				posted->selector.source == from ? to : posted->selector.source);
	}
}

static void hand_twins(struct tide_peer *from, struct tide_peer *to)
{
	tide_list_each(struct tide_peer, twin, &from->twins, of_primary)
		tide_peer_set_primary(twin, to);
}

static bool adopt(struct tide_peer *primary, struct tide_peer *peer)
{
	if (peer == primary || peer->primary || is_established(peer))
		return true;
	tide_list_each(struct tide_conn, conn, &peer->conns, of_peer)
		conn->rx.queues = NULL;
	tide_list_each(struct tide_peer_queues, queues, &peer->peer_queues, of_peer) {
		struct tide_peer_queues *target = tide_peer_queues_get(primary, queues->srx);

		if (!target)
			return false;
		for (size_t i = 0; i < tide_count(queues->sources); i++)
			redirect(&queues->srx->matchers[i], &queues->sources[i],
				 &target->sources[i]);
		tide_peer_queues_destroy(queues);
	}
	hand_twins(peer, primary);
	tide_peer_set_primary(peer, primary);
	return true;
}

/*
 * Ends a twin's tie to its primary if the hello does not cover both, as may happen after a restart.
 */
static void leave_if_apart(struct tide_peer *peer, const struct tide_addr *addresses, size_t count)
{
	if (!peer->primary)
		return;
	for (size_t i = 0; i < count && tide_peer_in_av(peer->primary); i++) {
		if (tide_addr_covers(&addresses[i], &peer->primary->name.addr))
			return;
	}
	tide_peer_set_primary(peer, NULL);
}

static int rank(const struct tide_peer *peer, const struct tide_peer *dialled)
{
	if (!peer || peer->primary)
		return 0;
	if (is_established(peer))
		return 3;
	return peer == dialled ? 2 : 1;
}

bool tide_twin_unite(struct tide_av *av, struct tide_peer *dialled,
		     const struct tide_addr *addresses, size_t count, struct tide_peer **primary)
{
	struct tide_av_entry *entry;
	size_t cursor = 0;

	*primary = NULL;
	if (dialled)
		leave_if_apart(dialled, addresses, count);
	while ((entry = tide_av_next_covered(av, addresses, count, &cursor))) {
		struct tide_peer *peer = tide_peer_of_entry(av, entry);

		if (!peer)
			return false;
		leave_if_apart(peer, addresses, count);
		if (rank(peer, dialled) > rank(*primary, dialled))
			*primary = peer;
	}
	if (!*primary)
		return true;
	for (cursor = 0; (entry = tide_av_next_covered(av, addresses, count, &cursor));) {
		if (!adopt(*primary, tide_av_peer(av, entry)))
			return false;
	}
	return !dialled || adopt(*primary, dialled);
}

void tide_twin_promote(struct tide_peer *removed)
{
	struct tide_peer *heir = tide_list_first(&removed->twins, struct tide_peer, of_primary);

	if (!heir)
		return;
	tide_peer_set_primary(heir, NULL);
	hand_twins(removed, heir);
	tide_peer_set_primary(removed, heir);
	tide_list_each(struct tide_conn, conn, &removed->conns, of_peer) {
		if (tide_ep_conn_to(conn->ep, heir))
			conn->role = TIDE_CONN_INBOUND;
		conn->rx.queues = NULL;
		conn->peer = tide_peer_hold(heir);
		tide_list_unlink(&conn->of_peer);
		tide_list_append(&heir->conns, &conn->of_peer);
		removed->references--; /* the caller has another */
	}
	heir->links += removed->links;
	removed->links = 0;
	tide_peer_swap_addresses(heir, removed);
}

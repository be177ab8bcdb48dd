#include "proto/core/twin.h"

#include "proto/core/ep.h"

bool tide_twin_is_linked(const struct tide_peer *peer)
{
	tide_list_each(struct tide_conn, conn, &peer->conns, of_peer) {
		if (conn->link.epoch || conn->link.offered)
			return true;
	}
	return false;
}

/* Links and messages cannot be moved to another peer, so one that has any must be a primary. */
static bool is_established(const struct tide_peer *peer)
{
	tide_list_each(struct tide_origin, origin, &peer->origins, of_peer) {
		if (!tide_list_empty(&origin->sources[0].waiting) ||
		    !tide_list_empty(&origin->sources[1].waiting) ||
		    !tide_list_empty(&origin->claimed) || !tide_list_empty(&origin->loans))
			return true;
	}
	return tide_twin_is_linked(peer);
}

/* The matcher hashes a receive on its source, so all are posted again, in their order. */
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
		conn->origin = NULL;
	tide_list_each(struct tide_origin, origin, &peer->origins, of_peer) {
		struct tide_origin *target = tide_origin_get(primary, origin->srx);

		if (!target)
			return false;
		for (size_t i = 0; i < tide_count(origin->sources); i++)
			redirect(&origin->srx->matchers[i], &origin->sources[i],
				 &target->sources[i]);
		tide_origin_destroy(origin);
	}
	hand_twins(peer, primary);
	tide_peer_set_primary(peer, primary);
	return true;
}

/* After a restart, the two addresses may belong to two endpoints. */
static void leave_if_apart(struct tide_peer *peer, const struct tide_addr *addresses, size_t count)
{
	if (!peer->primary)
		return;
	for (size_t i = 0; i < count && tide_peer_in_table(peer->primary); i++) {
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

bool tide_twin_unite(struct tide_table *table, struct tide_peer *dialled,
		     const struct tide_addr *addresses, size_t count, struct tide_peer **primary)
{
	struct tide_entry *entry;
	size_t cursor = 0;

	*primary = NULL;
	if (dialled)
		leave_if_apart(dialled, addresses, count);
	while ((entry = tide_table_next_covered(table, addresses, count, &cursor))) {
		struct tide_peer *peer = tide_peer_of_entry(table, entry);

		if (!peer)
			return false;
		leave_if_apart(peer, addresses, count);
		if (rank(peer, dialled) > rank(*primary, dialled))
			*primary = peer;
	}
	if (!*primary)
		return true;
	for (cursor = 0; (entry = tide_table_next_covered(table, addresses, count, &cursor));) {
		if (!adopt(*primary, entry->peer))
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
		if (tide_port_conn_to(conn->port, heir))
			conn->secondary = true;
		conn->origin = NULL;
		conn->peer = tide_peer_hold(heir);
		tide_list_unlink(&conn->of_peer);
		tide_list_append(&heir->conns, &conn->of_peer);
		removed->references--; /* the caller has another */
	}
	tide_peer_swap_addresses(heir, removed);
}

#include "proto/peer.h"

#include "proto/srx.h"

static struct tide_alias *alias_at(struct tide_peer *peer, size_t i)
{
	return i ? &peer->others[i - 1] : &peer->name;
}

static bool is_listed(const struct tide_peer *peer)
{
	return peer->table && !tide_peer_in_table(peer);
}

static void list_stranger(struct tide_peer *peer)
{
	for (size_t i = 0; is_listed(peer) && i <= peer->other_count; i++) {
		struct tide_alias *alias = alias_at(peer, i);

		tide_hash_insert(&peer->table->strangers, &alias->node,
				 tide_addr_hash(&alias->addr));
	}
}

static void unlist_stranger(struct tide_peer *peer)
{
	for (size_t i = 0; is_listed(peer) && i <= peer->other_count; i++)
		tide_hash_remove(&peer->table->strangers, &alias_at(peer, i)->node);
}

static struct tide_alias *find_stranger(struct tide_table *table, const struct tide_addr *addr,
					bool by_name)
{
	uint64_t hash;

	if (!table->strangers.count)
		return NULL;
	hash = tide_addr_hash(addr);
	tide_hash_each(struct tide_alias, alias, &table->strangers, hash, node) {
		if (tide_addr_equal(&alias->addr, addr) &&
		    (!by_name || alias == &alias->peer->name))
			return alias;
	}
	return NULL;
}

struct tide_peer *tide_peer_create(struct tide_table *table, const struct tide_addr *addr)
{
	struct tide_peer *peer = tide_alloc(sizeof(*peer));

	if (!peer)
		return NULL;
	*peer = (struct tide_peer){
		.references = 1, .table = table, .name = {.addr = *addr, .peer = peer}};
	tide_list_init(&peer->conns);
	tide_list_init(&peer->origins);
	list_stranger(peer);
	return peer;
}

void tide_peer_release(struct tide_peer *peer)
{
	if (--peer->references)
		return;
	tide_list_each(struct tide_origin, origin, &peer->origins, of_peer)
		tide_origin_destroy(origin);
	unlist_stranger(peer);
	tide_free(peer->others);
	tide_free(peer);
}

static void seat(struct tide_peer *peer, struct tide_entry *entry)
{
	struct tide_table *table = peer->table;

	unlist_stranger(peer);
	peer->ticket =
		(struct tide_ticket){table, tide_table_index(table, entry), entry->generation};
	entry->peer = peer;
}

struct tide_peer *tide_peer_of_entry(struct tide_table *table, struct tide_entry *entry)
{
	if (!entry->peer) {
		struct tide_peer *peer = tide_peer_create(table, &entry->addr);

		if (peer)
			seat(peer, entry);
	}
	return entry->peer;
}

struct tide_peer *tide_peer_identify(struct tide_table *table, const struct tide_addr *addresses,
				     size_t count)
{
	struct tide_entry *entry, *chosen = NULL;
	size_t cursor = 0;

	/* An entry that is in use may have receives waiting for the peer. */
	while ((entry = tide_table_next_covered(table, addresses, count, &cursor))) {
		if (!chosen || (entry->peer && !chosen->peer))
			chosen = entry;
	}
	if (chosen)
		return tide_peer_of_entry(table, chosen) ? tide_peer_hold(chosen->peer) : NULL;
	/* It must be the name of one of the two: many hosts have the same address on a bridge. */
	for (size_t i = 0; i < count; i++) {
		struct tide_alias *alias = find_stranger(table, &addresses[i], i > 0);

		if (alias)
			return tide_peer_hold(alias->peer);
	}
	return tide_peer_create(table, &addresses[0]);
}

static bool knows(const struct tide_peer *peer, const struct tide_addr *addresses, size_t count)
{
	size_t same = 0;

	while (same < tide_min(count, peer->other_count) &&
	       tide_addr_equal(&addresses[same], &peer->others[same].addr))
		same++;
	return same == count && same == peer->other_count;
}

bool tide_peer_learn(struct tide_peer *peer, const struct tide_addr *addresses, size_t count)
{
	struct tide_alias *others;

	if (knows(peer, addresses, count))
		return true;
	others = tide_alloc(count * sizeof(*others));
	if (!others)
		return false;
	unlist_stranger(peer);
	tide_free(peer->others);
	peer->others = others;
	peer->other_count = count;
	for (size_t i = 0; i < count; i++)
		others[i] = (struct tide_alias){.addr = addresses[i], .peer = peer};
	list_stranger(peer);
	return true;
}

void tide_peer_welcome(struct tide_table *table, struct tide_entry *entry)
{
	const struct tide_addr wildcard = {.family = entry->addr.family, .port = entry->addr.port};
	struct tide_alias *alias = find_stranger(table, &entry->addr, false);

	if (!alias && tide_addr_is_loopback(&entry->addr))
		alias = find_stranger(table, &wildcard, false);
	if (!alias)
		return;
	seat(tide_peer_hold(alias->peer), entry);
	alias->peer->name.addr = entry->addr;
}

void tide_peer_estrange(struct tide_entry *entry)
{
	struct tide_peer *peer = entry->peer;

	tide_list_each(struct tide_origin, origin, &peer->origins, of_peer)
		origin->srx->last_origin = NULL;
	entry->peer = NULL;
	peer->ticket.table = NULL;
	list_stranger(peer);
	tide_peer_release(peer);
}

struct tide_origin *tide_origin_get(struct tide_peer *peer, struct tide_srx *srx)
{
	struct tide_origin *origin = tide_origin_find(peer, srx);

	if (origin)
		return origin;
	origin = tide_alloc(sizeof(*origin));
	if (!origin)
		return NULL;
	*origin = (struct tide_origin){.srx = srx, .peer = peer};
	for (size_t i = 0; i < tide_count(origin->sources); i++)
		tide_source_init(&origin->sources[i]);
	tide_list_init(&origin->claimed);
	tide_list_init(&origin->loans);
	tide_list_append(&peer->origins, &origin->of_peer);
	tide_list_append(&srx->origins, &origin->of_srx);
	return origin;
}

void tide_origin_destroy(struct tide_origin *origin)
{
	origin->srx->last_origin = NULL;
	tide_list_unlink(&origin->of_peer);
	tide_list_unlink(&origin->of_srx);
	tide_free(origin);
}

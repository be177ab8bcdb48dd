#include "proto/core/peer.h"

static struct tide_peer_addr *address_at(struct tide_peer *peer, size_t i)
{
	return i ? &peer->others[i - 1] : &peer->name;
}

/*
 * Whether the peer belongs in the view's `peer_addrs`. A twin is found through its primary instead,
 * and a peer with one address through its entry.
 */
static bool is_listed(const struct tide_peer *peer)
{
	return peer->av && !peer->primary && (!tide_peer_in_av(peer) || peer->other_count > 1);
}

static void list_addresses(struct tide_peer *peer)
{
	for (size_t i = 0; is_listed(peer) && i <= peer->other_count; i++) {
		struct tide_peer_addr *address = address_at(peer, i);

		tide_hash_insert(&peer->av->peer_addrs, &address->node,
				 tide_addr_hash(&address->addr));
	}
}

static void unlist_addresses(struct tide_peer *peer)
{
	for (size_t i = 0; is_listed(peer) && i <= peer->other_count; i++)
		tide_hash_remove(&peer->av->peer_addrs, &address_at(peer, i)->node);
}

static bool is_unknown_peer(const struct tide_peer_addr *address)
{
	return !tide_peer_in_av(address->peer);
}

static bool is_unknown_peers_name(const struct tide_peer_addr *address)
{
	return is_unknown_peer(address) && address == &address->peer->name;
}

/* The addresses of a peer without a link may have passed to another endpoint since. */
static bool is_linked_entry(const struct tide_peer_addr *address)
{
	return !is_unknown_peer(address) && address->peer->links;
}

static struct tide_peer *find(struct tide_av *av, const struct tide_addr *addr,
			      bool (*fits)(const struct tide_peer_addr *))
{
	uint64_t hash;

	if (!av->peer_addrs.count)
		return NULL;
	hash = tide_addr_hash(addr);
	tide_hash_each(struct tide_peer_addr, address, &av->peer_addrs, hash, node) {
		if (tide_addr_equal(&address->addr, addr) && fits(address))
			return address->peer;
	}
	return NULL;
}

/* The same for an address that a peer need not have announced: see tide_addr_covers. */
static struct tide_peer *find_covering(struct tide_av *av, const struct tide_addr *addr,
				       bool (*fits)(const struct tide_peer_addr *))
{
	const struct tide_addr wildcard = {
		.family = addr->family, .port = addr->port, .auth_key = addr->auth_key};
	struct tide_peer *peer = find(av, addr, fits);

	return !peer && tide_addr_is_loopback(addr) ? find(av, &wildcard, fits) : peer;
}

struct tide_peer *tide_peer_create(struct tide_av *av, const struct tide_addr *addr)
{
	struct tide_peer *peer = malloc(sizeof(*peer));

	if (!peer)
		return NULL;
	*peer = (struct tide_peer){
		.references = 1, .av = av, .name = {.addr = *addr, .peer = peer}};
	tide_list_init(&peer->conns);
	tide_list_init(&peer->peer_queues);
	tide_list_init(&peer->twins);
	tide_list_init(&peer->of_primary);
	list_addresses(peer);
	return peer;
}

/* Frees a peer. Returns its primary, whose reference passes to the caller. */
static struct tide_peer *destroy(struct tide_peer *peer)
{
	struct tide_peer *primary = peer->primary;

	assert(tide_list_empty(&peer->conns) && !tide_peer_in_av(peer));
	tide_list_each(struct tide_peer_queues, queues, &peer->peer_queues, of_peer)
		tide_peer_queues_destroy(queues);
	unlist_addresses(peer);
	free(peer->others);
	free(peer);
	return primary;
}

void tide_peer_release(struct tide_peer *peer)
{
	while (peer && !--peer->references)
		peer = destroy(peer);
}

void tide_peer_set_primary(struct tide_peer *peer, struct tide_peer *primary)
{
	struct tide_peer *former = peer->primary;

	unlist_addresses(peer);
	tide_list_remove(&peer->of_primary);
	peer->primary = primary ? tide_peer_hold(primary) : NULL;
	if (primary && tide_peer_in_av(peer))
		tide_list_append(&primary->twins, &peer->of_primary);
	list_addresses(peer);
	if (former)
		tide_peer_release(former);
}

static void attach_to_entry(struct tide_peer *peer, struct tide_av_entry *entry)
{
	struct tide_av *av = peer->av;

	assert(!tide_peer_in_av(peer) && !tide_av_peer(av, entry));
	unlist_addresses(peer);
	peer->av_id = (struct tide_av_id){av->table, tide_av_index(av, entry), entry->generation};
	av->peers[peer->av_id.index] = peer;
	list_addresses(peer);
}

struct tide_peer *tide_peer_of_entry(struct tide_av *av, struct tide_av_entry *entry)
{
	struct tide_peer *peer = tide_av_peer(av, entry);

	assert(tide_worker_held(av->worker) && entry->references);
	if (peer)
		return peer;
	peer = tide_peer_create(av, &entry->addr);
	if (!peer)
		return NULL;
	attach_to_entry(peer, entry);
	tide_peer_set_primary(peer, find_covering(av, &entry->addr, is_linked_entry));
	return peer;
}

struct tide_peer *tide_peer_find_unknown(struct tide_av *av, const struct tide_addr *addresses,
					 size_t count)
{
	struct tide_peer *peer = NULL;

	/*
	 * A shared address counts only if it is one side's name, since many hosts have the same
	 * address on a bridge.
	 */
	for (size_t i = 0; i < count && !peer; i++)
		peer = find(av, &addresses[i], i ? is_unknown_peers_name : is_unknown_peer);
	return peer;
}

struct tide_peer *tide_peer_find_announced(struct tide_av *av, const struct tide_addr *addr)
{
	struct tide_peer *peer = find_covering(av, addr, is_unknown_peer);

	return peer ? peer : find_covering(av, addr, is_linked_entry);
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
	struct tide_peer_addr *others;

	if (knows(peer, addresses, count))
		return true;
	others = malloc(count * sizeof(*others));
	if (!others)
		return false;
	unlist_addresses(peer);
	free(peer->others);
	peer->others = others;
	peer->other_count = count;
	for (size_t i = 0; i < count; i++)
		others[i] = (struct tide_peer_addr){.addr = addresses[i], .peer = peer};
	list_addresses(peer);
	return true;
}

static void take_addresses(struct tide_peer *peer, struct tide_peer_addr *others, size_t count)
{
	peer->others = others;
	peer->other_count = count;
	for (size_t i = 0; i < count; i++)
		others[i].peer = peer;
	list_addresses(peer);
}

void tide_peer_swap_addresses(struct tide_peer *a, struct tide_peer *b)
{
	struct tide_peer_addr *others = a->others;
	size_t count = a->other_count;

	unlist_addresses(a);
	unlist_addresses(b);
	take_addresses(a, b->others, b->other_count);
	take_addresses(b, others, count);
}

void tide_peer_bind_entry(struct tide_av *av, struct tide_av_entry *entry)
{
	struct tide_peer *peer = find_covering(av, &entry->addr, is_unknown_peer);

	if (peer) {
		unlist_addresses(peer);
		peer->name.addr = entry->addr;
		list_addresses(peer);
		attach_to_entry(tide_peer_hold(peer), entry);
	} else if (find_covering(av, &entry->addr, is_linked_entry)) {
		(void) tide_peer_of_entry(av, entry); /* without memory, its first use does this */
	}
}

void tide_peer_unbind_entry(struct tide_peer *peer)
{
	assert(tide_peer_in_av(peer) && tide_worker_held(peer->av->worker));
	tide_list_each(struct tide_peer_queues, queues, &peer->peer_queues, of_peer)
		queues->srx->last_queues = NULL;
	peer->av->peers[peer->av_id.index] = NULL;
	tide_list_remove(&peer->of_primary);
	unlist_addresses(peer);
	peer->av_id.av = NULL;
	list_addresses(peer);
	tide_peer_release(peer);
}

struct tide_peer_queues *tide_peer_queues_get(struct tide_peer *peer, struct tide_srx *srx)
{
	struct tide_peer_queues *queues = tide_peer_queues_find(peer, srx);

	assert(!peer->av || peer->av->worker == srx->worker);
	if (queues)
		return queues;
	queues = malloc(sizeof(*queues));
	if (!queues)
		return NULL;
	*queues = (struct tide_peer_queues){.srx = srx, .peer = peer};
	for (size_t i = 0; i < tide_count(queues->sources); i++)
		tide_source_init(&queues->sources[i], peer->name.addr.auth_key);
	tide_list_init(&queues->claimed);
	tide_list_init(&queues->prov_msgs);
	tide_list_append(&peer->peer_queues, &queues->of_peer);
	tide_list_append(&srx->peer_queues, &queues->of_srx);
	return queues;
}

void tide_peer_queues_destroy(struct tide_peer_queues *queues)
{
	queues->srx->last_queues = NULL;
	tide_list_unlink(&queues->of_peer);
	tide_list_unlink(&queues->of_srx);
	free(queues);
}

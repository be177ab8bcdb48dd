#include "proto/core/mr.h"

void tide_mr_table_init(struct tide_mr_table *table, bool shared)
{
	tide_hash_init(&table->by_key);
	table->shared = shared;
	tide_regions_init(&table->allocated);
	pthread_mutex_init(&table->mutex, NULL);
}

void tide_mr_table_destroy(struct tide_mr_table *table)
{
	assert(!table->by_key.count);
	pthread_mutex_destroy(&table->mutex);
	tide_hash_destroy(&table->by_key);
	tide_regions_destroy(&table->allocated);
}

static void lock(struct tide_mr_table *table)
{
	if (table->shared)
		pthread_mutex_lock(&table->mutex);
}

static void unlock(struct tide_mr_table *table)
{
	if (table->shared)
		pthread_mutex_unlock(&table->mutex);
}

static struct tide_mr *find(struct tide_mr_table *table, uint64_t key)
{
	tide_hash_each(struct tide_mr, mr, &table->by_key, tide_hash_mix(key, 0), by_key) {
		if (mr->key == key)
			return mr;
	}
	return NULL;
}

int tide_mr_add(struct tide_mr_table *table, struct tide_mr *mr)
{
	bool taken;

	lock(table);
	taken = find(table, mr->key);
	if (!taken)
		tide_hash_insert(&table->by_key, &mr->by_key, tide_hash_mix(mr->key, 0));
	unlock(table);
	return taken ? -FI_ENOKEY : 0;
}

void tide_mr_remove(struct tide_mr_table *table, struct tide_mr *mr)
{
	lock(table);
	assert(find(table, mr->key) == mr);
	tide_hash_remove(&table->by_key, &mr->by_key);
	unlock(table);
}

static struct tide_mr *look_up(struct tide_mr_table *table, uint64_t key)
{
	struct tide_mr *mr;

	lock(table);
	mr = find(table, key);
	unlock(table);
	return mr;
}

static bool has_address(const struct tide_peer *peer, const struct tide_addr *addr)
{
	for (size_t i = 0; i < peer->other_count; i++) {
		if (tide_addr_covers(&peer->others[i].addr, addr))
			return true;
	}
	return tide_addr_equal(&peer->name.addr, addr);
}

/* Whether the scope allows the peer. The AVs must be the same, since each numbers its own keys. */
static bool admits(const struct tide_mr_scope *scope, const struct tide_peer *peer)
{
	if (tide_likely(!scope->keyring.keys))
		return true;
	return peer->av && peer->av->table->keyring.keys == scope->keyring.keys &&
	       tide_keyring_find(&scope->keyring, peer->name.addr.auth_key) &&
	       (!scope->only.family || has_address(peer, &scope->only));
}

struct tide_mr *tide_mr_resolve_range(struct tide_worker *worker, const struct tide_peer *peer,
				      struct tide_rma_iov range, uint64_t access, void **memory)
{
	struct tide_mr *mr = look_up(worker->mrs, range.key);
	uint64_t offset;

	assert(tide_worker_held(worker));
	if (!mr || (mr->access & access) != access || !admits(&mr->scope, peer) ||
	    range.address < mr->first_address)
		return NULL;
	offset = range.address - mr->first_address;
	if (offset > mr->size || range.size > mr->size - offset)
		return NULL;
	/* By way of an integer: a region that covers all memory has the base NULL. */
	*memory = (void *) ((uintptr_t) mr->base + offset); /* NOLINT */
	return mr;
}

bool tide_mr_resolve(struct tide_worker *worker, const struct tide_peer *peer,
		     const struct tide_rma_iov *rma_iov, size_t count, uint64_t access,
		     struct tide_mr_set *mrs, struct tide_buffer *memory)
{
	assert(count <= TIDE_IOV_MAX);
	memory->count = memory->size = 0;
	mrs->count = count;
	for (size_t i = 0; i < count; i++) {
		void *part;

		mrs->of_iov[i] = tide_mr_resolve_range(worker, peer, rma_iov[i], access, &part);
		if (!mrs->of_iov[i])
			return false;
		tide_buffer_add(memory, part, rma_iov[i].size);
	}
	return true;
}

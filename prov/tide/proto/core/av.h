/*
 * The address vector. Its *table* of addresses belongs to the domain. Each worker that uses it has
 * a *view*, with that worker's own peers. A struct tide_av is such a view, not the whole AV. An
 * entry is only an address until its peer is used.
 */
#ifndef TIDE_PROTO_CORE_AV_H
#define TIDE_PROTO_CORE_AV_H

#include "link/keyring.h"
#include "proto/core/cq.h"

struct tide_av_entry {
	fi_addr_t user_id; /* what completions report as the source */
	struct tide_addr addr;
	uint32_t references : 31; /* 0: free */
	uint32_t firewalled : 1;  /* inserted with FI_FIREWALL_ADDR */
	uint32_t generation;
	uint32_t next_in_bucket;
	/* A cell of the heap of free indices, kept here so that removal cannot fail. */
	uint32_t free_heap;
};

/*
 * An AV's table of addresses. Any open worker's lock allows reading it. A change needs the domain's
 * lock and every worker's.
 */
struct tide_av_table {
	struct tide_av_entry *entries;
	uint32_t size; /* entries that have ever been used */
	uint32_t capacity;
	uint32_t free_count;
	uint32_t bucket_mask;
	uint32_t odd_loopbacks; /* entries in 127/8 other than 127.0.0.1, which no peer announces */
	uint32_t *buckets;
	uint64_t index_mask;	/* the bits of an fi_addr_t that do not name a context */
	unsigned context_shift; /* 0 if there are no such bits */
	struct tide_keyring keyring;
	const fi_addr_t *key_ids; /* what error entries call each of its keys */
	struct tide_list views;	  /* the domain's lock guards this list */
};

/* One worker's view of an AV, under that worker's lock. The addresses are in `table`. */
struct tide_av {
	struct tide_peer **peers; /* by index; NULL where this worker has not used the entry */
	uint32_t capacity;	  /* at least the table's size */
	struct tide_av_table *table;
	struct tide_hash peer_addrs; /* see struct tide_peer_addr */
	struct tide_worker *worker;
	struct tide_list of_table;
	struct tide_list of_worker;
};

#define TIDE_AV_NONE UINT32_MAX

void tide_av_table_init(struct tide_av_table *table, unsigned context_bits);

/* Every view must have been destroyed. */
void tide_av_table_destroy(struct tide_av_table *table);

/* The worker's view, made if need be. NULL for lack of memory. */
struct tide_av *tide_av_view(struct tide_av_table *table, struct tide_worker *worker);

/* Destroys a view, which must have no peers left. */
void tide_av_destroy(struct tide_av *av);

/* Returns the entry, which is new if it has one reference; NULL for lack of memory. */
struct tide_av_entry *tide_av_insert(struct tide_av_table *table, const struct tide_addr *addr);

/* Frees the index of an entry whose last reference has gone. */
void tide_av_vacate(struct tide_av_table *table, struct tide_av_entry *entry);

/*
 * Walks the entries that reach a peer which has announced these addresses; an entry may come twice.
 * *cursor starts at 0. Returns NULL after the last.
 */
struct tide_av_entry *tide_av_next_covered(const struct tide_av *av,
					   const struct tide_addr *addresses, size_t count,
					   size_t *cursor);

static inline uint32_t tide_av_table_index(const struct tide_av_table *table,
					   const struct tide_av_entry *entry)
{
	return (uint32_t) (entry - table->entries);
}

/* NULL for a free or out-of-range index. */
TIDE_INLINE struct tide_av_entry *tide_av_table_at(const struct tide_av_table *table,
						   fi_addr_t addr)
{
	uint64_t index = addr & table->index_mask;

	return index < table->size && table->entries[index].references ? &table->entries[index]
								       : NULL;
}

static inline uint32_t tide_av_index(const struct tide_av *av, const struct tide_av_entry *entry)
{
	return tide_av_table_index(av->table, entry);
}

TIDE_INLINE struct tide_av_entry *tide_av_at(const struct tide_av *av, fi_addr_t addr)
{
	assert(tide_worker_held(av->worker));
	return tide_av_table_at(av->table, addr);
}

/* The worker's peer at that index, if it has one. Any number may be given. */
TIDE_INLINE struct tide_peer *tide_av_peer_at(const struct tide_av *av, fi_addr_t index)
{
	return index < av->capacity ? av->peers[index] : NULL;
}

static inline struct tide_peer *tide_av_peer(const struct tide_av *av,
					     const struct tide_av_entry *entry)
{
	return av->peers[tide_av_index(av, entry)];
}

TIDE_INLINE uint64_t tide_av_context(const struct tide_av *av, fi_addr_t addr)
{
	return (addr & ~av->table->index_mask) >> av->table->context_shift;
}

static inline fi_addr_t tide_av_id_source(const struct tide_av_id *av_id)
{
	const struct tide_av_entry *entry;

	if (!av_id->av)
		return FI_ADDR_NOTAVAIL;
	entry = &av_id->av->entries[av_id->index];
	return entry->generation == av_id->generation ? entry->user_id : FI_ADDR_NOTAVAIL;
}

#endif

/* The address vector's table. An entry is only an address until its peer is used. */
#ifndef TIDE_PROTO_CORE_AV_H
#define TIDE_PROTO_CORE_AV_H

#include "proto/core/cq.h"

struct tide_entry {
	struct tide_peer *peer;
	fi_addr_t user_id; /* what completions report as the source */
	struct tide_addr addr;
	uint32_t references; /* 0: free */
	uint32_t generation;
	uint32_t next_in_bucket;
	uint32_t free_heap; /* not this entry's: one cell of the heap, so freeing cannot fail */
};

struct tide_table {
	struct tide_entry *entries;
	uint32_t size; /* entries that have ever been used */
	uint32_t capacity;
	uint32_t free_count;
	uint32_t bucket_mask;
	uint32_t odd_loopbacks; /* entries in 127/8 other than 127.0.0.1, which no peer announces */
	uint32_t *buckets;
	uint64_t index_mask;	  /* the bits of an fi_addr_t that do not name a context */
	unsigned context_shift;	  /* 0 if there are no such bits */
	struct tide_hash aliases; /* see struct tide_alias */
	struct tide_engine *engine;
};

#define TIDE_TABLE_NONE UINT32_MAX

void tide_table_init(struct tide_table *table, struct tide_engine *engine, unsigned context_bits);

/* No entry may have a peer any more. */
void tide_table_destroy(struct tide_table *table);

/* Returns the entry, which is new if it has one reference; NULL for lack of memory. */
struct tide_entry *tide_table_insert(struct tide_table *table, const struct tide_addr *addr);

/* For an entry whose last reference has gone. */
void tide_table_vacate(struct tide_table *table, struct tide_entry *entry);

struct tide_entry *tide_table_find(const struct tide_table *table, const struct tide_addr *addr);

/*
 * Walks the entries at which a peer that has announced these addresses answers; an entry may come
 * twice. *cursor starts at 0. Returns NULL after the last.
 */
struct tide_entry *tide_table_next_covered(const struct tide_table *table,
					   const struct tide_addr *addresses, size_t count,
					   size_t *cursor);

static inline uint32_t tide_table_index(const struct tide_table *table,
					const struct tide_entry *entry)
{
	return (uint32_t) (entry - table->entries);
}

/* NULL for a free or out-of-range index. */
TIDE_INLINE struct tide_entry *tide_table_at(const struct tide_table *table, fi_addr_t addr)
{
	uint64_t index = addr & table->index_mask;

	return index < table->size && table->entries[index].references ? &table->entries[index]
								       : NULL;
}

TIDE_INLINE uint64_t tide_table_context(const struct tide_table *table, fi_addr_t addr)
{
	return (addr & ~table->index_mask) >> table->context_shift;
}

static inline fi_addr_t tide_ticket_source(const struct tide_ticket *ticket)
{
	const struct tide_entry *entry;

	if (!ticket->table)
		return FI_ADDR_NOTAVAIL;
	entry = &ticket->table->entries[ticket->index];
	return entry->generation == ticket->generation ? entry->user_id : FI_ADDR_NOTAVAIL;
}

#endif

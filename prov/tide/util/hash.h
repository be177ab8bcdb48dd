/*
 * An intrusive hash table. Nodes with one hash stay in the order of their insertion, and insertion
 * cannot fail: without memory the chains only grow longer.
 */
#ifndef TIDE_UTIL_HASH_H
#define TIDE_UTIL_HASH_H

#include "util/list.h"

struct tide_hash_node {
	struct tide_list chain;
	uint64_t hash;
};

struct tide_hash {
	struct tide_list *buckets;
	size_t mask;
	size_t count;
	struct tide_list only; /* the bucket of a table that has allocated none */
};

void tide_hash_init(struct tide_hash *table);
void tide_hash_destroy(struct tide_hash *table);
void tide_hash_insert(struct tide_hash *table, struct tide_hash_node *node, uint64_t hash);
void tide_hash_remove(struct tide_hash *table, struct tide_hash_node *node);

static inline uint64_t tide_hash_mix(uint64_t a, uint64_t b)
{
	uint64_t mixed = a * 0x9e3779b97f4a7c15U + b;

	/* After one round, values that differ only around bit 35 still cluster. */
	mixed = (mixed ^ (mixed >> 32)) * 0xd6e8feb86659fd93U;
	mixed = (mixed ^ (mixed >> 32)) * 0xd6e8feb86659fd93U;
	return mixed ^ (mixed >> 32);
}

static inline uint64_t tide_hash_pointer(const void *pointer)
{
	return tide_hash_mix((uintptr_t) pointer, 0);
}

static inline struct tide_list *tide_hash_bucket(const struct tide_hash *table, uint64_t hash)
{
	return &table->buckets[hash & table->mask];
}

/* Visits every item that may have this hash. The body that removes one must then leave. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `member` is a name */
#define tide_hash_each(type, item, table, hash, member)                                            \
	tide_list_each(type, item, tide_hash_bucket(table, hash), member.chain)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif

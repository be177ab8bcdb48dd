#include "util/hash.h"

#include "util/memory.h"

#define SMALLEST 16
/* A table up to this size is kept when it empties, so that bursts do not allocate. */
#define LARGEST_KEPT 16384

void tide_hash_init(struct tide_hash *table)
{
	*table = (struct tide_hash){.buckets = &table->only};
	tide_list_init(&table->only);
}

void tide_hash_destroy(struct tide_hash *table)
{
	if (table->buckets != &table->only)
		free(table->buckets);
	tide_hash_init(table);
}

static void grow(struct tide_hash *table)
{
	size_t size = tide_max(SMALLEST, 4 * (table->mask + 1));
	struct tide_list *buckets = malloc(size * sizeof(*buckets));

	if (!buckets)
		return;
	for (size_t i = 0; i < size; i++)
		tide_list_init(&buckets[i]);
	for (size_t i = 0; i <= table->mask; i++) {
		tide_list_each(struct tide_hash_node, node, &table->buckets[i], chain)
			tide_list_append(&buckets[node->hash & (size - 1)], &node->chain);
	}
	if (table->buckets != &table->only)
		free(table->buckets);
	table->buckets = buckets;
	table->mask = size - 1;
}

void tide_hash_insert(struct tide_hash *table, struct tide_hash_node *node, uint64_t hash)
{
	if (table->count++ > table->mask)
		grow(table);
	node->hash = hash;
	tide_list_append(tide_hash_bucket(table, hash), &node->chain);
}

void tide_hash_remove(struct tide_hash *table, struct tide_hash_node *node)
{
	tide_list_remove(&node->chain);
	if (!--table->count && table->mask >= LARGEST_KEPT)
		tide_hash_destroy(table);
}

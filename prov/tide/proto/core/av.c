#include "proto/core/av.h"

#define FIRST_CAPACITY 64
#define CAPACITY_MAX (1U << 31)

void tide_table_init(struct tide_table *table, struct tide_engine *engine, unsigned context_bits)
{
	*table = (struct tide_table){
		.index_mask = UINT64_MAX >> context_bits,
		.context_shift = context_bits ? 64 - context_bits : 0,
		.engine = engine,
	};
	tide_hash_init(&table->aliases);
}

void tide_table_destroy(struct tide_table *table)
{
	tide_list_each(struct tide_cq, cq, &table->engine->cqs, member)
		tide_cq_forget_table(cq, table);
	tide_hash_destroy(&table->aliases);
	tide_free(table->buckets);
	tide_free(table->entries);
}

static uint32_t *bucket_of(const struct tide_table *table, const struct tide_addr *addr)
{
	return &table->buckets[tide_addr_hash(addr) & table->bucket_mask];
}

static void chain(struct tide_table *table, uint32_t index)
{
	uint32_t *bucket = bucket_of(table, &table->entries[index].addr);

	table->entries[index].next_in_bucket = *bucket;
	*bucket = index;
}

/* The table is full, so every entry is in use. */
static bool grow_buckets(struct tide_table *table)
{
	size_t count = tide_max(FIRST_CAPACITY, 2 * (size_t) table->size);
	uint32_t *buckets = tide_alloc(count * sizeof(*buckets));

	if (!buckets)
		return false;
	tide_free(table->buckets);
	table->buckets = memset(buckets, 0xff, count * sizeof(*buckets));
	table->bucket_mask = (uint32_t) count - 1;
	for (uint32_t index = 0; index < table->size; index++)
		chain(table, index);
	return true;
}

/* By half, which keeps an address under 100 bytes even just after growing. */
static bool grow_entries(struct tide_table *table)
{
	size_t capacity = tide_max(FIRST_CAPACITY, (size_t) table->capacity * 3 / 2);
	struct tide_entry *entries;

	if (capacity > CAPACITY_MAX)
		return false;
	entries = tide_realloc(table->entries, capacity * sizeof(*entries));
	if (!entries)
		return false;
	table->entries = entries;
	table->capacity = (uint32_t) capacity;
	return true;
}

static void push_free(struct tide_table *table, uint32_t index)
{
	struct tide_entry *heap = table->entries;
	uint32_t cell = table->free_count++;

	for (; cell && heap[(cell - 1) / 2].free_heap > index; cell = (cell - 1) / 2)
		heap[cell].free_heap = heap[(cell - 1) / 2].free_heap;
	heap[cell].free_heap = index;
}

static uint32_t pop_lowest_free(struct tide_table *table)
{
	struct tide_entry *heap = table->entries;
	uint32_t lowest = heap[0].free_heap, moved = heap[--table->free_count].free_heap;
	uint32_t cell = 0;

	for (uint32_t child = 1; child < table->free_count; child = 2 * cell + 1) {
		if (child + 1 < table->free_count &&
		    heap[child + 1].free_heap < heap[child].free_heap)
			child++;
		if (moved < heap[child].free_heap)
			break;
		heap[cell].free_heap = heap[child].free_heap;
		cell = child;
	}
	heap[cell].free_heap = moved;
	return lowest;
}

static uint32_t take_index(struct tide_table *table)
{
	if (table->free_count)
		return pop_lowest_free(table);
	if ((table->size == table->capacity && !grow_entries(table)) ||
	    ((!table->buckets || table->size > table->bucket_mask) && !grow_buckets(table)))
		return TIDE_TABLE_NONE;
	table->entries[table->size] = (struct tide_entry){0};
	return table->size++;
}

struct tide_entry *tide_table_find(const struct tide_table *table, const struct tide_addr *addr)
{
	uint32_t index = table->buckets ? *bucket_of(table, addr) : TIDE_TABLE_NONE;

	for (; index != TIDE_TABLE_NONE; index = table->entries[index].next_in_bucket) {
		if (tide_addr_equal(&table->entries[index].addr, addr))
			return &table->entries[index];
	}
	return NULL;
}

static bool is_odd_loopback(const struct tide_addr *addr)
{
	static const uint8_t usual[] = {127, 0, 0, 1};

	return addr->family == AF_INET && tide_addr_is_loopback(addr) &&
	       memcmp(addr->ip, usual, sizeof(usual)) != 0;
}

/* Only a wildcard, which comes last, needs a search, and only in the rare table with odd entries.
 */
struct tide_entry *tide_table_next_covered(const struct tide_table *table,
					   const struct tide_addr *addresses, size_t count,
					   size_t *cursor)
{
	const struct tide_addr *last = &addresses[count - 1];
	size_t end =
		count + (table->odd_loopbacks && tide_addr_is_wildcard(last) ? table->size : 0);

	while (*cursor < count) {
		struct tide_entry *entry = tide_table_find(table, &addresses[(*cursor)++]);

		if (entry)
			return entry;
	}
	while (*cursor < end) {
		struct tide_entry *entry = &table->entries[(*cursor)++ - count];

		if (entry->references && tide_addr_covers(last, &entry->addr))
			return entry;
	}
	return NULL;
}

struct tide_entry *tide_table_insert(struct tide_table *table, const struct tide_addr *addr)
{
	struct tide_entry *entry = tide_table_find(table, addr);

	if (!entry) {
		uint32_t index = take_index(table);

		if (index == TIDE_TABLE_NONE)
			return NULL;
		entry = &table->entries[index];
		entry->addr = *addr;
		entry->user_id = index;
		chain(table, index);
		table->odd_loopbacks += is_odd_loopback(addr);
	}
	entry->references++;
	return entry;
}

void tide_table_vacate(struct tide_table *table, struct tide_entry *entry)
{
	uint32_t index = tide_table_index(table, entry);
	uint32_t *link = bucket_of(table, &entry->addr);

	while (*link != index)
		link = &table->entries[*link].next_in_bucket;
	*link = entry->next_in_bucket;
	table->odd_loopbacks -= is_odd_loopback(&entry->addr);
	entry->generation++;
	push_free(table, index);
}

#include "proto/core/av.h"

#define FIRST_CAPACITY 64
#define CAPACITY_MAX (1U << 31)

void tide_av_init(struct tide_av *av, struct tide_worker *worker, unsigned context_bits)
{
	*av = (struct tide_av){
		.index_mask = UINT64_MAX >> context_bits,
		.context_shift = context_bits ? 64 - context_bits : 0,
		.worker = worker,
	};
	tide_hash_init(&av->aliases);
}

void tide_av_destroy(struct tide_av *av)
{
	tide_list_each(struct tide_cq, cq, &av->worker->cqs, member)
		tide_cq_forget_av(cq, av);
	tide_hash_destroy(&av->aliases);
	free(av->buckets);
	free(av->entries);
}

static uint32_t *bucket_of(const struct tide_av *av, const struct tide_addr *addr)
{
	return &av->buckets[tide_addr_hash(addr) & av->bucket_mask];
}

static void chain(struct tide_av *av, uint32_t index)
{
	uint32_t *bucket = bucket_of(av, &av->entries[index].addr);

	av->entries[index].next_in_bucket = *bucket;
	*bucket = index;
}

/* The table is full, so every entry is in use. */
static bool grow_buckets(struct tide_av *av)
{
	size_t count = tide_max(FIRST_CAPACITY, 2 * (size_t) av->size);
	uint32_t *buckets = malloc(count * sizeof(*buckets));

	if (!buckets)
		return false;
	free(av->buckets);
	av->buckets = memset(buckets, 0xff, count * sizeof(*buckets));
	av->bucket_mask = (uint32_t) count - 1;
	for (uint32_t index = 0; index < av->size; index++)
		chain(av, index);
	return true;
}

/* By half, which keeps an address under 100 bytes even just after growing. */
static bool grow_entries(struct tide_av *av)
{
	size_t capacity = tide_max(FIRST_CAPACITY, (size_t) av->capacity * 3 / 2);
	struct tide_av_entry *entries;

	if (capacity > CAPACITY_MAX)
		return false;
	entries = realloc(av->entries, capacity * sizeof(*entries));
	if (!entries)
		return false;
	av->entries = entries;
	av->capacity = (uint32_t) capacity;
	return true;
}

static void push_free(struct tide_av *av, uint32_t index)
{
	struct tide_av_entry *heap = av->entries;
	uint32_t cell = av->free_count++;

	for (; cell && heap[(cell - 1) / 2].free_heap > index; cell = (cell - 1) / 2)
		heap[cell].free_heap = heap[(cell - 1) / 2].free_heap;
	heap[cell].free_heap = index;
}

static uint32_t pop_lowest_free(struct tide_av *av)
{
	struct tide_av_entry *heap = av->entries;
	uint32_t lowest = heap[0].free_heap, moved = heap[--av->free_count].free_heap;
	uint32_t cell = 0;

	for (uint32_t child = 1; child < av->free_count; child = 2 * cell + 1) {
		if (child + 1 < av->free_count && heap[child + 1].free_heap < heap[child].free_heap)
			child++;
		if (moved < heap[child].free_heap)
			break;
		heap[cell].free_heap = heap[child].free_heap;
		cell = child;
	}
	heap[cell].free_heap = moved;
	return lowest;
}

static uint32_t take_index(struct tide_av *av)
{
	if (av->free_count)
		return pop_lowest_free(av);
	if ((av->size == av->capacity && !grow_entries(av)) ||
	    ((!av->buckets || av->size > av->bucket_mask) && !grow_buckets(av)))
		return TIDE_AV_NONE;
	av->entries[av->size] = (struct tide_av_entry){0};
	return av->size++;
}

struct tide_av_entry *tide_av_find(const struct tide_av *av, const struct tide_addr *addr)
{
	uint32_t index = av->buckets ? *bucket_of(av, addr) : TIDE_AV_NONE;

	for (; index != TIDE_AV_NONE; index = av->entries[index].next_in_bucket) {
		if (tide_addr_equal(&av->entries[index].addr, addr))
			return &av->entries[index];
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
struct tide_av_entry *tide_av_next_covered(const struct tide_av *av,
					   const struct tide_addr *addresses, size_t count,
					   size_t *cursor)
{
	const struct tide_addr *last = &addresses[count - 1];
	size_t end = count + (av->odd_loopbacks && tide_addr_is_wildcard(last) ? av->size : 0);

	while (*cursor < count) {
		struct tide_av_entry *entry = tide_av_find(av, &addresses[(*cursor)++]);

		if (entry)
			return entry;
	}
	while (*cursor < end) {
		struct tide_av_entry *entry = &av->entries[(*cursor)++ - count];

		if (entry->references && tide_addr_covers(last, &entry->addr))
			return entry;
	}
	return NULL;
}

struct tide_av_entry *tide_av_insert(struct tide_av *av, const struct tide_addr *addr)
{
	struct tide_av_entry *entry = tide_av_find(av, addr);

	if (!entry) {
		uint32_t index = take_index(av);

		if (index == TIDE_AV_NONE)
			return NULL;
		entry = &av->entries[index];
		entry->addr = *addr;
		entry->user_id = index;
		chain(av, index);
		av->odd_loopbacks += is_odd_loopback(addr);
	}
	entry->references++;
	return entry;
}

void tide_av_vacate(struct tide_av *av, struct tide_av_entry *entry)
{
	uint32_t index = tide_av_index(av, entry);
	uint32_t *link = bucket_of(av, &entry->addr);

	while (*link != index)
		link = &av->entries[*link].next_in_bucket;
	*link = entry->next_in_bucket;
	av->odd_loopbacks -= is_odd_loopback(&entry->addr);
	entry->generation++;
	push_free(av, index);
}

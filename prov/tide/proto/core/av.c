#include "proto/core/av.h"

#define FIRST_CAPACITY 64
#define CAPACITY_MAX (1U << 31)

void tide_av_table_init(struct tide_av_table *table, unsigned context_bits)
{
	*table = (struct tide_av_table){
		.index_mask = UINT64_MAX >> context_bits,
		.context_shift = context_bits ? 64 - context_bits : 0,
	};
	tide_list_init(&table->views);
}

void tide_av_table_destroy(struct tide_av_table *table)
{
	assert(tide_list_empty(&table->views));
	free(table->buckets);
	free(table->entries);
}

/* Views keep up with the table, so that giving an entry its peer cannot fail. */
static bool grow_view(struct tide_av *av)
{
	uint32_t capacity = av->table->capacity;
	struct tide_peer **peers;

	assert(tide_worker_held(av->worker));
	if (av->capacity == capacity)
		return true;
	peers = realloc(av->peers, capacity * sizeof(struct tide_peer *));
	if (!peers)
		return false;
	av->peers = peers;
	while (av->capacity < capacity)
		peers[av->capacity++] = NULL;
	return true;
}

struct tide_av *tide_av_view(struct tide_av_table *table, struct tide_worker *worker)
{
	struct tide_av *view;

	assert(tide_worker_held(worker) && tide_progress_is_open(&worker->progress));
	tide_list_each(struct tide_av, av, &worker->avs, of_worker) {
		if (av->table == table)
			return av;
	}
	view = malloc(sizeof(*view));
	if (!view)
		return NULL;
	*view = (struct tide_av){.table = table, .worker = worker};
	if (!grow_view(view)) {
		free(view);
		return NULL;
	}
	tide_hash_init(&view->peer_addrs);
	tide_list_append(&table->views, &view->of_table);
	tide_list_append(&worker->avs, &view->of_worker);
	return view;
}

void tide_av_destroy(struct tide_av *av)
{
	assert(tide_worker_held(av->worker) && !av->peer_addrs.count);
	tide_list_unlink(&av->of_table);
	tide_list_unlink(&av->of_worker);
	tide_hash_destroy(&av->peer_addrs);
	free(av->peers);
	free(av);
}

static uint32_t *bucket_of(const struct tide_av_table *table, const struct tide_addr *addr)
{
	return &table->buckets[tide_addr_hash(addr) & table->bucket_mask];
}

static void chain(struct tide_av_table *table, uint32_t index)
{
	uint32_t *bucket = bucket_of(table, &table->entries[index].addr);

	table->entries[index].next_in_bucket = *bucket;
	*bucket = index;
}

/* Doubles the hash buckets. The table is full, so every entry is in use and is chained again. */
static bool grow_buckets(struct tide_av_table *table)
{
	size_t count = tide_max(FIRST_CAPACITY, 2 * (size_t) table->size);
	uint32_t *buckets = malloc(count * sizeof(*buckets));

	if (!buckets)
		return false;
	free(table->buckets);
	table->buckets = memset(buckets, 0xff, count * sizeof(*buckets));
	table->bucket_mask = (uint32_t) count - 1;
	for (uint32_t index = 0; index < table->size; index++)
		chain(table, index);
	return true;
}

/* Grows the table by half, which keeps an address under 100 bytes even just after growing. */
static bool grow_entries(struct tide_av_table *table)
{
	size_t capacity = tide_max(FIRST_CAPACITY, (size_t) table->capacity * 3 / 2);
	struct tide_av_entry *entries;

	if (capacity > CAPACITY_MAX)
		return false;
	entries = realloc(table->entries, capacity * sizeof(*entries));
	if (!entries)
		return false;
	table->entries = entries;
	table->capacity = (uint32_t) capacity;
	return true;
}

static void push_free(struct tide_av_table *table, uint32_t index)
{
	struct tide_av_entry *heap = table->entries;
	uint32_t cell = table->free_count++;

	for (; cell && heap[(cell - 1) / 2].free_heap > index; cell = (cell - 1) / 2)
		heap[cell].free_heap = heap[(cell - 1) / 2].free_heap;
	heap[cell].free_heap = index;
}

static uint32_t pop_lowest_free(struct tide_av_table *table)
{
	struct tide_av_entry *heap = table->entries;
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

static bool grow_views(struct tide_av_table *table)
{
	tide_list_each(struct tide_av, av, &table->views, of_table) {
		if (!grow_view(av))
			return false;
	}
	return true;
}

static uint32_t take_index(struct tide_av_table *table)
{
	if (table->free_count)
		return pop_lowest_free(table);
	if ((table->size == table->capacity && !grow_entries(table)) || !grow_views(table) ||
	    ((!table->buckets || table->size > table->bucket_mask) && !grow_buckets(table)))
		return TIDE_AV_NONE;
	table->entries[table->size] = (struct tide_av_entry){0};
	return table->size++;
}

static struct tide_av_entry *find(const struct tide_av_table *table, const struct tide_addr *addr)
{
	uint32_t index = table->buckets ? *bucket_of(table, addr) : TIDE_AV_NONE;

	for (; index != TIDE_AV_NONE; index = table->entries[index].next_in_bucket) {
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

/* The table is scanned only for a wildcard, which comes last, and only if it has odd_loopbacks. */
struct tide_av_entry *tide_av_next_covered(const struct tide_av *av,
					   const struct tide_addr *addresses, size_t count,
					   size_t *cursor)
{
	const struct tide_av_table *table = av->table;
	const struct tide_addr *last = &addresses[count - 1];
	size_t end =
		count + (table->odd_loopbacks && tide_addr_is_wildcard(last) ? table->size : 0);

	while (*cursor < count) {
		struct tide_av_entry *entry = find(table, &addresses[(*cursor)++]);

		if (entry)
			return entry;
	}
	while (*cursor < end) {
		struct tide_av_entry *entry = &table->entries[(*cursor)++ - count];

		if (entry->references && tide_addr_covers(last, &entry->addr))
			return entry;
	}
	return NULL;
}

struct tide_av_entry *tide_av_insert(struct tide_av_table *table, const struct tide_addr *addr)
{
	struct tide_av_entry *entry = find(table, addr);

	if (!entry) {
		uint32_t index = take_index(table);

		if (index == TIDE_AV_NONE)
			return NULL;
		entry = &table->entries[index];
		entry->addr = *addr;
		entry->user_id = index;
		entry->firewalled = false;
		chain(table, index);
		table->odd_loopbacks += is_odd_loopback(addr);
	}
	entry->references++;
	return entry;
}

void tide_av_vacate(struct tide_av_table *table, struct tide_av_entry *entry)
{
	uint32_t index = tide_av_table_index(table, entry);
	uint32_t *link = bucket_of(table, &entry->addr);

	assert(!entry->references);
	while (*link != index)
		link = &table->entries[*link].next_in_bucket;
	*link = entry->next_in_bucket;
	table->odd_loopbacks -= is_odd_loopback(&entry->addr);
	entry->generation++;
	push_free(table, index);
}

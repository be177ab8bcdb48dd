/* The hash table against an array of items. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "unit/dice.h"
#include "util/hash.h"

TestSuite(hash, .timeout = 60);

struct item {
	struct tide_hash_node node;
	uint64_t key;
	unsigned inserted_at; /* 0 while it is not in the table */
};

/* Keys that are equal, and others that share a bucket at any size. */
static uint64_t random_key(struct dice *dice)
{
	uint64_t low = roll(dice, 100);

	return low | (uint64_t) roll(dice, 2) << 40;
}

/* Whether the table gives just the items with that key, in the order of their insertion. */
static bool lookup_is_right(const struct tide_hash *table, const struct item *items, size_t count,
			    uint64_t key)
{
	size_t missing = 0;
	unsigned last = 0;

	for (size_t i = 0; i < count; i++)
		missing += items[i].inserted_at && items[i].key == key;
	tide_hash_each(struct item, item, table, key, node) {
		if (item->key != key)
			continue;
		if (item->inserted_at <= last)
			return false;
		last = item->inserted_at;
		missing--;
	}
	return !missing;
}

static bool trial_is_right(struct dice *dice, struct item *items, size_t count)
{
	struct tide_hash table;
	size_t present = 0;
	bool right = true;

	tide_hash_init(&table);
	for (unsigned step = 1; step <= 3000 && right; step++) {
		struct item *item = &items[roll(dice, count)];

		if (item->inserted_at) {
			tide_hash_remove(&table, &item->node);
			item->inserted_at = 0;
			present--;
		} else {
			*item = (struct item){.key = random_key(dice), .inserted_at = step};
			tide_hash_insert(&table, &item->node, item->key);
			present++;
		}
		right = table.count == present &&
			lookup_is_right(&table, items, count, item->key) &&
			lookup_is_right(&table, items, count, random_key(dice));
	}
	tide_hash_destroy(&table);
	return right;
}

Test(hash, equal_keys_keep_their_order_as_it_grows)
{
	struct dice dice = {1};

	for (size_t count = 1; count <= 1024; count *= 2) {
		struct item items[1024] = {0};

		cr_expect(trial_is_right(&dice, items, count), "with %zu items", count);
	}
}

/* Returns how many buckets are left. */
static size_t fill_and_empty(struct tide_hash *table, size_t count)
{
	struct item *items = calloc(count, sizeof(*items));

	cr_assert_not_null(items);
	for (size_t i = 0; i < count; i++)
		tide_hash_insert(table, &items[i].node, tide_hash_mix(0, i));
	cr_expect_geq(table->mask + 1, count);
	for (size_t i = 0; i < count; i++)
		tide_hash_remove(table, &items[i].node);
	free(items);
	return table->mask + 1;
}

Test(hash, only_a_small_table_keeps_its_buckets_when_it_empties)
{
	struct tide_hash table;

	tide_hash_init(&table);
	cr_expect_geq(fill_and_empty(&table, 1000), 1000);
	cr_expect_eq(fill_and_empty(&table, 100000), 1);
	cr_expect_geq(fill_and_empty(&table, 10), 10);
	tide_hash_destroy(&table);
}

/* MPI keeps its communicator and its rank high in the tag, and sources are aligned pointers. */
Test(hash, a_counter_at_any_bit_spreads_over_the_buckets)
{
	enum {
		BUCKETS = 1024
	};

	for (unsigned shift = 0; shift <= 54; shift++) {
		unsigned by_source[BUCKETS] = {0}, by_tag[BUCKETS] = {0};
		uint64_t longest = 0;

		for (uint64_t i = 0; i < BUCKETS; i++) {
			longest = tide_max(longest,
					   ++by_source[tide_hash_mix(i << shift, 7) % BUCKETS]);
			longest =
				tide_max(longest, ++by_tag[tide_hash_mix(7, i << shift) % BUCKETS]);
		}
		cr_expect_leq(longest, 10, "from bit %u", shift);
	}
}

#include "match/tree.h"

#define NO_RANK UINT64_MAX
#define WORD_BITS 64U
#define KEY_BITS (TIDE_TREE_WORDS * WORD_BITS)

/* A search passes over this many entries of a leaf before it splits the leaf. */
#define SCAN_MAX 8

/* The bit to split on is chosen by about this many entries, spread over the leaf. */
#define SAMPLE_SIZE 16

/* A search that comes to an ignored bit has more than one way to go, so others are worth more. */
#define WEIGHT_IF_HEEDED 8

enum branch {
	BRANCH_ZERO,
	BRANCH_ONE,
	BRANCH_IGNORED,
	BRANCHES
};

struct search {
	struct tide_tree *tree;
	struct tide_tree_key key;
	uint64_t limit;
	struct tide_tree_entry *found;
};

static void init_leaf(struct tide_tree_node *node, struct tide_tree_node *parent)
{
	*node = (struct tide_tree_node){.parent = parent, .oldest = NO_RANK};
	tide_list_init(&node->entries);
}

void tide_tree_init(struct tide_tree *tree,
		    struct tide_tree_key (*key_of)(const struct tide_tree_entry *entry))
{
	*tree = (struct tide_tree){.key_of = key_of};
	init_leaf(&tree->root, NULL);
}

static bool has_bit(const uint64_t words[static TIDE_TREE_WORDS], unsigned bit)
{
	return words[bit / WORD_BITS] >> bit % WORD_BITS & 1;
}

static enum branch branch_of(const struct tide_tree_key *key, unsigned bit)
{
	if (has_bit(key->ignore, bit))
		return BRANCH_IGNORED;
	return has_bit(key->value, bit) ? BRANCH_ONE : BRANCH_ZERO;
}

/* The bits of one word in which two keys disagree. */
static uint64_t conflicts(const struct tide_tree_key *a, const struct tide_tree_key *b,
			  unsigned word)
{
	return (a->value[word] ^ b->value[word]) & ~(a->ignore[word] | b->ignore[word]);
}

static bool agree(const struct tide_tree_key *a, const struct tide_tree_key *b)
{
	uint64_t any = 0;

	for (unsigned word = 0; word < TIDE_TREE_WORDS; word++)
		any |= conflicts(a, b, word);
	return !any;
}

/* Whether the next search is likely to heed the bit. Any receive may be for any source. */
static bool is_heeded(const struct tide_tree *tree, unsigned bit)
{
	return bit < WORD_BITS && !(tree->ignored >> bit & 1);
}

/* Puts an entry in the leaf below `node` where it belongs, as the youngest there. */
static void sink(struct tide_tree *tree, struct tide_tree_node *node, struct tide_tree_entry *entry)
{
	struct tide_tree_key key = tree->key_of(entry);

	tree->ignored |= key.ignore[0];
	for (;; node = &node->children[branch_of(&key, node->bit)]) {
		tree->steps++;
		node->oldest = tide_min(node->oldest, entry->rank);
		if (!node->children)
			break;
	}
	entry->leaf = node;
	tide_list_append(&node->entries, &entry->of_leaf);
}

void tide_tree_insert(struct tide_tree *tree, struct tide_tree_entry *entry)
{
	assert(entry->rank != NO_RANK);
	sink(tree, &tree->root, entry);
}

/* Works out the node's oldest rank again. A node that is left empty becomes a leaf. */
static void refresh(struct tide_tree_node *node)
{
	const struct tide_tree_entry *first =
		tide_list_first(&node->entries, struct tide_tree_entry, of_leaf);

	node->oldest = first ? first->rank : NO_RANK;
	for (size_t i = 0; node->children && i < BRANCHES; i++)
		node->oldest = tide_min(node->oldest, node->children[i].oldest);
	if (node->oldest == NO_RANK) {
		free(node->children);
		node->children = NULL;
	}
}

void tide_tree_remove(struct tide_tree *tree, struct tide_tree_entry *entry)
{
	tide_list_unlink(&entry->of_leaf);
	for (struct tide_tree_node *node = entry->leaf; node && node->oldest == entry->rank;
	     node = node->parent) {
		tree->steps++;
		refresh(node);
	}
	if (tide_tree_empty(tree))
		tree->ignored = 0;
}

/*
 * The bit that rules out the most of a leaf for this search. The sample has the leaf's first entry,
 * which the search passed over, so some bit does. No path splits twice on one bit, since a search
 * that heeds the bit meets no conflict in it further down.
 */
static unsigned choose_bit(const struct search *search, struct tide_tree_node *leaf)
{
	const struct tide_tree *tree = search->tree;
	/* An odd stride, since tags that count up look alike in their low bits at an even one. */
	size_t stride = tide_list_length(&leaf->entries) / SAMPLE_SIZE | 1, wait = 0;
	uint16_t scores[KEY_BITS] = {0};
	unsigned best = 0;

	tide_list_each(struct tide_tree_entry, entry, &leaf->entries, of_leaf) {
		struct tide_tree_key key;

		if (wait--)
			continue;
		wait = stride - 1;
		key = tree->key_of(entry);
		for (unsigned word = 0; word < TIDE_TREE_WORDS; word++) {
			for (uint64_t bits = conflicts(&key, &search->key, word); bits;
			     bits &= bits - 1) {
				unsigned bit = word * WORD_BITS + (unsigned) __builtin_ctzll(bits);

				scores[bit] += is_heeded(tree, bit) ? WEIGHT_IF_HEEDED : 1;
				best = scores[bit] > scores[best] ? bit : best;
			}
		}
	}
	assert(scores[best]);
	return best;
}

static bool split(const struct search *search, struct tide_tree_node *leaf)
{
	leaf->children = malloc(BRANCHES * sizeof(*leaf->children));
	if (!leaf->children)
		return false;
	for (size_t i = 0; i < BRANCHES; i++)
		init_leaf(&leaf->children[i], leaf);
	leaf->bit = choose_bit(search, leaf);
	tide_list_each(struct tide_tree_entry, entry, &leaf->entries, of_leaf)
		sink(search->tree, leaf, entry);
	tide_list_init(&leaf->entries);
	return true;
}

/* Leaves the search to the leaf's children, if it splits the leaf. */
static void scan(struct search *search, struct tide_tree_node *leaf)
{
	size_t passed = 0;

	tide_list_each(struct tide_tree_entry, entry, &leaf->entries, of_leaf) {
		struct tide_tree_key key;

		if (entry->rank >= search->limit)
			return;
		search->tree->steps++;
		key = search->tree->key_of(entry);
		if (agree(&key, &search->key)) {
			search->found = entry;
			search->limit = entry->rank;
			return;
		}
		if (++passed == SCAN_MAX && split(search, leaf))
			return;
	}
}

/* Of the children that may have a match and are not in `tried`, the one with the oldest entry. */
static struct tide_tree_node *next_child(const struct search *search, struct tide_tree_node *node,
					 unsigned *tried)
{
	uint64_t oldest = search->limit;
	size_t chosen = BRANCHES;

	for (size_t i = 0; i < BRANCHES; i++) {
		if (!(*tried & 1U << i) && node->children[i].oldest < oldest) {
			oldest = node->children[i].oldest;
			chosen = i;
		}
	}
	*tried |= 1U << chosen;
	return chosen == BRANCHES ? NULL : &node->children[chosen];
}

/* The oldest child goes first, since a match there spares the rest. KEY_BITS bounds the depth. */
static void visit(struct search *search, struct tide_tree_node *node)
{
	static const unsigned ruled_out[BRANCHES] = {
		[BRANCH_ZERO] = 1U << BRANCH_ONE, [BRANCH_ONE] = 1U << BRANCH_ZERO};
	struct tide_tree_node *child;
	unsigned tried;

	search->tree->steps++;
	if (!node->children)
		scan(search, node);
	if (!node->children)
		return;
	tried = ruled_out[branch_of(&search->key, node->bit)];
	while ((child = next_child(search, node, &tried)))
		visit(search, child);
}

struct tide_tree_entry *tide_tree_find(struct tide_tree *tree, struct tide_tree_key key,
				       uint64_t limit)
{
	struct search search = {tree, key, limit, NULL};

	tree->ignored |= key.ignore[0];
	if (tree->root.oldest < limit)
		visit(&search, &tree->root);
	return search.found;
}

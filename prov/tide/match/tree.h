/*
 * A decision tree that finds the oldest entry whose key agrees with a given one. Either key may
 * ignore any bits, so it serves both queues when there are more ignore masks than hashes.
 *
 * It starts as one list, and only searches shape it. A search that has passed over too many entries
 * of a leaf splits the leaf three ways, on a bit that rules many of them out: those with a 0, those
 * with a 1, and those that ignore the bit. Without memory the leaves only stay long.
 */
#ifndef TIDE_MATCH_TREE_H
#define TIDE_MATCH_TREE_H

#include "util/list.h"

#define TIDE_TREE_WORDS 2 /* a tag, and its source */

struct tide_tree_key {
	uint64_t value[TIDE_TREE_WORDS];
	uint64_t ignore[TIDE_TREE_WORDS];
};

struct tide_tree_entry {
	struct tide_list of_leaf;
	struct tide_tree_node *leaf;
	uint64_t rank; /* lower is older */
};

struct tide_tree_node {
	struct tide_tree_node *parent;
	struct tide_tree_node *children; /* three, or NULL in a leaf */
	uint64_t oldest;	  /* the lowest rank below it, or UINT64_MAX if it is empty */
	unsigned bit;		  /* of the key, which chooses the child */
	struct tide_list entries; /* a leaf's, oldest first */
};

struct tide_tree {
	struct tide_tree_node root;
	struct tide_tree_key (*key_of)(const struct tide_tree_entry *entry);
	uint64_t ignored; /* bits of the tag, by any entry or search since the tree was empty */
	uint64_t steps;	  /* nodes and entries visited, for tests of growth */
};

/* An empty tree holds no memory. An entry's key must not change while it is in the tree. */
void tide_tree_init(struct tide_tree *tree,
		    struct tide_tree_key (*key_of)(const struct tide_tree_entry *entry));

/* The caller has set the entry's rank, which is higher than any in the tree. */
void tide_tree_insert(struct tide_tree *tree, struct tide_tree_entry *entry);
void tide_tree_remove(struct tide_tree *tree, struct tide_tree_entry *entry);

/* The oldest entry that agrees with `key` and has a rank below `limit`, or NULL. */
struct tide_tree_entry *tide_tree_find(struct tide_tree *tree, struct tide_tree_key key,
				       uint64_t limit);

static inline bool tide_tree_empty(const struct tide_tree *tree)
{
	return tree->root.oldest == UINT64_MAX;
}

#endif

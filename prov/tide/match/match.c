#include "match/match.h"

/* A search passes over this many entries before it takes to hashing. */
#define SCAN_MAX 8

#define TAG_GROUP 16
#define GROUP_BITS 8
#define IN_TREE (1U << TIDE_MATCH_PATTERNS)

_Static_assert(offsetof(struct tide_posted, rank) == offsetof(struct tide_posted, in_tree.rank),
	       "a receive has one rank");

/* A key's second word is the source's address above its group. No address needs the top byte. */
static struct tide_tree_key message_key(const struct tide_source *source, uint64_t tag)
{
	return (struct tide_tree_key){
		.value = {tag, (uint64_t) (uintptr_t) source << GROUP_BITS | source->group}};
}

static struct tide_tree_key selector_key(const struct tide_selector *selector)
{
	struct tide_tree_key key = {{selector->tag, selector->group},
				    {selector->ignore, UINT64_MAX}};

	if (selector->source) {
		key.value[1] = (uint64_t) (uintptr_t) selector->source << GROUP_BITS;
		key.ignore[1] = UINT8_MAX;
	} else if (selector->group) {
		key.ignore[1] = UINT64_MAX << GROUP_BITS;
	}
	return key;
}

static struct tide_tree_key posted_key(const struct tide_tree_entry *entry)
{
	return selector_key(&tide_container(entry, struct tide_posted, in_tree)->selector);
}

static struct tide_tree_key unexp_key(const struct tide_tree_entry *entry)
{
	const struct tide_match_unexp *unexp =
		tide_container(entry, struct tide_match_unexp, in_tree);

	return message_key(unexp->source, unexp->tag);
}

void tide_source_init(struct tide_source *source, uint8_t group)
{
	source->group = group;
	tide_list_init(&source->posted);
	tide_list_init(&source->unexp);
}

void tide_matcher_init(struct tide_matcher *matcher)
{
	*matcher = (struct tide_matcher){.posted.last_by_context = &matcher->posted.indexed,
					 .unexp.last_in_tree = &matcher->unexp.all};
	tide_list_init(&matcher->posted.recent);
	tide_list_init(&matcher->posted.indexed);
	tide_hash_init(&matcher->posted.hash);
	tide_tree_init(&matcher->posted.tree, posted_key);
	tide_hash_init(&matcher->posted.by_context);
	tide_list_init(&matcher->unexp.all);
	tide_tree_init(&matcher->unexp.tree, unexp_key);
	for (size_t i = 0; i < TIDE_MATCH_PATTERNS; i++) {
		matcher->unexp.indexes[i].last = &matcher->unexp.all;
		tide_hash_init(&matcher->unexp.indexes[i].hash);
	}
}

void tide_matcher_destroy(struct tide_matcher *matcher)
{
	assert(tide_tree_empty(&matcher->posted.tree) && tide_tree_empty(&matcher->unexp.tree));
	tide_hash_destroy(&matcher->posted.hash);
	tide_hash_destroy(&matcher->posted.by_context);
	for (size_t i = 0; i < TIDE_MATCH_PATTERNS; i++)
		tide_hash_destroy(&matcher->unexp.indexes[i].hash);
}

static struct tide_pattern pattern_of(const struct tide_selector *selector)
{
	return (struct tide_pattern){selector->ignore, selector->source != NULL};
}

static bool same_pattern(struct tide_pattern a, struct tide_pattern b)
{
	return a.ignore == b.ignore && a.directed == b.directed;
}

/* Tags often count up, so a short sequence of them gets buckets that share cache lines. */
static uint64_t hash_of(struct tide_pattern pattern, const struct tide_source *source, uint64_t tag)
{
	tag &= ~pattern.ignore;
	return tide_hash_mix((pattern.directed ? (uintptr_t) source : 0) ^ pattern.ignore,
			     tag / TAG_GROUP) +
	       tag % TAG_GROUP;
}

static int posted_pattern(struct tide_posted_queue *queue, struct tide_pattern pattern)
{
	int chosen = TIDE_POSTED_IN_TREE;

	for (int i = TIDE_MATCH_PATTERNS - 1; i >= 0; i--) {
		if (!queue->counts[i])
			chosen = i;
		else if (same_pattern(queue->patterns[i], pattern))
			return i;
	}
	return chosen;
}

static void index_oldest_recent(struct tide_posted_queue *queue)
{
	struct tide_posted *posted =
		tide_container(queue->recent.next, struct tide_posted, in_order);
	const struct tide_selector *selector = &posted->selector;
	struct tide_pattern pattern = pattern_of(selector);

	tide_list_unlink(&posted->in_order);
	tide_list_append(&queue->indexed, &posted->in_order);
	posted->rank = queue->next_rank++;
	tide_list_init(&posted->by_context.chain);
	queue->missed = false;
	posted->pattern = posted_pattern(queue, pattern);
	if (posted->pattern == TIDE_POSTED_IN_TREE) {
		tide_tree_insert(&queue->tree, &posted->in_tree);
		return;
	}
	queue->patterns[posted->pattern] = pattern;
	queue->counts[posted->pattern]++;
	queue->patterns_used |= 1U << posted->pattern;
	tide_hash_insert(&queue->hash, &posted->indexed,
			 hash_of(pattern, selector->source, selector->tag));
}

/* Indexes the recent receives that a search has passed over, unless they were few. */
static void index_passed(struct tide_posted_queue *queue, size_t passed)
{
	queue->steps += passed;
	if (passed <= SCAN_MAX)
		return;
	while (passed--)
		index_oldest_recent(queue);
}

void tide_match_unindex(struct tide_matcher *matcher, struct tide_posted *posted)
{
	struct tide_posted_queue *queue = &matcher->posted;

	if (tide_list_linked(&posted->by_context.chain))
		tide_hash_remove(&queue->by_context, &posted->by_context);
	if (queue->last_by_context == &posted->in_order)
		queue->last_by_context = posted->in_order.prev;
	if (posted->pattern == TIDE_POSTED_IN_TREE) {
		tide_tree_remove(&queue->tree, &posted->in_tree);
	} else {
		tide_hash_remove(&queue->hash, &posted->indexed);
		if (!--queue->counts[posted->pattern])
			queue->patterns_used &= ~(1U << posted->pattern);
	}
	if (tide_list_empty(&queue->indexed))
		queue->next_rank = 0;
}

/* The older of `best` and the chain's first match. Every chain is in order of rank. */
static struct tide_posted *improve(struct tide_posted_queue *queue, struct tide_posted *best,
				   uint64_t hash, const struct tide_source *source, uint64_t tag)
{
	tide_hash_each(struct tide_posted, posted, &queue->hash, hash, indexed) {
		queue->steps++;
		if (best && posted->rank >= best->rank)
			break;
		if (tide_selects(&posted->selector, source, tag))
			return posted;
	}
	return best;
}

struct tide_posted *tide_match_search_posted(struct tide_matcher *matcher,
					     const struct tide_source *source, uint64_t tag)
{
	struct tide_posted_queue *queue = &matcher->posted;
	struct tide_posted *best = NULL;
	size_t passed = 0;

	for (unsigned used = queue->patterns_used; used; used &= used - 1) {
		uint64_t hash = hash_of(queue->patterns[__builtin_ctz(used)], source, tag);

		best = improve(queue, best, hash, source, tag);
	}
	if (tide_unlikely(!tide_tree_empty(&queue->tree))) {
		struct tide_tree_entry *entry = tide_tree_find(
			&queue->tree, message_key(source, tag), best ? best->rank : UINT64_MAX);

		best = entry ? tide_container(entry, struct tide_posted, in_tree) : best;
	}
	if (best)
		return best;
	queue->missed = true;
	queue->missed_source = source;
	queue->missed_tag = tag;

	tide_list_each(struct tide_posted, posted, &queue->recent, in_order) {
		if (tide_selects(&posted->selector, source, tag)) {
			best = posted;
			break;
		}
		passed++;
	}
	index_passed(queue, passed);
	return best;
}

struct tide_posted *tide_match_find_context(struct tide_matcher *matcher, const void *context,
					    const void *(*context_of)(const struct tide_posted *) )
{
	struct tide_posted_queue *queue = &matcher->posted;
	struct tide_posted *found = NULL;
	size_t passed = 0;

	tide_hash_each(struct tide_posted, posted, &queue->by_context, tide_hash_pointer(context),
		       by_context) {
		queue->steps++;
		if (context_of(posted) == context)
			return posted;
	}
	while (queue->last_by_context->next != &queue->indexed) {
		struct tide_posted *posted =
			tide_container(queue->last_by_context->next, struct tide_posted, in_order);

		queue->steps++;
		if (context_of(posted) == context)
			return posted;
		tide_hash_insert(&queue->by_context, &posted->by_context,
				 tide_hash_pointer(context_of(posted)));
		queue->last_by_context = &posted->in_order;
	}
	tide_list_each(struct tide_posted, posted, &queue->recent, in_order) {
		if (context_of(posted) == context) {
			found = posted;
			break;
		}
		passed++;
	}
	/* Only indexed receives are hashed by context, since the fast path unposts the others. */
	index_passed(queue, passed);
	return found;
}

struct tide_posted *tide_match_next_posted(struct tide_matcher *matcher, struct tide_posted *posted)
{
	struct tide_posted_queue *queue = &matcher->posted;
	struct tide_list *next = posted ? posted->in_order.next : queue->indexed.next;

	if (next == &queue->indexed)
		next = queue->recent.next;
	return tide_list_item(&queue->recent, next, offsetof(struct tide_posted, in_order));
}

void tide_match_add_unexp(struct tide_matcher *matcher, struct tide_match_unexp *unexp)
{
	unexp->patterns = 0;
	tide_list_append(&matcher->unexp.all, &unexp->in_order);
	tide_list_append(&unexp->source->unexp, &unexp->of_source);
}

static void unindex_unexp(struct tide_unexp_queue *queue, struct tide_match_unexp *unexp)
{
	for (unsigned patterns = unexp->patterns & ~IN_TREE; patterns; patterns &= patterns - 1) {
		int i = __builtin_ctz(patterns);
		struct tide_unexp_index *index = &queue->indexes[i];

		tide_hash_remove(&index->hash, &unexp->indexed[i]);
		if (index->last == &unexp->in_order)
			index->last = unexp->in_order.prev;
	}
	if (unexp->patterns & IN_TREE)
		tide_tree_remove(&queue->tree, &unexp->in_tree);
	if (queue->last_in_tree == &unexp->in_order)
		queue->last_in_tree = unexp->in_order.prev;
}

void tide_match_remove_unexp(struct tide_matcher *matcher, struct tide_match_unexp *unexp)
{
	if (tide_unlikely(unexp->patterns))
		unindex_unexp(&matcher->unexp, unexp);
	tide_list_unlink(&unexp->in_order);
	tide_list_remove(&unexp->of_source);
}

/*
 * The pattern's index, made if need be; TIDE_MATCH_PATTERNS while all are busy with others. Only an
 * empty index changes its pattern, so a message enters each at most once.
 */
static size_t unexp_index(struct tide_unexp_queue *queue, struct tide_pattern pattern)
{
	size_t empty = TIDE_MATCH_PATTERNS;

	for (size_t i = 0; i < TIDE_MATCH_PATTERNS; i++) {
		if (same_pattern(queue->indexes[i].pattern, pattern))
			return i;
		if (!queue->indexes[i].hash.count)
			empty = tide_min(empty, i);
	}
	if (empty < TIDE_MATCH_PATTERNS)
		queue->indexes[empty].pattern = pattern;
	return empty;
}

static struct tide_match_unexp *search_tree(struct tide_unexp_queue *queue,
					    const struct tide_selector *selector)
{
	struct tide_tree_entry *entry =
		tide_tree_find(&queue->tree, selector_key(selector), UINT64_MAX);

	if (entry)
		return tide_container(entry, struct tide_match_unexp, in_tree);
	while (queue->last_in_tree->next != &queue->all) {
		struct tide_match_unexp *unexp = tide_container(queue->last_in_tree->next,
								struct tide_match_unexp, in_order);

		queue->steps++;
		if (tide_selects(selector, unexp->source, unexp->tag))
			return unexp;
		unexp->in_tree.rank = queue->next_rank++;
		tide_tree_insert(&queue->tree, &unexp->in_tree);
		unexp->patterns |= IN_TREE;
		queue->last_in_tree = &unexp->in_order;
	}
	return NULL;
}

static struct tide_match_unexp *search_index(struct tide_unexp_queue *queue, size_t i,
					     const struct tide_selector *selector)
{
	struct tide_unexp_index *index = &queue->indexes[i];
	uint64_t hash = hash_of(index->pattern, selector->source, selector->tag);

	tide_list_each(struct tide_hash_node, node, tide_hash_bucket(&index->hash, hash), chain) {
		struct tide_match_unexp *unexp =
			tide_container(node - i, struct tide_match_unexp, indexed);

		queue->steps++;
		if (node->hash == hash && tide_selects(selector, unexp->source, unexp->tag))
			return unexp;
	}
	while (index->last->next != &queue->all) {
		struct tide_match_unexp *unexp =
			tide_container(index->last->next, struct tide_match_unexp, in_order);

		queue->steps++;
		if (tide_selects(selector, unexp->source, unexp->tag))
			return unexp;
		tide_hash_insert(&index->hash, &unexp->indexed[i],
				 hash_of(index->pattern, unexp->source, unexp->tag));
		unexp->patterns |= 1U << i;
		index->last = &unexp->in_order;
	}
	return NULL;
}

struct tide_match_unexp *tide_match_search_unexp(struct tide_matcher *matcher,
						 const struct tide_selector *selector)
{
	struct tide_unexp_queue *queue = &matcher->unexp;
	struct tide_match_unexp *first =
		tide_container(queue->all.next, struct tide_match_unexp, in_order);
	size_t i;

	if (tide_selects(selector, first->source, first->tag))
		return first;
	i = unexp_index(queue, pattern_of(selector));
	return i < TIDE_MATCH_PATTERNS ? search_index(queue, i, selector)
				       : search_tree(queue, selector);
}

#include "match/match.h"

/* A search passes over this many entries before it takes to hashing. */
#define SCAN_MAX 8

/* An index that has gone unused for this many searches may give way to another pattern. */
#define STALE_SEARCHES 64

#define TAG_GROUP 16

void tide_source_init(struct tide_source *source, uint8_t group)
{
	source->group = group;
	tide_list_init(&source->posted);
	tide_list_init(&source->unexp);
}

void tide_matcher_init(struct tide_matcher *matcher)
{
	*matcher = (struct tide_matcher){.unexp.searches = STALE_SEARCHES};
	tide_list_init(&matcher->posted.recent);
	tide_list_init(&matcher->posted.indexed);
	tide_list_init(&matcher->posted.odd);
	tide_hash_init(&matcher->posted.hash);
	tide_list_init(&matcher->unexp.all);
	for (size_t i = 0; i < TIDE_MATCH_PATTERNS; i++) {
		matcher->unexp.indexes[i].last = &matcher->unexp.all;
		tide_hash_init(&matcher->unexp.indexes[i].hash);
	}
}

void tide_matcher_destroy(struct tide_matcher *matcher)
{
	tide_hash_destroy(&matcher->posted.hash);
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
	int chosen = TIDE_POSTED_ODD;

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
	queue->missed = false;
	posted->pattern = posted_pattern(queue, pattern);
	if (posted->pattern == TIDE_POSTED_ODD) {
		tide_list_append(&queue->odd, &posted->indexed.chain);
		return;
	}
	queue->patterns[posted->pattern] = pattern;
	queue->counts[posted->pattern]++;
	queue->patterns_used |= 1U << posted->pattern;
	tide_hash_insert(&queue->hash, &posted->indexed,
			 hash_of(pattern, selector->source, selector->tag));
}

void tide_match_unindex(struct tide_matcher *matcher, struct tide_posted *posted)
{
	struct tide_posted_queue *queue = &matcher->posted;

	if (posted->pattern == TIDE_POSTED_ODD) {
		tide_list_unlink(&posted->indexed.chain);
	} else {
		tide_hash_remove(&queue->hash, &posted->indexed);
		if (!--queue->counts[posted->pattern])
			queue->patterns_used &= ~(1U << posted->pattern);
	}
	if (tide_list_empty(&queue->indexed))
		queue->next_rank = 0;
}

/* The older of `best` and the chain's first match. Every chain is in order of rank. */
static struct tide_posted *improve(struct tide_posted *best, struct tide_list *chain,
				   const struct tide_source *source, uint64_t tag)
{
	tide_list_each(struct tide_posted, posted, chain, indexed.chain) {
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

		best = improve(best, tide_hash_bucket(&queue->hash, hash), source, tag);
	}
	best = improve(best, &queue->odd, source, tag);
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
	if (passed > SCAN_MAX) {
		while (passed--)
			index_oldest_recent(queue);
	}
	return best;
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

void tide_match_remove_unexp(struct tide_matcher *matcher, struct tide_match_unexp *unexp)
{
	for (unsigned patterns = unexp->patterns; patterns; patterns &= patterns - 1) {
		int i = __builtin_ctz(patterns);
		struct tide_unexp_index *index = &matcher->unexp.indexes[i];

		tide_hash_remove(&index->hash, &unexp->indexed[i]);
		if (index->last == &unexp->in_order)
			index->last = unexp->in_order.prev;
	}
	tide_list_unlink(&unexp->in_order);
	tide_list_remove(&unexp->of_source);
}

static void clear_index(struct tide_unexp_queue *queue, size_t i)
{
	struct tide_unexp_index *index = &queue->indexes[i];

	for (; index->last != &queue->all; index->last = index->last->prev)
		tide_container(index->last, struct tide_match_unexp, in_order)->patterns &=
			~(1U << i);
	tide_hash_destroy(&index->hash);
}

/* The pattern's index, made if need be; TIDE_MATCH_PATTERNS while all are busy with others. */
static size_t unexp_index(struct tide_unexp_queue *queue, struct tide_pattern pattern)
{
	size_t stalest = 0;

	for (size_t i = 0; i < TIDE_MATCH_PATTERNS; i++) {
		if (same_pattern(queue->indexes[i].pattern, pattern))
			return i;
		if (queue->indexes[i].used_at < queue->indexes[stalest].used_at)
			stalest = i;
	}
	if (queue->searches - queue->indexes[stalest].used_at < STALE_SEARCHES)
		return TIDE_MATCH_PATTERNS;
	clear_index(queue, stalest);
	queue->indexes[stalest].pattern = pattern;
	return stalest;
}

static struct tide_match_unexp *scan_unexp(struct tide_unexp_queue *queue,
					   const struct tide_selector *selector)
{
	tide_list_each(struct tide_match_unexp, unexp, &queue->all, in_order) {
		if (tide_selects(selector, unexp->source, unexp->tag))
			return unexp;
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

		if (node->hash == hash && tide_selects(selector, unexp->source, unexp->tag))
			return unexp;
	}
	while (index->last->next != &queue->all) {
		struct tide_match_unexp *unexp =
			tide_container(index->last->next, struct tide_match_unexp, in_order);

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
	queue->searches++;
	i = unexp_index(queue, pattern_of(selector));
	if (i == TIDE_MATCH_PATTERNS)
		return scan_unexp(queue, selector);
	queue->indexes[i].used_at = queue->searches;
	return search_index(queue, i, selector);
}

/*
 * Tag matching. The result always equals a linear scan's.
 *
 * Both queues are lists, and traffic that arrives in order never gets past their heads. Whatever a
 * search has to pass over is hashed, once, on its source and its tag's significant bits. There is a
 * hash for each *pattern* in use, since MPI's receives all carry an ignore mask. When the hashes
 * are all taken, further patterns share a tree.
 */
#ifndef TIDE_MATCH_MATCH_H
#define TIDE_MATCH_MATCH_H

#include "match/tree.h"
#include "util/hash.h"

#define TIDE_MATCH_PATTERNS 6

/* One peer's entries in one receive context, so that a purge touches no others. */
struct tide_source {
	struct tide_list posted;
	struct tide_list unexp;
	uint8_t group; /* the number of its authorization key, or 0 */
};

/* What a receive asks for. */
struct tide_selector {
	struct tide_source *source; /* NULL: any in the group */
	uint64_t tag;
	uint64_t ignore;
	uint8_t group; /* 0: any */
};

struct tide_pattern {
	uint64_t ignore;
	bool directed;
};

enum {
	TIDE_POSTED_UNINDEXED = -1,
	TIDE_POSTED_IN_TREE = TIDE_MATCH_PATTERNS /* indexed while no pattern was free */
};

struct tide_posted {
	struct tide_list in_order;
	struct tide_list of_source;
	struct tide_selector selector;
	int pattern;
	union {
		struct {
			struct tide_hash_node indexed;
			uint64_t rank; /* orders the indexed receives, in the tree too */
		};
		struct tide_tree_entry in_tree;
	};
	struct tide_hash_node by_context;
};

struct tide_match_unexp {
	struct tide_list in_order;
	struct tide_list of_source;
	struct tide_source *source;
	uint64_t tag;
	unsigned patterns; /* a bit for each index that it is in, and the next for the tree */
	struct tide_hash_node indexed[TIDE_MATCH_PATTERNS];
	struct tide_tree_entry in_tree;
};

struct tide_posted_queue {
	struct tide_list recent; /* not indexed, and all younger than the rest */
	uint64_t next_rank;	 /* 0 while none is indexed */
	bool missed;		 /* the last search found none of those, for this source and tag */
	const struct tide_source *missed_source;
	uint64_t missed_tag;
	struct tide_list indexed;
	unsigned patterns_used;
	struct tide_pattern patterns[TIDE_MATCH_PATTERNS];
	size_t counts[TIDE_MATCH_PATTERNS];
	struct tide_hash hash;
	struct tide_tree tree;
	struct tide_hash by_context; /* the oldest of the indexed, which cancels passed over */
	struct tide_list *last_by_context; /* the youngest of those, or the head of `indexed` */
	uint64_t steps;			   /* receives visited, for tests of growth */
};

struct tide_unexp_index {
	struct tide_pattern pattern;
	struct tide_list *last; /* the youngest message in it, or the queue's head */
	struct tide_hash hash;
};

struct tide_unexp_queue {
	struct tide_list all;
	struct tide_unexp_index indexes[TIDE_MATCH_PATTERNS];
	struct tide_tree tree;
	struct tide_list *last_in_tree; /* as an index's `last` */
	uint64_t next_rank;
	uint64_t steps; /* messages visited, for tests of growth */
};

struct tide_matcher {
	struct tide_posted_queue posted;
	struct tide_unexp_queue unexp;
};

void tide_source_init(struct tide_source *source, uint8_t group);
void tide_matcher_init(struct tide_matcher *matcher);

/* Both queues must be empty. */
void tide_matcher_destroy(struct tide_matcher *matcher);

static inline bool tide_selects(const struct tide_selector *selector,
				const struct tide_source *source, uint64_t tag)
{
	return !((selector->tag ^ tag) & ~selector->ignore) &&
	       (selector->source ? selector->source == source
				 : !selector->group || selector->group == source->group);
}

/* The caller fills in the rest of the selector, before or after. */
TIDE_INLINE void tide_match_post(struct tide_matcher *matcher, struct tide_posted *posted,
				 struct tide_source *source)
{
	posted->selector.source = source;
	posted->pattern = TIDE_POSTED_UNINDEXED;
	tide_list_append(&matcher->posted.recent, &posted->in_order);
	if (tide_likely(source))
		tide_list_append(&source->posted, &posted->of_source);
}

/* For a receive that has just been unlinked. */
void tide_match_unindex(struct tide_matcher *matcher, struct tide_posted *posted);

TIDE_INLINE void tide_match_unpost(struct tide_matcher *matcher, struct tide_posted *posted)
{
	tide_list_unlink(&posted->in_order);
	if (posted->selector.source)
		tide_list_unlink(&posted->of_source);
	if (tide_unlikely(posted->pattern != TIDE_POSTED_UNINDEXED))
		tide_match_unindex(matcher, posted);
}

TIDE_INLINE bool tide_match_misses_indexed(const struct tide_posted_queue *queue,
					   const struct tide_source *source, uint64_t tag)
{
	return tide_likely(!queue->next_rank) ||
	       (queue->missed && queue->missed_source == source && queue->missed_tag == tag);
}

/* Consecutive receives that messages take, from the oldest that is not indexed on. */
struct tide_match_run {
	struct tide_list *next;
	size_t count;
};

TIDE_INLINE struct tide_match_run tide_match_start_run(struct tide_matcher *matcher)
{
	return (struct tide_match_run){matcher->posted.recent.next, 0};
}

/* The receive after the run, if it is the match and no search is needed. */
TIDE_INLINE struct tide_posted *tide_match_find_next(struct tide_matcher *matcher,
						     struct tide_match_run run,
						     const struct tide_source *source, uint64_t tag)
{
	struct tide_posted *next = tide_container(run.next, struct tide_posted, in_order);

	if (tide_likely(run.next != &matcher->posted.recent &&
			tide_match_misses_indexed(&matcher->posted, source, tag) &&
			tide_selects(&next->selector, source, tag)))
		return next;
	return NULL;
}

/* Adds that receive to the run. Nothing else may use the matcher until tide_match_end_run. */
TIDE_INLINE void tide_match_extend_run(struct tide_match_run *run, struct tide_posted *next)
{
	assert(run->next == &next->in_order);
	if (next->selector.source)
		tide_list_unlink(&next->of_source);
	run->next = next->in_order.next;
	run->count++;
}

/* Unposts the run's receives, and returns the first. Each one's first word points to the next. */
TIDE_INLINE struct tide_posted *tide_match_end_run(struct tide_matcher *matcher,
						   struct tide_match_run run,
						   struct tide_posted **last)
{
	struct tide_list *recent = &matcher->posted.recent, *first = recent->next;

	_Static_assert(offsetof(struct tide_posted, in_order.next) == 0, "that is the first word");
	assert(run.count);
	*last = tide_container(run.next->prev, struct tide_posted, in_order);
	recent->next = run.next;
	run.next->prev = recent;
	return tide_container(first, struct tide_posted, in_order);
}

struct tide_posted *tide_match_search_posted(struct tide_matcher *matcher,
					     const struct tide_source *source, uint64_t tag);

/* The oldest receive for a message. */
TIDE_INLINE struct tide_posted *
tide_match_find_posted(struct tide_matcher *matcher, const struct tide_source *source, uint64_t tag)
{
	struct tide_posted *first =
		tide_match_find_next(matcher, tide_match_start_run(matcher), source, tag);

	return first ? first : tide_match_search_posted(matcher, source, tag);
}

/* The oldest receive that has this context. A receive's context must not change while posted. */
struct tide_posted *tide_match_find_context(struct tide_matcher *matcher, const void *context,
					    const void *(*context_of)(const struct tide_posted *) );

/* Walks the receives from the oldest on; start with NULL. */
struct tide_posted *tide_match_next_posted(struct tide_matcher *matcher,
					   struct tide_posted *posted);

/* The caller has filled in the source and the tag. */
void tide_match_add_unexp(struct tide_matcher *matcher, struct tide_match_unexp *unexp);
void tide_match_remove_unexp(struct tide_matcher *matcher, struct tide_match_unexp *unexp);

struct tide_match_unexp *tide_match_search_unexp(struct tide_matcher *matcher,
						 const struct tide_selector *selector);

/* The oldest message for a receive. */
TIDE_INLINE struct tide_match_unexp *tide_match_find_unexp(struct tide_matcher *matcher,
							   const struct tide_selector *selector)
{
	if (tide_list_empty(&matcher->unexp.all))
		return NULL;
	return tide_match_search_unexp(matcher, selector);
}

#endif

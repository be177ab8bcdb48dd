/* The steps that matching and cancelling take for each entry, in a short queue and a long one. */
#include <criterion/criterion.h>
#include <stdlib.h>

#include "match/match.h"
#include "unit/dice.h"

#define FEW 10000
#define MANY 100000
#define SOURCES 100

/* A quadratic cost would grow tenfold for each entry. A tree's follows its depth and its shape. */
#define GROWTH_MAX 2
#define STEPS_PER_ENTRY_MAX 100

TestSuite(match_growth, .timeout = 240);

/* A receive, and the one message that it matches. */
struct pair {
	struct tide_posted posted;
	struct tide_match_unexp unexp;
};

/* The tag of pair `i`, which no other's mask covers, and its mask. */
struct shape {
	uint64_t tag;
	uint64_t ignore;
};

typedef struct shape shape_fn(uint64_t i, uint64_t random);

static struct shape mpi_mask(uint64_t i, uint64_t random)
{
	(void) random;
	return (struct shape){i, 1ULL << 32};
}

static struct shape sixteen_masks(uint64_t i, uint64_t random)
{
	(void) random;
	return (struct shape){i, (i % 16 + 1) << 40};
}

/* Each mask covers bits that tell the tags of other masks apart. */
static struct shape sixteen_overlapping_masks(uint64_t i, uint64_t random)
{
	(void) random;
	return (struct shape){i % 16 << 60 | i / 16 << (i % 16 + 1), (2ULL << i % 16) - 1};
}

static struct shape own_mask(uint64_t i, uint64_t random)
{
	return (struct shape){i << 32, random & UINT32_MAX};
}

enum task {
	MESSAGES_COME_LAST,
	RECEIVES_COME_LAST,
	CANCEL
};

enum order {
	REVERSED,
	SHUFFLED
};

static const void *context_of(const struct tide_posted *posted)
{
	return posted;
}

static uint64_t random_word(struct dice *dice)
{
	uint64_t word = 0;

	for (int i = 0; i < 4; i++)
		word = word << 16 | roll(dice, 1U << 16);
	return word;
}

/* A message's ignored bits are random, and one receive in three is for any source. */
static void make_pair(struct pair *pair, struct shape shape, struct tide_source *source,
		      struct dice *dice)
{
	pair->posted.selector =
		(struct tide_selector){roll(dice, 3) ? source : NULL, shape.tag, shape.ignore, 0};
	pair->unexp.source = source;
	pair->unexp.tag = shape.tag | (random_word(dice) & shape.ignore);
}

/* Returns whether it found the pair's other half. */
static bool finish(struct tide_matcher *matcher, enum task task, struct pair *pair)
{
	bool found;

	if (task == RECEIVES_COME_LAST) {
		found = tide_match_find_unexp(matcher, &pair->posted.selector) == &pair->unexp;
		tide_match_remove_unexp(matcher, &pair->unexp);
		return found;
	}
	if (task == CANCEL)
		found = !tide_match_find_context(matcher, NULL, context_of) &&
			tide_match_find_context(matcher, &pair->posted, context_of) ==
				&pair->posted;
	else
		found = tide_match_find_posted(matcher, pair->unexp.source, pair->unexp.tag) ==
			&pair->posted;
	tide_match_unpost(matcher, &pair->posted);
	return found;
}

static uint64_t steps_of(const struct tide_matcher *matcher)
{
	return matcher->posted.steps + matcher->posted.tree.steps + matcher->unexp.steps +
	       matcher->unexp.tree.steps;
}

/* With no `turns`, the pairs are finished in their order. */
static double steps_per_entry(shape_fn *shape, enum task task, const unsigned *turns, size_t count)
{
	struct pair *pairs = calloc(count, sizeof(*pairs));
	/* Their addresses shape the tree, and must do so in the same way in every run. */
	_Alignas(4096) struct tide_source sources[SOURCES];
	struct tide_matcher matcher;
	struct dice dice = {count};

	cr_assert_not_null(pairs);
	tide_matcher_init(&matcher);
	for (size_t i = 0; i < SOURCES; i++)
		tide_source_init(&sources[i], 0);
	for (size_t i = 0; i < count; i++) {
		make_pair(&pairs[i], shape(i, random_word(&dice)), &sources[roll(&dice, SOURCES)],
			  &dice);
		if (task == RECEIVES_COME_LAST)
			tide_match_add_unexp(&matcher, &pairs[i].unexp);
		else
			tide_match_post(&matcher, &pairs[i].posted,
					pairs[i].posted.selector.source);
	}
	for (size_t i = 0; i < count; i++) {
		if (!finish(&matcher, task, &pairs[turns ? turns[i] : i]))
			cr_assert_fail("task %d found the wrong entry at turn %zu", task, i);
		if (steps_of(&matcher) > count * STEPS_PER_ENTRY_MAX)
			cr_assert_fail("task %d ran out of steps at turn %zu of %zu", task, i,
				       count);
	}
	free(pairs);
	tide_matcher_destroy(&matcher);
	return (double) steps_of(&matcher) / (double) count;
}

static double steps_out_of_order(shape_fn *shape, enum task task, enum order order, unsigned count)
{
	unsigned *turns = calloc(count, sizeof(*turns));
	struct dice dice = {1};
	double steps;

	cr_assert_not_null(turns);
	for (unsigned i = 0; i < count; i++) {
		unsigned other = order == SHUFFLED ? roll(&dice, i + 1) : i;

		turns[i] = turns[other];
		turns[other] = count - 1 - i;
	}
	steps = steps_per_entry(shape, task, turns, count);
	free(turns);
	return steps;
}

static void expect_linear(shape_fn *shape, enum task task, enum order order)
{
	double few = steps_out_of_order(shape, task, order, FEW);
	double many = steps_out_of_order(shape, task, order, MANY);

	cr_expect(few >= 1 && many <= few * GROWTH_MAX,
		  "task %d: %.1f steps for each entry, then %.1f", task, few, many);
}

static void expect_linear_matching(shape_fn *shape, enum order order)
{
	expect_linear(shape, MESSAGES_COME_LAST, order);
	expect_linear(shape, RECEIVES_COME_LAST, order);
}

Test(match_growth, with_one_mask)
{
	expect_linear_matching(mpi_mask, SHUFFLED);
}

Test(match_growth, with_sixteen_masks)
{
	expect_linear_matching(sixteen_masks, REVERSED);
}

Test(match_growth, with_sixteen_masks_that_overlap_the_tags)
{
	expect_linear_matching(sixteen_overlapping_masks, SHUFFLED);
}

Test(match_growth, with_a_random_mask_for_each_receive)
{
	expect_linear_matching(own_mask, REVERSED);
}

Test(match_growth, of_cancelling)
{
	expect_linear(mpi_mask, CANCEL, REVERSED);
	expect_linear(sixteen_masks, CANCEL, SHUFFLED);
}

Test(match_growth, traffic_in_order_touches_only_the_heads)
{
	cr_expect_eq(steps_per_entry(own_mask, MESSAGES_COME_LAST, NULL, FEW), 0);
	cr_expect_eq(steps_per_entry(own_mask, RECEIVES_COME_LAST, NULL, FEW), 0);
}

/* The matching engine against two arrays that are scanned from the start. */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#include "match/match.h"
#include "unit/dice.h"

#define SOURCES 5
#define ANY_SOURCE SOURCES
#define GROUPS 3
#define CONTEXTS 200
#define QUEUE_MAX 400
#define STEPS 6000
#define PHASE_STEPS 500

TestSuite(match, .timeout = 120);

/* A receive or a message. The model reads only the first five fields. */
struct entry {
	unsigned source;
	uint8_t group; /* of a receive from ANY_SOURCE */
	uint64_t tag;
	uint64_t ignore;
	const void *context;
	struct tide_posted posted;
	struct tide_match_unexp unexp;
};

struct queue {
	size_t count;
	struct entry *entries[QUEUE_MAX];
};

struct trial {
	uint64_t seed;
	struct dice dice;
	unsigned tags;
	unsigned masks; /* 0: each receive draws its own */
	unsigned first_mask;
	struct tide_matcher matcher;
	struct tide_source sources[SOURCES + 1];
	struct queue receives;
	struct queue messages;
};

/* The first four are those of MPI libraries. */
static const uint64_t masks[] = {
	0x100000000, 0x17fffffff, 0x00c0000000000000, 0x00c000007fffffff, 0, 1, 6, 0xf0, UINT64_MAX,
};

static bool model_matches(const struct entry *receive, const struct entry *message)
{
	return (receive->source == ANY_SOURCE || receive->source == message->source) &&
	       (!receive->group || receive->group == message->source % GROUPS) &&
	       (receive->tag | receive->ignore) == (message->tag | receive->ignore);
}

static struct entry *take(struct queue *queue, size_t i)
{
	struct entry *entry = queue->entries[i];

	memmove(&queue->entries[i], &queue->entries[i + 1], (--queue->count - i) * sizeof(entry));
	return entry;
}

static struct entry *keep(struct queue *queue, const struct entry *entry)
{
	struct entry *copy = malloc(sizeof(*copy));

	cr_assert_not_null(copy);
	*copy = *entry;
	queue->entries[queue->count++] = copy;
	return copy;
}

static void drop_receive(struct trial *trial, size_t i)
{
	struct entry *receive = take(&trial->receives, i);

	tide_match_unpost(&trial->matcher, &receive->posted);
	free(receive);
}

static void drop_message(struct trial *trial, size_t i)
{
	struct entry *message = take(&trial->messages, i);

	tide_match_remove_unexp(&trial->matcher, &message->unexp);
	free(message);
}

static uint64_t random_tag(struct trial *trial)
{
	return roll(&trial->dice, trial->tags) | (uint64_t) roll(&trial->dice, 2) << 32;
}

/* Criterion's assertions are too slow to be passed a million times. */
static void agree(const struct trial *trial, bool agreed, const char *what)
{
	if (!agreed)
		cr_assert_fail("seed %llu: %s differs from the model's",
			       (unsigned long long) trial->seed, what);
}

static uint64_t random_mask(struct trial *trial)
{
	uint64_t bits = random_tag(trial);

	if (!trial->masks)
		return bits & random_tag(trial);
	return masks[(trial->first_mask + roll(&trial->dice, trial->masks)) % tide_count(masks)];
}

static const void *random_context(struct trial *trial)
{
	static const char contexts[CONTEXTS];

	return &contexts[roll(&trial->dice, CONTEXTS)];
}

static void receive(struct trial *trial, bool peek)
{
	struct entry wanted = {.source = roll(&trial->dice, SOURCES + 1)};
	struct tide_selector *selector = &wanted.posted.selector;
	struct queue *messages = &trial->messages;
	size_t i = 0;

	if (wanted.source == ANY_SOURCE)
		wanted.group = (uint8_t) roll(&trial->dice, GROUPS);
	wanted.tag = random_tag(trial);
	wanted.ignore = random_mask(trial);
	wanted.context = random_context(trial);
	*selector = (struct tide_selector){
		wanted.source == ANY_SOURCE ? NULL : &trial->sources[wanted.source], wanted.tag,
		wanted.ignore, wanted.group};
	while (i < messages->count && !model_matches(&wanted, messages->entries[i]))
		i++;
	agree(trial,
	      tide_match_find_unexp(&trial->matcher, selector) ==
		      (i < messages->count ? &messages->entries[i]->unexp : NULL),
	      "the message found");
	if (peek)
		return;
	if (i < messages->count)
		drop_message(trial, i);
	else if (trial->receives.count < QUEUE_MAX)
		tide_match_post(&trial->matcher, &keep(&trial->receives, &wanted)->posted,
				selector->source);
}

/* A message from ANY_SOURCE stands for one from a peer that has no entries, and is not kept. */
static void arrive(struct trial *trial)
{
	struct entry message = {.source = roll(&trial->dice, SOURCES + 1)};
	struct queue *receives = &trial->receives;
	size_t i = 0;

	message.tag = message.unexp.tag = random_tag(trial);
	message.unexp.source = &trial->sources[message.source];
	while (i < receives->count && !model_matches(receives->entries[i], &message))
		i++;
	agree(trial,
	      tide_match_find_posted(&trial->matcher, message.unexp.source, message.tag) ==
		      (i < receives->count ? &receives->entries[i]->posted : NULL),
	      "the receive found");
	if (i < receives->count)
		drop_receive(trial, i);
	else if (message.source != ANY_SOURCE && trial->messages.count < QUEUE_MAX)
		tide_match_add_unexp(&trial->matcher, &keep(&trial->messages, &message)->unexp);
}

static const void *context_of(const struct tide_posted *posted)
{
	return tide_container(posted, struct entry, posted)->context;
}

static void cancel(struct trial *trial)
{
	const void *context = random_context(trial);
	struct queue *receives = &trial->receives;
	size_t i = 0;

	while (i < receives->count && receives->entries[i]->context != context)
		i++;
	agree(trial,
	      tide_match_find_context(&trial->matcher, context, context_of) ==
		      (i < receives->count ? &receives->entries[i]->posted : NULL),
	      "the receive to cancel");
	if (i < receives->count)
		drop_receive(trial, i);
}

/* The source's own lists must hold all of its entries, oldest first, and no others. */
static void purge(struct trial *trial, unsigned index)
{
	struct tide_source *source = &trial->sources[index];

	for (size_t i = 0; i < trial->receives.count; i++) {
		struct entry *entry = trial->receives.entries[i];

		if (entry->source != index)
			continue;
		agree(trial, source->posted.next == &entry->posted.of_source, "a purged receive");
		drop_receive(trial, i--);
	}
	for (size_t i = 0; i < trial->messages.count; i++) {
		struct entry *entry = trial->messages.entries[i];

		if (entry->source != index)
			continue;
		agree(trial, source->unexp.next == &entry->unexp.of_source, "a purged message");
		drop_message(trial, i--);
	}
	agree(trial, tide_list_empty(&source->posted) && tide_list_empty(&source->unexp),
	      "what a purge leaves");
}

static void walk_receives(struct trial *trial)
{
	struct tide_posted *posted = tide_match_next_posted(&trial->matcher, NULL);

	for (size_t i = 0; i < trial->receives.count; i++) {
		agree(trial, posted == &trial->receives.entries[i]->posted, "the receives' order");
		posted = tide_match_next_posted(&trial->matcher, posted);
	}
	agree(trial, !posted, "the number of receives");
}

static void step(struct trial *trial, unsigned arrivals_percent)
{
	unsigned choice = roll(&trial->dice, 400);

	if (choice == 0)
		purge(trial, roll(&trial->dice, SOURCES));
	else if (choice < 5)
		walk_receives(trial);
	else if (choice < 15 && trial->receives.count)
		drop_receive(trial, roll(&trial->dice, trial->receives.count));
	else if (choice < 25 && trial->messages.count)
		drop_message(trial, roll(&trial->dice, trial->messages.count));
	else if (choice < 40 && trial->seed % 2)
		cancel(trial);
	else if (roll(&trial->dice, 100) < arrivals_percent)
		arrive(trial);
	else
		receive(trial, choice < 80);
}

static void start(struct trial *trial)
{
	tide_matcher_init(&trial->matcher);
	for (size_t i = 0; i <= SOURCES; i++)
		tide_source_init(&trial->sources[i], i % GROUPS);
}

/* Each phase favours one queue and moves on to other masks, so that indexes change hands. */
static void run_trial(uint64_t seed, unsigned mask_count)
{
	struct trial trial = {.seed = seed, .dice = {seed}, .masks = mask_count};

	trial.tags = 2U << seed % 9;
	start(&trial);
	for (unsigned phase = 0; phase < STEPS / PHASE_STEPS; phase++) {
		unsigned arrivals_percent = 10 + roll(&trial.dice, 81);

		trial.first_mask = roll(&trial.dice, tide_count(masks));
		for (unsigned i = 0; i < PHASE_STEPS; i++)
			step(&trial, arrivals_percent);
	}
	for (unsigned i = 0; i < SOURCES; i++)
		purge(&trial, i);
	walk_receives(&trial);
	while (trial.receives.count)
		drop_receive(&trial, 0);
	cr_assert_eq(trial.matcher.posted.hash.count, 0);
	cr_assert_eq(trial.matcher.posted.patterns_used, 0);
	cr_assert_eq(trial.matcher.posted.by_context.count, 0);
	cr_assert_null(trial.matcher.posted.tree.root.children);
	cr_assert_null(trial.matcher.unexp.tree.root.children);
	for (size_t i = 0; i < TIDE_MATCH_PATTERNS; i++)
		cr_assert_eq(trial.matcher.unexp.indexes[i].hash.count, 0);
	tide_matcher_destroy(&trial.matcher);
}

Test(match, equals_a_linear_scan_with_few_masks)
{
	for (uint64_t seed = 0; seed < 60; seed++)
		run_trial(seed, 1 + seed % 2);
}

Test(match, equals_a_linear_scan_with_more_masks_than_indexes)
{
	for (uint64_t seed = 100; seed < 160; seed++)
		run_trial(seed, 4 + seed % 6);
}

Test(match, equals_a_linear_scan_with_a_mask_for_each_receive)
{
	for (uint64_t seed = 200; seed < 260; seed++)
		run_trial(seed, 0);
}

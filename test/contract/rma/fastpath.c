/* Seeded bursts of short accesses, on either side of the fast path's limits, against a model. */
#include <stdio.h>
#include <string.h>

#include "contract/fault/sweep.h"
#include "contract/harness/fixture.h"

#define KEY 1
#define REGION_SIZE 256
#define ROUNDS 40
#define BURST_MAX 16

struct model {
	uint64_t random;
	uint8_t memory[REGION_SIZE];
	long accesses;
	uint64_t bytes;
};

struct outcome {
	struct op *op;
	int error;
	uint8_t fetched[REGION_SIZE];
};

static struct op *next_access(struct node *node, struct model *model)
{
	static const enum op_kind kinds[] = {OP_WRITE, OP_READ, OP_FETCH_ADD};
	static const size_t sizes[] = {0, 1, 3, 4, 7, 8, 8, 8, 8, 8, 9, 24, 25, 200, 201};
	enum op_kind kind = kinds[random_below(&model->random, COUNT_OF(kinds))];
	struct xfer xfer = {.key = random_below(&model->random, 30) ? KEY : KEY + 1};

	xfer.size = kind == OP_FETCH_ADD ? sizeof(uint64_t)
					 : sizes[random_below(&model->random, COUNT_OF(sizes))];
	/* The last of these offsets is one too many. */
	xfer.offset = random_below(&model->random, 10)
			      ? random_below(&model->random, REGION_SIZE - xfer.size + 1)
			      : REGION_SIZE - xfer.size + random_below(&model->random, 2);
	xfer.seed = xfer.data = random_next(&model->random);
	return op_new(node, kind, xfer);
}

static void predict(struct model *model, struct outcome *outcome)
{
	const struct xfer *xfer = &outcome->op->xfer;
	uint64_t sum;

	model->accesses++;
	model->bytes += xfer->size;
	outcome->error =
		xfer->key != KEY || xfer->offset + xfer->size > REGION_SIZE ? FI_EACCES : 0;
	if (outcome->error)
		return;
	memcpy(outcome->fetched, model->memory + xfer->offset, xfer->size);
	if (outcome->op->kind == OP_WRITE) {
		payload_fill(model->memory + xfer->offset, xfer->size, xfer->seed);
	} else if (outcome->op->kind == OP_FETCH_ADD) {
		memcpy(&sum, outcome->fetched, sizeof(sum));
		sum += xfer->data;
		memcpy(model->memory + xfer->offset, &sum, sizeof(sum));
	}
}

static void play_burst(struct node *node, struct model *model)
{
	size_t count = 1 + random_below(&model->random, BURST_MAX);
	struct outcome outcomes[BURST_MAX];

	for (size_t i = 0; i < count; i++) {
		outcomes[i].op = op_post(next_access(node, model));
		predict(model, &outcomes[i]);
	}
	for (const struct outcome *outcome = outcomes; outcome < outcomes + count; outcome++) {
		struct op *op = outcome->op;

		check_case("kind %d, %zu bytes at %d", op->kind, op->xfer.size,
			   (int) op->xfer.offset);
		expect_error(op, outcome->error);
		if (!outcome->error && op->kind != OP_WRITE)
			CHECK_OK(memcmp(op->buffer, outcome->fetched, op->xfer.size));
		op_free(op);
	}
}

TEST(fastpath, short_accesses_do_what_a_model_does)
{
	struct path_counts *counts = path_counts();
	struct pair pair = pair_here(CONFIG());
	struct region *region = region_open(pair.peer, REGION_SIZE, REMOTE_ACCESS, KEY);
	uint64_t messages = peer_value(pair.peer, 0, FI_TIDE_PEER_RX_MESSAGES);
	uint64_t bytes = peer_value(pair.peer, 0, FI_TIDE_PEER_RX_BYTES);
	struct model model = {.random = 1};

	memset(model.memory, BLANK, REGION_SIZE);
	counts->general_sends = counts->general_accesses = 0;
	for (unsigned round = 0; round < ROUNDS; round++) {
		play_burst(pair.self, &model);
		CHECK_OK(memcmp(region->bytes, model.memory, REGION_SIZE));
	}
	printf("of %ld accesses, the general path sent %ld and served %ld\n", model.accesses,
	       counts->general_sends, counts->general_accesses);
	if (expected_path() == FI_TIDE_PATH_VERBS)
		return; /* the target does not see one-sided accesses */
	CHECK_EQ(peer_value(pair.peer, 0, FI_TIDE_PEER_RX_MESSAGES) - messages, model.accesses);
	CHECK_EQ(peer_value(pair.peer, 0, FI_TIDE_PEER_RX_BYTES) - bytes, model.bytes);
	CHECK_TRUE(counts->general_sends > 0 && counts->general_accesses > 0);
	CHECK_EQ(counts->general_sends < model.accesses / 4, expected_path() == FI_TIDE_PATH_SHM);
	CHECK_EQ(counts->general_accesses < model.accesses / 2,
		 expected_path() == FI_TIDE_PATH_SHM);
}

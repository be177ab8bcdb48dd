/* Atomics between processes. The unit tests check the arithmetic of each datatype. */
#include <pthread.h>
#include <string.h>

#include "contract/harness/fixture.h"

#define KEY 1
#define COUNT 3
#define ADDERS 3

enum family {
	BASE,
	FETCH,
	COMPARE
};

enum form {
	PLAIN,
	VECTOR,
	MESSAGE,
	INJECT /* of the base class only */
};

struct call {
	enum family family;
	enum fi_op op;
	enum fi_datatype type;
	size_t count, size; /* of the elements, and of each */
	uint8_t *operand, *compare, *result;
};

static ssize_t post_plain(struct fid_ep *ep, const struct call *c, struct op *op)
{
	if (c->family == BASE)
		return fi_atomic(ep, c->operand, c->count, NULL, 0, 0, KEY, c->type, c->op, op);
	if (c->family == FETCH)
		return fi_fetch_atomic(ep, c->operand, c->count, NULL, c->result, NULL, 0, 0, KEY,
				       c->type, c->op, op);
	return fi_compare_atomic(ep, c->operand, c->count, NULL, c->compare, NULL, c->result, NULL,
				 0, 0, KEY, c->type, c->op, op);
}

/* Each vector is cut in two, and not all at the same place. */
static ssize_t post_split(struct fid_ep *ep, const struct call *c, struct op *op, bool as_message)
{
	const size_t rest = c->count - 1;
	struct fi_ioc operand[] = {{c->operand, 1}, {c->operand + c->size, rest}};
	struct fi_ioc compare[] = {{c->compare, rest}, {c->compare + rest * c->size, 1}};
	struct fi_ioc result[] = {{c->result, rest}, {c->result + rest * c->size, 1}};
	struct fi_rma_ioc remote[] = {{0, rest, KEY}, {rest * c->size, 1, KEY}};
	struct fi_msg_atomic msg = {operand, NULL, 2, 0, remote, 2, c->type, c->op, op, 0};

	if (c->family == BASE)
		return as_message ? fi_atomicmsg(ep, &msg, 0)
				  : fi_atomicv(ep, operand, NULL, 2, 0, 0, KEY, c->type, c->op, op);
	if (c->family == FETCH)
		return as_message ? fi_fetch_atomicmsg(ep, &msg, result, NULL, 2, 0)
				  : fi_fetch_atomicv(ep, operand, NULL, 2, result, NULL, 2, 0, 0,
						     KEY, c->type, c->op, op);
	return as_message ? fi_compare_atomicmsg(ep, &msg, compare, NULL, 2, result, NULL, 2, 0)
			  : fi_compare_atomicv(ep, operand, NULL, 2, compare, NULL, 2, result, NULL,
					       2, 0, 0, KEY, c->type, c->op, op);
}

static ssize_t perform(struct pair pair, const struct call *call, enum form form)
{
	struct op *op = op_new(pair.self, OP_FETCH_ADD, XFER(0));
	struct fid_ep *ep = pair.self->ep;
	ssize_t posted;

	if (form == INJECT) {
		posted = fi_inject_atomic(ep, call->operand, call->count, 0, 0, KEY, call->type,
					  call->op);
		exchange(pair.self, 0, pair.peer, 0);
	} else {
		posted = form == PLAIN ? post_plain(ep, call, op)
				       : post_split(ep, call, op, form == MESSAGE);
		if (!posted)
			CHECK_EQ(expect_done(op)->entry.flags,
				 FI_ATOMIC | (call->family == BASE ? FI_WRITE : FI_READ));
	}
	op_free(op);
	return posted;
}

static const int32_t before[COUNT] = {6, -2, 0};
static const struct example {
	enum family family;
	enum fi_op op;
	int32_t after[COUNT];
} examples[] = {
	{BASE, FI_SUM, {9, 3, -7}},	     {BASE, FI_MIN, {3, -2, -7}},
	{BASE, FI_ATOMIC_WRITE, {3, 5, -7}}, {FETCH, FI_PROD, {18, -10, 0}},
	{FETCH, FI_LAND, {1, 1, 0}},	     {FETCH, FI_ATOMIC_READ, {6, -2, 0}},
	{COMPARE, FI_CSWAP, {3, -2, 0}},     {COMPARE, FI_CSWAP_GT, {6, 5, 0}},
	{COMPARE, FI_MSWAP, {2, -1, -7}},    {FETCH, FI_SUM, {9, 3, -7}},
};

/* Works on `count` of the example's elements, from `first` on. */
static void try_example(struct pair pair, struct region *region, const struct example *example,
			enum form form, size_t first, size_t count)
{
	int32_t operand[] = {3, 5, -7}, compare[] = {6, 1, -1}, result[COUNT] = {0};
	size_t size = count * sizeof(int32_t);
	struct call call = {example->family,
			    example->op,
			    FI_INT32,
			    count,
			    sizeof(int32_t),
			    (uint8_t *) &operand[first],
			    (uint8_t *) &compare[first],
			    (uint8_t *) result};

	check_case("example %td, form %d, %zu from %zu", example - examples, form, count, first);
	memset(region->bytes, BLANK, SMALL);
	memcpy(region->bytes, &before[first], size);
	CHECK_OK(perform(pair, &call, form));
	CHECK_OK(memcmp(region->bytes, &example->after[first], size));
	CHECK_TRUE(bytes_are(region->bytes + size, SMALL - size, BLANK));
	CHECK_TRUE(call.family == BASE || !memcmp(result, &before[first], size));
}

TEST(atomics, every_form_of_each_class_applies_its_operation)
{
	struct pair pair = pair_apart(CONFIG());
	struct region *region = region_open(pair.peer, SMALL, REMOTE_ACCESS, KEY);

	for (const struct example *at = examples; at < examples + COUNT_OF(examples); at++) {
		for (enum form form = 0; form <= (at->family == BASE ? INJECT : MESSAGE); form++)
			try_example(pair, region, at, form, 0, COUNT);
		for (size_t first = 0; first < COUNT; first++)
			try_example(pair, region, at, PLAIN, first, 1);
		if (at->family == BASE)
			try_example(pair, region, at, INJECT, 0, 1);
	}
}

/* What the endpoint and the domain say of a call, which must agree. Fills in the limits. */
static bool is_valid(struct node *node, struct call *call)
{
	static const uint64_t flags[] = {0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC};
	int (*const asks[])(struct fid_ep *, enum fi_datatype, enum fi_op, size_t *) = {
		fi_atomicvalid, fi_fetch_atomicvalid, fi_compare_atomicvalid};
	struct fi_atomic_attr attr = {0};
	size_t count = 0;
	int result = asks[call->family](node->ep, call->type, call->op, &count);

	CHECK_EQ(fi_query_atomic(node->domain, call->type, call->op, &attr, flags[call->family]),
		 result);
	CHECK_EQ(result, attr.count ? 0 : -FI_EOPNOTSUPP);
	CHECK_EQ(count, attr.count);
	call->count = result ? 1 : count;
	call->size = attr.size;
	return !result;
}

TEST(atomics, what_is_called_valid_works_up_to_its_count_and_the_rest_is_refused)
{
	static uint8_t operand[8 * KIB], result[8 * KIB];
	struct pair pair = pair_here(CONFIG());
	struct region *region = region_open(pair.peer, sizeof(result), REMOTE_ACCESS, KEY);
	struct call call = {.operand = operand, .compare = operand, .result = result};
	unsigned valid = 0;

	for (unsigned way = 0; way < 3 * (FI_MSWAP + 1) * (FI_LONG_DOUBLE_COMPLEX + 1); way++) {
		call.family = way % 3;
		call.op = way / 3 % (FI_MSWAP + 1);
		call.type = way / 3 / (FI_MSWAP + 1);
		check_case("class %d, op %d, type %d", call.family, call.op, call.type);
		if (!is_valid(pair.self, &call)) {
			CHECK_EQ(perform(pair, &call, PLAIN), -FI_EOPNOTSUPP);
			continue;
		}
		valid++;
		payload_fill(region->bytes, region->size, way);
		CHECK_OK(perform(pair, &call, PLAIN));
		CHECK_TRUE(call.family == BASE ||
			   payload_matches(result, call.count * call.size, way));
		call.count++;
		CHECK_EQ(perform(pair, &call, PLAIN), -FI_EMSGSIZE);
		call.count = 1;
		payload_fill(region->bytes, call.size, ~way);
		CHECK_OK(perform(pair, &call, PLAIN));
		CHECK_TRUE(call.family == BASE || payload_matches(result, call.size, ~way));
	}
	CHECK_TRUE(valid > 300);
	call.op = 99;
	CHECK_TRUE(perform(pair, &call, PLAIN) < 0);
}

/* The values that one process fetches must rise; their sum shows that none came twice. */
static void add_many(struct node *node, void *argument)
{
	uint64_t *sum = argument, next = 0, fetched;
	struct op *adds[20];

	for (size_t round = 0; round < scaled_count(50); round++) {
		for (size_t i = 0; i < COUNT_OF(adds); i++)
			adds[i] = post_fetch_add(node, XFER(.size = 8, .data = 1, .key = KEY));
		for (size_t i = 0; i < COUNT_OF(adds); i++) {
			expect_done(adds[i]);
			memcpy(&fetched, adds[i]->buffer, sizeof(fetched));
			CHECK_TRUE(fetched >= next);
			next = fetched + 1;
			*sum += fetched;
			op_free(adds[i]);
		}
	}
}

TEST(atomics, adds_from_several_processes_are_ordered_and_each_applied_once)
{
	struct node *self = node_open(CONFIG()), *adders[ADDERS];
	uint64_t *counter = (uint64_t *) region_open(self, 8, REMOTE_ACCESS, KEY)->bytes;
	uint64_t sum = 0, total = 0;

	*counter = 0;
	for (size_t i = 0; i < ADDERS; i++) {
		adders[i] = node_spawn(CONFIG());
		insert_peer(adders[i], self);
	}
	for (size_t i = 0; i < ADDERS; i++)
		node_start(adders[i], add_many, &sum, sizeof(sum));
	for (size_t i = 0; i < ADDERS; i++) {
		node_finish(adders[i], &sum, sizeof(sum));
		total += sum;
	}
	CHECK_EQ(*counter, ADDERS * 20 * scaled_count(50));
	CHECK_EQ(total, *counter * (*counter - 1) / 2);
}

#define SHARED_BYTES (4 * KIB)
#define SHARED_ROUNDS 1000

/* Adds 1 to every element of a region that another domain exposes too. */
struct sharer {
	struct node *node;
	struct fid_mr *mr;
	enum fi_datatype type;
	size_t size;
	uint8_t ones[SHARED_BYTES];
};

/* The node sends to itself, so this thread alone applies its domain's share of the updates. */
static void *add_through_own_domain(void *argument)
{
	struct sharer *sharer = argument;
	struct fi_cq_tagged_entry entry;

	for (size_t round = 0; round < scaled_count(SHARED_ROUNDS); round++) {
		uint8_t fetched[SHARED_BYTES];

		CHECK_OK(fi_fetch_atomic(sharer->node->ep, sharer->ones,
					 SHARED_BYTES / sharer->size, NULL, fetched, NULL, 0, 0,
					 KEY, sharer->type, FI_SUM, sharer));
		SPIN_UNTIL(fi_cq_read(sharer->node->cq, &entry, 1) == 1);
	}
	return NULL;
}

static void add_through_two_domains(enum fi_datatype type, const void *one, size_t size,
				    void *memory)
{
	static struct sharer sharers[2];
	pthread_t other;

	for (struct sharer *sharer = sharers; sharer < sharers + 2; sharer++) {
		*sharer = (struct sharer){.node = node_open(CONFIG()), .type = type, .size = size};
		for (size_t at = 0; at < SHARED_BYTES; at += size)
			memcpy(sharer->ones + at, one, size);
		exchange(sharer->node, insert_peer(sharer->node, sharer->node), sharer->node, 0);
		CHECK_OK(fi_mr_reg(sharer->node->domain, memory, SHARED_BYTES, REMOTE_ACCESS, 0,
				   KEY, 0, &sharer->mr, NULL));
	}
	CHECK_OK(pthread_create(&other, NULL, add_through_own_domain, &sharers[1]));
	add_through_own_domain(&sharers[0]);
	CHECK_OK(pthread_join(other, NULL));
	CLOSE(sharers[0].mr);
	CLOSE(sharers[1].mr);
	nodes_close_all();
}

#define EXPECT_NO_LOSS(number, type, offset)                                                       \
	do {                                                                                       \
		_Alignas(64) uint8_t memory[SHARED_BYTES + (offset)] = {0};                        \
		number value = 1;                                                                  \
                                                                                                   \
		check_case(#type " at offset " #offset);                                           \
		add_through_two_domains(type, &value, sizeof(value), memory + (offset));           \
		for (size_t at = (offset); at < sizeof(memory); at += sizeof(value)) {             \
			memcpy(&value, memory + at, sizeof(value));                                \
			CHECK_EQ(value, 2 * scaled_count(SHARED_ROUNDS));                          \
		}                                                                                  \
	} while (0)

TEST(atomics, two_domains_that_expose_the_same_memory_lose_no_update)
{
	EXPECT_NO_LOSS(long double, FI_LONG_DOUBLE, 0);
	EXPECT_NO_LOSS(double _Complex, FI_DOUBLE_COMPLEX, 8);
	EXPECT_NO_LOSS(long double _Complex, FI_LONG_DOUBLE_COMPLEX, 0);
	EXPECT_NO_LOSS(uint64_t, FI_UINT64, 4);
}

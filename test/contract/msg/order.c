/* The FI_ORDER_* bits and FI_FENCE. */
#include <stdlib.h>
#include <string.h>

#include "contract/harness/fixture.h"

#define KEY 1
#define LONG (6 * MIB) /* more than a sender sends ahead, or a target serves in one pass */
#define COSTLY_ORDERS (FI_ORDER_RAR | FI_ORDER_RMA_RAR | FI_ORDER_SAR | FI_ORDER_RAS | FI_ORDER_WAS)

/* What the next node asks for. It is not shared, so only nodes in this process may ask. */
static uint64_t wanted_order;
static size_t wanted_size;

static void ask_for_order(struct fi_info *hints)
{
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = wanted_order;
	hints->ep_attr->max_order_raw_size = wanted_size;
	hints->ep_attr->max_order_war_size = wanted_size;
	hints->ep_attr->max_order_waw_size = wanted_size;
}

static struct pair pair_with_order(uint64_t order, size_t size)
{
	struct node *peer = node_spawn(CONFIG()), *self;

	wanted_order = order;
	wanted_size = size;
	self = node_open(CONFIG(.adjust = ask_for_order));
	CHECK_EQ(self->info->tx_attr->msg_order & order, order);
	link_up(self, peer);
	return (struct pair){self, peer};
}

/* Operations all end at the region's last byte, which a long one reaches last. */
struct scene {
	struct pair pair;
	struct region *region;
	uint8_t *model; /* the region, had each operation so far finished before the next began */
	uint64_t seed;
};

struct access {
	struct op *op;
	uint8_t *expected; /* what it must fetch */
};

struct range {
	uint8_t *bytes;
	size_t size;
};

static void receive_into(struct node *node, void *argument)
{
	const struct range *range = argument;

	CHECK_OK(fi_trecv(node->rx, range->bytes, range->size, NULL, ANY, 0, 0, NULL));
}

/* Prepares an operation, and applies it to the model. */
static struct access plan(struct scene *scene, enum op_kind kind, size_t size)
{
	struct xfer xfer = {.size = size, .offset = LONG - size, .key = KEY, .seed = ++scene->seed};
	struct range range = {scene->region->bytes + xfer.offset, size};
	uint8_t *model = scene->model + xfer.offset;
	struct access access = {0};

	if (kind == OP_SEND)
		node_call(scene->pair.peer, receive_into, &range, sizeof(range));
	if (kind == OP_SEND || kind == OP_WRITE)
		payload_fill(model, size, xfer.seed);
	else
		access.expected = memcpy(malloc(size), model, size);
	if (kind == OP_FETCH_ADD) {
		xfer.data = xfer.seed;
		for (size_t i = 0; i < size / sizeof(uint64_t); i++)
			((uint64_t *) (void *) model)[i] += xfer.data;
	}
	access.op = op_new(scene->pair.self, kind, xfer);
	return access;
}

/* Returns the operation's place among the completions. */
static uint64_t finish(const struct scene *scene, struct access access)
{
	uint64_t place = expect_done(access.op)->order;

	if (access.op->kind == OP_SEND)
		expect_stray(scene->pair.peer, 0);
	if (access.expected)
		CHECK(!memcmp(access.op->buffer, access.expected, access.op->xfer.size),
		      "it fetched the wrong bytes");
	free(access.expected);
	op_free(access.op);
	return place;
}

/* The target is stopped meanwhile, so that the second finds the first unfinished. */
static void expect_in_order(struct scene *scene, struct access first, struct access second)
{
	bool both_fetch = first.expected && second.expected;
	uint64_t first_place;

	node_stop(scene->pair.peer);
	op_post(first.op);
	op_post(second.op);
	node_continue(scene->pair.peer);
	first_place = finish(scene, first);
	CHECK(finish(scene, second) > first_place || !both_fetch, "the second was served first");
	CHECK(!memcmp(scene->region->bytes, scene->model, LONG), "the target has the wrong bytes");
}

#define KIND(kind) (1U << OP_##kind)
#define READS (KIND(READ) | KIND(FETCH_ADD))
#define WRITES (KIND(WRITE) | KIND(FETCH_ADD))

/* A kind of operation and a size, by number. Atomics are never long. */
#define SHAPES (2 * (OP_FETCH_ADD + 1) - 1)
#define KIND_OF(shape) ((enum op_kind)((shape) / 2))
#define SIZE_OF(shape) ((shape) % 2 ? LONG : SMALL)

/* Asks for one order alone, and tries every pair of the kinds that it speaks of. */
static void expect_order(uint64_t order, unsigned later, unsigned earlier)
{
	struct scene scene = {.pair = pair_with_order(order, LONG), .model = malloc(LONG)};

	scene.region = region_open(scene.pair.peer, LONG, REMOTE_ACCESS, KEY);
	memcpy(scene.model, scene.region->bytes, LONG);
	for (unsigned i = 0; i < SHAPES * SHAPES; i++) {
		unsigned one = i / SHAPES, two = i % SHAPES;
		struct access first;

		if (!(earlier >> KIND_OF(one) & 1) || !(later >> KIND_OF(two) & 1))
			continue;
		check_case("kind %d of %zu bytes, then kind %d of %zu", KIND_OF(one), SIZE_OF(one),
			   KIND_OF(two), SIZE_OF(two));
		first = plan(&scene, KIND_OF(one), SIZE_OF(one));
		expect_in_order(&scene, first, plan(&scene, KIND_OF(two), SIZE_OF(two)));
	}
	free(scene.model);
}

#define ORDER_TEST(name, later, earlier)                                                           \
	TEST(order, name)                                                                          \
	{                                                                                          \
		expect_order(FI_ORDER_##name, later, earlier);                                     \
	}

ORDER_TEST(RAR, READS, READS)
ORDER_TEST(RAW, READS, WRITES)
ORDER_TEST(RAS, READS, KIND(SEND))
ORDER_TEST(WAR, WRITES, READS)
ORDER_TEST(WAW, WRITES, WRITES)
ORDER_TEST(WAS, WRITES, KIND(SEND))
ORDER_TEST(SAR, KIND(SEND), READS)
ORDER_TEST(SAW, KIND(SEND), WRITES)
ORDER_TEST(RMA_RAR, KIND(READ), KIND(READ))
ORDER_TEST(RMA_RAW, KIND(READ), KIND(WRITE))
ORDER_TEST(RMA_WAR, KIND(WRITE), KIND(READ))
ORDER_TEST(RMA_WAW, KIND(WRITE), KIND(WRITE))
ORDER_TEST(ATOMIC_RAR, KIND(FETCH_ADD), KIND(FETCH_ADD))
ORDER_TEST(ATOMIC_RAW, KIND(FETCH_ADD), KIND(FETCH_ADD))
ORDER_TEST(ATOMIC_WAR, KIND(FETCH_ADD), KIND(FETCH_ADD))
ORDER_TEST(ATOMIC_WAW, KIND(FETCH_ADD), KIND(FETCH_ADD))

/* This order is that of matching: each message has a buffer of its own. */
TEST(order, SAS)
{
	const size_t sizes[] = {LONG, SMALL, SMALL, LONG, LONG};
	struct pair pair = pair_with_order(FI_ORDER_SAS, 0);
	struct op *receives[COUNT_OF(sizes)];

	for (size_t i = 0; i < COUNT_OF(sizes); i++)
		receives[i] = post_recv(pair.peer, XFER(.size = LONG));
	for (size_t i = 0; i < COUNT_OF(sizes); i++)
		post_send(pair.self, XFER(.size = sizes[i], .seed = i));
	for (size_t i = 0; i < COUNT_OF(sizes); i++)
		expect_payload(receives[i], sizes[i], i);
}

TEST(order, a_write_follows_a_read_of_the_default_size)
{
	struct scene scene = {.pair = pair_with_order(0, 0), .model = malloc(LONG)};
	size_t size = scene.pair.self->info->ep_attr->max_order_war_size;
	struct access read;

	CHECK_TRUE(scene.pair.self->info->tx_attr->msg_order & FI_ORDER_WAR && size >= SMALL);
	scene.region = region_open(scene.pair.peer, LONG, REMOTE_ACCESS, KEY);
	memcpy(scene.model, scene.region->bytes, LONG);
	read = plan(&scene, OP_READ, size);
	expect_in_order(&scene, read, plan(&scene, OP_WRITE, size));
	free(scene.model);
}

/* Returns a short send that follows a long read which its stopped target does not serve. */
static struct op *send_after_stuck_read(struct pair pair)
{
	region_open(pair.peer, LONG, REMOTE_ACCESS, KEY);
	node_stop(pair.peer);
	post_read(pair.self, XFER(.size = LONG, .key = KEY));
	return post_send(pair.self, XFER(.size = SMALL));
}

TEST(order, nobody_waits_for_an_order_that_they_did_not_ask_for)
{
	struct pair pair = pair_with_order(FI_ORDER_SAS, 0);

	CHECK_EQ(pair.self->info->tx_attr->msg_order & COSTLY_ORDERS, 0);
	expect_done(send_after_stuck_read(pair));
	node_continue(pair.peer);
}

TEST(order, C1_an_unexpected_message_holds_nothing_up)
{
	struct pair pair = pair_with_order(COSTLY_ORDERS, SIZE_MAX);
	struct xfer xfer = {.size = LONG, .seed = 1, .key = KEY};

	region_open(pair.peer, LONG, REMOTE_ACCESS, KEY);
	post_send(pair.self, xfer);
	expect_done(post_write(pair.self, XFER(.size = SMALL, .key = KEY)));
	expect_done(post_read(pair.self, XFER(.size = SMALL, .key = KEY)));
	expect_payload(post_recv(pair.peer, xfer), LONG, 1);
}

static void ask_for_two_contexts(struct fi_info *hints)
{
	hints->caps = FI_TAGGED | FI_RMA | FI_SEND | FI_READ;
	hints->ep_attr->tx_ctx_cnt = 2;
}

/* Opens a scalable endpoint that knows `peer`, with a node for each transmit context. */
static void open_contexts(struct node *contexts[2], struct node *peer, uint64_t first_order)
{
	struct node *host = node_open(CONFIG(.bare = true, .adjust = ask_for_two_contexts));

	CHECK_OK(fi_scalable_ep(host->domain, host->info, &host->ep, NULL));
	CHECK_OK(fi_scalable_ep_bind(host->ep, &host->av->fid, 0));
	for (int i = 0; i < 2; i++) {
		struct node *node = contexts[i] = node_open(CONFIG(.bare = true, .beside = host));
		struct fi_tx_attr attr = {.msg_order = i ? 0 : first_order};

		CHECK_OK(fi_tx_context(host->ep, i, &attr, &node->ep, NULL));
		CHECK_OK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT));
		CHECK_OK(fi_enable(node->ep));
	}
	CHECK_OK(fi_enable(host->ep));
	insert_peer(host, peer);
	deliver(contexts[0], XFER(.tag = 1));
}

TEST(order, belongs_to_the_transmit_context_that_asked)
{
	struct node *peer = node_spawn(CONFIG()), *contexts[2];
	struct op *ordered;

	open_contexts(contexts, peer, FI_ORDER_SAR);
	ordered = send_after_stuck_read((struct pair){contexts[0], peer});
	expect_done(post_send(contexts[1], XFER(.size = SMALL)));
	expect_pending(ordered);
	node_continue(peer);
	expect_done(ordered);
}

static void share_transmit(struct fi_info *hints)
{
	hints->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
}

TEST(order, passes_from_a_shared_transmit_context_to_its_endpoints)
{
	struct node *peer = node_spawn(CONFIG());
	struct node *self = node_open(CONFIG(.bare = true, .adjust = share_transmit));
	struct fi_tx_attr attr = {.msg_order = FI_ORDER_SAR};
	struct fid_stx *stx;
	struct fid_ep *ep;
	struct op *ordered;

	CHECK_OK(fi_stx_context(self->domain, &attr, &stx, NULL));
	CHECK_OK(fi_endpoint(self->domain, self->info, &ep, NULL));
	CHECK_OK(fi_ep_bind(ep, &stx->fid, 0));
	node_enable(self, ep);
	node_name(self, &ep->fid);
	link_up(self, peer);
	ordered = send_after_stuck_read((struct pair){self, peer});
	expect_pending(ordered);
	node_continue(peer);
	expect_done(ordered);
	CLOSE(self->ep);
	CLOSE(stx);
}

TEST(fence, waits_until_the_target_has_a_send_that_is_complete_here)
{
	struct pair pair = pair_apart(CONFIG());
	struct op *fenced;

	node_stop(pair.peer);
	expect_done(post_send(pair.self, XFER(.size = SMALL)));
	fenced = post_send(pair.self, XFER(.size = SMALL, .flags = FI_FENCE));
	expect_pending(fenced);
	node_continue(pair.peer);
	expect_done(fenced);
}

TEST(fence, at_match_complete_waits_for_earlier_messages_to_be_matched)
{
	struct pair pair = pair_apart(CONFIG());
	struct op *later = post_recv(pair.peer, XFER(.tag = 2));

	post_send(pair.self, XFER(.tag = 1));
	post_send(pair.self, XFER(.tag = 2, .flags = FI_FENCE | FI_MATCH_COMPLETE));
	expect_unexpected(pair.peer, 1);
	expect_pending(later);
	expect_done(post_recv(pair.peer, XFER(.tag = 1)));
	expect_done(later);
}

TEST(fence, finds_a_long_message_in_the_target_s_memory)
{
	struct scene scene = {.pair = pair_with_order(0, 0), .model = malloc(LONG)};
	struct access send, read;

	scene.region = region_open(scene.pair.peer, LONG, REMOTE_ACCESS, KEY);
	send = plan(&scene, OP_SEND, LONG);
	read = plan(&scene, OP_READ, SMALL);
	read.op->xfer.flags = FI_FENCE;
	expect_in_order(&scene, send, read);
	free(scene.model);
}

TEST(fence, holds_up_no_other_transmit_context)
{
	struct node *peer = node_spawn(CONFIG()), *contexts[2];
	struct op *fenced;

	open_contexts(contexts, peer, 0);
	post_send(contexts[0], XFER(.tag = 2, .size = LONG));
	fenced = post_send(contexts[0], XFER(.tag = 3, .flags = FI_FENCE));
	deliver(contexts[1], XFER(.tag = 4));
	expect_pending(fenced);
	post_recv(peer, XFER(.addr = ANY, .tag = 2, .size = LONG));
	expect_done(fenced);
}

TEST(fence, fails_with_its_link_and_can_be_cancelled)
{
	struct pair pair = pair_apart(CONFIG());
	struct op *cancelled, *failed;

	node_stop(pair.peer);
	cancelled = post_send(pair.self, XFER(.flags = FI_FENCE));
	failed = post_send(pair.self, XFER(.flags = FI_FENCE));
	expect_pending(cancelled);
	CHECK_OK(op_cancel(cancelled));
	expect_error(cancelled, FI_ECANCELED);
	expect_pending(failed);
	node_kill(pair.peer);
	CHECK_TRUE(op_wait(failed)->entry.err);
}

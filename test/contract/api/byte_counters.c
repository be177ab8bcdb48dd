/* FI_CNTR_EVENTS_BYTES, on the initiator and on the target. */
#include "contract/api/version.h"
#include "contract/harness/fixture.h"

#define KEY 1

enum {
	SENDS,
	RECEIVES,
	READS,
	WRITES,
	REMOTE_READS,
	REMOTE_WRITES,
	COUNTERS
};

/* A node with a byte counter for each kind of transfer. */
struct counted {
	struct node *node;
	struct fid_cntr *counters[COUNTERS];
};

static struct fid_cntr *open_counter(struct node *node)
{
	struct fi_cntr_attr attr = {.events = (enum fi_cntr_events) TIDE_FI_CNTR_EVENTS_BYTES,
				    .wait_obj = FI_WAIT_UNSPEC};
	struct fid_cntr *counter;

	CHECK_OK(fi_cntr_open(node->domain, &attr, &counter, NULL));
	return counter;
}

static struct counted open_counted(void)
{
	static const uint64_t kinds[COUNTERS] = {FI_SEND,  FI_RECV,	   FI_READ,
						 FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE};
	struct node *node = node_open(CONFIG_2(.bare = true, .caps = DEFAULT_CAPS | FI_RMA_EVENT));
	struct counted counted = {.node = node};
	struct fid_ep *ep;

	CHECK_OK(fi_endpoint(node->domain, node->info, &ep, NULL));
	for (size_t i = 0; i < COUNTERS; i++) {
		counted.counters[i] = open_counter(node);
		CHECK_OK(fi_ep_bind(ep, &counted.counters[i]->fid, kinds[i]));
	}
	node_enable(node, ep);
	node_name(node, &ep->fid);
	return counted;
}

static void with_pair(void (*scenario)(struct counted *self, struct counted *peer))
{
	struct counted sides[] = {open_counted(), open_counted()};

	link_up(sides[0].node, sides[1].node);
	for (size_t i = 0; i < COUNT_OF(sides) * COUNTERS; i++)
		CHECK_OK(fi_cntr_set(sides[i / COUNTERS].counters[i % COUNTERS], 0));
	scenario(&sides[0], &sides[1]);
	for (struct counted *side = sides; side < sides + COUNT_OF(sides); side++) {
		CLOSE(side->node->ep);
		for (size_t i = 0; i < COUNTERS; i++) {
			CHECK_TRUE(!fi_cntr_read(side->counters[i]) &&
				   !fi_cntr_readerr(side->counters[i]));
			CLOSE(side->counters[i]);
		}
	}
}

#define PAIR_TEST(name)                                                                            \
	static void name(struct counted *self, struct counted *peer);                              \
	TEST(byte_counters, name)                                                                  \
	{                                                                                          \
		with_pair(name);                                                                   \
	}                                                                                          \
	static void name(struct counted *self, struct counted *peer)

/* The counter starts from zero again afterwards. */
static void expect_count_at(struct site site, struct fid_cntr *counter, uint64_t bytes,
			    uint64_t errors)
{
	AWAIT_AT(site, fi_cntr_read(counter) >= bytes && fi_cntr_readerr(counter) >= errors,
		 "the count");
	check_equal_at(site, "the bytes", (int64_t) fi_cntr_read(counter), (int64_t) bytes);
	check_equal_at(site, "the errors", (int64_t) fi_cntr_readerr(counter), (int64_t) errors);
	CHECK_OK(fi_cntr_set(counter, 0));
	CHECK_OK(fi_cntr_seterr(counter, 0));
}
#define expect_count(counter, bytes, errors) expect_count_at(HERE, counter, bytes, errors)

TEST(byte_counters, are_offered_only_where_the_library_has_them)
{
	struct fi_cntr_attr attr = {.events = (enum fi_cntr_events) TIDE_FI_CNTR_EVENTS_BYTES};
	struct fid_cntr *counter = NULL;

	CHECK_EQ(fi_cntr_open(node_open(CONFIG())->domain, &attr, &counter, NULL),
		 fi_version() >= FI_VERSION(1, 22) ? 0 : -FI_ENOSYS);
	CLOSE(counter);
}

PAIR_TEST(count_messages_on_both_sides)
{
	static const size_t sizes[] = {0, SMALL, 8 * KIB, LARGE};
	struct op *buffer;

	for (size_t i = 0; i < 2 * COUNT_OF(sizes); i++) {
		struct xfer xfer = {.size = sizes[i / 2], .flags = i % 2 ? FI_REMOTE_CQ_DATA : 0};

		post_send(self->node, xfer);
		expect_done(post_recv(peer->node, XFER(.size = 2 * LARGE)));
		expect_count(self->counters[SENDS], xfer.size, 0);
		expect_count(peer->counters[RECEIVES], xfer.size, 0);
	}
	buffer = post_recv(peer->node, XFER(.size = KIB, .untagged = true, .flags = FI_MULTI_RECV));
	for (unsigned i = 0; i < 2; i++)
		CHECK_OK(fi_inject(self->node->ep, "bytes", 5, 0));
	expect_count(self->counters[SENDS], 10, 0);
	expect_count(peer->counters[RECEIVES], 10, 0);
	CHECK_TRUE(!buffer->done);
}

PAIR_TEST(count_reads_writes_and_atomics_on_both_sides)
{
	uint32_t words[3][4] = {{0}};
	struct op *op = op_new(self->node, OP_WRITE, XFER(0));

	region_open(peer->node, LARGE, REMOTE_ACCESS, KEY);
	for (size_t size = SMALL; size <= LARGE; size *= LARGE / SMALL) {
		expect_done(post_write(self->node, XFER(.size = size, .key = KEY)));
		expect_done(post_read(self->node, XFER(.size = size - 1, .key = KEY)));
		expect_count(self->counters[WRITES], size, 0);
		expect_count(peer->counters[REMOTE_WRITES], size, 0);
		expect_count(self->counters[READS], size - 1, 0);
		expect_count(peer->counters[REMOTE_READS], size - 1, 0);
	}
	CHECK_OK(fi_inject_atomic(self->node->ep, words[0], 3, 0, 0, KEY, FI_UINT32, FI_SUM));
	expect_count(self->counters[WRITES], 3 * sizeof(uint32_t), 0);
	expect_count(peer->counters[REMOTE_WRITES], 3 * sizeof(uint32_t), 0);
	/* Its operands are twice as long as the memory that it works on. */
	CHECK_OK(fi_compare_atomic(self->node->ep, words[0], 4, NULL, words[1], NULL, words[2],
				   NULL, 0, 0, KEY, FI_UINT32, FI_CSWAP, op));
	expect_done(op);
	expect_count(self->counters[READS], sizeof(words[0]), 0);
	expect_count(peer->counters[REMOTE_READS], sizeof(words[0]), 0);
}

PAIR_TEST(of_a_region_count_only_its_own_part_of_a_write)
{
	struct region *region = region_open(peer->node, 3 * LARGE, REMOTE_ACCESS, KEY);
	struct fid_cntr *counter = open_counter(peer->node);

	region_open(peer->node, LARGE, REMOTE_ACCESS, KEY + 1);
	CHECK_OK(fi_mr_bind(region->mr, &counter->fid, FI_REMOTE_WRITE));
	for (size_t size = SMALL; size <= LARGE; size *= LARGE / SMALL) {
		struct op *op = op_new(self->node, OP_WRITE, XFER(.size = 4 * size));
		struct fi_rma_iov ranges[] = {
			{0, size, KEY}, {0, size, KEY + 1}, {size, 2 * size, KEY}};
		struct iovec iov = {op->buffer, op->xfer.size};
		struct fi_msg_rma msg = {&iov, NULL, 1, 0, ranges, COUNT_OF(ranges), op, 0};

		CHECK_OK(fi_writemsg(self->node->ep, &msg, 0));
		expect_done(op);
		expect_count(counter, 3 * size, 0);
		expect_count(self->counters[WRITES], 4 * size, 0);
		expect_count(peer->counters[REMOTE_WRITES], 4 * size, 0);
	}
	region_close(region);
	CLOSE(counter);
}

PAIR_TEST(count_a_failure_as_one_error_and_no_bytes)
{
	post_send(self->node, XFER(.size = LARGE));
	expect_error(post_recv(peer->node, XFER(.size = SMALL)), FI_ETRUNC);
	expect_count(self->counters[SENDS], LARGE, 0);
	expect_count(peer->counters[RECEIVES], 0, 1);
	expect_error(post_write(self->node, XFER(.size = SMALL, .key = KEY)), FI_EACCES);
	expect_count(self->counters[WRITES], 0, 1);
}

PAIR_TEST(P1_P3_P4_count_each_transfer_that_a_removal_ends_as_one_error)
{
	struct op *half = post_recv(self->node, XFER(.size = BULK));
	struct op *send = half_fill(peer->node, half);

	post_recv(self->node, XFER(.size = SMALL, .tag = 1));
	post_send(self->node, XFER(.size = BULK, .tag = 2));
	CHECK_OK(remove_peer(self->node, 0));
	pair_hold((struct pair){self->node, peer->node}, false);
	expect_error(send, FI_ECONNRESET);
	expect_count(self->counters[RECEIVES], 0, 2);
	expect_count(self->counters[SENDS], 0, 1);
	expect_count(peer->counters[SENDS], 0, 1);
}

PAIR_TEST(have_thresholds_in_bytes)
{
	post_recv(peer->node, XFER(.size = SMALL));
	deliver(self->node, XFER(.size = SMALL));
	CHECK_OK(fi_cntr_wait(peer->counters[RECEIVES], SMALL, 0));
	CHECK_EQ(fi_cntr_wait(peer->counters[RECEIVES], SMALL + 1, 1), -FI_ETIMEDOUT);
	expect_count(self->counters[SENDS], SMALL, 0);
	expect_count(peer->counters[RECEIVES], SMALL, 0);
}

/* RMA that the device carries out alone, and the rules that it has to keep. */
#include <stdlib.h>
#include <string.h>

#include "contract/harness/fixture.h"
#include "devices.h"
#include "spy.h"

#define SIZE (128 * KIB)
#define KEY 1
#define ALLOCATED CONFIG(.mr_mode = FI_MR_ALLOCATED)
#define AT(...) XFER(.key = KEY, __VA_ARGS__)

static void clear_counts(void)
{
	spy.counts = (struct spy_counts){0};
}

/* On two devices, with the initiator where the spy is. */
static struct pair pair_across(void)
{
	struct node *peer = spawn_on(1, ALLOCATED), *self;

	setting("FI_TIDE_IFACE", "veth0");
	self = node_open(CONFIG(.mr_mode = FI_MR_ALLOCATED, .host = "192.0.2.1"));
	link_up(self, peer);
	return (struct pair){self, peer};
}

/* The second request for a region brings its grant. */
static struct region *granted_region(struct pair pair, uint64_t access)
{
	struct region *region = region_open(pair.peer, SIZE, access, KEY);

	for (int i = 0; i < 3; i++) {
		clear_counts();
		expect_done(post_read(pair.self, AT(.size = 8)));
	}
	CHECK_EQ(spy.counts.reads, 1);
	return region;
}

static bool is_blank(const struct region *region)
{
	return region->bytes[0] == BLANK && !memcmp(region->bytes, region->bytes + 1, SIZE - 1);
}

static uint64_t resumes(struct pair pair)
{
	return peer_value(pair.self, 0, FI_TIDE_PEER_RESUMES);
}

/* Runs an operation twice, and counts the second time, when its buffer is known. */
static struct op *run_counted(struct op *op)
{
	expect_done(op_post(op));
	op->done = false;
	if (op->kind == OP_READ)
		op_erase(op);
	clear_counts();
	expect_done(op_post(op));
	CHECK_EQ(spy.counts.reads + spy.counts.writes, 1);
	CHECK_EQ(spy.counts.registrations + spy.counts.windows + spy.counts.binds, 0);
	return op;
}

TEST(one_sided, a_read_or_write_is_one_work_request_while_the_target_is_stopped)
{
	static const size_t sizes[] = {8, 4 * KIB, SIZE - 1};
	struct pair pair = pair_apart(ALLOCATED);
	struct region *region = granted_region(pair, REMOTE_ACCESS);
	size_t sends = 0;

	node_stop(pair.peer);
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		struct xfer xfer = AT(.size = sizes[i], .seed = i, .offset = 1);

		check_case("%zu bytes", sizes[i]);
		run_counted(op_new(pair.self, OP_WRITE, xfer));
		sends += spy.counts.sends;
		CHECK_TRUE(region->bytes[0] == BLANK &&
			   payload_matches(region->bytes + 1, sizes[i], i));
		expect_payload(run_counted(op_new(pair.self, OP_READ, xfer)), sizes[i], i);
		sends += spy.counts.sends;
	}
	CHECK(sends <= 1, "%zu sends, where only the last FIN's acknowledgement is due", sends);
	node_continue(pair.peer);
}

TEST(one_sided, L8_a_delivered_write_is_read_back_or_else_served_by_the_target)
{
	static const size_t sizes[] = {8, 4 * KIB, SIZE};
	struct pair pair = {.peer = node_spawn(ALLOCATED)};
	struct region *region;
	struct op *write = NULL;

	pair.self = node_open(CONFIG(.tx_flags = FI_DELIVERY_COMPLETE, .counters = true));
	link_up(pair.self, pair.peer);
	region = granted_region(pair, REMOTE_ACCESS);
	node_stop(pair.peer);
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		struct vector from;

		check_case("%zu bytes", sizes[i]);
		write = op_new(pair.self, OP_WRITE, XFER(.size = sizes[i], .seed = i));
		from = vector_scatter(write);
		clear_counts();
		CHECK_OK(fi_writev(pair.self->ep, from.iov, NULL, PIECES, 0, 0, KEY, write));
		expect_done(write);
		CHECK_TRUE(spy.counts.writes == 1 && spy.counts.reads == 1);
		CHECK_TRUE(payload_matches(region->bytes, sizes[i], i));
		vector_free(&from);
	}
	clear_counts();
	CHECK_OK(fi_inject_write(pair.self->ep, "inject", 6, 0, 0, KEY));
	CHECK_TRUE(spy.counts.writes == 1 && spy.counts.reads == 1);
	node_continue(pair.peer);

	/* More than the ring holds. */
	for (uint64_t seed = 1; seed <= 40; seed++)
		write = post_write(pair.self, AT(.size = 8 * KIB, .seed = seed,
						 .flags = FI_DELIVERY_COMPLETE));
	expect_done(write);
	CHECK_TRUE(spy.counts.reads == 41 && payload_matches(region->bytes, 8 * KIB, 40));

	region_open(pair.peer, SIZE, FI_REMOTE_WRITE, KEY + 1);
	clear_counts();
	for (int i = 0; i < 3; i++)
		expect_done(post_write(pair.self, XFER(.key = KEY + 1, .size = 8)));
	CHECK_EQ(spy.counts.writes, 1);
	expect_done(post_write(pair.self,
			       XFER(.key = KEY + 1, .size = 8, .flags = FI_DELIVERY_COMPLETE)));
	CHECK_TRUE(spy.counts.writes == 1 && !spy.counts.reads && !resumes(pair));
}

TEST(one_sided, a_local_vector_is_one_work_request_too)
{
	static const size_t sizes[] = {SMALL, SIZE};
	struct pair pair = pair_apart(ALLOCATED);
	struct region *region = granted_region(pair, REMOTE_ACCESS);

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		struct op *write = op_new(pair.self, OP_WRITE, XFER(.size = sizes[i], .seed = i));
		struct op *read = op_new(pair.self, OP_READ, XFER(.size = sizes[i]));
		struct vector from = vector_scatter(write), to = vector_scatter(read);

		clear_counts();
		CHECK_OK(fi_writev(pair.self->ep, from.iov, NULL, PIECES, 0, 0, KEY, write));
		CHECK_OK(fi_readv(pair.self->ep, to.iov, NULL, PIECES, 0, 0, KEY, read));
		expect_done(write);
		expect_done(read);
		CHECK_TRUE(spy.counts.writes == 1 && spy.counts.reads == 1);
		vector_gather(&to, read);
		CHECK_TRUE(payload_matches(region->bytes, sizes[i], i) &&
			   op_holds(read, 0, sizes[i], i));
		vector_free(&from);
		vector_free(&to);
	}
}

/* More than the send queue holds, and than the target has receive buffers. */
TEST(one_sided, a_target_that_never_calls_takes_any_number_of_writes)
{
	struct pair pair = pair_apart(ALLOCATED);
	struct region *region = granted_region(pair, REMOTE_ACCESS);
	struct op *last = NULL;

	node_hold(pair.peer, true);
	clear_counts();
	for (uint64_t seed = 1; seed <= 400; seed++)
		last = post_write(pair.self, AT(.size = 8, .seed = seed, .flags = FI_INJECT));
	expect_done(last);
	CHECK_EQ(spy.counts.writes, 400);
	CHECK_TRUE(payload_matches(region->bytes, 8, 400));
}

static void take_wake_ups(struct node *node, void *count)
{
	(void) node;
	*(size_t *) count = atomic_exchange(&spy.counts.wake_ups, 0);
}

TEST(one_sided, most_writes_let_the_target_s_thread_sleep)
{
	struct pair pair = (setting("FI_TIDE_PASSIVE_TARGETS", "yes"), pair_apart(ALLOCATED));
	size_t wake_ups = 0;

	granted_region(pair, REMOTE_ACCESS);
	node_hold(pair.peer, true);
	expect_done(post_fetch_add(pair.self, AT(.size = 8))); /* so the thread has taken over */
	node_call(pair.peer, take_wake_ups, &wake_ups, sizeof(wake_ups));
	for (int i = 0; i < 64; i++)
		expect_done(post_write(pair.self, AT(.size = 8)));
	node_call(pair.peer, take_wake_ups, &wake_ups, sizeof(wake_ups));
	CHECK(wake_ups && wake_ups <= 16, "the target woke %zu times", wake_ups);
}

TEST(one_sided, a_grant_gives_no_more_than_its_region_and_ends_with_it)
{
	struct pair pair = pair_apart(ALLOCATED);
	struct region *region = granted_region(pair, FI_REMOTE_READ), *next;

	expect_error(post_write(pair.self, AT(.size = 8)), FI_EACCES);
	expect_error(post_read(pair.self, AT(.size = 8, .offset = SIZE - 7)), FI_EACCES);
	region_close(region);
	exchange(pair.peer, 0, pair.self, SMALL);
	expect_error(post_read(pair.self, AT(.size = 8)), FI_EACCES);
	CHECK_EQ(resumes(pair), 0);

	/* This time the initiator has not heard of the close, and the key has a new region. */
	region = granted_region(pair, REMOTE_ACCESS);
	node_hold(pair.self, true);
	region_close(region);
	next = region_open(pair.peer, SIZE, REMOTE_ACCESS, KEY);
	clear_counts();
	node_hold(pair.self, false);
	expect_done(post_write(pair.self, AT(.size = SIZE, .seed = 1)));
	CHECK_EQ(spy.counts.writes, 1);
	CHECK_TRUE(is_blank(region) && payload_matches(next->bytes, SIZE, 1));
	expect_path(pair.self, 0);
}

TEST(one_sided, P3_a_removed_peer_s_device_reaches_nothing)
{
	struct pair pair = pair_apart(ALLOCATED);
	struct region *region = granted_region(pair, REMOTE_ACCESS);
	struct op *write;

	pair_hold(pair, true);
	CHECK_OK(remove_peer(pair.peer, 0));
	node_stop(pair.peer);
	clear_counts();
	write = post_write(pair.self, AT(.size = SIZE));
	CHECK_EQ(spy.counts.writes, 1);
	node_hold(pair.self, false);
	AWAIT(write->done || peer_value(pair.self, 0, FI_TIDE_PEER_STATE) != FI_TIDE_LINK_UP);
	CHECK_TRUE(!write->done && is_blank(region));
	node_kill(pair.peer);
	expect_error(write, FI_ECONNRESET);
}

static void reset_first_peer(struct node *node, void *unused)
{
	(void) unused;
	CHECK_OK(fi_tide_peer_reset(node->ep, 0, 0));
}

TEST(one_sided, C4_a_write_from_an_epoch_that_was_reset_never_lands)
{
	struct pair pair = pair_across();
	struct region *region = granted_region(pair, REMOTE_ACCESS);
	struct op *write;

	fabric_cut();
	clear_counts();
	write = post_write(pair.self, AT(.size = SIZE));
	CHECK_EQ(spy.counts.writes, 1);
	node_call(pair.peer, reset_first_peer, NULL, 0);
	fabric_heal();
	expect_error(write, FI_ECONNRESET);
	exchange(pair.self, 0, pair.peer, SMALL);
	CHECK_TRUE(is_blank(region));
}

TEST(one_sided, P4_a_removal_takes_back_the_buffers_of_accesses_under_way)
{
	struct pair pair = pair_across();
	struct op *reads[2];

	payload_fill(granted_region(pair, REMOTE_ACCESS)->bytes, SIZE, 1);
	fabric_cut();
	clear_counts();
	reads[0] = post_read(pair.self, AT(.size = 8));
	reads[1] = post_read(pair.self, AT(.size = SIZE));
	CHECK_EQ(spy.counts.reads, 2);
	CHECK_OK(remove_peer(pair.self, 0));
	expect_cancelled(reads[0]);
	expect_cancelled(reads[1]);
	fabric_heal();
	insert_peer(pair.self, pair.peer);
	exchange(pair.self, 0, pair.peer, SMALL);
	CHECK_TRUE(op_blank(reads[0], 0, 8) && op_blank(reads[1], 0, SIZE));
}

/* The target sees a write and uses the memory again, while the initiator is in doubt. */
static void expect_no_repeat(struct pair pair, struct region *region)
{
	struct op *write;

	spy.loses_ack = true;
	write = post_write(pair.self, AT(.size = 8, .seed = 3));
	SPIN_UNTIL(payload_matches(region->bytes, 8, 3));
	memset(region->bytes, BLANK, SIZE);
	expect_done(write);
	CHECK_TRUE(!spy.loses_ack && is_blank(region));
}

TEST(one_sided, L2_a_failover_keeps_writes_in_order_and_repeats_none)
{
	struct pair pair = pair_apart(ALLOCATED);
	struct region *region = granted_region(pair, REMOTE_ACCESS);
	struct op *receive = post_recv(pair.peer, XFER(.size = SMALL));

	spy.spoils_write = true;
	post_write(pair.self, AT(.size = SIZE, .seed = 1));
	post_write(pair.self, AT(.size = SIZE, .seed = 2));
	post_send(pair.self, XFER(.size = SMALL));
	expect_done(receive);
	CHECK_TRUE(payload_matches(region->bytes, SIZE, 2));
	CHECK_EQ(resumes(pair), 1);

	AWAIT((clear_counts(), expect_done(post_read(pair.self, AT(.size = 8))), spy.counts.reads));
	expect_no_repeat(pair, region);
	CHECK_EQ(resumes(pair), 2);
}

TEST(one_sided, a_connection_that_moves_to_its_socket_repeats_no_write)
{
	struct config server = CM_SERVER;
	struct pair pair;

	server.mr_mode = FI_MR_ALLOCATED;
	pair.peer = node_spawn(server);
	pair = cm_advance(node_open(CM_CLIENT), pair.peer, CM_CONNECTED);
	log_capture(pair.self);
	expect_no_repeat(pair, granted_region(pair, REMOTE_ACCESS));
	CHECK_EQ(log_count(pair.self, "over tcp: up (handed over)"), 1);
}

TEST(one_sided, an_access_overtakes_no_request_and_no_counter_misses_one)
{
	struct pair pair = pair_here(ALLOCATED);
	struct region *region = granted_region(pair, REMOTE_ACCESS);
	struct fid_cntr *counter;
	struct op *add, *write;

	node_hold(pair.peer, true);
	add = post_fetch_add(pair.self, AT(.size = 8, .data = 1));
	write = post_write(pair.self, AT(.size = 8, .seed = 1));
	expect_pending(write);
	node_hold(pair.peer, false);
	expect_done(write);
	expect_done(add);
	CHECK_TRUE(op_blank(add, 0, 8) && payload_matches(region->bytes, 8, 1));

	CHECK_OK(fi_cntr_open(pair.peer->domain, &(struct fi_cntr_attr){0}, &counter, NULL));
	CHECK_OK(fi_mr_bind(region->mr, &counter->fid, FI_REMOTE_WRITE));
	for (int i = 0; i < 3; i++)
		expect_done(post_write(pair.self, AT(.size = 8)));
	CHECK_EQ(fi_cntr_read(counter), 3);
	region_close(region);
	CLOSE(counter);
}

static size_t draw(size_t bound)
{
	static unsigned state = 1;

	return (size_t) rand_r(&state) % bound;
}

/* Each read must find what the writes before it have left, and nothing of those after it. */
TEST(one_sided, a_mix_of_accesses_and_requests_keeps_its_order_through_failed_pairs)
{
	static const size_t sizes[] = {8, 200, 4 * KIB, 24 * KIB, 96 * KIB};
	static uint8_t model[SIZE], expected[40][4 * KIB];
	struct pair pair = pair_apart(ALLOCATED);
	struct region *region = granted_region(pair, REMOTE_ACCESS);
	struct op *ops[COUNT_OF(expected)];

	memset(model, BLANK, SIZE);
	clear_counts();
	for (int round = 0; round < 8; round++) {
		for (size_t i = 0; i < COUNT_OF(ops); i++) {
			struct xfer xfer =
				AT(.offset = draw(512) * 8, .seed = draw(1000), .size = 8);
			enum op_kind kind = !draw(16) ? OP_FETCH_ADD : draw(3) ? OP_WRITE : OP_READ;

			if (kind != OP_FETCH_ADD) /* a write may overtake a longer read */
				xfer.size = sizes[draw(kind == OP_READ ? 3 : COUNT_OF(sizes))];
			if (kind == OP_WRITE && xfer.seed % 2)
				xfer.flags = FI_DELIVERY_COMPLETE;
			if (kind == OP_WRITE)
				payload_fill(model + xfer.offset, xfer.size, xfer.seed);
			else
				memcpy(expected[i], model + xfer.offset, xfer.size);
			ops[i] = op_post(op_new(pair.self, kind, xfer));
		}
		spy.spoils_write = round % 2;
		for (size_t i = 0; i < COUNT_OF(ops); i++) {
			check_case("round %d, operation %zu", round, i);
			expect_done(ops[i]);
			CHECK_TRUE(ops[i]->kind == OP_WRITE ||
				   !memcmp(ops[i]->buffer, expected[i], ops[i]->xfer.size));
		}
		CHECK_TRUE(!memcmp(region->bytes, model, SIZE));
	}
	CHECK_TRUE(spy.counts.writes && resumes(pair));
}

TEST(one_sided, the_peer_hears_of_more_revocations_at_once_than_the_send_queue_holds)
{
	enum {
		REGIONS = 100
	};
	struct pair pair = pair_here(ALLOCATED);

	for (uint64_t key = 1; key <= REGIONS; key++) {
		region_open(pair.peer, 8, REMOTE_ACCESS, key);
		for (int i = 0; i < 3; i++) {
			clear_counts();
			expect_done(post_read(pair.self, XFER(.key = key, .size = 8)));
		}
		CHECK_EQ(spy.counts.reads, 1);
	}
	clear_counts();
	for (struct region *region = pair.peer->regions; region; region = region->next) {
		CLOSE(region->mr); /* with no progress in between */
		region->mr = NULL;
	}
	exchange(pair.peer, 0, pair.self, 8);
	for (uint64_t key = 1; key <= REGIONS; key++)
		expect_error(post_read(pair.self, XFER(.key = key, .size = 8)), FI_EACCES);
	CHECK_EQ(spy.counts.reads, 0);
	CHECK_EQ(resumes(pair), 0);
}

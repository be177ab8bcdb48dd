/* C1 and P7: a lack of memory acts as the bound does, and costs no message and no completion. */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "contract/fault/sweep.h"
#include "contract/harness/fixture.h"

#define MANY 3000 /* more than a CQ starts with */
#define HEADROOM (2 * MIB)

/* `self` has the failing allocator, and its CQ is as small as can be. */
static struct pair pair_to_starve(void)
{
	struct node *self;

	fail_allocation(0);
	self = node_open(CONFIG(.notices = true, .counters = true, .cq_size = 2));
	return pair_link(self, node_spawn(CONFIG(.notices = true)));
}

static void expect_recovered(struct pair pair)
{
	CHECK(allocation_failed(), "no allocation was tried");
	exhaust_memory(false);
	expect_working(pair);
	expect_quiet(pair.self);
	expect_quiet(pair.peer);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_RESUMES), 0);
}

TEST(no_memory, C1_a_flood_waits_and_can_be_drained_meanwhile)
{
	struct pair pair = pair_to_starve();
	struct flood flood = {.size = KIB, .limit = 1000};

	flood_all(pair.peer, &flood);
	expect_unexpected(pair.self, flood.sent);
	limit_memory();
	flood.limit = 100000;
	flood_until_blocked(pair.peer, &flood);
	for (uint64_t number = 0; number < flood.sent; number++)
		flood_expect(pair.self, 0, flood.size, number);
	expect_recovered(pair);
}

static void send_every_kind(struct node *node, struct op **sends, size_t count)
{
	static const size_t sizes[] = {0, SMALL, 15 * KIB, 60 * KIB, LARGE};
	static const uint64_t kinds[] = {FI_MATCH_COMPLETE, 0, FI_DELIVERY_COMPLETE};

	for (size_t i = 0; i < count; i++)
		sends[i] = post_send(node, XFER(.size = sizes[i % 5], .flags = kinds[i % 3],
						.tag = i, .seed = i));
	drive_for(QUIET_MS);
}

static void receive_for(struct node *node, struct op *send)
{
	struct op *receive = post_recv(node, XFER(.size = send->xfer.size, .tag = send->xfer.tag));

	check_case("%zu bytes, flags %#jx", send->xfer.size, (uintmax_t) send->xfer.flags);
	expect_payload(receive, send->xfer.size, send->xfer.seed);
	op_free(receive);
}

TEST(no_memory, C1_messages_of_every_kind_can_be_received_meanwhile)
{
	struct pair pair = pair_to_starve();
	struct op *sends[45];

	limit_memory();
	send_every_kind(pair.peer, sends, COUNT_OF(sends));
	CHECK_TRUE(!sends[0]->done);
	for (size_t i = 0; i < COUNT_OF(sends); i++)
		receive_for(pair.self, sends[i]);
	for (size_t i = 0; i < COUNT_OF(sends); i++)
		expect_done(sends[i]);
	expect_recovered(pair);
}

TEST(no_memory, C1_unexpected_messages_can_be_received_meanwhile_in_any_order)
{
	struct pair pair = pair_to_starve();
	struct op *sends[45];

	send_every_kind(pair.peer, sends, COUNT_OF(sends));
	expect_unexpected(pair.self, COUNT_OF(sends));
	limit_memory();
	for (size_t i = COUNT_OF(sends); i--;) {
		receive_for(pair.self, sends[i]);
		expect_done(sends[i]);
	}
	exhaust_memory(false);
	expect_undisturbed(pair, peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH));
}

TEST(no_memory, C1_messages_that_were_kept_back_come_by_themselves_afterwards)
{
	struct pair pair = pair_to_starve();
	struct op *sends[45];

	exhaust_memory(true);
	send_every_kind(pair.peer, sends, COUNT_OF(sends));
	AWAIT(allocation_failed());
	exhaust_memory(false);
	expect_unexpected(pair.self, COUNT_OF(sends));
	for (size_t i = COUNT_OF(sends); i--;) {
		receive_for(pair.self, sends[i]);
		expect_done(sends[i]);
	}
	expect_recovered(pair);
}

TEST(no_memory, C1_accesses_to_a_starved_target_wait_and_happen_once)
{
	struct pair pair = pair_to_starve();
	struct region *region = region_open(pair.self, 2 * LARGE, REMOTE_ACCESS, 1);
	struct region *counter = region_open(pair.self, 8, REMOTE_ACCESS, 2);
	struct op *reads[40], *writes[40], *adds[40];

	payload_fill(region->bytes + LARGE, LARGE, 1);
	*(uint64_t *) (void *) counter->bytes = 0;
	exhaust_memory(true);
	for (size_t i = 0; i < COUNT_OF(reads); i++) {
		struct xfer xfer = {
			.size = i % 2 ? LARGE : 12 * KIB, .key = region->key, .seed = i};

		xfer.flags = FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE;
		xfer.data = i;
		writes[i] = post_write(pair.peer, xfer);
		reads[i] = post_read(pair.peer,
				     XFER(.size = xfer.size, .key = region->key, .offset = LARGE));
		adds[i] =
			post_fetch_add(pair.peer, XFER(.size = 8, .key = counter->key, .data = 1));
	}
	drive_for(QUIET_MS);
	exhaust_memory(false);
	for (size_t i = 0; i < COUNT_OF(reads); i++) {
		expect_done(writes[i]);
		CHECK_EQ(expect_stray(pair.self, 0)->entry.data, i);
		expect_payload(reads[i], reads[i]->xfer.size, 1);
		expect_done(adds[i]);
	}
	CHECK_TRUE(payload_matches(region->bytes, LARGE, COUNT_OF(writes) - 1));
	CHECK_EQ(*(uint64_t *) (void *) counter->bytes, COUNT_OF(adds));
	expect_recovered(pair);
}

TEST(no_memory, C1_a_starved_initiator_is_refused_or_served)
{
	struct pair pair = pair_to_starve();
	struct region *region = region_open(pair.peer, LARGE, REMOTE_ACCESS, 1);
	struct op *ops[60];

	payload_fill(region->bytes, LARGE, 1);
	exhaust_memory(true);
	for (size_t i = 0; i < COUNT_OF(ops); i++) {
		static const enum op_kind kinds[] = {OP_SEND, OP_WRITE, OP_READ};
		ssize_t result;

		ops[i] = op_new(
			pair.self, kinds[i % 3],
			XFER(.size = i % 2 ? LARGE : 12 * KIB, .seed = 1, .key = region->key));
		result = op_try(ops[i]);
		CHECK(!result || result == -FI_EAGAIN || result == -FI_ENOMEM, "got %zd", result);
		if (result)
			ops[i] = NULL;
		drive();
	}
	drive_for(QUIET_MS);
	exhaust_memory(false);
	for (size_t i = 0; i < COUNT_OF(ops); i++) {
		if (ops[i] && ops[i]->kind == OP_SEND)
			receive_for(pair.peer, ops[i]);
		if (ops[i])
			expect_payload(ops[i], ops[i]->xfer.size, 1);
	}
	CHECK_EQ(peer_value(pair.peer, 0, FI_TIDE_PEER_RX_UNEXPECTED), 0);
	expect_recovered(pair);
}

/* Every other message is long. */
static void fill_multi_recv(bool posted_first)
{
	const size_t count = 40, longer = 128 * KIB;
	struct pair pair = pair_to_starve();
	struct op *buffer = op_new(pair.self, OP_RECV,
				   XFER(.size = count / 2 * (SMALL + longer), .untagged = true,
					.flags = FI_MULTI_RECV));

	if (posted_first) {
		op_post(buffer);
		exhaust_memory(true);
	}
	for (size_t i = 0; i < count; i++)
		post_send(pair.peer,
			  XFER(.size = i % 2 ? longer : SMALL, .untagged = true, .seed = i));
	if (!posted_first) {
		expect_unexpected(pair.self, count);
		exhaust_memory(true);
		op_post(buffer);
	}
	AWAIT(allocation_failed() || buffer->done);
	drive_for(QUIET_MS);
	exhaust_memory(false);
	op_wait(buffer);
	CHECK_EQ(slices_with(buffer, 0), count);
	for (size_t i = 0, offset = 0; i < count; offset += i++ % 2 ? longer : SMALL)
		CHECK_TRUE(op_holds(buffer, offset, i % 2 ? longer : SMALL, i));
	expect_undisturbed(pair, peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH));
}

TEST(no_memory, C1_a_multi_recv_buffer_gets_every_message)
{
	fill_multi_recv(true);
}

TEST(no_memory, C1_so_does_one_that_is_posted_meanwhile)
{
	fill_multi_recv(false);
}

static void post_many(struct node *node, struct op *receives[static MANY])
{
	for (size_t i = 0; i < MANY; i++)
		receives[i] = post_recv(node, XFER(.size = 8, .tag = i));
}

/* Drives progress for a while, and reads no entry. */
static void overfill(struct node *node)
{
	for (uint64_t since_ms = now_ms(); now_ms() - since_ms < QUIET_MS; relax(since_ms))
		fi_cq_read(node->cq, NULL, 0);
}

TEST(no_memory, C1_a_cq_that_cannot_grow_loses_no_completion)
{
	struct pair pair = pair_to_starve();
	struct flood flood = {.size = 8, .limit = MANY};
	struct op *receives[MANY];

	post_many(pair.self, receives);
	node_hold(pair.self, true);
	exhaust_memory(true);
	CHECK_OK(fi_cntr_set(pair.self->rx_counter, 0));
	/* Reading the counter drives progress, and leaves the CQ to fill. */
	SPIN_UNTIL((node_call(pair.peer, flood_step, &flood, sizeof(flood)),
		    fi_cntr_read(pair.self->rx_counter) == MANY || allocation_failed()));
	overfill(pair.self);
	exhaust_memory(false);
	node_hold(pair.self, false);
	flood_all(pair.peer, &flood);
	for (size_t i = 0; i < MANY; i++)
		expect_payload(receives[i], 8, i);
	expect_undisturbed(pair, peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH));
}

struct writes {
	uint64_t key, sent;
};

static void write_with_data(struct node *node, void *argument)
{
	struct writes *writes = argument;

	while (!fi_inject_writedata(node->ep, "x", 1, writes->sent, 0, 0, writes->key))
		writes->sent++;
}

/* No posted operation stands behind these entries, so room cannot have been set aside. */
TEST(no_memory, C1_nor_any_remote_cq_data)
{
	struct pair pair = pair_to_starve();
	struct writes writes = {.key = region_open(pair.self, 1, REMOTE_ACCESS, 1)->key};
	struct fi_cq_tagged_entry entry;

	node_hold(pair.self, true);
	exhaust_memory(true);
	SPIN_UNTIL((node_call(pair.peer, write_with_data, &writes, sizeof(writes)),
		    fi_cq_read(pair.self->cq, NULL, 0), allocation_failed()));
	overfill(pair.self);
	exhaust_memory(false);
	for (uint64_t number = 0; number < writes.sent; number++) {
		ssize_t count = -FI_EAGAIN;

		SPIN_UNTIL((count = fi_cq_read(pair.self->cq, &entry, 1)) != -FI_EAGAIN);
		CHECK_EQ(count, 1);
		CHECK_EQ(entry.data, number);
	}
	node_hold(pair.self, false);
	expect_recovered(pair);
}

/* Leaves many operations of every kind unfinished, the peer stopped, and no memory. */
static void leave_unfinished(struct pair pair, struct op *ops[static MANY + MANY / 4])
{
	post_many(pair.self, ops);
	node_stop(pair.peer);
	for (size_t i = MANY; i < MANY + MANY / 4; i++)
		ops[i] = i % 3 ? post_send(pair.self, XFER(.size = i % 50 ? 8 : 128 * KIB,
							   .flags = FI_MATCH_COMPLETE))
			       : post_read(pair.self, XFER(.size = 8));
	exhaust_memory(true);
}

TEST(no_memory, P7_a_removal_completes_everything)
{
	struct pair pair = pair_to_starve();
	struct op *ops[MANY + MANY / 4];

	leave_unfinished(pair, ops);
	CHECK_OK(remove_peer(pair.self, 0));
	for (size_t i = 0; i < COUNT_OF(ops); i++)
		expect_cancelled(ops[i]);
	exhaust_memory(false);
	node_continue(pair.peer);
	exchange(pair.self, insert_peer(pair.self, pair.peer), pair.peer, LARGE);
}

static void ask_for_two_receivers(struct fi_info *hints)
{
	hints->caps = FI_TAGGED | FI_RECV | FI_DIRECTED_RECV | FI_NAMED_RX_CTX;
	hints->ep_attr->rx_ctx_cnt = 2;
}

/* The first purge cannot get past the stalled message, and the second must not undo it. */
TEST(no_memory, P5_purges_of_two_contexts_both_reach_behind_a_stall)
{
	struct node *peer = node_spawn(CONFIG(.rx_ctx_bits = 1)), *host, *ctxs[2];

	fail_allocation(0);
	host = node_open(CONFIG(.bare = true, .adjust = ask_for_two_receivers));
	CHECK_OK(fi_scalable_ep(host->domain, host->info, &host->ep, NULL));
	CHECK_OK(fi_scalable_ep_bind(host->ep, &host->av->fid, 0));
	for (int i = 0; i < 2; i++) {
		ctxs[i] = node_open(CONFIG(.bare = true, .beside = host));
		CHECK_OK(fi_rx_context(host->ep, i, NULL, &ctxs[i]->ep, NULL));
		CHECK_OK(fi_ep_bind(ctxs[i]->ep, &ctxs[i]->cq->fid, FI_RECV));
		CHECK_OK(fi_enable(ctxs[i]->ep));
		ctxs[i]->rx = ctxs[i]->ep;
	}
	CHECK_OK(fi_enable(host->ep));
	node_name(host, &host->ep->fid);
	insert_peer(host, peer);
	deliver(peer, XFER(.addr = insert_peer(peer, host)));

	exhaust_memory(true);
	for (int i = 2; i--;)
		expect_done(
			post_send(peer, XFER(.addr = fi_rx_addr(0, i, 1), .tag = 1, .size = KIB)));
	AWAIT(allocation_failed());
	drive_for(QUIET_MS);
	for (int i = 0; i < 2; i++)
		CHECK_OK(fi_tide_srx_remove_peer(ctxs[i]->rx, 0, 0, NULL));
	exhaust_memory(false);
	deliver(peer, XFER(.tag = 2));
	for (int i = 0; i < 2; i++)
		expect_no_message(ctxs[i], 1);
}

TEST(no_memory, L4_a_reset_completes_everything)
{
	struct pair pair = pair_to_starve();
	struct op *ops[MANY + MANY / 4];

	leave_unfinished(pair, ops);
	CHECK_OK(reset_peer(pair.self, 0));
	for (size_t i = 0; i < COUNT_OF(ops); i++)
		expect_error(ops[i], FI_ECONNRESET);
	exhaust_memory(false);
	expect_down(pair.self, FI_ECONNRESET);
	node_kill(pair.peer);
}

TEST(no_memory, C1_each_cancellation_completes)
{
	struct pair pair = pair_to_starve();
	struct op *receives[MANY];

	post_many(pair.self, receives);
	exhaust_memory(true);
	for (size_t i = 0; i < MANY; i++)
		CHECK_OK(op_cancel(receives[i]));
	for (size_t i = 0; i < MANY; i++)
		expect_cancelled(receives[i]);
	exhaust_memory(false);
	expect_undisturbed(pair, peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH));
}

/* A thread's own heap has 64 MiB of address space in reserve, which would take long to fill. */
static void share_one_heap(struct node *node, void *unused)
{
	(void) node, (void) unused;
	CHECK_TRUE(mallopt(M_ARENA_MAX, 1));
}

static void limit_step(struct node *node, void *unused)
{
	FILE *statm = fopen("/proc/self/statm", "re");
	struct rlimit limit;
	char pages[32];

	(void) node, (void) unused;
	CHECK_TRUE(statm && fscanf(statm, "%31s", pages) == 1);
	CHECK_OK(fclose(statm));
	CHECK_OK(getrlimit(RLIMIT_AS, &limit));
	limit.rlim_cur = strtoul(pages, NULL, 10) * (size_t) getpagesize() + HEADROOM;
	CHECK_OK(setrlimit(RLIMIT_AS, &limit));
}

static void unlimit_step(struct node *node, void *unused)
{
	struct rlimit limit;

	(void) node, (void) unused;
	CHECK_OK(getrlimit(RLIMIT_AS, &limit));
	limit.rlim_cur = limit.rlim_max;
	CHECK_OK(setrlimit(RLIMIT_AS, &limit));
}

/* The harness's operations would need memory of their own. */
static void drain_step(struct node *node, void *argument)
{
	const struct flood *flood = argument;
	uint8_t buffer[4 * KIB];

	for (uint64_t number = 0; number < flood->sent; number++) {
		struct fi_cq_tagged_entry entry;
		ssize_t count = -FI_EAGAIN;

		CHECK_OK(fi_trecv(node->ep, buffer, sizeof(buffer), NULL, 0, 0, ~0ULL, NULL));
		SPIN_UNTIL((count = fi_cq_read(node->cq, &entry, 1)) != -FI_EAGAIN);
		CHECK_EQ(count, 1);
		CHECK_EQ(entry.tag, number);
		CHECK_TRUE(payload_matches(buffer, flood->size, number));
	}
}

static void flood_under_limit(size_t size)
{
	struct flood flood = {.size = size, .limit = 32 * MIB / size};
	struct node *host;
	struct pair pair;

	if (SANITIZER)
		skip_test("a sanitizer has reserved its address space already");
	host = node_spawn(CONFIG(.bare = true));
	node_call(host, share_one_heap, NULL, 0);
	pair.self = node_open(CONFIG(.notices = true));
	pair = pair_link(pair.self, node_spawn(CONFIG(.notices = true, .beside = host)));
	node_call(pair.peer, limit_step, NULL, 0);
	flood_until_blocked(pair.self, &flood);
	node_call(pair.peer, drain_step, &flood, sizeof(flood));
	node_call(pair.peer, unlimit_step, NULL, 0);
	expect_undisturbed(pair, peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH));
}

TEST(no_memory, C1_a_flood_under_RLIMIT_AS_waits_and_drains)
{
	flood_under_limit(4 * KIB);
}

TEST(no_memory, C1_so_does_one_of_small_messages)
{
	flood_under_limit(200);
}

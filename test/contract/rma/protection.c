/* When a peer may touch a region, and when it may no longer: keys, closes, removals and resets. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "contract/harness/fixture.h"

#define MIDWAY_SIZE (16 * MIB)

enum key {
	OPEN = 1,
	READ_ONLY,
	WRITE_ONLY,
	LOCAL,
	CLOSED,
	UNKNOWN
};

static void expect_denied(struct op *op)
{
	expect_error(op, FI_EACCES);
	CHECK_TRUE(op->kind == OP_WRITE || op_blank(op, 0, op->xfer.size));
	op_free(op);
}

TEST(protection, a_bad_key_range_or_permission_fails_and_touches_nothing)
{
	static const uint64_t access[] = {[OPEN] = REMOTE_ACCESS,
					  [READ_ONLY] = FI_REMOTE_READ,
					  [WRITE_ONLY] = FI_REMOTE_WRITE,
					  [LOCAL] = FI_READ | FI_WRITE,
					  [CLOSED] = REMOTE_ACCESS};
	static const struct xfer bad[] = {
		{.key = UNKNOWN, .size = 8},
		{.key = UNKNOWN, .size = LARGE},
		{.key = CLOSED, .size = 8},
		{.key = LOCAL, .size = 8},
		{.key = OPEN | 1ULL << 32, .size = 8},
		{.key = OPEN, .size = 8, .offset = LARGE},
		{.key = OPEN, .size = 16, .offset = LARGE - 8},
		{.key = OPEN, .size = LARGE, .offset = 1},
		{.key = OPEN, .size = 8, .offset = 1ULL << 32},
		{.key = OPEN, .size = 16, .offset = UINT64_MAX - 7},
	};
	struct pair pair = pair_apart(CONFIG());
	struct region *regions[UNKNOWN];

	for (enum key key = OPEN; key < UNKNOWN; key++)
		regions[key] = region_open(pair.peer, LARGE, access[key], key);
	region_close(regions[CLOSED]);
	for (size_t i = 0; i < COUNT_OF(bad); i++) {
		struct xfer xfer = bad[i];

		check_case("case %zu", i);
		xfer.data = 1;
		expect_denied(post_read(pair.self, xfer));
		if (xfer.size < LARGE)
			expect_denied(post_fetch_add(pair.self, xfer));
		xfer.flags = FI_REMOTE_CQ_DATA;
		expect_denied(post_write(pair.self, xfer));
	}
	check_case("permissions");
	expect_denied(post_write(pair.self, XFER(.key = READ_ONLY, .size = 8)));
	expect_denied(post_read(pair.self, XFER(.key = WRITE_ONLY, .size = 8)));
	expect_denied(post_fetch_add(pair.self, XFER(.key = READ_ONLY, .size = 8, .data = 1)));
	expect_denied(post_fetch_add(pair.self, XFER(.key = WRITE_ONLY, .size = 8, .data = 1)));
	CHECK_OK(fi_inject_write(pair.self->ep, "", 1, 0, 0, READ_ONLY));
	expect_stray(pair.self, FI_EACCES);

	for (enum key key = OPEN; key < UNKNOWN; key++)
		CHECK_TRUE(bytes_are(regions[key]->bytes, LARGE, BLANK));
	expect_done(post_read(pair.self, XFER(.key = READ_ONLY, .size = LARGE)));
	expect_done(post_write(pair.self, XFER(.key = WRITE_ONLY, .size = LARGE)));
	expect_quiet(pair.peer);
}

TEST(protection, one_bad_part_of_a_vector_denies_the_whole)
{
	struct pair pair = pair_apart(CONFIG());
	struct region *region = region_open(pair.peer, LARGE, REMOTE_ACCESS, OPEN);
	struct op *write = op_new(pair.self, OP_WRITE, XFER(.size = LARGE));
	struct iovec iov = {write->buffer, LARGE};
	struct fi_rma_iov remote[] = {{0, LARGE - 1, OPEN}, {0, 1, UNKNOWN}};
	struct fi_msg_rma msg = {&iov, NULL, 1, 0, remote, 1, write, 0};

	CHECK_EQ(fi_writemsg(pair.self->ep, &msg, 0), -FI_EINVAL); /* the lengths differ */
	msg.rma_iov_count = 2;
	CHECK_OK(fi_writemsg(pair.self->ep, &msg, 0));
	expect_denied(write);
	CHECK_TRUE(bytes_are(region->bytes, LARGE, BLANK));
}

static void allow_provider_keys(struct fi_info *hints)
{
	hints->domain_attr->mr_mode = FI_MR_ALLOCATED | FI_MR_PROV_KEY;
}

TEST(protection, S4_a_program_that_allows_provider_keys_gets_random_ones)
{
	struct pair pair = pair_apart(CONFIG(.adjust = allow_provider_keys));
	uint64_t ever_set = 0, ever_clear = 0;
	struct region *region = NULL;

	for (uint64_t requested = OPEN; requested <= 64; requested++) {
		region = region_open(pair.peer, SMALL, REMOTE_ACCESS, requested);
		ever_set |= region->key;
		ever_clear |= ~region->key;
		expect_denied(post_write(pair.self, XFER(.key = requested, .size = 8)));
	}
	CHECK_EQ(ever_set & ever_clear, INT64_MAX);
	expect_done(post_write(pair.self, XFER(.key = region->key, .size = 8)));
}

TEST(protection, S4_a_region_with_an_auth_key_of_its_own_is_refused)
{
	struct pair pair = pair_apart(CONFIG());
	uint8_t bytes[SMALL] = {0}, secret[32] = {1};
	struct fi_mr_attr attr = {.mr_iov = &(struct iovec){bytes, sizeof(bytes)},
				  .iov_count = 1,
				  .access = REMOTE_ACCESS,
				  .requested_key = OPEN,
				  .auth_key_size = sizeof(secret),
				  .auth_key = secret};
	struct fid_mr *mr = NULL;

	CHECK_EQ(fi_mr_regattr(pair.self->domain, &attr, 0, &mr), -FI_EINVAL);
	expect_denied(post_write(pair.peer, XFER(.key = OPEN, .size = 8)));
	attr.auth_key_size = 0;
	CHECK_OK(fi_mr_regattr(pair.self->domain, &attr, 0, &mr));
	CLOSE(mr);
}

/* A part-done transfer, with an atomic on the next word behind it. Both nodes are left held. */
struct midway {
	struct pair pair;
	struct region *region;
	struct op *bulk, *atomic;
};

static struct midway stop_midway(enum op_kind kind, bool initiator_here)
{
	struct pair both = pair_up();
	struct pair pair = initiator_here ? both : (struct pair){both.peer, both.self};
	struct midway at = {pair, region_open(pair.peer, MIDWAY_SIZE + 8, REMOTE_ACCESS, OPEN),
			    NULL, NULL};

	memset(at.region->bytes, 1, MIDWAY_SIZE);
	pair_hold(pair, true);
	at.bulk =
		op_post(op_new(pair.self, kind, XFER(.size = MIDWAY_SIZE, .seed = 2, .key = OPEN)));
	at.atomic = post_fetch_add(pair.self, XFER(.size = 8, .data = 1, .key = OPEN,
						   .offset = MIDWAY_SIZE, .flags = FI_FENCE));
	node_drive(pair.self);
	if (kind == OP_WRITE)
		move_a_part(pair.self, pair.peer);
	else
		move_a_part(pair.peer, pair.self);
	CHECK_TRUE(!at.bulk->done && !at.atomic->done);
	return at;
}

TEST(protection, a_region_closed_midway_is_touched_no_more)
{
	for (enum op_kind kind = OP_WRITE; kind <= OP_READ; kind++) {
		struct midway at = stop_midway(kind, true);

		region_close(at.region);
		memset(at.region->bytes, 0x5a, MIDWAY_SIZE);
		pair_hold(at.pair, false);
		expect_error(at.bulk, FI_EACCES);
		expect_error(at.atomic, FI_EACCES);
		expect_working(at.pair);
		CHECK_TRUE(bytes_are(at.region->bytes, MIDWAY_SIZE, 0x5a));
		nodes_close_all();
	}
}

/* A registration cache, such as Open MPI's, closes a region some time after its memory is freed. */
TEST(protection, a_region_that_has_been_read_can_be_closed_after_its_memory_has_gone)
{
	struct pair pair = pair_apart(CONFIG());
	size_t page = (size_t) sysconf(_SC_PAGESIZE), size = 3 * page;
	struct region *region = region_open(pair.self, size, REMOTE_ACCESS, OPEN);
	uint8_t *gone = region->bytes + page - (uintptr_t) region->bytes % page;

	expect_done(post_read(pair.peer, XFER(.key = OPEN, .size = size)));
	CHECK_OK(mprotect(gone, page, PROT_NONE));
	region_close(region);
	CHECK_OK(mprotect(gone, page, PROT_READ | PROT_WRITE));
	expect_working(pair);
}

enum ending {
	REMOVAL,
	RESET,
	DEATH,
	ENDINGS
};

/* Ends the link as the survivor sees it, and returns once the survivor knows. */
static void end_link(enum ending ending, struct node *survivor, struct node *lost)
{
	if (ending == REMOVAL) {
		CHECK_OK(remove_peer(survivor, 0));
		return;
	}
	ending == RESET ? CHECK_OK(reset_peer(survivor, 0)) : node_kill(lost);
	node_hold(survivor, false);
	expect_down(survivor, FI_ECONNRESET);
}

static void let_the_rest_arrive(enum ending ending, struct node *survivor, struct node *lost)
{
	node_hold(survivor, false);
	if (ending == DEATH) {
		drive_for(QUIET_MS);
		return;
	}
	node_hold(lost, false);
	expect_event(lost, ending == RESET ? FI_TIDE_EVENT_LINK_DOWN : FI_TIDE_EVENT_REMOVED);
	exchange(lost, 0, survivor, SMALL);
}

static void each_ending(void (*scenario)(struct midway at, enum ending ending), bool initiator_here)
{
	for (enum ending ending = 0; ending < ENDINGS; ending++) {
		for (enum op_kind kind = OP_WRITE; kind <= OP_READ; kind++) {
			check_case("%s, ending %d", kind == OP_READ ? "read" : "write", ending);
			scenario(stop_midway(kind, initiator_here), ending);
			nodes_close_all();
		}
	}
}

static void lose_the_target(struct midway at, enum ending ending)
{
	end_link(ending, at.pair.self, at.pair.peer);
	op_erase(at.bulk);
	node_drive(at.pair.self);
	expect_error(at.bulk, ending == REMOVAL ? FI_ECANCELED : FI_ECONNRESET);
	expect_error(at.atomic, at.bulk->result.entry.err);
	let_the_rest_arrive(ending, at.pair.self, at.pair.peer);
	CHECK_TRUE(op_blank(at.bulk, 0, MIDWAY_SIZE) && op_blank(at.atomic, 0, 8));
}

TEST(midway, P4_L4_losing_the_target_ends_each_access_once_and_frees_its_buffer)
{
	each_ending(lose_the_target, true);
}

static void lose_the_initiator(struct midway at, enum ending ending)
{
	end_link(ending, at.pair.peer, at.pair.self);
	if (at.bulk->kind == OP_WRITE)
		memset(at.region->bytes, 1, MIDWAY_SIZE);
	let_the_rest_arrive(ending, at.pair.peer, at.pair.self);
	if (ending != DEATH) {
		expect_error(at.bulk, FI_ECONNRESET);
		op_wait(at.atomic);
	}
	CHECK_TRUE(bytes_are(at.region->bytes, MIDWAY_SIZE, 1));
	/* The atomic had not been sent, so a removal need not drop it. */
	CHECK_TRUE(ending == REMOVAL || bytes_are(at.region->bytes + MIDWAY_SIZE, 8, BLANK));
}

TEST(midway, P5_C4_losing_the_initiator_leaves_the_region_alone)
{
	each_ending(lose_the_initiator, false);
}

TEST(midway, P5_accesses_that_had_arrived_unseen_are_dropped_by_a_removal)
{
	struct pair pair = pair_apart(CONFIG());
	struct region *region = region_open(pair.self, SMALL, REMOTE_ACCESS, OPEN);
	struct xfer xfer = {.size = 8, .data = 1, .key = OPEN};
	struct op *ops[OP_FETCH_ADD + 1];

	node_hold(pair.self, true);
	for (enum op_kind kind = OP_WRITE; kind <= OP_FETCH_ADD; kind++)
		ops[kind] = op_post(op_new(pair.peer, kind, xfer));
	node_drive(pair.peer);
	CHECK_OK(remove_peer(pair.self, 0));
	node_hold(pair.self, false);
	for (enum op_kind kind = OP_WRITE; kind <= OP_FETCH_ADD; kind++)
		expect_error(ops[kind], FI_ECONNRESET);
	CHECK_TRUE(bytes_are(region->bytes, SMALL, BLANK));
	expect_done(post_write(pair.peer, xfer));
}

/* What stays registered between transfers, and that it is never the wrong memory. */
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "contract/harness/fixture.h"
#include "devices.h"
#include "spy.h"

#define SIZE (128 * KIB)

static uint8_t *map_at(void *address, size_t size, int kind)
{
	uint8_t *bytes = mmap(address, size, PROT_READ | PROT_WRITE,
			      kind | MAP_ANONYMOUS | (address ? MAP_FIXED : 0), -1, 0);

	CHECK_TRUE(bytes != MAP_FAILED);
	return bytes;
}

/* Sends one buffer into another, and returns how many registrations that took at both ends. */
static size_t pass(struct pair pair, uint8_t *from, uint8_t *to, void *const descs[2])
{
	static uint64_t seed;
	struct op *send = op_new(pair.self, OP_SEND, XFER(0));
	struct op *receive = op_new(pair.peer, OP_RECV, XFER(0));

	payload_fill(from, SIZE, ++seed);
	spy.counts = (struct spy_counts){0};
	CHECK_OK(fi_trecv(pair.peer->ep, to, SIZE, descs[1], 0, 0, 0, receive));
	CHECK_OK(fi_tsend(pair.self->ep, from, SIZE, descs[0], 0, 0, send));
	expect_done(send);
	expect_done(receive);
	CHECK(payload_matches(to, SIZE, seed), "the receive has stale data");
	CHECK_EQ(spy.counts.reads, 1);
	return spy.counts.registrations;
}

static void *const no_descs[2];

static void unmap_and_map(uint8_t *bytes)
{
	CHECK_OK(munmap(bytes, SIZE));
	map_at(bytes, SIZE, MAP_PRIVATE);
}

static void move_another_there(uint8_t *bytes)
{
	CHECK_TRUE(mremap(map_at(NULL, SIZE, MAP_PRIVATE), SIZE, SIZE,
			  MREMAP_MAYMOVE | MREMAP_FIXED, bytes) == bytes);
}

static void drop_the_second_half(uint8_t *bytes)
{
	CHECK_OK(madvise(bytes + SIZE / 2, SIZE / 2, MADV_DONTNEED));
}

TEST(cache, a_buffer_that_is_mapped_anew_at_its_address_never_moves_stale_data)
{
	static void (*const changes[])(uint8_t *) = {unmap_and_map, move_another_there,
						     drop_the_second_half};
	struct pair pair = pair_here(CONFIG());
	uint8_t *buffers[] = {map_at(NULL, SIZE, MAP_PRIVATE), map_at(NULL, SIZE, MAP_PRIVATE)};
	size_t before;

	CHECK_EQ(pass(pair, buffers[0], buffers[1], no_descs), 2);
	for (size_t i = 0; i < 2 * COUNT_OF(changes); i++) {
		check_case("change %zu of the %s", i / 2, i % 2 ? "receive" : "send");
		CHECK_EQ(pass(pair, buffers[0], buffers[1], no_descs), 0);
		changes[i / 2](buffers[i % 2]);
		CHECK_EQ(pass(pair, buffers[0], buffers[1], no_descs), 1);
	}

	before = pinned_bytes(pair.self);
	CHECK_OK(munmap(buffers[0], SIZE) || munmap(buffers[1], SIZE));
	SPIN_UNTIL(pinned_bytes(pair.self) == before - 2 * SIZE);
}

TEST(cache, a_child_has_the_buffers_of_finished_transfers_even_under_rdmav_fork_safe)
{
	struct pair pair = (setting("RDMAV_FORK_SAFE", "1"), pair_here(CONFIG()));
	uint8_t *from = map_at(NULL, SIZE, MAP_PRIVATE), *to = map_at(NULL, SIZE, MAP_PRIVATE);
	int status;
	pid_t child;

	pass(pair, from, to, no_descs);
	child = fork();
	if (!child) /* this fails on an address that is not mapped */
		_exit(msync(from, SIZE, MS_ASYNC) || msync(to, SIZE, MS_ASYNC));
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(status, 0);
}

static void allow_allocated(struct fi_info *hints)
{
	hints->domain_attr->mr_mode = FI_MR_ALLOCATED;
}

/* No monitor can watch shared memory, so only the application's promise lets it stay. */
TEST(cache, a_region_is_registered_once_until_it_is_closed)
{
	struct pair pair = pair_here(CONFIG(.adjust = allow_allocated));
	uint8_t *from = map_at(NULL, 2 * SIZE, MAP_SHARED),
		*to = map_at(NULL, 2 * SIZE, MAP_SHARED);
	struct fid_mr *sent, *received;
	void *descs[2];
	size_t before;

	CHECK_EQ(pair.self->info->domain_attr->mr_mode, FI_MR_ALLOCATED);
	CHECK_EQ(pass(pair, from, to, no_descs) + pass(pair, from, to, no_descs), 4);
	before = pinned_bytes(pair.self);
	CHECK_OK(fi_mr_reg(pair.self->domain, from, 2 * SIZE, FI_SEND, 0, 0, 0, &sent, NULL));
	CHECK_OK(fi_mr_reg(pair.peer->domain, to, 2 * SIZE, FI_RECV, 0, 0, 0, &received, NULL));
	descs[0] = fi_mr_desc(sent);
	descs[1] = fi_mr_desc(received);
	CHECK_EQ(pass(pair, from, to, descs), 2);
	CHECK_EQ(pass(pair, from + SIZE, to + 1, descs), 0);
	CLOSE(sent);
	CLOSE(received);
	CHECK_EQ(pinned_bytes(pair.self), before);
}

/* A library's own cache may close a region long after its memory has gone. */
TEST(cache, without_its_descriptor_an_open_region_does_not_serve_a_new_buffer_at_its_address)
{
	struct pair pair = pair_here(CONFIG(.adjust = allow_allocated));
	uint8_t *from = map_at(NULL, SIZE, MAP_SHARED), *to = map_at(NULL, SIZE, MAP_SHARED);
	struct fid_mr *sent, *received;
	void *descs[2];

	CHECK_OK(fi_mr_reg(pair.self->domain, from, SIZE, FI_SEND, 0, 0, 0, &sent, NULL));
	CHECK_OK(fi_mr_reg(pair.peer->domain, to, SIZE, FI_RECV, 0, 0, 0, &received, NULL));
	descs[0] = fi_mr_desc(sent);
	descs[1] = fi_mr_desc(received);
	CHECK_EQ(pass(pair, from, to, descs) + pass(pair, from, to, descs), 2);
	map_at(from, SIZE, MAP_SHARED);
	CHECK_EQ(pass(pair, from, to, (void *[]){NULL, descs[1]}), 1);
	map_at(to, SIZE, MAP_SHARED);
	CHECK_EQ(pass(pair, from, to, no_descs), 2);
	CLOSE(sent);
	CLOSE(received);
}

enum call {
	SEND_VECTOR,
	WRITE,
	READ_VECTOR
};

/* Returns how many registrations the call took. `desc` is that of `bytes`. */
static size_t move(struct pair pair, enum call call, uint8_t *bytes, void *desc,
		   struct region *other)
{
	static uint64_t seed;
	struct op *op = op_new(pair.self,
			       call == SEND_VECTOR ? OP_SEND
			       : call == WRITE	   ? OP_WRITE
						   : OP_READ,
			       XFER(0));
	struct iovec here = {bytes, SIZE}, there = {other->bytes, SIZE};

	payload_fill(call == READ_VECTOR ? other->bytes : bytes, SIZE, ++seed);
	spy.counts = (struct spy_counts){0};
	if (call == SEND_VECTOR) {
		struct op *receive = op_new(pair.peer, OP_RECV, XFER(0));

		CHECK_OK(fi_trecvv(pair.peer->ep, &there, (void *[]){fi_mr_desc(other->mr)}, 1, 0,
				   0, 0, receive));
		CHECK_OK(fi_tsendv(pair.self->ep, &here, &desc, 1, 0, 0, op));
		expect_done(receive);
	} else if (call == WRITE) {
		CHECK_OK(fi_write(pair.self->ep, bytes, SIZE, desc, 0, 0, other->key, op));
	} else {
		CHECK_OK(fi_readv(pair.self->ep, &here, &desc, 1, 0, 0, other->key, op));
	}
	expect_done(op);
	expect_done(post_read(pair.self, XFER(.key = other->key, .size = 8))); /* after the write */
	CHECK(payload_matches(bytes, SIZE, seed) && payload_matches(other->bytes, SIZE, seed),
	      "stale data has moved");
	return spy.counts.registrations;
}

TEST(cache, vectors_and_rma_use_a_region_only_with_its_descriptor)
{
	struct pair pair = pair_here(CONFIG(.mr_mode = FI_MR_ALLOCATED));
	struct region *other = region_open(pair.peer, SIZE, REMOTE_ACCESS | FI_RECV, 1);

	for (enum call call = SEND_VECTOR; call <= READ_VECTOR; call++) {
		uint8_t *bytes = map_at(NULL, SIZE, MAP_SHARED);
		struct fid_mr *mr;

		check_case("call %d", call);
		CHECK_OK(fi_mr_reg(pair.self->domain, bytes, SIZE, FI_SEND | FI_READ | FI_WRITE, 0,
				   0, 0, &mr, NULL));
		for (int i = 0; i < 2; i++)
			move(pair, call, bytes, fi_mr_desc(mr), other);
		CHECK_EQ(move(pair, call, bytes, fi_mr_desc(mr), other), 0);
		map_at(bytes, SIZE, MAP_SHARED);
		CHECK_EQ(move(pair, call, bytes, NULL, other), 1);
		CLOSE(mr);
	}
}

TEST(cache, under_a_low_memlock_limit_long_messages_are_still_read_and_nothing_is_said)
{
	struct node *limited = node_spawn(CONFIG(.adjust = without_privilege_to_lock));
	struct pair pair = {node_open(CONFIG()), limited};
	int errors = stderr_capture(limited);
	size_t before;

	limit_locked_memory(limited, 8 * MIB);
	link_up(pair.self, limited);
	before = pinned_bytes(limited);
	spy.counts = (struct spy_counts){0};
	exchange(limited, 0, pair.self, 9 * MIB);
	exchange(pair.self, 0, limited, 9 * MIB);
	CHECK_TRUE(spy.counts.reads >= 9 && spy.counts.sends < 100);
	CHECK_TRUE(pinned_bytes(limited) > before && pinned_bytes(limited) <= before + 4 * MIB);
	expect_no_alert(errors);
}

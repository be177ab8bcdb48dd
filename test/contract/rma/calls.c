/* Reads and writes: their forms, their order, and what the target sees of them. */
#include <string.h>

#include "contract/harness/fixture.h"

#define KEY 0xabcdef0123456789ULL
#define DATA 0x8877665544332211ULL
#define OFFSET 3

enum form {
	PLAIN,
	VECTOR,
	MESSAGE, /* the last that a read has; this and the next two carry CQ data */
	WITH_DATA,
	INJECT_DATA, /* from here on, there is no completion */
	INJECT,
	FORMS
};

static ssize_t access_as(enum form form, struct op *op, const struct iovec *iov)
{
	const size_t size = op->xfer.size, half = size / 2;
	const struct fi_rma_iov remote[] = {{OFFSET, half, KEY}, {OFFSET + half, size - half, KEY}};
	const struct fi_msg_rma msg = {iov, NULL, PIECES, 0, remote, COUNT_OF(remote), op, DATA};
	const bool reads = op->kind == OP_READ;
	struct fid_ep *ep = op->node->ep;

	switch (form) {
	case PLAIN:
		return reads ? fi_read(ep, op->buffer, size, NULL, 0, OFFSET, KEY, op)
			     : fi_write(ep, op->buffer, size, NULL, 0, OFFSET, KEY, op);
	case VECTOR:
		return (reads ? fi_readv : fi_writev)(ep, iov, NULL, PIECES, 0, OFFSET, KEY, op);
	case MESSAGE:
		return reads ? fi_readmsg(ep, &msg, 0) : fi_writemsg(ep, &msg, FI_REMOTE_CQ_DATA);
	case WITH_DATA:
		return fi_writedata(ep, op->buffer, size, NULL, DATA, 0, OFFSET, KEY, op);
	case INJECT_DATA:
		return fi_inject_writedata(ep, op->buffer, size, DATA, 0, OFFSET, KEY);
	default:
		return fi_inject_write(ep, op->buffer, size, 0, OFFSET, KEY);
	}
}

static void write_as(struct pair pair, enum form form, struct region *region, size_t size)
{
	struct op *write = op_new(pair.self, OP_WRITE, XFER(.size = size, .seed = form));
	struct vector vector = vector_scatter(write);

	memset(region->bytes, BLANK, region->size);
	CHECK_OK(access_as(form, write, vector.iov));
	if (form < INJECT_DATA) {
		CHECK_EQ(expect_done(write)->entry.flags, FI_RMA | FI_WRITE);
	} else {
		op_drop_buffer(write);
		exchange(pair.self, 0, pair.peer, 0);
	}
	if (form >= MESSAGE && form <= INJECT_DATA) {
		const struct completion *got = expect_stray(pair.peer, 0);

		CHECK_EQ(got->entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
		CHECK_TRUE(got->entry.data == DATA && got->entry.len == size && got->source == 0);
	}
	CHECK_TRUE(payload_matches(region->bytes + OFFSET, size, form));
	CHECK_TRUE(bytes_are(region->bytes, OFFSET, BLANK));
	CHECK_TRUE(bytes_are(region->bytes + OFFSET + size, region->size - OFFSET - size, BLANK));
	vector_free(&vector);
}

static void read_as(struct pair pair, enum form form, size_t size)
{
	struct op *read = op_new(pair.self, OP_READ, XFER(.size = size));
	struct vector vector = vector_scatter(read);

	CHECK_OK(access_as(form, read, vector.iov));
	CHECK_EQ(expect_done(read)->entry.flags, FI_RMA | FI_READ);
	if (form != PLAIN)
		vector_gather(&vector, read);
	expect_payload(read, size, form);
	vector_free(&vector);
}

static void access_every_form(struct pair pair)
{
	const size_t inject_size = pair.self->info->tx_attr->inject_size;
	const size_t sizes[] = {0, 1, 100, inject_size, 16 * KIB + 1, 64 * KIB + 1, LARGE};
	struct region *region = region_open(pair.peer, OFFSET + LARGE, REMOTE_ACCESS, KEY);

	for (const size_t *size = sizes; size < sizes + COUNT_OF(sizes); size++) {
		for (enum form form = 0; form < (*size > inject_size ? INJECT_DATA : FORMS);
		     form++) {
			check_case("%zu bytes, form %d", *size, form);
			write_as(pair, form, region, *size);
			if (form <= MESSAGE)
				read_as(pair, form, *size);
		}
	}
	expect_quiet(pair.self);
	expect_quiet(pair.peer);
}

TEST(rma, every_form_moves_its_bytes_and_no_others)
{
	access_every_form(pair_apart(CONFIG()));
}

TEST(rma, every_form_works_towards_oneself)
{
	struct node *self = node_open(CONFIG());

	insert_peer(self, self);
	access_every_form((struct pair){self, self});
}

TEST(rma, a_write_is_not_overtaken_by_a_write_a_read_or_a_send)
{
	struct pair pair = pair_here(CONFIG());
	struct region *region = region_open(pair.peer, 4 * LARGE, REMOTE_ACCESS, KEY);
	struct xfer whole = {.size = region->size, .key = KEY, .seed = 1};
	struct xfer tail = {.size = SMALL, .offset = region->size - SMALL, .key = KEY, .seed = 2};
	struct op *receive = post_recv(pair.peer, XFER(0)), *before, *after;

	post_write(pair.self, whole);
	post_send(pair.self, XFER(0));
	AWAIT(receive->done);
	CHECK_TRUE(payload_matches(region->bytes, region->size, 1));

	post_write(pair.self, whole);
	post_write(pair.self, tail);
	before = post_read(pair.self, tail);
	tail.seed = 3;
	post_write(pair.self, tail);
	after = post_read(pair.self, tail);
	expect_payload(before, SMALL, 2);
	expect_payload(after, SMALL, 3);
}

TEST(rma, a_fence_holds_back_its_operation_and_those_after_it)
{
	struct pair pair = pair_apart(CONFIG());
	struct region *region = region_open(pair.peer, BULK, REMOTE_ACCESS, KEY);
	struct xfer tail = {.size = SMALL, .offset = BULK - SMALL, .key = KEY, .flags = FI_FENCE};
	struct op *read, *fenced, *later = post_recv(pair.peer, XFER(.tag = 2));

	payload_fill(region->bytes, BULK, 1);
	read = post_read(pair.self, XFER(.size = BULK, .key = KEY));
	expect_done(post_write(pair.self, tail));
	expect_payload(read, BULK, 1);

	post_send(pair.self, XFER(.tag = 1, .flags = FI_MATCH_COMPLETE));
	fenced = post_send(pair.self, XFER(.tag = 3, .flags = FI_FENCE));
	post_send(pair.self, XFER(.tag = 2));
	expect_pending(later);
	expect_unexpected(pair.peer, 1);
	post_recv(pair.peer, XFER(.tag = 1));
	expect_done(fenced);
	expect_done(later);
}

TEST(rma, counters_on_the_endpoint_and_on_a_region_count_remote_accesses)
{
	struct node *self = node_open(CONFIG(.bare = true, .caps = DEFAULT_CAPS | FI_RMA_EVENT));
	struct node *peer = node_spawn(CONFIG());
	struct region *counted = region_open(self, LARGE, REMOTE_ACCESS, 1);
	struct fid_cntr *counters[3]; /* reads, writes, and writes to the one region */
	struct fid_ep *ep;

	for (size_t i = 0; i < COUNT_OF(counters); i++)
		CHECK_OK(fi_cntr_open(self->domain, &(struct fi_cntr_attr){0}, &counters[i], NULL));
	CHECK_OK(fi_endpoint(self->domain, self->info, &ep, NULL));
	CHECK_OK(fi_ep_bind(ep, &counters[0]->fid, FI_REMOTE_READ));
	CHECK_OK(fi_ep_bind(ep, &counters[1]->fid, FI_REMOTE_WRITE));
	CHECK_OK(fi_mr_bind(counted->mr, &counters[2]->fid, FI_REMOTE_WRITE));
	CHECK_OK(fi_mr_enable(counted->mr));
	region_open(self, LARGE, REMOTE_ACCESS, 2);
	node_enable(self, ep);
	node_name(self, &ep->fid);
	insert_peer(peer, self);

	for (uint64_t key = 1; key <= 3; key++) {
		expect_error(post_write(peer, XFER(.size = LARGE, .key = key)),
			     key < 3 ? 0 : FI_EACCES);
		expect_error(post_write(peer, XFER(.size = SMALL, .key = key)),
			     key < 3 ? 0 : FI_EACCES);
		expect_error(post_read(peer, XFER(.size = LARGE, .key = key)),
			     key < 3 ? 0 : FI_EACCES);
	}
	CHECK_EQ(fi_cntr_read(counters[0]), 2);
	CHECK_EQ(fi_cntr_read(counters[1]), 4);
	CHECK_EQ(fi_cntr_read(counters[2]), 2);

	/* A word takes the target's fast path. A fetch counts as a read, and in the region too. */
	for (enum op_kind kind = OP_WRITE; kind <= OP_FETCH_ADD; kind++)
		expect_done(op_post(op_new(peer, kind, XFER(.size = 8, .key = 1))));
	CHECK_EQ(fi_cntr_read(counters[0]), 4);
	CHECK_EQ(fi_cntr_read(counters[1]), 5);
	CHECK_EQ(fi_cntr_read(counters[2]), 4);
	CHECK_EQ(self->completions, 0);

	CHECK_EQ(fi_close(&counters[2]->fid), -FI_EBUSY);
	region_close(counted);
	CLOSE(self->ep);
	for (size_t i = 0; i < COUNT_OF(counters); i++)
		CLOSE(counters[i]);
}

/* The reader stays away, so that at some size the end of a reply is left waiting for room. */
TEST(rma, memory_may_change_once_a_read_of_it_has_been_counted)
{
	struct node *self = node_open(CONFIG(.bare = true, .caps = DEFAULT_CAPS | FI_RMA_EVENT));
	struct region *region = region_open(self, 4 * MIB, REMOTE_ACCESS, 1);
	struct fid_cntr *reads;
	struct fid_ep *ep;

	CHECK_OK(fi_cntr_open(self->domain, &(struct fi_cntr_attr){0}, &reads, NULL));
	CHECK_OK(fi_endpoint(self->domain, self->info, &ep, NULL));
	CHECK_OK(fi_ep_bind(ep, &reads->fid, FI_REMOTE_READ));
	node_enable(self, ep);
	node_name(self, &ep->fid);

	for (uint64_t count = 1; count <= 8; count++) {
		struct node *reader = node_open(CONFIG()); /* a used socket's buffers have grown */
		size_t size = count * region->size / 8;
		struct op *read;

		exchange(reader, insert_peer(reader, self), self, SMALL);
		payload_fill(region->bytes, size, count);
		node_hold(reader, true);
		read = post_read(reader, XFER(.size = size, .key = 1));
		if (fi_cntr_wait(reads, count, QUIET_MS))
			node_hold(reader, false);
		AWAIT(fi_cntr_read(reads) == count);
		payload_fill(region->bytes, size, 0);
		node_hold(reader, false);
		expect_done(read);
		CHECK(op_holds(read, 0, size, count), "a read of %zu bytes saw the change", size);
		node_close(reader);
	}
	CLOSE(self->ep);
	CLOSE(reads);
}

TEST(rma, each_registration_mode_has_its_keys_and_addresses)
{
	static const int modes[] = {0, FI_MR_VIRT_ADDR, FI_MR_PROV_KEY, 1 /* FI_MR_BASIC */};

	for (size_t i = 0; i < COUNT_OF(modes); i++) {
		struct pair pair = pair_here(CONFIG(.mr_mode = modes[i]));
		struct region *region = region_open(pair.peer, 2 * SMALL, REMOTE_ACCESS, KEY);
		uint64_t base = i % 2 ? (uintptr_t) region->bytes : 0;
		struct fid_mr *second = NULL;

		check_case("mode %#x", modes[i]);
		CHECK_EQ(fi_mr_reg(pair.peer->domain, region->bytes, 1, REMOTE_ACCESS, 0, KEY, 0,
				   &second, NULL),
			 i < 2 ? -FI_ENOKEY : 0);
		CHECK_TRUE(i < 2 ? region->key == KEY : region->key != fi_mr_key(second));
		CLOSE(second);
		expect_done(post_write(pair.self, XFER(.size = SMALL, .seed = 1, .key = region->key,
						       .offset = base + SMALL)));
		CHECK_TRUE(payload_matches(region->bytes + SMALL, SMALL, 1));
		expect_error(post_read(pair.self,
				       XFER(.size = 1, .key = region->key, .offset = base - 1)),
			     FI_EACCES);
	}
}

/* As MPICH registers a dynamic window. */
TEST(rma, a_region_may_cover_the_whole_address_space)
{
	struct pair pair = pair_here(CONFIG());
	uint8_t target[SMALL];
	struct fid_mr *everything;

	CHECK_OK(fi_mr_reg(pair.peer->domain, NULL, SIZE_MAX, REMOTE_ACCESS, 0, KEY, 0, &everything,
			   NULL));
	expect_done(post_write(pair.self, XFER(.size = SMALL, .seed = 1, .key = KEY,
					       .offset = (uintptr_t) target)));
	CHECK_TRUE(payload_matches(target, SMALL, 1));
	CLOSE(everything);
}

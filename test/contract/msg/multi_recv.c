/* FI_MULTI_RECV: how a buffer is cut up, and that it is released exactly once. */
#include "contract/harness/fixture.h"

#define MINIMUM KIB

static struct pair pair_with_minimum(struct config config)
{
	struct pair pair = pair_apart(config);
	size_t minimum = MINIMUM, size = sizeof(minimum);

	CHECK_OK(fi_setopt(&pair.self->rx->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum,
			   size));
	minimum = 0;
	CHECK_OK(fi_getopt(&pair.self->rx->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum,
			   &size));
	CHECK_EQ(minimum, MINIMUM);
	return pair;
}

static struct op *post_buffer(struct node *node, size_t size)
{
	return post_recv(node,
			 XFER(.addr = ANY, .size = size, .untagged = true, .flags = FI_MULTI_RECV));
}

static struct op *send_slice(struct node *node, size_t size)
{
	return post_send(node, XFER(.size = size, .seed = size, .untagged = true));
}

/* Large slices complete late, so each is looked for by its place. */
static void expect_slice(struct op *buffer, size_t offset, size_t size)
{
	size_t found = 0;

	for (size_t i = 0; i < buffer->slice_count; i++) {
		const struct fi_cq_err_entry *entry = &buffer->slices[i].entry;

		found += (entry->flags & FI_RECV) && !entry->err && entry->len == size &&
			 entry->buf == buffer->buffer + offset;
	}
	CHECK(found == 1, "%zu completions have %zu bytes at %zu", found, size, offset);
	CHECK_TRUE(op_holds(buffer, offset, size, size));
}

TEST(multi_recv, messages_are_packed_until_less_than_the_minimum_is_left)
{
	static const size_t sizes[] = {SMALL, LARGE, 0, 8 * KIB, 2 * SMALL};
	const size_t room = LARGE + 8 * KIB + SMALL + MINIMUM;

	for (unsigned way = 0; way < 4; way++) {
		struct pair pair = pair_with_minimum(CONFIG(.srx = way & 1));
		struct op *buffer = way & 2 ? post_buffer(pair.self, room) : NULL;
		size_t offset = 0;

		for (size_t i = 0; i < COUNT_OF(sizes); i++)
			send_slice(pair.peer, sizes[i]);
		deliver(pair.peer, XFER(.untagged = true, .size = 8, .seed = 8));
		if (!buffer)
			buffer = post_buffer(pair.self, room);
		expect_done(buffer);
		CHECK_EQ(slices_with(buffer, 0), COUNT_OF(sizes));
		for (size_t i = 0; i < COUNT_OF(sizes); offset += sizes[i++])
			expect_slice(buffer, offset, sizes[i]);
		expect_payload(post_recv(pair.self, XFER(.untagged = true, .size = 8)), 8, 8);
	}
}

TEST(multi_recv, a_message_beyond_the_room_left_is_truncated_and_releases_the_buffer)
{
	struct pair pair = pair_with_minimum(CONFIG());
	struct op *buffer = post_buffer(pair.self, 4 * KIB);

	send_slice(pair.peer, KIB);
	expect_done(send_slice(pair.peer, LARGE));
	op_wait(buffer);
	expect_slice(buffer, 0, KIB);
	CHECK_EQ(buffer->slices[1].entry.err, FI_ETRUNC);
	CHECK_EQ(buffer->slices[1].entry.olen, LARGE - 3 * KIB);
	CHECK_TRUE(op_holds(buffer, KIB, 3 * KIB, LARGE));
}

TEST(multi_recv, may_be_the_default_and_its_release_is_never_suppressed)
{
	struct node *self = node_open(CONFIG(.selective = true, .rx_flags = FI_MULTI_RECV));
	struct op *buffer = op_new(self, OP_RECV, XFER(.size = 2 * LARGE, .flags = FI_MULTI_RECV));

	insert_peer(self, self);
	CHECK_OK(fi_recv(self->ep, buffer->buffer, buffer->xfer.size, NULL, ANY, buffer));
	send_slice(self, LARGE);
	send_slice(self, LARGE);
	expect_done(buffer);
	CHECK_EQ(buffer->slice_count, 1);
	CHECK_TRUE(op_holds(buffer, 0, LARGE, LARGE) && op_holds(buffer, LARGE, LARGE, LARGE));
}

TEST(multi_recv, cancelling_an_unused_or_part_used_buffer_releases_it_once)
{
	struct pair pair = pair_with_minimum(CONFIG());

	for (size_t used = 0; used < 3; used++) {
		struct op *buffer = post_buffer(pair.self, LARGE);

		for (size_t i = 0; i < used; i++)
			send_slice(pair.peer, SMALL);
		AWAIT(buffer->slice_count == used);
		CHECK_OK(op_cancel(buffer));
		CHECK_OK(op_cancel(buffer));
		expect_cancelled(buffer);
		CHECK_EQ(buffer->slice_count, used + 1);
	}
}

TEST(multi_recv, cancelling_a_half_written_buffer_releases_it_after_the_last_write)
{
	struct pair pair = pair_with_minimum(CONFIG());
	struct op *buffer = post_buffer(pair.self, BULK + LARGE),
		  *send = half_fill(pair.peer, buffer);

	CHECK_OK(op_cancel(buffer));
	send_slice(pair.peer, SMALL);
	pair_hold(pair, false);
	op_wait(buffer);
	CHECK_TRUE(!slices_with(buffer, 0) || op_holds(buffer, 0, BULK, 1));
	op_erase(buffer);
	op_wait(send);
	expect_payload(post_recv(pair.self, XFER(.untagged = true, .size = SMALL)), SMALL, SMALL);
	CHECK_TRUE(op_blank(buffer, 0, BULK + LARGE));
}

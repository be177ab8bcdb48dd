/* Every form of send against every form of receive, and the sizes that messages may have. */
#include <sys/mman.h>
#include <unistd.h>

#include "contract/harness/fixture.h"

#define TAG 0xfedcba9876543210ULL
#define DATA 0x8877665544332211ULL

enum form {
	PLAIN,
	VECTOR,
	MESSAGE, /* the last that a receive has; this and the next three carry CQ data */
	WITH_DATA,
	MESSAGE_INJECT, /* from here on, the buffer is free at once */
	INJECT_DATA,	/* from here on, there is no completion */
	INJECT,
	FORMS
};

static ssize_t send_as(enum form form, struct op *op, const struct iovec *iov)
{
	const struct fi_msg plain = {iov, NULL, PIECES, 0, op, DATA};
	const struct fi_msg_tagged tagged = {iov, NULL, PIECES, 0, TAG, 0, op, DATA};
	const uint64_t flags = FI_REMOTE_CQ_DATA | (form == MESSAGE_INJECT ? FI_INJECT : FI_MORE);
	struct fid_ep *ep = op->node->ep;
	const bool untagged = op->xfer.untagged;
	const size_t size = op->xfer.size;

	switch (form) {
	case PLAIN:
		return untagged ? fi_send(ep, op->buffer, size, NULL, 0, op)
				: fi_tsend(ep, op->buffer, size, NULL, 0, TAG, op);
	case VECTOR:
		return untagged ? fi_sendv(ep, iov, NULL, PIECES, 0, op)
				: fi_tsendv(ep, iov, NULL, PIECES, 0, TAG, op);
	case WITH_DATA:
		return untagged ? fi_senddata(ep, op->buffer, size, NULL, DATA, 0, op)
				: fi_tsenddata(ep, op->buffer, size, NULL, DATA, 0, TAG, op);
	case INJECT_DATA:
		return untagged ? fi_injectdata(ep, op->buffer, size, DATA, 0)
				: fi_tinjectdata(ep, op->buffer, size, DATA, 0, TAG);
	case INJECT:
		return untagged ? fi_inject(ep, op->buffer, size, 0)
				: fi_tinject(ep, op->buffer, size, 0, TAG);
	default:
		return untagged ? fi_sendmsg(ep, &plain, flags) : fi_tsendmsg(ep, &tagged, flags);
	}
}

static ssize_t receive_as(enum form form, struct op *op, const struct iovec *iov)
{
	const struct fi_msg plain = {iov, NULL, PIECES, 0, op, 0};
	const struct fi_msg_tagged tagged = {iov, NULL, PIECES, 0, TAG ^ 0xff, 0xff, op, 0};
	struct fid_ep *rx = op->node->rx;
	const bool untagged = op->xfer.untagged;

	if (form == PLAIN)
		return untagged ? fi_recv(rx, op->buffer, op->xfer.size, NULL, 0, op)
				: fi_trecv(rx, op->buffer, op->xfer.size, NULL, 0, TAG ^ 1, 1, op);
	if (form == VECTOR)
		return untagged ? fi_recvv(rx, iov, NULL, PIECES, 0, op)
				: fi_trecvv(rx, iov, NULL, PIECES, 0, TAG ^ 2, 2, op);
	return untagged ? fi_recvmsg(rx, &plain, 0) : fi_trecvmsg(rx, &tagged, 0);
}

static void expect_entries(struct op *send, enum form form, struct op *receive)
{
	const uint64_t kind = send->xfer.untagged ? FI_MSG : FI_TAGGED;
	const bool has_data = form >= MESSAGE && form <= INJECT_DATA;
	const struct completion *got = expect_payload(receive, send->xfer.size, send->xfer.seed);

	CHECK_EQ(got->entry.flags, kind | FI_RECV | (has_data ? FI_REMOTE_CQ_DATA : 0));
	CHECK_EQ(got->source, 0);
	CHECK_TRUE(!has_data || got->entry.data == DATA);
	CHECK_TRUE(send->xfer.untagged || got->entry.tag == TAG);
	if (form < INJECT_DATA)
		CHECK_EQ(expect_done(send)->entry.flags, kind | FI_SEND);
}

static void pass(struct pair pair, struct xfer xfer, enum form send_form, enum form receive_form,
		 bool expected)
{
	struct op *send = op_new(pair.self, OP_SEND, xfer);
	struct op *receive =
		op_new(pair.peer, OP_RECV, XFER(.size = xfer.size + 9, .untagged = xfer.untagged));
	struct vector from = vector_scatter(send), to = vector_scatter(receive);

	check_case("%zu bytes %s, forms %d and %d, %s", xfer.size,
		   xfer.untagged ? "untagged" : "tagged", send_form, receive_form,
		   expected ? "expected" : "unexpected");
	if (expected)
		CHECK_OK(receive_as(receive_form, receive, to.iov));
	CHECK_OK(send_as(send_form, send, from.iov));
	if (send_form >= MESSAGE_INJECT) {
		vector_free(&from);
		op_drop_buffer(send);
	}
	if (!expected) {
		expect_unexpected(pair.peer, 1);
		CHECK_OK(receive_as(receive_form, receive, to.iov));
	}
	op_wait(receive);
	if (receive_form != PLAIN)
		vector_gather(&to, receive);
	expect_entries(send, send_form, receive);
	vector_free(&from);
	vector_free(&to);
	op_free(send);
	op_free(receive);
}

static void pass_every_form(struct pair pair)
{
	const size_t inject_size = pair.self->info->tx_attr->inject_size;
	const size_t sizes[] = {0, 1, 100, inject_size, 200 * KIB};
	uint64_t seed = 0;

	for (const size_t *size = sizes; size < sizes + COUNT_OF(sizes); size++)
		for (enum form form = 0; form < (*size > inject_size ? MESSAGE_INJECT : FORMS);
		     form++)
			for (unsigned way = 0; way < 4 * (MESSAGE + 1); way++)
				pass(pair, XFER(.size = *size, .seed = ++seed, .untagged = way & 1),
				     form, way / 4, way & 2);
	expect_quiet(pair.self);
}

TEST(calls, every_form_of_send_meets_every_form_of_receive)
{
	pass_every_form(pair_here(CONFIG()));
}

TEST(calls, every_form_works_through_a_shared_receive_context)
{
	pass_every_form(pair_here(CONFIG(.srx = true)));
}

TEST(calls, every_form_works_towards_oneself)
{
	struct node *self = node_open(CONFIG());

	insert_peer(self, self);
	pass_every_form((struct pair){self, self});
}

/* Once into a posted receive, and once by way of the unexpected queue. */
static void pass_size(struct pair pair, size_t size)
{
	const struct xfer room = {.size = size + 8};
	struct op *ops[4];

	check_case("%zu bytes", size);
	ops[0] = post_recv(pair.self, room);
	ops[1] = post_send(pair.peer, XFER(.size = size, .seed = size));
	ops[2] =
		post_send(pair.peer, XFER(.size = size, .seed = ~size, .flags = FI_REMOTE_CQ_DATA));
	expect_payload(ops[0], size, size);
	expect_unexpected(pair.self, 1);
	ops[3] = post_recv(pair.self, room);
	expect_payload(ops[3], size, ~size);
	for (size_t i = 0; i < COUNT_OF(ops); i++) {
		expect_done(ops[i]);
		op_free(ops[i]);
	}
}

TEST(sizes, each_small_one_and_those_around_each_power_of_two)
{
	static const size_t margins[] = {1, 24, 64};
	struct pair pair = pair_apart(CONFIG());

	for (size_t size = 0; size < 200; size++)
		pass_size(pair, size);
	for (size_t size = 256; size <= 2 * MIB; size *= 2) {
		pass_size(pair, size);
		for (size_t i = 0; i < COUNT_OF(margins); i++) {
			pass_size(pair, size - margins[i]);
			pass_size(pair, size + margins[i]);
		}
	}
}

TEST(sizes, mixed_ones_keep_their_order_in_both_directions)
{
	struct pair pair = pair_apart(CONFIG());
	struct stream out = {pair.self, pair.peer, .random = 1},
		      in = {pair.peer, pair.self, .random = 2};

	for (size_t goal = 1; goal <= scaled_count(1000); goal++)
		AWAIT(in.checked + out.checked >= goal ||
		      (stream_step(&out), stream_step(&in), false));
	stream_finish(&out);
	stream_finish(&in);
}

#define WINDOW (4 * MIB)
#define HUGE_SIZE (4096 * MIB + WINDOW)

/* Only the first and the last window are memory of their own; those between are all one. */
static uint8_t *map_huge(void)
{
	uint8_t *base = mmap(NULL, HUGE_SIZE, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int middle = memfd_create("window", MFD_CLOEXEC);

	CHECK_TRUE(base != MAP_FAILED && middle >= 0 && !ftruncate(middle, WINDOW));
	for (size_t offset = WINDOW; offset < HUGE_SIZE - WINDOW; offset += WINDOW)
		CHECK_TRUE(mmap(base + offset, WINDOW, PROT_READ | PROT_WRITE,
				MAP_SHARED | MAP_FIXED | MAP_POPULATE, middle, 0) != MAP_FAILED);
	close(middle);
	return base;
}

TEST(sizes, beyond_four_gibibytes)
{
	static const size_t windows[] = {0, WINDOW, HUGE_SIZE - WINDOW};
	struct op *send, *receive;
	uint8_t *from, *to;
	struct pair pair;

	if (THREAD_SANITIZER || scaled_time(1) > 1)
		skip_test("4 GiB is too much for ThreadSanitizer or a slow machine");
	pair = pair_here(CONFIG());
	send = op_new(pair.self, OP_SEND, XFER(0));
	receive = op_new(pair.peer, OP_RECV, XFER(0));
	from = map_huge();
	to = map_huge();
	for (size_t i = 0; i < COUNT_OF(windows); i++)
		payload_fill(from + windows[i], WINDOW, i);

	CHECK_OK(fi_trecv(pair.peer->ep, to, HUGE_SIZE, NULL, 0, 0, 0, receive));
	CHECK_OK(fi_tsend(pair.self->ep, from, HUGE_SIZE, NULL, 0, 0, send));
	while (!receive->done) /* without naps, which would slow each turn; the watchdog bounds it
				*/
		drive();
	CHECK_EQ(expect_done(receive)->entry.len, HUGE_SIZE);
	expect_done(send);
	for (size_t i = 0; i < COUNT_OF(windows); i++)
		CHECK_TRUE(payload_matches(to + windows[i], WINDOW, i));

	CHECK_OK(fi_tsend(pair.self->ep, from, HUGE_SIZE, NULL, 0, 0,
			  op_new(pair.self, OP_SEND, XFER(0))));
	CHECK_EQ(expect_error(post_recv(pair.peer, XFER(.size = SMALL)), FI_ETRUNC)->entry.olen,
		 HUGE_SIZE - SMALL);
}

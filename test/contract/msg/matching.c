/* Which receive gets which message: order, masks, peeks, truncation and cancellation. */
#include "contract/harness/fixture.h"

#define DATA 0x1234
#define ROUNDS 4000
#define QUEUE_MAX 200

static const size_t both_sizes[] = {SMALL, LARGE};

TEST(matching, tagged_and_untagged_messages_never_meet)
{
	struct pair pair = pair_apart(CONFIG());
	struct op *any_tag = post_recv(pair.self, XFER(.ignore = UINT64_MAX, .size = SMALL));

	deliver(pair.peer, XFER(.untagged = true, .size = SMALL, .seed = 1));
	deliver(pair.peer, XFER(.tag = UINT64_MAX, .size = SMALL, .seed = 2));
	deliver(pair.peer, XFER(.size = SMALL, .seed = 3));
	expect_payload(any_tag, SMALL, 2);
	expect_payload(post_recv(pair.self, XFER(.untagged = true, .size = SMALL)), SMALL, 1);
	expect_pending(post_recv(pair.self, XFER(.untagged = true, .size = SMALL)));
}

/* A linear scan's queue. A message's `addr` is its sender. */
struct queue {
	struct entry {
		struct xfer xfer;
		struct op *receive;
	} entries[QUEUE_MAX];
	size_t count;
};

static bool selects(const struct xfer *receive, const struct xfer *message)
{
	return !((receive->tag ^ message->tag) & ~receive->ignore) &&
	       (receive->addr == ANY || receive->addr == message->addr);
}

/* Checks the newcomer against the oldest entry that it matches, or else queues it. */
static void meet(struct entry newcomer, struct queue *own, struct queue *opposite)
{
	for (struct entry *old = opposite->entries; old < opposite->entries + opposite->count;
	     old++) {
		const struct entry *posted = newcomer.receive ? &newcomer : old;
		const struct xfer *message = newcomer.receive ? &old->xfer : &newcomer.xfer;

		if (!selects(&posted->xfer, message))
			continue;
		CHECK_EQ(expect_payload(posted->receive, 8, message->seed)->source, message->addr);
		op_free(posted->receive);
		for (opposite->count--; old < opposite->entries + opposite->count; old++)
			old[0] = old[1];
		return;
	}
	own->entries[own->count++] = newcomer;
}

TEST(matching, random_masks_and_sources_agree_with_a_linear_scan)
{
	struct node *self = node_open(CONFIG()),
		    *senders[] = {node_open(CONFIG()), node_open(CONFIG())};
	static struct queue posted, unexpected;
	uint64_t random = 1;

	link_up(self, senders[0]);
	link_up(self, senders[1]);
	for (uint64_t round = 0; round < scaled_count(ROUNDS); round++) {
		struct xfer xfer = {
			.size = 8, .seed = round, .tag = random_below(&random, 64) << 29};
		bool receives = random_below(&random, 10) < (round / 300 % 2 ? 2 : 8);

		check_case("round %ju", (uintmax_t) round);
		if (posted.count < QUEUE_MAX && (receives || unexpected.count == QUEUE_MAX)) {
			xfer.addr = random_below(&random, 3) - 1; /* FI_ADDR_UNSPEC is -1 */
			xfer.ignore = random_below(&random, 2) * random_below(&random, 8) << 30;
			meet((struct entry){xfer, post_recv(self, xfer)}, &posted, &unexpected);
		} else {
			fi_addr_t sender = random_below(&random, 2);

			deliver(senders[sender], xfer);
			xfer.addr = sender;
			meet((struct entry){xfer, NULL}, &unexpected, &posted);
		}
	}
	for (size_t i = 0; i < posted.count; i++)
		CHECK_TRUE(!posted.entries[i].receive->done);
}

static struct op *send_unexpected(struct pair pair, size_t size, uint64_t flags)
{
	uint64_t unexpected = peer_value(pair.self, 0, FI_TIDE_PEER_RX_UNEXPECTED);
	struct op *send =
		post_send(pair.peer, XFER(.tag = 0x17, .size = size, .seed = size, .data = DATA,
					  .flags = FI_REMOTE_CQ_DATA | flags));

	expect_unexpected(pair.self, unexpected + 1);
	return send;
}

static void expect_described(const struct completion *got, size_t size)
{
	CHECK_EQ(got->entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
	CHECK_EQ(got->entry.len, size);
	CHECK_TRUE(got->entry.tag == 0x17 && got->entry.data == DATA);
}

static struct op *peek(struct pair pair, size_t size, uint64_t flags)
{
	struct op *op = post_recv(pair.self, XFER(.tag = 0x10, .ignore = 0xf, .size = size,
						  .flags = FI_PEEK | flags));

	expect_described(expect_done(op), size);
	CHECK_TRUE(op->result.source == 0 && op_blank(op, 0, size));
	return op;
}

TEST(peek, describes_the_oldest_message_and_leaves_it)
{
	struct pair pair = pair_apart(CONFIG());

	expect_no_message(pair.self, 0x17);
	for (size_t i = 0; i < COUNT_OF(both_sizes); i++)
		send_unexpected(pair, both_sizes[i], 0);
	expect_no_message(pair.self, 0x10);
	for (size_t i = 0; i < COUNT_OF(both_sizes); i++) {
		peek(pair, both_sizes[i], 0);
		peek(pair, both_sizes[i], 0);
		expect_payload(post_recv(pair.self, XFER(.tag = 0x17, .size = LARGE)),
			       both_sizes[i], both_sizes[i]);
	}
}

TEST(peek, a_claim_reserves_its_message)
{
	struct pair pair = pair_apart(CONFIG());
	struct op *claims[COUNT_OF(both_sizes)], *later;

	for (size_t i = 0; i < COUNT_OF(both_sizes); i++) {
		send_unexpected(pair, both_sizes[i], 0);
		claims[i] = peek(pair, both_sizes[i], FI_CLAIM);
	}
	expect_no_message(pair.self, 0x17);
	later = post_recv(pair.self, XFER(.tag = 0x17, .size = LARGE));
	for (size_t i = COUNT_OF(both_sizes); i--;) {
		claims[i]->xfer.flags = FI_CLAIM;
		expect_described(expect_payload(op_post(claims[i]), both_sizes[i], both_sizes[i]),
				 both_sizes[i]);
		CHECK_EQ(op_try(claims[i]), -FI_EINVAL);
	}
	expect_pending(later);
}

TEST(peek, a_discard_drops_the_message_and_completes_its_send)
{
	struct pair pair = pair_apart(CONFIG());

	for (size_t i = 0; i < 2 * COUNT_OF(both_sizes); i++) {
		size_t size = both_sizes[i / 2];
		struct op *send = send_unexpected(pair, size, FI_MATCH_COMPLETE);
		struct op *op = peek(pair, size, i % 2 ? FI_CLAIM : FI_DISCARD);

		if (i % 2) {
			op->xfer.flags = FI_CLAIM | FI_DISCARD;
			expect_done(op_post(op));
		}
		expect_done(send);
		CHECK_TRUE(op_blank(op, 0, size));
		expect_no_message(pair.self, 0x17);
	}
}

TEST(truncation, fills_the_buffer_reports_the_rest_and_spares_the_sender)
{
	static const size_t cases[][2] = {
		{1, 0},		{SMALL, SMALL - 1}, {8 * KIB, 100},    {LARGE, 0},
		{LARGE, SMALL}, {LARGE, LARGE / 2}, {LARGE, LARGE - 1}};
	struct pair pair = pair_apart(CONFIG());

	for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
		size_t size = cases[i / 2][0], room = cases[i / 2][1];
		struct op *receive =
				  op_new(pair.self, OP_RECV, XFER(.tag = 0x17, .size = room + 8)),
			  *send;

		check_case("%zu bytes into %zu, %s", size, room, i % 2 ? "expected" : "unexpected");
		receive->xfer.size = room;
		if (i % 2)
			op_post(receive);
		send = post_send(pair.peer, XFER(.tag = 0x17, .size = size, .seed = i, .data = DATA,
						 .flags = FI_REMOTE_CQ_DATA));
		if (!(i % 2)) {
			expect_unexpected(pair.self, 1);
			op_post(receive);
		}
		expect_described(expect_error(receive, FI_ETRUNC), room);
		CHECK_EQ(receive->result.entry.olen, size - room);
		CHECK_TRUE(op_holds(receive, 0, room, i) && op_blank(receive, room, 8));
		expect_done(send);
	}
	expect_working(pair);
}

TEST(cancel, takes_one_posted_receive_out_of_the_order)
{
	for (unsigned way = 0; way < 4; way++) {
		struct pair pair = pair_here(CONFIG(.srx = way & 1));
		struct xfer xfer = {.size = SMALL, .untagged = way & 2};
		struct op *posted[3];

		for (size_t i = 0; i < COUNT_OF(posted); i++)
			posted[i] = post_recv(pair.self, xfer);
		CHECK_OK(op_cancel(posted[1]));
		expect_cancelled(posted[1]);
		CHECK_EQ(posted[1]->result.entry.flags, FI_RECV | (way & 2 ? FI_MSG : FI_TAGGED));
		for (xfer.seed = 0; xfer.seed < COUNT_OF(posted); xfer.seed += 2) {
			post_send(pair.peer, xfer);
			expect_payload(posted[xfer.seed], SMALL, xfer.seed);
		}
		for (size_t i = 0; i < COUNT_OF(posted); i++)
			CHECK_OK(op_cancel(posted[i]));
		expect_quiet(pair.self);
	}
}

TEST(cancel, a_half_filled_receive_ends_once_and_is_then_left_alone)
{
	struct pair pair = pair_apart(CONFIG());
	struct op *receive = post_recv(pair.self, XFER(.size = BULK)),
		  *send = half_fill(pair.peer, receive);

	CHECK_OK(op_cancel(receive));
	pair_hold(pair, false);
	if (op_wait(receive)->entry.err != FI_ECANCELED)
		expect_payload(receive, BULK, 1);
	op_erase(receive);
	op_wait(send);
	expect_working(pair);
	CHECK_TRUE(op_blank(receive, 0, BULK));
}

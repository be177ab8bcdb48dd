/*
 * The same seeded traffic goes through the fast path and through the general path, and every
 * completion and every buffer must come out the same. An operation with two iovecs is posted by the
 * general path, and so are the arrivals at an endpoint that has a receive counter.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "contract/fault/sweep.h"
#include "contract/harness/fixture.h"

#define SEEDS 4
#define ROUNDS 8
#define BURST 100
#define MESSAGES ((long) ROUNDS * BURST)
#define TAGS 4
#define EAGER_SIZE_MAX 4000

enum path {
	PATH_FAST,
	PATH_GENERAL
};

struct run {
	enum path path;
	struct pair pair;
	fi_addr_t source; /* the sender's index at the receiver */
	uint64_t random;
	uint64_t first_order;
	size_t count;
	struct op *ops[3 * MESSAGES];
};

/* The run's counts are copied out of the plugin's, which are atomic. */
struct tally {
	long sends, posts, arrivals, singles;
};

static struct tally take_tally(void)
{
	struct path_counts *counts = path_counts();

	return (struct tally){atomic_exchange(&counts->general_sends, 0),
			      atomic_exchange(&counts->general_posts, 0),
			      atomic_exchange(&counts->general_arrivals, 0),
			      atomic_exchange(&counts->single_fast_arrivals, 0)};
}

static ssize_t try_post(const struct run *run, struct op *op)
{
	const struct xfer *xfer = &op->xfer;
	struct iovec iov[] = {{op->buffer, xfer->size}, {op->buffer + xfer->size, 0}};
	size_t count = run->path == PATH_FAST ? 1 : 2;
	struct fi_msg msg = {iov, NULL, count, xfer->addr, op, xfer->data};
	struct fi_msg_tagged tagged = {iov,	  NULL,		count, xfer->addr,
				       xfer->tag, xfer->ignore, op,    xfer->data};
	uint64_t flags = xfer->flags | FI_COMPLETION;

	if (op->kind == OP_SEND)
		return xfer->untagged ? fi_sendmsg(op->node->ep, &msg, flags)
				      : fi_tsendmsg(op->node->ep, &tagged, flags);
	return xfer->untagged ? fi_recvmsg(op->node->rx, &msg, flags)
			      : fi_trecvmsg(op->node->rx, &tagged, flags);
}

static void post(struct run *run, enum op_kind kind, struct xfer xfer)
{
	struct op *op = op_new(kind == OP_SEND ? run->pair.peer : run->pair.self, kind, xfer);

	run->ops[run->count++] = op;
	CHECK_OK(try_post(run, op));
}

static bool one_in(struct run *run, size_t cases)
{
	return !random_below(&run->random, cases);
}

/* Most messages are of the last one's kind, so that batches form. */
static struct xfer next_message(struct run *run, struct xfer last)
{
	struct xfer xfer = {.untagged = last.untagged, .flags = last.flags};

	if (one_in(run, 10)) {
		xfer.untagged = one_in(run, 3);
		xfer.flags = one_in(run, 2) ? FI_REMOTE_CQ_DATA : 0;
	}
	xfer.size = random_below(&run->random, one_in(run, 10) ? EAGER_SIZE_MAX : 250);
	xfer.tag = xfer.untagged ? 0 : random_below(&run->random, TAGS);
	xfer.seed = random_next(&run->random);
	xfer.data = ~xfer.seed;
	return xfer;
}

/* Now and then the receive is too short, or has a wildcard. */
static struct xfer receive_for(struct run *run, const struct xfer *message)
{
	struct xfer xfer = {.untagged = message->untagged, .tag = message->tag};

	xfer.addr = one_in(run, 3) ? ANY : run->source;
	xfer.size = message->size + random_below(&run->random, 3);
	if (one_in(run, 20))
		xfer.size /= 2;
	if (!xfer.untagged && one_in(run, 8))
		xfer.ignore = 1;
	return xfer;
}

static uint64_t received(const struct run *run, enum fi_tide_peer_key key)
{
	return peer_value(run->pair.self, run->source, key);
}

/* Whatever has not matched ends here, so that the next round starts with empty queues. */
static void end_round(struct run *run, size_t first)
{
	for (int untagged = 0; untagged < 2; untagged++) {
		uint64_t left;

		do {
			left = received(run, FI_TIDE_PEER_RX_UNEXPECTED);
			post(run, OP_RECV,
			     XFER(.addr = ANY, .size = EAGER_SIZE_MAX, .untagged = untagged,
				  .ignore = untagged ? 0 : ~0ULL));
		} while (received(run, FI_TIDE_PEER_RX_UNEXPECTED) < left);
	}
	drive();
	for (size_t i = first; i < run->count; i++) {
		if (run->ops[i]->kind == OP_RECV && !run->ops[i]->done)
			CHECK_OK(op_cancel(run->ops[i]));
		op_wait(run->ops[i]);
	}
}

/* Nothing is posted while messages are under way, so timing cannot change what matches. */
static void play_round(struct run *run, bool with_gaps)
{
	uint64_t arrived = received(run, FI_TIDE_PEER_RX_MESSAGES) + BURST;
	struct xfer messages[BURST], last = {0};
	size_t first = run->count;

	for (size_t i = 0; i < BURST; i++) {
		last = messages[i] = next_message(run, last);
		if (!with_gaps || !one_in(run, 15))
			post(run, OP_RECV, receive_for(run, &messages[i]));
	}
	for (size_t i = 0; i < BURST; i++)
		post(run, OP_SEND, messages[i]);
	AWAIT(received(run, FI_TIDE_PEER_RX_MESSAGES) == arrived);
	end_round(run, first);
}

/* Receives are posted by the fast path only under FI_THREAD_DOMAIN. */
static struct tally play(struct run *run, enum path path, uint64_t seed)
{
	struct node *self =
		node_open(CONFIG(.threading = FI_THREAD_DOMAIN, .counters = path == PATH_GENERAL));
	struct node *peer = node_open(CONFIG());
	union name nobody = closed_address();

	/* The sender is not index 0, which a source that was left unset would pass for. */
	insert_name(self, &nobody);
	*run = (struct run){path, {self, peer}, link_up(self, peer), .random = seed};
	run->first_order = self->completions;
	take_tally();
	for (unsigned round = 0; round < ROUNDS; round++)
		play_round(run, round % 2);
	return take_tally();
}

static void compare_completions(const struct op *fast, const struct op *general)
{
	const struct fi_cq_err_entry *ours = &fast->result.entry, *theirs = &general->result.entry;

	CHECK_EQ(ours->err, theirs->err);
	CHECK_EQ(ours->flags, theirs->flags);
	CHECK_EQ(ours->len, theirs->len);
	CHECK_EQ(ours->olen, theirs->olen);
	CHECK_EQ(ours->tag, theirs->tag);
	if (ours->flags & FI_REMOTE_CQ_DATA)
		CHECK_EQ(ours->data, theirs->data);
	if (ours->len)
		CHECK_EQ(ours->buf == fast->buffer, theirs->buf == general->buffer);
	CHECK_EQ(fast->result.source, general->result.source);
}

static void compare_runs(const struct run *fast, const struct run *general, uint64_t seed)
{
	CHECK_EQ(fast->count, general->count);
	for (size_t i = 0; i < fast->count; i++) {
		const struct op *ours = fast->ops[i], *theirs = general->ops[i];

		check_case("seed %d, operation %zu", (int) seed, i);
		compare_completions(ours, theirs);
		CHECK_TRUE(!memcmp(ours->buffer, theirs->buffer, ours->xfer.size));
		if (ours->kind == OP_RECV)
			CHECK_EQ(ours->result.order - fast->first_order,
				 theirs->result.order - general->first_order);
	}
	CHECK_EQ(received(fast, FI_TIDE_PEER_RX_BYTES), received(general, FI_TIDE_PEER_RX_BYTES));
	CHECK_EQ(peer_value(fast->pair.peer, 0, FI_TIDE_PEER_TX_BYTES),
		 peer_value(general->pair.peer, 0, FI_TIDE_PEER_TX_BYTES));
}

static void check_paths(struct tally fast, struct tally general, long posts)
{
	long batched = MESSAGES - fast.arrivals - fast.singles;

	printf("by the fast path: %ld sends, %ld posts, %ld single and %ld batched arrivals\n",
	       MESSAGES - fast.sends, posts - fast.posts, fast.singles, batched);
	CHECK_EQ(general.sends, MESSAGES);
	CHECK_EQ(general.posts, posts);
	CHECK_EQ(general.arrivals, MESSAGES);
	CHECK_TRUE(fast.sends < MESSAGES / 2);
	CHECK_TRUE(fast.posts < posts / 2);
	CHECK_TRUE(fast.arrivals < MESSAGES / 2);
	CHECK_TRUE(fast.singles > 0);
	CHECK_EQ(batched > 0, expected_path() == FI_TIDE_PATH_SHM);
}

TEST(fastpath, gives_what_the_general_path_gives)
{
	static struct run fast, general;

	take_tally();
	for (uint64_t seed = 1; seed <= SEEDS; seed++) {
		struct tally of_fast = play(&fast, PATH_FAST, seed);
		struct tally of_general = play(&general, PATH_GENERAL, seed);

		compare_runs(&fast, &general, seed);
		check_paths(of_fast, of_general, (long) fast.count - MESSAGES);
		nodes_close_all();
	}
}

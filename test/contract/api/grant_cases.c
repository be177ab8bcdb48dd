/* The cases for those rows of grants.c that no other suite exercises. */
#include "compat/ofi.h"
#include "contract/harness/fixture.h"

#define KEY 1
#define LONG_MS ((int) scaled_time(DEADLINE_MS))

/* Moves a payload from `self` to the peer or back, with the calls of that primary capability. */
static void transfer(struct pair pair, uint64_t caps, struct xfer xfer)
{
	struct region *region;

	xfer.untagged = caps & FI_MSG;
	xfer.key = KEY;
	xfer.seed = xfer.size;
	if (caps & (FI_MSG | FI_TAGGED)) {
		struct op *receive = post_recv(
			pair.peer, XFER(.addr = ANY, .size = xfer.size, .untagged = xfer.untagged));

		expect_done(post_send(pair.self, xfer));
		expect_payload(receive, xfer.size, xfer.seed);
		return;
	}
	region = region_open(pair.peer, xfer.size, REMOTE_ACCESS, KEY);
	if (caps & FI_READ) {
		payload_fill(region->bytes, xfer.size, xfer.seed);
		expect_payload(caps & FI_RMA ? post_read(pair.self, xfer)
					     : post_fetch_add(pair.self, xfer),
			       xfer.size, xfer.seed);
	} else {
		struct op *op = op_new(pair.self, OP_WRITE, xfer);
		struct fi_ioc operand = {op->buffer, xfer.size};
		struct fi_rma_ioc remote = {0, xfer.size, KEY};
		struct fi_msg_atomic msg = {&operand,	     NULL, 1, 0, &remote, 1, FI_UINT8,
					    FI_ATOMIC_WRITE, op,   0};

		CHECK_OK(caps & FI_RMA ? op_try(op)
				       : fi_atomicmsg(pair.self->ep, &msg, xfer.flags));
		expect_done(op);
		AWAIT(payload_matches(region->bytes, xfer.size, xfer.seed));
	}
	region_close(region);
}

TEST(granted, each_primary_capability_works_with_one_modifier_on_each_side)
{
	static const uint64_t sides[][3] = {
		{FI_MSG, FI_SEND, FI_RECV},
		{FI_TAGGED, FI_SEND, FI_RECV},
		{FI_RMA, FI_READ, FI_REMOTE_READ},
		{FI_RMA, FI_WRITE, FI_REMOTE_WRITE},
		{FI_ATOMIC, FI_WRITE, FI_REMOTE_WRITE},
		{FI_ATOMIC, FI_READ | FI_WRITE, FI_REMOTE_READ | FI_REMOTE_WRITE},
	};

	for (size_t i = 0; i < COUNT_OF(sides); i++) {
		uint64_t caps = sides[i][0] | sides[i][1];
		struct pair pair = {node_open(CONFIG(.caps = caps)),
				    node_open(CONFIG(.caps = sides[i][0] | sides[i][2]))};

		check_case("%#jx", (uintmax_t) caps);
		insert_peer(pair.self, pair.peer);
		transfer(pair, caps, XFER(.size = SMALL));
	}
}

TEST(granted, peers_are_reached_on_this_host_and_by_the_network)
{
	for (unsigned remote = 0; remote < 2; remote++) {
		setting("FI_TIDE_TRANSPORTS", remote ? "tcp" : "shm");
		expect_working(pair_apart(
			CONFIG(.caps = FI_TAGGED | (remote ? FI_REMOTE_COMM : FI_LOCAL_COMM))));
	}
}

/* The link is not up yet, so the send is queued when its buffer changes. */
TEST(granted, a_default_of_FI_INJECT_frees_the_buffer_at_once)
{
	struct node *self = node_open(CONFIG(.tx_flags = FI_INJECT)), *peer = node_spawn(CONFIG());
	struct op *send = op_new(self, OP_SEND, XFER(.size = SMALL, .seed = 1));

	node_stop(peer);
	CHECK_OK(fi_tsend(self->ep, send->buffer, SMALL, NULL, insert_peer(self, peer), 0, send));
	op_drop_buffer(send);
	node_continue(peer);
	expect_payload(post_recv(peer, XFER(.addr = ANY, .size = SMALL)), SMALL, 1);
	expect_done(send);
}

/* The first send is long and unmatched, so it is unfinished for as long as the test likes. */
TEST(granted, a_default_of_FI_FENCE_holds_each_operation_back)
{
	struct pair pair = pair_apart(CONFIG(.tx_flags = FI_FENCE));
	struct op *receive = post_recv(pair.peer, XFER(.tag = 2));
	struct op *fenced = op_new(pair.self, OP_SEND, XFER(0));

	post_send(pair.self, XFER(.tag = 1, .size = BULK));
	CHECK_OK(fi_tsend(pair.self->ep, NULL, 0, NULL, 0, 2, fenced));
	expect_unexpected(pair.peer, 1);
	expect_pending(receive);
	expect_done(post_recv(pair.peer, XFER(.tag = 1, .size = BULK)));
	expect_done(receive);
	expect_done(fenced);
}

/* Posts a receive with the default flags, and has the peer's message for it delivered. */
static struct op *receive_by_default(struct pair pair, size_t size, bool untagged)
{
	struct op *op = op_new(pair.self, OP_RECV, XFER(.size = size));

	CHECK_OK(untagged ? fi_recv(pair.self->ep, op->buffer, size, NULL, 0, op)
			  : fi_trecv(pair.self->ep, op->buffer, size, NULL, 0, 0, 0, op));
	deliver(pair.peer, XFER(.size = size, .seed = 1, .untagged = untagged));
	return op;
}

TEST(granted, a_default_of_FI_COMPLETION_reports_selective_receives)
{
	for (unsigned way = 0; way < 4; way++) {
		struct pair pair = pair_here(
			CONFIG(.selective = true, .rx_flags = way & 1 ? FI_COMPLETION : 0));
		struct op *receive = receive_by_default(pair, SMALL, way & 2);

		expect_working(pair);
		CHECK_TRUE(op_holds(receive, 0, SMALL, 1));
		CHECK_EQ(receive->done, way & 1);
	}
}

TEST(granted, a_receive_at_each_default_level_completes_with_its_data_in_place)
{
	static const uint64_t levels[] = {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
					  FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE};

	for (size_t i = 0; i < COUNT_OF(levels); i++) {
		struct pair pair = pair_here(CONFIG(.rx_flags = levels[i]));

		expect_payload(receive_by_default(pair, SMALL, true), SMALL, 1);
		expect_payload(receive_by_default(pair, LARGE, false), LARGE, 1);
	}
}

/* A limit that is too large to try is lowered first. The suite `sizes` has the longest transfers.
 */
TEST(granted, a_transfer_may_be_as_long_as_its_size_option)
{
	static const uint64_t caps[] = {FI_MSG, FI_TAGGED, FI_RMA, FI_ATOMIC};
	struct pair pair = {node_open(CONFIG(.bare = true)), node_open(CONFIG())};
	size_t limits[2 * COUNT_OF(caps)];
	struct fid_ep *ep;

	CHECK_OK(fi_endpoint(pair.self->domain, pair.self->info, &ep, NULL));
	for (size_t i = 0; i < COUNT_OF(limits); i++) {
		int name = TIDE_FI_OPT_MAX_MSG_SIZE + (int) i;
		size_t size = sizeof(limits[i]), lower = LARGE + i;

		CHECK_OK(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, name, &limits[i], &size));
		if (limits[i] <= lower)
			continue;
		CHECK_OK(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, name, &lower, size));
		CHECK_OK(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, name, &limits[i], &size));
		CHECK_EQ(limits[i], lower);
	}
	node_enable(pair.self, ep);
	insert_peer(pair.self, pair.peer);
	for (size_t i = 0; i < COUNT_OF(limits); i++) {
		check_case("limit %zu, of %zu bytes", i, limits[i]);
		CHECK_TRUE(limits[i] >= SMALL);
		transfer(pair, caps[i % COUNT_OF(caps)],
			 XFER(.size = limits[i], .flags = i < COUNT_OF(caps) ? 0 : FI_INJECT));
	}
}

static void send_later(struct node *node, void *unused)
{
	(void) unused;
	drive_for(QUIET_MS);
	post_send(node, XFER(.size = SMALL));
}

/* The peer's first message wakes the EQ with its link's notice, and the next two the others. */
static void expect_woken(struct pair pair, unsigned turn)
{
	struct op *receive = post_recv(pair.self, XFER(.addr = ANY, .size = SMALL));
	struct fi_cq_tagged_entry entry;
	struct fi_tide_notice notice;
	uint64_t start = now_ms();
	uint32_t type;

	node_start(pair.peer, send_later, NULL, 0);
	if (turn == 0) {
		CHECK_EQ(fi_eq_sread(pair.self->eq, &type, &notice, sizeof(notice), LONG_MS, 0),
			 sizeof(notice));
		CHECK_EQ(type, FI_TIDE_EVENT_LINK_UP);
	} else if (turn == 1) {
		CHECK_OK(fi_cntr_wait(pair.self->rx_counter, 2, LONG_MS));
	}
	CHECK_EQ(fi_cq_sread(pair.self->cq, &entry, 1, NULL, LONG_MS), 1);
	CHECK_TRUE(entry.op_context == receive);
	CHECK(now_ms() - start < (uint64_t) LONG_MS, "the wait was not woken");
	node_finish(pair.peer, NULL, 0);
}

TEST(granted, each_wait_object_wakes_each_kind_of_wait)
{
	static const enum fi_wait_obj waits[] = {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD};

	for (size_t i = 0; i < COUNT_OF(waits); i++) {
		struct pair pair = {
			node_open(CONFIG(.wait = waits[i], .counters = true, .notices = true)),
			node_spawn(CONFIG())};

		insert_peer(pair.self, pair.peer);
		insert_peer(pair.peer, pair.self);
		node_hold(pair.self, true);
		for (unsigned turn = 0; turn < 3; turn++) {
			check_case("wait object %d, turn %u", waits[i], turn);
			expect_woken(pair, turn);
		}
	}
}

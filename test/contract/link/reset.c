/* L4: what a reset ends and what it spares, and peers that come back. */
#include "contract/link/traffic.h"

#define UNFINISHED 8

/* One of everything that can be unfinished. The peer is left stopped. */
static void leave_unfinished(struct pair pair, struct op *ops[UNFINISHED])
{
	uint64_t key = region_open(pair.peer, LARGE, REMOTE_ACCESS, 1)->key;
	struct node *self = pair.self;

	ops[0] = post_send(self, XFER(.tag = 1, .size = SMALL, .flags = FI_MATCH_COMPLETE));
	ops[1] = stall_bulk_from(pair.peer, self, 2);
	ops[2] = post_recv(self, XFER(.tag = 3, .size = SMALL));
	ops[3] = post_recv(self, XFER(.untagged = true, .size = SMALL));
	ops[4] = post_send(self, XFER(.tag = 4, .size = LARGE));
	ops[5] = post_write(self, XFER(.size = LARGE, .key = key));
	ops[6] = post_read(self, XFER(.size = LARGE, .key = key));
	ops[7] = post_fetch_add(self, XFER(.size = 8, .key = key));
}

static void expect_all_reset(struct op *ops[UNFINISHED])
{
	for (size_t i = 0; i < UNFINISHED; i++) {
		expect_error(ops[i], FI_ECONNRESET);
		op_drop_buffer(ops[i]);
	}
}

TEST(reset, L4_a_death_ends_everything_unfinished_but_wildcards)
{
	struct pair pair = pair_up();
	struct node *other = node_spawn(CONFIG());
	struct xfer any = {.addr = FI_ADDR_UNSPEC, .tag = 9, .size = SMALL, .seed = 9};
	struct op *wildcard = post_recv(pair.self, any), *ops[UNFINISHED];

	leave_unfinished(pair, ops);
	node_kill(pair.peer);
	expect_all_reset(ops);
	expect_pending(wildcard);

	any.addr = insert_peer(other, pair.self);
	post_send(other, any);
	expect_payload(wildcard, SMALL, 9);
}

TEST(reset, L4_whole_messages_are_matched_first_and_stay_receivable)
{
	struct pair pair = pair_up();
	struct op *posted = post_recv(pair.self, XFER(.tag = 1, .size = SMALL));
	struct op *unmatched = post_recv(pair.self, XFER(.tag = 3, .size = SMALL));

	/* Held, so that the messages and the hang-up are found together. */
	node_hold(pair.self, true);
	for (uint64_t tag = 1; tag <= 2; tag++) {
		expect_done(post_send(pair.peer, XFER(.tag = tag, .size = SMALL, .seed = tag)));
		node_drive(pair.peer);
	}
	node_kill(pair.peer);
	node_hold(pair.self, false);

	expect_payload(posted, SMALL, 1);
	expect_error(unmatched, FI_ECONNRESET);
	CHECK_EQ(expect_payload(post_recv(pair.self, XFER(.tag = 2, .size = SMALL)), SMALL, 2)
			 ->source,
		 0);
}

TEST(reset, L4_a_later_receive_waits_for_the_return_and_no_half_message_matches)
{
	struct pair pair = pair_up();
	struct xfer xfer = {.tag = 1, .size = LARGE, .seed = 1};
	struct op *receive;

	post_send(pair.peer, xfer);
	AWAIT(peer_value(pair.self, 0, FI_TIDE_PEER_RX_UNEXPECTED) == 1);
	node_kill(pair.peer);
	expect_down(pair.self, FI_ECONNRESET);
	receive = post_recv(pair.self, xfer);
	expect_pending(receive);

	node_restart(pair.peer);
	xfer.addr = insert_peer(pair.peer, pair.self);
	xfer.seed = 2;
	post_send(pair.peer, xfer);
	expect_payload(receive, LARGE, 2);
}

TEST(reset, L4_a_shared_context_waits_for_the_last_link)
{
	struct node *first = node_open(CONFIG(.srx = true, .notices = true));
	struct node *second = node_open(CONFIG(.srx = true, .notices = true, .beside = first));
	struct node *peer = node_spawn(CONFIG(.notices = true));
	fi_addr_t to_second;
	struct op *receive;

	pair_link(first, peer);
	to_second = insert_peer(peer, second);
	exchange(peer, to_second, second, SMALL);
	expect_up(second);
	receive = post_recv(first, XFER(.tag = 1, .size = SMALL));

	CHECK_OK(reset_peer(first, 0));
	expect_down(first, FI_ECONNRESET);
	expect_pending(receive);
	post_send(peer, XFER(.addr = to_second, .tag = 1, .size = SMALL, .seed = 1));
	expect_payload(receive, SMALL, 1);

	receive = post_recv(first, XFER(.tag = 2, .size = SMALL));
	node_kill(peer);
	expect_error(receive, FI_ECONNRESET);
}

TEST(reset, peer_reset_ends_the_epoch_on_both_sides)
{
	struct pair pair = pair_up();
	struct op *theirs = post_recv(pair.peer, XFER(.tag = 7, .size = SMALL)), *ops[UNFINISHED];

	leave_unfinished(pair, ops);
	CHECK_OK(reset_peer(pair.self, 0));
	expect_all_reset(ops);
	expect_down(pair.self, FI_ECONNRESET);

	node_continue(pair.peer);
	expect_error(theirs, FI_ECONNRESET);
	expect_down(pair.peer, FI_ECONNRESET);
	expect_working(pair);
}

TEST(reset, peer_reset_leaves_other_links_alone)
{
	struct pair pair = pair_up();
	struct node *other = node_spawn(CONFIG());
	fi_addr_t addr = link_up(pair.self, other);
	struct stream stream = {pair.self, other, .addr = addr};

	for (unsigned round = 0; round < 5; round++) {
		stream_run(&stream, 10);
		CHECK_OK(reset_peer(pair.self, 0));
		expect_down(pair.peer, FI_ECONNRESET);
		expect_up(pair.peer);
		AWAIT(state_of(pair.self, 0) == FI_TIDE_LINK_UP);
	}
	stream_finish(&stream);
}

TEST(reset, peer_reset_checks_its_arguments)
{
	struct pair pair = pair_up();
	uint64_t epoch = peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH);

	CHECK_EQ(reset_peer(pair.self, 1), -FI_EINVAL);
	CHECK_EQ(reset_peer(pair.self, FI_ADDR_UNSPEC), -FI_EINVAL);
	CHECK_EQ(fi_tide_peer_reset(pair.self->ep, 0, 1), -FI_EBADFLAGS);
	expect_undisturbed(pair, epoch);
}

static void restart_server(bool reinsert)
{
	struct pair pair = pair_up();

	for (unsigned life = 0; life < 3; life++) {
		struct op *ops[UNFINISHED];

		leave_unfinished(pair, ops);
		node_restart(pair.peer);
		expect_all_reset(ops);
		if (reinsert) {
			CHECK_OK(remove_peer(pair.self, 0));
			CHECK_EQ(insert_peer(pair.self, pair.peer), 0);
		}
		insert_peer(pair.peer, pair.self);
		exchange(pair.self, 0, pair.peer, SMALL);
		expect_credits(pair, KIB);
		expect_working(pair);
		CHECK_EQ(peer_value(pair.peer, 0, FI_TIDE_PEER_RX_UNEXPECTED), 0);
	}
}

TEST(restart, a_server_is_reached_with_no_change_to_the_av)
{
	restart_server(false);
}

TEST(restart, a_server_is_reached_after_remove_and_insert)
{
	restart_server(true);
}

/* The survivor has not looked since before the death, and the newcomer speaks first. */
TEST(restart, a_client_displaces_its_former_self)
{
	struct pair pair = pair_up();
	struct op *old = post_recv(pair.self, XFER(.tag = 1, .size = SMALL));

	node_hold(pair.self, true);
	node_restart(pair.peer);
	insert_peer(pair.peer, pair.self);
	expect_done(post_send(pair.peer, XFER(.tag = 1, .size = SMALL, .seed = 1)));
	node_hold(pair.self, false);

	expect_error(old, FI_ECONNRESET);
	expect_down(pair.self, FI_ECONNRESET);
	expect_up(pair.self);
	expect_payload(post_recv(pair.self, XFER(.tag = 1, .size = SMALL)), SMALL, 1);
}

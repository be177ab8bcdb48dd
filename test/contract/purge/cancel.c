/* Cancelling operations that a stopped peer will not finish. */
#include "contract/link/fixture.h"

static void cancel_and_free(struct op *op)
{
	CHECK_OK(op_cancel(op));
	expect_error(op, FI_ECANCELED);
	op_drop_buffer(op);
}

static void cancel_one_of_each(struct node *self, uint64_t key)
{
	struct op *ops[] = {
		post_send(self, XFER(.tag = 1, .size = SMALL, .flags = FI_MATCH_COMPLETE)),
		post_send(self, XFER(.tag = 2, .size = SMALL, .flags = FI_DELIVERY_COMPLETE)),
		post_send(self, XFER(.tag = 3, .size = LARGE)),
		post_read(self, XFER(.size = LARGE, .key = key)),
		post_fetch_add(self, XFER(.size = 8, .key = key)),
		post_write(self, XFER(.size = BULK, .key = key)),
		post_write(self, XFER(.size = SMALL, .key = key)),
		post_send(self, XFER(.tag = 4, .size = LARGE)),
	};

	expect_pending(ops[0]);
	for (size_t i = 0; i < COUNT_OF(ops); i++)
		cancel_and_free(ops[i * 3 % COUNT_OF(ops)]);
}

TEST(stopped_peer, cancelled_operations_end_once_and_the_link_goes_on)
{
	struct pair pair = pair_up();
	uint64_t key = region_open(pair.peer, BULK, REMOTE_ACCESS, 1)->key;

	node_stop(pair.peer);
	cancel_one_of_each(pair.self, key);
	node_continue(pair.peer);
	expect_working(pair);
	AWAIT(!peer_value(pair.self, 0, FI_TIDE_PEER_TX_QUEUED));
	expect_quiet(pair.self);
}

TEST(stopped_peer, operations_posted_between_cancellations_are_found_too)
{
	struct pair pair = pair_up();
	struct xfer awaited = {.size = SMALL, .flags = FI_MATCH_COMPLETE};
	struct op *first, *second;

	node_stop(pair.peer);
	first = post_send(pair.self, awaited);
	for (int i = 0; i < 3; i++) {
		second = post_send(pair.self, awaited);
		cancel_and_free(first);
		first = second;
	}
	cancel_and_free(first);
	cancel_and_free(post_send(pair.self, awaited));
	node_continue(pair.peer);
	expect_working(pair);
}

TEST(stopped_peer, cancelled_operations_do_not_end_again_at_its_death)
{
	struct pair pair = pair_up();
	uint64_t key = region_open(pair.peer, BULK, REMOTE_ACCESS, 1)->key;

	node_stop(pair.peer);
	cancel_one_of_each(pair.self, key);
	node_kill(pair.peer);
	expect_down(pair.self, FI_ECONNRESET);
	expect_quiet(pair.self);
}

TEST(stopped_peer, operations_cancelled_before_the_link_is_up_are_never_sent)
{
	struct node *self = node_open(CONFIG()), *peer = node_spawn(CONFIG());
	struct region *region = region_open(peer, BULK, REMOTE_ACCESS, 1);

	insert_peer(self, peer);
	insert_peer(peer, self);
	node_stop(peer);
	cancel_one_of_each(self, region->key);
	node_continue(peer);
	expect_working(((struct pair){self, peer}));
	CHECK_EQ(peer_value(peer, 0, FI_TIDE_PEER_RX_UNEXPECTED), 0);
	CHECK_TRUE(bytes_are(region->bytes, BULK, BLANK));
}

TEST(stopped_peer, a_send_cancelled_half_way_is_never_received_as_a_success)
{
	struct pair pair = pair_up();
	struct xfer bulk = {.size = BULK, .seed = 1};
	struct op *send = post_send(pair.self, bulk), *receive;

	AWAIT(peer_value(pair.peer, 0, FI_TIDE_PEER_RX_UNEXPECTED) == 1);
	node_hold(pair.self, true);
	receive = post_recv(pair.peer, bulk);
	node_drive(pair.peer);
	node_stop(pair.peer);
	node_hold(pair.self, false);
	expect_pending(send);
	cancel_and_free(send);

	node_continue(pair.peer);
	expect_error(receive, FI_ECONNRESET);
	expect_working(pair);
}

TEST(stopped_peer, a_half_filled_receive_is_cancelled_while_its_sender_is_idle)
{
	struct pair pair = pair_up();
	struct op *receive = stall_bulk_from(pair.peer, pair.self, 1);

	cancel_and_free(receive);
	node_continue(pair.peer);
	node_hold(pair.peer, false);
	expect_working(pair);
}

/* The protocol over a transport that it has never heard of: see memory.c. */
#include "contract/link/fixture.h"

#define KEY 7

/* Two endpoints of this process, each in a domain of its own. */
static struct pair link_in_memory(void)
{
	struct pair pair = {node_open(CONFIG(.notices = true)), node_open(CONFIG(.notices = true))};

	log_capture(NULL);
	insert_peer(pair.self, pair.peer);
	insert_peer(pair.peer, pair.self);
	exchange(pair.self, 0, pair.peer, SMALL);
	expect_up(pair.self);
	expect_up(pair.peer);
	return pair;
}

/* Each end of each epoch logs its transport as it comes up. */
static void expect_epochs_in_memory(size_t epochs)
{
	CHECK_EQ(log_count(NULL, "over memory: up"), 2 * epochs);
	CHECK_EQ(log_count(NULL, ": up ("), 2 * epochs);
}

TEST(memory, carries_short_and_long_messages)
{
	static const size_t sizes[] = {0, SMALL, 12 * KIB, 12 * KIB + 1, LARGE + 1};
	struct pair pair = link_in_memory();

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		struct op *send = post_send(pair.peer, XFER(.tag = 1, .size = sizes[i], .seed = i));

		check_case("%zu bytes", sizes[i]);
		AWAIT(peer_value(pair.self, 0, FI_TIDE_PEER_RX_UNEXPECTED) == 1);
		expect_payload(post_recv(pair.self, XFER(.tag = 1, .size = sizes[i])), sizes[i], i);
		expect_done(send);
		exchange(pair.self, 0, pair.peer, sizes[i]);
	}
	expect_epochs_in_memory(1);
	close_endpoint(pair.peer, NULL);
	expect_down(pair.self, 0);
}

TEST(memory, carries_rma)
{
	struct pair pair = link_in_memory();
	struct region *region = region_open(pair.peer, LARGE, REMOTE_ACCESS, KEY);

	for (size_t size = SMALL; size <= LARGE; size *= 128) {
		struct xfer xfer = {.key = region->key, .size = size, .seed = size};
		struct op *read;

		xfer.flags = FI_DELIVERY_COMPLETE;
		expect_done(post_write(pair.self, xfer));
		CHECK_TRUE(payload_matches(region->bytes, size, size));
		read = post_read(pair.self, XFER(.key = region->key, .size = size));
		expect_done(read);
		CHECK_TRUE(op_holds(read, 0, size, size));
	}
	expect_epochs_in_memory(1);
}

TEST(memory, a_removal_purges_a_half_filled_receive)
{
	struct pair pair = link_in_memory();
	struct op *receive = post_recv(pair.self, XFER(.tag = 1, .size = LARGE));
	struct op *send;

	node_hold(pair.peer, true);
	send = post_send(pair.peer, XFER(.tag = 1, .size = LARGE));
	AWAIT(peer_value(pair.self, 0, FI_TIDE_PEER_RX_MATCHED) == 1);
	expect_epochs_in_memory(1);
	CHECK_OK(remove_peer(pair.self, 0));
	expect_error(receive, FI_ECANCELED);
	node_hold(pair.peer, false);
	expect_error(send, FI_ECONNRESET);
	insert_peer(pair.self, pair.peer);
	expect_working(pair);
	CHECK_EQ(log_count(NULL, "over memory: up"), log_count(NULL, ": up ("));
}

TEST(memory, a_reset_fails_what_is_unfinished_and_a_new_epoch_follows)
{
	struct pair pair = link_in_memory();
	struct op *send = post_send(pair.self, XFER(.tag = 1, .size = LARGE));
	struct op *receive = post_recv(pair.peer, XFER(.tag = 2, .size = SMALL));

	AWAIT(peer_value(pair.peer, 0, FI_TIDE_PEER_RX_UNEXPECTED) == 1);
	CHECK_OK(reset_peer(pair.self, 0));
	expect_error(send, FI_ECONNRESET);
	expect_error(receive, FI_ECONNRESET);
	expect_down(pair.peer, FI_ECONNRESET);
	expect_up(pair.peer);
	expect_working(pair);
	expect_epochs_in_memory(2);
}

/* What the device may do with the application's memory, and what may be locked. */
#include "devices.h"
#include "spy.h"

#define TOO_LITTLE (64 * KIB)
#define PLENTY (8 * MIB)
#define MEMLOCK_WARNING "memlock limit (ulimit -l)"

/* Beyond this, what is pinned is the application's: tide's own rings are smaller. */
#define CHUNK (512 * KIB)

/* Leaves a matched message's first chunk registered by its sender, and both nodes held. */
static struct op *export_a_chunk(struct pair pair, struct op *receive)
{
	size_t before = pinned_bytes(pair.self);
	struct op *send;

	node_hold(pair.self, true);
	send = post_send(pair.self, XFER(.size = LARGE, .seed = 1, .tag = receive->xfer.tag));
	AWAIT(peer_value(pair.peer, 0, FI_TIDE_PEER_RX_MATCHED) == 1);
	node_hold(pair.peer, true);
	AWAIT((node_drive(pair.self), pinned_bytes(pair.self) >= before + CHUNK));
	return send;
}

TEST(zcopy, large_transfers_are_read_by_the_device_and_without_a_cache_leave_nothing_registered)
{
	struct pair pair = (setting("FI_TIDE_MR_CACHE_MAX", "0"), pair_on_two_devices());
	struct region *region = region_open(pair.peer, 2 * LARGE, REMOTE_ACCESS, 1);
	struct xfer whole = {.size = region->size, .seed = 1, .key = region->key};
	size_t here = pinned_bytes(pair.self), there = pinned_bytes(pair.peer);
	uint64_t sends = sends_received();

	exchange(pair.self, 0, pair.peer, 2 * LARGE);
	expect_done(post_write(pair.self, whole));
	expect_payload(post_read(pair.self, whole), whole.size, 1);

	/* Copied, each of the three would take 256 sends. */
	sends = sends_received() - sends;
	CHECK(sends > 0 && sends < 128, "%ju sends were received", (uintmax_t) sends);
	CHECK_EQ(pinned_bytes(pair.self), here);
	AWAIT(pinned_bytes(pair.peer) == there);
}

TEST(zcopy, P4_a_removal_takes_back_what_the_peer_was_about_to_read)
{
	struct pair pair = pair_apart(CONFIG());
	size_t before = pinned_bytes(pair.self);
	struct op *receive = post_recv(pair.peer, XFER(.size = LARGE));
	struct op *send = export_a_chunk(pair, receive);

	CHECK_OK(remove_peer(pair.self, 0));
	CHECK_EQ(pinned_bytes(pair.self), before);
	expect_cancelled(send);
	op_erase(send);
	pair_hold(pair, false);
	if (!op_wait(receive)->entry.err)
		expect_payload(receive, LARGE, 1);
}

TEST(zcopy, P3_a_removal_stops_a_read_that_is_under_way)
{
	struct pair pair = pair_on_two_devices();
	size_t before = pinned_bytes(pair.peer);
	struct op *receive = post_recv(pair.peer, XFER(.size = LARGE));
	struct op *send = export_a_chunk(pair, receive);

	fabric_cut();
	AWAIT((node_drive(pair.peer), pinned_bytes(pair.peer) >= before + CHUNK));
	CHECK_OK(remove_peer(pair.peer, 0));
	CHECK_EQ(pinned_bytes(pair.peer), before);
	expect_cancelled(receive);
	op_erase(receive);
	fabric_heal();
	pair_hold(pair, false);
	expect_error(send, FI_ECONNRESET);
	CHECK_TRUE(op_blank(receive, 0, LARGE));
}

static void purge_first_peer(struct node *node, void *unused)
{
	(void) unused;
	CHECK_OK(fi_tide_srx_remove_peer(node->rx, 0, 0, NULL));
}

TEST(zcopy, P5_a_purge_drops_what_has_arrived_behind_an_rdma_read)
{
	struct pair pair = pair_on_two_devices();
	uint64_t key = region_open(pair.self, LARGE, REMOTE_ACCESS, 1)->key, sends;
	struct op *receive = post_recv(pair.self, XFER(.addr = FI_ADDR_UNSPEC, .size = SMALL)),
		  *write;

	pair_hold(pair, true);
	write = post_write(pair.peer, XFER(.size = 100 * KIB, .key = key));
	node_drive(pair.peer);
	AWAIT((sends = sends_received(), drive_for(QUIET_MS), sends == sends_received()));
	post_send(pair.peer, XFER(.size = SMALL, .seed = 1));
	AWAIT((node_drive(pair.peer), sends_received() > sends));
	drive_for(QUIET_MS);
	node_call(pair.self, purge_first_peer, NULL, 0);

	post_send(pair.peer, XFER(.size = SMALL, .seed = 2));
	pair_hold(pair, false);
	expect_payload(receive, SMALL, 2);
	expect_done(write);
}

TEST(zcopy, a_removed_peer_cannot_fetch_what_it_had_asked_to_read)
{
	struct pair pair = pair_apart(CONFIG());
	struct region *region = region_open(pair.self, LARGE, REMOTE_ACCESS, 1);
	size_t before = pinned_bytes(pair.self);
	struct op *read;

	payload_fill(region->bytes, LARGE, 1);
	node_hold(pair.peer, true);
	read = post_read(pair.peer, XFER(.size = LARGE, .key = region->key));
	AWAIT(pinned_bytes(pair.self) >= before + CHUNK);
	CHECK_OK(remove_peer(pair.self, 0));
	CHECK_EQ(pinned_bytes(pair.self), before);
	payload_fill(region->bytes, LARGE, 2);
	node_hold(pair.peer, false);
	if (!op_wait(read)->entry.err)
		expect_payload(read, LARGE, 1);
}

TEST(zcopy, a_cancelled_send_costs_the_link_neither_its_epoch_nor_its_path)
{
	struct pair pair = pair_up();
	uint64_t epoch = peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH);
	struct op *send = export_a_chunk(pair, post_recv(pair.peer, XFER(.size = LARGE, .tag = 1)));

	CHECK_OK(op_cancel(send));
	expect_cancelled(send);
	op_drop_buffer(send);
	pair_hold(pair, false);
	expect_undisturbed(pair, epoch);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_RESUMES), 1);
	expect_path(pair.self, 0);
}

/* The refused read stops that queue pair, and the message comes again over the next. */
TEST(zcopy, S4_the_key_of_an_export_works_on_no_other_link)
{
	struct node *other;
	struct op *receive, *others_receive;
	struct pair pair;

	spy.swaps_key = true;
	pair = pair_apart(CONFIG());
	other = node_open(CONFIG());
	CHECK_EQ(link_up(pair.self, other), 1);
	receive = post_recv(pair.peer, XFER(.size = LARGE));
	export_a_chunk(pair, receive);

	node_hold(pair.self, false);
	others_receive = post_recv(other, XFER(.size = LARGE));
	post_send(pair.self, XFER(.addr = 1, .size = LARGE, .seed = 2));
	expect_payload(others_receive, LARGE, 2);
	CHECK_TRUE(spy.swapped);
	CHECK_EQ(peer_value(other, 0, FI_TIDE_PEER_RESUMES), 1);

	node_hold(pair.peer, false);
	expect_payload(receive, LARGE, 1);
	CHECK_EQ(peer_value(pair.peer, 0, FI_TIDE_PEER_RESUMES), 0);
}

TEST(zcopy, where_a_fork_is_unsafe_nothing_that_a_child_inherits_is_registered)
{
	struct node *peer = node_spawn(CONFIG()), *self;

	spy.fork_unsafe = true;
	self = node_open(CONFIG());
	link_up(self, peer);
	exchange(self, 0, peer, LARGE);
	exchange(peer, 0, self, LARGE);
	CHECK_TRUE(spy.registered > 0);
	CHECK_EQ(spy.inherited, 0);
	CHECK_EQ(peer_value(self, 0, FI_TIDE_PEER_RESUMES), 0);
	expect_path(self, 0);
}

/* Each inject is a send of its own, and there are far more of them than receive buffers. */
TEST(buffers, L6_a_receiver_that_never_calls_holds_up_no_close)
{
	struct pair pair = pair_up();
	struct flood flood = {.size = 8};

	node_hold(pair.self, true);
	for (flood.limit = 1; flood.limit <= 600; flood.limit++) {
		flood_all(pair.peer, &flood);
		node_drive(pair.peer);
	}
	node_close(pair.peer);
	node_hold(pair.self, false);
	expect_down(pair.self, 0);
	for (uint64_t number = 0; number < flood.sent; number++)
		flood_expect(pair.self, 0, flood.size, number);
}

static struct node *spawn_limited(struct config config, size_t limit)
{
	struct node *node;

	config.adjust = without_privilege_to_lock;
	node = node_spawn(config);
	limit_locked_memory(node, limit);
	log_capture(node);
	return node;
}

TEST(memlock, too_low_a_limit_on_either_side_is_named_once_and_means_tcp)
{
	struct node *limited = spawn_limited(CONFIG(), TOO_LITTLE);
	struct node *called = node_open(CONFIG()), *caller = node_open(CONFIG());

	CHECK_EQ(insert_peer(limited, called), 0);
	CHECK_EQ(insert_peer(limited, caller), 1);
	insert_peer(called, limited);
	insert_peer(caller, limited);
	expect_done(post_send(caller, XFER(.size = SMALL, .flags = FI_DELIVERY_COMPLETE)));
	exchange(limited, 0, called, LARGE);
	CHECK_EQ(peer_value(limited, 0, FI_TIDE_PEER_PATH), FI_TIDE_PATH_TCP);
	CHECK_EQ(peer_value(limited, 1, FI_TIDE_PEER_PATH), FI_TIDE_PATH_TCP);
	CHECK_EQ(log_warnings(limited, MEMLOCK_WARNING), 1);
}

TEST(memlock, buffers_that_cannot_be_registered_are_copied)
{
	struct node *limited = spawn_limited(CONFIG(), PLENTY);
	struct pair pair = {node_open(CONFIG()), limited};
	int errors = stderr_capture(limited);

	link_up(pair.self, limited);
	limit_locked_memory(limited, pinned_bytes(limited));
	expect_working(pair);
	CHECK_EQ(peer_value(limited, 0, FI_TIDE_PEER_RESUMES), 0);
	CHECK_EQ(log_warnings(limited, MEMLOCK_WARNING), 1);
	expect_alert(errors, MEMLOCK_WARNING);
}

TEST(memlock, M1_an_accept_that_fails_may_be_rejected_or_tried_again)
{
	struct node *server, *client;

	setting("FI_TIDE_TRANSPORTS", "verbs");
	server = spawn_limited(CM_SERVER, TOO_LITTLE);
	client = node_open(CM_CLIENT);
	cm_advance(client, server, CM_ENDPOINT_MADE);
	CHECK_EQ(cm_accept(server, 7), -FI_ENOMEM);
	CHECK_OK(cm_reject(server, 9));
	expect_refusal(client, 9);
	cm_close(server);

	cm_advance(client, server, CM_ENDPOINT_MADE);
	CHECK_EQ(cm_accept(server, 7), -FI_ENOMEM);
	limit_locked_memory(server, PLENTY);
	cm_complete((struct pair){client, server});
	exchange(client, 0, server, LARGE);
	CHECK_EQ(log_warnings(server, MEMLOCK_WARNING), 1);
}

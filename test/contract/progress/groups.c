/* Which endpoints of an FI_THREAD_SAFE domain a CQ or a counter drives, and what an idle one costs.
 */
#include <poll.h>
#include <pthread.h>

#include "contract/harness/fixture.h"

#define IDLE_OBJECTS 100
#define GROUPS 7
#define KEY 1

#define SAFE(...) CONFIG(.threading = FI_THREAD_SAFE, __VA_ARGS__)

/* An endpoint that sends through one node's CQ and receives through another's. */
static struct fid_ep *open_bridge(const struct node *tx, const struct node *rx)
{
	struct fid_ep *ep;

	CHECK_OK(fi_endpoint(tx->domain, tx->info, &ep, NULL));
	CHECK_OK(fi_ep_bind(ep, &tx->av->fid, 0));
	CHECK_OK(fi_ep_bind(ep, &tx->cq->fid, FI_TRANSMIT));
	CHECK_OK(fi_ep_bind(ep, &rx->cq->fid, FI_RECV));
	CHECK_OK(fi_enable(ep));
	return ep;
}

static fi_addr_t insert_ep(struct node *node, struct fid_ep *ep)
{
	union name name;

	CHECK_OK(fi_getname(&ep->fid, &name, &(size_t){sizeof(name)}));
	return insert_name(node, &name);
}

/* Opens nodes in one domain, each linked to the peer. Its index is 0, and theirs count from 0. */
static void open_linked(struct node **nodes, size_t count, struct config config, struct node *peer)
{
	for (size_t i = 0; i < count; i++) {
		nodes[i] = node_open(config);
		config.beside = nodes[0];
		link_up(nodes[i], peer);
	}
}

TEST(groups, an_endpoint_binds_two_cqs_that_serve_running_endpoints)
{
	struct node *peer = node_spawn(CONFIG()), *nodes[2];
	struct op *earlier[2], *send, *receive;
	struct fid_ep *bridge;

	open_linked(nodes, 2, SAFE(), peer);
	for (size_t i = 0; i < 2; i++)
		earlier[i] = post_recv(nodes[i], XFER(.size = LARGE));
	bridge = open_bridge(nodes[0], nodes[1]);

	/* Each CQ is read alone, and must drive the bridge. */
	node_hold(nodes[0], true);
	receive = op_new(nodes[1], OP_RECV, XFER(.size = LARGE));
	CHECK_OK(fi_trecv(bridge, receive->buffer, LARGE, NULL, 0, 0, 0, receive));
	post_send(peer, XFER(.addr = insert_ep(peer, bridge), .size = LARGE, .seed = 3));
	expect_payload(receive, LARGE, 3);
	node_hold(nodes[0], false);
	node_hold(nodes[1], true);
	send = op_new(nodes[0], OP_SEND, XFER(.size = LARGE, .seed = 4));
	receive = post_recv(peer, XFER(.addr = ANY, .size = LARGE));
	CHECK_OK(fi_tsend(bridge, send->buffer, LARGE, NULL, 0, 0, send));
	expect_payload(receive, LARGE, 4);
	expect_done(send);
	node_hold(nodes[1], false);

	post_send(peer, XFER(.addr = 1, .size = LARGE, .seed = 5));
	expect_payload(earlier[1], LARGE, 5);
	for (size_t i = 0; i < 2; i++)
		CHECK_OK(remove_peer(nodes[i], 0));
	expect_cancelled(earlier[0]);
	CLOSE(bridge);
}

static void *wait_for_entry(void *cq)
{
	struct fi_cq_tagged_entry entry;

	CHECK_EQ(fi_cq_sread(cq, &entry, 1, NULL, (int) scaled_time(DEADLINE_MS)), 1);
	return entry.op_context;
}

/* The groups are joined from the youngest, so that each join gives all the rest a new leader. */
TEST(groups, a_thread_that_sleeps_through_many_joins_is_woken_by_its_message)
{
	struct node *peer = node_spawn(CONFIG()), *nodes[GROUPS], *last;
	struct op *receive;
	pthread_t sleeper;
	void *context;

	open_linked(nodes, GROUPS, SAFE(.wait = FI_WAIT_UNSPEC), peer);
	for (size_t i = 0; i < GROUPS; i++)
		node_hold(nodes[i], true);
	last = nodes[GROUPS - 1];
	receive = post_recv(last, XFER(.size = SMALL));
	CHECK_OK(pthread_create(&sleeper, NULL, wait_for_entry, last->cq));
	for (size_t i = GROUPS - 1; i; i--) {
		struct fid_ep *bridge = open_bridge(nodes[i], nodes[i - 1]);

		CLOSE(bridge);
		drive_for(QUIET_MS);
	}
	post_send(peer, XFER(.addr = GROUPS - 1, .size = SMALL));
	CHECK_OK(pthread_join(sleeper, &context));
	CHECK_TRUE(context == receive);
}

static bool can_sleep(struct node *node)
{
	node_drive(node);
	return !fi_trywait(node->fabric, &(struct fid *){&node->cq->fid}, 1);
}

TEST(groups, a_wait_descriptor_shows_input_for_an_endpoint_of_the_other_group)
{
	struct node *peer = node_spawn(CONFIG()), *nodes[2];
	struct pollfd wait = {.events = POLLIN};
	struct fid_ep *bridge;
	struct op *receive;

	open_linked(nodes, 2, SAFE(.wait = FI_WAIT_FD), peer);
	CHECK_OK(fi_control(&nodes[1]->cq->fid, FI_GETWAIT, &wait.fd));
	bridge = open_bridge(nodes[0], nodes[1]);
	node_hold(nodes[0], true);
	node_hold(nodes[1], true);
	receive = op_new(nodes[1], OP_RECV, XFER(.size = SMALL));
	CHECK_OK(fi_trecv(bridge, receive->buffer, SMALL, NULL, 0, 0, 0, receive));
	SPIN_UNTIL(can_sleep(nodes[1]));
	post_send(peer, XFER(.addr = insert_ep(peer, bridge), .size = SMALL));
	while (!receive->done) {
		CHECK_EQ(poll(&wait, 1, (int) scaled_time(DEADLINE_MS)), 1);
		SPIN_UNTIL(can_sleep(nodes[1]));
	}
	CLOSE(bridge);
}

TEST(groups, automatic_progress_serves_both_after_a_join)
{
	struct node *peer = node_spawn(CONFIG()), *nodes[2];
	struct fid_ep *bridge;

	open_linked(nodes, 2, SAFE(.progress = FI_PROGRESS_AUTO), peer);
	region_open(nodes[0], LARGE, REMOTE_ACCESS, KEY);
	for (size_t i = 0; i < 2; i++)
		node_hold(nodes[i], true);
	drive_for(QUIET_MS);
	bridge = open_bridge(nodes[0], nodes[1]);
	for (size_t i = 0; i < 2; i++)
		expect_done(post_read(peer, XFER(.addr = i, .size = LARGE, .key = KEY)));
	CLOSE(bridge);
}

TEST(groups, the_younger_of_two_joined_groups_outlives_the_older_and_the_reverse)
{
	for (size_t closed = 0; closed < 2; closed++) {
		struct node *peer = node_spawn(CONFIG()), *nodes[2];
		struct fid_ep *bridge;

		open_linked(nodes, 2, SAFE(), peer);
		bridge = open_bridge(nodes[0], nodes[1]);
		CLOSE(bridge);
		node_hold(nodes[closed], true);
		CLOSE(nodes[closed]->ep);
		CLOSE(nodes[closed]->cq);
		exchange(peer, !closed, nodes[!closed], LARGE);
	}
}

TEST(groups, any_cq_drives_an_endpoint_that_has_none)
{
	struct node *peer = node_spawn(CONFIG()), *node = node_open(SAFE());
	struct fi_info *info = fi_dupinfo(node->info);
	struct fid_ep *target;

	info->caps = info->rx_attr->caps = info->tx_attr->caps = FI_RMA | REMOTE_ACCESS;
	CHECK_OK(fi_endpoint(node->domain, info, &target, NULL));
	fi_freeinfo(info);
	CHECK_OK(fi_ep_bind(target, &node->av->fid, 0));
	CHECK_OK(fi_enable(target));
	region_open(node, LARGE, REMOTE_ACCESS, KEY);
	expect_done(
		post_read(peer, XFER(.addr = insert_ep(peer, target), .size = LARGE, .key = KEY)));
	CLOSE(target);
}

TEST(groups, the_counter_of_a_region_drives_every_endpoint)
{
	struct node *peer = node_spawn(CONFIG()), *nodes[2];
	struct fid_cntr *counter;
	struct region *region;

	open_linked(nodes, 2, SAFE(), peer);
	region = region_open(nodes[0], SMALL, REMOTE_ACCESS, KEY);
	CHECK_OK(fi_cntr_open(nodes[0]->domain, &(struct fi_cntr_attr){0}, &counter, NULL));
	CHECK_OK(fi_mr_bind(region->mr, &counter->fid, FI_REMOTE_WRITE));
	for (size_t i = 0; i < 2; i++)
		node_hold(nodes[i], true);
	for (size_t i = 0; i < 2; i++)
		post_write(peer, XFER(.addr = i, .size = SMALL, .key = KEY));
	SPIN_UNTIL(fi_cntr_read(counter) == 2);
	region_close(region);
	CLOSE(counter);
}

TEST(groups, share_one_service_thread)
{
	struct node *first = node_open(SAFE());
	size_t threads = usage_of(NULL).threads;

	for (size_t i = 1; i < GROUPS; i++)
		node_open(SAFE(.beside = first));
	CHECK_EQ(usage_of(NULL).threads, threads);
}

TEST(groups, idle_cqs_and_counters_hold_no_thread_descriptor_or_headroom)
{
	struct node *node = node_open(SAFE(.bare = true));
	struct fid_cntr *counters[IDLE_OBJECTS];
	struct fid_cq *cqs[IDLE_OBJECTS];
	struct usage before = usage_of(NULL), after;

	for (size_t i = 0; i < IDLE_OBJECTS; i++) {
		CHECK_OK(fi_cq_open(node->domain, &(struct fi_cq_attr){0}, &cqs[i], NULL));
		CHECK_OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){0}, &counters[i], NULL));
		CHECK_EQ(fi_cq_read(cqs[i], NULL, 0), -FI_EAGAIN);
		CHECK_EQ(fi_cntr_read(counters[i]), 0);
	}
	after = usage_of(NULL);
	CHECK_EQ(after.threads, before.threads);
	CHECK_EQ(after.descriptors, before.descriptors);
	CHECK_TRUE(after.heap < before.heap + 128 * KIB * IDLE_OBJECTS);
	for (size_t i = 0; i < IDLE_OBJECTS; i++) {
		CLOSE(cqs[i]);
		CLOSE(counters[i]);
	}
}

TEST(groups, an_endpoint_closes_with_injects_left_for_an_unread_one_beside_it)
{
	struct node *sender = node_open(SAFE()), *receiver = node_open(SAFE(.beside = sender));
	fi_addr_t addr = insert_peer(sender, receiver);
	uint8_t payload[4 * KIB];
	uint64_t start_ms;
	size_t sent = 0;

	exchange(sender, addr, receiver, SMALL);
	node_hold(receiver, true);
	payload_fill(payload, sizeof(payload), 1);
	while (!fi_tinject(sender->ep, payload, sizeof(payload), addr, 0))
		sent++;
	start_ms = now_ms();
	CLOSE(sender->ep);
	/* Any other unread endpoint takes input only after an eighth of the linger. */
	CHECK_TRUE(now_ms() - start_ms < scaled_time(LONG_LINGER_MS) / 16);
	node_hold(receiver, false);
	while (sent--) {
		struct op *receive =
			post_recv(receiver, XFER(.addr = ANY, .size = sizeof(payload)));

		expect_payload(receive, sizeof(payload), 1);
		op_free(receive);
	}
}

/* Nobody reads the CQ of `unread`, while a removal visits its worker again and again. */
TEST(groups, an_endpoint_whose_cq_is_never_read_still_serves_a_long_read)
{
	const union name nobody = closed_address();
	struct node *peer, *nodes[2], *unread;
	struct op *read;

	setting_ms("FI_TIDE_LINGER_MS", SHORT_LINGER_MS);
	peer = node_spawn(CONFIG());
	open_linked(nodes, 2, SAFE(), peer);
	unread = nodes[1];
	payload_fill(region_open(unread, LARGE, REMOTE_ACCESS, KEY)->bytes, LARGE, 1);
	node_hold(unread, true);
	read = post_read(peer, XFER(.addr = 1, .size = LARGE, .key = KEY));
	AWAIT(!remove_peer(nodes[0], insert_name(nodes[0], &nobody)) && read->done);
	expect_payload(read, LARGE, 1);
}

/* One linger after another would outlast the deadline of node_reap. */
TEST(groups, L6_linger_together_at_exit)
{
	struct node *stopped = node_spawn(CONFIG()), *nodes[GROUPS];
	struct config config = SAFE();

	setting_ms("FI_TIDE_LINGER_MS", DEADLINE_MS / (GROUPS - 2));
	for (size_t i = 0; i < GROUPS; i++) {
		nodes[i] = node_spawn(config);
		config.beside = nodes[0];
		link_up(nodes[i], stopped);
	}
	node_stop(stopped);
	for (size_t i = 0; i < GROUPS; i++)
		flood_until_blocked(nodes[i],
				    &(struct flood){.size = 4 * KIB, .limit = UINT64_MAX});
	node_exit(nodes[0]);
	node_reap(nodes[0]);
	node_kill(stopped);
}

/* L5: time for which a process was stopped counts against no timeout. */
#include "contract/cm/fixture.h"

static struct pair spawn_impatient(struct config first, struct config second)
{
	struct node *self = (short_timeouts(), node_spawn(first));

	return (struct pair){self, node_spawn(second)};
}

/* Both are stopped. The first runs alone for a moment, in which it must not give the other up. */
static void continue_much_later(struct node *first, struct node *second)
{
	drive_for(BEYOND_TIMEOUTS_MS);
	node_continue(first);
	drive_for(QUIET_MS);
	node_continue(second);
}

/* Leaves both stopped, with the first send waiting for an answer from the listener. */
static struct op *stop_while_dialling(struct pair pair)
{
	struct op *send;

	insert_peer(pair.self, pair.peer);
	insert_peer(pair.peer, pair.self);
	node_stop(pair.peer);
	send = post_send(pair.self, XFER(.size = SMALL, .seed = 1));
	expect_pending(send);
	node_stop(pair.self);
	return send;
}

static void expect_one_link(struct pair pair, struct op *send)
{
	expect_done(send);
	expect_payload(post_recv(pair.peer, XFER(.size = SMALL)), SMALL, 1);
	expect_up(pair.peer);
	expect_undisturbed(pair, expect_up(pair.self)->epoch);
}

TEST(suspend, L5_a_job_that_is_dialling_goes_on)
{
	struct pair pair = spawn_impatient(CONFIG(.notices = true), CONFIG(.notices = true));
	struct op *send = stop_while_dialling(pair);

	continue_much_later(pair.self, pair.peer);
	expect_one_link(pair, send);
}

TEST(suspend, L5_a_job_in_the_middle_of_a_handshake_goes_on)
{
	struct pair pair = spawn_impatient(CONFIG(.notices = true), CONFIG(.notices = true));
	struct op *send = stop_while_dialling(pair);

	node_continue(pair.peer);
	drive_for(QUIET_MS);
	node_stop(pair.peer);
	continue_much_later(pair.self, pair.peer);
	expect_one_link(pair, send);
}

TEST(suspend, L5_a_linked_job_goes_on_without_a_resume)
{
	struct pair pair = spawn_impatient(CONFIG(.notices = true), CONFIG(.notices = true));
	struct xfer xfer = {.size = LARGE, .seed = 1};
	struct op *receive = (pair_link(pair.self, pair.peer), post_recv(pair.peer, xfer)), *send;
	uint64_t epoch = peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH);

	node_stop(pair.peer);
	send = post_send(pair.self, xfer);
	drive_for(QUIET_MS);
	node_stop(pair.self);
	continue_much_later(pair.self, pair.peer);
	expect_done(send);
	expect_payload(receive, LARGE, 1);
	expect_undisturbed(pair, epoch);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_RESUMES), 0);
}

TEST(suspend, L5_a_connection_request_goes_on)
{
	struct pair pair = spawn_impatient(CM_CLIENT, CM_SERVER);

	node_stop(cm_listen(pair.peer));
	CHECK_OK(cm_connect(pair.self, &pair.peer->name, 5));
	drive_for(QUIET_MS);
	node_stop(pair.self);
	continue_much_later(pair.self, pair.peer);
	cm_take_request(pair.peer, pair.peer, 5);
	cm_make_endpoint(pair.peer);
	cm_complete(pair);
	expect_working(pair);
}

TEST(suspend, L6_a_linger_goes_on)
{
	struct flood flood = {.size = 4 * KIB, .limit = 300};
	struct pair pair;

	setting_ms("FI_TIDE_LINGER_MS", 2 * SHORT_MS);
	pair.self = node_spawn(CONFIG(.notices = true));
	pair = pair_link(pair.self, node_spawn(CONFIG(.notices = true)));
	node_stop(pair.peer);
	flood_all(pair.self, &flood);
	node_start(pair.self, close_endpoint, NULL, 0);
	drive_for(QUIET_MS);
	node_stop(pair.self);
	continue_much_later(pair.self, pair.peer);
	expect_down(pair.peer, 0);
	for (uint64_t number = 0; number < flood.sent; number++)
		flood_expect(pair.peer, 0, flood.size, number);
	node_finish(pair.self, NULL, 0);
}

/* FI_FIREWALL_ADDR: a peer that must not be dialled. The network itself is open here. */
#include "contract/link/firewalled.h"
#include "contract/fault/sockets.h"
#include "contract/harness/fixture.h"

static void insert_step(struct node *node, void *name)
{
	fi_addr_t index;

	CHECK_EQ(fi_av_insert(node->av, name, 1, &index, FIREWALL_ADDR, NULL), 1);
	CHECK_EQ(index, 0);
}

static void insert_firewalled(struct node *node, const struct node *peer)
{
	union name name = peer->name;

	node_call(node, insert_step, &name, sizeof(name));
}

/* The peer, which is in another process, has dialled. */
static struct pair pair_dialled_by_peer(void)
{
	struct pair pair = {.self = node_open(CONFIG(.notices = true))};

	pair.peer = node_spawn(CONFIG(.notices = true));
	insert_firewalled(pair.self, pair.peer);
	expect_barred(pair.self);
	expect_quiet(pair.peer);
	exchange(pair.peer, insert_peer(pair.peer, pair.self), pair.self, SMALL);
	expect_up(pair.self);
	expect_up(pair.peer);
	return pair;
}

TEST(firewalled, L10_transfers_fail_until_the_peer_has_dialled_and_after_it_has_gone)
{
	struct pair pair = pair_dialled_by_peer();

	expect_working(pair);
	expect_path(pair.self, 0);
	node_close(pair.peer);
	expect_down(pair.self, 0);
	node_restart(pair.peer);
	expect_barred(pair.self);
	expect_quiet(pair.peer);
}

TEST(firewalled, L3_the_peers_death_with_input_unread_is_noticed_within_a_second)
{
	struct pair pair = pair_dialled_by_peer();
	uint64_t start;

	AWAIT(sentinels_of(pair.self) == (expected_path() != FI_TIDE_PATH_SHM));
	node_stop(pair.peer);
	expect_done(post_send(pair.self, XFER(.size = SMALL)));
	node_kill(pair.peer);
	start = now_ms();
	expect_down(pair.self, FI_ECONNRESET);
	CHECK_TRUE(now_ms() - start < scaled_time(1000));
}

TEST(firewalled, L10_the_flag_lasts_as_long_as_the_entry)
{
	struct node *self = node_open(CONFIG()), *peer = node_spawn(CONFIG());

	CHECK_EQ(insert_peer(self, peer), 0);
	insert_firewalled(self, peer);
	CHECK_OK(remove_peer(self, 0));
	expect_barred(self);
	CHECK_OK(remove_peer(self, 0));
	link_up(self, peer);
}

TEST(firewalled, L10_a_send_that_was_waiting_for_the_peer_fails_once_the_flag_is_set)
{
	struct node *self = node_open(CONFIG());
	union name name = closed_address();
	struct op *send = post_send(self, XFER(.addr = insert_name(self, &name), .size = SMALL));

	expect_pending(send);
	node_call(self, insert_step, &name, sizeof(name));
	expect_failure(send, EFIREWALLADDR, EFIREWALLADDR);
}

TEST(firewalled, L10_a_removal_by_the_peer_does_not_silence_the_side_that_may_not_dial)
{
	struct pair pair = pair_dialled_by_peer();

	CHECK_OK(remove_peer(pair.peer, 0));
	expect_event(pair.self, FI_TIDE_EVENT_REMOVED);
	expect_quiet(pair.self);
	post_send(pair.self, XFER(.size = LARGE, .seed = 1));
	expect_payload(post_recv(pair.peer, XFER(.addr = ANY, .size = LARGE)), LARGE, 1);
}

TEST(firewalled, L10_the_option_reports_each_endpoints_own_setting)
{
	struct node *open = node_spawn(CONFIG());
	struct node *walled = (setting("FI_TIDE_FIREWALL_ADDR", "yes"), node_spawn(CONFIG()));

	node_call(open, option_step, &(bool){false}, sizeof(bool));
	node_call(walled, option_step, &(bool){true}, sizeof(bool));
	link_up(open, walled); /* the firewall is for other hosts */
}

TEST(firewalled, L12_a_watching_receive_waits_for_the_peer_to_dial)
{
	struct node *self = (setting("FI_TIDE_WATCH_PEERS", "1"), node_open(CONFIG()));
	struct node *peer = node_spawn(CONFIG());
	struct op *receive;
	uint64_t start;

	insert_firewalled(self, peer);
	receive = post_recv(self, XFER(.size = SMALL));
	expect_pending(receive);
	post_send(peer, XFER(.addr = insert_peer(peer, self), .size = SMALL, .seed = 1));
	expect_payload(receive, SMALL, 1);
	AWAIT(sentinels_of(self) == (expected_path() != FI_TIDE_PATH_SHM));
	node_kill(peer);
	start = now_ms();
	AWAIT(state_of(self, 0) == FI_TIDE_LINK_DOWN);
	CHECK_TRUE(now_ms() - start < scaled_time(1000));
	expect_error(post_recv(self, XFER()), FI_EHOSTUNREACH);
}

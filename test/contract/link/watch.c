/* L12: on request, no directed receive outlives its peer. */
#include "contract/harness/fixture.h"

/* Unless a test shortens the connect timeout, a failure that waited for it misses the deadline. */
static void watch_peers(void)
{
	setting("FI_TIDE_WATCH_PEERS", "1");
	setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", 10 * DEADLINE_MS);
}

static void expect_refused(struct op *op)
{
	expect_failure(op, FI_EHOSTUNREACH, FI_ECONNREFUSED);
}

static int set_watch(struct fid_ep *ep, bool watches)
{
	return fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_TIDE_OPT_WATCH_PEERS, &watches,
			 sizeof(watches));
}

static bool get_watch(struct fid_ep *ep)
{
	size_t size = sizeof(bool);
	bool watches;

	CHECK_OK(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, FI_TIDE_OPT_WATCH_PEERS, &watches, &size));
	return watches;
}

static struct node *open_with_option(struct config config, bool watches)
{
	struct node *node;
	struct fid_ep *ep;

	config.bare = true;
	node = node_open(config);
	CHECK_OK(fi_endpoint(node->domain, node->info, &ep, NULL));
	CHECK_EQ(get_watch(ep), !watches);
	CHECK_OK(set_watch(ep, watches));
	node_enable(node, ep);
	CHECK_EQ(set_watch(ep, !watches), -FI_EOPBADSTATE);
	CHECK_EQ(get_watch(ep), watches);
	return node;
}

TEST(watch, L12_receives_and_sends_fail_at_once_for_a_peer_that_died_earlier)
{
	struct pair pair = (watch_peers(), pair_up());
	struct op *wildcard = post_recv(pair.self, XFER(.addr = ANY, .tag = 9));

	deliver(pair.peer, XFER(.tag = 1, .size = SMALL, .seed = 1));
	node_kill(pair.peer);
	expect_down(pair.self, FI_ECONNRESET);
	expect_payload(post_recv(pair.self, XFER(.tag = 1, .size = SMALL)), SMALL, 1);
	/* Later posts find the peer's queues made, as the fast path needs them. */
	for (int i = 0; i < 3; i++) {
		expect_refused(post_recv(pair.self, XFER(.untagged = i == 1)));
		expect_refused(post_send(pair.self, XFER(.size = SMALL)));
	}
	expect_pending(wildcard);

	node_restart(pair.peer);
	link_up(pair.self, pair.peer);
}

/* As a server does, which learns of a client from its request. */
static void reply_to_one_that_has_gone(void (*end)(struct node *node), int cause)
{
	struct node *server = (watch_peers(), node_open(CONFIG(.notices = true)));
	struct node *client = node_spawn(CONFIG());
	const union name name = client->name;
	struct op *request = post_recv(server, XFER(.addr = ANY, .size = SMALL));

	post_send(client, XFER(.addr = insert_peer(client, server), .size = SMALL, .seed = 1));
	expect_payload(request, SMALL, 1);
	expect_up(server);
	end(client);
	expect_down(server, cause);
	node_drive(server);
	expect_refused(post_send(server, XFER(.addr = insert_name(server, &name), .size = SMALL)));
}

TEST(watch, L12_a_reply_fails_at_once_for_a_peer_that_died_before_its_insert)
{
	reply_to_one_that_has_gone(node_kill, FI_ECONNRESET);
}

TEST(watch, L12_a_reply_fails_at_once_for_a_peer_that_closed_before_its_insert)
{
	reply_to_one_that_has_gone(node_close, 0);
}

TEST(watch, L12_the_successor_of_a_removed_peer_is_waited_for)
{
	struct pair pair = (watch_peers(), pair_up());
	struct op *send;

	node_stop(pair.peer);
	CHECK_OK(remove_peer(pair.self, 0));
	node_kill(pair.peer);
	expect_down(pair.self, FI_ECONNRESET);
	node_drive(pair.self);
	send = post_send(pair.self, XFER(.addr = insert_peer(pair.self, pair.peer), .size = SMALL));
	expect_pending(send);
	node_restart(pair.peer);
	expect_done(send);
}

TEST(watch, L12_a_receive_opens_a_link_and_so_hears_of_a_death)
{
	struct node *self = (watch_peers(), node_open(CONFIG())), *peer = node_spawn(CONFIG());
	struct op *receive = post_recv(self, XFER(.addr = insert_peer(self, peer)));

	AWAIT(state_of(self, 0) == FI_TIDE_LINK_UP);
	expect_pending(receive);
	node_kill(peer);
	expect_error(receive, FI_ECONNRESET);
}

TEST(watch, L12_a_receive_fails_when_its_peer_closes)
{
	struct pair pair = (watch_peers(), pair_up());
	struct op *last = post_recv(pair.self, XFER(.size = SMALL));
	struct op *in_vain = post_recv(pair.self, XFER(.size = SMALL));

	expect_done(post_send(pair.peer, XFER(.size = SMALL, .seed = 1)));
	node_close(pair.peer);
	expect_payload(last, SMALL, 1);
	expect_refused(in_vain);
}

TEST(watch, L12_a_peer_that_was_never_linked_gets_the_connect_timeout_to_start)
{
	const union name nobody = closed_address();
	struct node *self;
	uint64_t start;

	watch_peers();
	setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", SHORT_MS);
	self = node_open(CONFIG());
	insert_name(self, &nobody);
	start = now_ms();
	expect_refused(post_recv(self, XFER()));
	CHECK_TRUE(now_ms() - start >= scaled_time(SHORT_MS) - 1);
}

TEST(watch, L12_a_peer_that_starts_late_is_waited_for)
{
	struct node *self = (watch_peers(), node_open(CONFIG())), *peer = node_spawn(CONFIG());
	struct op *receive;

	node_kill(peer);
	receive = post_recv(self, XFER(.addr = insert_peer(self, peer), .size = SMALL));
	expect_pending(receive);
	node_restart(peer);
	post_send(peer, XFER(.addr = insert_peer(peer, self), .size = SMALL, .seed = 1));
	expect_payload(receive, SMALL, 1);
}

TEST(watch, L12_a_removal_leaves_a_watching_receive_posted)
{
	struct pair pair = (watch_peers(), pair_up());
	struct op *receive = post_recv(pair.self, XFER(.size = SMALL));

	CHECK_OK(remove_peer(pair.peer, 0));
	expect_event(pair.self, FI_TIDE_EVENT_REMOVED);
	expect_down(pair.self, 0);
	expect_up(pair.self);
	node_kill(pair.peer);
	expect_error(receive, FI_ECONNRESET);
}

TEST(watch, L12_the_option_overrides_the_setting)
{
	struct node *peer = node_spawn(CONFIG()), *watcher, *waiter;
	struct op *watching, *waiting;

	watch_peers();
	waiter = open_with_option(CONFIG(), false);
	setting("FI_TIDE_WATCH_PEERS", NULL);
	watcher = open_with_option(CONFIG(), true);
	waiting = post_recv(waiter, XFER(.addr = insert_peer(waiter, peer)));
	watching = post_recv(watcher, XFER(.addr = insert_peer(watcher, peer)));
	AWAIT(state_of(watcher, 0) == FI_TIDE_LINK_UP);
	CHECK_EQ(state_of(waiter, 0), FI_TIDE_LINK_DOWN);
	node_kill(peer);
	expect_error(watching, FI_ECONNRESET);
	expect_pending(waiting);
}

TEST(watch, L12_on_a_shared_context_another_endpoint_takes_the_watch_over)
{
	struct node *first = (watch_peers(), node_open(CONFIG(.srx = true)));
	struct node *second = node_open(CONFIG(.srx = true, .beside = first));
	struct node *peer = node_spawn(CONFIG());
	struct op *receive = post_recv(first, XFER(.addr = insert_peer(first, peer)));

	AWAIT(state_of(first, 0) == FI_TIDE_LINK_UP);
	CHECK_EQ(state_of(second, 0), FI_TIDE_LINK_DOWN);
	node_call(first, close_endpoint, NULL, 0);
	AWAIT(state_of(second, 0) == FI_TIDE_LINK_UP);
	node_kill(peer);
	expect_error(receive, FI_ECONNRESET);
}

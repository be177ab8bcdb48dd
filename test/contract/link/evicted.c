/* L11: the other rules hold for a peer whose link has been evicted. */
#include "contract/harness/fixture.h"

#define MESSAGE (8 * KIB)
#define BEYOND_WINDOW 80

/*
 * The pair's link is evicted whenever it is idle, since `self` may keep one link, and another
 * has a long message that nobody receives.
 */
static struct pair evicted_pair(bool notices)
{
	struct node *other = node_spawn(CONFIG());
	struct pair pair = {.peer = node_spawn(CONFIG())};

	setting("FI_TIDE_LINKS_MAX", "1");
	pair.self = node_open(CONFIG(.notices = notices));
	insert_peer(pair.self, pair.peer);
	insert_peer(pair.peer, pair.self);
	post_send(pair.self, XFER(.addr = insert_peer(pair.self, other), .size = LARGE));
	AWAIT(state_of(pair.self, 1) == FI_TIDE_LINK_UP);
	deliver(pair.peer, XFER(.tag = 1, .size = SMALL, .seed = 1));
	AWAIT(state_of(pair.self, 0) == FI_TIDE_LINK_IDLE);
	AWAIT(state_of(pair.peer, 0) == FI_TIDE_LINK_IDLE);
	if (notices) {
		expect_up(pair.self);
		expect_up(pair.self);
		expect_event(pair.self, FI_TIDE_EVENT_LINK_IDLE);
	}
	return pair;
}

static void await_eviction_after(struct pair pair, uint64_t epoch)
{
	AWAIT(peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH) > epoch &&
	      state_of(pair.self, 0) == FI_TIDE_LINK_IDLE);
}

static uint64_t epoch_of(struct pair pair)
{
	return peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH);
}

TEST(evicted, L11_a_removal_purges_as_ever)
{
	struct pair pair = evicted_pair(false);
	struct op *receive = post_recv(pair.self, XFER(.tag = 2));

	expect_unexpected(pair.self, 1);
	CHECK_OK(remove_peer(pair.self, 0));
	expect_cancelled(receive);
	expect_no_message(pair.self, 1);
	receive = post_recv(pair.self, XFER(.addr = ANY, .tag = 1, .size = SMALL));
	post_send(pair.peer, XFER(.tag = 1, .size = SMALL, .seed = 2));
	CHECK_EQ(expect_payload(receive, SMALL, 2)->source, FI_ADDR_NOTAVAIL);
}

TEST(evicted, L11_credit_starts_afresh_and_waiting_messages_keep_their_order)
{
	struct pair pair = evicted_pair(false);
	uint64_t sent = 0;

	for (int round = 0; round < 3; round++) {
		uint64_t epoch = epoch_of(pair);
		struct op *last = NULL;

		for (int i = 0; i < BEYOND_WINDOW; i++)
			last = post_send(pair.peer, XFER(.size = MESSAGE, .seed = sent++));
		expect_done(last);
		await_eviction_after(pair, epoch);
	}
	post_send(pair.peer, XFER(.tag = 2, .size = LARGE));
	expect_unexpected(pair.self, sent + 2);
	expect_credits(pair, 128 * KIB);
	for (uint64_t seed = 0; seed < sent; seed++)
		expect_payload(post_recv(pair.self, XFER(.size = MESSAGE)), MESSAGE, seed);
}

TEST(evicted, L11_a_directed_receive_outlasts_checks_and_hears_of_a_death)
{
	struct pair pair = (setting_ms("FI_TIDE_LINK_PING_MS", PING_MS), evicted_pair(false));
	uint64_t epoch = epoch_of(pair);
	struct op *receive;

	drive_for(3 * PING_MS);
	CHECK_EQ(epoch_of(pair), epoch);
	receive = post_recv(pair.self, XFER());
	await_eviction_after(pair, epoch + 1);
	expect_pending(receive);
	node_kill(pair.peer);
	expect_error(receive, FI_ECONNRESET);
	expect_payload(post_recv(pair.self, XFER(.tag = 1, .size = SMALL)), SMALL, 1);
}

TEST(evicted, L11_a_directed_receive_hears_of_silence)
{
	struct pair pair = (short_timeouts(), evicted_pair(false));

	node_stop(pair.peer);
	expect_failure(post_recv(pair.self, XFER()), FI_ECONNRESET, FI_ETIMEDOUT);
	node_continue(pair.peer);
}

TEST(evicted, L11_notices_tell_of_a_death)
{
	struct pair pair = (setting_ms("FI_TIDE_LINK_PING_MS", SHORT_MS), evicted_pair(true));
	const struct event *event;

	node_kill(pair.peer);
	/* A check may have come before the kill. */
	do {
		AWAIT(pair.self->event_count > pair.self->events_seen);
		event = &pair.self->events[pair.self->events_seen++ % EVENTS_MAX];
	} while (event->type != FI_TIDE_EVENT_LINK_DOWN);
	CHECK_EQ(event->notice.cause, FI_ECONNRESET);
	CHECK_OK(fi_tide_peer_remove_if_down(pair.self->ep, event->notice.addr, event->notice.epoch,
					     0));
}

TEST(evicted, L11_a_refused_request_tells_of_a_death)
{
	struct pair pair = evicted_pair(true);
	struct op *receive = post_recv(pair.self, XFER());

	node_kill(pair.peer);
	expect_unreachable(post_read(pair.self, XFER(.size = SMALL)));
	expect_error(receive, FI_ECONNRESET);
	expect_down(pair.self, FI_ECONNRESET);
	expect_quiet(pair.self);
}

TEST(evicted, L11_a_successor_does_not_get_the_receives_of_a_peer_that_died)
{
	struct pair pair = evicted_pair(true);
	struct op *receive = post_recv(pair.self, XFER(.size = SMALL));

	node_restart(pair.peer);
	post_send(pair.peer, XFER(.addr = insert_peer(pair.peer, pair.self), .size = SMALL));
	expect_error(receive, FI_ECONNRESET);
	expect_down(pair.self, FI_ECONNRESET);
	expect_up(pair.self);
}

/* The peer's successor sends under the tag of the message that is waiting. */
static void expect_only_the_successors_message(struct pair pair)
{
	node_restart(pair.peer);
	deliver(pair.peer, XFER(.addr = insert_peer(pair.peer, pair.self), .tag = 1, .size = SMALL,
				.seed = 2));
	expect_payload(post_recv(pair.self, XFER(.addr = ANY, .tag = 1, .size = SMALL)), SMALL, 2);
}

TEST(evicted, C4_the_messages_of_a_peer_that_died_go_when_its_successor_links)
{
	expect_only_the_successors_message(evicted_pair(false));
}

TEST(evicted, C4_a_reset_covers_the_messages_from_before_the_eviction)
{
	struct pair pair = evicted_pair(false);

	post_send(pair.peer, XFER(.tag = 2, .size = LARGE));
	expect_unexpected(pair.self, 2);
	CHECK_OK(reset_peer(pair.self, 0));
	expect_unexpected(pair.self, 0);
}

TEST(evicted, L11_a_peer_is_remembered_while_its_messages_wait_for_its_insert)
{
	struct pair pair = (setting_ms("FI_TIDE_LINK_PING_MS", PING_MS), evicted_pair(false));

	CHECK_OK(remove_peer(pair.self, 0));
	deliver(pair.peer, XFER(.tag = 1, .size = SMALL, .seed = 1));
	AWAIT(state_of(pair.peer, 0) == FI_TIDE_LINK_IDLE);
	drive_for(3 * PING_MS);
	CHECK_EQ(insert_peer(pair.self, pair.peer), 0);
	AWAIT(state_of(pair.self, 0) == FI_TIDE_LINK_IDLE);
	expect_only_the_successors_message(pair);
}

static size_t count_peers(struct node *node)
{
	struct fid *list = NULL;
	size_t count = 0;

	CHECK_TRUE(!fi_tide_peer_list(node->ep, 0, &list, &count) && list);
	CHECK_OK(fi_close(list));
	return count;
}

TEST(evicted, L13_a_peer_that_is_never_inserted_is_forgotten)
{
	struct pair pair = (setting_ms("FI_TIDE_LINK_PING_MS", PING_MS), evicted_pair(false));

	CHECK_OK(remove_peer(pair.self, 0));
	exchange(pair.peer, 0, pair.self, SMALL);
	AWAIT(count_peers(pair.self) == 1);
}

TEST(evicted, L11_a_removal_forgets_the_peer_that_died)
{
	struct pair pair = evicted_pair(false);
	struct op *receive;

	node_restart(pair.peer);
	CHECK_OK(remove_peer(pair.self, 0));
	receive = post_recv(pair.self,
			    XFER(.addr = insert_peer(pair.self, pair.peer), .size = SMALL));
	post_send(pair.peer,
		  XFER(.addr = insert_peer(pair.peer, pair.self), .size = SMALL, .seed = 2));
	expect_payload(receive, SMALL, 2);
}

TEST(evicted, L11_an_orderly_end_is_still_no_reset)
{
	struct pair pair = evicted_pair(true);
	struct op *receive = post_recv(pair.self, XFER(.size = SMALL));

	node_close(pair.peer);
	expect_up(pair.self);
	expect_down(pair.self, 0);
	node_restart(pair.peer);
	post_send(pair.peer,
		  XFER(.addr = insert_peer(pair.peer, pair.self), .size = SMALL, .seed = 2));
	expect_payload(receive, SMALL, 2);
	expect_payload(post_recv(pair.self, XFER(.tag = 1, .size = SMALL)), SMALL, 1);
}

TEST(evicted, L12_a_send_fails_at_its_first_refusal)
{
	struct pair pair;

	setting("FI_TIDE_WATCH_PEERS", "1");
	setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", 10 * DEADLINE_MS);
	pair = evicted_pair(false);
	node_kill(pair.peer);
	expect_failure(post_send(pair.self, XFER()), FI_EHOSTUNREACH, FI_ECONNREFUSED);
}

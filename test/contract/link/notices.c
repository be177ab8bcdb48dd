/* C3 and C5: notices, fi_tide_peer_query and the log. */
#include <stdio.h>
#include <string.h>

#include "contract/link/fixture.h"

static void expect_about(const struct fi_tide_notice *notice, const struct node *self,
			 const struct node *peer, fi_addr_t addr)
{
	CHECK_TRUE(notice->fid == &self->ep->fid && notice->context == self);
	CHECK_EQ(notice->addr, addr);
	CHECK_EQ(notice->namelen, peer->name_size);
	CHECK_OK(memcmp(notice->name, &peer->name, peer->name_size));
}

TEST(notices, C5_name_the_endpoint_the_peer_and_the_epoch)
{
	struct node *self = node_open(CONFIG(.notices = true)), *peer = node_spawn(CONFIG());
	union name unused = closed_address();
	const struct fi_tide_notice *up, *down;

	insert_name(self, &unused);
	link_up(self, peer);
	up = expect_up(self);
	expect_about(up, self, peer, 1);
	CHECK_EQ(up->epoch, peer_value(self, 1, FI_TIDE_PEER_EPOCH));
	CHECK_TRUE(up->epoch > 0 && !up->dropped && !up->cause);

	node_kill(peer);
	down = expect_down(self, FI_ECONNRESET);
	expect_about(down, self, peer, 1);
	CHECK_EQ(down->epoch, up->epoch);
	expect_quiet(self);
}

TEST(notices, C5_give_an_unknown_peer_by_its_address)
{
	struct node *self = node_open(CONFIG(.notices = true)), *peer = node_spawn(CONFIG());

	exchange(peer, insert_peer(peer, self), self, SMALL);
	expect_about(expect_up(self), self, peer, FI_ADDR_NOTAVAIL);
	node_close(peer);
	expect_about(expect_down(self, 0), self, peer, FI_ADDR_NOTAVAIL);
}

TEST(notices, C5_come_only_while_asked_for)
{
	struct node *self = node_open(CONFIG()), *peer = node_spawn(CONFIG());

	link_up(self, peer);
	expect_quiet(self);
	CHECK_EQ(fi_tide_notices(self->ep, 1, 1), -FI_EBADFLAGS);
	CHECK_OK(fi_tide_notices(self->ep, 1, 0));
	CHECK_OK(reset_peer(self, 0));
	expect_down(self, FI_ECONNRESET);
	expect_up(self);

	CHECK_OK(fi_tide_notices(self->ep, 0, 0));
	node_kill(peer);
	AWAIT(state_of(self, 0) != FI_TIDE_LINK_UP);
	expect_quiet(self);
}

TEST(notices, C5_need_an_event_queue)
{
	struct node *self = node_open(CONFIG(.bare = true));

	CHECK_OK(fi_endpoint(self->domain, self->info, &self->ep, NULL));
	CHECK_EQ(fi_tide_notices(self->ep, 1, 0), -FI_ENOEQ);
}

TEST(notices, C5_are_cut_to_the_buffer_given)
{
	const size_t known = offsetof(struct fi_tide_notice, epoch);
	struct pair pair = pair_up();
	struct fi_tide_notice notice;
	uint32_t type = 0;
	ssize_t size;

	node_hold(pair.self, true);
	CHECK_OK(reset_peer(pair.self, 0));
	memset(&notice, BLANK, sizeof(notice));
	SPIN_UNTIL((size = fi_eq_read(pair.self->eq, &type, &notice, known, 0)) != -FI_EAGAIN);
	CHECK_EQ(size, known);
	CHECK_EQ(type, FI_TIDE_EVENT_LINK_DOWN);
	CHECK_EQ(notice.addr, 0);
	CHECK_TRUE(bytes_are(&notice.epoch, sizeof(notice) - known, BLANK));
}

TEST(notices, C5_tell_a_sender_that_it_was_removed_and_what_was_dropped)
{
	struct pair pair = pair_up();
	const struct fi_tide_notice *removed;

	for (unsigned i = 0; i < 3; i++)
		deliver(pair.self, XFER(.size = SMALL));
	CHECK_OK(remove_peer(pair.peer, 0));
	removed = expect_notice(pair.self, FI_TIDE_EVENT_REMOVED);
	expect_about(removed, pair.self, pair.peer, 0);
	CHECK_EQ(removed->dropped, 3);
	expect_down(pair.self, 0);
	CHECK_EQ(expect_down(pair.peer, 0)->addr, FI_ADDR_NOTAVAIL);
}

TEST(notices, C5_count_the_messages_that_a_reset_drops)
{
	struct pair pair = pair_up();

	post_send(pair.peer, XFER(.size = LARGE));
	for (unsigned i = 0; i < 3; i++)
		deliver(pair.peer, XFER(.size = SMALL));
	node_restart(pair.peer);
	CHECK_EQ(expect_down(pair.self, FI_ECONNRESET)->dropped, 1);
	exchange(pair.self, 0, pair.peer, SMALL);
	CHECK_EQ(expect_up(pair.self)->dropped, 3);
}

static bool is_linked(struct node *node, fi_addr_t addr)
{
	uint64_t state = state_of(node, addr);

	return state == FI_TIDE_LINK_UP || state == FI_TIDE_LINK_RESUMING;
}

TEST(notices, C5_an_unread_one_loses_the_index_of_a_removed_peer)
{
	struct pair pair = pair_up();
	struct node *self = pair.self, *other = node_spawn(CONFIG());
	struct node *beside = node_open(CONFIG(.notices = true, .beside = self));
	union name unused = closed_address();

	exchange(beside, 0, pair.peer, SMALL);
	expect_up(beside);
	exchange(self, insert_peer(self, other), other, SMALL);
	expect_up(self);

	node_hold(self, true);
	node_hold(beside, true);
	node_kill(pair.peer);
	SPIN_UNTIL(!is_linked(self, 0) && !is_linked(beside, 0));
	CHECK_OK(reset_peer(self, 1));
	CHECK_OK(remove_peer(self, 0));
	CHECK_EQ(insert_name(self, &unused), 0);
	node_hold(self, false);
	node_hold(beside, false);

	expect_about(expect_down(self, FI_ECONNRESET), self, pair.peer, FI_ADDR_NOTAVAIL);
	expect_about(expect_down(beside, FI_ECONNRESET), beside, pair.peer, FI_ADDR_NOTAVAIL);
	expect_about(expect_down(self, FI_ECONNRESET), self, other, 1);
}

TEST(notices, C5_one_that_was_only_peeked_at_loses_the_index_with_the_last_reference)
{
	struct pair pair = pair_up();
	struct fi_tide_notice notice;
	uint32_t type;

	node_hold(pair.self, true);
	CHECK_EQ(insert_peer(pair.self, pair.peer), 0);
	CHECK_OK(reset_peer(pair.self, 0));
	for (int references = 2; references >= 0; references--) {
		CHECK_EQ(fi_eq_read(pair.self->eq, &type, &notice, sizeof(notice), FI_PEEK),
			 sizeof(notice));
		CHECK_EQ(notice.addr, references ? 0 : FI_ADDR_NOTAVAIL);
		CHECK_EQ(remove_peer(pair.self, 0), references ? 0 : -FI_EINVAL);
	}
}

static int remove_if_down(const struct fi_tide_notice *notice)
{
	return fi_tide_peer_remove_if_down((struct fid_ep *) notice->fid, notice->addr,
					   notice->epoch, 0);
}

static const struct fi_tide_notice *lose(struct node *self, struct node *peer)
{
	node_kill(peer);
	return expect_down(self, FI_ECONNRESET);
}

TEST(remove_if_down, removes_a_dead_peer_as_fi_av_remove_does)
{
	struct pair pair = pair_up();
	const struct fi_tide_notice *down = lose(pair.self, pair.peer);
	struct op *posted = post_recv(pair.self, XFER(.size = SMALL));

	CHECK_EQ(insert_peer(pair.self, pair.peer), 0);
	CHECK_OK(remove_if_down(down));
	expect_pending(posted);
	CHECK_OK(remove_if_down(down));
	expect_error(posted, FI_ECANCELED);
	CHECK_EQ(remove_if_down(down), -FI_ENOENT);
	CHECK_EQ(remove_peer(pair.self, 0), -FI_EINVAL);
}

TEST(remove_if_down, spares_a_peer_that_has_returned_until_it_fails_again)
{
	struct pair pair = pair_up();
	const struct fi_tide_notice *first = lose(pair.self, pair.peer), *second;

	node_restart(pair.peer);
	exchange(pair.peer, insert_peer(pair.peer, pair.self), pair.self, SMALL);
	CHECK_EQ(remove_if_down(first), -FI_ENOENT);
	CHECK_EQ(remove_if_down(expect_up(pair.self)), -FI_ENOENT);
	expect_working(pair);

	second = lose(pair.self, pair.peer);
	CHECK_EQ(remove_if_down(first), -FI_ENOENT);
	CHECK_OK(remove_if_down(second));
}

TEST(remove_if_down, spares_a_peer_that_has_returned_to_another_endpoint)
{
	struct pair pair = pair_up();
	struct node *beside = node_open(CONFIG(.beside = pair.self));
	const struct fi_tide_notice *down = lose(pair.self, pair.peer);

	node_restart(pair.peer);
	exchange(beside, 0, pair.peer, SMALL);
	CHECK_EQ(remove_if_down(down), -FI_ENOENT);
	expect_path(beside, 0);
}

TEST(remove_if_down, spares_whoever_was_given_the_index_after_the_notice_was_read)
{
	struct pair pair = pair_up();
	struct node *next = node_spawn(CONFIG());
	const struct fi_tide_notice *down = lose(pair.self, pair.peer), *later;

	CHECK_OK(remove_peer(pair.self, 0));
	CHECK_EQ(insert_peer(pair.self, pair.peer), 0);
	post_recv(pair.self, XFER(.size = SMALL));
	CHECK_EQ(remove_if_down(down), -FI_ENOENT);

	CHECK_OK(remove_peer(pair.self, 0));
	CHECK_EQ(link_up(pair.self, next), 0);
	expect_up(pair.self);
	CHECK_EQ(remove_if_down(down), -FI_ENOENT);
	later = lose(pair.self, next);
	CHECK_EQ(remove_if_down(down), -FI_ENOENT);
	CHECK_OK(remove_if_down(later));
}

TEST(remove_if_down, checks_its_arguments)
{
	struct pair pair = pair_up();
	struct node *beside = node_open(CONFIG(.beside = pair.self));
	uint64_t epoch = lose(pair.self, pair.peer)->epoch;
	struct fid_ep *ep = pair.self->ep;

	CHECK_EQ(fi_tide_peer_remove_if_down(ep, 0, epoch, 1), -FI_EBADFLAGS);
	CHECK_EQ(fi_tide_peer_remove_if_down(ep, 0, epoch + 1, 0), -FI_ENOENT);
	CHECK_EQ(fi_tide_peer_remove_if_down(ep, FI_ADDR_NOTAVAIL, epoch, 0), -FI_ENOENT);
	CHECK_EQ(fi_tide_peer_remove_if_down(beside->ep, 0, epoch, 0), -FI_ENOENT);
	CHECK_EQ(fi_tide_peer_remove_if_down(node_open(CONFIG(.srx = true))->srx, 0, epoch, 0),
		 -FI_EINVAL);
	CHECK_OK(fi_tide_peer_remove_if_down(ep, 0, epoch, 0));
}

static uint64_t expect_one_turn(struct node *node, uint64_t epoch)
{
	uint64_t next;

	CHECK_EQ(expect_down(node, FI_ECONNRESET)->epoch, epoch);
	next = expect_up(node)->epoch;
	CHECK_TRUE(next > epoch);
	return next;
}

TEST(notices, C3_each_side_hears_of_each_end_once)
{
	struct pair pair = pair_up();
	uint64_t here = peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH);
	uint64_t there = peer_value(pair.peer, 0, FI_TIDE_PEER_EPOCH);

	for (unsigned round = 0; round < 20; round++) {
		CHECK_OK(reset_peer(round % 4 < 2 ? pair.self : pair.peer, 0));
		here = expect_one_turn(pair.self, here);
		there = expect_one_turn(pair.peer, there);
	}
	expect_undisturbed(pair, here);
}

TEST(query, C5_a_peer_that_was_never_used_is_all_zeros)
{
	struct node *self = node_open(CONFIG());
	union name unused = closed_address();

	insert_name(self, &unused);
	for (enum fi_tide_peer_key key = 0; key <= FI_TIDE_PEER_RX_BYTES; key++)
		CHECK(!peer_value(self, 0, key), "key %d is not zero", key);
}

TEST(query, C5_counts_the_traffic_of_this_epoch)
{
	struct pair pair = pair_up();
	uint64_t key = region_open(pair.peer, KIB, REMOTE_ACCESS, 1)->key;

	exchange(pair.self, 0, pair.peer, LARGE);
	expect_done(post_write(pair.self, XFER(.size = KIB, .key = key)));
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_TX_MESSAGES), 3);
	CHECK_EQ(peer_value(pair.peer, 0, FI_TIDE_PEER_RX_MESSAGES), 3);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_TX_BYTES), SMALL + LARGE + KIB);
	CHECK_EQ(peer_value(pair.peer, 0, FI_TIDE_PEER_RX_BYTES), SMALL + LARGE + KIB);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_RX_MESSAGES), 1);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_RX_BYTES), SMALL);

	CHECK_OK(reset_peer(pair.self, 0));
	expect_one_turn(pair.self, pair.self->events[0].notice.epoch);
	for (enum fi_tide_peer_key count = FI_TIDE_PEER_TX_MESSAGES; count <= FI_TIDE_PEER_RX_BYTES;
	     count++)
		CHECK_EQ(peer_value(pair.self, 0, count), 0);
}

TEST(query, C5_gives_the_depth_of_each_queue)
{
	struct pair pair = pair_up();

	for (uint64_t i = 0; i < 2; i++)
		post_recv(pair.self, XFER(.tag = 1, .size = SMALL));
	for (uint64_t i = 0; i < 3; i++)
		deliver(pair.peer, XFER(.tag = 2, .size = SMALL));
	for (uint64_t i = 0; i < 4; i++)
		post_send(pair.self, XFER(.tag = 3, .size = LARGE));
	post_recv(pair.self, XFER(.addr = FI_ADDR_UNSPEC, .tag = 4, .size = SMALL));
	stall_bulk_from(pair.peer, pair.self, 5);

	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_RX_MATCHED), 1);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_RX_POSTED), 2);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_RX_UNEXPECTED), 3);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_TX_QUEUED), 4);
}

TEST(query, C5_a_snapshot_stands_still_and_checks_its_arguments)
{
	struct pair pair = pair_up();
	struct fid *snapshot = NULL;
	uint64_t state = 0;

	CHECK_EQ(fi_tide_peer_query(pair.self->ep, 1, 0, &snapshot), -FI_EINVAL);
	CHECK_EQ(fi_tide_peer_query(pair.self->ep, 0, 0, NULL), -FI_EINVAL);
	CHECK_EQ(fi_tide_peer_query(pair.self->ep, 0, 1, &snapshot), -FI_EBADFLAGS);
	CHECK_OK(fi_tide_peer_query(pair.self->ep, 0, 0, &snapshot));
	CHECK_TRUE(snapshot);

	node_kill(pair.peer);
	AWAIT(state_of(pair.self, 0) == FI_TIDE_LINK_DOWN);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_PATH), FI_TIDE_PATH_NONE);
	CHECK_OK(remove_peer(pair.self, 0));
	CHECK_OK(fi_tide_peer_get(snapshot, FI_TIDE_PEER_STATE, &state));
	CHECK_EQ(state, FI_TIDE_LINK_UP);
	CHECK_EQ(fi_tide_peer_get(snapshot, FI_TIDE_PEER_STATE, NULL), -FI_EINVAL);
	CHECK_EQ(fi_tide_peer_get(snapshot, (enum fi_tide_peer_key) 1000, &state), -FI_ENOSYS);
	CHECK_OK(fi_close(snapshot));
}

static const char *path_name(void)
{
	static const char *const names[] = {[FI_TIDE_PATH_SHM] = "shm",
					    [FI_TIDE_PATH_VERBS] = "verbs",
					    [FI_TIDE_PATH_TCP] = "tcp"};

	return names[expected_path()];
}

static size_t link_lines(struct pair pair, const char *change)
{
	char address[80], line[200];
	size_t size = sizeof(address);

	fi_av_straddr(pair.self->av, &pair.peer->name, address, &size);
	snprintf(line, sizeof(line), "link to %s over %s: %s", address, path_name(), change);
	return log_count(pair.self, line);
}

TEST(log, each_change_of_a_link_is_one_line)
{
	struct pair pair = (log_capture(NULL), pair_up());
	size_t lines = log_count(pair.self, "link to ");

	CHECK_EQ(link_lines(pair, "up ("), 1);
	expect_working(pair);
	CHECK_EQ(log_count(pair.self, "link to "), lines);

	node_close(pair.peer);
	expect_down(pair.self, 0);
	CHECK_EQ(link_lines(pair, "down ("), 1);
	CHECK_EQ(log_warnings(pair.self, ""), 0);
}

TEST(log, closing_an_endpoint_gives_its_traffic_over_all_epochs)
{
	struct pair pair = (log_capture(NULL), pair_up());
	char line[200];

	CHECK_OK(reset_peer(pair.self, 0));
	expect_down(pair.peer, FI_ECONNRESET);
	exchange(pair.self, 0, pair.peer, LARGE);
	node_close(pair.self);
	snprintf(line, sizeof(line),
		 "traffic over %s: sent 2 messages (%zu bytes), received 1 messages (%zu bytes)",
		 path_name(), SMALL + LARGE, SMALL);
	CHECK_EQ(log_count(NULL, line), 1);
	CHECK_EQ(log_count(NULL, "traffic over "), 1);
}

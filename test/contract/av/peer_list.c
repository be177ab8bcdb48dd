/* fi_tide_peer_list and fi_tide_peer_query_name, which also see peers that are not in the AV. */
#include <string.h>

#include "contract/harness/fixture.h"

#define NOBODY UINT64_C(0xdeadbeef)

static uint64_t take_value(struct fid *snapshot, enum fi_tide_peer_key key)
{
	uint64_t value;

	CHECK_OK(fi_tide_peer_get(snapshot, key, &value));
	CHECK_OK(fi_close(snapshot));
	return value;
}

static uint64_t by_name(struct node *self, const struct node *peer, enum fi_tide_peer_key key)
{
	struct fid *snapshot;
	int ret = fi_tide_peer_query_name(self->ep, &peer->name, peer->name_size, 0, &snapshot);

	CHECK_TRUE(!ret || ret == -FI_ENOENT);
	return ret ? NOBODY : take_value(snapshot, key);
}

/* The list must not have the peer twice. */
static uint64_t by_list(struct node *self, const struct node *peer, enum fi_tide_peer_key key)
{
	uint64_t found = NOBODY;
	struct fid *list, *snapshot;
	size_t count;

	CHECK_OK(fi_tide_peer_list(self->ep, 0, &list, &count));
	for (size_t i = 0; i < count; i++) {
		union name name;
		size_t size = sizeof(name);
		uint64_t value;

		CHECK_OK(fi_tide_peer_at(list, i, &snapshot));
		CHECK_OK(fi_tide_peer_name(snapshot, &name, &size));
		value = take_value(snapshot, key);
		if (size == peer->name_size && !memcmp(&name, &peer->name, size)) {
			CHECK_EQ(found, NOBODY);
			found = value;
		}
	}
	CHECK_OK(fi_close(list));
	return found;
}

static size_t listed(struct node *self)
{
	struct fid *list;
	size_t count;

	CHECK_OK(fi_tide_peer_list(self->ep, 0, &list, &count));
	CHECK_OK(fi_close(list));
	return count;
}

TEST(peer_list, a_sender_is_seen_before_and_after_its_insert)
{
	struct node *self = node_open(CONFIG()), *peer = node_spawn(CONFIG());

	CHECK_EQ(listed(self), 0);
	CHECK_EQ(by_name(self, peer, FI_TIDE_PEER_STATE), NOBODY);
	insert_peer(peer, self);
	deliver(peer, XFER(.size = SMALL));
	deliver(peer, XFER(.size = SMALL, .untagged = true));
	CHECK_EQ(by_name(self, peer, FI_TIDE_PEER_ADDR), FI_ADDR_NOTAVAIL);
	CHECK_EQ(by_name(self, peer, FI_TIDE_PEER_STATE), FI_TIDE_LINK_UP);
	CHECK_EQ(by_name(self, peer, FI_TIDE_PEER_PATH), expected_path());
	CHECK_EQ(by_name(self, peer, FI_TIDE_PEER_RX_UNEXPECTED), 2);
	CHECK_EQ(by_list(self, peer, FI_TIDE_PEER_ADDR), FI_ADDR_NOTAVAIL);

	insert_peer(self, self);
	CHECK_EQ(insert_peer(self, peer), 1);
	CHECK_EQ(by_name(self, peer, FI_TIDE_PEER_ADDR), 1);
	CHECK_EQ(by_list(self, peer, FI_TIDE_PEER_ADDR), 1);
	CHECK_EQ(by_list(self, peer, FI_TIDE_PEER_RX_UNEXPECTED), 2);
	CHECK_EQ(listed(self), 1);

	CHECK_OK(remove_peer(self, 1));
	AWAIT(!listed(self));
	CHECK_EQ(by_name(self, peer, FI_TIDE_PEER_STATE), NOBODY);
}

TEST(peer_list, a_dead_sender_stays_until_its_messages_are_taken)
{
	struct node *self = node_open(CONFIG()), *peer = node_spawn(CONFIG());

	insert_peer(peer, self);
	deliver(peer, XFER(.size = SMALL));
	node_kill(peer);
	AWAIT(by_name(self, peer, FI_TIDE_PEER_STATE) == FI_TIDE_LINK_DOWN);
	CHECK_EQ(by_list(self, peer, FI_TIDE_PEER_RX_UNEXPECTED), 1);
	expect_done(post_recv(self, XFER(.addr = ANY, .size = SMALL)));
	AWAIT(!listed(self));
}

TEST(peer_list, an_entry_is_listed_once_it_is_used)
{
	struct node *self = node_open(CONFIG()), *peer = node_open(CONFIG());

	insert_peer(self, peer);
	CHECK_EQ(by_name(self, peer, FI_TIDE_PEER_ADDR), 0);
	CHECK_EQ(by_name(self, peer, FI_TIDE_PEER_STATE), FI_TIDE_LINK_DOWN);
	CHECK_EQ(listed(self), 0);
	post_recv(self, XFER(.size = SMALL));
	post_recv(self, XFER(.size = SMALL, .untagged = true));
	CHECK_EQ(by_list(self, peer, FI_TIDE_PEER_RX_POSTED), 2);
	CHECK_EQ(by_list(self, peer, FI_TIDE_PEER_EPOCH), 0);
}

TEST(peer_list, an_endpoint_lists_its_own_peers_and_itself_once)
{
	struct node *self = node_open(CONFIG()), *other = node_open(CONFIG(.beside = self));
	struct node *peer = node_open(CONFIG());

	link_up(self, peer);
	deliver(self, XFER(.addr = insert_peer(self, self), .size = SMALL));
	CHECK_EQ(by_list(self, self, FI_TIDE_PEER_RX_UNEXPECTED), 1);
	CHECK_EQ(listed(self), 2);
	CHECK_EQ(listed(other), 0);
}

TEST(peer_list, X1_a_list_outlives_the_endpoint_and_bad_arguments_are_refused)
{
	struct node *self = pair_here(CONFIG(.srx = true)).self;
	struct fid *list, *snapshot, *other;
	size_t count, size = 1;
	union name name = {0};
	uint64_t value;

	CHECK_EQ(fi_tide_peer_list(self->ep, 1, &list, &count), -FI_EBADFLAGS);
	CHECK_EQ(fi_tide_peer_list(self->ep, 0, NULL, &count), -FI_EINVAL);
	CHECK_EQ(fi_tide_peer_list(self->ep, 0, &list, NULL), -FI_EINVAL);
	CHECK_EQ(fi_tide_peer_list(self->srx, 0, &list, &count), -FI_EINVAL);
	CHECK_EQ(fi_tide_peer_query_name(self->ep, &name, sizeof(name), 0, &other), -FI_EINVAL);
	CHECK_EQ(fi_tide_peer_query_name(self->ep, NULL, sizeof(name), 0, &other), -FI_EINVAL);
	name = self->name;
	CHECK_EQ(fi_tide_peer_query_name(self->ep, &name, 3, 0, &other), -FI_EINVAL);
	CHECK_EQ(fi_tide_peer_query_name(self->ep, &name, sizeof(name), 0, NULL), -FI_EINVAL);
	CHECK_EQ(fi_tide_peer_query_name(self->ep, &name, sizeof(name), 1, &other), -FI_EBADFLAGS);

	CHECK_OK(fi_tide_peer_list(self->ep, 0, &list, &count));
	node_close(self);
	CHECK_EQ(fi_tide_peer_at(list, count, &snapshot), -FI_EINVAL);
	CHECK_EQ(fi_tide_peer_at(list, 0, NULL), -FI_EINVAL);
	CHECK_EQ(fi_tide_peer_get(list, FI_TIDE_PEER_STATE, &value), -FI_EINVAL);
	CHECK_OK(fi_tide_peer_at(list, 0, &snapshot));
	CHECK_OK(fi_close(list));
	CHECK_EQ(fi_tide_peer_at(snapshot, 0, &other), -FI_EINVAL);
	CHECK_EQ(fi_tide_peer_name(snapshot, &name, &size), -FI_ETOOSMALL);
	CHECK_EQ(size, self->name_size);
	CHECK_EQ(take_value(snapshot, FI_TIDE_PEER_STATE), FI_TIDE_LINK_UP);
}

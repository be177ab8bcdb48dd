/* A3 and A4: whom a receive takes messages from, and which source its completion names. */
#include <string.h>

#include "compat/ofi.h"
#include "contract/harness/fixture.h"

/* The source that a message from that node is reported with. It must know `self` as index 0. */
static fi_addr_t source_of(struct node *self, struct node *sender)
{
	post_send(sender, XFER(.size = SMALL, .seed = 1));
	return expect_payload(post_recv(self, XFER(.addr = ANY, .size = SMALL)), SMALL, 1)->source;
}

static struct node *spawn_unknown_peer(struct node *self)
{
	struct node *peer = node_spawn(CONFIG());

	insert_peer(peer, self);
	return peer;
}

TEST(sources, a_directed_receive_takes_only_its_peers_messages)
{
	struct pair pair = pair_apart(CONFIG());
	struct node *other = node_spawn(CONFIG());

	CHECK_EQ(link_up(pair.self, other), 1);
	for (int untagged = 0; untagged < 2; untagged++) {
		struct xfer xfer = {.size = SMALL, .untagged = untagged, .seed = 1};
		struct op *directed = post_recv(pair.self, xfer);

		deliver(other, xfer);
		expect_pending(directed);
		xfer.seed = 2;
		deliver(pair.peer, xfer);
		CHECK_EQ(expect_payload(directed, SMALL, 2)->source, 0);
		xfer.addr = 1;
		CHECK_EQ(expect_payload(post_recv(pair.self, xfer), SMALL, 1)->source, 1);
	}
}

/* A receive remembers its source's index, which must not outlast the entry. */
static void reuse_a_remembered_index(struct config config, bool untagged)
{
	struct pair pair = pair_here(config);
	struct node *heir = node_open(CONFIG());
	struct xfer xfer = {.size = SMALL, .untagged = untagged, .seed = 1};
	struct op *directed;

	for (unsigned i = 0; i < 3; i++) {
		directed = post_recv(pair.self, xfer);
		deliver(pair.peer, xfer);
		expect_payload(directed, SMALL, 1);
	}
	CHECK_OK(remove_peer(pair.self, 0));
	CHECK_EQ(op_try(op_new(pair.self, OP_RECV, xfer)), -FI_EINVAL);

	CHECK_EQ(link_up(pair.self, heir), 0);
	directed = post_recv(pair.self, xfer);
	deliver(pair.peer, xfer);
	CHECK_TRUE(!directed->done);
	xfer.seed = 2;
	deliver(heir, xfer);
	CHECK_EQ(expect_payload(directed, SMALL, 2)->source, 0);
	xfer.addr = ANY;
	CHECK_EQ(expect_payload(post_recv(pair.self, xfer), SMALL, 1)->source, FI_ADDR_NOTAVAIL);
}

TEST(sources, A3_the_last_receives_index_is_refused_once_free_and_then_means_its_next_owner)
{
	for (unsigned way = 0; way < 4; way++) {
		check_case("way %u", way);
		reuse_a_remembered_index(CONFIG(.srx = way & 1), way & 2);
	}
}

TEST(sources, A3_the_last_receives_index_does_not_outlast_its_av)
{
	struct pair pair = pair_here(CONFIG(.srx = true));

	for (unsigned i = 0; i < 3; i++) {
		struct op *directed = post_recv(pair.self, XFER(.size = SMALL));

		deliver(pair.peer, XFER(.size = SMALL, .seed = 1));
		expect_payload(directed, SMALL, 1);
	}
	node_close(pair.peer);
	CLOSE(pair.self->ep);
	CLOSE(pair.self->av);
	CHECK_EQ(op_try(op_new(pair.self, OP_RECV, XFER(.size = SMALL))), -FI_EINVAL);
}

TEST(sources, A3_without_FI_DIRECTED_RECV_the_source_is_not_checked)
{
	struct node *self = node_open(CONFIG(.caps = FI_TAGGED)), *peer = spawn_unknown_peer(self);
	struct op *on_empty_av = post_recv(self, XFER(.addr = 0, .size = SMALL));
	struct op *on_removed =
		post_recv(self, XFER(.addr = insert_peer(self, self), .size = SMALL));

	CHECK_OK(remove_peer(self, 0));
	for (uint64_t seed = 1; seed <= 2; seed++)
		post_send(peer, XFER(.size = SMALL, .seed = seed));
	expect_payload(on_empty_av, SMALL, 1);
	expect_payload(on_removed, SMALL, 2);
}

TEST(sources, A3_a_claim_is_found_by_its_context_alone)
{
	struct node *self = node_open(CONFIG()), *peer = spawn_unknown_peer(self);
	struct op *claim;

	deliver(peer, XFER(.tag = 5, .size = SMALL, .seed = 1));
	claim = post_recv(self,
			  XFER(.addr = ANY, .tag = 5, .size = SMALL, .flags = FI_PEEK | FI_CLAIM));
	expect_done(claim);
	claim->xfer = XFER(.addr = 0, .tag = 6, .size = SMALL, .flags = FI_CLAIM);
	CHECK_EQ(expect_payload(op_post(claim), SMALL, 1)->entry.tag, 5);
}

TEST(sources, A4_an_unknown_peer_matches_wildcards_until_it_is_inserted)
{
	static const size_t sizes[] = {SMALL, LARGE, 0, SMALL};

	for (int srx = 0; srx < 2; srx++) {
		struct node *self = node_open(CONFIG(.srx = srx)), *peer = spawn_unknown_peer(self);
		struct op *directed = post_recv(self, XFER(.addr = insert_peer(self, self)));

		CHECK_EQ(source_of(self, peer), FI_ADDR_NOTAVAIL);
		for (size_t i = 0; i < COUNT_OF(sizes); i++)
			post_send(peer, XFER(.size = sizes[i], .seed = i));
		deliver(peer, XFER(.tag = 1));
		expect_pending(directed);

		CHECK_EQ(insert_peer(self, peer), 1);
		for (size_t i = 0; i < COUNT_OF(sizes); i++) {
			struct op *receive = post_recv(self, XFER(.addr = 1, .size = LARGE));

			CHECK_EQ(expect_payload(receive, sizes[i], i)->source, 1);
		}
		exchange(self, 1, peer, SMALL);
		CHECK_EQ(peer_value(self, 1, FI_TIDE_PEER_EPOCH), 1);
	}
}

TEST(sources, A4_FI_SOURCE_ERR_carries_the_unknown_peers_address)
{
	struct node *self = node_open(CONFIG(.caps = DEFAULT_CAPS | FI_SOURCE_ERR));
	struct node *peer = spawn_unknown_peer(self);
	const struct completion *got;

	for (size_t size = SMALL; size <= LARGE; size *= LARGE / SMALL) {
		struct xfer xfer = {
			.tag = 7, .size = size, .seed = 1, .data = 9, .flags = FI_REMOTE_CQ_DATA};
		struct op *receive = post_recv(self, XFER(.addr = ANY, .tag = 7, .size = size));

		post_send(peer, xfer);
		got = expect_error(receive, FI_EADDRNOTAVAIL);
		CHECK_TRUE(got->entry.len == size && got->entry.tag == 7 && got->entry.data == 9);
		CHECK_TRUE(op_holds(receive, 0, size, 1));
		CHECK_EQ(got->entry.err_data_size, peer->name_size);
		CHECK_OK(memcmp(&got->sender, &peer->name, peer->name_size));
	}
	CHECK_EQ(insert_name(self, &got->sender), 0);
	CHECK_EQ(source_of(self, peer), 0);
}

TEST(sources, a_user_id_given_at_the_insert_lasts_until_the_removal)
{
	struct node *self = node_open(CONFIG(.caps = DEFAULT_CAPS | FI_AV_USER_ID));
	struct node *peer = spawn_unknown_peer(self);
	fi_addr_t addr = 4711;

	CHECK_EQ(fi_av_insert(self->av, &peer->name, 1, &addr, FI_AV_USER_ID, NULL), 1);
	CHECK_EQ(addr, 0);
	CHECK_EQ(source_of(self, peer), 4711);
	CHECK_OK(remove_peer(self, 0));
	CHECK_EQ(insert_peer(self, peer), 0);
	CHECK_EQ(source_of(self, peer), 0);
}

TEST(sources, an_av_opened_for_user_ids_reports_none_until_one_is_set)
{
	struct node *self =
		node_open(CONFIG(.caps = DEFAULT_CAPS | FI_AV_USER_ID, .av_flags = FI_AV_USER_ID));
	struct node *peer = spawn_unknown_peer(self);
	const struct tide_ops_av *ops = (const void *) self->av->ops;

	CHECK_TRUE(ops->size >= sizeof(*ops));
	CHECK_EQ(insert_peer(self, peer), 0);
	CHECK_EQ(source_of(self, peer), FI_ADDR_NOTAVAIL);
	CHECK_EQ(ops->set_user_id(self->av, 1, 4711, 0), -FI_EINVAL);
	CHECK_OK(ops->set_user_id(self->av, 0, 4711, 0));
	CHECK_EQ(source_of(self, peer), 4711);
}

TEST(sources, endpoints_share_an_av_and_nothing_else)
{
	struct node *nodes[] = {node_open(CONFIG()), NULL, NULL}, *peer = node_spawn(CONFIG());

	for (size_t i = 0; i < COUNT_OF(nodes); i++) {
		if (i)
			nodes[i] = node_open(CONFIG(.beside = nodes[0]));
		deliver(peer, XFER(.addr = insert_peer(peer, nodes[i]), .size = SMALL, .seed = i));
		if (i == 1)
			CHECK_EQ(insert_peer(nodes[i], peer), 0);
	}
	for (size_t i = COUNT_OF(nodes); i--;) {
		CHECK_EQ(expect_payload(post_recv(nodes[i], XFER(.size = SMALL)), SMALL, i)->source,
			 0);
		exchange(nodes[i], 0, peer, LARGE);
		CHECK_EQ(fi_close(&nodes[0]->av->fid), -FI_EBUSY);
		node_close(nodes[i]);
	}
}

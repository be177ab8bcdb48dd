/* FI_TAGGED_DIRECTED_RECV and FI_TAGGED_MULTI_RECV, and sections A and P for each. */
#include "contract/api/version.h"
#include "contract/harness/fixture.h"

#define DIRECTED TIDE_FI_TAGGED_DIRECTED_RECV
#define MULTI TIDE_FI_TAGGED_MULTI_RECV
#define CAPS (FI_MSG | FI_TAGGED | FI_SOURCE | DIRECTED | MULTI)

#define PEER 0
#define OTHER 1
#define TAG 0x500

/* The receive capabilities that are granted, or 0 if the hints are refused. */
static uint64_t granted(uint32_t version, enum fi_ep_type type, uint64_t caps)
{
	struct fi_info *hints = hints_for(CONFIG(.type = type)), *info = NULL;
	uint64_t result;

	hints->caps = caps;
	result = fi_getinfo(version, NULL, NULL, 0, hints, &info) ? 0 : info->rx_attr->caps;
	CHECK_TRUE(!info || (info->caps & result) == result);
	fi_freeinfo(hints);
	fi_freeinfo(info);
	return result;
}

TEST(tagged_caps, X4_an_older_api_has_neither)
{
	struct node *self = node_open(CONFIG());
	struct fi_rx_attr attr = {.caps = CAPS};

	CHECK_EQ(granted(TEST_VERSION, FI_EP_RDM, FI_TAGGED | DIRECTED), 0);
	CHECK_EQ(granted(TEST_VERSION, FI_EP_RDM, FI_TAGGED | MULTI), 0);
	CHECK_EQ(granted(TEST_VERSION, FI_EP_RDM, 0) & (FI_TAGGED | DIRECTED | MULTI), FI_TAGGED);
	CHECK_OK(fi_srx_context(self->domain, &attr, &self->srx, NULL));
	self->rx = self->srx;
	CHECK_EQ(op_try(op_new(self, OP_RECV, XFER(.flags = FI_MULTI_RECV))), -FI_EBADFLAGS);
}

TEST(tagged_caps, A3_each_comes_when_it_is_asked_for)
{
	const uint64_t all = FI_DIRECTED_RECV | DIRECTED | MULTI;
	uint32_t version = need_version_2();

	CHECK_EQ(granted(version, FI_EP_RDM, FI_TAGGED) & all, 0);
	CHECK_EQ(granted(version, FI_EP_RDM, FI_TAGGED | DIRECTED) & all, DIRECTED);
	CHECK_EQ(granted(version, FI_EP_RDM, FI_TAGGED | MULTI) & all, MULTI);
	CHECK_EQ(granted(version, FI_EP_RDM, 0) & all, FI_DIRECTED_RECV);
	/* MPICH asks under an older API for what a wildcard gave it. */
	CHECK_TRUE(granted(TEST_VERSION, FI_EP_RDM, granted(version, FI_EP_RDM, 0)));
	CHECK_EQ(granted(version, FI_EP_MSG, FI_TAGGED | MULTI) & all, MULTI);
	CHECK_EQ(granted(version, FI_EP_MSG, FI_TAGGED | DIRECTED), 0);
}

struct scene {
	struct node *self, *peer, *other;
	bool by_av; /* fi_av_remove, or else fi_tide_srx_remove_peer */
};

static void each_scene(void (*scenario)(struct scene scene), unsigned kinds)
{
	for (unsigned kind = 0; kind < kinds; kind++) {
		struct scene scene = {.self = node_open(CONFIG_2(.caps = CAPS, .srx = kind & 1)),
				      .by_av = !(kind & 2)};

		check_case("kind %u", kind);
		scene.peer = node_spawn(CONFIG());
		scene.other = node_open(CONFIG());
		CHECK_EQ(link_up(scene.self, scene.peer), PEER);
		CHECK_EQ(link_up(scene.self, scene.other), OTHER);
		scenario(scene);
		expect_quiet(scene.self);
		node_close(scene.self);
		node_close(scene.other);
		node_close(scene.peer);
	}
}

/* Two kinds of scene differ in their receive context, and four in their removal as well. */
#define SCENE_TEST(name, kinds)                                                                    \
	static void name(struct scene scene);                                                      \
	TEST(tagged_caps, name)                                                                    \
	{                                                                                          \
		each_scene(name, kinds);                                                           \
	}                                                                                          \
	static void name(struct scene scene)

static void purge(struct scene scene)
{
	CHECK_OK(scene.by_av ? remove_peer(scene.self, PEER)
			     : fi_tide_srx_remove_peer(scene.self->rx, PEER, 0, NULL));
}

static struct op *post_buffer(struct node *node, fi_addr_t addr, size_t size)
{
	return post_recv(node, XFER(.addr = addr, .size = size, .tag = TAG, .ignore = 0xff,
				    .flags = FI_MULTI_RECV));
}

/* A long slice may complete after a later one, so each is looked for by its place. */
static void expect_slice(struct op *buffer, size_t offset, struct xfer sent, fi_addr_t source)
{
	for (size_t i = 0; i < buffer->slice_count; i++) {
		const struct completion *got = &buffer->slices[i];

		if (got->entry.err || got->entry.buf != buffer->buffer + offset)
			continue;
		CHECK_EQ(got->entry.flags & ~FI_MULTI_RECV, FI_TAGGED | FI_RECV);
		CHECK_EQ(got->entry.len, sent.size);
		CHECK_EQ(got->entry.tag, sent.tag);
		CHECK_EQ(got->source, source);
		CHECK_TRUE(op_holds(buffer, offset, sent.size, sent.seed));
		return;
	}
	fail_at(HERE, "no slice starts at %zu", offset);
}

/* The second round starts with an unexpected message, which keeps a receive off the fast path. */
SCENE_TEST(A3_only_tagged_receives_are_directed, 2)
{
	for (unsigned round = 0; round < 2; round++) {
		struct op *tagged = post_recv(scene.self, XFER(.addr = PEER, .size = SMALL));
		struct op *untagged =
			post_recv(scene.self, XFER(.addr = PEER, .size = SMALL, .untagged = true));

		deliver(scene.other, XFER(.size = SMALL, .seed = 1));
		deliver(scene.other, XFER(.size = SMALL, .seed = 2, .untagged = true));
		deliver(scene.peer, XFER(.size = SMALL, .seed = 3));
		CHECK_EQ(expect_payload(tagged, SMALL, 3)->source, PEER);
		CHECK_EQ(expect_payload(untagged, SMALL, 2)->source, OTHER);
	}
	expect_error(post_recv(scene.self, XFER(.addr = PEER, .flags = FI_PEEK)), FI_ENOMSG);
	CHECK_EQ(op_try(op_new(scene.self, OP_RECV, XFER(.addr = 9))), -FI_EINVAL);
	CHECK_EQ(op_try(op_new(scene.self, OP_RECV, XFER(.addr = 9, .flags = FI_MULTI_RECV))),
		 -FI_EINVAL);
	deliver(scene.other, XFER(.untagged = true));
	expect_done(post_recv(scene.self, XFER(.addr = 9, .untagged = true)));
}

SCENE_TEST(a_buffer_packs_the_messages_whose_tags_match, 2)
{
	const struct xfer sent[] = {{.tag = TAG + 1, .size = SMALL, .seed = 1},
				    {.tag = TAG + 2, .size = LARGE, .seed = 2},
				    {.tag = TAG + 3, .size = 8 * KIB, .seed = 3}};
	const size_t room = SMALL + LARGE + 8 * KIB;

	for (unsigned early = 0; early < 2; early++) {
		struct op *buffer = early ? post_buffer(scene.self, ANY, room) : NULL;
		size_t offset = 0;

		for (size_t i = 0; i < COUNT_OF(sent); i++) {
			post_send(scene.peer, XFER(.tag = 2 * TAG, .size = SMALL, .seed = i));
			post_send(scene.peer, sent[i]);
		}
		deliver(scene.peer, XFER(.tag = TAG, .size = SMALL, .seed = 4));
		if (!buffer)
			buffer = post_buffer(scene.self, ANY, room);
		expect_done(buffer);
		CHECK_EQ(buffer->slice_count, COUNT_OF(sent));
		for (size_t i = 0; i < COUNT_OF(sent); offset += sent[i++].size) {
			expect_slice(buffer, offset, sent[i], PEER);
			expect_payload(post_recv(scene.self, XFER(.tag = 2 * TAG, .size = SMALL)),
				       SMALL, i);
		}
		expect_payload(post_recv(scene.self, XFER(.tag = TAG, .size = SMALL)), SMALL, 4);
	}
}

SCENE_TEST(a_buffer_keeps_its_place_among_the_receives, 2)
{
	const struct xfer single = {.tag = TAG, .size = SMALL};
	struct op *before = post_recv(scene.self, single);
	struct op *buffer = post_buffer(scene.self, ANY, 2 * SMALL);
	struct op *after = post_recv(scene.self, single);

	for (uint64_t seed = 0; seed < 4; seed++)
		post_send(scene.peer, XFER(.tag = TAG, .size = SMALL, .seed = seed));
	expect_payload(before, SMALL, 0);
	expect_done(buffer);
	CHECK_TRUE(op_holds(buffer, 0, SMALL, 1) && op_holds(buffer, SMALL, SMALL, 2));
	expect_payload(after, SMALL, 3);
}

SCENE_TEST(A4_an_unknown_peer_fills_a_wildcard_buffer_and_once_inserted_its_own, 2)
{
	const struct xfer sent = {.tag = TAG, .size = SMALL, .seed = 1};
	struct op *directed = post_buffer(scene.self, OTHER, SMALL);
	struct op *wildcard = post_buffer(scene.self, ANY, SMALL), *own;

	CHECK_OK(remove_peer(scene.self, PEER));
	for (unsigned i = 0; i < 3; i++)
		deliver(scene.peer, sent);
	expect_done(wildcard);
	expect_slice(wildcard, 0, sent, FI_ADDR_NOTAVAIL);
	own = post_buffer(scene.self, insert_peer(scene.self, scene.peer), 2 * SMALL);
	expect_done(own);
	expect_slice(own, 0, sent, PEER);
	expect_slice(own, SMALL, sent, PEER);
	CHECK_EQ(directed->slice_count, 0);
}

SCENE_TEST(P1_tagged_receives_directed_at_the_peer_are_cancelled_and_untagged_ones_stay, 4)
{
	struct op *used = post_buffer(scene.self, PEER, LARGE);
	struct op *unused = post_buffer(scene.self, PEER, LARGE);
	struct op *single = post_recv(scene.self, XFER(.addr = PEER));
	struct op *untagged = post_recv(scene.self, XFER(.addr = PEER, .untagged = true));
	struct op *wildcard = post_buffer(scene.self, ANY, SMALL);

	deliver(scene.peer, XFER(.tag = TAG, .size = SMALL));
	AWAIT(used->slice_count == 1);
	purge(scene);
	expect_cancelled(used);
	expect_cancelled(unused);
	expect_cancelled(single);
	CHECK_TRUE(used->slice_count == 2 && unused->slice_count == 1);
	CHECK_EQ(used->result.entry.flags, FI_TAGGED | FI_RECV | FI_MULTI_RECV);
	post_send(scene.other, XFER(.untagged = true));
	post_send(scene.other, XFER(.tag = TAG, .size = SMALL, .seed = 1));
	expect_done(untagged);
	expect_payload(wildcard, SMALL, 1);
}

SCENE_TEST(P2_P5_a_later_buffer_gets_only_what_the_peer_sent_after_its_removal, 4)
{
	const struct xfer later = {.tag = TAG, .size = SMALL, .seed = 2};
	struct op *buffer;

	deliver(scene.peer, XFER(.tag = TAG, .size = SMALL, .seed = 1));
	purge(scene);
	buffer = post_buffer(scene.self, ANY, SMALL);
	post_send(scene.peer, later);
	expect_done(buffer);
	expect_slice(buffer, 0, later, scene.by_av ? FI_ADDR_NOTAVAIL : PEER);
}

static void let_the_sender_fail(struct scene scene, struct op *send)
{
	pair_hold((struct pair){scene.self, scene.peer}, false);
	expect_error(send, FI_ECONNRESET);
	exchange(scene.peer, 0, scene.self, SMALL);
}

SCENE_TEST(P3_a_wildcard_buffer_loses_only_the_peers_slice, 4)
{
	const struct xfer sent = {.tag = TAG + 1, .size = LARGE, .seed = 2};
	struct op *buffer = post_buffer(scene.self, ANY, BULK + LARGE);
	struct op *send = half_fill(scene.peer, buffer);

	purge(scene);
	op_erase(buffer);
	let_the_sender_fail(scene, send);
	CHECK_TRUE(!buffer->done);
	post_send(scene.other, sent);
	op_wait(buffer);
	CHECK_TRUE(slices_with(buffer, FI_ECANCELED) == 1 && buffer->slice_count == 2);
	expect_slice(buffer, BULK, sent, OTHER);
	CHECK_TRUE(op_blank(buffer, 0, BULK));
}

SCENE_TEST(P3_a_directed_buffer_that_is_being_filled_is_released_once, 4)
{
	struct op *buffer = post_buffer(scene.self, PEER, BULK + LARGE);
	struct op *send = half_fill(scene.peer, buffer);

	purge(scene);
	expect_cancelled(buffer);
	op_drop_buffer(buffer);
	let_the_sender_fail(scene, send);
}

SCENE_TEST(P6_an_unread_slice_is_not_credited_to_the_next_owner, 2)
{
	const struct xfer sent = {.tag = TAG, .size = SMALL, .flags = FI_MATCH_COMPLETE};
	struct op *buffer = post_buffer(scene.self, ANY, 2 * SMALL), *send;

	node_hold(scene.self, true);
	send = post_send(scene.peer, sent);
	AWAIT((fi_cq_read(scene.self->cq, NULL, 0), send->done));
	purge(scene);
	CHECK_EQ(insert_peer(scene.self, scene.self), PEER);
	node_hold(scene.self, false);
	post_send(scene.other, sent);
	expect_done(buffer);
	expect_slice(buffer, 0, sent, FI_ADDR_NOTAVAIL);
	expect_slice(buffer, SMALL, sent, OTHER);
}

TEST(tagged_caps, a_default_of_FI_MULTI_RECV_reaches_tagged_receives_only_with_the_capability)
{
	for (unsigned with = 0; with < 2; with++) {
		struct node *self = node_open(
			CONFIG_2(.caps = with ? CAPS : CAPS & ~MULTI, .rx_flags = FI_MULTI_RECV));
		struct op *buffer = op_new(
			self, OP_RECV, XFER(.size = 2 * SMALL, .flags = with ? FI_MULTI_RECV : 0));

		insert_peer(self, self);
		CHECK_OK(fi_trecv(self->ep, buffer->buffer, 2 * SMALL, NULL, ANY, 0, 0, buffer));
		for (unsigned i = 0; i < 2; i++)
			deliver(self, XFER(.size = SMALL, .seed = 1));
		expect_done(buffer);
		CHECK_EQ(op_holds(buffer, SMALL, SMALL, 1), with);
		CHECK_EQ(op_try(op_new(self, OP_RECV, XFER(.flags = FI_MULTI_RECV))),
			 with ? 0 : -FI_EBADFLAGS);
		CHECK_EQ(op_try(op_new(self, OP_RECV, XFER(.flags = FI_MULTI_RECV | FI_PEEK))),
			 -FI_EBADFLAGS);
	}
}

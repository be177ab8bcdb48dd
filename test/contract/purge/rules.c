/* P1 to P3, P5 and P6, for both kinds of removal, on a private and on a shared receive context. */
#include "contract/harness/fixture.h"

#define PEER 0
#define OTHER 1
#define PURGED(...) ((struct fi_tide_purged){__VA_ARGS__})

struct scene {
	struct node *self, *peer, *other;
	bool by_av_remove; /* fi_av_remove, or else fi_tide_srx_remove_peer */
};

static void each_scene(void (*scenario)(struct scene scene))
{
	struct node *peer_host = node_spawn(CONFIG(.bare = true));

	for (unsigned kind = 0; kind < 4; kind++) {
		struct scene scene = {.self = node_open(CONFIG(.srx = kind & 1)),
				      .by_av_remove = kind & 2};

		check_case("%s, %s context", scene.by_av_remove ? "fi_av_remove" : "extension",
			   kind & 1 ? "shared" : "private");
		scene.peer = node_spawn(CONFIG(.beside = peer_host));
		scene.other = node_open(CONFIG());
		CHECK_EQ(link_up(scene.self, scene.peer), PEER);
		CHECK_EQ(link_up(scene.self, scene.other), OTHER);
		scenario(scene);

		node_hold(scene.self, false);
		exchange(scene.other, 0, scene.self, SMALL);
		expect_quiet(scene.self);
		node_close(scene.self);
		node_close(scene.other);
		node_close(scene.peer);
		CHECK_OK(remove_peer(peer_host, 0));
	}
}

#define PURGE_TEST(name)                                                                           \
	static void name(struct scene scene);                                                      \
	TEST(purge, name)                                                                          \
	{                                                                                          \
		each_scene(name);                                                                  \
	}                                                                                          \
	static void name(struct scene scene)

static void purge(struct scene scene, struct fi_tide_purged wanted)
{
	struct fi_tide_purged purged;

	if (scene.by_av_remove) {
		CHECK_OK(remove_peer(scene.self, PEER));
		return;
	}
	CHECK_OK(fi_tide_srx_remove_peer(scene.self->rx, PEER, 0, &purged));
	CHECK_EQ(purged.posted, wanted.posted);
	CHECK_EQ(purged.unexpected, wanted.unexpected);
	CHECK_EQ(purged.matched, wanted.matched);
}

PURGE_TEST(P1_directed_receives_are_cancelled_and_the_rest_keep_their_order)
{
	const struct xfer directed[] = {{.size = SMALL},
					{.size = SMALL, .tag = 1, .ignore = 0xff00},
					{.size = SMALL, .untagged = true},
					{.size = LARGE, .untagged = true, .flags = FI_MULTI_RECV}};
	struct op *cancelled[COUNT_OF(directed)], *kept[COUNT_OF(directed)];

	for (size_t i = 0; i < COUNT_OF(directed); i++) {
		cancelled[i] = post_recv(scene.self, directed[i]);
		kept[i] = post_recv(scene.self, XFER(.addr = i == 2 ? OTHER : ANY, .size = SMALL));
	}
	purge(scene, PURGED(.posted = COUNT_OF(directed)));
	for (size_t i = 0; i < COUNT_OF(directed); i++) {
		expect_cancelled(cancelled[i]);
		post_send(scene.other, XFER(.size = SMALL, .seed = i));
	}
	for (size_t i = 0; i < COUNT_OF(directed); i++)
		expect_payload(kept[i], SMALL, i);
}

PURGE_TEST(P2_unexpected_messages_are_gone_and_sends_that_waited_on_them_fail)
{
	struct op *large = post_send(scene.peer, XFER(.tag = 1, .size = LARGE));
	struct op *unmatched = post_send(scene.peer, XFER(.tag = 1, .flags = FI_MATCH_COMPLETE));

	deliver(scene.peer, XFER(.tag = 1, .size = SMALL));
	deliver(scene.peer, XFER(.untagged = true, .size = SMALL));
	deliver(scene.other, XFER(.tag = 1, .size = SMALL, .seed = 1));
	purge(scene, PURGED(.unexpected = 4));
	CHECK_EQ(insert_peer(scene.self, scene.peer), PEER);

	expect_payload(post_recv(scene.self, XFER(.addr = ANY, .tag = 1, .size = SMALL)), SMALL, 1);
	expect_error(large, FI_ECONNRESET);
	expect_error(unmatched, FI_ECONNRESET);
	expect_no_message(scene.self, 1);
	expect_pending(post_recv(scene.self, XFER(.untagged = true, .size = SMALL)));
}

PURGE_TEST(P2_memory_and_credit_are_released)
{
	struct flood flood = {.size = 4 * KIB};
	size_t before = usage_of(NULL).heap, count = 2000;

	for (unsigned round = 0; round < 2; round++) {
		flood.limit += count;
		flood_all(scene.peer, &flood);
		expect_unexpected(scene.self, count);
		purge(scene, PURGED(.unexpected = count));
		AWAIT(usage_of(NULL).heap < before + count * flood.size / 4);
		CHECK_EQ(insert_peer(scene.self, scene.peer), PEER);
	}
}

/* The sender has gone on for as long as it could, and then been told. */
static void let_the_sender_fail(struct scene scene, struct op *send)
{
	pair_hold((struct pair){scene.self, scene.peer}, false);
	expect_error(send, FI_ECONNRESET);
	exchange(scene.peer, 0, scene.self, SMALL);
}

PURGE_TEST(P3_a_half_filled_buffer_is_never_written_again)
{
	struct op *receive = post_recv(scene.self, XFER(.addr = ANY, .size = BULK));
	struct op *send = half_fill(scene.peer, receive);

	purge(scene, PURGED(.matched = 1));
	op_erase(receive);
	expect_cancelled(receive);
	let_the_sender_fail(scene, send);
	CHECK_TRUE(op_blank(receive, 0, BULK));
}

static struct op *post_multi(struct scene scene, fi_addr_t addr, size_t size)
{
	return post_recv(scene.self, XFER(.addr = addr, .size = size, .untagged = true,
					  .flags = FI_MULTI_RECV));
}

PURGE_TEST(P3_a_multi_receive_buffer_loses_only_that_slice)
{
	struct op *buffer = post_multi(scene, ANY, BULK + LARGE);
	struct op *send = half_fill(scene.peer, buffer);

	purge(scene, PURGED(.matched = 1));
	let_the_sender_fail(scene, send);
	CHECK_TRUE(!buffer->done);
	post_send(scene.other, XFER(.untagged = true, .size = LARGE, .seed = 2));
	op_wait(buffer);
	CHECK_TRUE(slices_with(buffer, FI_ECANCELED) == 1 && slices_with(buffer, 0) == 1);
	CHECK_TRUE(op_holds(buffer, BULK, LARGE, 2));
}

PURGE_TEST(P3_a_multi_receive_buffer_that_the_slice_used_up_is_released_once)
{
	struct op *buffer = post_multi(scene, ANY, BULK), *send = half_fill(scene.peer, buffer);

	purge(scene, PURGED(.matched = 1));
	node_drive(scene.self);
	CHECK_TRUE(buffer->done && slices_with(buffer, FI_ECANCELED) == 1);
	op_drop_buffer(buffer);
	let_the_sender_fail(scene, send);
}

PURGE_TEST(P3_a_directed_multi_receive_buffer_is_released_once)
{
	struct op *buffer = post_multi(scene, PEER, BULK + LARGE),
		  *send = half_fill(scene.peer, buffer);

	purge(scene, PURGED(.posted = 1, .matched = 1));
	expect_cancelled(buffer);
	op_drop_buffer(buffer);
	let_the_sender_fail(scene, send);
}

PURGE_TEST(P3_a_claimed_message_is_dropped)
{
	struct op *large = post_send(scene.peer, XFER(.size = LARGE)), *claims[2];

	deliver(scene.peer, XFER(.size = SMALL));
	for (size_t i = 0; i < COUNT_OF(claims); i++) {
		claims[i] = post_recv(scene.self, XFER(.size = LARGE, .flags = FI_PEEK | FI_CLAIM));
		expect_done(claims[i]);
	}
	purge(scene, PURGED(.matched = 2));
	expect_error(large, FI_ECONNRESET);
	for (size_t i = 0; i < COUNT_OF(claims); i++) {
		claims[i]->xfer.flags = FI_CLAIM;
		expect_cancelled(op_post(claims[i]));
		CHECK_TRUE(op_blank(claims[i], 0, LARGE));
	}
}

/* The peer is held, so it sends the later messages before it has heard of the removal. */
PURGE_TEST(P5_unread_data_is_dropped_and_later_data_arrives)
{
	/* The large one is last: whatever followed it might not have reached this host. */
	static const size_t sizes[] = {SMALL, 0, 8 * KIB, LARGE};
	struct op *first = post_recv(scene.self, XFER(.addr = ANY, .size = LARGE)),
		  *sends[COUNT_OF(sizes)];

	pair_hold((struct pair){scene.self, scene.peer}, true);
	for (size_t i = 0; i < COUNT_OF(sizes); i++)
		post_send(scene.peer, XFER(.size = sizes[i], .seed = 9));
	node_drive(scene.peer);
	if (scene.by_av_remove) {
		CHECK_OK(remove_peer(scene.self, PEER));
		CHECK_EQ(insert_peer(scene.self, scene.self), PEER);
	} else {
		CHECK_OK(fi_tide_srx_remove_peer(scene.self->rx, PEER, 0, NULL));
	}
	for (size_t i = 0; i < COUNT_OF(sizes); i++)
		sends[i] = post_send(scene.peer, XFER(.size = sizes[i], .seed = i));

	pair_hold((struct pair){scene.self, scene.peer}, false);
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		struct op *receive = i ? post_recv(scene.self, first->xfer) : first;

		CHECK_EQ(expect_payload(receive, sizes[i], i)->source,
			 scene.by_av_remove ? FI_ADDR_NOTAVAIL : PEER);
		expect_done(sends[i]);
	}
	expect_no_message(scene.self, 0);
}

PURGE_TEST(P6_an_unread_completion_is_not_credited_to_the_next_owner)
{
	struct node *senders[] = {scene.peer, scene.other};
	struct op *receives[COUNT_OF(senders)];

	node_hold(scene.self, true);
	for (size_t i = 0; i < COUNT_OF(senders); i++) {
		struct op *send = post_send(
			senders[i], XFER(.size = SMALL, .seed = i, .flags = FI_MATCH_COMPLETE));

		receives[i] = post_recv(scene.self, XFER(.addr = i, .size = SMALL));
		AWAIT((fi_cq_read(scene.self->cq, NULL, 0), send->done));
	}
	purge(scene, PURGED(0));
	CHECK_EQ(insert_peer(scene.self, scene.self), scene.by_av_remove ? PEER : OTHER + 1);
	node_hold(scene.self, false);
	CHECK_EQ(expect_payload(receives[PEER], SMALL, PEER)->source,
		 scene.by_av_remove ? FI_ADDR_NOTAVAIL : PEER);
	CHECK_EQ(expect_payload(receives[OTHER], SMALL, OTHER)->source, OTHER);
}

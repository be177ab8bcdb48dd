/* libfabric's shm carries messages into tide's shared receive context. */
#include "shm.h"

/* One for each of shm's protocols. */
static const size_t sizes[] = {0, SMALL, 2 * KIB, LARGE};

static void receive_every_size(bool expected, bool untagged)
{
	struct scene scene;
	struct shm *sender;

	scene_open(&scene, CONFIG());
	scene_add_sender(&scene, 0);
	sender = scene_add_sender(&scene, 1);
	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		struct xfer xfer = {1, sizes[i], .seed = i, .tag = 7, .untagged = untagged};
		struct op *receive = op_new(scene.node, OP_RECV, xfer);
		const struct completion *got;

		check_case("%zu bytes", sizes[i]);
		if (expected)
			op_post(receive);
		shm_send(&scene, sender, xfer);
		if (!expected)
			op_post(receive);
		got = expect_payload(scene_finish(&scene, receive), sizes[i], i);
		CHECK_EQ(got->source, 1);
		CHECK_EQ(got->entry.flags, FI_RECV | (untagged ? FI_MSG : FI_TAGGED));
		CHECK_EQ(got->entry.tag, untagged ? 0 : 7);
	}
	SCENE_AWAIT(&scene, !sender->unfinished);
	scene_close(&scene);
}

TEST(shm, fills_posted_receives)
{
	receive_every_size(true, false);
}

TEST(shm, fills_posted_untagged_receives)
{
	receive_every_size(true, true);
}

TEST(shm, starts_unexpected_messages)
{
	receive_every_size(false, false);
}

TEST(shm, starts_unexpected_untagged_messages)
{
	receive_every_size(false, true);
}

TEST(shm, starts_unexpected_messages_that_come_in_segments)
{
	setting("FI_SHM_DISABLE_CMA", "1");
	receive_every_size(false, false);
}

TEST(shm, shares_one_queue_with_tides_own_links)
{
	struct scene scene;
	struct node *native;
	struct shm *sender;

	scene_open(&scene, CONFIG());
	native = owner_node(CONFIG());
	link_up(scene.node, native);
	sender = scene_add_sender(&scene, 1);
	for (uint64_t seed = 0; seed < 6; seed++) {
		if (seed % 2)
			shm_send(&scene, sender, XFER(.size = SMALL, .seed = seed));
		else
			deliver(native, XFER(.size = SMALL, .seed = seed));
	}
	for (uint64_t seed = 0; seed < 6; seed++) {
		struct op *receive = post_recv(scene.node, XFER(.addr = ANY, .size = SMALL));

		CHECK_EQ(expect_payload(receive, SMALL, seed)->source, seed % 2);
	}
	scene_close(&scene);
}

TEST(shm, a_truncated_message_keeps_its_beginning)
{
	struct scene scene;
	struct shm *sender;

	scene_open(&scene, CONFIG());
	sender = scene_add_sender(&scene, 0);
	for (size_t i = 1; i < COUNT_OF(sizes); i++) {
		struct op *receive;

		shm_send(&scene, sender, XFER(.size = sizes[i], .seed = i));
		receive = scene_finish(&scene, post_recv(scene.node, XFER(.size = 16)));
		CHECK_EQ(expect_error(receive, FI_ETRUNC)->entry.olen, sizes[i] - 16);
		CHECK_TRUE(op_holds(receive, 0, 16, i));
	}
	scene_close(&scene);
}

TEST(shm, a_message_is_peeked_at_claimed_or_discarded)
{
	const struct xfer message = {.size = LARGE, .flags = FI_REMOTE_CQ_DATA, .data = 42};
	const struct completion *got;
	struct scene scene;
	struct shm *sender;
	struct op *probe;

	scene_open(&scene, CONFIG());
	sender = scene_add_sender(&scene, 0);
	shm_send(&scene, sender, message);
	probe = post_recv(scene.node, XFER(.size = LARGE, .flags = FI_PEEK | FI_CLAIM));
	got = expect_done(probe);
	CHECK_TRUE(got->entry.len == LARGE && got->entry.data == 42 && got->source == 0);
	expect_no_message(scene.node, 0);
	probe->xfer.flags = FI_CLAIM;
	CHECK_EQ(expect_payload(scene_finish(&scene, op_post(probe)), LARGE, 0)->entry.data, 42);

	shm_send(&scene, sender, XFER(.size = 2 * KIB));
	expect_done(post_recv(scene.node, XFER(.flags = FI_PEEK | FI_DISCARD)));
	shm_send(&scene, sender, XFER(.size = 2 * KIB));
	expect_done(probe = post_recv(scene.node, XFER(.flags = FI_PEEK | FI_CLAIM)));
	probe->xfer.flags = FI_CLAIM | FI_DISCARD;
	expect_done(op_post(probe));
	expect_no_message(scene.node, 0);
	SCENE_AWAIT(&scene, !sender->unfinished);
	scene_close(&scene);
}

TEST(shm, a_multi_receive_buffer_takes_unexpected_and_later_messages)
{
	const struct xfer message = {.size = KIB, .seed = 3, .untagged = true};
	struct scene scene;
	struct shm *sender;
	struct op *buffer;

	scene_open(&scene, CONFIG());
	sender = scene_add_sender(&scene, 0);
	shm_send(&scene, sender, message);
	shm_send(&scene, sender, message);
	buffer = post_recv(scene.node,
			   XFER(.size = 4 * KIB, .flags = FI_MULTI_RECV, .untagged = true));
	shm_send(&scene, sender, message);
	expect_pending(buffer);
	shm_send(&scene, sender, message);
	CHECK_EQ(slices_with(scene_finish(&scene, buffer), 0), 4);
	for (size_t i = 0; i < 4; i++) {
		CHECK_TRUE(buffer->slices[i].entry.buf == buffer->buffer + i * KIB);
		CHECK_TRUE(op_holds(buffer, i * KIB, KIB, 3));
	}
	scene_close(&scene);
}

TEST(shm, A4_an_unknown_peers_messages_become_its_own_once_it_is_inserted)
{
	struct scene scene;
	struct shm *sender;
	struct op *early;

	scene_open(&scene, CONFIG());
	sender = scene_add_unknown_peer(&scene);
	for (uint64_t seed = 0; seed < 3; seed++)
		shm_send(&scene, sender, XFER(.size = SMALL, .seed = seed));
	early = post_recv(scene.node, XFER(.addr = ANY, .size = SMALL));
	CHECK_EQ(expect_payload(early, SMALL, 0)->source, FI_ADDR_NOTAVAIL);

	owner_enrol(&scene.owner, 0);
	expect_pending(early = post_recv(scene.node, XFER(.size = SMALL)));
	scene_introduce(&scene, sender, 0);
	CHECK_EQ(expect_payload(early, SMALL, 1)->source, 0);
	CHECK_EQ(expect_payload(post_recv(scene.node, XFER(.size = SMALL)), SMALL, 2)->source, 0);
	scene_close(&scene);
}

TEST(shm, its_own_sends_and_calls_reach_the_owner)
{
	struct scene scene;
	struct shm *sender;
	struct op *op;
	size_t minimum = 0, size = sizeof(minimum);
	ssize_t ret = -FI_EAGAIN;

	scene_open(&scene, CONFIG());
	sender = scene_add_sender(&scene, 0);
	op = op_new(scene.node, OP_SEND, XFER(.size = SMALL));
	SCENE_AWAIT(&scene,
		    ret != -FI_EAGAIN || (ret = fi_tsend(scene.feeder.ep, op->buffer, SMALL, NULL,
							 sender->at_feeder, 0, op)) != -FI_EAGAIN);
	CHECK_OK(ret);
	CHECK_EQ(expect_done(scene_finish(&scene, op))->entry.flags, FI_SEND | FI_TAGGED);

	op = post_recv(scene.node, XFER(.size = SMALL));
	CHECK_OK(fi_cancel(&scene.feeder.ep->fid, op));
	expect_cancelled(op);

	CHECK_OK(fi_setopt(&scene.node->srx->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
			   &(size_t){77}, sizeof(size_t)));
	CHECK_OK(fi_getopt(&scene.feeder.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum,
			   &size));
	CHECK_EQ(minimum, 77);
	scene_close(&scene);
}

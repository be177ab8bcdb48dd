/* Removing a peer whose messages libfabric's shm carries. */
#include "shm.h"

/* Without cross-memory attach, shm needs the sender's help for each part of a large message. */
static struct shm *open_in_segments(struct scene *scene)
{
	setting("FI_SHM_DISABLE_CMA", "1");
	scene_open(scene, CONFIG());
	return scene_add_sender(scene, 0);
}

static void half_fill_from(struct scene *scene, struct shm *sender, struct op *receive)
{
	shm_send(scene, sender, XFER(.size = 8 * MIB, .untagged = receive->xfer.untagged));
	sender->held = true;
	expect_pending(receive);
	CHECK_EQ(peer_value(scene->node, 0, FI_TIDE_PEER_RX_MATCHED), 1);
}

TEST(shm, P1_P2_the_next_owner_of_an_index_inherits_nothing)
{
	struct op *directed, *wildcard;
	struct shm *old, *other, *next;
	struct scene scene;

	scene_open(&scene, CONFIG());
	old = scene_add_sender(&scene, 0);
	other = scene_add_sender(&scene, 1);
	shm_send(&scene, old, XFER(.size = SMALL, .seed = 1));
	shm_send(&scene, old, XFER(.size = 2 * KIB, .untagged = true));
	shm_send(&scene, other, XFER(.size = SMALL, .seed = 2));
	directed = post_recv(scene.node, XFER(.tag = 5, .size = SMALL));
	wildcard = post_recv(scene.node, XFER(.addr = ANY, .tag = 5, .size = SMALL));

	CHECK_OK(remove_peer(scene.node, 0));
	expect_cancelled(directed);
	next = scene_add_sender(&scene, 0);
	expect_pending(directed = post_recv(scene.node, XFER(.size = SMALL)));
	expect_pending(post_recv(scene.node, XFER(.addr = ANY, .untagged = true)));

	shm_send(&scene, next, XFER(.size = SMALL, .seed = 3));
	shm_send(&scene, next, XFER(.tag = 5, .size = SMALL, .seed = 4));
	expect_payload(directed, SMALL, 3);
	expect_payload(wildcard, SMALL, 4);
	expect_payload(post_recv(scene.node, XFER(.addr = 1, .size = SMALL)), SMALL, 2);
	scene_close(&scene);
}

TEST(shm, P2_a_discard_ends_the_senders_wait_and_is_counted)
{
	struct scene scene;
	struct shm *sender;
	struct op *claim;

	scene_open(&scene, CONFIG());
	sender = scene_add_sender(&scene, 0);
	shm_send(&scene, sender, XFER(.tag = 1, .size = SMALL));
	shm_send(&scene, sender, XFER(.size = SMALL, .untagged = true));
	shm_send(&scene, sender, XFER(.size = 16 * KIB));
	shm_send(&scene, sender, XFER(.size = LARGE));
	expect_done(claim = post_recv(scene.node, XFER(.tag = 1, .flags = FI_PEEK | FI_CLAIM)));
	post_recv(scene.node, XFER(.tag = 2));

	expect_purge(&scene.owner, 0, .posted = 1, .unexpected = 3, .matched = 1);
	SCENE_AWAIT(&scene, !sender->unfinished);
	claim->xfer.flags = FI_CLAIM;
	expect_cancelled(op_post(claim));
	expect_no_message(scene.node, 0);

	shm_send(&scene, sender, XFER(.size = SMALL, .seed = 9));
	expect_payload(post_recv(scene.node, XFER(.size = SMALL)), SMALL, 9);
	scene_close(&scene);
}

TEST(shm, P3_a_matched_receive_is_cancelled_once_shm_lets_go)
{
	struct scene scene;
	struct shm *sender = open_in_segments(&scene);
	struct op *receive = post_recv(scene.node, XFER(.size = 8 * MIB));

	half_fill_from(&scene, sender, receive);
	expect_purge(&scene.owner, 0, .matched = 1, .deferred = 1);
	expect_purge(&scene.owner, 0, 0);
	expect_pending(receive);
	sender->held = false;
	expect_error(scene_finish(&scene, receive), FI_ECANCELED);
	op_drop_buffer(receive);
	SCENE_AWAIT(&scene, !sender->unfinished);
	scene_close(&scene);
}

TEST(shm, P3_a_multi_receive_buffer_loses_one_slice_and_is_released_after_it)
{
	struct scene scene;
	struct shm *sender = open_in_segments(&scene);
	struct op *buffer = post_recv(
		scene.node, XFER(.size = 9 * MIB, .flags = FI_MULTI_RECV, .untagged = true));

	shm_send(&scene, sender, XFER(.size = SMALL, .untagged = true));
	half_fill_from(&scene, sender, buffer);
	CHECK_OK(remove_peer(scene.node, 0));
	expect_pending(buffer);
	sender->held = false;
	expect_error(scene_finish(&scene, buffer), FI_ECANCELED);
	CHECK_EQ(buffer->slice_count, 3);
	CHECK_TRUE(!buffer->slices[0].entry.err && buffer->slices[1].entry.err == FI_ECANCELED);
	scene_close(&scene);
}

TEST(shm, P3_closing_ends_a_receive_whose_sender_never_goes_on)
{
	struct scene scene;
	struct shm *sender = open_in_segments(&scene);
	struct op *receive = post_recv(scene.node, XFER(.size = 8 * MIB));

	half_fill_from(&scene, sender, receive);
	CHECK_OK(remove_peer(scene.node, 0));
	expect_pending(receive);
	scene_close_feeder(&scene);
	expect_cancelled(receive);
	scene_close(&scene);
}

TEST(shm, P5_P6_late_messages_and_unread_completions_are_not_the_next_owners)
{
	struct op *unread, *directed, *wildcard;
	struct scene scene;
	struct shm *old;

	scene_open(&scene, CONFIG());
	old = scene_add_sender(&scene, 0);
	node_hold(scene.node, true);
	unread = post_recv(scene.node, XFER(.size = SMALL));
	shm_send(&scene, old, XFER(.size = SMALL, .seed = 1));
	shm_post(&scene, old, XFER(.size = SMALL, .seed = 2));

	CHECK_OK(remove_peer(scene.node, 0));
	scene_add_sender(&scene, 0);
	node_hold(scene.node, false);
	directed = post_recv(scene.node, XFER(.size = SMALL));
	wildcard = post_recv(scene.node, XFER(.addr = ANY, .size = SMALL));
	CHECK_EQ(expect_payload(unread, SMALL, 1)->source, FI_ADDR_NOTAVAIL);
	CHECK_EQ(expect_payload(scene_finish(&scene, wildcard), SMALL, 2)->source,
		 FI_ADDR_NOTAVAIL);
	expect_pending(directed);
	scene_close(&scene);
}

TEST(shm, closing_it_drops_its_unexpected_messages)
{
	struct scene scene;

	scene_open(&scene, CONFIG());
	shm_send(&scene, scene_add_sender(&scene, 0), XFER(.size = SMALL));
	shm_send(&scene, scene_add_unknown_peer(&scene), XFER(.size = 2 * KIB));
	scene_close_feeder(&scene);
	expect_no_message(scene.node, 0);
	scene_close(&scene);
}

TEST(shm, P7_a_removal_between_two_segments_spoils_no_other_message)
{
	struct scene scene;
	struct shm *sender = open_in_segments(&scene), *other = scene_add_sender(&scene, 1);
	struct op *receive;

	shm_send(&scene, other, XFER(.tag = 9));
	shm_send(&scene, sender, XFER(.size = 8 * MIB));
	expect_purge(&scene.owner, 0, .unexpected = 1);
	shm_send(&scene, other, XFER(.size = 8 * MIB, .seed = 1));
	SCENE_AWAIT(&scene, !sender->unfinished && !other->unfinished);
	receive = post_recv(scene.node, XFER(.addr = 1, .size = 8 * MIB));
	expect_payload(scene_finish(&scene, receive), 8 * MIB, 1);
	expect_no_message(scene.node, 0);
	expect_quiet(scene.node);
	scene_close(&scene);
}

/* Section P's opening: how far a removal reaches, and where its completions go. */
#include "contract/harness/fixture.h"

/* Two endpoints on one AV, each with an unexpected message from the peer and a receive for it. */
struct twins {
	struct node *nodes[2];
	struct op *posted[2];
};

static struct twins twins_open(bool srx)
{
	struct node *first = node_open(CONFIG(.srx = srx)), *peer = node_spawn(CONFIG());
	struct twins twins = {.nodes = {first, node_open(CONFIG(.srx = srx, .beside = first))}};

	insert_peer(first, peer);
	for (size_t i = 0; i < 2; i++) {
		deliver(peer, XFER(.addr = insert_peer(peer, twins.nodes[i]), .tag = 1));
		twins.posted[i] = post_recv(twins.nodes[i], XFER(.tag = 2));
	}
	return twins;
}

TEST(purge_scope, fi_av_remove_reaches_every_endpoint_of_the_av)
{
	for (int srx = 0; srx < 2; srx++) {
		struct twins twins = twins_open(srx);

		CHECK_OK(remove_peer(twins.nodes[0], 0));
		for (size_t i = 0; i < 2; i++) {
			expect_cancelled(twins.posted[i]);
			expect_no_message(twins.nodes[i], 1);
		}
	}
}

TEST(purge_scope, the_extension_reaches_one_context_and_keeps_the_entry)
{
	struct twins own = twins_open(false), shared = twins_open(true);
	struct fi_tide_purged purged;

	CHECK_OK(fi_tide_srx_remove_peer(own.nodes[0]->ep, 0, 0, &purged));
	CHECK_TRUE(purged.posted == 1 && purged.unexpected == 1);
	expect_cancelled(own.posted[0]);
	expect_pending(own.posted[1]);
	expect_done(post_recv(own.nodes[1], XFER(.tag = 1)));
	deliver(own.nodes[0], XFER(.size = SMALL));

	CHECK_OK(fi_tide_srx_remove_peer(shared.nodes[0]->srx, 0, 0, &purged));
	CHECK_TRUE(purged.posted == 2 && purged.unexpected == 2);
	CHECK_OK(fi_tide_srx_remove_peer(shared.nodes[0]->srx, 0, 0, &purged));
	CHECK_TRUE(!purged.posted && !purged.unexpected && !purged.matched);
}

TEST(purge_scope, the_extension_leaves_outgoing_transfers_alone)
{
	struct pair pair = pair_apart(CONFIG());
	struct op *send = post_send(pair.self, XFER(.size = LARGE, .seed = 1));

	expect_unexpected(pair.peer, 1);
	CHECK_OK(fi_tide_srx_remove_peer(pair.self->ep, 0, 0, NULL));
	expect_payload(post_recv(pair.peer, XFER(.size = LARGE)), LARGE, 1);
	expect_done(send);
}

/* The node whose CQ gets the completion of a receive that a purge of the shared context cancels. */
static void expect_cancelled_on(struct node *node, struct fid_ep *srx)
{
	struct op *posted = op_new(node, OP_RECV, XFER(0));

	CHECK_OK(fi_trecv(srx, NULL, 0, NULL, 0, 0, 0, posted));
	CHECK_OK(fi_tide_srx_remove_peer(srx, 0, 0, NULL));
	expect_cancelled(posted);
}

TEST(purge_scope, a_shared_context_completes_on_its_own_cq_or_its_oldest_endpoints)
{
	struct node *host = node_open(CONFIG(.srx = true, .bare = true)), *nodes[3];

	for (size_t i = 0; i < COUNT_OF(nodes); i++)
		nodes[i] = node_open(CONFIG(.srx = true, .beside = host));
	insert_peer(host, nodes[0]);
	expect_cancelled_on(nodes[0], host->srx);
	node_close(nodes[0]);
	expect_cancelled_on(nodes[1], host->srx);
	CHECK_OK(fi_ep_bind(host->srx, &host->cq->fid, FI_RECV));
	expect_cancelled_on(host, host->srx);
}

TEST(purge_scope, the_cq_and_the_av_may_be_closed_before_a_shared_context)
{
	struct pair pair = pair_apart(CONFIG(.srx = true));

	deliver(pair.peer, XFER(.tag = 1));
	post_recv(pair.self, XFER(.tag = 2));
	post_recv(pair.self, XFER(.addr = ANY, .tag = 2));
	CHECK_EQ(fi_close(&pair.self->srx->fid), -FI_EBUSY);
	CLOSE(pair.self->ep);
	CLOSE(pair.self->cq);
	CLOSE(pair.self->av);
	CLOSE(pair.self->srx);
}

/* Shared transmit and receive contexts, and scalable endpoints. */
#include "contract/harness/fixture.h"

#define CONTEXTS 3
#define CONTEXT_BITS 2

TEST(shared_contexts, a_receive_completes_on_the_endpoint_that_the_message_came_to)
{
	struct node *first = node_open(CONFIG(.srx = true)), *peer = node_spawn(CONFIG());
	struct node *nodes[] = {first, node_open(CONFIG(.srx = true, .beside = first))};

	for (uint64_t way = 0; way < 8; way++) {
		struct node *target = nodes[way & 1];
		struct xfer xfer = {.addr = insert_peer(peer, target),
				    .size = way & 2 ? LARGE : SMALL,
				    .seed = way};
		uint64_t completions = target->completions;
		struct op *receive = op_new(first, OP_RECV, XFER(.addr = ANY, .size = xfer.size));

		if (way & 4)
			op_post(receive);
		post_send(peer, xfer);
		deliver(peer, XFER(.addr = xfer.addr, .tag = 1));
		expect_payload(way & 4 ? receive : op_post(receive), xfer.size, way);
		CHECK_EQ(target->completions, completions + 1);
	}
}

TEST(shared_contexts, a_contexts_queue_and_counter_serve_an_endpoint_that_has_none)
{
	struct node *self = node_open(CONFIG(.srx = true, .bare = true, .counters = true));
	struct node *peer = node_spawn(CONFIG());
	struct op *receive;

	CHECK_OK(fi_endpoint(self->domain, self->info, &self->ep, NULL));
	CHECK_OK(fi_ep_bind(self->ep, &self->av->fid, 0));
	CHECK_OK(fi_ep_bind(self->ep, &self->srx->fid, 0));
	CHECK_OK(fi_ep_bind(self->ep, &self->cq->fid, FI_TRANSMIT));
	CHECK_OK(fi_ep_bind(self->srx, &self->cq->fid, FI_RECV));
	CHECK_OK(fi_ep_bind(self->srx, &self->rx_counter->fid, FI_RECV));
	CHECK_OK(fi_enable(self->ep));
	node_name(self, &self->ep->fid);
	self->rx = self->srx;

	receive = post_recv(self, XFER(.addr = ANY, .size = SMALL, .silent = true));
	post_send(peer, XFER(.addr = insert_peer(peer, self), .size = SMALL, .seed = 1));
	expect_payload(receive, SMALL, 1);
	CHECK_EQ(fi_cntr_read(self->rx_counter), 1);
}

TEST(shared_contexts, a_context_takes_another_av_once_its_endpoints_have_closed)
{
	struct node *self = node_open(CONFIG(.srx = true)), *peer = node_spawn(CONFIG());
	struct fid_av *first = self->av;
	struct fid_ep *ep;

	CLOSE(self->ep);
	CHECK_OK(fi_av_open(self->domain, &(struct fi_av_attr){0}, &self->av, NULL));
	CHECK_OK(fi_endpoint(self->domain, self->info, &ep, NULL));
	node_enable(self, ep);
	node_name(self, &ep->fid);
	CHECK_EQ(fi_ep_bind(self->srx, &first->fid, 0), -FI_EINVAL);
	CLOSE(first);
	link_up(self, peer);
}

static void share_transmit(struct fi_info *hints)
{
	hints->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
}

TEST(shared_contexts, endpoints_on_one_transmit_context_keep_their_names_and_cqs)
{
	struct config config = CONFIG(.bare = true, .adjust = share_transmit);
	struct node *host = node_open(config), *peer = node_spawn(CONFIG()), *nodes[2];
	struct fid_stx *stx;
	struct fid_ep *ep;

	CHECK_OK(fi_stx_context(host->domain, host->info->tx_attr, &stx, NULL));
	config.beside = host;
	for (size_t i = 0; i < COUNT_OF(nodes); i++) {
		nodes[i] = node_open(config);
		CHECK_OK(fi_endpoint(host->domain, host->info, &ep, NULL));
		CHECK_OK(fi_ep_bind(ep, &stx->fid, 0));
		node_enable(nodes[i], ep);
		node_name(nodes[i], &ep->fid);
		link_up(nodes[i], peer);
	}
	for (size_t i = 0; i < COUNT_OF(nodes); i++) {
		struct op *send = post_send(nodes[i], XFER(.size = LARGE, .seed = i));

		expect_payload(post_recv(peer, XFER(.addr = i, .size = LARGE)), LARGE, i);
		expect_done(send);
		CHECK_EQ(nodes[i]->completions, 3);
		CHECK_EQ(fi_close(&stx->fid), -FI_EBUSY);
		node_close(nodes[i]);
	}
	CLOSE(stx);
}

/* Each of `ctxs` is a node made of one transmit context, one receive context and their CQ. */
struct scalable {
	struct node *host, *ctxs[CONTEXTS];
};

static void ask_for_contexts(struct fi_info *hints)
{
	hints->caps |= FI_NAMED_RX_CTX;
	hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = CONTEXTS;
}

static struct scalable scalable_open(void)
{
	struct node *host = node_open(
		CONFIG(.bare = true, .adjust = ask_for_contexts, .rx_ctx_bits = CONTEXT_BITS));
	struct scalable scalable = {.host = host};

	CHECK_OK(fi_scalable_ep(host->domain, host->info, &host->ep, NULL));
	CHECK_OK(fi_scalable_ep_bind(host->ep, &host->av->fid, 0));
	for (int i = 0; i < CONTEXTS; i++) {
		struct node *ctx = scalable.ctxs[i] =
			node_open(CONFIG(.bare = true, .beside = host));

		CHECK_OK(fi_tx_context(host->ep, i, NULL, &ctx->ep, NULL));
		CHECK_OK(fi_rx_context(host->ep, i, NULL, &ctx->rx, NULL));
		CHECK_OK(fi_ep_bind(ctx->ep, &ctx->cq->fid, FI_TRANSMIT));
		CHECK_OK(fi_ep_bind(ctx->rx, &ctx->cq->fid, FI_RECV));
		CHECK_OK(fi_enable(ctx->ep));
		CHECK_OK(fi_enable(ctx->rx));
	}
	CHECK_OK(fi_enable(host->ep));
	node_name(host, &host->ep->fid);
	return scalable;
}

static void scalable_close(struct scalable scalable)
{
	for (int i = 0; i < CONTEXTS; i++) {
		CHECK_EQ(fi_close(&scalable.host->ep->fid), -FI_EBUSY);
		CLOSE(scalable.ctxs[i]->rx);
		node_close(scalable.ctxs[i]);
	}
}

static fi_addr_t ctx_addr(int index)
{
	return fi_rx_addr(0, index, CONTEXT_BITS);
}

TEST(scalable, each_transmit_context_reaches_each_receive_context)
{
	struct scalable from = scalable_open(), to = scalable_open();
	struct region *region = region_open(to.host, LARGE, REMOTE_ACCESS, 1);
	struct fid_ep *extra;

	insert_peer(from.host, to.host);
	insert_peer(to.host, from.host);
	for (int way = 0; way < 2 * CONTEXTS * CONTEXTS; way++) {
		struct node *sender = from.ctxs[way / 2 / CONTEXTS];
		struct xfer xfer = {.addr = ctx_addr(way / 2 % CONTEXTS),
				    .size = way % 2 ? LARGE : SMALL,
				    .seed = (uint64_t) way,
				    .key = 1};
		struct op *send = post_send(sender, xfer);
		struct op *receive =
			post_recv(to.ctxs[way / 2 % CONTEXTS], XFER(.size = xfer.size));

		CHECK_EQ(expect_payload(receive, xfer.size, xfer.seed)->source, 0);
		expect_done(send);
		expect_done(post_write(sender, xfer));
		CHECK_TRUE(payload_matches(region->bytes, xfer.size, xfer.seed));
	}
	for (int i = 0; i < CONTEXTS; i++) {
		CHECK_EQ(from.ctxs[i]->completions, 4 * CONTEXTS);
		CHECK_EQ(to.ctxs[i]->completions, 2 * CONTEXTS);
	}
	CHECK_EQ(fi_tx_context(from.host->ep, CONTEXTS, NULL, &extra, NULL), -FI_EINVAL);
	CHECK_EQ(fi_rx_context(from.host->ep, -1, NULL, &extra, NULL), -FI_EINVAL);
	CHECK_TRUE(fi_tx_context(from.host->ep, 0, NULL, &extra, NULL) < 0);
	scalable_close(from);
	scalable_close(to);
}

TEST(scalable, a_removal_purges_every_context)
{
	struct scalable self = scalable_open();
	struct node *peer = node_spawn(CONFIG(.rx_ctx_bits = CONTEXT_BITS));
	struct op *sends[CONTEXTS], *receives[CONTEXTS];

	insert_peer(self.host, peer);
	insert_peer(peer, self.host);
	for (int i = 0; i < CONTEXTS; i++) {
		deliver(peer, XFER(.addr = ctx_addr(i), .tag = 1));
		receives[i] = post_recv(self.ctxs[i], XFER(.tag = 2));
		sends[i] = post_send(self.ctxs[i], XFER(.size = LARGE));
	}
	CHECK_OK(remove_peer(self.host, 0));
	for (int i = 0; i < CONTEXTS; i++) {
		expect_cancelled(receives[i]);
		expect_cancelled(sends[i]);
		expect_no_message(self.ctxs[i], 1);
	}
	scalable_close(self);
}

static void expect_no_such_context(struct node *self, struct node *target, int index)
{
	struct region *region = region_open(target, LARGE, REMOTE_ACCESS, 1);
	struct xfer xfer = {.addr = ctx_addr(index), .key = region->key};

	/* The first comes before the link is up. */
	for (int way = 0; way < 8; way++) {
		enum op_kind kind =
			(enum op_kind[]){OP_SEND, OP_WRITE, OP_READ, OP_FETCH_ADD}[way % 4];

		check_case("way %d", way);
		xfer.size = way < 4 || kind == OP_FETCH_ADD ? 8 : LARGE;
		expect_error(op_post(op_new(self, kind, xfer)), FI_EINVAL);
	}
	xfer.size = SMALL;
	expect_error(post_send(self, xfer), FI_EINVAL);
	CHECK_OK(fi_tinject(self->ep, "lost", 4, xfer.addr, 0));
	expect_stray(self, FI_EINVAL);
	CHECK_TRUE(bytes_are(region->bytes, LARGE, BLANK));
}

TEST(scalable, a_transfer_to_a_context_beyond_the_last_fails)
{
	struct scalable target = scalable_open();
	struct node *self = node_open(CONFIG(.rx_ctx_bits = CONTEXT_BITS));

	insert_peer(self, target.host);
	expect_no_such_context(self, target.host, CONTEXTS);
	exchange(self, ctx_addr(CONTEXTS - 1), target.ctxs[CONTEXTS - 1], SMALL);
	scalable_close(target);
}

TEST(scalable, so_does_one_to_a_second_context_of_a_regular_endpoint)
{
	struct node *self = node_open(CONFIG(.rx_ctx_bits = CONTEXT_BITS));
	struct node *target = node_spawn(CONFIG());

	insert_peer(self, target);
	expect_no_such_context(self, target, 1);
	exchange(self, 0, target, SMALL);
	expect_no_message(target, 0);
}

TEST(scalable, a_context_reports_its_attributes_and_needs_a_queue)
{
	struct node *host = node_open(CONFIG(.bare = true, .adjust = ask_for_contexts));
	struct fi_tx_attr tx = {.op_flags = FI_COMPLETION, .size = 7};
	struct fi_rx_attr rx = {0};
	struct fid_ep *tx_ctx, *rx_ctx;
	size_t minimum = 1000, size = sizeof(minimum);

	CHECK_OK(fi_scalable_ep(host->domain, host->info, &host->ep, NULL));
	CHECK_OK(fi_scalable_ep_bind(host->ep, &host->av->fid, 0));
	CHECK_OK(fi_tx_context(host->ep, 1, &tx, &tx_ctx, NULL));
	CHECK_OK(fi_rx_context(host->ep, 1, &rx, &rx_ctx, NULL));
	CHECK_EQ(tx.caps, host->info->tx_attr->caps);
	CHECK_EQ(tx.inject_size, host->info->tx_attr->inject_size);
	CHECK_EQ(tx.msg_order, host->info->tx_attr->msg_order);
	CHECK_TRUE(tx.op_flags == FI_COMPLETION && tx.size == 7);
	CHECK_EQ(rx.caps, host->info->rx_attr->caps);
	CHECK_EQ(rx.iov_limit, host->info->rx_attr->iov_limit);
	CHECK_EQ(fi_enable(tx_ctx), -FI_ENOCQ);
	CHECK_EQ(fi_enable(rx_ctx), -FI_ENOCQ);

	CHECK_OK(fi_setopt(&host->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, size));
	minimum = 0;
	CHECK_OK(fi_getopt(&rx_ctx->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, &size));
	CHECK_EQ(minimum, 1000);
	CLOSE(tx_ctx);
	CLOSE(rx_ctx);
}

static void scale_transmit(struct fi_info *hints)
{
	hints->ep_attr->tx_ctx_cnt = CONTEXTS;
}

TEST(scalable, transmit_contexts_go_with_a_shared_receive_context)
{
	struct node *self = node_open(CONFIG(.bare = true, .srx = true, .adjust = scale_transmit));
	struct fid_ep *sep, *none;

	CHECK_OK(fi_scalable_ep(self->domain, self->info, &sep, NULL));
	CHECK_OK(fi_scalable_ep_bind(sep, &self->av->fid, 0));
	CHECK_OK(fi_scalable_ep_bind(sep, &self->srx->fid, 0));
	CHECK_OK(fi_scalable_ep_bind(sep, &self->cq->fid, FI_RECV));
	CHECK_EQ(fi_rx_context(sep, 0, NULL, &none, NULL), -FI_EINVAL);
	CHECK_OK(fi_tx_context(sep, CONTEXTS - 1, NULL, &self->ep, NULL));
	CHECK_OK(fi_ep_bind(self->ep, &self->cq->fid, FI_TRANSMIT));
	CHECK_OK(fi_enable(self->ep));
	self->rx = self->srx;
	node_name(self, &sep->fid);
	link_up(self, node_spawn(CONFIG()));
	CLOSE(self->ep);
	CLOSE(sep);
}

static void scale_receive(struct fi_info *hints)
{
	share_transmit(hints);
	hints->ep_attr->rx_ctx_cnt = CONTEXTS;
}

TEST(scalable, receive_contexts_go_with_a_shared_transmit_context)
{
	struct node *self = node_open(CONFIG(.bare = true, .adjust = scale_receive));
	struct fid_stx *stx;

	CHECK_OK(fi_stx_context(self->domain, self->info->tx_attr, &stx, NULL));
	CHECK_OK(fi_scalable_ep(self->domain, self->info, &self->ep, NULL));
	CHECK_OK(fi_scalable_ep_bind(self->ep, &self->av->fid, 0));
	CHECK_OK(fi_scalable_ep_bind(self->ep, &stx->fid, 0));
	CHECK_OK(fi_scalable_ep_bind(self->ep, &self->cq->fid, FI_TRANSMIT));
	CHECK_OK(fi_rx_context(self->ep, 0, NULL, &self->rx, NULL));
	CHECK_OK(fi_ep_bind(self->rx, &self->cq->fid, FI_RECV));
	CHECK_OK(fi_enable(self->rx));
	node_name(self, &self->ep->fid);
	link_up(self, node_spawn(CONFIG()));
	CLOSE(self->rx);
	CLOSE(self->ep);
	CLOSE(stx);
}

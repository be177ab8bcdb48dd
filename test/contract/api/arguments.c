/* Bad arguments and calls out of turn get their errors, and lose nothing that was posted. */
#include <string.h>

#include "contract/harness/fixture.h"

#define TOO_MANY 5

TEST(arguments, bad_transfers_are_refused_and_leave_the_posted_ones)
{
	struct pair pair = pair_apart(CONFIG());
	struct op *posted = post_recv(pair.self, XFER(.size = SMALL));
	struct fid_ep *ep = pair.self->ep;
	const size_t oversized = pair.self->info->tx_attr->inject_size + 1;
	uint8_t *bytes = op_new(pair.self, OP_SEND, XFER(.size = oversized))->buffer;
	const struct iovec iov[TOO_MANY] = {{bytes, SIZE_MAX}, {bytes, 2}}, empty[TOO_MANY] = {{0}};
	const struct {
		enum op_kind kind;
		int result;
		struct xfer xfer;
	} cases[] = {
		{OP_SEND, -FI_EBADFLAGS, {.flags = FI_PEEK}},
		{OP_SEND, -FI_EBADFLAGS, {.flags = FI_TRIGGER, .untagged = true}},
		{OP_RECV, -FI_EBADFLAGS, {.flags = FI_TRIGGER}},
		{OP_RECV, -FI_EBADFLAGS, {.flags = FI_PEEK, .untagged = true}},
		{OP_WRITE, -FI_EBADFLAGS, {.flags = FI_PEEK}},
		{OP_READ, -FI_EBADFLAGS, {.flags = FI_TRIGGER}},
		{OP_FETCH_ADD, -FI_EBADFLAGS, {.flags = FI_PEEK, .size = 8}},
		{OP_SEND, -FI_EMSGSIZE, {.flags = FI_INJECT, .size = oversized}},
		{OP_WRITE, -FI_EMSGSIZE, {.flags = FI_INJECT, .size = oversized}},
		{OP_RECV, -FI_EINVAL, {.flags = FI_CLAIM}},
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		check_case("case %zu", i);
		CHECK_EQ(op_try(op_new(pair.self, cases[i].kind, cases[i].xfer)), cases[i].result);
	}
	check_case("%s", "");
	CHECK_TRUE(op_try(op_new(pair.self, OP_RECV, XFER(.flags = FI_DISCARD))) < 0);
	CHECK_EQ(fi_inject(ep, bytes, oversized, 0), -FI_EMSGSIZE);
	CHECK_EQ(fi_tinjectdata(ep, bytes, oversized, 0, 0, 0), -FI_EMSGSIZE);
	CHECK_EQ(fi_inject_write(ep, bytes, oversized, 0, 0, 0), -FI_EMSGSIZE);
	CHECK_EQ(fi_tsend(ep, bytes, SIZE_MAX, NULL, 0, 0, NULL), -FI_EMSGSIZE);
	CHECK_EQ(fi_tsendv(ep, iov, NULL, 2, 0, 0, NULL), -FI_EMSGSIZE);
	CHECK_EQ(fi_sendv(ep, empty, NULL, TOO_MANY, 0, NULL), -FI_EINVAL);
	CHECK_EQ(fi_trecvv(ep, empty, NULL, TOO_MANY, 0, 0, 0, NULL), -FI_EINVAL);
	CHECK_EQ(fi_readv(ep, empty, NULL, TOO_MANY, 0, 0, 0, NULL), -FI_EINVAL);
	CHECK_EQ(fi_sendv(ep, NULL, NULL, 1, 0, NULL), -FI_EINVAL);
	CHECK_EQ(fi_tsendmsg(ep, NULL, 0), -FI_EINVAL);
	CHECK_EQ(fi_recvmsg(ep, NULL, 0), -FI_EINVAL);

	post_send(pair.peer, XFER(.size = SMALL, .seed = 1));
	expect_payload(posted, SMALL, 1);
	expect_working(pair);
	CHECK_EQ(peer_value(pair.peer, 0, FI_TIDE_PEER_RX_UNEXPECTED), 0);
	expect_quiet(pair.self);
}

TEST(arguments, an_endpoint_is_bound_and_then_enabled_and_then_used)
{
	struct node *self = node_open(CONFIG(.bare = true)), *other = node_open(CONFIG());
	struct fid_ep *ep;

	insert_peer(self, other);
	CHECK_OK(fi_endpoint(self->domain, self->info, &ep, NULL));
	self->ep = self->rx = ep;
	for (enum op_kind kind = OP_SEND; kind <= OP_FETCH_ADD; kind++)
		CHECK_EQ(op_try(op_new(self, kind, XFER(.size = 8))), -FI_EOPBADSTATE);
	CHECK_TRUE(fi_ep_bind(ep, &other->av->fid, 0) < 0);
	CHECK_TRUE(fi_ep_bind(ep, &other->cq->fid, FI_TRANSMIT) < 0);
	CHECK_EQ(fi_ep_bind(ep, &self->domain->fid, 0), -FI_EINVAL);
	CHECK_EQ(fi_ep_bind(ep, &self->cq->fid, FI_TRANSMIT | FI_PEEK), -FI_EBADFLAGS);

	CHECK_OK(fi_ep_bind(ep, &self->cq->fid, FI_TRANSMIT));
	CHECK_EQ(fi_ep_bind(ep, &self->cq->fid, FI_TRANSMIT), -FI_EINVAL);
	CHECK_OK(fi_ep_bind(ep, &self->cq->fid, FI_RECV));
	CHECK_EQ(fi_enable(ep), -FI_ENOAV);
	CHECK_OK(fi_ep_bind(ep, &self->av->fid, 0));
	CHECK_OK(fi_enable(ep));
	CHECK_EQ(fi_ep_bind(ep, &self->av->fid, 0), -FI_EOPBADSTATE);
	exchange(self, 0, other, SMALL);
	CLOSE(self->ep);

	CHECK_OK(fi_endpoint(self->domain, self->info, &self->ep, NULL));
	CHECK_OK(fi_ep_bind(self->ep, &self->av->fid, 0));
	CHECK_EQ(fi_enable(self->ep), -FI_ENOCQ);
}

TEST(arguments, an_object_in_use_is_not_closed)
{
	struct pair pair = pair_apart(CONFIG(.srx = true, .counters = true));
	struct node *self = pair.self;
	struct fid *used[] = {&self->fabric->fid,    &self->domain->fid, &self->av->fid,
			      &self->cq->fid,	     &self->eq->fid,	 &self->srx->fid,
			      &self->tx_counter->fid};

	for (size_t i = 0; i < COUNT_OF(used); i++)
		CHECK_EQ(fi_close(used[i]), -FI_EBUSY);
	expect_working(pair);
}

TEST(arguments, objects_with_impossible_attributes_are_not_opened)
{
	struct node *self = node_open(CONFIG(.bare = true));
	struct fid_domain *domain = self->domain;
	struct fid_cntr *counter;
	struct fid_av *av;
	struct fid_cq *cq;

	CHECK_TRUE(fi_av_open(domain, NULL, &av, NULL) < 0);
	CHECK_TRUE(fi_av_open(domain, &(struct fi_av_attr){.name = "shared"}, &av, NULL) < 0);
	CHECK_TRUE(fi_av_open(domain, &(struct fi_av_attr){.rx_ctx_bits = 64}, &av, NULL) < 0);
	CHECK_TRUE(fi_cq_open(domain, NULL, &cq, NULL) < 0);
	CHECK_TRUE(fi_cq_open(domain, &(struct fi_cq_attr){.format = 99}, &cq, NULL) < 0);
	CHECK_TRUE(fi_cq_open(domain, &(struct fi_cq_attr){.wait_obj = 99}, &cq, NULL) < 0);
	CHECK_TRUE(fi_cntr_open(domain, &(struct fi_cntr_attr){.events = 99}, &counter, NULL) < 0);
	CHECK_EQ(fi_endpoint(domain, NULL, &self->ep, NULL), -FI_EINVAL);
	self->info->caps |= FI_HMEM;
	CHECK_EQ(fi_endpoint(domain, self->info, &self->ep, NULL), -FI_EINVAL);
}

TEST(arguments, a_name_is_truncated_to_its_buffer_and_may_be_set_if_it_is_free)
{
	struct node *first = node_open(CONFIG()), *second = node_open(CONFIG(.bare = true));
	uint8_t bytes[8];
	size_t size = 0;
	struct fid_ep *ep;

	CHECK_EQ(fi_getname(&first->ep->fid, NULL, &size), -FI_ETOOSMALL);
	CHECK_EQ(size, first->name_size);
	memset(bytes, BLANK, sizeof(bytes));
	CHECK_EQ(fi_getname(&first->ep->fid, bytes, &(size_t){4}), -FI_ETOOSMALL);
	CHECK_TRUE(!memcmp(bytes, &first->name, 4) && bytes_are(bytes + 4, 4, BLANK));

	CHECK_OK(fi_endpoint(second->domain, second->info, &ep, NULL));
	CHECK_EQ(fi_setname(&ep->fid, &first->name, 2), -FI_EINVAL);
	CHECK_EQ(fi_setname(&ep->fid, &first->name, size), -FI_EADDRINUSE);
	node_close(first);
	CHECK_OK(fi_setname(&ep->fid, &first->name, size));
	node_enable(second, ep);
	node_name(second, &ep->fid);
	CHECK_OK(memcmp(&second->name, &first->name, size));
	link_up(second, node_spawn(CONFIG()));
}

TEST(arguments, each_side_that_has_capabilities_needs_a_queue)
{
	static const struct {
		uint64_t caps, bound;
		int result;
	} cases[] = {
		{FI_MSG, FI_TRANSMIT, -FI_ENOCQ},
		{FI_TAGGED, FI_TRANSMIT, -FI_ENOCQ},
		{FI_MSG, FI_RECV, -FI_ENOCQ},
		{FI_RMA, FI_RECV, -FI_ENOCQ},
		{FI_MSG | FI_SEND, FI_TRANSMIT, 0},
		{FI_MSG | FI_RECV, FI_RECV, 0},
		{FI_RMA | FI_ATOMIC, FI_TRANSMIT, 0},
		{FI_RMA | FI_REMOTE_WRITE, FI_RECV, 0},
		{FI_MSG | FI_RMA | FI_RMA_EVENT, FI_TRANSMIT, 0},
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		struct node *self = node_open(CONFIG(.bare = true, .caps = cases[i].caps));

		check_case("case %zu", i);
		CHECK_OK(fi_endpoint(self->domain, self->info, &self->ep, NULL));
		CHECK_OK(fi_ep_bind(self->ep, &self->av->fid, 0));
		CHECK_OK(fi_ep_bind(self->ep, &self->cq->fid, cases[i].bound));
		CHECK_EQ(fi_enable(self->ep), cases[i].result);
		node_close(self);
	}
}

TEST(arguments, a_receive_may_name_any_completion_level)
{
	static const uint64_t levels[] = {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE,
					  FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE};
	struct pair pair = pair_apart(CONFIG(.rx_flags = FI_TRANSMIT_COMPLETE));

	for (size_t i = 0; i < 2 * COUNT_OF(levels); i++) {
		struct xfer xfer = {.size = SMALL, .seed = i, .untagged = i % 2};

		post_send(pair.peer, xfer);
		xfer.flags = levels[i / 2];
		CHECK_EQ(expect_payload(post_recv(pair.self, xfer), SMALL, i)->entry.flags,
			 FI_RECV | (i % 2 ? FI_MSG : FI_TAGGED));
	}
}

TEST(arguments, remote_ranges_may_be_longer_than_the_local_buffer)
{
	struct pair pair = pair_apart(CONFIG());
	struct region *region = region_open(pair.peer, 3 * SMALL, REMOTE_ACCESS, 1);
	const struct fi_rma_iov ranges[] = {{0, 8, 1}, {8, 2 * SMALL, 1}, {2 * SMALL + 8, 8, 1}};
	const struct fi_rma_ioc words[] = {{2 * SMALL, 4, 1}, {0, 1, 1}};
	struct op *write = op_new(pair.self, OP_WRITE, XFER(.size = SMALL, .seed = 1));
	struct op *read = op_new(pair.self, OP_READ, XFER(.size = SMALL));
	struct op *atomic = op_new(pair.self, OP_WRITE, XFER(.size = 16, .seed = 2));
	struct iovec local = {write->buffer, SMALL};
	struct fi_msg_rma msg = {&local, NULL, 1, 0, ranges, COUNT_OF(ranges), write, 0};
	struct fi_ioc values = {atomic->buffer, 2};
	struct fi_msg_atomic update = {
		&values, NULL, 1, 0, words, COUNT_OF(words), FI_UINT64, FI_ATOMIC_WRITE, atomic, 0};

	CHECK_OK(fi_writemsg(pair.self->ep, &msg, FI_DELIVERY_COMPLETE));
	expect_done(write);
	CHECK_OK(fi_atomicmsg(pair.self->ep, &update, FI_DELIVERY_COMPLETE));
	expect_done(atomic);
	CHECK_TRUE(payload_matches(region->bytes, SMALL, 1));
	CHECK_TRUE(bytes_are(region->bytes + SMALL, SMALL, BLANK));
	CHECK_TRUE(payload_matches(region->bytes + 2 * SMALL, 16, 2));
	CHECK_TRUE(bytes_are(region->bytes + 2 * SMALL + 16, SMALL - 16, BLANK));

	local.iov_base = read->buffer;
	msg.context = read;
	CHECK_OK(fi_readmsg(pair.self->ep, &msg, 0));
	expect_done(read);
	CHECK_TRUE(op_holds(read, 0, SMALL, 1));
	msg.rma_iov_count = 1;
	CHECK_EQ(fi_writemsg(pair.self->ep, &msg, 0), -FI_EINVAL);
}

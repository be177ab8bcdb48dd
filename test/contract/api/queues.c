/* Completion queues, counters and event queues, read without blocking. */
#include <string.h>

#include "contract/harness/fixture.h"

#define BATCH 3

TEST(queues, each_cq_format_writes_its_own_fields_and_no_more)
{
	static const size_t sizes[] = {[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
				       [FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
				       [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
				       [FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry)};
	struct node *peer = node_spawn(CONFIG());

	for (enum fi_cq_format format = FI_CQ_FORMAT_CONTEXT; format < COUNT_OF(sizes); format++) {
		struct node *self = node_open(CONFIG(.format = format));
		struct xfer xfer = {.addr = insert_peer(peer, self),
				    .size = 8,
				    .data = 9,
				    .flags = FI_REMOTE_CQ_DATA | FI_MATCH_COMPLETE};
		struct fi_cq_tagged_entry wanted[BATCH];
		uint8_t read[(BATCH + 1) * sizeof(*wanted)];

		node_hold(self, true);
		for (xfer.tag = 0; xfer.tag < BATCH; xfer.tag++) {
			struct op *send = post_send(peer, xfer),
				  *receive = post_recv(
					  self, XFER(.addr = ANY, .size = 8, .tag = xfer.tag));

			wanted[xfer.tag] = (struct fi_cq_tagged_entry){
				receive, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA, 8, NULL, 9,
				xfer.tag};
			AWAIT((fi_cq_read(self->cq, NULL, 0), send->done));
		}
		memset(read, BLANK, sizeof(read));
		CHECK_EQ(fi_cq_read(self->cq, read, BATCH + 1), BATCH);
		for (size_t i = 0; i < BATCH; i++) {
			struct fi_cq_tagged_entry got = wanted[i];

			memcpy(&got, read + i * sizes[format], sizes[format]);
			got.buf = NULL; /* defined only for FI_MULTI_RECV */
			CHECK_OK(memcmp(&got, &wanted[i], sizeof(got)));
		}
		CHECK_TRUE(bytes_are(read + BATCH * sizes[format], sizes[format], BLANK));
	}
}

TEST(queues, a_batch_stops_at_an_error_which_keeps_its_place)
{
	struct pair pair = pair_apart(CONFIG());
	struct fid_cq *cq = pair.self->cq;
	struct fi_cq_tagged_entry entries[BATCH];
	struct fi_cq_err_entry error = {0};
	struct op *receives[BATCH];
	fi_addr_t sources[BATCH];
	char text[64];

	for (size_t i = 0; i < BATCH; i++)
		deliver(pair.peer, XFER(.size = SMALL));
	for (size_t i = 0; i < BATCH; i++)
		receives[i] = post_recv(pair.self, XFER(.size = SMALL - i % 2));
	CHECK_EQ(fi_cq_readfrom(cq, entries, BATCH, sources), 1);
	CHECK_TRUE(entries->op_context == receives[0] && sources[0] == 0);
	CHECK_EQ(fi_cq_read(cq, entries, BATCH), -FI_EAVAIL);
	CHECK_EQ(fi_cq_readerr(cq, &error, 0), 1);
	CHECK_TRUE(error.op_context == receives[1] && error.err == FI_ETRUNC);
	CHECK_TRUE(*fi_cq_strerror(cq, error.prov_errno, error.err_data, text, sizeof(text)));
	CHECK_EQ(fi_cq_readerr(cq, &error, 0), -FI_EAGAIN);
	CHECK_EQ(fi_cq_read(cq, entries, BATCH), 1);
	CHECK_EQ(fi_cq_read(cq, entries, BATCH), -FI_EAGAIN);
}

TEST(queues, sends_and_receives_may_complete_on_different_cqs)
{
	struct node *self = node_open(CONFIG(.bare = true));
	struct node *other = node_open(CONFIG(.bare = true, .beside = self));
	struct op *send, *receive;

	CHECK_OK(fi_endpoint(self->domain, self->info, &other->ep, NULL));
	CHECK_OK(fi_ep_bind(other->ep, &self->av->fid, 0));
	CHECK_OK(fi_ep_bind(other->ep, &self->cq->fid, FI_RECV));
	CHECK_OK(fi_ep_bind(other->ep, &other->cq->fid, FI_TRANSMIT));
	CHECK_OK(fi_enable(other->ep));
	node_name(other, &other->ep->fid);
	self->rx = other->ep;
	receive = post_recv(self, XFER(.addr = insert_peer(self, other), .size = LARGE));
	send = post_send(other, XFER(.size = LARGE, .seed = 1));
	expect_payload(receive, LARGE, 1);
	expect_done(send);
	CHECK_TRUE(self->completions == 1 && other->completions == 1);
}

static void expect_counts(const struct node *node, uint64_t sent, uint64_t received)
{
	AWAIT(fi_cntr_read(node->tx_counter) >= sent && fi_cntr_read(node->rx_counter) >= received);
	CHECK_EQ(fi_cntr_read(node->tx_counter), sent);
	CHECK_EQ(fi_cntr_read(node->rx_counter), received);
}

TEST(queues, selective_completion_hides_successes_but_counts_them_and_shows_errors)
{
	for (int selective = 0; selective < 2; selective++) {
		struct pair pair = pair_apart(CONFIG(.selective = selective, .counters = true));
		uint64_t key = region_open(pair.peer, SMALL, REMOTE_ACCESS, 1)->key;
		struct xfer xfer = {.size = SMALL, .key = key, .silent = true};
		struct op *ops[OP_FETCH_ADD + 2];

		for (enum op_kind kind = OP_SEND; kind <= OP_FETCH_ADD; kind++)
			ops[kind] = op_post(op_new(pair.self, kind, xfer));
		ops[OP_FETCH_ADD + 1] = op_new(pair.self, OP_SEND, XFER(.size = LARGE));
		CHECK_OK(fi_send(pair.self->ep, ops[OP_FETCH_ADD + 1]->buffer, LARGE, NULL, 0,
				 ops[OP_FETCH_ADD + 1]));
		post_recv(pair.peer, XFER(.size = LARGE, .untagged = true));
		post_send(pair.peer, xfer);
		expect_counts(pair.self, 6, 2);
		drive();
		for (size_t i = 0; i < COUNT_OF(ops); i++)
			CHECK_EQ(ops[i]->done, !selective);

		post_send(pair.peer, XFER(.size = LARGE));
		expect_error(post_recv(pair.self, xfer), FI_ETRUNC);
		xfer.key++;
		expect_error(post_write(pair.self, xfer), FI_EACCES);
		expect_counts(pair.self, 6, 2);
		CHECK_EQ(fi_cntr_readerr(pair.self->tx_counter), 1);
		CHECK_EQ(fi_cntr_readerr(pair.self->rx_counter), 1);
	}
}

TEST(queues, default_flags_belong_to_calls_without_flags_and_can_be_changed)
{
	struct pair pair = pair_apart(CONFIG(.selective = true, .tx_flags = FI_COMPLETION));
	struct op *loud = op_new(pair.self, OP_SEND, XFER(0)),
		  *quiet = op_new(pair.self, OP_SEND, XFER(0));
	struct op *overridden = post_send(pair.self, XFER(.silent = true));
	uint64_t flags = FI_TRANSMIT;

	CHECK_OK(fi_send(pair.self->ep, NULL, 0, NULL, 0, loud));
	CHECK_OK(fi_control(&pair.self->ep->fid, FI_GETOPSFLAG, &flags));
	CHECK_TRUE(flags & FI_COMPLETION);
	CHECK_OK(fi_control(&pair.self->ep->fid, FI_SETOPSFLAG, &(uint64_t){FI_TRANSMIT}));
	CHECK_OK(fi_send(pair.self->ep, NULL, 0, NULL, 0, quiet));
	expect_working(pair);
	CHECK_TRUE(loud->done && !quiet->done && !overridden->done);
}

TEST(queues, reading_a_counter_drives_progress_and_injects_count)
{
	struct pair pair = pair_apart(CONFIG(.counters = true));
	struct fid_cntr *counter = pair.self->rx_counter;

	node_hold(pair.self, true);
	CHECK_OK(fi_tinject(pair.self->ep, "", 1, 0, 0));
	post_recv(pair.self, XFER(.size = LARGE));
	post_send(pair.peer, XFER(.size = LARGE));
	expect_counts(pair.self, 2, 2);

	CHECK_OK(fi_cntr_set(counter, 1ULL << 40));
	CHECK_OK(fi_cntr_add(counter, 2));
	CHECK_OK(fi_cntr_seterr(counter, 10));
	CHECK_OK(fi_cntr_adderr(counter, 3));
	CHECK_EQ(fi_cntr_read(counter), (1ULL << 40) + 2);
	CHECK_EQ(fi_cntr_readerr(counter), 13);
}

TEST(queues, an_eq_gives_back_written_events_in_order_and_a_peek_leaves_them)
{
	struct fid_eq *eq;
	struct fi_eq_entry entry = {0};
	uint32_t type = 0;

	CHECK_OK(fi_eq_open(node_open(CONFIG(.bare = true))->fabric,
			    &(struct fi_eq_attr){.size = 2, .flags = FI_WRITE}, &eq, NULL));
	for (entry.data = 0; entry.data < 10; entry.data++)
		CHECK_EQ(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof(entry), 0), sizeof(entry));
	for (unsigned i = 0; i < 20; i++) {
		CHECK_EQ(fi_eq_read(eq, &type, &entry, sizeof(entry), i % 2 ? 0 : FI_PEEK),
			 sizeof(entry));
		CHECK_TRUE(type == FI_NOTIFY && entry.data == i / 2);
	}
	CHECK_EQ(fi_eq_read(eq, &type, &entry, sizeof(entry), 0), -FI_EAGAIN);
	CHECK_EQ(fi_eq_readerr(eq, &(struct fi_eq_err_entry){0}, 0), -FI_EAGAIN);
	CLOSE(eq);
}

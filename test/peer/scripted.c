/* The test is the other provider here, and does what fi_peer(3) allows but shm never does. */
#include <pthread.h>

#include "compat/ofi_peer.h"
#include "owner.h"

#define MESSAGES 2000

static struct owner owner;
static struct tide_fid_peer_srx *srx;
static struct tide_fid_peer_cq *cq;
static size_t started, discarded;
static void (*on_call)(void *handle); /* ends each start and discard */

static struct tide_peer_rx_entry *view(void *handle)
{
	return &((struct tide_peer_rx_room *) ((char *) handle - TIDE_PEER_RX_START(fi_version())))
			->entry;
}

static void fill(void *handle)
{
	const struct tide_peer_rx_entry *entry = view(handle);

	payload_fill(entry->iov->iov_base, entry->msg_size, entry->tag);
	CHECK_OK(cq->owner_ops->write(cq, entry->context, entry->flags, entry->msg_size, NULL, 0,
				      entry->tag, entry->addr));
	srx->owner_ops->free_entry(handle);
}

/* Returns the entry if the message has to wait. */
static void *arrive(fi_addr_t addr, uint64_t tag)
{
	void *handle;
	int ret = srx->owner_ops->get_tag(srx, &(struct tide_peer_match_attr){addr, SMALL, tag},
					  &handle);

	if (ret == -FI_ENOENT) {
		CHECK_OK(srx->owner_ops->queue_tag(handle));
		return handle;
	}
	CHECK_OK(ret);
	fill(handle);
	return NULL;
}

static int start(void *handle)
{
	started++;
	if (!on_call)
		return -FI_EIO;
	on_call(handle);
	return 0;
}

static int discard(void *handle)
{
	discarded++;
	if (on_call)
		on_call(handle);
	return 0;
}

/* Returns the id of the sender at index 0. */
static fi_addr_t import(struct owner exported, void (*call)(void *handle))
{
	static struct tide_ops_srx_peer ops = {sizeof(ops), start, start, discard, discard};

	owner = exported;
	srx = (struct tide_fid_peer_srx *) owner.srx;
	cq = (struct tide_fid_peer_cq *) owner.cq;
	srx->peer_ops = &ops;
	on_call = call;
	return owner_enrol(&owner, 0);
}

static fi_addr_t begin(struct config config, void (*call)(void *handle))
{
	return import(owner_of(owner_node(config)), call);
}

static struct op *receive(fi_addr_t addr, uint64_t tag)
{
	return post_recv(owner.node, XFER(.addr = addr, .tag = tag, .size = SMALL));
}

static void take_more_input_and_fill(void *handle)
{
	if (view(handle)->tag == 1) {
		CHECK_TRUE(!arrive(0, 2));
		CHECK_TRUE(arrive(0, 3));
	}
	fill(handle);
}

TEST(scripted, a_start_may_bring_more_messages)
{
	struct op *posted;

	begin(CONFIG(.threading = FI_THREAD_SAFE), take_more_input_and_fill);
	posted = receive(0, 2);
	arrive(0, 1);
	expect_payload(receive(0, 1), SMALL, 1);
	expect_payload(posted, SMALL, 2);
	expect_payload(receive(0, 3), SMALL, 3);
	CHECK_EQ(started, 2);
	owner_close(&owner);
}

static void *neighbour;

static void free_two_and_bring_one(void *handle)
{
	srx->owner_ops->free_entry(handle);
	if (discarded == 1) {
		srx->owner_ops->free_entry(neighbour);
		arrive(0, 4);
	}
}

TEST(scripted, a_discard_may_free_entries_and_bring_more_messages)
{
	begin(CONFIG(.threading = FI_THREAD_SAFE), free_two_and_bring_one);
	arrive(0, 1);
	neighbour = arrive(0, 2);
	arrive(0, 3);
	expect_purge(&owner, 0, .unexpected = 3);
	CHECK_EQ(discarded, 3);
	for (uint64_t tag = 1; tag <= 4; tag++)
		expect_no_message(owner.node, tag);
	owner_close(&owner);
}

TEST(scripted, what_happens_between_get_and_queue_counts)
{
	struct tide_peer_match_attr attr = {begin(CONFIG(), fill), SMALL, 1};
	struct op *op;
	void *handle;

	CHECK_EQ(srx->owner_ops->get_tag(srx, &attr, &handle), -FI_ENOENT);
	op = receive(0, 1);
	CHECK_EQ(started, 0);
	CHECK_OK(srx->owner_ops->queue_tag(handle));
	expect_payload(op, SMALL, 1);

	CHECK_EQ(srx->owner_ops->get_tag(srx, &attr, &handle), -FI_ENOENT);
	CHECK_OK(remove_peer(owner.node, 0));
	owner_enrol(&owner, 0);
	CHECK_OK(srx->owner_ops->queue_tag(handle));
	expect_pending(receive(0, 1));

	CHECK_EQ(srx->owner_ops->get_msg(srx, &attr, &handle), -FI_ENOENT);
	srx->owner_ops->free_entry(handle);
	owner_close(&owner);
}

TEST(scripted, failures_reach_the_application)
{
	struct tide_peer_match_attr attr = {begin(CONFIG(), NULL), SMALL, 2};
	struct op *op = receive(0, 2);
	void *handle;

	CHECK_OK(srx->owner_ops->get_tag(srx, &attr, &handle));
	CHECK_OK(cq->owner_ops->writeerr(
		cq, &(struct fi_cq_err_entry){view(handle)->context, FI_RECV, .err = -FI_EFAULT}));
	srx->owner_ops->free_entry(handle);
	expect_error(op, FI_EFAULT);

	arrive(0, 1);
	expect_error(receive(0, 1), FI_EIO);

	op = op_new(owner.node, OP_SEND, XFER(0));
	CHECK_OK(
		cq->owner_ops->writeerr(cq, &(struct fi_cq_err_entry){op, FI_SEND, .err = FI_EIO}));
	expect_error(op, FI_EIO);
	owner_close(&owner);
}

TEST(scripted, the_av_may_close_first_and_the_context_and_queue_may_not)
{
	struct tide_peer_match_attr attr = {begin(CONFIG(), NULL), SMALL, 2};
	struct op *op = receive(0, 2);
	void *handle;

	CHECK_OK(srx->owner_ops->get_tag(srx, &attr, &handle));
	arrive(0, 1);
	arrive(FI_ADDR_NOTAVAIL, 1);
	CLOSE(owner.node->ep);
	CLOSE(owner.node->av);
	CHECK_EQ(discarded, 1); /* the other is from nobody in the AV */
	CHECK_EQ(fi_close(&owner.node->srx->fid), -FI_EBUSY);
	CHECK_EQ(fi_close(&owner.node->cq->fid), -FI_EBUSY);
	fill(handle);
	expect_cancelled(op);
	owner_close(&owner);
}

TEST(scripted, completions_follow_what_is_bound_to_the_context)
{
	struct node *node = owner_node(CONFIG(.counters = true));
	struct op *silent;

	CHECK_OK(fi_ep_bind(node->srx, &node->cq->fid, FI_RECV | FI_SELECTIVE_COMPLETION));
	CHECK_OK(fi_ep_bind(node->srx, &node->rx_counter->fid, FI_RECV));
	import(owner_of(node), fill);
	silent = post_recv(node, XFER(.tag = 1, .size = SMALL, .silent = true));
	arrive(0, 1);
	arrive(0, 2);
	expect_payload(receive(0, 2), SMALL, 2);
	CHECK_TRUE(!silent->done && op_holds(silent, 0, SMALL, 1));
	CHECK_EQ(fi_cntr_read(node->rx_counter), 2);
	owner_close(&owner);
}

static void *drive_node(void *stop)
{
	while (!atomic_load((atomic_bool *) stop)) {
		CHECK_TRUE(fi_cq_read(owner.node->cq, NULL, 0) != -FI_EAVAIL);
		sched_yield();
	}
	return NULL;
}

TEST(scripted, other_threads_may_drive_tide_meanwhile)
{
	fi_addr_t id =
		begin(CONFIG(.threading = FI_THREAD_SAFE, .progress = FI_PROGRESS_AUTO), fill);
	atomic_bool stop = false;
	pthread_t thread;

	CHECK_OK(pthread_create(&thread, NULL, drive_node, &stop));
	for (uint64_t tag = 0; tag < scaled_count(MESSAGES); tag++) {
		struct op *op = tag % 2 ? receive(0, tag) : NULL;

		arrive(id, tag);
		op = op ? op : receive(0, tag);
		expect_payload(op, SMALL, tag);
		op_free(op);
	}
	stop = true;
	CHECK_OK(pthread_join(thread, NULL));
	owner_close(&owner);
}

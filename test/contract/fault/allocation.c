/* Each allocation fails in turn: a call may say so, but nothing is lost, reset or leaked. */
#include <string.h>

#include "contract/fault/sweep.h"

#define KEY 1
#define REGION_SIZE (256 * KIB)
#define CQ_SIZE 4

/* The smallest CQ has to grow between these numbers of completions. */
#define BEFORE_GROWTH 1016
#define AFTER_GROWTH 1032

static struct side *const client = &sides[0], *const server = &sides[1];
static uint8_t region[REGION_SIZE];

static void open_queues(struct side *side, struct fi_info *info)
{
	struct fi_cq_attr cq = {.format = FI_CQ_FORMAT_TAGGED, .size = CQ_SIZE};
	struct fi_cntr_attr counter = {.events = FI_CNTR_EVENTS_COMP};
	struct fi_eq_attr eq = {.size = 1};

	PERSIST(fi_fabric(info->fabric_attr, &side->fabric, NULL));
	PERSIST(fi_domain(side->fabric, info, &side->domain, NULL));
	PERSIST(fi_eq_open(side->fabric, &eq, &side->eq, NULL));
	PERSIST(fi_cq_open(side->domain, &cq, &side->cq, NULL));
	PERSIST(fi_cntr_open(side->domain, &counter, &side->counter, NULL));
	PERSIST(fi_mr_reg(side->domain, region, sizeof(region), REMOTE_ACCESS, 0, KEY, 0, &side->mr,
			  NULL));
	if (info->ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT)
		PERSIST(fi_srx_context(side->domain, info->rx_attr, &side->srx, NULL));
}

static void open_endpoint(struct side *side, struct fi_info *info)
{
	PERSIST(fi_endpoint(side->domain, info, &side->ep, NULL));
	if (side->av)
		PERSIST(fi_ep_bind(side->ep, &side->av->fid, 0));
	if (side->srx)
		PERSIST(fi_ep_bind(side->ep, &side->srx->fid, 0));
	PERSIST(fi_ep_bind(side->ep, &side->eq->fid, 0));
	PERSIST(fi_ep_bind(side->ep, &side->cq->fid, FI_TRANSMIT | FI_RECV));
	PERSIST(fi_ep_bind(side->ep, &side->counter->fid, FI_SEND));
	PERSIST(fi_enable(side->ep));
	side->rx = side->srx ? side->srx : side->ep;
}

static void read_name(struct side *side, struct fid *fid)
{
	size_t size = sizeof(side->name);

	CHECK_OK(fi_getname(fid, &side->name, &size));
}

static void insert(struct side *side, const struct side *peer)
{
	int inserted = fi_av_insert(side->av, &peer->name, 1, NULL, 0, NULL);

	if (inserted != 1 && allocation_failed())
		inserted = fi_av_insert(side->av, &peer->name, 1, NULL, 0, NULL);
	CHECK_EQ(inserted, 1);
}

static void open_unconnected(struct fi_info *info)
{
	struct fi_av_attr av_attr = {.count = 1};

	for (struct side *side = sides; side < sides + 2; side++) {
		open_queues(side, info);
		PERSIST(fi_av_open(side->domain, &av_attr, &side->av, NULL));
		open_endpoint(side, info);
		CHECK_OK(fi_tide_notices(side->ep, 1, 0));
		read_name(side, &side->ep->fid);
	}
	insert(client, server);
}

static ssize_t try_tagged(struct task *task, bool is_send, uint64_t tag, uint64_t ignore,
			  uint64_t flags)
{
	struct iovec iov = {task->buffer, task->size};
	struct fi_msg_tagged msg = {&iov, NULL, 1, 0, tag, ignore, task, 0};

	return (is_send ? fi_tsendmsg : fi_trecvmsg)(task->ep, &msg, flags | FI_COMPLETION);
}

static void send_tagged(struct side *side, uint64_t tag, size_t size, uint64_t flags)
{
	struct task *task = task_out(side->ep, size, tag);

	PERSIST(try_tagged(task, true, tag, 0, flags));
}

/* A few masks, since the matching engine keeps an index for each. */
static void receive_tagged(struct side *side, uint64_t tag, size_t size)
{
	struct task *task = task_in(side->rx, size, tag);

	PERSIST(try_tagged(task, false, tag, tag % 3 << 32, 0));
}

static const struct {
	size_t size;
	uint64_t flags;
} kinds[] = {{SMALL, 0},
	     {KIB, FI_INJECT},
	     {12 * KIB, FI_DELIVERY_COMPLETE},
	     {SMALL, FI_MATCH_COMPLETE},
	     {48 * KIB, 0},
	     {REGION_SIZE, 0}};

static void send_each_kind(void)
{
	for (size_t i = 0; i < COUNT_OF(kinds); i++)
		send_tagged(client, i + 1, kinds[i].size, kinds[i].flags);
}

static void receive_each_kind(void)
{
	for (size_t i = COUNT_OF(kinds); i--;)
		receive_tagged(server, i + 1, kinds[i].size);
}

/* Returns once all that the client has sent is with the server. */
static void await_arrival(struct side *from, struct side *at)
{
	struct task *marker = task_out(from->ep, 0, 0), *receive = task_in(at->rx, 0, 0);

	PERSIST(fi_recv(at->rx, NULL, 0, NULL, FI_ADDR_UNSPEC, receive));
	PERSIST(fi_send(from->ep, NULL, 0, NULL, 0, marker));
	SWEEP_AWAIT(receive->done);
}

static void pass_expected(void)
{
	receive_each_kind();
	send_each_kind();
	tasks_finish();
}

/* If `unknown_peer`, the server inserts the client only once its messages have arrived. */
static void pass_unexpected(bool unknown_peer)
{
	send_each_kind();
	await_arrival(client, server);
	if (unknown_peer)
		insert(server, client);
	receive_each_kind();
	tasks_finish();
}

static void pass_claimed(void)
{
	struct task *claim;

	send_tagged(client, 9, REGION_SIZE, 0);
	await_arrival(client, server);
	claim = task_in(server->rx, REGION_SIZE, 0);
	PERSIST(try_tagged(claim, false, 9, 0, FI_PEEK | FI_CLAIM));
	SWEEP_AWAIT(claim->done);
	claim->done = false;
	claim->seed = 9;
	PERSIST(try_tagged(claim, false, 9, 0, FI_CLAIM));
	tasks_finish();
}

static void pass_into_multi_recv(void)
{
	struct task *buffer = task_in(server->rx, REGION_SIZE, 7);
	struct task *send = task_out(client->ep, REGION_SIZE, 7);
	struct iovec iov = {buffer->buffer, buffer->size};
	struct fi_msg msg = {&iov, NULL, 1, FI_ADDR_UNSPEC, buffer, 0};

	PERSIST(fi_recvmsg(server->rx, &msg, FI_MULTI_RECV | FI_COMPLETION));
	PERSIST(fi_send(client->ep, send->buffer, send->size, NULL, 0, send));
	tasks_finish();
}

/* More than the tables start with. */
static void pass_a_burst(void)
{
	for (uint64_t tag = 100; tag < 140; tag++)
		receive_tagged(server, tag, 8);
	for (uint64_t tag = 100; tag < 140; tag++)
		send_tagged(client, tag, 8, 0);
	tasks_finish();
}

static void access_memory(void)
{
	struct task *write = task_out(client->ep, REGION_SIZE, 5), *read, *add;
	const uint64_t zero = 0;

	PERSIST(fi_write(client->ep, write->buffer, REGION_SIZE, NULL, 0, 0, KEY, write));
	tasks_finish();
	read = task_in(client->ep, REGION_SIZE, 5);
	add = task_in(client->ep, sizeof(zero), 5);
	PERSIST(fi_read(client->ep, read->buffer, REGION_SIZE, NULL, 0, 0, KEY, read));
	PERSIST(fi_fetch_atomic(client->ep, &zero, 1, NULL, add->buffer, NULL, 0, 0, KEY, FI_UINT64,
				FI_SUM, add));
	PERSIST(fi_inject_writedata(client->ep, write->buffer, KIB, 1, 0, 0, KEY));
	tasks_finish();
}

/* Leaves operations waiting on both sides, for a reset or a removal to end. */
static void leave_unfinished(void)
{
	receive_tagged(client, 20, SMALL);
	send_tagged(client, 21, REGION_SIZE, 0);
	send_tagged(server, 22, REGION_SIZE, 0);
	SWEEP_AWAIT(client->ups && server->ups);
	await_arrival(client, server);
	await_arrival(server, client);
	allow_endings(true);
}

static void settle(unsigned downs)
{
	tasks_finish();
	SWEEP_AWAIT(client->downs >= downs && server->downs >= downs);
	allow_endings(false);
	CHECK(client->downs == downs && server->downs == downs, "the next epoch ended too");
}

static void reset(void)
{
	struct fid *snapshot = NULL;

	leave_unfinished();
	PERSIST(fi_tide_peer_query(client->ep, 0, 0, &snapshot));
	CHECK_TRUE(snapshot);
	CHECK_OK(fi_close(snapshot));
	CHECK_OK(fi_tide_peer_reset(client->ep, 0, 0));
	settle(1);
}

static void remove_and_insert(void)
{
	fi_addr_t addr = 0;

	leave_unfinished();
	CHECK_OK(fi_av_remove(client->av, &addr, 1, 0));
	settle(2);
	insert(client, server);
}

static void unconnected(struct fi_info *info)
{
	open_unconnected(info);
	pass_unexpected(true);
	pass_expected();
	pass_claimed();
	pass_into_multi_recv();
	pass_a_burst();
	access_memory();
	reset();
	pass_expected();
	remove_and_insert();
	pass_unexpected(false);
}

/* The completions stay in both sides' CQs. */
static void pass_unread(size_t count)
{
	while (count--) {
		uint64_t sent = fi_cntr_read(client->counter);

		receive_tagged(server, 3, 8);
		send_tagged(client, 3, 8, FI_MATCH_COMPLETE);
		SPIN_UNTIL((fi_cq_read(server->cq, NULL, 0), fi_cntr_read(client->counter) > sent));
	}
}

static void growing_cqs(struct fi_info *info)
{
	long nth = postpone_failure();

	open_unconnected(info);
	insert(server, client);
	await_arrival(client, server);
	tasks_finish();
	pass_unread(BEFORE_GROWTH);
	fail_allocation(nth);
	pass_unread(AFTER_GROWTH - BEFORE_GROWTH);
	tasks_finish();
}

static bool connect_sides(struct fi_info *info)
{
	open_queues(client, info);
	open_queues(server, info);
	PERSIST(fi_passive_ep(server->fabric, info, &server->listener, NULL));
	PERSIST(fi_pep_bind(server->listener, &server->eq->fid, 0));
	PERSIST(fi_listen(server->listener));
	read_name(server, &server->listener->fid);

	open_endpoint(client, info);
	allow_refusal(true);
	PERSIST(fi_connect(client->ep, &server->name, "hello", 5));
	SWEEP_AWAIT(was_refused() || server->request);
	if (was_refused())
		return false;
	open_endpoint(server, server->request);
	PERSIST(fi_accept(server->ep, "welcome", 7));
	SWEEP_AWAIT(was_refused() || (client->ups && server->ups));
	allow_refusal(false);
	return !was_refused();
}

static void connected(struct fi_info *info)
{
	if (!connect_sides(info))
		return;
	pass_unexpected(false);
	pass_expected();
	access_memory();
	send_tagged(client, 21, REGION_SIZE, 0);
	allow_endings(true);
	PERSIST(fi_shutdown(client->ep, 0));
	settle(1);
}

TEST(allocation, fails_in_fi_getinfo)
{
	struct fi_info *hints = hints_for(CONFIG()), *info;
	long nth = 0;

	fail_allocation(0);
	CHECK_OK(fi_getinfo(TEST_VERSION, NULL, NULL, 0, hints, &info));
	do {
		int result;

		fi_freeinfo(info);
		info = NULL;
		fail_allocation(++nth);
		result = fi_getinfo(TEST_VERSION, NULL, NULL, 0, hints, &info);
		/* libfabric turns any provider's error into this one. */
		CHECK_EQ(result, allocation_failed() ? -FI_ENODATA : 0);
	} while (allocation_failed());
	CHECK_TRUE(nth > 1);
	fail_allocation(0);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

TEST(allocation, fails_as_a_nic_is_copied)
{
	struct fi_info *hints = hints_for(CONFIG()), *info, *copy;
	long nth = 0;

	fail_allocation(0);
	CHECK_OK(fi_getinfo(TEST_VERSION, NULL, NULL, 0, hints, &info));
	if (!info->nic)
		skip_test("sysfs shows no interface but loopback");
	do {
		fail_allocation(++nth);
		copy = fi_dupinfo(info);
		CHECK_EQ(!copy, allocation_failed());
	} while (!copy);
	CHECK_TRUE(nth > 1);
	fail_allocation(0);
	CHECK_OK(strcmp(copy->nic->device_attr->name, info->nic->device_attr->name));
	fi_freeinfo(copy);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

TEST(allocation, fails_on_unconnected_endpoints)
{
	sweep(CONFIG(), unconnected);
}

TEST(allocation, fails_on_a_shared_receive_context)
{
	sweep(CONFIG(.srx = true), unconnected);
}

TEST(allocation, fails_as_a_cq_grows)
{
	sweep(CONFIG(), growing_cqs);
}

TEST(allocation, fails_on_connected_endpoints)
{
	sweep(CONFIG(.type = FI_EP_MSG, .caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC),
	      connected);
}

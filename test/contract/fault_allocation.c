/* Each allocation fails in turn: an error or a reset may follow, but no leak, hang or crash. */
#include <string.h>

#include "fault_sweep.h"

#define KEY 1
#define REGION_SIZE (256 * KIB)
#define CQ_SIZE 4 /* so that the queues have to grow */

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
	struct fi_av_attr table = {.count = 1};

	for (struct side *side = sides; side < sides + 2; side++) {
		open_queues(side, info);
		PERSIST(fi_av_open(side->domain, &table, &side->av, NULL));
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
static bool arrived(struct side *from, struct side *at)
{
	struct task *marker = task_out(from->ep, 0, 0), *receive = task_in(at->rx, 0, 0);

	PERSIST(fi_recv(at->rx, NULL, 0, NULL, FI_ADDR_UNSPEC, receive));
	PERSIST(fi_send(from->ep, NULL, 0, NULL, 0, marker));
	SPIN_UNTIL(troubled() || receive->done);
	return !troubled() || tasks_finish();
}

static bool pass_expected(void)
{
	receive_each_kind();
	send_each_kind();
	return tasks_finish();
}

/* If `stranger`, the server inserts the client only once its messages are waiting. */
static bool pass_unexpected(bool stranger)
{
	send_each_kind();
	if (!arrived(client, server))
		return false;
	if (stranger)
		insert(server, client);
	receive_each_kind();
	return tasks_finish();
}

static bool pass_claimed(void)
{
	struct task *claim;

	send_tagged(client, 9, REGION_SIZE, 0);
	if (!arrived(client, server))
		return false;
	claim = task_in(server->rx, REGION_SIZE, 0);
	PERSIST(try_tagged(claim, false, 9, 0, FI_PEEK | FI_CLAIM));
	SPIN_UNTIL(troubled() || claim->done);
	if (!troubled()) {
		claim->done = false;
		claim->seed = 9;
		PERSIST(try_tagged(claim, false, 9, 0, FI_CLAIM));
	}
	return tasks_finish();
}

static bool pass_into_multi_recv(void)
{
	struct task *buffer = task_in(server->rx, REGION_SIZE, 7);
	struct task *send = task_out(client->ep, REGION_SIZE, 7);
	struct iovec iov = {buffer->buffer, buffer->size};
	struct fi_msg msg = {&iov, NULL, 1, FI_ADDR_UNSPEC, buffer, 0};

	PERSIST(fi_recvmsg(server->rx, &msg, FI_MULTI_RECV | FI_COMPLETION));
	PERSIST(fi_send(client->ep, send->buffer, send->size, NULL, 0, send));
	return tasks_finish();
}

/* More than the queues and tables start with, and with no completion read meanwhile. */
static bool pass_a_burst(void)
{
	for (uint64_t tag = 100; tag < 140; tag++)
		receive_tagged(server, tag, 8);
	for (uint64_t tag = 100; tag < 140; tag++)
		send_tagged(client, tag, 8, 0);
	return tasks_finish();
}

static bool access_memory(void)
{
	struct task *write = task_out(client->ep, REGION_SIZE, 5), *read, *add;
	const uint64_t zero = 0;

	PERSIST(fi_write(client->ep, write->buffer, REGION_SIZE, NULL, 0, 0, KEY, write));
	if (!tasks_finish())
		return false;
	read = task_in(client->ep, REGION_SIZE, 5);
	add = task_in(client->ep, sizeof(zero), 5);
	PERSIST(fi_read(client->ep, read->buffer, REGION_SIZE, NULL, 0, 0, KEY, read));
	PERSIST(fi_fetch_atomic(client->ep, &zero, 1, NULL, add->buffer, NULL, 0, 0, KEY, FI_UINT64,
				FI_SUM, add));
	PERSIST(fi_inject_writedata(client->ep, write->buffer, KIB, 1, 0, 0, KEY));
	return tasks_finish();
}

/* Leaves operations waiting on both sides, for a reset or a removal to end. */
static bool leave_unfinished(void)
{
	receive_tagged(client, 20, SMALL);
	send_tagged(client, 21, REGION_SIZE, 0);
	send_tagged(server, 22, REGION_SIZE, 0);
	SPIN_UNTIL(troubled() || (client->ups && server->ups));
	if (!arrived(client, server) || !arrived(server, client))
		return false;
	allow_endings(true);
	return true;
}

static bool settle(unsigned downs)
{
	bool well = tasks_finish();

	SPIN_UNTIL(troubled() || (client->downs >= downs && server->downs >= downs));
	allow_endings(false);
	if (client->downs <= downs && server->downs <= downs)
		return well && !troubled();
	CHECK(allocation_failed(), "the next epoch ended too, with no allocation failing");
	return false;
}

static bool reset(void)
{
	struct fid *snapshot = NULL;

	if (!leave_unfinished())
		return false;
	PERSIST(fi_tide_peer_query(client->ep, 0, 0, &snapshot));
	CHECK_TRUE(snapshot);
	CHECK_OK(fi_close(snapshot));
	CHECK_OK(fi_tide_peer_reset(client->ep, 0, 0));
	return settle(1);
}

static bool remove_and_insert(void)
{
	fi_addr_t addr = 0;

	if (!leave_unfinished())
		return false;
	CHECK_OK(fi_av_remove(client->av, &addr, 1, 0));
	if (!settle(2))
		return false;
	insert(client, server);
	return true;
}

/* Whatever the failure cost, the two endpoints must be able to go on. */
static void expect_recovery(void)
{
	for (unsigned attempt = 0; attempt < 3; attempt++) {
		struct task *read = task_in(client->ep, 8, 0);
		fi_addr_t addr;

		CHECK_EQ(fi_av_insert(client->av, &server->name, 1, &addr, 0, NULL), 1);
		CHECK_OK(fi_read(client->ep, read->buffer, 8, NULL, addr, 0, KEY, read));
		SPIN_UNTIL((troubled(), read->done));
		if (!read->err)
			return;
	}
	CHECK(false, "the link did not come back");
}

static void unconnected(struct fi_info *info)
{
	open_unconnected(info);
	if (!(pass_unexpected(true) && pass_expected() && pass_claimed() &&
	      pass_into_multi_recv() && pass_a_burst() && access_memory() && reset() &&
	      pass_expected() && remove_and_insert() && pass_unexpected(false)))
		expect_recovery();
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
	PERSIST(fi_connect(client->ep, &server->name, "hello", 5));
	SPIN_UNTIL(troubled() || server->request);
	if (troubled())
		return false;
	open_endpoint(server, server->request);
	PERSIST(fi_accept(server->ep, "welcome", 7));
	SPIN_UNTIL(troubled() || (client->ups && server->ups));
	return !troubled();
}

static void connected(struct fi_info *info)
{
	if (!(connect_sides(info) && pass_unexpected(false) && pass_expected() && access_memory()))
		return;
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

TEST(allocation, fails_on_unconnected_endpoints)
{
	sweep(CONFIG(), unconnected);
}

TEST(allocation, fails_on_a_shared_receive_context)
{
	sweep(CONFIG(.srx = true), unconnected);
}

TEST(allocation, fails_on_connected_endpoints)
{
	sweep(CONFIG(.type = FI_EP_MSG, .caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC),
	      connected);
}

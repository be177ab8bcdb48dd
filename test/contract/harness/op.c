#include "contract/harness/op.h"

#include <stdlib.h>
#include <string.h>

#define EXCHANGE_TAG 0x7e57000000000000ULL

/* The argument and result of the steps below. */
struct call {
	struct op *op;
	size_t offset, size;
	uint64_t seed;
	ssize_t result;
};

/* Freed by this process, for it to use again. */
static struct op *spare_ops;

static ssize_t call_on(struct op *op, step_fn *step, struct call call)
{
	call.op = op;
	node_call(op->node, step, &call, sizeof(call));
	return call.result;
}

static void new_step(struct node *node, void *argument)
{
	struct op *request = argument, *op = spare_ops;
	size_t size = request->xfer.size;

	if (op)
		spare_ops = op->next;
	else
		op = shared_alloc(sizeof(*op));
	*op = (struct op){.node = node, .kind = request->kind, .xfer = request->xfer};
	op->buffer = malloc(size ? size : 1);
	CHECK_TRUE(op->buffer);
	if (op->kind == OP_SEND || op->kind == OP_WRITE)
		payload_fill(op->buffer, size, op->xfer.seed);
	else
		memset(op->buffer, BLANK, size);
	if (op->xfer.flags & FI_MULTI_RECV)
		op->slices = shared_alloc(SLICES_MAX * sizeof(*op->slices));

	op->next = node->ops;
	op->link = &node->ops;
	if (op->next)
		op->next->link = &op->next;
	node->ops = op;
	request->next = op;
}

struct op *op_new(struct node *node, enum op_kind kind, struct xfer xfer)
{
	struct op request = {.kind = kind, .xfer = xfer};

	node_call(node, new_step, &request, sizeof(request));
	return request.next;
}

static ssize_t try_message(struct op *op, const struct iovec *iov, uint64_t flags)
{
	const struct xfer *xfer = &op->xfer;
	const struct node *node = op->node;
	struct fi_msg plain = {iov, NULL, 1, xfer->addr, op, xfer->data};
	struct fi_msg_tagged tagged = {iov,	  NULL,		1,  xfer->addr,
				       xfer->tag, xfer->ignore, op, xfer->data};

	if (op->kind == OP_SEND)
		return xfer->untagged ? fi_sendmsg(node->ep, &plain, flags)
				      : fi_tsendmsg(node->ep, &tagged, flags);
	return xfer->untagged ? fi_recvmsg(node->rx, &plain, flags)
			      : fi_trecvmsg(node->rx, &tagged, flags);
}

static ssize_t try_rma(struct op *op, const struct iovec *iov, uint64_t flags)
{
	struct fi_rma_iov remote = {op->xfer.offset, op->xfer.size, op->xfer.key};
	struct fi_msg_rma msg = {iov, NULL, 1, op->xfer.addr, &remote, 1, op, op->xfer.data};

	return op->kind == OP_WRITE ? fi_writemsg(op->node->ep, &msg, flags)
				    : fi_readmsg(op->node->ep, &msg, flags);
}

static ssize_t try_fetch_add(struct op *op, uint64_t flags)
{
	size_t count = op->xfer.size / sizeof(uint64_t);
	uint64_t addends[8];
	struct fi_ioc operand = {addends, count}, result = {op->buffer, count};
	struct fi_rma_ioc remote = {op->xfer.offset, count, op->xfer.key};
	struct fi_msg_atomic msg = {&operand, NULL, 1, op->xfer.addr, &remote, 1, FI_UINT64,
				    FI_SUM,   op,   0};

	CHECK_TRUE(count <= COUNT_OF(addends));
	for (size_t i = 0; i < count; i++)
		addends[i] = op->xfer.data;
	return fi_fetch_atomicmsg(op->node->ep, &msg, &result, NULL, 1, flags | FI_INJECT);
}

static void try_step(struct node *node, void *argument)
{
	struct call *call = argument;
	struct op *op = call->op;
	struct iovec iov = {op->buffer, op->xfer.size};
	uint64_t flags = op->xfer.flags | (op->xfer.silent ? 0 : FI_COMPLETION);

	(void) node;
	op->done = false;
	if (op->kind == OP_SEND || op->kind == OP_RECV)
		call->result = try_message(op, &iov, flags);
	else if (op->kind == OP_FETCH_ADD)
		call->result = try_fetch_add(op, flags);
	else
		call->result = try_rma(op, &iov, flags);
}

ssize_t op_try(struct op *op)
{
	return call_on(op, try_step, (struct call){0});
}

struct op *op_post(struct op *op)
{
	struct deadline deadline = deadline_in(DEADLINE_MS);
	ssize_t posted;

	while ((posted = op_try(op)) == -FI_EAGAIN) {
		drive();
		deadline_check(HERE, &deadline, "room in the queue");
	}
	CHECK_OK(posted);
	return op;
}

struct op *post_send(struct node *node, struct xfer xfer)
{
	return op_post(op_new(node, OP_SEND, xfer));
}

struct op *post_recv(struct node *node, struct xfer xfer)
{
	return op_post(op_new(node, OP_RECV, xfer));
}

struct op *post_write(struct node *node, struct xfer xfer)
{
	return op_post(op_new(node, OP_WRITE, xfer));
}

struct op *post_read(struct node *node, struct xfer xfer)
{
	return op_post(op_new(node, OP_READ, xfer));
}

struct op *post_fetch_add(struct node *node, struct xfer xfer)
{
	return op_post(op_new(node, OP_FETCH_ADD, xfer));
}

static void cancel_step(struct node *node, void *argument)
{
	struct call *call = argument;

	call->result =
		fi_cancel(call->op->kind == OP_RECV ? &node->rx->fid : &node->ep->fid, call->op);
}

ssize_t op_cancel(struct op *op)
{
	return call_on(op, cancel_step, (struct call){0});
}

static void erase_step(struct node *node, void *argument)
{
	struct op *op = ((struct call *) argument)->op;

	(void) node;
	memset(op->buffer, BLANK, op->xfer.size);
}

void op_erase(struct op *op)
{
	call_on(op, erase_step, (struct call){0});
}

static void drop_step(struct node *node, void *argument)
{
	struct op *op = ((struct call *) argument)->op;

	(void) node;
	explicit_bzero(op->buffer, op->xfer.size);
	free(op->buffer);
	op->buffer = NULL;
}

void op_drop_buffer(struct op *op)
{
	call_on(op, drop_step, (struct call){0});
}

static void free_step(struct node *node, void *argument)
{
	struct op *op = ((struct call *) argument)->op;

	(void) node;
	free(op->buffer);
	*op->link = op->next;
	if (op->next)
		op->next->link = op->link;
	op->next = spare_ops;
	spare_ops = op;
}

void op_free(struct op *op)
{
	call_on(op, free_step, (struct call){0});
}

/* The records stay as they are, for the test to read. */
void ops_release(struct node *node)
{
	for (struct op *op = node->ops; op; op = op->next) {
		free(op->buffer);
		op->buffer = NULL;
	}
}

static void holds_step(struct node *node, void *argument)
{
	struct call *call = argument;

	(void) node;
	call->result = payload_matches(call->op->buffer + call->offset, call->size, call->seed);
}

bool op_holds(struct op *op, size_t offset, size_t size, uint64_t seed)
{
	return call_on(op, holds_step, (struct call){.offset = offset, .size = size, .seed = seed});
}

static void blank_step(struct node *node, void *argument)
{
	struct call *call = argument;

	(void) node;
	call->result = bytes_are(call->op->buffer + call->offset, call->size, BLANK);
}

bool op_blank(struct op *op, size_t offset, size_t size)
{
	return call_on(op, blank_step, (struct call){.offset = offset, .size = size});
}

void op_record(struct op *op, const struct completion *completion)
{
	CHECK(!op->done, "an operation completed twice, with the errors %d and %d",
	      op->result.entry.err, completion->entry.err);
	op->result = *completion;
	if (op->slices) {
		CHECK_TRUE(op->slice_count < SLICES_MAX);
		op->slices[op->slice_count] = *completion;
		op->slice_count++;
	}
	op->done = !op->slices || (completion->entry.flags & FI_MULTI_RECV);
}

const struct completion *op_wait_at(struct site site, struct op *op)
{
	AWAIT_AT(site, op->done, "a completion");
	return &op->result;
}

static const struct completion *with_error(struct site site, const struct completion *got, int err)
{
	if (got->entry.err != err)
		fail_at(site, "completed with %d (%s), not %d (%s)", got->entry.err,
			fi_strerror(got->entry.err), err, fi_strerror(err));
	return got;
}

const struct completion *expect_error_at(struct site site, struct op *op, int err)
{
	return with_error(site, op_wait_at(site, op), err);
}

void expect_failure_at(struct site site, struct op *op, int err, int cause)
{
	check_equal_at(site, "prov_errno", expect_error_at(site, op, err)->entry.prov_errno, cause);
}

const struct completion *expect_payload_at(struct site site, struct op *op, size_t size,
					   uint64_t seed)
{
	const struct completion *got = expect_error_at(site, op, 0);

	if (op->kind == OP_RECV)
		check_equal_at(site, "the length", (int64_t) got->entry.len, (int64_t) size);
	if (!op_holds(op, 0, size, seed))
		fail_at(site, "the %zu bytes received are not payload %ju", size, (uintmax_t) seed);
	if (!op_blank(op, size, op->xfer.size - size))
		fail_at(site, "the buffer was written beyond the message");
	return got;
}

void expect_pending_at(struct site site, struct op *op)
{
	drive_for(QUIET_MS);
	if (op->done)
		fail_at(site, "completed too early, with the error %d", op->result.entry.err);
}

void deliver_at(struct site site, struct node *node, struct xfer xfer)
{
	struct op *send;

	xfer.flags |= FI_DELIVERY_COMPLETE;
	send = post_send(node, xfer);
	expect_error_at(site, send, 0);
	op_free(send);
}

void exchange_at(struct site site, struct node *sender, fi_addr_t addr, struct node *receiver,
		 size_t size)
{
	static uint64_t serial;
	struct xfer xfer = {
		.addr = FI_ADDR_UNSPEC, .size = size, .tag = EXCHANGE_TAG, .seed = ++serial};
	struct op *receive = post_recv(receiver, xfer), *send;

	xfer.addr = addr;
	send = post_send(sender, xfer);
	expect_error_at(site, send, 0);
	expect_payload_at(site, receive, size, xfer.seed);
	op_free(send);
	op_free(receive);
}

const struct completion *expect_stray_at(struct site site, struct node *node, int err)
{
	AWAIT_AT(site, node->stray_count > node->strays_seen, "a completion without a context");
	return with_error(site, &node->strays[node->strays_seen++ % STRAYS_MAX], err);
}

static void register_step(struct node *node, void *argument)
{
	struct region *region = *(struct region **) argument;

	memset(region->bytes, BLANK, region->size);
	CHECK_OK(fi_mr_reg(node->domain, region->bytes, region->size, region->access, 0,
			   region->key, 0, &region->mr, NULL));
	region->key = fi_mr_key(region->mr);
	region->next = node->regions;
	node->regions = region;
}

struct region *region_open(struct node *node, size_t size, uint64_t access, uint64_t key)
{
	struct region *region = shared_alloc(sizeof(*region));

	*region = (struct region){node, shared_alloc(size), size, access, key, NULL, NULL};
	node_call(node, register_step, &region, sizeof(void *));
	return region;
}

static void deregister_step(struct node *node, void *argument)
{
	struct region *region = *(struct region **) argument;

	(void) node;
	CHECK_OK(fi_close(&region->mr->fid));
	region->mr = NULL;
}

void region_close(struct region *region)
{
	node_call(region->node, deregister_step, &region, sizeof(void *));
}

void regions_release(struct node *node)
{
	for (struct region *region = node->regions; region; region = region->next)
		if (region->mr)
			region_close(region);
}

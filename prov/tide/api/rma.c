/* Reads and writes of remote memory. */
#include "api/context.h"

/* The remote ranges may have more room than the local buffer needs, but not less. */
static int check_rma_iov(const struct fi_msg_rma *msg, size_t size)
{
	if (!msg->rma_iov_count || msg->rma_iov_count > TIDE_IOV_MAX || !msg->rma_iov)
		return -FI_EINVAL;
	for (size_t i = 0; i < msg->rma_iov_count; i++)
		size -= tide_min(size, msg->rma_iov[i].len);
	return size ? -FI_EINVAL : 0;
}

/* Takes the first `size` bytes of the remote ranges, and returns how many ranges they touch. */
static size_t fill_rma_iov(struct tide_rma_iov *rma_iov, const struct fi_msg_rma *msg, size_t size)
{
	size_t count = 0;

	do {
		const struct fi_rma_iov *range = &msg->rma_iov[count];
		size_t length = tide_min(size, range->len);

		rma_iov[count++] = (struct tide_rma_iov){range->addr, length, range->key};
		size -= length;
	} while (size && count < msg->rma_iov_count);
	return count;
}

static void describe(struct tide_op *op, const struct fi_msg_rma *msg,
		     const struct tide_buffer *local)
{
	if (op->flags & FI_READ) {
		op->frame.type = TIDE_FRAME_READ;
		op->result = *local;
	} else {
		op->frame.type = TIDE_FRAME_WRITE;
		op->frame.data = op->flags & FI_REMOTE_CQ_DATA ? msg->data : 0;
		op->payload = *local;
	}
	/* The tag is a union tide_rma_form, whose first byte is the number of ranges. */
	op->frame.tag = fill_rma_iov(op->rma_iov, msg, local->size);
}

static TIDE_NOINLINE ssize_t transfer_in_full(struct tide_context *context,
					      const struct fi_msg_rma *msg, uint64_t flags)
{
	struct tide_buffer local;
	struct tide_op *op;
	int ret = tide_buffer_from_iov(&local, msg->msg_iov, msg->iov_count);

	if (!ret)
		ret = tide_check_request(context, local.size, flags);
	if (!ret)
		ret = check_rma_iov(msg, local.size);
	if (ret)
		return ret;

	tide_progress_enter(context->progress);
	ret = tide_context_new_op(context->tx_ctx, msg->addr,
				  tide_effective_flags(context->tx_ctx, flags) | FI_RMA,
				  msg->context, &op);
	if (!ret) {
		describe(op, msg, &local);
		op->mr_desc = tide_choose_desc(context, &local, msg->desc);
		ret = tide_tx_submit(op);
	}
	tide_progress_leave(context->progress);
	return ret;
}

TIDE_INLINE bool is_short(const struct fi_msg_rma *msg, uint64_t flags)
{
	return msg->iov_count == 1 && msg->rma_iov_count == 1 && msg->msg_iov && msg->rma_iov &&
	       msg->msg_iov->iov_len <= msg->rma_iov->len &&
	       msg->msg_iov->iov_len <=
		       (flags & FI_READ ? TIDE_SHORT_READ_MAX : TIDE_SHORT_OPERANDS_MAX);
}

TIDE_INLINE bool transfer_short(const struct tide_context *context, const struct fi_msg_rma *msg,
				uint64_t flags)
{
	struct tide_short_access access = {
		.type = flags & FI_READ ? TIDE_FRAME_READ : TIDE_FRAME_WRITE,
		.operand_count = !(flags & FI_READ),
		.form.tag = tide_rma_short_form(0, 0, 0, (uint32_t) msg->msg_iov->iov_len),
		.start = {msg->rma_iov->addr, msg->rma_iov->key},
		.operands = {msg->msg_iov->iov_base},
		.result = msg->msg_iov->iov_base,
		.data = msg->data,
		.context = msg->context,
		.flags = flags | FI_RMA,
	};

	return tide_context_access(context, msg->addr, &access);
}

/* `flags` have FI_READ or FI_WRITE. */
static ssize_t transfer(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	struct tide_context *context = tide_context_of(&fid->fid);

	if (flags & FI_READ)
		flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
	/* As for messages, an inject has the default completion level only if it is counted. */
	if (flags & TIDE_SILENT && context->tx_ctx && context->tx_ctx->writes)
		flags |= context->tx_flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE);
	if (is_short(msg, flags) && transfer_short(context, msg, flags))
		return 0;
	return transfer_in_full(context, msg, flags);
}

/* The arguments of the calls that name one remote range. */
struct access {
	fi_addr_t peer;
	uint64_t address;
	uint64_t key;
	uint64_t data;
	void *context;
	uint64_t flags;
};

static ssize_t transfer_vector(struct fid_ep *fid, const struct iovec *iov, void **desc,
			       size_t count, struct access access)
{
	struct fi_rma_iov rma_iov = {access.address, 0, access.key};
	struct fi_msg_rma msg = {iov,	   desc, count,		 access.peer,
				 &rma_iov, 1,	 access.context, access.data};

	for (size_t i = 0; iov && i < tide_min(count, TIDE_IOV_MAX); i++)
		rma_iov.len += iov[i].iov_len;
	return transfer(fid, &msg, access.flags);
}

static ssize_t transfer_buffer(struct fid_ep *fid, const void *bytes, size_t size, void *desc,
			       struct access access)
{
	return transfer_vector(fid, &(struct iovec){(void *) bytes, size}, &desc, 1, access);
}

static ssize_t transfer_msg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags,
			    uint64_t direction)
{
	if (flags & ~(TIDE_TX_FLAGS | FI_RMA | direction))
		return -FI_EBADFLAGS;
	return msg ? transfer(fid, msg, flags | direction) : -FI_EINVAL;
}

static ssize_t rma_read(struct fid_ep *fid, void *bytes, size_t size, void *desc, fi_addr_t peer,
			uint64_t address, uint64_t key, void *context)
{
	return transfer_buffer(
		fid, bytes, size, desc,
		(struct access){peer, address, key, 0, context, tide_default_flags(fid) | FI_READ});
}

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return transfer_vector(
		fid, iov, desc, count,
		(struct access){peer, address, key, 0, context, tide_default_flags(fid) | FI_READ});
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return transfer_msg(fid, msg, flags, FI_READ);
}

static ssize_t rma_write(struct fid_ep *fid, const void *bytes, size_t size, void *desc,
			 fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return transfer_buffer(fid, bytes, size, desc,
			       (struct access){peer, address, key, 0, context,
					       tide_default_flags(fid) | FI_WRITE});
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t peer, uint64_t address, uint64_t key, void *context)
{
	return transfer_vector(fid, iov, desc, count,
			       (struct access){peer, address, key, 0, context,
					       tide_default_flags(fid) | FI_WRITE});
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return transfer_msg(fid, msg, flags, FI_WRITE);
}

static ssize_t rma_inject(struct fid_ep *fid, const void *bytes, size_t size, fi_addr_t peer,
			  uint64_t address, uint64_t key)
{
	return transfer_buffer(
		fid, bytes, size, NULL,
		(struct access){peer, address, key, 0, NULL, TIDE_INJECT_FLAGS | FI_WRITE});
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *bytes, size_t size, void *desc,
			     uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key,
			     void *context)
{
	return transfer_buffer(
		fid, bytes, size, desc,
		(struct access){peer, address, key, data, context,
				tide_default_flags(fid) | FI_WRITE | FI_REMOTE_CQ_DATA});
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *bytes, size_t size, uint64_t data,
			      fi_addr_t peer, uint64_t address, uint64_t key)
{
	return transfer_buffer(fid, bytes, size, NULL,
			       (struct access){peer, address, key, data, NULL,
					       TIDE_INJECT_FLAGS | FI_WRITE | FI_REMOTE_CQ_DATA});
}

TIDE_OPS(fi_ops_rma, tide_rma_ops) = {
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};

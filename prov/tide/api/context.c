#include "api/context.h"

#include "api/atomic.h"
#include "api/cm.h"
#include "api/endpoint.h"
#include "api/info_offer.h"

_Static_assert(TIDE_IOV_MAX == TIDE_BUFFER_PARTS, "a buffer holds any vector that is allowed");

int tide_buffer_from_iov(struct tide_buffer *buffer, const struct iovec *iov, size_t count)
{
	if (count > TIDE_IOV_MAX || (count && !iov))
		return -FI_EINVAL;
	buffer->count = buffer->size = 0;
	buffer->parts[0] = (struct iovec){0};
	for (size_t i = 0; i < count; i++) {
		buffer->size = tide_min(buffer->size, TIDE_MESSAGE_MAX + 1);
		tide_buffer_add(buffer, iov[i].iov_base,
				tide_min(iov[i].iov_len, TIDE_MESSAGE_MAX + 1));
	}
	return buffer->size > TIDE_MESSAGE_MAX ? -FI_EMSGSIZE : 0;
}

static bool cancel_request(const struct tide_sender *sender, const void *op_context)
{
	tide_list_each(struct tide_conn, conn, &sender->port->conns, of_port) {
		if (tide_op_cancel(conn, sender, op_context))
			return true;
	}
	return false;
}

/* Finding nothing is no error: the operation may just have completed. */
static ssize_t cancel(fid_t fid, void *op_context)
{
	struct tide_context *context = tide_context_of(fid);

	if (fid->fclass == FI_CLASS_PEP)
		return -FI_ENOSYS;
	tide_worker_enter(context->worker);
	if (!(context->srx && tide_srx_cancel(context->srx, op_context)) && context->sender)
		cancel_request(context->sender, op_context);
	tide_worker_leave(context->worker);
	return 0;
}

static int give_size(size_t result, void *value, size_t *size)
{
	bool fits;

	if (!size || (*size && !value))
		return -FI_EINVAL;
	fits = *size >= sizeof(result);
	*size = sizeof(result);
	if (!fits)
		return -FI_ETOOSMALL;
	memcpy(value, &result, sizeof(result));
	return 0;
}

/* 0 for an option that is no fixed limit. */
static size_t limit_named(int name)
{
	static const size_t limits[] = {
		[FI_OPT_CM_DATA_SIZE] = TIDE_CM_DATA_MAX,
		[TIDE_FI_OPT_MAX_MSG_SIZE] = TIDE_MESSAGE_MAX,
		[TIDE_FI_OPT_MAX_TAGGED_SIZE] = TIDE_MESSAGE_MAX,
		[TIDE_FI_OPT_MAX_RMA_SIZE] = TIDE_MESSAGE_MAX,
		[TIDE_FI_OPT_MAX_ATOMIC_SIZE] = TIDE_ATOMIC_MAX,
		[TIDE_FI_OPT_INJECT_MSG_SIZE] = TIDE_INJECT_MAX,
		[TIDE_FI_OPT_INJECT_TAGGED_SIZE] = TIDE_INJECT_MAX,
		[TIDE_FI_OPT_INJECT_RMA_SIZE] = TIDE_INJECT_MAX,
		[TIDE_FI_OPT_INJECT_ATOMIC_SIZE] = TIDE_INJECT_MAX,
	};

	return (size_t) name < tide_count(limits) ? limits[name] : 0;
}

static struct tide_srx *options_of(fid_t fid)
{
	return fid->fclass == FI_CLASS_PEP ? NULL : tide_context_of(fid)->options;
}

static int get_option(fid_t fid, int level, int name, void *value, size_t *size)
{
	if (level == FI_OPT_ENDPOINT && name == FI_OPT_MIN_MULTI_RECV && options_of(fid))
		return give_size(options_of(fid)->min_multi_recv, value, size);
	if (level != FI_OPT_ENDPOINT || !limit_named(name))
		return -FI_ENOPROTOOPT;
	return give_size(limit_named(name), value, size);
}

static int set_option(fid_t fid, int level, int name, const void *value, size_t size)
{
	struct tide_context *context = tide_context_of(fid);
	bool multi = name == FI_OPT_MIN_MULTI_RECV && options_of(fid);
	size_t asked;

	if (level != FI_OPT_ENDPOINT || name == FI_OPT_CM_DATA_SIZE ||
	    (!multi && !limit_named(name)))
		return -FI_ENOPROTOOPT;
	if (!value || size != sizeof(asked))
		return -FI_EINVAL;
	memcpy(&asked, value, sizeof(asked));
	/* An application may promise to stay under a limit, which gains tide nothing. */
	if (!multi)
		return asked <= limit_named(name) ? 0 : -FI_EINVAL;
	tide_domain_lock(context->domain);
	context->options->min_multi_recv = asked;
	tide_domain_unlock(context->domain);
	return 0;
}

/* Deprecated, and without meaning where each peer has a queue of its own. */
TIDE_OPS(fi_ops_ep, tide_ep_ops) = {
	.cancel = cancel,
	.getopt = get_option,
	.setopt = set_option,
	.tx_ctx = tide_scalable_tx_open,
	.rx_ctx = tide_scalable_rx_open,
};

static TIDE_OPS(fi_ops_collective, no_collectives) = {0};

void tide_context_init(struct tide_context *context, struct tide_domain *domain, struct fid fid)
{
	*context = (struct tide_context){
		.fid = {.fid = fid,
			.ops = tide_ep_ops,
			.cm = tide_cm_ops,
			.msg = tide_msg_ops,
			.rma = tide_rma_ops,
			.tagged = tide_tagged_ops,
			.atomic = tide_atomic_ops,
			.collective = no_collectives},
		.worker = &domain->engine.worker,
		.domain = domain,
	};
}

int tide_context_control(struct tide_context *context, int command, void *argument)
{
	uint64_t *flags = argument, side, *defaults;

	if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG)
		return -FI_ENOSYS;
	side = flags ? *flags & (FI_TRANSMIT | FI_RECV) : 0;
	if (side != FI_TRANSMIT && side != FI_RECV)
		return -FI_EINVAL;
	defaults = side == FI_TRANSMIT ? &context->tx_flags : &context->rx_flags;
	if (command == FI_GETOPSFLAG)
		*flags = *defaults;
	else if (*flags & ~(side | (side == FI_TRANSMIT ? TIDE_TX_OP_FLAGS : TIDE_RX_OP_FLAGS)))
		return -FI_EBADFLAGS;
	else
		*defaults = *flags & ~side;
	return 0;
}

#include "api/context.h"

#include "api/alias.h"
#include "api/atomic.h"
#include "api/cm.h"
#include "api/ep.h"
#include "api/info_offer.h"
#include "api/option.h"
#include "proto/purge/cancel.h"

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

static ssize_t cancel(fid_t fid, void *op_context)
{
	struct tide_context *context = tide_context_of(fid);

	if (fid->fclass == FI_CLASS_PEP)
		return -FI_ENOSYS;
	if (!context->srx && !context->tx_ctx)
		return 0;
	tide_progress_enter(context->progress);
	if (!(context->srx && tide_cancel_receive(context->srx, op_context)) && context->tx_ctx)
		tide_cancel_request(context->tx_ctx, op_context);
	tide_progress_leave(context->progress);
	return 0;
}

/* The size_left calls are left out: they are deprecated, and each peer has a queue of its own. */
TIDE_OPS(fi_ops_ep, tide_fid_ep_ops) = {
	.cancel = cancel,
	.getopt = tide_option_get,
	.setopt = tide_option_set,
	.tx_ctx = tide_scalable_tx_open,
	.rx_ctx = tide_scalable_rx_open,
};

static TIDE_OPS(fi_ops_collective, no_collectives) = {0};

void tide_context_init(struct tide_context *context, struct tide_domain *domain,
		       struct tide_worker *worker, struct fid fid)
{
	*context = (struct tide_context){
		.fid = {.fid = fid,
			.ops = tide_fid_ep_ops,
			.cm = tide_cm_ops,
			.msg = tide_msg_ops,
			.rma = tide_rma_ops,
			.tagged = tide_tagged_ops,
			.atomic = tide_atomic_ops,
			.collective = no_collectives},
		.progress = &worker->progress,
		.domain = domain,
		.original = context,
	};
	tide_list_init(&context->aliases);
	tide_limits_init(context->limits);
}

struct tide_worker *tide_context_worker(const struct tide_context *context)
{
	return context->endpoint ? context->endpoint->core.worker : context->srx->worker;
}

void tide_context_lock(struct tide_context *context)
{
	tide_domain_lock(context->domain);
	tide_worker_lock(tide_context_worker(context));
}

void tide_context_unlock(struct tide_context *context)
{
	tide_worker_unlock(tide_context_worker(context));
	tide_domain_unlock(context->domain);
}

/* The default flags of the side that `flags` name, or NULL unless they name exactly one. */
static uint64_t *defaults_for(struct tide_context *context, uint64_t flags)
{
	uint64_t side = flags & (FI_TRANSMIT | FI_RECV);

	if (side == FI_TRANSMIT)
		return &context->tx_flags;
	return side == FI_RECV ? &context->rx_flags : NULL;
}

int tide_context_set_flags(struct tide_context *context, uint64_t flags)
{
	uint64_t *defaults = defaults_for(context, flags);
	uint64_t allowed = flags & FI_TRANSMIT ? TIDE_TX_OP_FLAGS : TIDE_RX_OP_FLAGS;

	if (!defaults)
		return -FI_EINVAL;
	if (flags & ~(FI_TRANSMIT | FI_RECV | allowed))
		return -FI_EBADFLAGS;
	*defaults = flags & allowed;
	return 0;
}

int tide_context_control(struct tide_context *context, int command, void *argument)
{
	uint64_t *flags = argument;

	if (command == FI_ALIAS)
		return tide_alias_open(context, argument);
	if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG)
		return -FI_ENOSYS;
	if (!flags || !defaults_for(context, *flags))
		return -FI_EINVAL;
	if (command == FI_SETOPSFLAG)
		return tide_context_set_flags(context, *flags);
	*flags = *defaults_for(context, *flags);
	return 0;
}

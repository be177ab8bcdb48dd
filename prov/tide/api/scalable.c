/* The transmit and receive contexts of a scalable endpoint. They share its links. */
#include "api/alias.h"
#include "api/bindings.h"
#include "api/ep.h"
#include "api/extension.h"
#include "api/info_offer.h"
#include "proto/purge/close.h"
#include "proto/tx/order.h"

struct sep_ctx {
	struct tide_context context;
	struct tide_tx_ctx *tx_ctx; /* one of these two is NULL */
	struct tide_rx_ctx *rx_ctx;
	uint64_t *open;
	uint64_t bit;
	uint64_t caps; /* those that it was asked to have, of its endpoint's */
};

static struct sep_ctx *sep_ctx_of(struct fid *fid)
{
	return tide_container(fid, struct sep_ctx, context.fid.fid);
}

static int close_sep_ctx(struct fid *fid)
{
	struct sep_ctx *sep_ctx = sep_ctx_of(fid);
	struct tide_domain *domain = sep_ctx->context.domain;

	if (tide_domain_inherited(domain))
		return 0;
	tide_context_lock(&sep_ctx->context);
	if (!tide_list_empty(&sep_ctx->context.aliases)) {
		tide_context_unlock(&sep_ctx->context);
		return -FI_EBUSY;
	}
	if (sep_ctx->tx_ctx) {
		tide_unbind_tx_ctx(sep_ctx->tx_ctx);
		tide_purge_tx_ctx(sep_ctx->tx_ctx);
	} else {
		tide_unbind_rx_ctx(sep_ctx->rx_ctx);
		tide_srx_end_posted(sep_ctx->rx_ctx->srx, 0);
		tide_purge_rx_ctx(sep_ctx->rx_ctx);
	}
	*sep_ctx->open &= ~sep_ctx->bit;
	tide_context_unlock(&sep_ctx->context);
	free(sep_ctx);
	return 0;
}

static int bind_sep_ctx(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct sep_ctx *sep_ctx = sep_ctx_of(fid);
	struct tide_domain *domain = sep_ctx->context.domain;
	int ret = -FI_EOPBADSTATE;

	tide_domain_lock(domain);
	if (!sep_ctx->context.tx_ctx && !sep_ctx->context.srx) {
		struct tide_worker *worker = tide_context_worker(&sep_ctx->context);

		tide_join_reporting(domain, worker, other);
		tide_worker_lock(worker);
		ret = tide_bind_reporting(domain, sep_ctx->tx_ctx, sep_ctx->rx_ctx, other, flags);
		tide_worker_unlock(worker);
	}
	tide_domain_unlock(domain);
	return ret;
}

static int enable(struct sep_ctx *sep_ctx)
{
	int ret = tide_check_reporting(sep_ctx->tx_ctx, sep_ctx->caps, sep_ctx->rx_ctx,
				       sep_ctx->caps);

	if (!ret)
		ret = tide_fid_ep_enable(sep_ctx->context.endpoint);
	if (ret)
		return ret;
	if (sep_ctx->rx_ctx)
		tide_ensure_polled(sep_ctx->context.domain, tide_context_worker(&sep_ctx->context));
	sep_ctx->context.progress = sep_ctx->context.endpoint->context.progress;
	sep_ctx->context.tx_ctx = sep_ctx->tx_ctx;
	sep_ctx->context.srx = sep_ctx->context.options;
	tide_aliases_update(&sep_ctx->context);
	return 0;
}

static int control(struct fid *fid, int command, void *argument)
{
	struct sep_ctx *sep_ctx = sep_ctx_of(fid);
	int ret;

	tide_context_lock(&sep_ctx->context);
	ret = command == FI_ENABLE ? enable(sep_ctx)
				   : tide_context_control(&sep_ctx->context, command, argument);
	tide_context_unlock(&sep_ctx->context);
	return ret;
}

static TIDE_OPS(fi_ops, fid_ops) = {
	.close = close_sep_ctx,
	.bind = bind_sep_ctx,
	.control = control,
	.ops_open = tide_extension_open,
};

static int attach(struct sep_ctx *sep_ctx, struct tide_fid_ep *endpoint, int index)
{
	bool transmits = sep_ctx->context.fid.fid.fclass == FI_CLASS_TX_CTX;

	if (!(transmits ? endpoint->has_tx_contexts : endpoint->has_rx_contexts) || index < 0 ||
	    (size_t) index >=
		    (transmits ? endpoint->core.tx_ctx_count : endpoint->core.rx_ctx_count))
		return -FI_EINVAL;
	sep_ctx->open = transmits ? &endpoint->tx_ctxs_open : &endpoint->rx_ctxs_open;
	sep_ctx->bit = 1ULL << index;
	if (*sep_ctx->open & sep_ctx->bit)
		return -FI_EBUSY;
	*sep_ctx->open |= sep_ctx->bit;
	sep_ctx->context.endpoint = endpoint;
	if (transmits) {
		sep_ctx->tx_ctx = &endpoint->tx_ctxs[index];
		sep_ctx->caps = endpoint->tx_attr.caps;
		sep_ctx->tx_ctx->queue_size = endpoint->tx_attr.size;
	} else {
		sep_ctx->rx_ctx = &endpoint->core.rx_ctxs[index];
		sep_ctx->caps = endpoint->rx_attr.caps;
		sep_ctx->context.options = sep_ctx->rx_ctx->srx;
	}
	return 0;
}

static int open_sep_ctx(struct fid_ep *scalable, int index, struct fid header, struct fid_ep **fid)
{
	struct tide_context *parent = tide_context_of(&scalable->fid);
	struct sep_ctx *sep_ctx;
	int ret;

	if (scalable->fid.fclass != FI_CLASS_SEP || !fid)
		return -FI_EINVAL;
	sep_ctx = calloc(1, sizeof(*sep_ctx));
	if (!sep_ctx)
		return -FI_ENOMEM;
	tide_context_lock(parent);
	tide_context_init(&sep_ctx->context, parent->domain, tide_context_worker(parent), header);
	sep_ctx->context.tx_flags = parent->tx_flags;
	sep_ctx->context.rx_flags = parent->rx_flags;
	memcpy(sep_ctx->context.limits, parent->limits, sizeof(parent->limits));
	ret = attach(sep_ctx, parent->endpoint, index);
	tide_context_unlock(parent);
	if (ret)
		free(sep_ctx);
	else
		*fid = &sep_ctx->context.fid;
	return ret;
}

/* Applies the attributes that a context may set for itself, and writes back all that it has. */
static void apply_tx_attr(struct sep_ctx *sep_ctx, struct fi_tx_attr *attr)
{
	struct fi_tx_attr given = sep_ctx->context.endpoint->tx_attr;
	bool has_tclass = sep_ctx->context.domain->fabric->version >= FI_VERSION(1, 9);

	sep_ctx->caps &= tide_common_caps(sep_ctx->caps, attr->caps);
	sep_ctx->context.tx_flags = given.op_flags = attr->op_flags;
	given.msg_order |= attr->msg_order & TIDE_ORDER;
	sep_ctx->tx_ctx->order |= tide_order_to_keep(given.msg_order, 0);
	if (attr->size)
		sep_ctx->tx_ctx->queue_size = given.size = tide_min(attr->size, TIDE_QUEUE_MAX);
	memcpy(attr, &given, has_tclass ? sizeof(given) : offsetof(struct fi_tx_attr, tclass));
}

static void apply_rx_attr(struct sep_ctx *sep_ctx, struct fi_rx_attr *attr)
{
	struct fi_rx_attr given = sep_ctx->context.endpoint->rx_attr;

	sep_ctx->caps &= tide_common_caps(sep_ctx->caps, attr->caps);
	sep_ctx->context.rx_flags = given.op_flags = attr->op_flags;
	if (attr->size)
		given.size = tide_min(attr->size, TIDE_QUEUE_MAX);
	*attr = given;
}

int tide_scalable_tx_open(struct fid_ep *scalable, int index, struct fi_tx_attr *attr,
			  struct fid_ep **fid, void *context)
{
	int ret = attr && attr->op_flags & ~TIDE_TX_OP_FLAGS
			  ? -FI_EINVAL
			  : open_sep_ctx(scalable, index,
					 (struct fid){FI_CLASS_TX_CTX, context, fid_ops}, fid);

	if (!ret && attr)
		apply_tx_attr(sep_ctx_of(&(*fid)->fid), attr);
	return ret;
}

int tide_scalable_rx_open(struct fid_ep *scalable, int index, struct fi_rx_attr *attr,
			  struct fid_ep **fid, void *context)
{
	int ret = attr && attr->op_flags & ~TIDE_RX_OP_FLAGS
			  ? -FI_EINVAL
			  : open_sep_ctx(scalable, index,
					 (struct fid){FI_CLASS_RX_CTX, context, fid_ops}, fid);

	if (!ret && attr)
		apply_rx_attr(sep_ctx_of(&(*fid)->fid), attr);
	return ret;
}

/* The transmit and receive contexts of a scalable endpoint. They share its links. */
#include "api/alias.h"
#include "api/bindings.h"
#include "api/ep.h"
#include "api/extension.h"
#include "api/info_offer.h"
#include "proto/purge/close.h"
#include "proto/tx/order.h"

struct lane {
	struct tide_context context;
	struct tide_tx_ctx *tx_ctx; /* one of these two is NULL */
	struct tide_rx_ctx *rx_ctx;
	uint64_t *open;
	uint64_t bit;
	uint64_t caps; /* those that it was asked to have, of its endpoint's */
};

static struct lane *lane_of(struct fid *fid)
{
	return tide_container(fid, struct lane, context.fid.fid);
}

static int close_lane(struct fid *fid)
{
	struct lane *lane = lane_of(fid);
	struct tide_domain *domain = lane->context.domain;

	if (tide_domain_inherited(domain))
		return 0;
	tide_context_lock(&lane->context);
	if (!tide_list_empty(&lane->context.aliases)) {
		tide_context_unlock(&lane->context);
		return -FI_EBUSY;
	}
	if (lane->tx_ctx) {
		tide_unbind_tx_ctx(lane->tx_ctx);
		tide_purge_tx_ctx(lane->tx_ctx);
	} else {
		tide_unbind_rx_ctx(lane->rx_ctx);
		tide_srx_end_posted(lane->rx_ctx->srx, 0);
		tide_purge_rx_ctx(lane->rx_ctx);
	}
	*lane->open &= ~lane->bit;
	tide_context_unlock(&lane->context);
	free(lane);
	return 0;
}

static int bind_lane(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct lane *lane = lane_of(fid);
	struct tide_domain *domain = lane->context.domain;
	int ret = -FI_EOPBADSTATE;

	tide_domain_lock(domain);
	if (!lane->context.tx_ctx && !lane->context.srx) {
		struct tide_worker *worker = tide_context_worker(&lane->context);

		tide_join_reporting(domain, worker, other);
		tide_worker_lock(worker);
		ret = tide_bind_reporting(domain, lane->tx_ctx, lane->rx_ctx, other, flags);
		tide_worker_unlock(worker);
	}
	tide_domain_unlock(domain);
	return ret;
}

static int enable(struct lane *lane)
{
	int ret = tide_check_reporting(lane->tx_ctx, lane->caps, lane->rx_ctx, lane->caps);

	if (!ret)
		ret = tide_fid_ep_enable(lane->context.endpoint);
	if (ret)
		return ret;
	if (lane->rx_ctx)
		tide_ensure_polled(lane->context.domain, tide_context_worker(&lane->context));
	lane->context.progress = lane->context.endpoint->context.progress;
	lane->context.tx_ctx = lane->tx_ctx;
	lane->context.srx = lane->context.options;
	tide_aliases_update(&lane->context);
	return 0;
}

static int control(struct fid *fid, int command, void *argument)
{
	struct lane *lane = lane_of(fid);
	int ret;

	tide_context_lock(&lane->context);
	ret = command == FI_ENABLE ? enable(lane)
				   : tide_context_control(&lane->context, command, argument);
	tide_context_unlock(&lane->context);
	return ret;
}

static TIDE_OPS(fi_ops, fid_ops) = {
	.close = close_lane,
	.bind = bind_lane,
	.control = control,
	.ops_open = tide_extension_open,
};

static int seat(struct lane *lane, struct tide_fid_ep *endpoint, int index)
{
	bool transmits = lane->context.fid.fid.fclass == FI_CLASS_TX_CTX;

	if (!(transmits ? endpoint->has_tx_contexts : endpoint->has_rx_contexts) || index < 0 ||
	    (size_t) index >=
		    (transmits ? endpoint->core.tx_ctx_count : endpoint->core.rx_ctx_count))
		return -FI_EINVAL;
	lane->open = transmits ? &endpoint->tx_ctxs_open : &endpoint->rx_ctxs_open;
	lane->bit = 1ULL << index;
	if (*lane->open & lane->bit)
		return -FI_EBUSY;
	*lane->open |= lane->bit;
	lane->context.endpoint = endpoint;
	if (transmits) {
		lane->tx_ctx = &endpoint->tx_ctxs[index];
		lane->caps = endpoint->tx_attr.caps;
		lane->tx_ctx->queue_size = endpoint->tx_attr.size;
	} else {
		lane->rx_ctx = &endpoint->core.rx_ctxs[index];
		lane->caps = endpoint->rx_attr.caps;
		lane->context.options = lane->rx_ctx->srx;
	}
	return 0;
}

static int open_lane(struct fid_ep *scalable, int index, struct fid header, struct fid_ep **fid)
{
	struct tide_context *parent = tide_context_of(&scalable->fid);
	struct lane *lane;
	int ret;

	if (scalable->fid.fclass != FI_CLASS_SEP || !fid)
		return -FI_EINVAL;
	lane = calloc(1, sizeof(*lane));
	if (!lane)
		return -FI_ENOMEM;
	tide_context_lock(parent);
	tide_context_init(&lane->context, parent->domain, tide_context_worker(parent), header);
	lane->context.tx_flags = parent->tx_flags;
	lane->context.rx_flags = parent->rx_flags;
	memcpy(lane->context.limits, parent->limits, sizeof(parent->limits));
	ret = seat(lane, parent->endpoint, index);
	tide_context_unlock(parent);
	if (ret)
		free(lane);
	else
		*fid = &lane->context.fid;
	return ret;
}

/* Takes what a context can have of its own, and tells the caller all that it got. */
static void settle_tx(struct lane *lane, struct fi_tx_attr *attr)
{
	struct fi_tx_attr given = lane->context.endpoint->tx_attr;
	bool has_tclass = lane->context.domain->fabric->version >= FI_VERSION(1, 9);

	lane->caps &= tide_common_caps(lane->caps, attr->caps);
	lane->context.tx_flags = given.op_flags = attr->op_flags;
	given.msg_order |= attr->msg_order & TIDE_ORDER;
	lane->tx_ctx->order |= tide_order_to_keep(given.msg_order, 0);
	if (attr->size)
		lane->tx_ctx->queue_size = given.size = tide_min(attr->size, TIDE_QUEUE_MAX);
	memcpy(attr, &given, has_tclass ? sizeof(given) : offsetof(struct fi_tx_attr, tclass));
}

static void settle_rx(struct lane *lane, struct fi_rx_attr *attr)
{
	struct fi_rx_attr given = lane->context.endpoint->rx_attr;

	lane->caps &= tide_common_caps(lane->caps, attr->caps);
	lane->context.rx_flags = given.op_flags = attr->op_flags;
	if (attr->size)
		given.size = tide_min(attr->size, TIDE_QUEUE_MAX);
	*attr = given;
}

int tide_scalable_tx_open(struct fid_ep *scalable, int index, struct fi_tx_attr *attr,
			  struct fid_ep **fid, void *context)
{
	int ret = attr && attr->op_flags & ~TIDE_TX_OP_FLAGS
			  ? -FI_EINVAL
			  : open_lane(scalable, index,
				      (struct fid){FI_CLASS_TX_CTX, context, fid_ops}, fid);

	if (!ret && attr)
		settle_tx(lane_of(&(*fid)->fid), attr);
	return ret;
}

int tide_scalable_rx_open(struct fid_ep *scalable, int index, struct fi_rx_attr *attr,
			  struct fid_ep **fid, void *context)
{
	int ret = attr && attr->op_flags & ~TIDE_RX_OP_FLAGS
			  ? -FI_EINVAL
			  : open_lane(scalable, index,
				      (struct fid){FI_CLASS_RX_CTX, context, fid_ops}, fid);

	if (!ret && attr)
		settle_rx(lane_of(&(*fid)->fid), attr);
	return ret;
}

#include "api/shared_ctx.h"

#include "api/av.h"
#include "api/bindings.h"
#include "api/extension.h"
#include "api/info_offer.h"
#include "proto/purge/srx.h"

struct shared_rx {
	struct tide_context context;
	struct tide_srx srx;
};

struct tide_stx {
	struct fid_stx fid;
	struct tide_domain *domain;
	struct tide_worker *worker;
	atomic_size_t users;
	uint64_t msg_order;
};

static struct shared_rx *shared_of(struct fid *fid)
{
	return tide_container(fid, struct shared_rx, context.fid.fid);
}

static int close_rx(struct fid *fid)
{
	struct shared_rx *shared = shared_of(fid);
	struct tide_domain *domain = shared->context.domain;
	bool busy;

	if (tide_domain_inherited(domain))
		return 0;
	tide_context_lock(&shared->context);
	busy = !tide_list_empty(&shared->srx.rx_ctxs);
	if (!busy) {
		shared->srx.own.cq = NULL;
		tide_unbind_rx_ctx(&shared->srx.own);
		tide_srx_destroy(&shared->srx);
		tide_worker_put(domain, shared->srx.worker);
	}
	tide_context_unlock(&shared->context);
	if (busy)
		return -FI_EBUSY;
	tide_domain_free_object(domain, shared);
	return 0;
}

static int bind_to_srx(struct tide_srx *srx, struct tide_domain *domain, struct fid *other,
		       uint64_t flags)
{
	struct tide_fid_av *av = tide_fid_av_in(domain, other);
	int ret;

	if (av) {
		struct tide_av *view = tide_av_view(&av->table, srx->worker);

		return view ? tide_srx_use_av(srx, view) : -FI_ENOMEM;
	}
	ret = tide_bind_reporting(domain, NULL, &srx->own, other, flags);
	/* The SRX counts as a user of the CQ only while it has open endpoints. */
	if (!ret && other->fclass == FI_CLASS_CQ)
		srx->own.cq->users--;
	return ret;
}

static int bind_rx(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct shared_rx *shared = shared_of(fid);
	int ret;

	if (!other)
		return -FI_EINVAL;
	tide_domain_lock(shared->context.domain);
	tide_join_reporting(shared->context.domain, shared->srx.worker, other);
	tide_worker_lock(shared->srx.worker);
	ret = bind_to_srx(&shared->srx, shared->context.domain, other, flags);
	tide_context_unlock(&shared->context);
	return ret;
}

static int control_rx(struct fid *fid, int command, void *argument)
{
	return command == FI_ENABLE ? 0
				    : tide_context_control(tide_context_of(fid), command, argument);
}

static TIDE_OPS(fi_ops, rx_ops) = {
	.close = close_rx,
	.bind = bind_rx,
	.control = control_rx,
	.ops_open = tide_extension_open,
};

struct tide_srx *tide_shared_rx_in(const struct tide_domain *domain, struct fid *fid)
{
	return fid->ops == rx_ops && shared_of(fid)->context.domain == domain ? &shared_of(fid)->srx
									      : NULL;
}

/* Receives can be posted at once, so the worker is opened now. */
static int init_rx(struct shared_rx *shared, struct tide_domain *domain, uint64_t caps,
		   void *context)
{
	struct tide_worker *worker = tide_worker_get(domain);
	int ret;

	if (!worker)
		return -FI_ENOMEM;
	tide_context_init(&shared->context, domain, worker,
			  (struct fid){FI_CLASS_SRX_CTX, context, rx_ops});
	tide_worker_lock(worker);
	ret = tide_worker_open(domain, worker);
	if (ret)
		tide_worker_put(domain, worker);
	else
		tide_srx_init(&shared->srx, worker, caps);
	tide_worker_unlock(worker);
	return ret;
}

int tide_shared_rx_open(struct fid_domain *domain_fid, struct fi_rx_attr *attr, struct fid_ep **fid,
			void *context)
{
	struct tide_domain *domain = tide_domain_of(domain_fid);
	uint64_t caps = attr && attr->caps ? attr->caps : domain->caps;
	struct shared_rx *shared;
	int ret;

	if (!fid || (attr && attr->op_flags & ~TIDE_RX_OP_FLAGS))
		return -FI_EINVAL;
	caps &= tide_offer_caps(domain->connected ? FI_EP_MSG : FI_EP_RDM, domain->fabric->version);
	shared = malloc(sizeof(*shared));
	if (!shared)
		return -FI_ENOMEM;

	tide_domain_lock(domain);
	ret = init_rx(shared, domain, caps, context);
	tide_domain_unlock(domain);
	if (ret) {
		free(shared);
		return ret;
	}
	shared->context.srx = shared->context.options = &shared->srx;
	shared->context.rx_flags = attr ? attr->op_flags : 0;
	atomic_fetch_add(&domain->users, 1);
	*fid = &shared->context.fid;
	return 0;
}

static int close_tx(struct fid *fid)
{
	struct tide_stx *stx = tide_container(fid, struct tide_stx, fid.fid);

	if (tide_domain_inherited(stx->domain))
		return 0;
	if (atomic_load(&stx->users))
		return -FI_EBUSY;
	tide_domain_put_worker(stx->domain, stx->worker);
	tide_domain_free_object(stx->domain, stx);
	return 0;
}

static TIDE_OPS(fi_ops, tx_ops) = {
	.close = close_tx,
};

struct tide_worker *tide_stx_worker(const struct tide_domain *domain, struct fid *fid)
{
	struct tide_stx *stx = tide_container(fid, struct tide_stx, fid.fid);

	return fid->ops == tx_ops && stx->domain == domain ? stx->worker : NULL;
}

int tide_stx_bind(struct tide_stx **stx, const struct tide_domain *domain, struct fid *fid)
{
	struct tide_stx *other = tide_container(fid, struct tide_stx, fid.fid);

	if (*stx || !tide_stx_worker(domain, fid))
		return -FI_EINVAL;
	atomic_fetch_add(&other->users, 1);
	*stx = other;
	return 0;
}

uint64_t tide_stx_msg_order(const struct tide_stx *stx)
{
	return stx->msg_order;
}

void tide_stx_unbind(struct tide_stx **stx)
{
	if (*stx)
		atomic_fetch_sub(&(*stx)->users, 1);
	*stx = NULL;
}

int tide_stx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **fid,
		  void *context)
{
	struct tide_stx *stx;

	if (!fid || (attr && attr->op_flags & ~TIDE_TX_OP_FLAGS))
		return -FI_EINVAL;
	stx = calloc(1, sizeof(*stx));
	if (!stx)
		return -FI_ENOMEM;
	stx->worker = tide_domain_get_worker(tide_domain_of(domain), false);
	if (!stx->worker) {
		free(stx);
		return -FI_ENOMEM;
	}
	stx->fid.fid = (struct fid){FI_CLASS_STX_CTX, context, tx_ops};
	stx->domain = tide_domain_of(domain);
	stx->msg_order = attr ? attr->msg_order : 0;
	atomic_fetch_add(&stx->domain->users, 1);
	*fid = &stx->fid;
	return 0;
}

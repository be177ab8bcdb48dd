/* A shared receive context and a completion queue, as objects that another provider imports. */
#include "api/cq.h"
#include "api/extension.h"
#include "proto/rx/peer_prov.h"
#include "util/log.h"

struct tide_export {
	struct tide_peer_prov peer_prov;
	struct tide_fid_peer_cq cq;
	struct tide_context *shared;
	unsigned open; /* how many of its two objects are open */
};

static struct tide_export *export_of_srx(struct fid *fid)
{
	return tide_container(fid, struct tide_export, peer_prov.fid.ep_fid.fid);
}

static struct tide_export *export_of_cq(struct fid *fid)
{
	return tide_container(fid, struct tide_export, cq.fid);
}

static int get(struct tide_fid_peer_srx *srx, const struct tide_peer_match_attr *attr, bool tagged,
	       void **entry)
{
	struct tide_peer_prov *peer_prov = &export_of_srx(&srx->ep_fid.fid)->peer_prov;
	int ret;

	tide_peer_prov_enter(peer_prov);
	ret = tide_peer_prov_get(peer_prov, attr, tagged, entry);
	tide_peer_prov_leave(peer_prov);
	return ret;
}

static int get_untagged(struct tide_fid_peer_srx *srx, struct tide_peer_match_attr *attr,
			void **entry)
{
	return get(srx, attr, false, entry);
}

static int get_tagged(struct tide_fid_peer_srx *srx, struct tide_peer_match_attr *attr,
		      void **entry)
{
	return get(srx, attr, true, entry);
}

static int queue(void *entry)
{
	struct tide_prov_msg *prov_msg = tide_prov_msg_of(entry);
	struct tide_peer_prov *peer_prov = tide_prov_msg_provider(prov_msg);
	int ret;

	tide_peer_prov_enter(peer_prov);
	ret = tide_peer_prov_queue(prov_msg);
	tide_peer_prov_leave(peer_prov);
	return ret;
}

static void name_senders(struct tide_fid_peer_srx *srx, fi_addr_t (*get_addr)(void *entry))
{
	struct tide_peer_prov *peer_prov = &export_of_srx(&srx->ep_fid.fid)->peer_prov;

	tide_peer_prov_enter(peer_prov);
	tide_peer_prov_name_senders(peer_prov, get_addr);
	tide_peer_prov_leave(peer_prov);
}

static void free_entry(void *entry)
{
	struct tide_prov_msg *prov_msg = tide_prov_msg_of(entry);
	struct tide_peer_prov *peer_prov = tide_prov_msg_provider(prov_msg);

	tide_peer_prov_enter(peer_prov);
	tide_peer_prov_free(prov_msg);
	tide_peer_prov_leave(peer_prov);
}

static TIDE_OPS(tide_ops_srx_owner, srx_owner_ops) = {
	.get_msg = get_untagged,
	.get_tag = get_tagged,
	.queue_msg = queue,
	.queue_tag = queue,
	.foreach_unspec_addr = name_senders,
	.free_entry = free_entry,
};

/* Receives are tide's to complete. The provider's sends and RMA go to the queue as they are. */
static ssize_t complete(struct tide_fid_peer_cq *cq, struct fi_cq_tagged_entry entry,
			fi_addr_t source, const struct tide_failure *failure)
{
	struct tide_peer_prov *peer_prov = &export_of_cq(&cq->fid)->peer_prov;
	struct tide_completion completion = {.entry = entry};

	tide_peer_prov_enter(peer_prov);
	completion.entry.flags &= ~TIDE_CQ_FAILED;
	completion.source = tide_peer_prov_av_id(peer_prov, source);
	if (entry.flags & FI_RECV && entry.op_context)
		tide_peer_prov_done(entry.op_context, entry.flags, entry.data, failure->error);
	else
		tide_peer_prov_complete(peer_prov, &completion, failure->error ? failure : NULL);
	tide_peer_prov_leave(peer_prov);
	return 0;
}

static ssize_t write_completion(struct tide_fid_peer_cq *cq, void *context, uint64_t flags,
				size_t len, void *buf, uint64_t data, uint64_t tag, fi_addr_t src)
{
	return complete(cq, (struct fi_cq_tagged_entry){context, flags, len, buf, data, tag}, src,
			&(struct tide_failure){0});
}

static ssize_t write_error(struct tide_fid_peer_cq *cq, const struct fi_cq_err_entry *entry)
{
	/* Providers give the code with either sign. */
	int error = entry->err < 0 ? -entry->err : entry->err;

	return complete(cq,
			(struct fi_cq_tagged_entry){entry->op_context, entry->flags, entry->len,
						    entry->buf, entry->data, entry->tag},
			FI_ADDR_NOTAVAIL,
			&(struct tide_failure){.error = error ? error : FI_EOTHER,
					       .overflow = entry->olen});
}

static TIDE_OPS(tide_ops_cq_owner, cq_owner_ops) = {
	.write = write_completion,
	.writeerr = write_error,
};

/* libfabric's shm provider forwards fi_cancel and the option calls to the SRX's owner. */
static ssize_t cancel(fid_t fid, void *context)
{
	return fi_cancel(&export_of_srx(fid)->shared->fid.fid, context);
}

static int get_option(fid_t fid, int level, int name, void *value, size_t *size)
{
	/* The other options are limits, and tide's are not that provider's. */
	return name == FI_OPT_MIN_MULTI_RECV
		       ? fi_getopt(&export_of_srx(fid)->shared->fid.fid, level, name, value, size)
		       : -FI_ENOPROTOOPT;
}

static int set_option(fid_t fid, int level, int name, const void *value, size_t size)
{
	return name == FI_OPT_MIN_MULTI_RECV
		       ? fi_setopt(&export_of_srx(fid)->shared->fid.fid, level, name, value, size)
		       : -FI_ENOPROTOOPT;
}

/* Another provider needs no other endpoint ops. */
static TIDE_OPS(fi_ops_ep, ep_ops) = {
	.cancel = cancel,
	.getopt = get_option,
	.setopt = set_option,
};

static int release(struct tide_export *exported)
{
	struct tide_domain *domain = exported->shared->domain;
	struct tide_worker *worker = exported->shared->srx->worker;
	bool last;

	if (tide_domain_inherited(domain))
		return 0;
	tide_domain_lock(domain);
	tide_worker_lock(worker);
	last = !--exported->open;
	if (last) {
		tide_peer_prov_close(&exported->peer_prov);
		exported->peer_prov.rx_ctx.cq->users--;
	}
	tide_worker_unlock(worker);
	tide_domain_unlock(domain);
	if (last)
		tide_domain_free_object(domain, exported);
	return 0;
}

static int close_srx(struct fid *fid)
{
	return release(export_of_srx(fid));
}

static int close_cq(struct fid *fid)
{
	return release(export_of_cq(fid));
}

static TIDE_OPS(fi_ops, srx_ops) = {
	.close = close_srx,
};

static TIDE_OPS(fi_ops, cq_ops) = {
	.close = close_cq,
};

static int open_export(struct tide_export *exported, struct tide_context *shared,
		       struct tide_cq *cq)
{
	struct tide_srx *srx = shared->srx;
	int ret;

	*exported = (struct tide_export){
		.peer_prov.fid = {.ep_fid = {.fid = {FI_CLASS_PEER_SRX, NULL, srx_ops},
					     .ops = ep_ops},
				  .owner_ops = srx_owner_ops},
		.cq = {{FI_CLASS_PEER_CQ, NULL, cq_ops}, cq_owner_ops},
		.shared = shared,
		.open = 2,
	};
	tide_domain_lock(shared->domain);
	tide_workers_join(shared->domain, srx->worker, cq->worker);
	tide_worker_lock(srx->worker);
	exported->peer_prov.rx_ctx = (struct tide_rx_ctx){
		.cq = cq, .counter = srx->own.counter, .completion = srx->own.completion};
	ret = tide_peer_prov_open(&exported->peer_prov, srx);
	cq->users += !ret;
	tide_context_unlock(shared);
	return ret;
}

int tide_export_open(struct fid *srx, struct fid *cq_fid, uint64_t flags,
		     struct fid_peer_srx **peer_srx, struct fid_peer_cq **peer_cq)
{
	struct tide_context *shared = srx->fclass == FI_CLASS_SRX_CTX ? tide_context_of(srx) : NULL;
	struct tide_cq *cq = shared && cq_fid ? tide_cq_in(shared->domain, cq_fid) : NULL;
	struct tide_export *exported;

	if (flags)
		return -FI_EBADFLAGS;
	if (!cq || !peer_srx || !peer_cq || shared->domain->connected)
		return -FI_EINVAL;
	if (fi_version() < TIDE_PEER_SINCE) {
		tide_warn(EP_CTRL, "exporting a receive context needs libfabric 2.0 or later\n");
		return -FI_EOPNOTSUPP;
	}
	exported = malloc(sizeof(*exported));
	if (!exported || open_export(exported, shared, cq)) {
		free(exported);
		return -FI_ENOMEM;
	}
	atomic_fetch_add(&shared->domain->users, 1);
	*peer_srx = (struct fid_peer_srx *) &exported->peer_prov.fid;
	*peer_cq = (struct fid_peer_cq *) &exported->cq;
	return 0;
}

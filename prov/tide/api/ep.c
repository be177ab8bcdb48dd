#include "api/ep.h"

#include "api/alias.h"
#include "api/av_key.h"
#include "api/bindings.h"
#include "api/cm.h"
#include "api/eq.h"
#include "api/extension.h"
#include "api/info.h"
#include "api/pep.h"
#include "api/request.h"
#include "api/shared_ctx.h"
#include "progress/service.h"
#include "proto/cm/watch.h"
#include "proto/purge/close.h"
#include "proto/purge/srx.h"
#include "proto/rx/unexp.h"
#include "proto/tx/order.h"

static struct tide_fid_ep *endpoint_of(struct fid *fid)
{
	return tide_container(fid, struct tide_fid_ep, context.fid.fid);
}

static bool is_scalable(const struct tide_fid_ep *endpoint)
{
	return endpoint->context.fid.fid.fclass == FI_CLASS_SEP;
}

static struct tide_tx_ctx *own_tx_ctx(const struct tide_fid_ep *endpoint)
{
	return endpoint->has_tx_contexts ? NULL : endpoint->tx_ctxs;
}

static struct tide_rx_ctx *own_rx_ctx(const struct tide_fid_ep *endpoint)
{
	return endpoint->has_rx_contexts ? NULL : endpoint->core.rx_ctxs;
}

static int bind_av(struct tide_fid_ep *endpoint, struct tide_fid_av *av)
{
	if (!av || endpoint->av || tide_fid_ep_is_connected(endpoint))
		return -FI_EINVAL;
	endpoint->av = av;
	av->users++;
	return 0;
}

static int bind_stx(struct tide_fid_ep *endpoint, struct fid *stx)
{
	int ret = tide_stx_bind(&endpoint->stx, endpoint->context.domain, stx);

	if (!ret)
		endpoint->tx_ctxs->order |=
			tide_order_to_keep(tide_stx_msg_order(endpoint->stx), 0);
	return ret;
}

static int bind_srx(struct tide_fid_ep *endpoint, struct tide_srx *srx)
{
	struct tide_rx_ctx *rx_ctx = own_rx_ctx(endpoint);

	if (!srx || !rx_ctx || rx_ctx->srx != endpoint->srxs)
		return -FI_EINVAL;
	if (endpoint->placed && srx->worker != endpoint->core.worker)
		return -FI_EOPBADSTATE;
	if (endpoint->min_multi_recv_set)
		srx->min_multi_recv = rx_ctx->srx->min_multi_recv;
	tide_unexp_remove_rx_ctx(rx_ctx);
	tide_srx_add_rx_ctx(srx, rx_ctx);
	endpoint->context.options = srx;
	tide_aliases_update(&endpoint->context);
	return 0;
}

static int bind_object(struct tide_fid_ep *endpoint, struct fid *other, uint64_t flags)
{
	struct tide_domain *domain = endpoint->context.domain;

	switch (other->fclass) {
	case FI_CLASS_AV:
		return bind_av(endpoint, tide_fid_av_in(domain, other));
	case FI_CLASS_EQ:
		return tide_eq_bind(&endpoint->eq, other);
	case FI_CLASS_SRX_CTX:
		return bind_srx(endpoint, tide_shared_rx_in(domain, other));
	case FI_CLASS_STX_CTX:
		return bind_stx(endpoint, other);
	case FI_CLASS_MR:
		return 0;
	default:
		if (!own_tx_ctx(endpoint) && !own_rx_ctx(endpoint))
			return -FI_EINVAL;
		return tide_bind_reporting(domain, own_tx_ctx(endpoint), own_rx_ctx(endpoint),
					   other, flags);
	}
}

static void join_group(struct tide_fid_ep *endpoint, struct fid *other)
{
	struct tide_domain *domain = endpoint->context.domain;
	struct tide_srx *srx = tide_shared_rx_in(domain, other);
	struct tide_worker *shared = srx ? srx->worker : tide_stx_worker(domain, other);

	if (shared)
		tide_workers_join(domain, endpoint->core.worker, shared);
	else
		tide_join_reporting(domain, endpoint->core.worker, other);
}

static int bind_endpoint(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct tide_fid_ep *endpoint = endpoint_of(fid);
	int ret = -FI_EOPBADSTATE;

	if (!other)
		return -FI_EINVAL;
	tide_domain_lock(endpoint->context.domain);
	if (!endpoint->enabled) {
		join_group(endpoint, other);
		tide_worker_lock(endpoint->core.worker);
		ret = bind_object(endpoint, other, flags);
		tide_worker_unlock(endpoint->core.worker);
	}
	tide_domain_unlock(endpoint->context.domain);
	return ret;
}

/*
 * An endpoint that is only the target of RMA needs no queue. Nor does one with FI_RMA_EVENT, whose
 * regions may have the counters: fabtests' fi_rdm_multi_domain relies on that.
 */
int tide_check_reporting(const struct tide_tx_ctx *tx_ctx, uint64_t tx_caps,
			 const struct tide_rx_ctx *rx_ctx, uint64_t rx_caps)
{
	if (tx_ctx && tx_caps & (FI_SEND | FI_READ | FI_WRITE) && !tide_tx_ctx_reports(tx_ctx))
		return -FI_ENOCQ;
	if (rx_ctx && rx_caps & FI_RECV && !(rx_caps & FI_RMA_EVENT) &&
	    !tide_rx_ctx_reports(rx_ctx) && !tide_rx_ctx_reports(&rx_ctx->srx->own))
		return -FI_ENOCQ;
	return 0;
}

static int check_bindings(struct tide_fid_ep *endpoint)
{
	if (!endpoint->eq && endpoint->context.domain->eq)
		tide_eq_share(&endpoint->eq, endpoint->context.domain->eq);
	if (tide_fid_ep_is_connected(endpoint) ? !endpoint->eq : !endpoint->av)
		return tide_fid_ep_is_connected(endpoint) ? -FI_ENOEQ : -FI_ENOAV;
	return tide_check_reporting(own_tx_ctx(endpoint), endpoint->tx_attr.caps,
				    own_rx_ctx(endpoint), endpoint->rx_attr.caps);
}

/*
 * Moves the endpoint to its final worker. With an SRX that must be the SRX's worker, since an SRX
 * keeps its entries by peer, and each worker has its own peers.
 */
static int place(struct tide_fid_ep *endpoint)
{
	struct tide_domain *domain = endpoint->context.domain;
	struct tide_ep *ep = &endpoint->core;
	struct tide_worker *first = ep->worker, *worker;
	int ret;

	if (own_rx_ctx(endpoint))
		tide_ensure_polled(domain, first);
	ret = tide_worker_open(domain, tide_worker_leader(first));
	if (ret)
		return ret;
	worker = ep->rx_ctxs->srx == endpoint->srxs ? tide_worker_leader(first)
						    : ep->rx_ctxs->srx->worker;
	tide_ep_move(ep, endpoint->srxs, tide_worker_hold(worker));
	tide_worker_put(domain, first);
	endpoint->context.progress = ep->cm->listener.progress = &worker->progress;
	endpoint->placed = true;
	return 0;
}

static int start(struct tide_fid_ep *endpoint)
{
	struct tide_ep *ep = &endpoint->core;

	if (tide_fid_ep_is_connected(endpoint))
		return tide_service_start(&ep->worker->progress);
	if (endpoint->av->keys && !endpoint->av->table.keyring.members)
		return -FI_EINVAL;
	ep->av = tide_av_view(&endpoint->av->table, ep->worker);
	if (!ep->av)
		return -FI_ENOMEM;
	/*
	 * The endpoint uses the keys that its AV has now. It first releases any from a failed
	 * fi_enable.
	 */
	tide_av_keys_release(endpoint->av, &ep->cm->identity.keyring);
	ep->cm->identity.keyring = endpoint->av->table.keyring;
	tide_av_keys_hold(endpoint->av, &ep->cm->identity.keyring);
	for (size_t i = 0; i < ep->rx_ctx_count; i++) {
		int ret = tide_srx_use_av(ep->rx_ctxs[i].srx, ep->av);

		if (ret)
			return ret;
	}
	return tide_listener_start(&ep->cm->listener);
}

int tide_fid_ep_enable(struct tide_fid_ep *endpoint)
{
	int ret;

	if (endpoint->enabled)
		return 0;
	ret = check_bindings(endpoint);
	if (!ret && !endpoint->placed)
		ret = place(endpoint);
	if (!ret)
		ret = start(endpoint);
	if (ret)
		return ret;
	endpoint->enabled = true;
	tide_cm_update_watch(&endpoint->core);
	endpoint->context.tx_ctx = own_tx_ctx(endpoint);
	if (own_rx_ctx(endpoint)) {
		endpoint->context.srx = endpoint->core.rx_ctxs->srx;
		tide_bind_context_counter(endpoint->core.rx_ctxs);
	}
	tide_aliases_update(&endpoint->context);
	return 0;
}

static int control(struct fid *fid, int command, void *argument)
{
	struct tide_fid_ep *endpoint = endpoint_of(fid);
	int ret;

	tide_context_lock(&endpoint->context);
	ret = command == FI_ENABLE ? tide_fid_ep_enable(endpoint)
				   : tide_context_control(&endpoint->context, command, argument);
	tide_context_unlock(&endpoint->context);
	return ret;
}

/*
 * Ends the endpoint's links and transfers. Only receives that belong to a shared context get
 * completions.
 */
static void dismantle(struct tide_fid_ep *endpoint)
{
	struct tide_ep *ep = &endpoint->core;

	ep->notices = false;
	endpoint->cm.state = TIDE_CM_ENDED;
	for (size_t i = 0; i < ep->rx_ctx_count; i++) {
		if (ep->rx_ctxs[i].srx == &endpoint->srxs[i])
			tide_unbind_rx_ctx(&ep->rx_ctxs[i]);
	}
	tide_ep_close(ep);
	tide_cm_update_watch(ep);
	for (size_t i = 0; i < ep->rx_ctx_count; i++) {
		tide_unexp_remove_rx_ctx(&ep->rx_ctxs[i]);
		tide_unbind_rx_ctx(&ep->rx_ctxs[i]);
		tide_srx_destroy(&endpoint->srxs[i]);
	}
	for (size_t i = 0; i < endpoint->core.tx_ctx_count; i++)
		tide_unbind_tx_ctx(&endpoint->tx_ctxs[i]);
}

static void leave_domain(struct tide_fid_ep *endpoint)
{
	struct tide_domain *domain = endpoint->context.domain;

	tide_domain_lock(domain);
	if (endpoint->av) {
		tide_av_keys_release(endpoint->av, &endpoint->cm_ep.identity.keyring);
		endpoint->av->users--;
	}
	tide_stx_unbind(&endpoint->stx);
	tide_worker_put(domain, endpoint->core.worker);
	tide_domain_unlock(domain);
}

static void free_endpoint(struct tide_fid_ep *endpoint)
{
	free(endpoint->cm.first_event);
	free(endpoint->cm.last_event);
	free(endpoint->srxs);
	free(endpoint->core.rx_ctxs);
	free(endpoint->tx_ctxs);
	explicit_bzero(&endpoint->cm_ep.identity.key, sizeof(endpoint->cm_ep.identity.key));
	tide_domain_free_object(endpoint->context.domain, endpoint);
}

static int close_endpoint(struct fid *fid)
{
	struct tide_fid_ep *endpoint = endpoint_of(fid);
	struct tide_domain *domain = endpoint->context.domain;
	bool busy;

	if (tide_domain_inherited(domain))
		return 0;
	tide_domain_lock(domain);
	busy = endpoint->tx_ctxs_open || endpoint->rx_ctxs_open ||
	       !tide_list_empty(&endpoint->context.aliases);
	tide_domain_unlock(domain);
	if (busy)
		return -FI_EBUSY;
	/* The linger may be long, so the domain's lock is not held for it. */
	tide_worker_lock(endpoint->core.worker);
	dismantle(endpoint);
	tide_worker_unlock(endpoint->core.worker);
	leave_domain(endpoint);
	if (tide_fid_ep_is_connected(endpoint))
		tide_request_reject_for(domain->fabric, endpoint);
	tide_eq_unbind(&endpoint->eq, fid);
	free_endpoint(endpoint);
	return 0;
}

static TIDE_OPS(fi_ops, fid_ops) = {
	.close = close_endpoint,
	.bind = bind_endpoint,
	.control = control,
	.ops_open = tide_extension_open,
};

static size_t context_count(const struct tide_fid_ep *endpoint, size_t asked)
{
	return is_scalable(endpoint) && asked && asked != FI_SHARED_CONTEXT ? asked : 1;
}

static void keep_attributes(struct tide_fid_ep *endpoint, const struct tide_hints *asked)
{
	endpoint->has_tx_contexts =
		is_scalable(endpoint) && asked->ep.tx_ctx_cnt != FI_SHARED_CONTEXT;
	endpoint->has_rx_contexts =
		is_scalable(endpoint) && asked->ep.rx_ctx_cnt != FI_SHARED_CONTEXT;
	tide_offer_tx(&endpoint->tx_attr, &asked->tx);
	tide_offer_rx(&endpoint->rx_attr, &asked->rx);
	endpoint->tx_attr.caps = tide_common_caps(asked->info.caps, asked->tx.caps) & TIDE_CAPS_TX;
	endpoint->rx_attr.caps = tide_common_caps(asked->info.caps, asked->rx.caps) & TIDE_CAPS_RX;
}

static int make_contexts(struct tide_fid_ep *endpoint, const struct tide_hints *asked)
{
	struct tide_ep *ep = &endpoint->core;
	size_t tx_ctxs = context_count(endpoint, asked->ep.tx_ctx_cnt);
	size_t rx_ctxs = context_count(endpoint, asked->ep.rx_ctx_cnt);
	uint64_t caps = asked->rx.caps ? asked->rx.caps : asked->info.caps;

	endpoint->tx_ctxs = calloc(1, tx_ctxs * sizeof(*endpoint->tx_ctxs));
	endpoint->srxs = calloc(1, rx_ctxs * sizeof(*endpoint->srxs));
	ep->rx_ctxs = calloc(1, rx_ctxs * sizeof(*ep->rx_ctxs));
	if (!endpoint->tx_ctxs || !endpoint->srxs || !ep->rx_ctxs)
		return -FI_ENOMEM;

	endpoint->core.tx_ctx_count = tx_ctxs;
	for (size_t i = 0; i < tx_ctxs; i++)
		endpoint->tx_ctxs[i] = (struct tide_tx_ctx){
			.ep = ep,
			.index = (uint32_t) i,
			.order = tide_order_to_keep(endpoint->tx_attr.msg_order,
						    asked->ep.max_order_war_size),
			.queue_size = asked->tx.size ? asked->tx.size : TIDE_QUEUE_DEFAULT};
	ep->rx_ctx_count = rx_ctxs;
	for (size_t i = 0; i < rx_ctxs; i++) {
		ep->rx_ctxs[i] = (struct tide_rx_ctx){.ep = ep, .source_err = caps & FI_SOURCE_ERR};
		tide_srx_init(&endpoint->srxs[i], ep->worker, caps);
		tide_srx_add_rx_ctx(&endpoint->srxs[i], &ep->rx_ctxs[i]);
	}
	endpoint->context.options = endpoint->has_rx_contexts ? NULL : endpoint->srxs;
	return 0;
}

static int take_address(struct tide_fid_ep *endpoint, const struct tide_hints *asked)
{
	struct tide_domain *domain = endpoint->context.domain;
	struct tide_listener *listener = &endpoint->cm_ep.listener;
	struct tide_addr source;
	int ret = tide_info_source(asked, domain->family, &source);

	if (!ret)
		ret = tide_listener_bind(listener, &source, domain->interface);
	return ret || tide_fid_ep_is_connected(endpoint) ? ret : tide_listener_listen(listener);
}

static int set_up(struct tide_fid_ep *endpoint, const struct tide_hints *asked)
{
	struct tide_domain *domain = endpoint->context.domain;
	struct tide_ep *ep = &endpoint->core;
	bool connected = asked->ep.type == FI_EP_MSG;
	struct tide_key key = domain->key;
	int ret = asked->ep.auth_key_size
			  ? tide_key_set(&key, asked->ep.auth_key, asked->ep.auth_key_size)
			  : 0;

	ep->cm->listener.never_listens = connected;
	ep->watches = !connected && domain->settings.watch_peers;
	ep->notify = connected ? tide_cm_notify : tide_extension_notify;
	if (!ret)
		ret = tide_identity_init(&ep->cm->identity, &domain->settings, connected, &key);
	explicit_bzero(&key, sizeof(key));
	if (!ret && !domain->keys_in_av)
		ret = tide_identity_check_key(&ep->cm->identity);
	tide_identity_set_tclass(&ep->cm->identity,
				 asked->tx.tclass ? asked->tx.tclass : domain->tclass);
	endpoint->usable_transports = ep->cm->identity.transports;
	keep_attributes(endpoint, asked);
	if (!ret)
		ret = make_contexts(endpoint, asked);
	if (ret || (connected && asked->info.handle))
		return ret;
	return take_address(endpoint, asked);
}

/*
 * Takes over fi_info's handle. The worker is not locked, since a passive endpoint's lock may be
 * needed.
 */
static int take_handle(struct tide_fid_ep *endpoint, fid_t handle)
{
	struct tide_fabric *fabric = endpoint->context.domain->fabric;
	int ret = tide_request_adopt(fabric, handle, endpoint);

	return ret == -FI_ENOENT ? tide_pep_hand_over_address(fabric, handle, &endpoint->core)
				 : ret;
}

static int open_endpoint(struct tide_domain *domain, struct fi_info *info, struct fid header,
			 struct fid_ep **fid)
{
	struct tide_fid_ep *endpoint;
	struct tide_worker *worker;
	struct tide_hints asked;
	int ret = fid ? tide_info_read(&asked, domain->fabric->version, info) : -FI_EINVAL;

	if (ret)
		return ret;
	if (header.fclass == FI_CLASS_SEP && asked.ep.type == FI_EP_MSG)
		return -FI_EINVAL;
	/*
	 * Under FI_AV_AUTH_KEY, keys come only from the AV. An endpoint that expects otherwise is
	 * refused, so that it cannot run without a key by mistake.
	 */
	if (domain->keys_in_av ? asked.ep.type == FI_EP_MSG || asked.ep.auth_key_size
			       : tide_hints_keys_in_av(&asked))
		return -FI_EINVAL;
	endpoint = calloc(1, sizeof(*endpoint));
	worker = endpoint ? tide_domain_get_worker(domain, false) : NULL;
	if (!worker) {
		free(endpoint);
		return -FI_ENOMEM;
	}
	atomic_fetch_add(&domain->users, 1);
	tide_context_init(&endpoint->context, domain, worker, header);
	endpoint->context.endpoint = endpoint;
	endpoint->context.tx_flags = asked.tx.op_flags;
	endpoint->context.rx_flags = asked.rx.op_flags;

	tide_worker_lock(worker);
	tide_ep_init(&endpoint->core, worker);
	tide_cm_ep_init(&endpoint->cm_ep, &endpoint->core);
	ret = set_up(endpoint, &asked);
	tide_worker_unlock(worker);
	if (!ret && tide_fid_ep_is_connected(endpoint) && asked.info.handle)
		ret = take_handle(endpoint, asked.info.handle);
	if (ret)
		close_endpoint(&endpoint->context.fid.fid);
	else
		*fid = &endpoint->context.fid;
	return ret;
}

int tide_fid_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
		     void *context)
{
	return open_endpoint(tide_domain_of(domain), info,
			     (struct fid){FI_CLASS_EP, context, fid_ops}, fid);
}

int tide_fid_ep_open_scalable(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
			      void *context)
{
	return open_endpoint(tide_domain_of(domain), info,
			     (struct fid){FI_CLASS_SEP, context, fid_ops}, fid);
}

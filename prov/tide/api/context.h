/*
 * What transfers are posted on: an endpoint, one context of a scalable endpoint, or a shared
 * receive context. All have the same ops.
 */
#ifndef TIDE_API_CONTEXT_H
#define TIDE_API_CONTEXT_H

#include "api/domain.h"
#include "proto/cm/ep.h"
#include "proto/tx/fastpath.h"
#include "proto/tx/tx.h"

/* The options from FI_OPT_MAX_MSG_SIZE to FI_OPT_INJECT_ATOMIC_SIZE. */
#define TIDE_LIMITS (TIDE_FI_OPT_INJECT_ATOMIC_SIZE - TIDE_FI_OPT_MAX_MSG_SIZE + 1)

/* Its pointers change only under tide_context_lock, and data calls read them with no lock. */
struct tide_context {
	struct fid_ep fid;
	struct tide_progress *progress; /* its worker's; valid once `tx_ctx` or `srx` is set */
	struct tide_tx_ctx *tx_ctx;	/* NULL while it cannot transmit */
	struct tide_srx *srx;		/* NULL while it cannot receive */
	uint64_t tx_flags;		/* default flags, for the calls that take none */
	uint64_t rx_flags;
	struct tide_srx *options;     /* where receive options go, from the start; may be NULL */
	struct tide_fid_ep *endpoint; /* NULL for a shared receive context */
	struct tide_domain *domain;
	struct tide_context *original; /* itself, or the context that this is an alias of */
	struct tide_list aliases;
	size_t limits[TIDE_LIMITS];
};

void tide_context_init(struct tide_context *context, struct tide_domain *domain,
		       struct tide_worker *worker, struct fid fid);

/* For control calls: the domain's lock, and that of the context's worker. */
void tide_context_lock(struct tide_context *context);
void tide_context_unlock(struct tide_context *context);

/* The context's worker. The caller has the domain's lock, since fi_enable can change the worker. */
struct tide_worker *tide_context_worker(const struct tide_context *context);

/* Sets the default flags of the one side that `flags` name, FI_TRANSMIT or FI_RECV. */
int tide_context_set_flags(struct tide_context *context, uint64_t flags);

/* FI_GETOPSFLAG, FI_SETOPSFLAG and FI_ALIAS. */
int tide_context_control(struct tide_context *context, int command, void *argument);

/* Passive endpoints use these ops too, for their options. */
extern struct fi_ops_ep *tide_fid_ep_ops;
extern struct fi_ops_msg *tide_msg_ops;
extern struct fi_ops_tagged *tide_tagged_ops;
extern struct fi_ops_rma *tide_rma_ops;

/* What any request may carry. */
#define TIDE_TX_FLAGS                                                                              \
	(FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE |                   \
	 FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_FENCE | FI_MORE | FI_REMOTE_CQ_DATA)

static inline struct tide_context *tide_context_of(struct fid *fid)
{
	return tide_container(fid, struct tide_context, fid.fid);
}

/* The flags of a call that takes none, and is not an inject. */
TIDE_INLINE uint64_t tide_default_flags(struct fid_ep *fid)
{
	return tide_context_of(&fid->fid)->tx_flags;
}

/* A flag of tide's own: the call was fi_inject or its like, which gives no completion. */
#define TIDE_SILENT (1ULL << 62)
#define TIDE_INJECT_FLAGS (FI_INJECT | TIDE_SILENT)

TIDE_INLINE uint64_t tide_effective_flags(const struct tide_tx_ctx *tx_ctx, uint64_t flags)
{
	return flags & TIDE_SILENT ? flags : flags | tx_ctx->completion;
}

/* Starts a request to `dest`, for the caller to fill in and give to tide_tx_submit. */
static inline int tide_context_new_op(struct tide_tx_ctx *tx_ctx, fi_addr_t dest, uint64_t flags,
				      void *context, struct tide_op **op)
{
	struct tide_conn *conn;
	uint8_t peer_rx_ctx;
	int ret = tide_cm_route(tx_ctx->ep, dest, &conn, &peer_rx_ctx);

	return ret ? ret : tide_tx_prepare(conn, tx_ctx, peer_rx_ctx, flags, context, op);
}

/* Returns false if the access has to take the general path. It adds to the access's flags. */
TIDE_INLINE bool tide_context_access(const struct tide_context *context, fi_addr_t dest,
				     struct tide_short_access *access)
{
	bool sent;

	if (tide_unlikely(!context->tx_ctx))
		return false;
	access->flags = tide_effective_flags(context->tx_ctx, access->flags);
	tide_progress_enter(context->progress);
	sent = tide_fastpath_access(context->tx_ctx, dest, access);
	tide_progress_leave(context->progress);
	return sent;
}

/* Gives -FI_EINVAL for too many parts, and -FI_EMSGSIZE for too many bytes. */
int tide_buffer_from_iov(struct tide_buffer *buffer, const struct iovec *iov, size_t count);

/*
 * The one descriptor that travels with an operation: that of its longest part. `descs` is read only
 * where a descriptor is of use, since applications may leave it unset.
 */
static inline const void *tide_choose_desc(const struct tide_context *context,
					   const struct tide_buffer *buffer, void *const *descs)
{
	size_t longest = 0;

	if (!descs || !buffer->size || !tide_domain_keeps_pages(context->domain))
		return NULL;
	for (size_t i = 1; i < buffer->count; i++) {
		if (buffer->parts[i].iov_len > buffer->parts[longest].iov_len)
			longest = i;
	}
	return descs[longest];
}

static inline int tide_check_request(const struct tide_context *context, size_t size,
				     uint64_t flags)
{
	if (tide_unlikely(!context->tx_ctx))
		return -FI_EOPBADSTATE;
	return size > (flags & FI_INJECT ? TIDE_INJECT_MAX : TIDE_MESSAGE_MAX) ? -FI_EMSGSIZE : 0;
}

#endif

/* Requests to a peer (messages, RMA and atomics) from their posting to their completion. */
#ifndef TIDE_PROTO_CORE_OP_H
#define TIDE_PROTO_CORE_OP_H

#include "proto/core/conn.h"
#include "proto/core/mr.h"

/* Where one endpoint's requests, or those of one of its contexts, are reported. */
struct tide_tx_ctx {
	struct tide_ep *ep;
	struct tide_cq *cq;
	struct tide_cntr *sends;
	uint64_t completion; /* FI_COMPLETION, unless each request has to ask for it */
	size_t queue_size;
	struct tide_cntr *reads;
	struct tide_cntr *writes;
};

/* The bits of an operation's flags that go into its completion. */
#define TIDE_OP_KINDS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_READ | FI_WRITE)

/* Also stands for a reply that could not be sent at once; that has no sender. */
struct tide_op {
	struct tide_list member;
	struct tide_conn *conn;
	struct tide_tx_ctx *tx_ctx;
	void *context;
	uint64_t flags; /* its kind, with FI_COMPLETION, FI_INJECT and FI_FENCE */
	struct tide_frame frame;
	bool begun; /* its first frame is out */
	bool pulled;
	bool in_backlog;
	struct tide_hash_node by_id; /* while frame.id is not 0 */
	struct tide_buffer payload;
	size_t sent;
	size_t wanted; /* of the payload: a short receive pulls less than all */
	uint64_t lent_until;
	void *copy; /* of the payload, where the caller's may change */
	struct tide_buffer result;
	size_t fetched;
	union {
		struct tide_rma_iov rma_iov[TIDE_IOV_MAX];
		struct {
			struct tide_mr_set mrs;
			struct tide_rx_ctx *rx_ctx;
		};
	};
};

/* NULL for lack of memory. */
struct tide_op *tide_op_new(struct tide_conn *conn);
void tide_op_free(struct tide_op *op);

/* Gives the operation `size` bytes of its own as its payload, and returns them. */
uint8_t *tide_op_own_payload(struct tide_op *op, size_t size);
bool tide_op_copy_payload(struct tide_op *op);

/*
 * Starts a request to `dest`, for the caller to fill in and submit. `flags` are libfabric's.
 * -FI_EAGAIN means that the peer's queue is full.
 */
int tide_op_prepare(struct tide_tx_ctx *tx_ctx, fi_addr_t dest, uint64_t flags, void *context,
		    struct tide_op **op);

/* Takes over the operation, even if it fails. */
int tide_op_submit(struct tide_op *op);

/* Gives it an id, by which the peer's answers name it. */
void tide_op_identify(struct tide_op *op);
struct tide_op *tide_op_find(struct tide_conn *conn, uint32_t id);

/* Completes and frees it. */
void tide_op_finish(struct tide_op *op, int error);

/* The same, and tells the peer if it has heard of the request. */
void tide_op_abort(struct tide_op *op, int error);

void tide_op_on_cts(struct tide_conn *conn, const struct tide_frame *frame);
void tide_op_on_fin(struct tide_conn *conn, const struct tide_frame *frame, const void *payload);

/* The epoch has ended. */
void tide_op_fail_all(struct tide_conn *conn, int error, bool report_injects);

/* Fails the RMA and atomics alone. */
void tide_op_fail_rma(struct tide_conn *conn, int error);

/* Cancels the requests of one sender, or of all if that is NULL. Injects go on, unreported if
 * `quietly`. */
void tide_op_cancel_all(struct tide_conn *conn, const struct tide_tx_ctx *tx_ctx, bool quietly);

/* Returns whether the sender had a request with that context. */
bool tide_op_cancel(struct tide_conn *conn, const struct tide_tx_ctx *tx_ctx, const void *context);

static inline bool tide_op_is_message(const struct tide_op *op)
{
	return op->flags & FI_SEND;
}

static inline void tide_op_leave_backlog(struct tide_op *op)
{
	op->conn->backlog -= op->in_backlog;
	op->in_backlog = false;
}

TIDE_INLINE struct tide_completion tide_tx_ctx_completion(void *context, uint64_t flags)
{
	return (struct tide_completion){
		.entry = {.op_context = context, .flags = flags & TIDE_OP_KINDS}};
}

TIDE_INLINE void tide_tx_ctx_report(const struct tide_tx_ctx *tx_ctx, struct tide_cntr *counter,
				    void *context, uint64_t flags)
{
	if (flags & FI_COMPLETION && tide_likely(tx_ctx->cq))
		tide_cq_add(tx_ctx->cq, tide_tx_ctx_completion(context, flags));
	tide_cntr_note(counter, false);
}

/* A send that has no operation of its own has nothing to pay for a completion's overflow with. */
TIDE_INLINE bool tide_tx_ctx_has_room(const struct tide_tx_ctx *tx_ctx, uint64_t flags)
{
	return !(flags & FI_COMPLETION) || !tx_ctx->cq || tide_cq_has_room(tx_ctx->cq);
}

/* The path of a small message that needs no answer. False if it has to be queued. */
TIDE_INLINE bool tide_send_at_once(struct tide_conn *conn, struct tide_frame frame,
				   const void *bytes, size_t size)
{
	void *payload;

	if (tide_unlikely(!conn->clear || size > conn->channel->eager_max ||
			  tide_credit_cost(size) > tide_credits_tx_left(&conn->credits)))
		return false;
	payload = tide_channel_reserve(conn->channel, size);
	if (tide_unlikely(!payload))
		return false;
	frame.length = (uint32_t) size;
	frame.credit = tide_conn_credit_to_return(conn);
	tide_channel_send(conn->channel, frame, payload, bytes);
	tide_credits_spend(&conn->credits, tide_credit_cost(size));
	tide_conn_count_out(conn, size);
	return true;
}

#endif

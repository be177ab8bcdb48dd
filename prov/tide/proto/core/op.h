/*
 * An operation is one of our requests to a peer (a message, RMA or an atomic) from its posting to
 * its completion. The response to a peer's long read is an operation too, since its data goes out
 * in the same way; it has no transmit context.
 */
#ifndef TIDE_PROTO_CORE_OP_H
#define TIDE_PROTO_CORE_OP_H

#include "proto/core/ep.h"
#include "proto/core/mr.h"

/* A transmit context: where its requests are reported, and in what order they must take effect. */
struct tide_tx_ctx {
	struct tide_ep *ep;
	struct tide_cq *cq;
	struct tide_cntr *sends;
	uint64_t completion; /* FI_COMPLETION, unless each request has to ask for it */
	uint32_t index;	     /* among the endpoint's */
	size_t queue_size;
	uint64_t order; /* those FI_ORDER_* bits that make a request wait: see tx/order.c */
	struct tide_cntr *reads;
	struct tide_cntr *writes;
};

/* The bits of an operation's flags that go into its completion. */
#define TIDE_OP_KINDS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_READ | FI_WRITE)

/* A flag of tide's own: the operation's context has been closed, so nothing is reported. */
#define TIDE_OP_UNREPORTED (1ULL << 63)

/* Passed as an error: an inject was lost. Counters show that, but the CQ does not (rule L8). */
#define TIDE_DROPPED (-1)

/* In the first three states an operation is in its transmit queue. */
enum tide_op_state {
	TIDE_OP_QUEUED,
	TIDE_OP_FLUSHING, /* it has FI_FENCE, and the FLUSH before it is out */
	TIDE_OP_WRITING,  /* a long write; its data keeps its place, so that nothing overtakes it */
	TIDE_OP_STREAMING, /* it has data to send, which holds no other request up */
	TIDE_OP_UNACKED	   /* it waits for a CTS or a FIN */
};

enum tide_op_route {
	TIDE_OP_BY_REQUEST,
	TIDE_OP_BY_ACCESS, /* it is one-sided: it is unacked, but has no id */
	TIDE_OP_BY_REPEAT  /* its request has TIDE_FRAME_REPEAT */
};

struct tide_op {
	struct tide_list member; /* of the list that its state names */
	struct tide_conn *conn;
	struct tide_tx_ctx *tx_ctx;
	struct tide_txq *txq;
	void *context;
	uint64_t flags; /* libfabric's: its kind, FI_COMPLETION, FI_INJECT, FI_FENCE and so on */
	struct tide_frame frame; /* its first frame */
	enum tide_op_state state;
	uint8_t counted; /* a bit for each enum tide_txq_count that it is in */
	uint8_t route;	 /* enum tide_op_route */
	bool has_cts;
	bool has_context_hashed;
	struct tide_hash_node by_id; /* while it has an id */
	struct tide_buffer payload;
	size_t sent;
	size_t wanted;	     /* how much of the payload is to be sent for now */
	uint64_t put_end;    /* of its latest bulk put, or 0 */
	void *copy;	     /* of the payload, where the caller's may change */
	const void *mr_desc; /* of the payload or the result, or NULL */
	struct tide_buffer result;
	size_t fetched;
	union {
		struct tide_rma_iov rma_iov[TIDE_IOV_MAX];
		struct { /* a read response's */
			struct tide_mr_set mrs;
			struct tide_rx_ctx *rx_ctx;
		};
	};
	struct tide_hash_node by_context;
	struct tide_access access;
	/* Once it is queued: when, by tide_boot_ms, or TIDE_NEVER if the link took requests. */
	uint64_t queued_ms;
};
_Static_assert(TIDE_TXQ_COUNTS <= 8, "`counted` has a bit for each");

/* Returns NULL for lack of memory. `tx_ctx` is NULL for a read response. */
struct tide_op *tide_op_new(struct tide_conn *conn, struct tide_tx_ctx *tx_ctx);

/* Frees an operation that has not been submitted. */
void tide_op_free(struct tide_op *op);

/* Gives the operation `size` bytes of its own as its payload. Returns them, or NULL. */
uint8_t *tide_op_own_payload(struct tide_op *op, size_t size);
bool tide_op_copy_payload(struct tide_op *op);

/* Puts an operation at the end of its transmit queue. */
void tide_op_enqueue(struct tide_op *op);

/* Puts an operation whose access was lost back at the head of its queue. */
void tide_op_requeue(struct tide_op *op);

/* Moves an operation from its queue or list to TIDE_OP_STREAMING or TIDE_OP_UNACKED. */
void tide_op_move(struct tide_op *op, enum tide_op_state state);

/* An id is what the peer's frames name an operation by. One is unused until it is added. */
uint32_t tide_op_unused_id(struct tide_conn *conn, const struct tide_tx_ctx *tx_ctx);
void tide_op_add_id(struct tide_op *op, uint32_t id);
void tide_op_remove_id(struct tide_op *op);
struct tide_op *tide_op_find(struct tide_conn *conn, uint32_t id);

/* Counts a new request as unfinished. From now on only tide_op_finish frees it. */
void tide_op_submitted(struct tide_op *op);

/* Lets fi_cancel find a request that has been submitted. */
void tide_op_hash_context(struct tide_op *op);

/* Takes an operation's buffers back from the channel, reports its completion, and frees it. */
void tide_op_finish(struct tide_op *op, int error);

/* As tide_op_finish, and sends ABORT if the peer has seen the request. */
void tide_op_abort(struct tide_op *op, int error);

/* Frees a read response, with a FIN that carries `error`. */
void tide_op_finish_response(struct tide_op *op, int error);

static inline bool tide_op_is_message(const struct tide_op *op)
{
	return op->flags & FI_SEND;
}

/* Whether it is an inject, which has no completion and cannot be cancelled. */
static inline bool tide_op_is_inject(const struct tide_op *op)
{
	return (op->flags & (FI_INJECT | FI_COMPLETION)) == FI_INJECT;
}

/* A fetching atomic moves its operands one way and its result the other, but counts once. */
static inline size_t tide_op_size(const struct tide_op *op)
{
	return op->result.size ? op->result.size : op->payload.size;
}

static inline bool tide_op_has_id(const struct tide_op *op)
{
	return op->frame.id >> TIDE_FRAME_ID_SHIFT;
}

static inline bool tide_op_is_counted(const struct tide_op *op, enum tide_txq_count count)
{
	return op->counted & 1U << count;
}

static inline void tide_op_count(struct tide_op *op, enum tide_txq_count count)
{
	op->txq->counts[count] += !tide_op_is_counted(op, count);
	op->counted |= (uint8_t) (1U << count);
}

static inline void tide_op_uncount(struct tide_op *op, enum tide_txq_count count)
{
	op->txq->counts[count] -= tide_op_is_counted(op, count);
	op->counted &= (uint8_t) ~(1U << count);
}

/* Counts a long read, which also shuts the fast path if sends must wait for it. */
void tide_op_count_long_read(struct tide_op *op);

TIDE_INLINE struct tide_completion tide_tx_ctx_completion(void *context, uint64_t flags)
{
	return (struct tide_completion){
		.entry = {.op_context = context, .flags = flags & TIDE_OP_KINDS}};
}

TIDE_INLINE void tide_tx_ctx_report(const struct tide_tx_ctx *tx_ctx, struct tide_cntr *counter,
				    void *context, uint64_t flags, uint64_t size)
{
	if (flags & FI_COMPLETION && tide_likely(tx_ctx->cq))
		tide_cq_add(tx_ctx->ep->worker, tx_ctx->cq, tide_tx_ctx_completion(context, flags));
	tide_cntr_note(counter, size);
}

#endif

/*
 * The sending half of the fast path: a short message, which needs no operation because it completes
 * as it is sent, and a short access. It does all that tx.c would, or nothing. The other half is
 * conn/fastpath.h. Only the fast path knows of the shared-memory ring, which it inlines.
 */
#ifndef TIDE_PROTO_TX_FASTPATH_H
#define TIDE_PROTO_TX_FASTPATH_H

#include "proto/core/ep.h"
#include "proto/core/op.h"
#include "transport/shm/shm.h"

/* The connection for `dest`, if it exists and `dest` names the peer's first receive context. */
TIDE_INLINE struct tide_conn *tide_fastpath_route(struct tide_ep *ep, fi_addr_t dest)
{
	const struct tide_av *av;
	struct tide_peer *peer;

	if (tide_likely(dest == ep->last_dest && ep->last_conn))
		return ep->last_conn;
	av = ep->av;
	if (!av)
		return tide_list_first(&ep->conns, struct tide_conn, of_ep);
	peer = tide_av_peer_at(av, dest);
	if (tide_unlikely(!peer))
		return NULL;
	ep->last_dest = dest;
	ep->last_conn = tide_ep_conn_to(ep, peer);
	return ep->last_conn;
}

TIDE_INLINE bool tide_fastpath_write_ring(struct tide_conn *conn, struct tide_frame frame,
					  const void *bytes)
{
	struct tide_shm *shm = tide_shm_of(conn->channel);
	void *to = tide_shm_reserve(shm, frame.length);
	struct tide_record record;

	if (tide_unlikely(!to))
		return false;
	frame.credit = conn->credits.returned = conn->credits.released;
	record = tide_shm_record(shm, frame);
	if (frame.length > TIDE_RING_INLINE_MAX)
		tide_copier_copy(&shm->writer.copier, to, bytes, frame.length);
	tide_shm_commit(shm, record, bytes);
	return true;
}

TIDE_INLINE bool tide_fastpath_write_channel(struct tide_conn *conn, struct tide_frame frame,
					     const void *bytes, bool more)
{
	struct tide_frame copy = frame; /* so that the ring's branch keeps `frame` in registers */
	struct tide_buffer buffer;

	tide_buffer_set(&buffer, bytes, frame.length);
	if (!tide_conn_send(conn, &copy, &(struct tide_payload){.buffer = &buffer}))
		return false;
	conn->channel->ops->push(conn->channel, more);
	return true;
}

/* The longest message that one line of a ring holds. */
#define TIDE_FASTPATH_LINE_MAX TIDE_RING_FIRST_LINE_MAX

/* Whether the connection can write a request with that much inline payload at once. */
TIDE_INLINE bool tide_fastpath_can_write(const struct tide_conn *conn, size_t size)
{
	assert(size <= TIDE_RING_INLINE_MAX);
	return conn->gate == TIDE_GATE_FAST_RING &&
	       tide_credit_cost(size) <= tide_credits_tx_left(&conn->credits) &&
	       tide_ring_has_lines(&tide_shm_of(conn->channel)->writer);
}

/* Writes an inline frame, and makes no call. Returns whether tide_fastpath_follow_up is due. */
TIDE_INLINE bool tide_fastpath_write(struct tide_conn *conn, struct tide_frame frame,
				     const void *payload, size_t length)
{
	struct tide_shm *shm = tide_shm_of(conn->channel);

	frame.length = (uint32_t) length;
	frame.credit = conn->credits.returned = conn->credits.released;
	return tide_shm_write(shm, tide_shm_record(shm, frame), payload);
}

/* The same for a message. */
TIDE_INLINE bool tide_fastpath_write_message(struct tide_conn *conn, struct tide_frame frame,
					     const void *bytes, size_t size)
{
	bool due = tide_fastpath_write(conn, frame, bytes, size);

	tide_credits_spend(&conn->credits, tide_credit_cost(size));
	tide_conn_count_out(conn, size);
	return due;
}

static inline void tide_fastpath_follow_up(struct tide_conn *conn, size_t length)
{
	tide_ring_follow_up(&tide_shm_of(conn->channel)->writer, (uint32_t) length);
}

/* The operands of a short access, which goes inline. */
#define TIDE_SHORT_OPERANDS_MAX (TIDE_RING_INLINE_MAX - sizeof(struct tide_rma_start))

/* RMA or an atomic on one range, with each local buffer in one piece of `form.size` bytes. */
struct tide_short_access {
	enum tide_frame_type type;
	uint32_t operand_count;
	union tide_rma_form form;
	struct tide_rma_start start;
	const void *operands[2];
	void *result; /* with FI_READ */
	uint64_t data;
	void *context;
	uint64_t flags;
};

/*
 * Sends its request in the short form, and only then makes the operation that waits for the FIN.
 * Returns false if it has to take the general path.
 */
bool tide_fastpath_access(struct tide_tx_ctx *tx_ctx, fi_addr_t dest,
			  const struct tide_short_access *access);

/* With no operation to free, there would be no memory for a completion that overflows. */
TIDE_INLINE bool tide_fastpath_can_report(const struct tide_tx_ctx *tx_ctx, uint64_t flags)
{
	return !(flags & FI_COMPLETION) || !tx_ctx->cq || tide_cq_has_room(tx_ctx->cq);
}

/* Returns false if the message has to take the general path. The caller reports it. */
TIDE_INLINE bool tide_fastpath_send(struct tide_conn *conn, struct tide_frame frame,
				    const void *bytes, size_t size, bool more)
{
	/* The first test lets the compiler drop the second for an inject. */
	bool is_short =
		size <= TIDE_INJECT_MAX || (conn->channel && size <= conn->channel->attr.eager_max);

	if (tide_unlikely(!is_short ||
			  tide_credit_cost(size) > tide_credits_tx_left(&conn->credits)))
		return false;
	frame.length = (uint32_t) size;
	if (tide_likely(conn->gate == TIDE_GATE_FAST_RING)
		    ? !tide_fastpath_write_ring(conn, frame, bytes)
		    : conn->gate < TIDE_GATE_FAST ||
			      !tide_fastpath_write_channel(conn, frame, bytes, more))
		return false;
	tide_credits_spend(&conn->credits, tide_credit_cost(size));
	tide_conn_count_out(conn, size);
	return true;
}

#endif

/*
 * The sending half of the fast path: a short message that needs no operation, because it completes
 * as it is sent. It does all that tx.c would, or nothing. The other half is rx/fastpath.h; these
 * two alone know of the shared-memory ring, which they inline.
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

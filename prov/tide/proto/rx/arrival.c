#include "proto/rx/arrival.h"

#include "proto/core/ctrl.h"
#include "proto/core/ep.h"
#include "proto/rndv/rndv.h"
#include "proto/rx/unexp.h"

bool tide_arrival_match(struct tide_peer_queues *queues, const struct tide_envelope *envelope,
			struct tide_search *search, struct tide_slice *slice)
{
	struct tide_matcher *matcher = &queues->srx->matchers[envelope->tagged];

	if (!search->done)
		search->found = tide_match_find_posted(matcher, &queues->sources[envelope->tagged],
						       envelope->tag);
	search->done = true;
	if (!search->found)
		return false;
	if (tide_recv_cut_slice(queues->srx,
				tide_container(search->found, struct tide_recv, posted),
				envelope->size, slice))
		tide_match_unpost(matcher, search->found);
	return true;
}

void tide_arrival_fill(const struct tide_envelope *envelope, const struct tide_slice *slice,
		       const uint8_t *bytes, size_t length)
{
	if (length < slice->buffer.size) {
		tide_rndv_start(envelope, slice, bytes, length);
		return;
	}
	tide_buffer_write(&slice->buffer, 0, bytes, slice->buffer.size);
	tide_ctrl_fin_if_awaited(envelope, 0);
	tide_recv_complete(envelope, slice, 0);
}

/* Returns what is wrong with the message, or NULL. Moves *payload past an RTS's size. */
static const char *parse(struct tide_envelope *envelope, const uint8_t **payload, size_t *length)
{
	if (envelope->flags & TIDE_FRAME_RTS)
		return tide_rndv_parse_rts(envelope, payload, length)
			       ? NULL
			       : "an RTS has an impossible size";
	if (envelope->conn->rx.provisional && !(envelope->flags & TIDE_FRAME_PROVISIONAL))
		return "the peer ignored that we are over our bound";
	return NULL;
}

bool tide_arrival_take_frame(struct tide_conn *conn, struct tide_rx_ctx *rx_ctx,
			     const struct tide_frame *frame, const uint8_t *payload,
			     struct tide_search *search)
{
	struct tide_peer_queues *queues = tide_peer_queues_get(conn->peer, rx_ctx->srx);
	uint32_t credit = tide_credit_cost(frame->length);
	size_t length = frame->length;
	struct tide_envelope envelope;
	struct tide_slice slice;
	const char *fault;

	if (tide_unlikely(!queues))
		return false;
	tide_envelope_init(&envelope, conn, rx_ctx, frame);
	fault = parse(&envelope, &payload, &length);
	if (tide_unlikely(fault)) {
		tide_channel_fail(conn->channel, fault);
		return true;
	}
	if (rx_ctx == conn->ep->rx_ctxs && !conn->rx.dropping)
		conn->rx.queues = queues; /* which opens the fast path */
	if (tide_arrival_match(queues, &envelope, search, &slice)) {
		tide_credits_release(&conn->credits, credit);
		envelope.expected = slice.buffer.size == envelope.size;
		tide_arrival_fill(&envelope, &slice, payload, length);
	} else if (!tide_unexp_keep(queues, &envelope, payload, length, credit)) {
		return false;
	} else if (envelope.flags & TIDE_FRAME_RTS) {
		tide_rndv_unexpected(&envelope);
	}
	tide_conn_count_in(conn, envelope.size);
	return true;
}

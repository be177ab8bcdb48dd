#include "proto/rx/arrival.h"

#include "proto/core/ep.h"
#include "proto/rx/unexp.h"

bool tide_arrival_match(struct tide_peer_queues *queues, const struct tide_envelope *envelope,
			struct tide_slice *slice)
{
	struct tide_matcher *matcher = &queues->srx->matchers[envelope->tagged];
	struct tide_posted *posted =
		tide_match_find_posted(matcher, &queues->sources[envelope->tagged], envelope->tag);

	if (posted &&
	    tide_recv_cut_slice(queues->srx, tide_container(posted, struct tide_recv, posted),
				envelope->size, slice))
		tide_match_unpost(matcher, posted);
	return posted;
}

/* False if the frame is malformed. Moves *payload and *length past a long message's size. */
static bool open_envelope(struct tide_envelope *envelope, const uint8_t **payload, size_t *length)
{
	if (!(envelope->flags & TIDE_FRAME_RTS))
		return true;
	if (*length < sizeof(envelope->size))
		return false;
	memcpy(&envelope->size, *payload, sizeof(envelope->size));
	*payload += sizeof(envelope->size);
	*length -= sizeof(envelope->size);
	return envelope->size > *length && envelope->size <= TIDE_MESSAGE_MAX;
}

bool tide_arrival_take_frame(struct tide_conn *conn, struct tide_rx_ctx *rx_ctx,
			     const struct tide_frame *frame, const uint8_t *payload)
{
	struct tide_peer_queues *queues = tide_peer_queues_get(conn->peer, rx_ctx->srx);
	uint32_t credit = tide_credit_cost(frame->length);
	size_t length = frame->length;
	struct tide_envelope envelope;
	struct tide_slice slice;

	tide_envelope_init(&envelope, conn, rx_ctx, frame);
	if (tide_unlikely(!queues))
		return false;
	if (!open_envelope(&envelope, &payload, &length)) {
		tide_channel_fail(conn->channel, "a long message has an impossible size");
		return true;
	}
	if (tide_unlikely(conn->provisional_in) &&
	    !(frame->flags & (TIDE_FRAME_RTS | TIDE_FRAME_PROVISIONAL))) {
		tide_channel_fail(conn->channel, "the peer ignored that we are over our bound");
		return true;
	}
	if (rx_ctx == conn->ep->rx_ctxs && !conn->dropping)
		conn->queues = queues;
	if (tide_arrival_match(queues, &envelope, &slice)) {
		tide_credits_release(&conn->credits, credit);
		envelope.expected = slice.buffer.size == envelope.size;
		tide_recv_fill(&envelope, &slice, payload, length);
	} else if (!tide_unexp_keep(queues, &envelope, payload, length, credit)) {
		return false;
	}
	tide_conn_count_in(conn, envelope.size);
	return true;
}

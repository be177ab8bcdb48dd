#include "proto/arrival.h"

#include "proto/message.h"
#include "proto/plain.h"

bool tide_arrival_match(struct tide_origin *origin, const struct tide_envelope *envelope,
			struct tide_slice *slice)
{
	struct tide_matcher *matcher = &origin->srx->matchers[envelope->tagged];
	struct tide_posted *posted =
		tide_match_find_posted(matcher, &origin->sources[envelope->tagged], envelope->tag);

	if (posted &&
	    tide_recv_cut_slice(origin->srx, tide_container(posted, struct tide_recv, posted),
				envelope->size, slice))
		tide_match_unpost(matcher, posted);
	return posted;
}

/* False if the frame is malformed. Moves *payload and *length past a long message's size. */
static bool open_envelope(struct tide_envelope *envelope, const uint8_t **payload, size_t *length)
{
	envelope->size = *length;
	if (!(envelope->flags & TIDE_FRAME_LONG))
		return true;
	if (*length < sizeof(envelope->size))
		return false;
	memcpy(&envelope->size, *payload, sizeof(envelope->size));
	*payload += sizeof(envelope->size);
	*length -= sizeof(envelope->size);
	return envelope->size > *length && envelope->size <= TIDE_MESSAGE_MAX;
}

static TIDE_NOINLINE void take_message(struct tide_conn *conn, struct tide_origin *origin,
				       struct tide_receiver *receiver, struct tide_recv *recv,
				       const struct tide_frame *frame, const uint8_t *payload)
{
	struct tide_envelope envelope = tide_envelope_of(conn, receiver, frame);
	size_t length = frame->length;
	struct tide_slice slice;

	if (!open_envelope(&envelope, &payload, &length)) {
		tide_channel_fail(conn->channel, "a long message has an impossible size");
		return;
	}
	tide_conn_count_in(conn, envelope.size);
	if (!recv) {
		tide_message_keep(origin, &envelope, payload, length,
				  tide_credit_cost(frame->length));
		return;
	}
	tide_credits_release(&conn->credits, tide_credit_cost(frame->length));
	if (tide_recv_cut_slice(receiver->srx, recv, envelope.size, &slice))
		tide_match_unpost(&receiver->srx->matchers[envelope.tagged], &recv->posted);
	envelope.expected = slice.buffer.size == envelope.size;
	tide_recv_fill(&envelope, &slice, payload, length);
}

TIDE_NOINLINE void tide_plain_copy_and_free(void *to, const void *payload, size_t length,
					    struct tide_recv *recv)
{
	tide_copy(to, payload, length);
	tide_free(recv);
}

void tide_arrival_take_frame(struct tide_conn *conn, struct tide_receiver *receiver,
			     const struct tide_frame *frame, const uint8_t *payload)
{
	bool tagged = frame->type == TIDE_FRAME_TAGGED;
	struct tide_srx *srx = receiver->srx;
	struct tide_origin *origin = tide_origin_get(conn->peer, srx);
	struct tide_posted *posted;
	struct tide_recv *recv;

	if (tide_unlikely(!origin)) {
		tide_channel_fail(conn->channel, "out of memory");
		return;
	}
	posted = tide_match_find_posted(&srx->matchers[tagged], &origin->sources[tagged],
					frame->tag);
	recv = posted ? tide_container(posted, struct tide_recv, posted) : NULL;
	if (receiver == conn->port->receivers && !conn->dropping)
		conn->origin = origin;
	if (recv && tide_plain_fits(receiver, recv, frame)) {
		tide_match_unpost(&srx->matchers[tagged], posted);
		tide_plain_take(conn, receiver, recv, frame, payload, tagged);
	} else {
		take_message(conn, origin, receiver, recv, frame, payload);
	}
}

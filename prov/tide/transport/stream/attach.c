/* Puts a carrier under a stream, for a new epoch or a resume. */
#include <assert.h>

#include "transport/path.h"
#include "transport/stream/stream.h"

#define HEAD_MAX (16 * TIDE_KIB)

void tide_carrier_drop_spare(struct tide_carrier *carrier)
{
	if (carrier->spare)
		carrier->spare->channel.ops->close(&carrier->spare->channel);
	carrier->spare = NULL;
}

void tide_carrier_attach(struct tide_carrier *carrier, const struct tide_attachment *attachment,
			 struct tide_channel **channel)
{
	assert(carrier->spare);
	if (*channel) {
		tide_carrier_drop_spare(carrier);
	} else {
		*channel = &carrier->spare->channel;
		tide_channel_start(*channel, attachment);
	}
	carrier->spare = NULL;
	assert((*channel)->ops->received); /* only a stream replays */
	tide_stream_attach(tide_stream_of(*channel), carrier, attachment->peer_received);
}

void tide_stream_attach(struct tide_stream *stream, struct tide_carrier *carrier, uint64_t position)
{
	struct tide_channel *channel = &stream->channel;

	assert(!stream->carrier && !carrier->stream);
	stream->carrier = carrier;
	carrier->stream = stream;
	channel->transport = carrier->transport;
	stream->window = carrier->ops->window;
	stream->ack_held_until = 0;
	tide_stream_allow_unacknowledged(stream, stream->window);
	channel->attr = (struct tide_channel_attr){.eager_max = TIDE_FRAME_PAYLOAD_MAX,
						   .head_max = HEAD_MAX,
						   .chunk_max = carrier->ops->chunk_max,
						   .sends_ahead = carrier->ops->sends_ahead};
	if (carrier->ops->adjust)
		carrier->ops->adjust(carrier, &channel->attr);
	if (!tide_outbox_rewind(&stream->outbox, position))
		tide_channel_fail(channel, "the peer resumed at an impossible position");
	if (channel->stopped)
		tide_channel_hang_up(channel);
	else
		tide_progress_defer(channel->progress, &stream->writing);
}

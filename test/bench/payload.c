#include "bench/payload.h"

#include <stdlib.h>

static size_t whole_steps(size_t size)
{
	return (size + PAYLOAD_STEP - 1) / PAYLOAD_STEP * PAYLOAD_STEP;
}

void payload_open(struct payload *payload, size_t slots)
{
	size_t room = whole_steps(options.size);
	size_t pattern_size = room + (size_t) PAYLOAD_SLICES * PAYLOAD_STEP;
	uint64_t word = 1;

	*payload = (struct payload){
		.size = options.size,
		.stride = options.one_buffer ? 0 : room,
		.slots = slots,
	};
	payload->extent = pattern_size + room + (slots - 1) * payload->stride;
	payload->pattern = allocate(payload->extent);
	payload->buffers = payload->pattern + pattern_size;
	for (size_t at = 0; at < pattern_size; at += sizeof(word)) {
		word ^= word << 13;
		word ^= word >> 7;
		word ^= word << 17;
		memcpy(payload->pattern + at, &word, sizeof(word));
	}
}

void payload_verify(const struct payload *payload)
{
	const uint8_t *sent = payload_slice(payload, payload->round - 1);

	for (size_t slot = 0; slot < payload->slots; slot++) {
		if (memcmp(payload_buffer(payload, slot), sent, payload->size) != 0)
			die("the last round arrived with the wrong bytes");
	}
}

void payload_close(struct payload *payload)
{
	free(payload->pattern);
}

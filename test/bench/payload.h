/*
 * What is sent, and how it is checked. Each round sends another slice of one random pattern, so a
 * stale buffer shows though no sender writes anything. The timed check samples three places of
 * each message, and the last round is compared whole once the clock has stopped.
 */
#ifndef BENCH_PAYLOAD_H
#define BENCH_PAYLOAD_H

#include <string.h>

#include "bench/team.h"

#define PAYLOAD_SLICES 61
#define PAYLOAD_STEP 64

struct payload {
	size_t size;
	size_t stride; /* from one receive buffer to the next */
	size_t slots;
	size_t extent; /* of the pattern and the receive buffers together */
	uint64_t round;
	uint8_t *pattern;
	uint8_t *buffers;
};

void payload_open(struct payload *payload, size_t slots);

/* Compares every receive buffer whole with the last round's slice. */
void payload_verify(const struct payload *payload);
void payload_close(struct payload *payload);

static inline uint8_t *payload_slice(const struct payload *payload, uint64_t round)
{
	return payload->pattern + round % PAYLOAD_SLICES * PAYLOAD_STEP;
}

static inline uint8_t *payload_buffer(const struct payload *payload, size_t slot)
{
	return payload->buffers + slot * payload->stride;
}

static inline void payload_sample_at(const struct payload *payload, const uint8_t *got,
				     uint64_t round)
{
	const uint8_t *sent = payload_slice(payload, round);
	size_t last = payload->size - 1;
	size_t inside = (size_t) ((uint32_t) (round * 0x9e3779b9U) * (uint64_t) last >> 32);

	if (payload->size &&
	    (got[0] != sent[0] || got[inside] != sent[inside] || got[last] != sent[last]))
		die("a message arrived with the wrong bytes");
}

static inline void payload_sample(const struct payload *payload, size_t slot, uint64_t round)
{
	payload_sample_at(payload, payload_buffer(payload, slot), round);
}

static inline void payload_sample_window(const struct payload *payload)
{
	for (size_t slot = 0; slot < payload->slots; slot++)
		payload_sample(payload, slot, payload->round);
}

#endif

#include "transport/shm/copier.h"

#include <string.h>

#include "transport/shm/cost.h"

static bool prefers_bypass(const struct tide_copier *copier)
{
	/* A bypass also makes the reader go to memory, which the writer's time does not show. */
	return 3 * copier->costs[false] > 4 * copier->costs[true];
}

void tide_copier_learn(struct tide_copier *copier, uint32_t size, uint64_t ticks)
{
	uint32_t *cost = &copier->costs[copier->bypasses];

	if (copier->copied >= TIDE_RING_BULK)
		*cost = tide_cost_revised(*cost, ticks * TIDE_KIB / size);
	copier->copied += size;
	if (copier->copied < TIDE_COPIER_SPELL)
		return;
	copier->copied = 0;
	copier->bypasses =
		prefers_bypass(copier) != (++copier->spells % TIDE_COPIER_SPELLS_PER_TRIAL == 0);
}

#ifdef __x86_64__

#include <x86intrin.h>

static void copy_past_caches(uint8_t *to, const uint8_t *from, size_t size)
{
	size_t done = tide_round_up((uintptr_t) to, TIDE_CACHE_LINE) - (uintptr_t) to;

	memcpy(to, from, done);
	for (; size - done >= TIDE_CACHE_LINE; done += TIDE_CACHE_LINE) {
		__m128i *out = (void *) (to + done);
		const __m128i_u *in = (const void *) (from + done);

		_mm_stream_si128(out, _mm_loadu_si128(in));
		_mm_stream_si128(out + 1, _mm_loadu_si128(in + 1));
		_mm_stream_si128(out + 2, _mm_loadu_si128(in + 2));
		_mm_stream_si128(out + 3, _mm_loadu_si128(in + 3));
	}
	memcpy(to + done, from + done, size - done);
	/* Orders those stores before the record's stamp, as nothing else would. */
	_mm_sfence();
}

void tide_copier_copy(struct tide_copier *copier, void *to, const void *from, size_t size)
{
	uint64_t start;

	if (size < TIDE_COPIER_MIN) {
		memcpy(to, from, size);
		return;
	}
	start = __rdtsc();
	if (copier->bypasses)
		copy_past_caches(to, from, size);
	else
		memcpy(to, from, size);
	tide_copier_learn(copier, (uint32_t) size, __rdtsc() - start);
}

#else

void tide_copier_copy(struct tide_copier *copier, void *to, const void *from, size_t size)
{
	(void) copier;
	memcpy(to, from, size);
}

#endif

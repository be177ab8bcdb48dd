#include "transport/shm/copier.h"

#include <string.h>

#define COPIES_PER_TRIAL 64
#define COST_MAX (1U << 24)

bool tide_copier_choose(struct tide_copier *copier)
{
	/* A bypass also makes the reader go to memory, which the writer's time does not show. */
	bool bypass = copier->costs[true] && 2 * copier->costs[false] > 5 * copier->costs[true];

	return ++copier->copies % COPIES_PER_TRIAL ? bypass : !bypass;
}

/* A page fault or an interrupt can only make a copy slower, so a cost rises by small steps. */
void tide_copier_learn(struct tide_copier *copier, bool bypassed, uint64_t cost)
{
	uint32_t known = copier->costs[bypassed];
	uint64_t most = known ? tide_min(known + known / 8 + 1, COST_MAX) : COST_MAX;

	copier->costs[bypassed] = (uint32_t) tide_min(tide_max(cost, 1), most);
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
	bool bypass;

	if (size < TIDE_COPIER_MIN) {
		memcpy(to, from, size);
		return;
	}
	bypass = tide_copier_choose(copier);
	start = __rdtsc();
	if (bypass)
		copy_past_caches(to, from, size);
	else
		memcpy(to, from, size);
	tide_copier_learn(copier, bypass, (__rdtsc() - start) * TIDE_KIB / size);
}

#else

void tide_copier_copy(struct tide_copier *copier, void *to, const void *from, size_t size)
{
	(void) copier;
	memcpy(to, from, size);
}

#endif

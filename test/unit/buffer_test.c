/* Scatter lists against flat memory: every split of a few bytes, and every range within them. */
#include <criterion/criterion.h>

#include "util/buffer.h"

#define PART_MAX 3
#define SPLITS 256 /* four parts, each of 0 to 3 bytes */
#define STRIDE (PART_MAX + 2)
#define AREA (TIDE_BUFFER_PARTS * STRIDE)
#define UNTOUCHED 0xee

TestSuite(buffer, .timeout = 60);

/* Parts with gaps between them, and the place of each of their bytes. */
struct scattered {
	struct tide_buffer buffer;
	uint8_t area[AREA];
	size_t places[AREA];
};

static void scatter(struct scattered *scattered, unsigned split)
{
	struct tide_buffer *buffer = &scattered->buffer;

	*buffer = (struct tide_buffer){0};
	memset(scattered->area, UNTOUCHED, AREA);
	for (size_t part = 0; part < TIDE_BUFFER_PARTS; part++, split /= PART_MAX + 1) {
		size_t size = split % (PART_MAX + 1), start = part * STRIDE + 1;

		for (size_t i = 0; i < size; i++)
			scattered->places[buffer->size + i] = start + i;
		tide_buffer_add(buffer, size ? scattered->area + start : NULL, size);
	}
}

static bool slice_is_right(const struct scattered *scattered, size_t offset, size_t size)
{
	size_t wanted = tide_min(size, scattered->buffer.size - offset), seen = 0;
	struct tide_buffer slice;

	tide_buffer_slice(&scattered->buffer, offset, size, &slice);
	for (const struct iovec *part = slice.parts; part < slice.parts + slice.count; part++) {
		if (!part->iov_len || seen + part->iov_len > wanted)
			return false;
		for (size_t i = 0; i < part->iov_len; i++) {
			if ((uint8_t *) part->iov_base + i !=
			    scattered->area + scattered->places[offset + seen++])
				return false;
		}
	}
	return seen == wanted && slice.size == wanted;
}

static bool copies_are_right(struct scattered *scattered, size_t offset, size_t size)
{
	uint8_t flat[AREA], area[AREA], back[AREA];

	memset(scattered->area, UNTOUCHED, AREA);
	memset(area, UNTOUCHED, AREA);
	memset(flat, 0, AREA);
	memset(back, 0, AREA);
	for (size_t i = 0; i < size; i++)
		area[scattered->places[offset + i]] = flat[i] = (uint8_t) (i + 1);
	tide_buffer_write(&scattered->buffer, offset, flat, size);
	tide_buffer_read(&scattered->buffer, offset, back, size);
	return !memcmp(scattered->area, area, AREA) && !memcmp(back, flat, AREA);
}

Test(buffer, a_slice_names_its_range_and_stops_at_the_end)
{
	for (unsigned split = 0; split < SPLITS; split++) {
		struct scattered scattered;
		bool right = true;

		scatter(&scattered, split);
		for (size_t offset = 0; offset <= scattered.buffer.size; offset++) {
			for (size_t size = 0; size <= AREA; size++)
				right &= slice_is_right(&scattered, offset, size);
			right &= slice_is_right(&scattered, offset, SIZE_MAX);
		}
		cr_assert(right, "split %u", split);
	}
}

Test(buffer, a_write_and_a_read_touch_only_their_range)
{
	for (unsigned split = 0; split < SPLITS; split++) {
		struct scattered scattered;
		bool right = true;

		scatter(&scattered, split);
		for (size_t offset = 0; offset <= scattered.buffer.size; offset++) {
			for (size_t size = 0; offset + size <= scattered.buffer.size; size++)
				right &= copies_are_right(&scattered, offset, size);
		}
		cr_assert(right, "split %u", split);
	}
}

Test(buffer, a_short_copy_equals_memcpy)
{
	uint8_t from[48];

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = (uint8_t) (i + 1);
	for (size_t size = 0; size <= 40; size++) {
		uint8_t got[sizeof(from)] = {0}, wanted[sizeof(from)] = {0};

		tide_copy(got + 3, from + 1, size);
		memcpy(wanted + 3, from + 1, size);
		cr_expect_arr_eq(got, wanted, sizeof(got), "%zu bytes", size);
	}
}

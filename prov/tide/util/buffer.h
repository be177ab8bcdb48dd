/* A short scatter list, and copies into and out of it. */
#ifndef TIDE_UTIL_BUFFER_H
#define TIDE_UTIL_BUFFER_H

#include <string.h>
#include <sys/uio.h>

#include "util/base.h"

#define TIDE_BUFFER_PARTS 4

struct tide_buffer {
	size_t size;
	size_t count;
	struct iovec parts[TIDE_BUFFER_PARTS];
};

static inline void tide_buffer_set(struct tide_buffer *buffer, const void *base, size_t size)
{
	buffer->size = size;
	buffer->count = 1;
	buffer->parts[0].iov_base = (void *) base;
	buffer->parts[0].iov_len = size;
}

/* Field by field: a wider load would have to wait for the stores that have just made it. */
static inline void tide_buffer_assign(struct tide_buffer *buffer, const struct tide_buffer *from)
{
	if (tide_likely(from->count == 1))
		tide_buffer_set(buffer, from->parts[0].iov_base, from->size);
	else
		*buffer = *from;
}

static inline void tide_buffer_add(struct tide_buffer *buffer, const void *base, size_t size)
{
	buffer->parts[buffer->count++] = (struct iovec){(void *) base, size};
	buffer->size += size;
}

/* The second range may cover all memory. */
static inline bool tide_ranges_overlap(const void *a, size_t a_size, const void *b, size_t b_size)
{
	uintptr_t first = (uintptr_t) a, second = (uintptr_t) b;

	return first >= second ? first - second < b_size : second - first < a_size;
}

static inline bool tide_range_holds(uint64_t start, uint64_t size, uint64_t part,
				    uint64_t part_size)
{
	return part >= start && part - start <= size && part_size <= size - (part - start);
}

/* Describes up to `size` bytes from `offset` on, with no empty part. */
void tide_buffer_slice(const struct tide_buffer *buffer, size_t offset, size_t size,
		       struct tide_buffer *slice);

/* The range must lie within the buffer. */
void tide_buffer_read(const struct tide_buffer *buffer, size_t offset, void *to, size_t size);
void tide_buffer_write(const struct tide_buffer *buffer, size_t offset, const void *from,
		       size_t size);

/* Copies memory that may have been unmapped. From the first missing page on it gives zeros, and
 * then returns false. */
bool tide_copy_if_mapped(void *to, const void *from, size_t size);

/* memcpy without a call, for a few cache lines. The pointers may be NULL when `size` is 0. */
TIDE_INLINE void tide_copy_short(void *to, const void *from, size_t size)
{
	uint8_t *out = to;
	const uint8_t *in = from;

	if (tide_likely(size - 8 <= 8)) {
		memcpy(out, in, 8);
		memcpy(out + size - 8, in + size - 8, 8);
	} else if (size > 16) {
		for (size_t done = 0; done < size - 16; done += 16) {
			memcpy(out + done, in + done, 16);
			__asm__("" : "+r"(done)); /* or the compiler makes a call of the loop */
		}
		memcpy(out + size - 16, in + size - 16, 16);
	} else if (size >= 4) {
		memcpy(out, in, 4);
		memcpy(out + size - 4, in + size - 4, 4);
	} else if (size) {
		out[0] = in[0];
		out[size / 2] = in[size / 2];
		out[size - 1] = in[size - 1];
	}
}

TIDE_INLINE void tide_copy(void *to, const void *from, size_t size)
{
	if (size <= 16)
		tide_copy_short(to, from, size);
	else
		memcpy(to, from, size);
}

#endif

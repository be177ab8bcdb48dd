#include "util/buffer.h"

#include <errno.h>
#include <unistd.h>

void tide_buffer_slice(const struct tide_buffer *buffer, size_t offset, size_t size,
		       struct tide_buffer *slice)
{
	slice->size = 0;
	slice->count = 0;
	for (size_t i = 0; i < buffer->count && slice->size < size; i++) {
		const struct iovec *part = &buffer->parts[i];

		if (offset >= part->iov_len) {
			offset -= part->iov_len;
			continue;
		}
		tide_buffer_add(slice, (uint8_t *) part->iov_base + offset,
				tide_min(part->iov_len - offset, size - slice->size));
		offset = 0;
	}
}

void tide_buffer_read(const struct tide_buffer *buffer, size_t offset, void *to, size_t size)
{
	struct tide_buffer slice;
	uint8_t *out = to;

	if (tide_likely(buffer->count == 1 && size)) {
		tide_copy(to, (const uint8_t *) buffer->parts[0].iov_base + offset, size);
		return;
	}
	tide_buffer_slice(buffer, offset, size, &slice);
	for (size_t i = 0; i < slice.count; i++) {
		memcpy(out, slice.parts[i].iov_base, slice.parts[i].iov_len);
		out += slice.parts[i].iov_len;
	}
}

void tide_buffer_write(const struct tide_buffer *buffer, size_t offset, const void *from,
		       size_t size)
{
	struct tide_buffer slice;
	const uint8_t *in = from;

	if (tide_likely(buffer->count == 1 && size)) {
		tide_copy((uint8_t *) buffer->parts[0].iov_base + offset, from, size);
		return;
	}
	tide_buffer_slice(buffer, offset, size, &slice);
	for (size_t i = 0; i < slice.count; i++) {
		memcpy(slice.parts[i].iov_base, in, slice.parts[i].iov_len);
		in += slice.parts[i].iov_len;
	}
}

bool tide_copy_if_mapped(void *to, const void *from, size_t size)
{
	ssize_t copied;

	memset(to, 0, size);
	copied = process_vm_readv(getpid(), &(struct iovec){to, size}, 1,
				  &(struct iovec){(void *) from, size}, 1, 0);
	/* A sandbox may deny the call. */
	if (copied >= 0 || errno == EFAULT)
		return copied == (ssize_t) size;
	memcpy(to, from, size);
	return true;
}

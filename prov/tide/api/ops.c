#include "api/ops.h"

#include <string.h>

#include "compat/ofi.h"

/*
 * One function serves slots of any signature, since those of future slots cannot be known. On Linux
 * a caller removes its own arguments, and an int comes back in the same register as an ssize_t.
 */
static ssize_t refuse(void)
{
	return -FI_ENOSYS;
}

void tide_ops_fill(void *ops, size_t size)
{
	ssize_t (*slot)(void);

	/* A table is its size, followed by function pointers. */
	for (size_t offset = sizeof(size_t); offset < size; offset += sizeof(slot)) {
		memcpy(&slot, (char *) ops + offset, sizeof(slot));
		if (!slot)
			slot = refuse;
		memcpy((char *) ops + offset, &slot, sizeof(slot));
	}
}

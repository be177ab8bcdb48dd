/* libfabric's atomic operations on memory. The numbers are enum fi_op and enum fi_datatype. */
#ifndef TIDE_PROTO_RMA_ARITHMETIC_H
#define TIDE_PROTO_RMA_ARITHMETIC_H

#include "compat/ofi.h"
#include "util/base.h"

enum tide_atomic_class {
	TIDE_ATOMIC_WRITE,
	TIDE_ATOMIC_FETCH,
	TIDE_ATOMIC_COMPARE
};

/* One element's size, or 0 if that class does not have the operation on the datatype. */
size_t tide_arithmetic_size(enum tide_atomic_class kind, uint32_t op, uint32_t datatype);

/*
 * Applies a valid operation to `count` elements, and saves their old values unless `result` is
 * NULL. Nothing need be aligned. Each element's update is atomic among all the threads of this
 * process. It is atomic among processes too if the element is aligned and of up to 8 bytes, or, on
 * a processor with a 16-byte compare-and-swap, lies within one aligned block of that size.
 */
void tide_arithmetic_apply(uint32_t op, uint32_t datatype, void *target, const void *operand,
			   const void *compare, void *result, size_t count);

/* How many operands go with each element. */
static inline uint32_t tide_arithmetic_operands(enum tide_atomic_class kind, uint32_t op)
{
	if (kind == TIDE_ATOMIC_COMPARE)
		return 2;
	return op == FI_ATOMIC_READ ? 0 : 1;
}

#endif

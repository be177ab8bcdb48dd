/*
 * Operation tables. libfabric's inline wrappers call most slots unchecked, and its tables grow from
 * one release to the next. So every slot that tide leaves out gives -FI_ENOSYS, and so do the spare
 * slots that follow the end of each table.
 */
#ifndef TIDE_API_OPS_H
#define TIDE_API_OPS_H

#include <stddef.h>

#define TIDE_SPARE_SLOTS 16

/*
 * Defines `name`, which points to a table of `struct type` from the time that tide is loaded. It
 * may follow `static`, and an initializer must follow it that names the slots which tide serves.
 */
#define TIDE_OPS(type, name)                                                                       \
	struct type *name; /* NOLINT(bugprone-macro-parentheses) */                                \
	static const struct type name##_served;                                                    \
	__attribute__((constructor)) static void name##_init(void)                                 \
	{                                                                                          \
		static struct {                                                                    \
			struct type ops;                                                           \
			void (*spare[TIDE_SPARE_SLOTS])(void);                                     \
		} padded;                                                                          \
                                                                                                   \
		padded.ops = name##_served;                                                        \
		padded.ops.size = sizeof(padded.ops);                                              \
		tide_ops_fill(&padded, sizeof(padded));                                            \
		(name) = &padded.ops;                                                              \
	}                                                                                          \
	static const struct type name##_served

/* Makes each empty slot in the `size` bytes of a table give -FI_ENOSYS. */
void tide_ops_fill(void *ops, size_t size);

#endif

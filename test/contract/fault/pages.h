/* Buffers with a page that their own process may not touch. The test's process still can. */
#ifndef FAULT_PAGES_H
#define FAULT_PAGES_H

#include "contract/link/fixture.h"

/* Gives the page with that byte the access, in the peer's process alone. */
void page_protect(struct node *node, uint8_t *byte, int access);

/* Shared memory that starts a page, and shares none with other memory. */
uint8_t *pages_alloc(size_t size);

/* Like op_new, but with such a buffer. op_return_pages must follow before the node is closed. */
struct op *op_with_pages(struct node *node, enum op_kind kind, struct xfer xfer, uint8_t *pages);
void op_return_pages(struct op *op);

#endif

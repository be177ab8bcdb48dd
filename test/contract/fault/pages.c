#include "contract/fault/pages.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct protection {
	uint8_t *byte;
	int access;
};

static uint8_t *page_of(uint8_t *byte)
{
	return byte - (uintptr_t) byte % (uintptr_t) getpagesize();
}

static void protect_step(struct node *node, void *argument)
{
	const struct protection *protection = argument;

	(void) node;
	CHECK_OK(mprotect(page_of(protection->byte), (size_t) getpagesize(), protection->access));
}

void page_protect(struct node *node, uint8_t *byte, int access)
{
	struct protection protection = {.access = access};

	protection.byte = byte;
	CHECK(node->process, "the test's own process must be able to check the buffer");
	node_call(node, protect_step, &protection, sizeof(protection));
}

uint8_t *pages_alloc(size_t size)
{
	size_t page = (size_t) getpagesize();

	return page_of((uint8_t *) shared_alloc(size + 2 * page) + page);
}

struct op *op_with_pages(struct node *node, enum op_kind kind, struct xfer xfer, uint8_t *pages)
{
	struct op *op = op_new(node, kind, xfer);

	op_drop_buffer(op);
	op->buffer = pages;
	if (kind == OP_SEND || kind == OP_WRITE)
		payload_fill(pages, xfer.size, xfer.seed);
	else
		memset(pages, BLANK, xfer.size);
	return op;
}

void op_return_pages(struct op *op)
{
	op->buffer = NULL;
}

/* What the tests of messages, RMA and removal share. */
#ifndef FIXTURE_H
#define FIXTURE_H

#include "contract/link/traffic.h"

#define ANY FI_ADDR_UNSPEC
#define PIECES 4

/* Two linked nodes: both in this process, for calling libfabric on either, or one in another. */
struct pair pair_here(struct config config);
struct pair pair_apart(struct config config);

/* The operation must have been cancelled already: the next read of its CQ shows it. */
void expect_cancelled_at(struct site site, struct op *op);
#define expect_cancelled(op) expect_cancelled_at(HERE, op)

/* Waits for the node to hold that many unexpected messages from index 0. */
#define expect_unexpected(node, count)                                                             \
	AWAIT(peer_value(node, 0, FI_TIDE_PEER_RX_UNEXPECTED) == (count))

/* No unexpected message, from any sender, has that tag. */
void expect_no_message_at(struct site site, struct node *node, uint64_t tag);
#define expect_no_message(node, tag) expect_no_message_at(HERE, node, tag)

/* Holds both nodes, and moves a part of a long transfer between them, leaving more in the path. */
void move_a_part(struct node *from, struct node *to);

/* Leaves the receive part-filled by a send of BULK bytes, and both nodes held. Returns the send. */
struct op *half_fill(struct node *sender, struct op *receive);

/* Lets both nodes of a pair make progress again, or neither. */
void pair_hold(struct pair pair, bool held);

/* How many of an FI_MULTI_RECV buffer's completions are messages that ended with that error. */
size_t slices_with(const struct op *buffer, int err);

/* A copy of an operation's buffer in uneven pieces, one of them empty, each allocated alone. */
struct vector {
	struct iovec iov[PIECES];
};
struct vector vector_scatter(const struct op *op);

void vector_gather(const struct vector *vector, struct op *op);
void vector_free(struct vector *vector);

#endif

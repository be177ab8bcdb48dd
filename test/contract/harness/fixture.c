#include "contract/harness/fixture.h"

#include <stdlib.h>
#include <string.h>

static struct pair linked(struct node *self, struct node *peer)
{
	CHECK_EQ(link_up(self, peer), 0);
	return (struct pair){self, peer};
}

struct pair pair_here(struct config config)
{
	struct node *self = node_open(config);

	return linked(self, node_open(config));
}

struct pair pair_apart(struct config config)
{
	struct node *self = node_open(config);

	return linked(self, node_spawn(config));
}

void pair_hold(struct pair pair, bool held)
{
	node_hold(pair.self, held);
	node_hold(pair.peer, held);
}

void expect_cancelled_at(struct site site, struct op *op)
{
	node_drive(op->node);
	if (!op->done)
		fail_at(site, "the completion was not there for the next read");
	expect_error_at(site, op, FI_ECANCELED);
}

void expect_no_message_at(struct site site, struct node *node, uint64_t tag)
{
	expect_error_at(site, post_recv(node, XFER(.addr = ANY, .tag = tag, .flags = FI_PEEK)),
			FI_ENOMSG);
}

void move_a_part(struct node *from, struct node *to)
{
	pair_hold((struct pair){from, to}, true);
	for (unsigned turn = 0; turn < 2; turn++) {
		node_drive(to);
		node_drive(from);
	}
}

struct op *half_fill(struct node *sender, struct op *receive)
{
	struct node *receiver = receive->node;
	uint64_t matched = peer_value(receiver, 0, FI_TIDE_PEER_RX_MATCHED);
	struct op *send;

	node_hold(sender, true);
	send = post_send(sender, XFER(.size = BULK, .seed = 1, .tag = receive->xfer.tag,
				      .untagged = receive->xfer.untagged));
	AWAIT(peer_value(receiver, 0, FI_TIDE_PEER_RX_MATCHED) > matched);
	move_a_part(sender, receiver);
	CHECK_TRUE(!receive->done);
	return send;
}

size_t slices_with(const struct op *buffer, int err)
{
	size_t count = 0;

	for (size_t i = 0; i < buffer->slice_count; i++)
		count += buffer->slices[i].entry.err == err &&
			 (buffer->slices[i].entry.flags & FI_RECV);
	return count;
}

struct vector vector_scatter(const struct op *op)
{
	size_t size = op->xfer.size, offset = 0;
	size_t first = op->kind == OP_RECV ? size / 3 : size / 7;
	size_t ends[PIECES] = {first, first, size - size / 5, size};
	struct vector vector;

	for (size_t i = 0; i < PIECES; offset = ends[i++]) {
		size_t length = ends[i] - offset;

		vector.iov[i] = (struct iovec){malloc(length ? length : 1), length};
		CHECK_TRUE(vector.iov[i].iov_base);
		memcpy(vector.iov[i].iov_base, op->buffer + offset, length);
	}
	return vector;
}

void vector_gather(const struct vector *vector, struct op *op)
{
	uint8_t *to = op->buffer;

	for (size_t i = 0; i < PIECES; i++)
		to = mempcpy(to, vector->iov[i].iov_base, vector->iov[i].iov_len);
}

void vector_free(struct vector *vector)
{
	for (size_t i = 0; i < PIECES; i++)
		free(vector->iov[i].iov_base);
	*vector = (struct vector){0};
}

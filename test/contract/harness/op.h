/*
 * Operations with buffers and checked payloads, and memory regions. An operation is its own
 * context, and one that completes twice fails the test.
 */
#ifndef HARNESS_OP_H
#define HARNESS_OP_H

#include "contract/harness/node.h"

#define SMALL ((size_t) 64)
#define LARGE MIB				 /* not eager on any path */
#define BULK (scaled_count(32) * MIB + 16 * MIB) /* more than any path buffers */
#define BLANK 0xa5				 /* what fresh receive buffers and regions hold */
#define SLICES_MAX 64

/* How long an absence is watched for. */
#define QUIET_MS 20

struct xfer {
	fi_addr_t addr; /* 0 is the first peer inserted; FI_ADDR_UNSPEC makes a wildcard */
	size_t size;
	uint64_t seed; /* of the payload that is sent or written */
	uint64_t tag, ignore;
	uint64_t flags, data;
	uint64_t key, offset; /* RMA and atomics */
	bool untagged;
	bool silent; /* without FI_COMPLETION, which is otherwise added to the flags */
};
#define XFER(...) ((struct xfer){__VA_ARGS__})

enum op_kind {
	OP_SEND,
	OP_RECV,
	OP_WRITE,
	OP_READ,
	OP_FETCH_ADD /* of 64-bit words, each adding xfer.data; the buffer gets the old values */
};

struct op {
	struct fi_context2 context;
	struct node *node;
	enum op_kind kind;
	struct xfer xfer;
	uint8_t *buffer; /* in the node's process */

	atomic_bool done; /* for FI_MULTI_RECV: released */
	struct completion result;
	struct completion *slices; /* every completion of an FI_MULTI_RECV buffer */
	atomic_size_t slice_count;

	struct op *next, **link;
};

/* An operation that is not yet posted, for calling libfabric directly. */
struct op *op_new(struct node *node, enum op_kind kind, struct xfer xfer);

/* Posts it once with the call that takes flags, and returns what that returned. */
ssize_t op_try(struct op *op);

/* Posts it, waiting while the queue is full. A finished peek may be posted again as a claim. */
struct op *op_post(struct op *op);
ssize_t op_cancel(struct op *op);

/* Frees the buffer early, so that a sanitizer sees any later use, after overwriting it. */
void op_drop_buffer(struct op *op);

/* Closing a node frees its operations; this is for long loops. */
void op_free(struct op *op);

/* Questions about part of the buffer, asked in its process. */
bool op_holds(struct op *op, size_t offset, size_t size, uint64_t seed);
bool op_blank(struct op *op, size_t offset, size_t size);
void op_erase(struct op *op);

struct op *post_send(struct node *node, struct xfer xfer);
struct op *post_recv(struct node *node, struct xfer xfer);
struct op *post_write(struct node *node, struct xfer xfer);
struct op *post_read(struct node *node, struct xfer xfer);
struct op *post_fetch_add(struct node *node, struct xfer xfer);

/* Each waits for the operation's end and returns its completion. */
const struct completion *op_wait_at(struct site site, struct op *op);
const struct completion *expect_error_at(struct site site, struct op *op, int err);
const struct completion *expect_payload_at(struct site site, struct op *op, size_t size,
					   uint64_t seed);
#define op_wait(op) op_wait_at(HERE, op)
#define expect_done(op) expect_error_at(HERE, op, 0)
#define expect_error(op, err) expect_error_at(HERE, op, err)
#define expect_payload(op, size, seed) expect_payload_at(HERE, op, size, seed)

/* The same for an error that has a cause, which is in prov_errno. */
void expect_failure_at(struct site site, struct op *op, int err, int cause);
#define expect_failure(op, err, cause) expect_failure_at(HERE, op, err, cause)

/* Drives progress for QUIET_MS, in which the operation must not end. */
void expect_pending_at(struct site site, struct op *op);
#define expect_pending(op) expect_pending_at(HERE, op)

/* Sends, and returns once the whole message is with the peer, matched or not. */
void deliver_at(struct site site, struct node *node, struct xfer xfer);
#define deliver(node, xfer) deliver_at(HERE, node, xfer)

/* One checked message, under a tag of its own. `addr` is the receiver's index at the sender. */
void exchange_at(struct site site, struct node *sender, fi_addr_t addr, struct node *receiver,
		 size_t size);
#define exchange(sender, addr, receiver, size) exchange_at(HERE, sender, addr, receiver, size)

/* The next completion without a context: a failed inject, or CQ data from RMA. */
const struct completion *expect_stray_at(struct site site, struct node *node, int err);
#define expect_stray(node, err) expect_stray_at(HERE, node, err)

/* Its bytes are shared, so the test can read and write a peer's region directly. */
struct region {
	struct node *node;
	uint8_t *bytes;
	size_t size;
	uint64_t access, key;
	struct fid_mr *mr;
	struct region *next;
};
#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

struct region *region_open(struct node *node, size_t size, uint64_t access, uint64_t key);
void region_close(struct region *region);

/* For the rest of the harness. */
void op_record(struct op *op, const struct completion *completion);
void ops_release(struct node *node);
void regions_release(struct node *node);

#endif

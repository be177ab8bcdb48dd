/* Checked traffic to put beside a fault. */
#ifndef LINK_TRAFFIC_H
#define LINK_TRAFFIC_H

#include "contract/link/fixture.h"

#define STREAM_DEPTH 16

/*
 * Numbered messages of all sizes under one tag, so that a loss, a repeat or a swap shows in the
 * next payload.
 */
struct stream {
	struct node *sender, *receiver;
	fi_addr_t addr; /* the receiver's index at the sender */
	fi_addr_t from; /* the sender's at the receiver */
	uint64_t random, posted, checked;
	struct op *sends[STREAM_DEPTH], *receives[STREAM_DEPTH];
};

/* Checks what has arrived, and refills the stream. It never waits. */
void stream_step(struct stream *stream);

/* Passes that many more messages, and leaves the stream full. */
void stream_run(struct stream *stream, uint64_t count);
void stream_finish(struct stream *stream);

/* Injects to index 0. Each message's tag is its number, which is its payload's seed too. */
struct flood {
	size_t size;
	uint64_t sent, limit;
};

/* A step for node_call, on a flood: injects until the limit, or until the queue is full. */
void flood_step(struct node *node, void *argument);

/* Each drives progress meanwhile. The second stops when the queue has stayed full for a while. */
void flood_all(struct node *sender, struct flood *flood);
void flood_until_blocked(struct node *sender, struct flood *flood);

/* The flood's next message, whatever its tag, must be that one. */
void flood_expect(struct node *receiver, fi_addr_t from, size_t size, uint64_t number);

#endif

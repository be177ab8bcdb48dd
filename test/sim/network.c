#include "sim/network.h"

#include <assert.h>
#include <string.h>

void queue_push(struct queue *queue, struct packet packet)
{
	assert(queue->count < QUEUE_MAX);
	queue->packets[queue->count++] = packet;
}

struct packet queue_pop(struct queue *queue)
{
	struct packet first = queue->packets[0];

	assert(queue->count);
	memmove(queue->packets, queue->packets + 1, --queue->count * sizeof(first));
	return first;
}

static bool held_by_link(const struct call *call, unsigned side)
{
	return call->sockets[side] != SOCKET_CLOSED && call->sockets[side] != SOCKET_LISTENING;
}

/* A free slot, or else that of an abandoned open, which is then lost. */
static struct call *spare_call(struct world *world)
{
	struct call *abandoned = NULL;

	for (struct call *call = world->calls; call < world->calls + CALLS_MAX; call++) {
		if (!call->sockets[0] && !call->sockets[1])
			return call;
		if (!held_by_link(call, 0) && !held_by_link(call, 1))
			abandoned = call;
	}
	assert(abandoned);
	return abandoned;
}

void call_dial(struct world *world, unsigned side)
{
	struct call *call = spare_call(world);

	*call = (struct call){
		.dialler = (uint8_t) side,
		.caller = (uint16_t) world->endpoints[side].config.incarnation,
	};
	call->sockets[side] = SOCKET_RINGING;
}

void call_write(struct call *call, unsigned side, struct packet packet)
{
	if (!call->cut && call->sockets[other(side)])
		queue_push(&call->inboxes[other(side)], packet);
}

void call_close(struct call *call, unsigned side)
{
	call->sockets[side] = SOCKET_CLOSED;
	call->inboxes[side].count = 0;
}

struct call *call_of(struct world *world, unsigned side)
{
	for (struct call *call = world->calls; call < world->calls + CALLS_MAX; call++) {
		if (held_by_link(call, side))
			return call;
	}
	return NULL;
}

bool call_readable(const struct call *call, unsigned side)
{
	if (!call->sockets[side])
		return false;
	return call->inboxes[side].count || (!call->cut && !call->sockets[other(side)]);
}

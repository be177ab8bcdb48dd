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

static bool held_by_link(const struct sockpair *sockpair, unsigned side)
{
	return sockpair->sockets[side] != SOCKET_CLOSED &&
	       sockpair->sockets[side] != SOCKET_LISTENING;
}

/* A free slot, or else that of an abandoned open, which is then lost. */
static struct sockpair *spare_sockpair(struct world *world)
{
	struct sockpair *abandoned = NULL;

	for (struct sockpair *sockpair = world->sockpairs;
	     sockpair < world->sockpairs + SOCKPAIRS_MAX; sockpair++) {
		if (!sockpair->sockets[0] && !sockpair->sockets[1])
			return sockpair;
		if (!held_by_link(sockpair, 0) && !held_by_link(sockpair, 1))
			abandoned = sockpair;
	}
	assert(abandoned);
	return abandoned;
}

void sockpair_dial(struct world *world, unsigned side)
{
	struct sockpair *sockpair = spare_sockpair(world);

	*sockpair = (struct sockpair){
		.dialler = (uint8_t) side,
		.dialler_incarnation = (uint16_t) world->endpoints[side].config.incarnation,
	};
	sockpair->sockets[side] = SOCKET_DIALLING;
}

void sockpair_write(struct sockpair *sockpair, unsigned side, struct packet packet)
{
	if (!sockpair->cut && sockpair->sockets[other(side)])
		queue_push(&sockpair->inboxes[other(side)], packet);
}

void sockpair_close(struct sockpair *sockpair, unsigned side)
{
	sockpair->sockets[side] = SOCKET_CLOSED;
	sockpair->inboxes[side].count = 0;
}

struct sockpair *sockpair_of(struct world *world, unsigned side)
{
	for (struct sockpair *sockpair = world->sockpairs;
	     sockpair < world->sockpairs + SOCKPAIRS_MAX; sockpair++) {
		if (held_by_link(sockpair, side))
			return sockpair;
	}
	return NULL;
}

bool sockpair_readable(const struct sockpair *sockpair, unsigned side)
{
	if (!sockpair->sockets[side])
		return false;
	return sockpair->inboxes[side].count || (!sockpair->cut && !sockpair->sockets[other(side)]);
}

/* Calls: pairs of ordered queues that can be cut, and that either side can hang up. */
#ifndef SIM_NETWORK_H
#define SIM_NETWORK_H

#include "sim/world.h"

void queue_push(struct queue *queue, struct packet packet);
struct packet queue_pop(struct queue *queue);

void call_dial(struct world *world, unsigned side);
void call_write(struct call *call, unsigned side, struct packet packet);
void call_close(struct call *call, unsigned side);

/* The call that the side's link has dialled, accepted or attached; NULL if there is none. */
struct call *call_of(struct world *world, unsigned side);

/* Whether the greetings, a packet or the other side's hang-up wait for this side. */
bool call_readable(const struct call *call, unsigned side);

#endif

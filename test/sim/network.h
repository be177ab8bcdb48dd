/* Socket pairs: two ordered queues that can be cut, and that either side can hang up. */
#ifndef SIM_NETWORK_H
#define SIM_NETWORK_H

#include "sim/world.h"

void queue_push(struct queue *queue, struct packet packet);
struct packet queue_pop(struct queue *queue);

void sockpair_dial(struct world *world, unsigned side);
void sockpair_write(struct sockpair *sockpair, unsigned side, struct packet packet);
void sockpair_close(struct sockpair *sockpair, unsigned side);

/* The socket pair that the side's link has dialled, accepted or attached; NULL if there is none. */
struct sockpair *sockpair_of(struct world *world, unsigned side);

/* Whether the hellos, a packet or the other side's hang-up wait for this side. */
bool sockpair_readable(const struct sockpair *sockpair, unsigned side);

#endif

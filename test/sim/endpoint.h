/* What can happen to one endpoint. It drives the link as the provider does, and checks it. */
#ifndef SIM_ENDPOINT_H
#define SIM_ENDPOINT_H

#include "sim/world.h"

#define FIRST_INCARNATION 1000U

void endpoint_init(struct world *world, unsigned side, uint64_t incarnation);

/* The application */
void endpoint_send(struct world *world, unsigned side);
void endpoint_match(struct world *world, unsigned side);
void endpoint_remove(struct world *world, unsigned side);
void endpoint_insert(struct world *world, unsigned side);
void endpoint_close(struct world *world, unsigned side);
void endpoint_reset(struct world *world, unsigned side);

/* The network */
void endpoint_read(struct world *world, unsigned side, struct sockpair *sockpair);
void endpoint_lose(struct world *world, unsigned side, struct sockpair *sockpair);
void endpoint_find_port_closed(struct world *world, unsigned side);

/* Moves the side's clock on to `time`, with every tick that falls due on the way. */
void endpoint_wait(struct world *world, unsigned side, uint64_t time);

bool endpoint_may_evict(const struct world *world, unsigned side);
void endpoint_evict(struct world *world, unsigned side);
void endpoint_watch(struct world *world, unsigned side);
void endpoint_stall(struct world *world, unsigned side, bool stalled);

/* The new incarnation is above or below the peer's, which settles crossed opens. */
void endpoint_restart(struct world *world, unsigned side, bool above);

#endif

/* What must follow once the faults stop. The clocks then run together and packets take no time. */
#ifndef SIM_SETTLE_H
#define SIM_SETTLE_H

#include "sim/world.h"

/* Runs until both links are idle, or both are up with nothing left to do. */
void settle(struct world *world);

/* Shows on copies that the link comes up with its full windows. Returns a violation, or NULL. */
const char *check_recovery(const struct world *world);

/* Shows on a copy that pings keep a recovered link up. Returns a violation, or NULL. */
const char *check_idling(const struct world *from);

#endif

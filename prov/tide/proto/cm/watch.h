/* Gives each receive that watches its peer a connection to it: see conn/watch.h. */
#ifndef TIDE_PROTO_CM_WATCH_H
#define TIDE_PROTO_CM_WATCH_H

#include "proto/core/ep.h"

/*
 * The endpoint has been enabled or closed. The directed receives of an SRX watch, the posted ones
 * too, for as long as any endpoint that feeds it asks for that.
 */
void tide_cm_update_watch(struct tide_ep *ep);

#endif

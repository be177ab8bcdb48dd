/*
 * The application's connection management under FI_EP_MSG. It listens, and has at most one endpoint
 * at a time, which is a server's or a client's.
 */
#ifndef FUZZ_CM_H
#define FUZZ_CM_H

#include "fuzz/objects.h"

enum cm_move {
	CM_ACCEPT, /* the newest request, if there is no endpoint yet */
	CM_CONNECT,
	CM_REJECT,
	CM_ADOPT, /* opens the endpoint for a request, and leaves CM_ACCEPT for later */
	CM_SHUT_DOWN,
	CM_CLOSE_ENDPOINT,
	CM_CLOSE_LISTENER,
	CM_MOVES
};

/* `size` is that of the private data, which may be too long. */
void cm_move(struct objects *objects, enum cm_move move, uint64_t size);

/* Reads the EQ. An event that is out of order, or has too much private data, aborts. */
void cm_reap(struct objects *objects);

/* Closes the passive endpoint, and the requests that are left. */
void cm_stop(struct objects *objects);

#endif

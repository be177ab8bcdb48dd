/* What an input's first two bytes choose. */
#ifndef FUZZ_SCENARIO_H
#define FUZZ_SCENARIO_H

#include <stdbool.h>

struct scenario {
	bool shm;	   /* the peer is on this host, and frames go through rings */
	bool connected;	   /* FI_EP_MSG and a passive endpoint, in place of FI_EP_RDM */
	bool serialised;   /* FI_THREAD_DOMAIN, under which receives are posted by the fast path */
	bool small_pool;   /* unexpected messages soon reach their bound */
	bool unknown_peer; /* the peer is not in the AV at first */
	bool no_receives;  /* none is posted at first */
	bool unlinked;	   /* the script has to make the first link itself */
	bool client;	   /* the first connection is the application's, not the peer's */
	bool rejected;	   /* under FI_EP_MSG, a request is rejected before anything else */
	bool abrupt;	   /* everything is closed with operations under way */
};

#endif

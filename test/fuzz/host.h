/*
 * Stands in for the network, the clock, randomness and the service thread, through the linker's
 * --wrap. Calls are socket pairs, so no address in an input can lead out of this process, and an
 * input does the same each time that it is run.
 */
#ifndef FUZZ_HOST_H
#define FUZZ_HOST_H

#include "util/address.h"

/* Where every call seems to come from. */
extern const struct tide_addr peer_address;

void host_reset(void);

/* Calls the endpoint, and returns our end. */
int host_call(void);

/* Our end of the call that the endpoint placed last, once; otherwise -1. */
int host_take_call(void);

/* Moves the clock on, and does a round of the service thread's work and a pass of progress. */
void host_run(uint64_t elapsed_ms);

#endif

/*
 * Stands in for the network, the clock, randomness and the service thread, through the linker's
 * --wrap. Connections are socket pairs, so no address in an input can lead out of this process, and
 * an input does the same each time that it is run.
 */
#ifndef FUZZ_HOST_H
#define FUZZ_HOST_H

#include "fuzz/scenario.h"
#include "util/address.h"

/* Where every connection seems to come from. */
extern const struct tide_addr peer_address;

void host_reset(const struct scenario *scenario);

/* Dials the endpoint's Unix socket if `local`, or else its TCP port, and returns our end. */
int host_dial(bool local);

/* Our end of the endpoint's last dial, once; otherwise -1. */
int host_accept(bool *local);

/* Moves the clock on, and does a round of the service thread's work and a pass of progress. */
void host_run(uint64_t elapsed_ms);

#endif

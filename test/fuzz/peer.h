/*
 * The other end. It keeps the books that a real peer would, so that what it sends gets past the
 * first checks, and takes everything else from the input.
 */
#ifndef FUZZ_PEER_H
#define FUZZ_PEER_H

#include "fuzz/input.h"
#include "fuzz/scenario.h"

#define PEER_MOVES 28 /* half of them send a frame */

void peer_start(const struct scenario *scenario);
void peer_stop(void);

/* The parts of a handshake: two of the dialler's, then two of the listener's. */
void peer_request(struct input *input);
void peer_confirm(void);
void peer_accept(void);
void peer_refuse(struct input *input);

/* Move number `move`, with its details from the input. */
void peer_move(unsigned move, struct input *input);

/* Lets the endpoint run, and takes whatever it has sent. */
void peer_wait(uint64_t elapsed_ms);

#endif

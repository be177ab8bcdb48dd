/*
 * The other end. It keeps the books that a real peer would, so that what it sends gets past the
 * first checks, and takes everything else from the input.
 */
#ifndef FUZZ_PEER_H
#define FUZZ_PEER_H

#include "fuzz/input.h"

#define PEER_MOVES 24 /* more than half of them send a frame */

void peer_start(void);
void peer_stop(void);

/* Opens a new epoch, or resumes the last, by the book. */
void peer_link(bool resume);

/* Move number `move`, with its details from the input. */
void peer_move(unsigned move, struct input *input);

/* Lets the endpoint run, and takes whatever it has sent. */
void peer_wait(uint64_t elapsed_ms);

#endif

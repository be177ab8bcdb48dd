/* The frames of one epoch: their order, their replay and the credits that they carry. */
#ifndef SIM_STREAM_H
#define SIM_STREAM_H

#include "sim/world.h"

void stream_start(struct world *world, unsigned side);
void stream_end(struct world *world, unsigned side);

/* Writes again, on a new path, all from the frame that the peer asked for. */
void stream_replay(struct world *world, unsigned side, struct call *path, uint8_t wanted);

/* Writes the queued sends that have credit, and the credit that is due. */
void stream_flush(struct world *world, unsigned side);
void stream_ping(struct world *world, unsigned side);
void stream_say_goodbye(struct world *world, unsigned side);

void stream_receive(struct world *world, unsigned side, struct packet frame);
void stream_match(struct world *world, unsigned side);

void stream_check_credits(struct world *world, unsigned side);
bool stream_has_full_window(const struct world *world, unsigned side);

#endif

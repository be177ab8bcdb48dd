/* The frames of one epoch: their order, their replay and the credits that they carry. */
#ifndef SIM_STREAM_H
#define SIM_STREAM_H

#include "sim/world.h"

void stream_start(struct world *world, unsigned side);
void stream_end(struct world *world, unsigned side);

/* Writes again, on a new path, all from the frame that the peer asked for. */
void stream_replay(struct world *world, unsigned side, struct sockpair *path, uint8_t wanted);

/* Writes the acks that are owed, the queued sends that may go, and the credit that is due. */
void stream_flush(struct world *world, unsigned side);
void stream_ping(struct world *world, unsigned side);

/* False if there is no room for the frame, or an ack has to go before it. */
bool stream_write_close(struct world *world, unsigned side, enum tide_close_frame frame);

struct tide_close_work stream_work(const struct world *world, unsigned side);
bool stream_said_bye(const struct stream *stream);

/* How many frames of that type the side has written in its epoch and the peer has not taken. */
unsigned stream_in_flight(const struct endpoint *self, enum packet_type type);

void stream_receive(struct world *world, unsigned side, struct packet frame);
void stream_match(struct world *world, unsigned side);

void stream_check_credits(struct world *world, unsigned side);
bool stream_has_full_window(const struct world *world, unsigned side);

#endif

/* The promises of an orderly end, checked from the frames alone and not from the link's state. */
#ifndef SIM_CLOSE_H
#define SIM_CLOSE_H

#include "sim/world.h"

void close_note_sent(struct world *world, unsigned side, enum tide_close_frame frame);
void close_note_received(struct world *world, unsigned side, enum tide_close_frame frame);

/* For an epoch that the event has just ended, with those actions. */
void close_check_end(struct world *world, unsigned side, const struct tide_link_event *event,
		     unsigned actions);

/* For what must hold after every move. */
void close_check(struct world *world, unsigned side);

#endif

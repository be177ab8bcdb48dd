/* The choices that a schedule is made of. */
#ifndef SIM_MOVES_H
#define SIM_MOVES_H

#include "sim/world.h"

enum move_type {
	MOVE_SEND,
	MOVE_MATCH,
	MOVE_READ,
	MOVE_NOTICE, /* that a socket pair is cut; what is unread on it is lost */
	MOVE_FIND_PORT_CLOSED,
	MOVE_REDIAL,
	MOVE_CATCH_UP, /* after a stall */
	MOVE_REMOVE,   /* from here to MOVE_CLOSE are the closes */
	MOVE_INSERT,
	MOVE_EVICT,
	MOVE_WATCH, /* posts a receive that watches the peer */
	MOVE_CLOSE,
	MOVE_CUT, /* this and the rest are faults */
	MOVE_PAUSE,
	MOVE_STALL,
	MOVE_TIME_OUT,
	MOVE_RESET,
	MOVE_RESTART_ABOVE, /* with an incarnation above the peer's, which settles crossed opens */
	MOVE_RESTART_BELOW,
	MOVE_TYPES
};

struct move {
	uint8_t type;
	uint8_t side;
	uint8_t sockpair;
};

#define MOVES_MAX (SIDES * (MOVE_TYPES + 3 * SOCKPAIRS_MAX))

static inline bool move_is_fault(struct move move)
{
	return move.type >= MOVE_CUT;
}

static inline bool move_is_close(struct move move)
{
	return move.type >= MOVE_REMOVE && move.type <= MOVE_CLOSE;
}

/* Lists all that can happen next, the closes and faults last, and returns how many. */
size_t moves_list(const struct world *world, struct move moves[MOVES_MAX]);
void move_make(struct world *world, struct move move);

/* Makes the moves, and prints each with the links' states after it. */
void moves_narrate(struct world *world, const struct move *moves, size_t count);

#endif

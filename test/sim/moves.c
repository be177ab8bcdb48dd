#include "sim/moves.h"

#include <stdio.h>

#include "sim/endpoint.h"
#include "sim/network.h"

/* Long enough for a link to come to doubt its epoch, and far from any timeout. */
#define PAUSE_MS 600

static bool names_sockpair(unsigned type)
{
	return type == MOVE_READ || type == MOVE_NOTICE || type == MOVE_FIND_PORT_CLOSED ||
	       type == MOVE_CUT;
}

static bool possible_on_sockpair(const struct world *world, struct move move)
{
	const struct sockpair *sockpair = &world->sockpairs[move.sockpair];

	switch (move.type) {
	case MOVE_READ:
		return sockpair_readable(sockpair, move.side);
	case MOVE_NOTICE:
		return sockpair->cut && sockpair->sockets[move.side];
	case MOVE_FIND_PORT_CLOSED:
		return sockpair->sockets[move.side] == SOCKET_DIALLING && !sockpair->cut &&
		       world->endpoints[other(move.side)].unborn;
	default:
		return !sockpair->cut && sockpair->dialler == move.side &&
		       (sockpair->sockets[0] || sockpair->sockets[1]);
	}
}

/* A stall only delays frames, which is worth exploring where it can delay those of a close. */
static bool may_meet_a_close(const struct world *world)
{
	return world->closes_left || tide_close_is_under_way(&world->endpoints[0].link.close) ||
	       tide_close_is_under_way(&world->endpoints[1].link.close);
}

static bool possible(const struct world *world, struct move move)
{
	const struct endpoint *self = &world->endpoints[move.side];

	switch (move.type) {
	case MOVE_SEND:
		return world->sends_left && !self->closing;
	case MOVE_MATCH:
		return self->stream.matched != self->stream.messages_in;
	case MOVE_REDIAL:
		return self->link.redial_at < self->link.deadline;
	case MOVE_CATCH_UP:
		return self->stalled;
	case MOVE_REMOVE:
	case MOVE_CLOSE:
		return world->closes_left && !self->closing &&
		       (self->in_av || move.type == MOVE_CLOSE) &&
		       (self->link.state != TIDE_LINK_IDLE || self->queued);
	case MOVE_INSERT:
		return world->closes_left && !self->closing && !self->in_av &&
		       self->link.state != TIDE_LINK_IDLE;
	case MOVE_EVICT:
		return world->evicts && world->closes_left && endpoint_may_evict(world, move.side);
	case MOVE_WATCH:
		return world->evicts && world->closes_left && self->in_av && !self->closing &&
		       !self->watching;
	case MOVE_STALL:
		return self->link.live && !self->stalled && may_meet_a_close(world);
	default:
		return self->link.state != TIDE_LINK_IDLE || move.type >= MOVE_RESTART_ABOVE;
	}
}

size_t moves_list(const struct world *world, struct move moves[MOVES_MAX])
{
	uint8_t types = world->faults_left ? MOVE_TYPES : MOVE_CUT;
	size_t count = 0;

	for (struct move move = {0}; move.type < types; move.type++) {
		for (move.side = 0; move.side < SIDES; move.side++) {
			if (!names_sockpair(move.type)) {
				if (possible(world, move))
					moves[count++] = move;
				continue;
			}
			for (move.sockpair = 0; move.sockpair < SOCKPAIRS_MAX; move.sockpair++) {
				if (possible_on_sockpair(world, move))
					moves[count++] = move;
			}
			move.sockpair = 0;
		}
	}
	return count;
}

/* The side reads nothing until its linger has ended, or its link has given up on its state. */
static void time_out(struct world *world, unsigned side)
{
	const struct tide_link *link = &world->endpoints[side].link;

	if (link->close.deadline != TIDE_NEVER) {
		endpoint_wait(world, side,
			      tide_max(link->close.deadline, world->endpoints[side].now));
		return;
	}
	if (world->endpoints[side].heard && link->live)
		endpoint_wait(world, side, tide_link_next_tick(link));
	if (link->deadline != TIDE_NEVER)
		endpoint_wait(world, side, link->deadline);
}

void move_make(struct world *world, struct move move)
{
	const struct endpoint *self = &world->endpoints[move.side];
	struct sockpair *sockpair = &world->sockpairs[move.sockpair];

	if (move_is_fault(move))
		world->faults_left--;
	if (move_is_close(move))
		world->closes_left--;
	switch (move.type) {
	case MOVE_SEND:
		world->sends_left--;
		endpoint_send(world, move.side);
		break;
	case MOVE_MATCH:
		endpoint_match(world, move.side);
		break;
	case MOVE_READ:
		endpoint_read(world, move.side, sockpair);
		break;
	case MOVE_NOTICE:
		endpoint_lose(world, move.side, sockpair);
		break;
	case MOVE_FIND_PORT_CLOSED:
		endpoint_find_port_closed(world, move.side);
		break;
	case MOVE_REDIAL:
		endpoint_wait(world, move.side, self->link.redial_at);
		break;
	case MOVE_CUT:
		sockpair->cut = true;
		break;
	case MOVE_PAUSE:
		endpoint_wait(world, move.side, self->now + PAUSE_MS);
		break;
	case MOVE_TIME_OUT:
		time_out(world, move.side);
		break;
	case MOVE_REMOVE:
		endpoint_remove(world, move.side);
		break;
	case MOVE_INSERT:
		endpoint_insert(world, move.side);
		break;
	case MOVE_EVICT:
		endpoint_evict(world, move.side);
		break;
	case MOVE_WATCH:
		endpoint_watch(world, move.side);
		break;
	case MOVE_CLOSE:
		endpoint_close(world, move.side);
		break;
	case MOVE_STALL:
	case MOVE_CATCH_UP:
		endpoint_stall(world, move.side, move.type == MOVE_STALL);
		break;
	case MOVE_RESET:
		endpoint_reset(world, move.side);
		break;
	default:
		endpoint_restart(world, move.side, move.type == MOVE_RESTART_ABOVE);
	}
}

static void print_link(const struct tide_link *link)
{
	static const char *const states[] = {
		[TIDE_LINK_IDLE] = "idle",	     [TIDE_LINK_OPENING] = "opening",
		[TIDE_LINK_ACCEPTING] = "accepting", [TIDE_LINK_LINKED] = "linked",
		[TIDE_LINK_RESUMING] = "resuming",   [TIDE_LINK_SILENT] = "silent",
	};
	static const char *const close_states[] = {
		[TIDE_CLOSE_OPEN] = "",
		[TIDE_CLOSE_ASKED] = "asked",
		[TIDE_CLOSE_WITHDRAWN] = "withdrawn",
		[TIDE_CLOSE_OWES_BYE] = "owes BYE",
		[TIDE_CLOSE_OWES_STAY] = "owes STAY",
		[TIDE_CLOSE_OWES_READY_OR_STAY] = "owes READY or STAY",
		[TIDE_CLOSE_HELD] = "held",
		[TIDE_CLOSE_SAID_AGREED_BYE] = "said agreed BYE",
		[TIDE_CLOSE_SAID_BYE] = "said BYE",
		[TIDE_CLOSE_HEARD_AGREED_BYE] = "heard agreed BYE",
		[TIDE_CLOSE_HEARD_BYE] = "heard BYE",
	};

	printf(" | %-9s epoch %3u%c %-11s", states[link->state], (unsigned) link->epoch,
	       link->epoch && !link->live ? '?' : ' ', close_states[link->close.state]);
}

void moves_narrate(struct world *world, const struct move *moves, size_t count)
{
	static const char *const verbs[MOVE_TYPES] = {
		[MOVE_SEND] = "sends",
		[MOVE_MATCH] = "matches a message",
		[MOVE_READ] = "reads socket pair",
		[MOVE_NOTICE] = "notices the cut of socket pair",
		[MOVE_FIND_PORT_CLOSED] = "finds no port for socket pair",
		[MOVE_REDIAL] = "dials again",
		[MOVE_CUT] = "is cut off on socket pair",
		[MOVE_PAUSE] = "pauses",
		[MOVE_TIME_OUT] = "times out",
		[MOVE_REMOVE] = "removes its peer",
		[MOVE_INSERT] = "inserts its peer",
		[MOVE_EVICT] = "evicts its link",
		[MOVE_WATCH] = "watches its peer",
		[MOVE_CLOSE] = "closes its endpoint",
		[MOVE_STALL] = "stalls",
		[MOVE_CATCH_UP] = "catches up",
		[MOVE_RESET] = "resets",
		[MOVE_RESTART_ABOVE] = "restarts above its peer",
		[MOVE_RESTART_BELOW] = "restarts below its peer",
	};

	for (const struct move *move = moves; move < moves + count; move++) {
		move_make(world, *move);
		printf("# %c %-23s %c", 'A' + move->side, verbs[move->type],
		       names_sockpair(move->type) ? '0' + move->sockpair : ' ');
		for (unsigned side = 0; side < SIDES; side++)
			print_link(&world->endpoints[side].link);
		putchar('\n');
	}
}

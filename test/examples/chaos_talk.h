/*
 * One side of an endless conversation, the same for the server and a worker. It runs in a few
 * lanes, each a tag with a numbered stream of messages both ways, and ends the program at the first
 * message or completion that is not as it should be.
 */
#ifndef TIDE_EXAMPLES_CHAOS_TALK_H
#define TIDE_EXAMPLES_CHAOS_TALK_H

#include "node.h"

#define LANES 4

/* A seeded source of random numbers. */
struct dice {
	unsigned short state[3];
};

struct transfer {
	struct talk *talk;
	struct message *message;
	bool is_send;
	bool pending;
	uint32_t peer_life; /* the newest that had been heard from when this was posted */
};

struct lane {
	struct transfer send;
	struct transfer receive;
	uint64_t sent;	   /* the next number to send */
	uint64_t expected; /* the next to arrive, from `life` */
	uint32_t life;
};

/*
 * A badge stands for one entry in the server's AV, and is never given out twice. A worker that
 * is restarted keeps its badge and its address, and starts its next life.
 */
struct talk {
	struct node *node;
	struct dice dice;
	fi_addr_t peer;
	uint32_t badge;
	uint32_t own_life;
	uint32_t peer_life;  /* the owner adds one when it kills the peer */
	uint32_t heard_life; /* the newest in a message */
	uint64_t heard;	     /* messages from that life */
	bool is_worker;
	bool removed;
	struct lane lanes[LANES];
};

struct tally {
	uint64_t posted, received, bytes, reset, cancelled;
};

extern struct tally tally;

struct dice dice_from(uint64_t seed);
uint32_t roll(struct dice *dice, uint32_t sides); /* from 0 to sides - 1 */

/* A talk's buffers last from talk_init to talk_free, through any number of peers. */
void talk_init(struct talk *talk, struct node *node, uint64_t seed);
void talk_free(struct talk *talk);
void talk_begin(struct talk *talk, const struct sockaddr_in *peer, uint32_t badge, uint32_t life);

/* Removes the peer from the AV. All that was pending must then have completed. */
void talk_end(struct talk *talk);

/* Posts on some of the idle lanes. */
void talk_post(struct talk *talk);

/* Reads and checks the completions of all of a node's talks, until there are none. */
void talk_collect(struct node *node);

#endif

/*
 * A relay on loopback, which stands for the network: it looks at what passes, and can change it.
 * The program's own `connect` leads each dial of a node into it, so no resume can go round it.
 */
#ifndef NET_RELAY_H
#define NET_RELAY_H

#include "contract/link/fixture.h"
#include "link/handshake.h"

/* The seed of the payload that the relay looks for. Connection data of this size has it too. */
#define SECRET 200

#define RELAY_SAMPLES 8
#define RELAY_SAMPLE_SIZE 16
#define RELAY_FLOWS_MAX 256

enum relay_fault {
	RELAY_FLIP, /* inverts the byte's lowest bit */
	RELAY_CUT   /* ends the connection before the byte */
};

/* A *flow* is one direction of one connection. */
struct relay {
	atomic_size_t sightings; /* of the secret payload, in its first LARGE bytes */
	atomic_size_t bytes;
	atomic_size_t share_count;
	uint8_t shares[RELAY_FLOWS_MAX][TIDE_KEY_SHARE_SIZE]; /* from each flow's hello */
	union name diversion;				      /* if set, every dial leads there */
	atomic_long faults_left;			      /* at most 0 once all have struck */

	/* The relay's own. */
	atomic_bool noting; /* a lock on the next share */
	_Atomic enum relay_fault fault;
	atomic_size_t fault_at;
	uint8_t samples[RELAY_SAMPLES][RELAY_SAMPLE_SIZE];
};

struct relay *relay_open(void);

/* From now on, the node's process dials every IPv4 address through the relay. Returns the node. */
struct node *relay_attach(struct relay *relay, struct node *node);

/* The fault strikes the next `count` flows that reach that position. */
void relay_plan(struct relay *relay, enum relay_fault fault, size_t position, long count);

#endif

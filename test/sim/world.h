/*
 * Two endpoints and the socket pairs between them, as one value that can be copied and hashed. Each
 * endpoint holds the provider's own link and credits; sockets, frames and time are modelled.
 */
#ifndef SIM_WORLD_H
#define SIM_WORLD_H

#include "link/credit.h"
#include "link/link.h"

#define SIDES 2
#define LINGER_MS 10000
#define SOCKPAIRS_MAX 5
#define KEPT_MAX 6		 /* frames of one side that the other has not taken */
#define QUEUE_MAX (KEPT_MAX + 2) /* an open and a confirmation may come before them */

enum packet_type {
	PACKET_OPEN,
	PACKET_ACCEPT,
	PACKET_DEFER,
	PACKET_REFUSE,
	PACKET_CONFIRM,
	PACKET_MESSAGE, /* this and the rest are frames */
	PACKET_PING,
	PACKET_ACK,
	PACKET_CLOSE /* plus an enum tide_close_frame */
};

struct packet {
	uint8_t type;
	uint8_t epoch;
	uint8_t sequence; /* a frame's own; in the handshake, that of the first frame wanted */
	uint8_t matched;  /* `released` again, in messages, for the checks alone */
	uint32_t released;
};

struct queue {
	uint8_t count;
	struct packet packets[QUEUE_MAX];
};

enum socket_state {
	SOCKET_CLOSED,
	SOCKET_DIALLING,  /* the dialler's, before the hellos */
	SOCKET_GREETED,	  /* the dialler's, after them */
	SOCKET_LISTENING, /* the listener's, which its link has not heard of */
	SOCKET_ACCEPTED,
	SOCKET_PATH
};

/* Arrays are indexed by side. A pair with both sockets closed is a free slot. */
struct sockpair {
	uint8_t dialler;
	bool cut; /* what is written from now on is lost, and so is a hang-up */
	uint8_t sockets[SIDES];
	uint16_t dialler_incarnation;
	struct queue inboxes[SIDES];
};

/* What one side has seen of its epoch, counted apart from the credits under test. */
struct stream {
	uint8_t epoch; /* 0: none is running */
	uint8_t frames_out;
	uint8_t frames_in;
	uint8_t messages_out;
	uint8_t messages_in;
	uint8_t matched;
	uint8_t matched_told;
	uint8_t matched_by_peer;
	uint8_t acks_out;
	uint8_t acks_in;
	uint8_t cancelled;    /* `messages_out` at the last removal: no ack is awaited for those */
	uint8_t last_sent;    /* enum tide_close_frame */
	uint8_t bye_received; /* likewise */
	bool holding;	      /* READY is out, and no STAY has come */
	bool evicting;	      /* of RETIRE and EVICT, the last that it sent was EVICT */
	bool being_evicted;   /* likewise for the last that it received */
	bool half_closed;
};

struct endpoint {
	struct tide_link_config config;
	struct tide_link link;
	struct tide_credits credits;
	struct stream stream;
	struct queue kept;    /* for a replay */
	uint64_t now;	      /* its own clock: nothing ties it to the peer's */
	uint64_t started;     /* a bit for each recent epoch */
	uint64_t detached_at; /* when a running epoch lost its path, or TIDE_NEVER */
	uint64_t removed_at;  /* while a removal has yet to end the link, or TIDE_NEVER */
	uint8_t queued;	      /* sends that wait for a link or for credit */
	bool in_av;
	bool watching;	  /* a receive watches the peer */
	bool peer_active; /* a message has come since the linger began */
	bool closing;
	bool stalled; /* it reads, but its channel is full and its task does not run */
	bool rejoin;  /* a reset has yet to be followed by one attempt at a new epoch */
	bool heard;
	bool unborn; /* restarted, and not seen since: its port may still be closed */
};

struct world {
	bool resumable;
	uint8_t last_epoch;
	uint8_t restarts;
	uint8_t sends_left;
	uint8_t closes_left; /* removals, insertions and closes of an endpoint */
	bool evicts;	     /* evictions and watching receives are among the closes */
	uint8_t faults_left;
	struct endpoint endpoints[SIDES];
	struct sockpair sockpairs[SOCKPAIRS_MAX];

	/* A record of the past, and no part of the state. */
	unsigned delivered;
	unsigned failures; /* epochs that ended in a reset, opens given up, and sends failed */
	const char *violation;
};

void world_init(struct world *world, bool resumable);
void world_copy(struct world *to, const struct world *from);

/* Equal for worlds that differ only in budgets, clock origins and the order of socket pairs. */
uint64_t world_fingerprint(const struct world *world);

/* Records the first promise that is broken. */
static inline bool require(struct world *world, bool condition, const char *violation)
{
	if (!condition && !world->violation)
		world->violation = violation;
	return condition;
}

static inline unsigned other(unsigned side)
{
	return side ^ 1U;
}

#endif

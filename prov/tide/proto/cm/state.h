/* What connection management keeps for an endpoint and for a connection. */
#ifndef TIDE_PROTO_CM_STATE_H
#define TIDE_PROTO_CM_STATE_H

#include "proto/cm/listener.h"
#include "proto/conn/link.h"

/* What a connection counts as under the bound on links: see bound.h. */
enum tide_place {
	TIDE_PLACE_NONE,    /* it has no socket */
	TIDE_PLACE_WAITING, /* its dial waits for room */
	TIDE_PLACE_DIALLING,
	TIDE_PLACE_LINKED, /* it has an epoch, even if that is unconfirmed or being resumed */
	TIDE_PLACES
};

struct tide_bound_conn {
	enum tide_place place;
	struct tide_list member; /* of that place's list, unless it is TIDE_PLACE_NONE */
	unsigned asks;		 /* the EVICTs that it has sent in this epoch */
	uint64_t since; /* when it took the place, sent EVICT, or had its timeout put off */
};

struct tide_bound {
	struct tide_list conns[TIDE_PLACES]; /* oldest first */
	size_t counts[TIDE_PLACES];
	bool crowded; /* it has had to evict at some time */
	uint64_t
		full_since; /* when room was first refused since it was last given, or TIDE_NEVER */
	uint64_t put_off_at; /* when the waiting dials last had their timeouts put off */
	uint32_t pause_ms;   /* the timer's backoff while nothing changes */
	struct tide_task task;
	struct tide_timer timer;
};

struct tide_cm_ep {
	struct tide_ep *ep;
	struct tide_identity identity;
	struct tide_listener listener;
	struct tide_bound bound;
	struct tide_hash by_incarnation; /* its connections, by the peer's incarnation */
	size_t private_size; /* of what a connected endpoint sends with its open or accept */
	uint8_t private_data[TIDE_HANDSHAKE_DATA_MAX];
};

/* The present dial: see dial.h. */
struct tide_dial {
	struct tide_list socks;
	struct tide_timer timer;
	size_t next;		 /* what to dial next: the Unix socket, or one of the addresses */
	int error;		 /* what the dial reports if no socket succeeds */
	uint64_t gives_up_at;	 /* on sockets that have not connected, or on all after a refusal */
	unsigned local_failures; /* since the last link came up */
	struct tide_addr in_use; /* the address of the epoch's latest path, or of its probe */
	uint64_t reached;	 /* the incarnation that a dial of ours last got through to */
	bool from_afar;		 /* the peer dialled the latest path, from another host */
	uint32_t probe_backoff_ms;
};

/* See trial.h. */
struct tide_trial {
	struct tide_cm_sock *sock; /* NULL between trials */
	struct tide_timer timer;   /* for the next trial, or the end of this one */
	unsigned transports; /* that both ends have; none unless this side starts the trials */
	uint32_t pause_ms;
	uint64_t proven_at; /* if the link's path lasts until then, the pauses start over */
	uint64_t messages;  /* that the link had carried at the latest trial */
};

/* See sentinel.h. Each socket may be NULL. */
struct tide_sentinel {
	enum tide_sentinel_need need; /* the peer's, if we have dialled the latest path */
	uint32_t pause_ms;
	struct tide_cm_sock *ours;
	struct tide_cm_sock *former; /* ours of the path before */
	struct tide_timer timer;     /* for the next dial, or the end of this one */
	struct tide_cm_sock *theirs;
	struct tide_timer grace; /* set once the peer's host has closed that */
};

struct tide_cm_conn {
	struct tide_conn conn;
	struct tide_dial dial;
	struct tide_bound_conn bound;
	struct tide_trial trial;
	struct tide_sentinel sentinel;
	struct tide_cm_sock *accepted; /* the peer's socket, from our accept to its confirmation */
	bool extra; /* only the dialler sends on this link; the endpoints have a main one too */
	struct tide_hash_node by_incarnation;
	uint64_t hashed_incarnation; /* 0 while it is not in that hash */
	struct tide_txq queues[];
};

#endif

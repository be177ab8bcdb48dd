/* What connection management keeps for an endpoint and for a connection. */
#ifndef TIDE_PROTO_CM_STATE_H
#define TIDE_PROTO_CM_STATE_H

#include "proto/cm/bound.h"
#include "proto/cm/listener.h"
#include "proto/conn/link.h"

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

struct tide_cm_conn {
	struct tide_conn conn;
	struct tide_dial dial;
	struct tide_bound_conn bound;
	struct tide_cm_sock *accepted; /* the peer's socket, from our accept to its confirmation */
	bool extra; /* only the dialler sends on this link; the endpoints have a main one too */
	struct tide_hash_node by_incarnation;
	uint64_t hashed_incarnation; /* 0 while it is not in that hash */
	struct tide_txq queues[];
};

#endif

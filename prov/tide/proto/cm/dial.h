/*
 * One round of calls to a peer: shared memory first, then its name, then its other addresses, each
 * a little after the last. The first to be greeted by the right endpoint carries the open.
 */
#ifndef TIDE_PROTO_CM_DIAL_H
#define TIDE_PROTO_CM_DIAL_H

#include "proto/cm/sock.h"

struct tide_conn;

struct tide_dial {
	struct tide_list socks;
	struct tide_timer timer;
	size_t next;		 /* whose turn it is: shared memory, or one of the addresses */
	int error;		 /* what the round comes to if nothing better does */
	uint64_t gives_up_at;	 /* on calls that have not connected, or on all after a refusal */
	unsigned shm_setbacks;	 /* since the last link came up */
	struct tide_addr in_use; /* the address of the epoch's latest path */
};

void tide_dial_init(struct tide_dial *dial);
void tide_dial_start(struct tide_conn *conn);
void tide_dial_stop(struct tide_conn *conn);

/* The best of the transports; but an epoch that RDMA has let down goes on over TCP if it may. */
enum tide_transport tide_dial_choose(const struct tide_conn *conn, unsigned transports);

/* The call, ours or theirs, has become the link's path. Ends it. */
void tide_dial_succeeded(struct tide_conn *conn, struct tide_cm_sock *sock);

#endif

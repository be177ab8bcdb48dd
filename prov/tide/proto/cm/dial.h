/*
 * One round of calls to a peer: shared memory first, then its name, then its other addresses, each
 * a little after the last. The first to be greeted by the right endpoint carries the open.
 */
#ifndef TIDE_PROTO_CM_DIAL_H
#define TIDE_PROTO_CM_DIAL_H

#include "proto/cm/conn.h"

void tide_dial_start(struct tide_conn *conn);

/* The best of the transports; but an epoch that RDMA has let down goes on over TCP if it may. */
enum tide_transport tide_dial_choose(const struct tide_conn *conn, unsigned transports);

#endif

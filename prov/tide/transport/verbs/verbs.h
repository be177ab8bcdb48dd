/*
 * A reliable RDMA queue pair as a stream's carrier.
 *
 * The handshake stays on TCP. The accepting side listens on one of its RDMA addresses, and names it
 * in its accept; the dialler connects there, and confirms only when it knows the outcome. So a link
 * never comes up on a queue pair that does not work. The socket then stays open beside the queue
 * pair, to tell of the peer's end.
 */
#ifndef TIDE_TRANSPORT_VERBS_VERBS_H
#define TIDE_TRANSPORT_VERBS_VERBS_H

#include "transport/table.h"

extern const struct tide_transport_ops tide_verbs_transport;

#endif

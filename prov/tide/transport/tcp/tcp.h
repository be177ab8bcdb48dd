/* A TCP connection as a stream's carrier. */
#ifndef TIDE_TRANSPORT_TCP_TCP_H
#define TIDE_TRANSPORT_TCP_TCP_H

#include "transport/stream/stream.h"

extern const struct tide_transport_ops tide_tcp_transport;

/* Makes a plain carrier of a connected socket, which it takes over even if it fails. */
int tide_tcp_open(struct tide_iface *iface, int socket, struct tide_carrier **carrier);

#endif

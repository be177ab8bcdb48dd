/* A TCP connection as a stream's carrier. */
#ifndef TIDE_TRANSPORT_TCP_TCP_H
#define TIDE_TRANSPORT_TCP_TCP_H

#include "transport/stream/stream.h"

struct tide_tcp;

struct tide_tcp_iface {
	struct tide_poller poller;
	struct tide_tcp
		*latest; /* the last to bring something small: it is read without asking epoll */
	size_t connections;
	unsigned quiet_passes;
	unsigned passes;
};

void tide_tcp_iface_init(struct tide_tcp_iface *iface);

/* Takes over the socket, even if it fails. */
int tide_tcp_open(struct tide_iface *iface, int socket, struct tide_carrier **carrier);

#endif

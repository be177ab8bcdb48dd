/*
 * The sockets on which links are opened: TCP, and for peers on this host an abstract Unix socket
 * named after the TCP address. All are non-blocking. Errors are negative errno values.
 */
#ifndef TIDE_TRANSPORT_SOCKET_H
#define TIDE_TRANSPORT_SOCKET_H

#include <errno.h>
#include <sys/types.h>

#include "util/address.h"

#define TIDE_SOCKET_FDS 2

/* Fills in the port if it was 0. */
int tide_socket_bind(struct tide_addr *addr);
int tide_socket_listen(int socket);
int tide_socket_listen_locally(const struct tide_addr *addr);

/* A local peer that runs as another user gives -EACCES. */
int tide_socket_accept(int listener, bool local);

/* The socket turns writable when the attempt has ended, one way or the other. */
int tide_socket_dial(const struct tide_addr *to);
int tide_socket_error(int socket);

/* Connects at once, or gives -EAGAIN for a full backlog, or another error if nobody is there. */
int tide_socket_dial_locally(const struct tide_addr *to);

int tide_socket_ends(int socket, struct tide_addr *ours, struct tide_addr *theirs);

/* Sets the IP traffic class of all that a TCP socket of that family sends from now on. */
int tide_socket_set_tos(int socket, int family, uint8_t tos);

/* Has TCP probe a connection that is idle for about that long, which keeps it in a NAT's table. */
int tide_socket_keep_alive(int socket, uint32_t idle_ms);

/* Makes the close of a TCP socket a reset. */
void tide_socket_abort(int socket);

/* Whether the peer's host has ended a TCP connection with a FIN, and not with a reset. */
bool tide_socket_peer_closed(int socket);

/* Whether the address is one of this host's. */
bool tide_socket_is_local(const struct tide_addr *addr);

/* Takes the result of a send or a receive, and gives 0 for one that is worth trying again. */
static inline ssize_t tide_socket_moved(ssize_t result)
{
	if (result >= 0)
		return result;
	return errno == EAGAIN || errno == EINTR || errno == ENOBUFS || errno == ENOMEM ? 0
											: -errno;
}

/* For short messages on a socket that has room. `fds` is NULL, or TIDE_SOCKET_FDS to pass. */
int tide_socket_send(int socket, const void *message, size_t size, const int *fds);

/* Returns 0 while nothing is there. Descriptors that come along fill the negative `fds`. */
ssize_t tide_socket_receive(int socket, void *buffer, size_t size, int fds[TIDE_SOCKET_FDS]);

#endif

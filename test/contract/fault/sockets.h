/* The provider's sockets, found among the descriptors of its process. */
#ifndef FAULT_SOCKETS_H
#define FAULT_SOCKETS_H

#include <sys/socket.h>

#include "contract/link/fixture.h"

struct socket_name {
	union {
		struct sockaddr any;
		struct sockaddr_storage storage;
	};
	socklen_t size;
};

/* Where the only endpoint of the node's process listens for links over the expected path. */
struct socket_name listener_of(struct node *node);

/* A blocking connection. */
int dial(const struct socket_name *name);

/* Shrinks the buffers of each TCP socket of the node's process. A listener passes that on. */
void narrow(struct node *node);

/* The descriptor of the one TCP connection that this process has. */
int connection_of_process(void);

/* How many sentinels of one-way links the node's process has, its own or its peers'. */
size_t sentinels_of(struct node *node);

/* Breaks each other TCP connection of that process with an RST, and returns their number. */
size_t sever(struct node *node);

/* The same for a link's one connection; then waits for both sides to have resumed the epoch. */
void sever_and_resume(struct pair pair, struct node *where);

#endif

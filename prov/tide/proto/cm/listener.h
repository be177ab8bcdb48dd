/* An endpoint's listening sockets, and the sockets that they have accepted, until an open comes. */
#ifndef TIDE_PROTO_CM_LISTENER_H
#define TIDE_PROTO_CM_LISTENER_H

#include "proto/cm/sock.h"

/* Each bound address has two of these: one for TCP, and a `local` one with an abstract name. An
 * announced address has only the second. */
struct tide_listen_sock {
	int socket;
	bool local;
	struct tide_addr addr;
	struct tide_watch watch;
	struct tide_listener *listener;
};

struct tide_listener {
	struct tide_progress *progress;
	struct tide_identity *identity;
	/* Takes over a socket whose open has come and is valid. */
	void (*opened)(struct tide_listener *listener, struct tide_cm_sock *sock);
	/* If set, is told of each valid hello. */
	void (*greeted)(struct tide_listener *listener, const struct tide_cm_sock *sock);
	/* If set, says whether there is room for one more socket. */
	bool (*has_room)(struct tide_listener *listener);
	bool full; /* it has said no, and connections wait for tide_listener_wake */
	struct tide_listen_sock *listen_socks;
	size_t listen_sock_count;
	bool never_listens;	/* it only holds a connected endpoint's name */
	bool in_range;		/* its port was picked from FI_TIDE_PORT_RANGE */
	struct tide_list socks; /* accepted ones, oldest first */
	size_t sock_count;
	bool starved; /* accepting has failed for lack of resources, and that has been logged */
	struct tide_timer expiry;
	struct tide_timer pause;
};

void tide_listener_init(struct tide_listener *listener, struct tide_progress *progress,
			struct tide_identity *identity,
			void (*opened)(struct tide_listener *, struct tide_cm_sock *));

/*
 * Takes an address as in tide_identity_locate, in place of any other; but a wildcard only gives a
 * new port to a listener that has one address. A failure changes nothing.
 */
int tide_listener_bind(struct tide_listener *listener, const struct tide_addr *source,
		       const char *interface);

static inline bool tide_listener_is_bound(const struct tide_listener *listener)
{
	return listener->listen_sock_count;
}

/* Gives the sockets of a listener that has not started to one that has none. */
void tide_listener_move(struct tide_listener *to, struct tide_listener *from);

/* From now on the kernel queues connections, and no other socket can have the address. */
int tide_listener_listen(struct tide_listener *listener);

/* From now on the service thread accepts them. */
int tide_listener_start(struct tide_listener *listener);

/* Drops the sockets that have brought no hello in that time. A real peer dials again. */
void tide_listener_drop_silent(struct tide_listener *listener, uint32_t time_ms);

/* A listener that is full accepts again. */
void tide_listener_wake(struct tide_listener *listener);

void tide_listener_close(struct tide_listener *listener);

#endif

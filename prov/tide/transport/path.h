/*
 * A path is one connection between two endpoints over one transport. This turns the socket of a
 * handshake into a path: a new channel, or a new carrier for a stream that resumes.
 *
 * Each side *offers* its half before it sends its open or accept, *joins* the other's half when it
 * has read that, and *attaches* once the handshake is over. Only the offer allocates, so a lack of
 * memory cannot break a connection that has been reported.
 */
#ifndef TIDE_TRANSPORT_PATH_H
#define TIDE_TRANSPORT_PATH_H

#include "transport/channel.h"
#include "transport/iface.h"
#include "transport/socket.h"
#include "util/cipher.h"

#define TIDE_PATH_INFO_SIZE 64

/* One side's half of a path, as the handshake carries it. Only its transport understands it. */
struct tide_path_half {
	uint8_t info[TIDE_PATH_INFO_SIZE];
	int fds[TIDE_SOCKET_FDS]; /* negative, unless a local transport passes them */
};

/* What a transport is told when it makes its half. */
struct tide_offer {
	struct tide_iface *iface;
	int socket; /* the handshake's */
	bool dialler;
	bool encrypted; /* the attachment will have a cipher */
	bool confined;	/* it may listen only at the socket's own address (rule S1) */
	uint8_t tos;	/* the IP traffic class for its packets; the socket has it already */
};

/* Hears the outcome of a join that gave -EINPROGRESS. It may then attach or abandon the path. */
struct tide_path_waiter {
	void (*done)(struct tide_path_waiter *waiter, bool connected);
	uint32_t timeout_ms;
};

struct tide_attachment {
	int socket;
	struct tide_cipher *cipher; /* NULL for plain text */
	struct tide_sink *sink;
	uint8_t epoch;
	bool resumable;		/* if the path breaks, the link will look for another */
	uint64_t peer_received; /* where a replay starts */

	/* tide_path_attach fills these in. */
	enum tide_transport transport;
	bool may_fall_back;
};

/* A path that is being set up. It starts as all zeros, and its owner fills in the waiter. */
struct tide_path {
	enum tide_transport transport;
	void *state; /* the transport's; NULL unless there is an offer */
	enum tide_transport fallback;
	void *fallback_state; /* NULL unless the path may still fall back */
	bool joined;	      /* a second join then does nothing */
	struct tide_path_waiter waiter;
};

/*
 * Offers the transport. If the set `allowed` has a fallback for it, that is made ready too, and
 * takes over at once if the transport fails.
 */
int tide_path_offer(struct tide_path *path, enum tide_transport transport, unsigned allowed,
		    const struct tide_offer *offer, struct tide_path_half *ours);

/* See `join` and `attach` in struct tide_transport_ops. */
int tide_path_join(struct tide_path *path, const struct tide_path_half *theirs);
int tide_path_attach(struct tide_path *path, struct tide_attachment attachment,
		     struct tide_channel **channel);

/* Gives up the path's transport for its fallback. Returns false if it has none. */
bool tide_path_fall_back(struct tide_path *path);

/* Frees whatever has not been attached. */
void tide_path_abandon(struct tide_path *path);

/* A transport calls this for a new channel, when it attaches. */
static inline void tide_channel_start(struct tide_channel *channel,
				      const struct tide_attachment *attachment)
{
	channel->sink = attachment->sink;
	channel->epoch = attachment->epoch;
	channel->transport = attachment->transport;
}

#endif

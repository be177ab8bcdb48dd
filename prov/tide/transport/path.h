/*
 * Turns the socket of a handshake into a channel, or into a new carrier for a stream. This is the
 * one place that knows each transport's way of doing so.
 *
 * Each side *offers* its half before it sends its open or accept, *joins* the other's half when it
 * has read theirs, and *attaches* once the handshake is over.
 */
#ifndef TIDE_TRANSPORT_PATH_H
#define TIDE_TRANSPORT_PATH_H

#include "transport/iface.h"
#include "transport/socket.h"
#include "transport/verbs/verbs.h"

#define TIDE_PATH_INFO_SIZE 64

/* One side's half, as the handshake carries it. */
struct tide_path_half {
	uint8_t info[TIDE_PATH_INFO_SIZE];
	int fds[TIDE_SOCKET_FDS]; /* on shared memory; else negative */
};

/* Starts as all zeros. Its owner sets the first three before the offer. */
struct tide_path {
	enum tide_transport transport;
	bool tcp_allowed;
	struct tide_verbs_waiter waiter;
	struct tide_shm *shm;
	struct tide_verbs *verbs;
};

/* Of the transports in the set, those that this process can use. */
unsigned tide_path_usable(unsigned transports);

/*
 * `accepted` is the socket of their call, or negative for ours. The path may fall back. The half's
 * descriptors remain the path's.
 */
int tide_path_offer(struct tide_path *path, struct tide_iface *iface, int accepted,
		    struct tide_path_half *ours);

/*
 * A dialler may get -EINPROGRESS, and its waiter then hears within `patience_ms`. The half's
 * descriptors remain the caller's.
 */
int tide_path_join(struct tide_path *path, const struct tide_path_half *theirs,
		   uint32_t patience_ms);

/* Turns a path over verbs into one over the handshake's own socket, if that is allowed. */
bool tide_path_fall_back(struct tide_path *path);

struct tide_attachment {
	int socket; /* taken over, even if attaching fails */
	struct tide_sink *sink;
	uint8_t epoch;
	bool resumable;
	uint64_t peer_received;
};

/* *channel is the stream to resume, or NULL. Whatever is left there is the caller's to close. */
int tide_path_attach(struct tide_path *path, struct tide_iface *iface,
		     const struct tide_attachment *attachment, struct tide_channel **channel);

/* Frees whatever has not been attached. */
void tide_path_abandon(struct tide_path *path);

/* How much of the epoch has come through a channel, which may be NULL. */
uint64_t tide_path_received(const struct tide_channel *channel);

/* Whether RDMA has let that channel down. */
bool tide_path_fabric_failed(const struct tide_channel *channel);

#endif

/*
 * Turns the socket of a handshake into a channel, or into a new carrier for a stream. This is the
 * one place that knows each transport's way of doing so.
 *
 * Each side *offers* its half before it sends its open or accept, *joins* the other's half when it
 * has read theirs, and *attaches* once the handshake is over.
 */
#ifndef TIDE_TRANSPORT_PATH_H
#define TIDE_TRANSPORT_PATH_H

#include "transport/hub.h"
#include "transport/socket.h"

#define TIDE_PATH_INFO_SIZE 64

/* One side's half, as the handshake carries it. */
struct tide_path_half {
	uint8_t info[TIDE_PATH_INFO_SIZE];
	int fds[TIDE_SOCKET_FDS]; /* on shared memory; else negative */
};

/* Starts as all zeros. */
struct tide_path {
	enum tide_transport transport;
	struct tide_shm *shm;
};

/* Of the transports in the set, those that this process can use. */
unsigned tide_path_usable(unsigned transports);

/* The half's descriptors remain the path's. */
int tide_path_offer(struct tide_path *path, struct tide_hub *hub, enum tide_transport transport,
		    struct tide_path_half *ours);

/* The half's descriptors remain the caller's. */
int tide_path_join(struct tide_path *path, const struct tide_path_half *theirs);

struct tide_attachment {
	int socket; /* taken over, even if attaching fails */
	struct tide_sink *sink;
	uint8_t epoch;
	uint64_t peer_received;
};

/* *channel is the stream to resume, or NULL. Whatever is left there is the caller's to close. */
int tide_path_attach(struct tide_path *path, struct tide_hub *hub,
		     const struct tide_attachment *attachment, struct tide_channel **channel);

/* Frees whatever has not been attached. */
void tide_path_abandon(struct tide_path *path);

/* How much of the epoch has come through a channel, which may be NULL. */
uint64_t tide_path_received(const struct tide_channel *channel);

#endif

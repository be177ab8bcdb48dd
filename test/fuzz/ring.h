/* The peer's half of a shared-memory link: it writes one ring, and drains the other. */
#ifndef FUZZ_RING_H
#define FUZZ_RING_H

#include "fuzz/input.h"
#include "transport/shm/shm.h"
#include "transport/socket.h"

struct ring {
	struct tide_ring_writer writer; /* with no ring, this half is closed */
	struct tide_ring_reader reader; /* with no ring, the endpoint has not sent its half yet */
	struct tide_bell *bell;
	int fds[TIDE_SOCKET_FDS];
};

/* Makes a ring and a bell. Their descriptors go with the terms that it writes to `path_info`. */
void ring_open(struct ring *ring, void *path_info, struct input *input);

/* Maps the endpoint's half. The descriptors and the socket remain the caller's. */
void ring_join(struct ring *ring, const void *path_info, const int fds[TIDE_SOCKET_FDS],
	       int socket);

void ring_close(struct ring *ring);

/* Writes `length` bytes of payload under a header that may say otherwise. False without room. */
bool ring_write(struct ring *ring, const struct tide_frame *frame, const void *payload,
		size_t length);

void ring_drain(struct ring *ring);

/* Overwrites a word in the shared memory of either side. */
void ring_scribble(struct ring *ring, struct input *input);

#endif

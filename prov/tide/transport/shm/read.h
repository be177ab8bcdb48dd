/* Delivers the records of one channel's ring. */
#ifndef TIDE_TRANSPORT_SHM_READ_H
#define TIDE_TRANSPORT_SHM_READ_H

#include "transport/shm/shm.h"

/* Delivers at least that many records if they are there; a batch of the fast path may go beyond. */
void tide_shm_read(struct tide_shm *shm, unsigned records);

/* Tells the writer what has been consumed, and wakes it if it waits for that. */
void tide_shm_make_room(struct tide_shm *shm);

/* A reader that is resting must not look at the ring. */
TIDE_INLINE bool tide_shm_needs_poll(const struct tide_shm *shm)
{
	return tide_unlikely(shm->pace.rests_until) || tide_ring_has_record(&shm->reader);
}

/* Reads a hot ring that needs it, at the pace that suits the traffic. Returns whether it has. */
bool tide_shm_poll(struct tide_shm *shm);

#endif

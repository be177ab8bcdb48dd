/*
 * A worker's service thread. It sleeps on the control reactor and the timers, flushes what the
 * caller left behind, and under FI_PROGRESS_AUTO moves data while the caller is away.
 */
#ifndef TIDE_PROGRESS_SERVICE_H
#define TIDE_PROGRESS_SERVICE_H

#include "progress/progress.h"

/* With the lock held. Starting twice is harmless. */
int tide_service_start(struct tide_progress *progress);
void tide_service_wake(struct tide_progress *progress);

/*
 * A peer that closes waits `linger_ms` for its last data to be taken. It cannot say that it is
 * closing, since that word is behind the data, so the thread takes input whenever the caller has
 * been away for a fraction of that time.
 */
void tide_service_serve_linger(struct tide_progress *progress, uint32_t linger_ms);

/* Without the lock. */
void tide_service_stop(struct tide_progress *progress);

/* At exit or unloading: closes the links that the application left open, and stops the threads. */
void tide_service_stop_all(void);

#endif

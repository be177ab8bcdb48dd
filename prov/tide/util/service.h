/*
 * A worker's service thread. It sleeps on the control reactor and the timers, flushes what the
 * caller left behind, and under FI_PROGRESS_AUTO moves data while the caller is away.
 */
#ifndef TIDE_UTIL_SERVICE_H
#define TIDE_UTIL_SERVICE_H

#include "util/worker.h"

/* With the lock held. Starting twice is harmless. */
int tide_service_start(struct tide_worker *worker);
void tide_service_wake(struct tide_worker *worker);

/* Without the lock. */
void tide_service_stop(struct tide_worker *worker);

/* At exit or unloading: flushes and stops the workers that the application left open. */
void tide_service_stop_all(void);

#endif

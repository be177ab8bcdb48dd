/* Opens and closes a worker, whose pools and hooks come from every folder of proto/. */
#ifndef TIDE_API_WORKER_H
#define TIDE_API_WORKER_H

#include "proto/core/worker.h"

int tide_worker_open(struct tide_worker *worker, bool callers_serialised, bool automatic);

/* Without the lock. */
void tide_worker_close(struct tide_worker *worker);

#endif

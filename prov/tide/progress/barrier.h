/*
 * A full barrier on every running thread of this process, once it has called tide_barrier_enlist.
 * A thread that synchronises with the caller then gets by with a compiler barrier.
 */
#ifndef TIDE_PROGRESS_BARRIER_H
#define TIDE_PROGRESS_BARRIER_H

#include "util/base.h"

bool tide_barrier_enlist(void);
void tide_barrier(void);

#endif

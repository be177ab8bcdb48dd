/*
 * A full barrier on every running thread of this process, or of all processes that have called
 * tide_barrier_enlist. A thread that synchronises with the caller then gets by with a compiler
 * barrier.
 */
#ifndef TIDE_PROGRESS_BARRIER_H
#define TIDE_PROGRESS_BARRIER_H

#include "util/base.h"

enum tide_barrier_scope {
	TIDE_BARRIER_PROCESS,
	TIDE_BARRIER_HOST
};

bool tide_barrier_enlist(enum tide_barrier_scope scope);
void tide_barrier(enum tide_barrier_scope scope);

#endif

/*
 * The receiving half of the fast path takes records straight from a ring: messages, by way of
 * rx/fastpath.h, short accesses, and their FINs. It does all that input.c would, or nothing.
 */
#ifndef TIDE_PROTO_CONN_FASTPATH_H
#define TIDE_PROTO_CONN_FASTPATH_H

#include "proto/core/conn.h"

/* The sink's `take_line` and `take_batch`. */
bool tide_fastpath_take_line(struct tide_sink *sink, const volatile struct tide_record *record);
bool tide_fastpath_take_batch(struct tide_sink *sink, struct tide_ring_reader *reader);

#endif

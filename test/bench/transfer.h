/* What the cases that move data between ranks have in common. */
#ifndef BENCH_TRANSFER_H
#define BENCH_TRANSFER_H

#include "bench/endpoint.h"
#include "bench/payload.h"

struct transfer {
	struct endpoint endpoint;
	struct payload payload;
	fi_addr_t next;
	fi_addr_t previous;
};

/* `slots` is the number of receive buffers. */
void transfer_open(struct transfer *transfer, uint64_t caps, size_t slots);

/* A rank that has `received` also checks the last round's bytes. */
void transfer_close(struct transfer *transfer, bool received);

#endif

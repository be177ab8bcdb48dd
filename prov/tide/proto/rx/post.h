/* A new receive, peek or claim meets the unexpected messages. */
#ifndef TIDE_PROTO_RX_POST_H
#define TIDE_PROTO_RX_POST_H

#include "proto/core/recv.h"

/* Takes over the receive, even if it fails. */
int tide_recv_post(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source);

/* The same for a receive with FI_PEEK or FI_CLAIM among `flags`. */
int tide_recv_probe(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source, uint64_t flags);

#endif

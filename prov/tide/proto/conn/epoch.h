/* What the start and the end of an epoch mean for a connection's transfers. */
#ifndef TIDE_PROTO_CONN_EPOCH_H
#define TIDE_PROTO_CONN_EPOCH_H

#include "proto/core/ep.h"

/* The terms that the peer gave in the handshake. */
struct tide_terms {
	enum tide_transport transport;
	uint32_t window; /* its credit for us */
	uint32_t linger_ms;
	uint8_t rx_ctx_count;
	bool over_bound;
	uint64_t stranger_until; /* see cm/stranger.h */
	const uint8_t *data;	 /* FI_EP_MSG's connection data */
	size_t data_size;
};

/* Each of these three fills in the rest of `change`, and notifies the endpoint. */
void tide_epoch_start(struct tide_conn *conn, const struct tide_terms *terms,
		      struct tide_link_change *change);

/* With `keep_queued`, the requests that have not been sent wait for the next epoch. That holds
 * for every link that is `evicted`. */
void tide_epoch_end(struct tide_conn *conn, bool keep_queued, bool evicted,
		    struct tide_link_change *change);

/*
 * A dial or an accept has ended without an epoch. Unless it was `final`, queued requests cause
 * another dial.
 */
void tide_epoch_never_began(struct tide_conn *conn, bool final, struct tide_link_change *change);

/* The epoch goes on over another path, perhaps of another transport. */
void tide_epoch_resume(struct tide_conn *conn, enum tide_transport transport);

/* The peer's address has refused a dial. */
void tide_epoch_dial_refused(struct tide_conn *conn);

/* Returns true once after each reset, which earns one attempt at a new epoch (rule L2). */
bool tide_epoch_take_rejoin(struct tide_conn *conn);

#endif

/* What the start and the end of an epoch mean for a connection's transfers. */
#ifndef TIDE_PROTO_CONN_EPOCH_H
#define TIDE_PROTO_CONN_EPOCH_H

#include "proto/core/ep.h"

/* Each fills in the rest of `change`, and tells it. */
void tide_epoch_start(struct tide_conn *conn, uint32_t peer_window, const struct tide_cm_msg *terms,
		      struct tide_link_change *change);
void tide_epoch_end(struct tide_conn *conn, bool keep_queued, struct tide_link_change *change);

/* An attempt has ended. Unless it was `final`, what is queued makes another. */
void tide_epoch_never_began(struct tide_conn *conn, bool final, struct tide_link_change *change);

/* Adds the traffic so far to the endpoint's totals for the connection's transport. */
void tide_epoch_book_traffic(struct tide_conn *conn);

#endif

/* Checks each frame that a connection's channel delivers, and hands it to whatever it is for. */
#ifndef TIDE_PROTO_CONN_INPUT_H
#define TIDE_PROTO_CONN_INPUT_H

#include "proto/core/conn.h"

/* These two are the connection's struct tide_sink. */
bool tide_conn_deliver(struct tide_sink *sink, const struct tide_frame *frame, const void *payload);
bool tide_conn_place(struct tide_sink *sink, const struct tide_frame *frame,
		     struct tide_buffer *to);
bool tide_conn_place_ahead(struct tide_sink *sink, const struct tide_frame *frame,
			   struct tide_buffer *to, const void **mr_desc);

/*
 * Drops the requests that have reached this host, whether or not progress has been driven (rule
 * P5): the messages for `srx`, or everything if that is NULL. Returns how many messages it dropped.
 */
uint64_t tide_conn_drop_arrived(struct tide_conn *conn, const struct tide_srx *srx);

/* Forgets what was left to drop, at the end of the epoch. */
void tide_conn_stop_dropping(struct tide_conn *conn);

#endif

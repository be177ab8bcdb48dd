/*
 * Carries out the orderly end of an epoch, which link/close.h describes and decides. This module
 * tells that state machine of removals and frames, sends the frames that it finds due, and keeps
 * the input moving.
 */
#ifndef TIDE_PROTO_CONN_CLOSE_H
#define TIDE_PROTO_CONN_CLOSE_H

#include "proto/core/conn.h"

/* The peer has been removed. The link ends by agreement, or else when the linger has passed. */
void tide_conn_retire(struct tide_conn *conn);

/* The endpoint is closing. The peer's requests are now dropped, and BYE follows our output. */
void tide_conn_close(struct tide_conn *conn);

/* Whether the link is idle and could be opened again, as far as this side knows (rule L11). */
bool tide_conn_may_evict(struct tide_conn *conn);

/* Asks the peer of such a link to close it, unless the channel is full. */
void tide_conn_evict(struct tide_conn *conn);

/* Takes a RETIRE, EVICT, READY, STAY or BYE. */
void tide_conn_on_close_frame(struct tide_conn *conn, const struct tide_frame *frame);

/* Sends whichever of those frames is due. The connection's task calls it. */
void tide_conn_advance_close(struct tide_conn *conn);

/*
 * Called before each tick of the link: drains the channel if that is due, and extends a removal's
 * linger if the peer is still sending. If the linger is still over, the tick ends the epoch.
 */
void tide_conn_close_tick(struct tide_conn *conn, uint64_t now);

/* The linger is over. Fails our unfinished requests, and warns the user if output is lost. */
void tide_conn_drop_output(struct tide_conn *conn);

#endif

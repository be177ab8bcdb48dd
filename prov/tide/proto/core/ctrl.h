/*
 * Control frames: CTS, FIN, ABORT and REMOVED. They need no credit, and are never refused: one that
 * finds no room in the channel is queued, in memory that the reserve has set aside for it.
 */
#ifndef TIDE_PROTO_CORE_CTRL_H
#define TIDE_PROTO_CORE_CTRL_H

#include "proto/core/conn.h"

/* Sends a frame with no payload, now or once there is room. After the epoch it does nothing. */
void tide_ctrl_send(struct tide_conn *conn, const struct tide_frame *frame);

/* Ends one of the peer's requests. `error` is 0, or the FI_E* code that its sender gets. */
void tide_ctrl_fin(struct tide_conn *conn, uint32_t id, int error);

static inline void tide_ctrl_fin_if_awaited(const struct tide_envelope *envelope, int error)
{
	if (envelope->flags & TIDE_FRAME_AWAITED && envelope->conn)
		tide_ctrl_fin(envelope->conn, envelope->id, error);
}

/* A CTS or FIN leaves at the end of the progress pass. Outside a pass, this sends it. */
static inline void tide_ctrl_push_if_awaited(const struct tide_envelope *envelope)
{
	const struct tide_conn *conn = envelope->conn;

	if (envelope->flags & TIDE_FRAME_AWAITED && conn && conn->channel)
		conn->channel->ops->push(conn->channel, false);
}

/* Sets memory aside for the next tide_ctrl_fin_with. Returns false if there is none. */
bool tide_ctrl_prepare(struct tide_conn *conn, size_t size);

/* Ends a read or an atomic, with a copy of the bytes that it fetched. */
void tide_ctrl_fin_with(struct tide_conn *conn, uint32_t id, const struct tide_buffer *fetched);

void tide_ctrl_send_queued(struct tide_conn *conn);

/* Drops the queued frames, at the end of the epoch. */
void tide_ctrl_clear(struct tide_conn *conn);

/*
 * These count the responses that the peer is owed, so that a peer which reads none cannot use up
 * our memory (rule L13).
 */
void tide_ctrl_owe(struct tide_conn *conn);
void tide_ctrl_settle(struct tide_conn *conn);

#endif

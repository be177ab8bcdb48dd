/* Frames that answer or accompany requests. They wait for no credit, and no queue refuses them. */
#ifndef TIDE_PROTO_CORE_CTRL_H
#define TIDE_PROTO_CORE_CTRL_H

#include "proto/core/op.h"

/* Sends a frame with no payload, now or once there is room, for work that the reserve has admitted.
 */
void tide_ctrl_send(struct tide_conn *conn, const struct tide_frame *frame);

void tide_ctrl_fin(struct tide_conn *conn, uint32_t id, int error);

static inline void tide_ctrl_fin_if_awaited(const struct tide_envelope *envelope, int error)
{
	if (envelope->flags & TIDE_FRAME_AWAITED && envelope->conn)
		tide_ctrl_fin(envelope->conn, envelope->id, error);
}

/* Sees to it that the next reply of that size cannot fail. Returns false for lack of memory. */
bool tide_ctrl_prepare(struct tide_conn *conn, size_t size);

/* A TIDE_FRAME_FIN with a copy of up to TIDE_ATOMIC_MAX bytes. */
void tide_ctrl_fin_with(struct tide_conn *conn, uint32_t id, const struct tide_buffer *fetched);

void tide_ctrl_read(const struct tide_envelope *envelope, const struct tide_buffer *memory,
		    const struct tide_mr_set *mrs);
void tide_ctrl_end_read(struct tide_op *op, int error);

/* Ends the replies to reads: of a region, of any if that is NULL, or with that id. */
void tide_ctrl_stop_reading(struct tide_conn *conn, const struct tide_mr *mr);
void tide_ctrl_abort(struct tide_conn *conn, uint32_t id);

void tide_ctrl_send_queued(struct tide_conn *conn);

/* The epoch has ended. */
void tide_ctrl_forget_all(struct tide_conn *conn);

#endif

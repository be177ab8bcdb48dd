/* The sender's side of a long message, and the DATA frames of every long transfer. */
#include "proto/rndv/rndv.h"

/*
 * Data sent ahead of an unexpected RTS is wasted, so after one, this many RTSs must find a receive
 * before any data goes ahead again.
 */
#define MATCHES_AFTER_MISS 8

size_t tide_rndv_make_rts(struct tide_op *op, struct tide_payload *payload)
{
	const struct tide_channel *channel = op->conn->channel;

	payload->prefix = &op->payload.size;
	payload->prefix_size = sizeof(uint64_t);
	op->frame.flags |= TIDE_FRAME_RTS;
	/* A bulk put uses the buffer until the peer has it all, which only a FIN can tell. */
	if (channel->bulk)
		op->frame.flags |= TIDE_FRAME_FIN_ON_ARRIVAL;
	if (!channel->attr.sends_ahead || op->conn->tx.matches_due)
		return tide_rndv_head_size(channel);
	op->frame.flags |= TIDE_FRAME_AHEAD;
	return 0;
}

static bool put_chunk(struct tide_op *op, struct tide_frame *frame)
{
	struct tide_conn *conn = op->conn;
	struct tide_buffer chunk;
	uint64_t end;

	frame->credit = tide_conn_next_credit(conn);
	tide_buffer_slice(&op->payload, op->sent, frame->length, &chunk);
	end = conn->channel->bulk->put(conn->channel, frame, &chunk, op->mr_desc);
	if (!end)
		return false;
	conn->credits.returned = frame->credit;
	op->put_end = end;
	return true;
}

static bool copy_chunk(struct tide_op *op, struct tide_frame *frame)
{
	return tide_conn_send(op->conn, frame,
			      &(struct tide_payload){.buffer = &op->payload, .offset = op->sent});
}

/*
 * Whether the data may go with no copy. A read response that a counter reports may not, since the
 * target's application may then change its memory.
 */
static bool may_put(const struct tide_op *op)
{
	return op->conn->channel->bulk && (op->tx_ctx || !op->rx_ctx->remote_reads);
}

/* An early FIN costs a copy of the tail, which pays only if the sender has nothing else to do. */
static bool may_fin_early(const struct tide_op *op)
{
	return tide_op_is_message(op) && op->conn->tx.unfinished == 1 &&
	       op->conn->channel->attr.sends_ahead &&
	       !(op->flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE));
}

/* RMA keeps to short chunks, since the closing of a region has to copy those that are out. */
static size_t chunk_max_for(const struct tide_op *op, bool puts)
{
	const struct tide_channel_attr *attr = &op->conn->channel->attr;

	if (!puts)
		return tide_min(attr->chunk_max, TIDE_FRAME_PAYLOAD_MAX);
	return tide_max(attr->chunk_max, tide_op_is_message(op) ? attr->message_chunk_max : 0);
}

bool tide_rndv_send_data(struct tide_op *op, size_t *budget)
{
	struct tide_channel *channel = op->conn->channel;
	struct tide_progress *progress = channel->progress;
	uint8_t ahead = op->has_cts ? 0 : op->frame.flags & TIDE_FRAME_AHEAD;
	bool puts = may_put(op);
	size_t chunk_max = chunk_max_for(op, puts);

	while (op->sent < op->wanted && (!progress->skip_bulk || ahead)) {
		struct tide_frame frame = {
			.length = (uint32_t) tide_min(op->wanted - op->sent, chunk_max),
			.type = TIDE_FRAME_DATA,
			.flags = op->tx_ctx ? ahead : TIDE_FRAME_READ_RESPONSE,
			.id = op->frame.id,
			.data = op->sent,
		};

		if (op->sent + frame.length == op->payload.size && may_fin_early(op))
			frame.flags |= TIDE_FRAME_FIN_EARLY;
		if (!*budget) {
			progress->busy = true;
			break;
		}
		if (!(puts ? put_chunk(op, &frame) : copy_chunk(op, &frame)))
			break;
		op->sent += frame.length;
		*budget -= tide_min(*budget, frame.length);
	}
	return op->sent == op->wanted;
}

/*
 * Data that goes ahead of the CTS may be dropped, so the message leaves its queue now, and holds no
 * other request up.
 */
void tide_rndv_rts_sent(struct tide_op *op, size_t *budget)
{
	struct tide_conn *conn = op->conn;

	op->wanted = op->frame.flags & TIDE_FRAME_AHEAD
			     ? tide_min(op->payload.size, TIDE_FRAME_AHEAD_MAX)
			     : op->sent;
	tide_op_count(op, TIDE_TXQ_LONG_SENDS);
	if (op->sent == op->wanted ||
	    (tide_list_empty(&conn->tx.streaming) && tide_rndv_send_data(op, budget))) {
		tide_op_move(op, TIDE_OP_UNACKED);
	} else {
		tide_op_move(op, TIDE_OP_STREAMING);
		tide_conn_defer(conn);
	}
}

static void learn_from_cts(struct tide_conn_tx *tx, bool expected)
{
	if (!expected)
		tx->matches_due = MATCHES_AFTER_MISS;
	else if (tx->matches_due)
		tx->matches_due--;
}

void tide_rndv_on_cts(struct tide_conn *conn, const struct tide_frame *frame)
{
	struct tide_op *op = tide_op_find(conn, frame->id);
	bool expected = frame->flags & TIDE_FRAME_EXPECTED;

	if (!op) /* it has been cancelled */
		return;
	if (!(op->frame.flags & TIDE_FRAME_RTS) || op->has_cts) {
		tide_channel_fail(conn->channel, "a CTS names no RTS that awaits one");
		return;
	}
	learn_from_cts(&conn->tx, expected);
	if (!expected && op->frame.flags & TIDE_FRAME_AHEAD)
		op->sent = op->wanted = 0; /* the receiver has dropped what went ahead */
	if (!frame->data) {
		/* The message is unexpected, so nothing may wait for it (rule C1). */
		tide_op_uncount(op, TIDE_TXQ_LONG_SENDS);
		return;
	}
	if (frame->data <= op->sent || frame->data > op->payload.size) {
		tide_channel_fail(conn->channel, "a CTS asks for data that is not due");
		return;
	}
	op->has_cts = true;
	op->wanted = frame->data;
	tide_op_count(op, TIDE_TXQ_LONG_SENDS);
	tide_op_move(op, TIDE_OP_STREAMING);
	tide_conn_defer(conn);
}

void tide_rndv_stream(struct tide_conn *conn)
{
	size_t budget = TIDE_BYTES_PER_PASS;

	tide_list_each(struct tide_op, op, &conn->tx.streaming, member) {
		if (!tide_rndv_send_data(op, &budget)) {
			tide_conn_defer(conn);
			break;
		}
		if (!op->tx_ctx)
			tide_op_finish_response(op, 0);
		else if (!op->has_cts ||
			 op->frame.flags & (TIDE_FRAME_FIN_ON_ARRIVAL | TIDE_FRAME_FIN_ON_MATCH))
			tide_op_move(op, TIDE_OP_UNACKED);
		else
			tide_op_finish(op, 0);
	}
}

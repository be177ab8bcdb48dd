#include "proto/tx/tx.h"

#include "proto/core/ctrl.h"

/* Bulk data for one connection in one pass, so that the caller gets its thread back. */
#define BYTES_PER_PASS (2 * TIDE_MIB)

/* Enough for any prefix, and whole cache lines so that the chunks after it stay aligned. */
#define PREFIX_ROOM 128

/* The first frame of a request: spans or a size, then as much of the payload as goes along. */
struct head {
	const void *prefix;
	size_t prefix_size;
	size_t carried;
	uint8_t flags;
};

static struct head head_of(const struct tide_op *op, const struct tide_channel *channel)
{
	struct head head = {.carried = op->payload.size};

	if (!tide_op_is_message(op)) {
		head.prefix = op->rma_iov;
		head.prefix_size = ((union tide_rma_form){.tag = op->frame.tag}).rma_iov_count *
				   sizeof(struct tide_rma_iov);
	}
	if (head.prefix_size + head.carried <= channel->eager_max) {
		if (op->conn->provisional_out && tide_op_is_message(op))
			head.flags = TIDE_FRAME_PROVISIONAL;
		return head;
	}
	if (tide_op_is_message(op)) {
		head.prefix = &op->payload.size;
		head.prefix_size = sizeof(uint64_t);
		/* A stream borrows the buffer until the peer has it all. */
		head.flags = TIDE_FRAME_RTS |
			     (tide_channel_is_stream(channel) ? TIDE_FRAME_FIN_ON_ARRIVAL : 0);
	}
	head.carried = channel->head_max - PREFIX_ROOM;
	/* A round trip over TCP takes as long as sending a hundred kilobytes on the off chance. */
	if (tide_op_is_message(op) && channel->transport == TIDE_TCP && !op->conn->matches_due) {
		head.flags |= TIDE_FRAME_AHEAD;
		head.carried = 0;
	}
	return head;
}

static bool fenced_off(const struct tide_op *op)
{
	const struct tide_conn *conn = op->conn;

	if (!(op->flags & FI_FENCE))
		return false;
	tide_list_each(struct tide_op, earlier, &conn->streaming, member) {
		if (earlier->tx_ctx)
			return true;
	}
	return !tide_list_empty(&conn->unacked);
}

static bool context_exists(const struct tide_op *op)
{
	return !op->frame.context || op->frame.context < op->conn->peer_rx_contexts;
}

bool tide_tx_begin(struct tide_op *op)
{
	struct tide_conn *conn = op->conn;
	struct head head = head_of(op, conn->channel);
	size_t length = head.prefix_size + head.carried;
	bool awaited =
		!tide_op_is_message(op) || (op->frame.flags | head.flags) & TIDE_FRAME_AWAITED;
	uint8_t *payload;

	if (tide_credit_cost(length) > tide_credits_tx_left(&conn->credits) || fenced_off(op) ||
	    !context_exists(op) || (awaited && !tide_reserve_admits_request(conn->worker)))
		return false;
	payload = tide_channel_reserve(conn->channel, length);
	if (!payload)
		return false;
	tide_copy_short(payload, head.prefix, head.prefix_size);
	tide_channel_fill(conn->channel, payload + head.prefix_size, &op->payload, 0, head.carried);

	op->frame.length = (uint32_t) length;
	op->frame.flags |= head.flags;
	if (awaited)
		tide_op_identify(op);
	tide_conn_emit(conn, op->frame);
	tide_credits_spend(&conn->credits, tide_credit_cost(length));
	tide_conn_count_out(conn, op->frame.type == TIDE_FRAME_ATOMIC && op->result.size
					  ? op->result.size
					  : op->payload.size + op->result.size);
	op->begun = true;
	op->sent = head.carried;
	if (head.flags & TIDE_FRAME_AHEAD)
		op->wanted = tide_min(op->payload.size, TIDE_FRAME_AHEAD_MAX);
	else
		op->wanted = tide_op_is_message(op) ? op->sent : op->payload.size;
	return true;
}

static bool lend_chunk(struct tide_op *op, struct tide_frame *frame)
{
	struct tide_conn *conn = op->conn;
	struct tide_buffer chunk;

	frame->credit = tide_conn_next_credit(conn);
	tide_buffer_slice(&op->payload, op->sent, frame->length, &chunk);
	if (!tide_stream_lend(conn->channel, frame, &chunk))
		return false;
	conn->credits.returned = frame->credit;
	op->lent_until = tide_stream_lent_until(conn->channel);
	return true;
}

static bool copy_chunk(struct tide_op *op, const struct tide_frame *frame)
{
	void *payload = tide_channel_reserve(op->conn->channel, frame->length);

	if (!payload)
		return false;
	tide_channel_fill(op->conn->channel, payload, &op->payload, op->sent, frame->length);
	tide_conn_emit(op->conn, *frame);
	return true;
}

/* A reply to a read is counted once it is out, and its memory may then be changed. */
static bool may_lend(const struct tide_op *op)
{
	return tide_channel_is_stream(op->conn->channel) &&
	       (op->tx_ctx || !op->rx_ctx->remote_reads);
}

/* In a stream of messages the answer holds nothing up, so the copy would be a waste. */
static bool may_end_early(const struct tide_op *op)
{
	return tide_op_is_message(op) && op->conn->unfinished == 1 &&
	       op->conn->channel->transport == TIDE_TCP &&
	       !(op->flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE));
}

/* Returns whether all that is wanted of the payload is out. */
static bool send_data(struct tide_op *op, size_t *budget)
{
	struct tide_channel *channel = op->conn->channel;
	struct tide_progress *progress = channel->progress;
	uint8_t ahead = op->pulled ? 0 : op->frame.flags & TIDE_FRAME_AHEAD;
	bool lends = may_lend(op);
	size_t chunk_max = tide_min(channel->chunk_max, lends ? SIZE_MAX : TIDE_FRAME_PAYLOAD_MAX);

	while (op->sent < op->wanted && (!progress->spare_bulk || ahead)) {
		struct tide_frame frame = {
			.length = (uint32_t) tide_min(op->wanted - op->sent, chunk_max),
			.type = TIDE_FRAME_DATA,
			.flags = op->tx_ctx ? ahead : TIDE_FRAME_READ_RESPONSE,
			.id = op->frame.id,
			.data = op->sent,
		};

		if (op->sent + frame.length == op->payload.size && may_end_early(op))
			frame.flags |= TIDE_FRAME_FIN_EARLY;
		if (!*budget) {
			progress->busy = true;
			break;
		}
		if (!(lends ? lend_chunk(op, &frame) : copy_chunk(op, &frame)))
			break;
		op->sent += frame.length;
		*budget -= tide_min(*budget, frame.length);
	}
	return op->sent == op->wanted;
}

static void move_to(struct tide_list *list, struct tide_op *op)
{
	tide_list_unlink(&op->member);
	tide_list_append(list, &op->member);
}

/* What goes ahead of a message's match may be in vain, so no request waits for it. */
static void send_ahead(struct tide_op *op, size_t *budget)
{
	struct tide_conn *conn = op->conn;

	if (op->sent == op->wanted ||
	    (tide_list_empty(&conn->streaming) && send_data(op, budget))) {
		move_to(&conn->unacked, op);
	} else {
		move_to(&conn->streaming, op);
		tide_conn_defer(conn);
	}
	tide_op_leave_backlog(op);
}

/* A write's data keeps its place in the queue, so that no request overtakes it. */
void tide_tx_requests(struct tide_conn *conn)
{
	size_t budget = BYTES_PER_PASS;

	tide_list_each(struct tide_op, op, &conn->queued, member) {
		if (!context_exists(op)) {
			tide_op_finish(op, FI_EINVAL);
			continue;
		}
		if (!tide_close_allows_requests(&conn->link.close) ||
		    (!op->begun && !tide_tx_begin(op)) ||
		    (!tide_op_is_message(op) && !send_data(op, &budget))) {
			tide_conn_defer(conn);
			break;
		}
		if (!op->frame.id)
			tide_op_finish(op, 0);
		else if (tide_op_is_message(op))
			send_ahead(op, &budget);
		else
			move_to(&conn->unacked, op);
	}
	tide_conn_update(conn);
}

static void send_streams(struct tide_conn *conn)
{
	size_t budget = BYTES_PER_PASS;

	tide_list_each(struct tide_op, op, &conn->streaming, member) {
		if (!send_data(op, &budget)) {
			tide_conn_defer(conn);
			break;
		}
		if (!op->tx_ctx)
			tide_ctrl_end_read(op, 0);
		else if (op->frame.flags & (TIDE_FRAME_FIN_ON_ARRIVAL | TIDE_FRAME_FIN_ON_MATCH))
			move_to(&conn->unacked, op);
		else
			tide_op_finish(op, 0);
	}
}

static void send_credit(struct tide_conn *conn)
{
	if (tide_channel_reserve(conn->channel, 0))
		tide_conn_emit(conn, (struct tide_frame){.type = TIDE_FRAME_CREDIT});
	else
		tide_conn_defer(conn);
}

void tide_tx_pump(struct tide_conn *conn)
{
	tide_ctrl_send_queued(conn);
	if (!tide_list_empty(&conn->queued))
		tide_tx_requests(conn);
	send_streams(conn);
	if (tide_credits_due(&conn->credits) && !tide_conn_withholds_credit(conn))
		send_credit(conn);
}

#include "proto/core/xfer.h"

#include "proto/core/ctrl.h"
#include "proto/rma/target.h"

static struct tide_inflow *start(const struct tide_envelope *envelope, size_t filled)
{
	struct tide_conn *conn = envelope->conn;
	struct tide_inflow *inflow = tide_reserve_take(conn->engine);

	inflow->envelope = *envelope;
	inflow->filled = filled;
	tide_list_append(&conn->inflows, &inflow->member);
	tide_hash_insert(&conn->engine->inflows_by_id, &inflow->by_id,
			 tide_conn_hash(conn, envelope->id));
	return inflow;
}

static void free_inflow(struct tide_inflow *inflow)
{
	struct tide_engine *engine = inflow->envelope.conn->engine;

	tide_list_unlink(&inflow->member);
	tide_hash_remove(&engine->inflows_by_id, &inflow->by_id);
	if (!inflow->slice.recv)
		tide_conn_reply_is_out(inflow->envelope.conn);
	tide_reserve_recycle(engine, &engine->blocks, inflow);
}

static bool all_is_coming(const struct tide_envelope *envelope)
{
	return envelope->expected && envelope->flags & TIDE_FRAME_AHEAD &&
	       envelope->size <= TIDE_FRAME_AHEAD_MAX;
}

void tide_inflow_pull(const struct tide_envelope *envelope, const struct tide_slice *slice,
		      const uint8_t *bytes, size_t length)
{
	struct tide_inflow *inflow = start(envelope, length);

	inflow->slice = *slice;
	inflow->regions.count = 0;
	/* First, so that the sender works while we copy. */
	if (!all_is_coming(envelope))
		tide_reply(envelope->conn,
			   &(struct tide_frame){.type = TIDE_FRAME_PULL,
						.flags = envelope->expected ? TIDE_FRAME_AHEAD : 0,
						.id = envelope->id,
						.data = slice->buffer.size});
	tide_buffer_write(&slice->buffer, 0, bytes, length);
}

void tide_inflow_expect_write(const struct tide_envelope *envelope,
			      const struct tide_buffer *memory, const struct tide_regions *regions,
			      size_t filled)
{
	struct tide_inflow *inflow = start(envelope, filled);

	inflow->slice = (struct tide_slice){.buffer = *memory};
	inflow->regions = *regions;
	tide_conn_owe_reply(envelope->conn);
	tide_conn_expose(envelope->conn);
}

struct tide_inflow *tide_inflow_find(struct tide_conn *conn, uint32_t id)
{
	uint64_t hash = tide_conn_hash(conn, id);

	tide_hash_each(struct tide_inflow, inflow, &conn->engine->inflows_by_id, hash, by_id) {
		if (inflow->envelope.conn == conn && inflow->envelope.id == id)
			return inflow;
	}
	return NULL;
}

static void answer_message(struct tide_envelope *envelope)
{
	const uint8_t asks = TIDE_FRAME_DONE_ON_ARRIVAL | TIDE_FRAME_DONE_ON_MATCH;

	if (envelope->flags & asks)
		tide_reply_done(envelope->conn, envelope->id, 0);
	envelope->flags &= (uint8_t) ~asks;
}

void tide_inflow_advance(struct tide_inflow *inflow, const struct tide_frame *frame)
{
	struct tide_envelope *envelope = &inflow->envelope;
	size_t missing;

	inflow->filled += frame->length;
	missing = inflow->slice.buffer.size - inflow->filled;
	if (frame->tag == TIDE_DATA_AWAITS_TRAILER)
		missing += sizeof(*frame);
	if (inflow->slice.recv &&
	    missing <= (frame->flags & TIDE_FRAME_DONE_EARLY ? TIDE_FRAME_TAIL_MAX : 0))
		answer_message(envelope);
	if (missing)
		return;
	if (inflow->slice.recv) {
		tide_recv_complete(envelope, &inflow->slice, 0);
	} else {
		tide_target_written(envelope, &inflow->regions);
		tide_reply_done(envelope->conn, envelope->id, 0);
	}
	free_inflow(inflow);
}

void tide_inflow_fail(struct tide_inflow *inflow, int error)
{
	tide_conn_recall(inflow->envelope.conn, &inflow->slice.buffer);
	if (inflow->slice.recv)
		tide_recv_complete(&inflow->envelope, &inflow->slice, error);
	free_inflow(inflow);
}

void tide_inflow_refuse(struct tide_inflow *inflow, int error, int their_error)
{
	tide_reply_done(inflow->envelope.conn, inflow->envelope.id, their_error);
	tide_inflow_fail(inflow, error);
}

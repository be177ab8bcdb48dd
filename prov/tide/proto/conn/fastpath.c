#include "proto/conn/fastpath.h"

#include "proto/rma/target.h"
#include "proto/rx/fastpath.h"
#include "proto/tx/fastpath.h"
#include "proto/tx/tx.h"

/* Regaining the same credit twice does no harm, so the general path can still follow. */
TIDE_INLINE bool is_next(struct tide_conn *conn, const volatile struct tide_record *record)
{
	return record->sequence == conn->channel->next_in &&
	       tide_credits_regain(&conn->credits, record->credit);
}

/* The frame's type. With flags, another context or another epoch, the value is above all types. */
TIDE_INLINE uint32_t plain_type(const struct tide_conn *conn, uint32_t kind)
{
	return kind ^ tide_record_kind(0, 0, 0, conn->channel->epoch);
}

TIDE_INLINE bool is_message(const struct tide_conn *conn, uint32_t kind)
{
	uint32_t type = plain_type(conn, kind & ~TIDE_KIND_CQ_DATA);

	return type == TIDE_FRAME_TAGGED || type == TIDE_FRAME_MESSAGE;
}

_Static_assert(TIDE_SHORT_RESULT_MAX == TIDE_RING_FIRST_LINE_MAX, "such a FIN is one line");

/* Whether a request may be served, and its FIN can go straight into the ring. */
TIDE_INLINE bool may_serve(const struct tide_conn *conn, uint32_t cost)
{
	return cost <= tide_credits_rx_left(&conn->credits) && conn->gate == TIDE_GATE_FAST_RING &&
	       !conn->ep->closing && !conn->rx.dropping && !conn->rx.provisional &&
	       tide_list_empty(&conn->ctrl.queued) &&
	       tide_ring_has_lines(&tide_shm_of(conn->channel)->writer);
}

static TIDE_NOINLINE __attribute__((flatten)) bool
take_access(struct tide_conn *conn, const volatile struct tide_record *record,
	    enum tide_frame_type type)
{
	uint32_t length = record->length, cost = tide_credit_cost(length);
	struct tide_frame fin = {.type = TIDE_FRAME_FIN, .id = record->id};
	struct tide_ring_writer *writer = &tide_shm_of(conn->channel)->writer;
	size_t fetched;

	if (tide_unlikely(length > TIDE_RING_FIRST_LINE_MAX || !may_serve(conn, cost)))
		return false;
	tide_ring_expect_reply(writer, length);
	if (!tide_target_serve_short(conn, type, (union tide_rma_form){.tag = record->tag},
				     (const void *) (record + 1), length, writer->draft, &fetched))
		return false;
	conn->channel->next_in++;
	tide_credits_charge(&conn->credits, cost);
	tide_credits_release(&conn->credits, cost);
	if (tide_fastpath_write(conn, fin, writer->draft, fetched))
		tide_fastpath_follow_up(conn, fetched);
	return true;
}

static TIDE_NOINLINE bool take_fin(struct tide_conn *conn,
				   const volatile struct tide_record *record)
{
	struct tide_frame fin = {.type = TIDE_FRAME_FIN,
				 .length = record->length,
				 .id = record->id,
				 .data = record->data};

	if (tide_unlikely(fin.length > TIDE_RING_FIRST_LINE_MAX))
		return false;
	conn->channel->next_in++;
	tide_tx_on_fin(conn, &fin, (const void *) (record + 1));
	return true;
}

TIDE_INLINE bool take_other(struct tide_conn *conn, const volatile struct tide_record *record,
			    uint32_t kind)
{
	uint32_t type = plain_type(conn, kind);

	if (type == TIDE_FRAME_FIN)
		return is_next(conn, record) && take_fin(conn, record);
	return type >= TIDE_FRAME_WRITE && type <= TIDE_FRAME_ATOMIC && is_next(conn, record) &&
	       take_access(conn, record, type);
}

bool tide_fastpath_take_line(struct tide_sink *sink, const volatile struct tide_record *record)
{
	struct tide_conn *conn = tide_container(sink, struct tide_conn, sink);
	uint32_t kind = record->kind;

	if (!is_message(conn, kind))
		return take_other(conn, record, kind);
	return is_next(conn, record) && tide_fastpath_take_message(conn, record, kind);
}

bool tide_fastpath_take_batch(struct tide_sink *sink, struct tide_ring_reader *reader)
{
	struct tide_conn *conn = tide_container(sink, struct tide_conn, sink);
	const volatile struct tide_record *record = tide_ring_peek(reader);
	uint32_t kind = record->kind;

	if (is_message(conn, kind))
		return is_next(conn, record) && tide_fastpath_take_messages(conn, reader, kind);
	if (!take_other(conn, record, kind))
		return false;
	reader->line++;
	return true;
}

#include "proto/conn/input.h"

#include "proto/conn/close.h"
#include "proto/core/ctrl.h"
#include "proto/rma/target.h"
#include "proto/rndv/rndv.h"
#include "proto/rx/fastpath.h"
#include "proto/rx/unexp.h"
#include "proto/tx/tx.h"

static struct tide_conn *conn_of(struct tide_sink *sink)
{
	return tide_container(sink, struct tide_conn, sink);
}

static bool is_message(const struct tide_frame *frame)
{
	return frame->type == TIDE_FRAME_MESSAGE || frame->type == TIDE_FRAME_TAGGED;
}

/* A drop mark (see struct tide_conn_rx) that no frame is past, so every request is dropped. */
#define WHILE_DRAINING UINT64_MAX

static void set_drop_marks(struct tide_conn *conn, const struct tide_srx *srx, uint64_t mark)
{
	const struct tide_ep *ep = conn->ep;

	conn->rx.dropping = false;
	for (size_t i = 0; i <= ep->rx_ctx_count; i++) {
		if (!srx || (i < ep->rx_ctx_count && ep->rx_ctxs[i].srx == srx))
			conn->rx.drop_marks[i] = mark;
		conn->rx.dropping |= conn->rx.drop_marks[i] != 0;
	}
}

uint64_t tide_conn_drop_arrived(struct tide_conn *conn, const struct tide_srx *srx)
{
	struct tide_channel *channel = conn->channel;
	uint64_t before = conn->rx.dropped;

	if (!channel || conn->ep->closing)
		return 0;
	conn->rx.queues = NULL; /* the fast path would not drop the input */
	set_drop_marks(conn, srx, WHILE_DRAINING);
	channel->ops->drain(channel);
	/* What the drain could not get at is dropped as it comes. */
	set_drop_marks(conn, srx, channel->ops->mark_input(channel));
	return conn->rx.dropped - before;
}

void tide_conn_stop_dropping(struct tide_conn *conn)
{
	set_drop_marks(conn, NULL, 0);
}

/* Whether a purge covers this request. It also clears the marks that the input has passed. */
static bool is_dropped(struct tide_conn *conn, const struct tide_frame *frame)
{
	uint64_t *marks = conn->rx.drop_marks;

	conn->rx.dropping = false;
	for (size_t i = 0; i <= conn->ep->rx_ctx_count; i++) {
		if (marks[i] && marks[i] != WHILE_DRAINING &&
		    conn->channel->ops->past_mark(conn->channel, marks[i]))
			marks[i] = 0;
		conn->rx.dropping |= marks[i] != 0;
	}
	return marks[is_message(frame) ? frame->context : conn->ep->rx_ctx_count];
}

static void drop_request(struct tide_conn *conn, const struct tide_frame *frame)
{
	tide_credits_release(&conn->credits, tide_credit_cost(frame->length));
	conn->rx.dropped += is_message(frame);
	if (!is_message(frame) || frame->flags & TIDE_FRAME_AWAITED)
		tide_ctrl_fin(conn, frame->id, FI_ECONNRESET);
}

/* Every earlier request has been served by now, but a message among them may be unmatched. */
static void take_flush(struct tide_conn *conn, const struct tide_frame *frame)
{
	tide_credits_release(&conn->credits, tide_credit_cost(frame->length));
	if (frame->flags & TIDE_FRAME_FIN_ON_MATCH)
		tide_unexp_flush(conn, frame->id);
	else
		tide_ctrl_fin(conn, frame->id, 0);
}

/* Returns false, with nothing done, for lack of memory. */
static bool serve_request(struct tide_conn *conn, const struct tide_frame *frame,
			  const void *payload, struct tide_search *search)
{
	struct tide_rx_ctx *rx_ctx = &conn->ep->rx_ctxs[frame->context];

	if (!tide_reserve_admits_request(conn->worker))
		return false;
	if (tide_unlikely(conn->ep->closing || (conn->rx.dropping && is_dropped(conn, frame))))
		drop_request(conn, frame);
	else if (is_message(frame))
		return tide_arrival_take_frame(conn, rx_ctx, frame, payload, search);
	else if (frame->type == TIDE_FRAME_FLUSH)
		take_flush(conn, frame);
	else
		return tide_target_serve(conn, rx_ctx, frame, payload);
	return true;
}

static TIDE_NOINLINE bool take_request(struct tide_conn *conn, const struct tide_frame *frame,
				       const void *payload, struct tide_search *search)
{
	uint32_t cost = tide_credit_cost(frame->length);

	if (cost > tide_credits_rx_left(&conn->credits)) {
		tide_channel_fail(conn->channel, "the peer overran its credit");
		return true;
	}
	if (frame->context >= conn->ep->rx_ctx_count) {
		tide_channel_fail(conn->channel, "a request is for a receive context that we lack");
		return true;
	}
	while (!serve_request(conn, frame, payload, search)) {
		if (!tide_unexp_free_headroom(conn->worker))
			return false;
	}
	tide_credits_charge(&conn->credits, cost);
	if (tide_credits_due(&conn->credits))
		tide_conn_defer(conn);
	return true;
}

bool tide_conn_place(struct tide_sink *sink, const struct tide_frame *frame, struct tide_buffer *to)
{
	return tide_rndv_place(conn_of(sink), frame, to);
}

bool tide_conn_place_ahead(struct tide_sink *sink, const struct tide_frame *frame,
			   struct tide_buffer *to, const void **mr_desc)
{
	return tide_rndv_place_ahead(conn_of(sink), frame, to, mr_desc);
}

static void take_data(struct tide_conn *conn, const struct tide_frame *frame, const void *payload)
{
	struct tide_xfer *write = tide_rndv_on_data(conn, frame, payload);

	if (write)
		tide_target_finish_write(write);
}

/*
 * The peer has cancelled a request, which is a transfer, an unexpected message or a long read,
 * unless it has ended already.
 */
static void take_abort(struct tide_conn *conn, uint32_t id)
{
	struct tide_xfer *xfer = tide_xfer_find(conn, id);

	if (xfer)
		tide_xfer_finish(xfer, FI_ECONNRESET);
	tide_unexp_abort(conn, id);
	tide_target_abort_read(conn, id);
}

static TIDE_NOINLINE bool take_other(struct tide_conn *conn, const struct tide_frame *frame,
				     const void *payload)
{
	switch (frame->type) {
	case TIDE_FRAME_DATA:
		take_data(conn, frame, payload);
		break;
	case TIDE_FRAME_CTS:
		tide_rndv_on_cts(conn, frame);
		break;
	case TIDE_FRAME_FIN:
		tide_tx_on_fin(conn, frame, payload);
		break;
	case TIDE_FRAME_ABORT:
		take_abort(conn, frame->id);
		break;
	case TIDE_FRAME_CREDIT:
		break;
	case TIDE_FRAME_REMOVED:
		if (!tide_reserve_admits_unexpected(conn->worker)) /* for the notice */
			return false;
		tide_ep_notify(conn, &(struct tide_link_change){.type = TIDE_CHANGE_REMOVED,
								.dropped = frame->data});
		break;
	case TIDE_FRAME_RETIRE:
	case TIDE_FRAME_READY:
	case TIDE_FRAME_STAY:
	case TIDE_FRAME_BYE:
		tide_conn_on_close_frame(conn, frame);
		break;
	default:
		tide_channel_fail(conn->channel, "a frame is of no known type");
	}
	return true;
}

bool tide_conn_deliver(struct tide_sink *sink, const struct tide_frame *frame, const void *payload)
{
	struct tide_conn *conn = conn_of(sink);
	struct tide_search search;

	assert(tide_worker_held(conn->worker));
	if (tide_unlikely(!tide_credits_regain(&conn->credits, frame->credit))) {
		tide_channel_fail(conn->channel, "the peer returned credit that it never had");
		return true;
	}
	search.done = false;
	if (is_message(frame) && tide_fastpath_receive(conn, frame, payload, &search))
		return true;
	if (frame->type >= TIDE_FRAME_MESSAGE && frame->type <= TIDE_FRAME_FLUSH)
		return take_request(conn, frame, payload, &search);
	return take_other(conn, frame, payload);
}

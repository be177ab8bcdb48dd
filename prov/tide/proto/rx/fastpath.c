#include "proto/rx/fastpath.h"

#include "proto/rx/unexp.h"
#include "transport/shm/ring_reader.h"

#define KIND_CQ_DATA tide_record_kind(0, TIDE_FRAME_CQ_DATA, 0, 0)
#define BATCH_CREDIT_MAX (TIDE_BATCH_MAX * tide_credit_cost(TIDE_RING_INLINE_MAX))

/* Where a connection's messages go, if they are for its first receive context. */
struct fastpath {
	const struct tide_srx *srx;
	struct tide_matcher *matcher;
	const struct tide_source *source;
	struct tide_cq *cq;
	uint64_t completion;
};

/* Returns false if a message needs more than a CQ entry: a count, an error, or a wake-up. */
TIDE_INLINE bool open_fastpath(struct fastpath *fastpath, const struct tide_rx_ctx *rx_ctx,
			       struct tide_peer_queues *queues, bool tagged)
{
	if (tide_unlikely(!queues || !rx_ctx->cq || rx_ctx->counter || rx_ctx->source_err))
		return false;
	*fastpath = (struct fastpath){queues->srx, &queues->srx->matchers[tagged],
				      &queues->sources[tagged], rx_ctx->cq, rx_ctx->completion};
	return tide_list_empty(&rx_ctx->cq->waitable.sleepers);
}

/* How a message fits a receive that wants a completion. */
enum fit {
	FIT_NONE,
	FIT_ALONE,
	FIT_SLICE /* in a multi-receive buffer that stays posted */
};

TIDE_INLINE enum fit fit_of(const struct fastpath *fastpath, const struct tide_recv *recv,
			    uint32_t length)
{
	uint64_t flags = (recv->flags | fastpath->completion) & (FI_COMPLETION | FI_MULTI_RECV);
	size_t size = recv->buffer.parts[0].iov_len;

	if (tide_likely(flags == FI_COMPLETION))
		return length <= size ? FIT_ALONE : FIT_NONE;
	return flags & FI_COMPLETION && length < size - recv->used &&
			       size - recv->used - length >= fastpath->srx->min_multi_recv
		       ? FIT_SLICE
		       : FIT_NONE;
}

/* Fills in the completion, and returns where the payload goes. */
TIDE_INLINE void *complete(struct tide_completion *completion, const struct tide_peer *source,
			   struct tide_recv *recv, enum fit fit, struct fi_cq_tagged_entry entry)
{
	entry.buf = recv->buffer.parts[0].iov_base;
	if (fit == FIT_SLICE) {
		entry.buf = (uint8_t *) entry.buf + recv->used;
		recv->used += entry.len;
	}
	tide_recv_describe(completion, recv, source, entry);
	return entry.buf;
}

/* Returns false if the message needs more than a copy and a completion. */
TIDE_INLINE bool fill(struct tide_conn *conn, const struct fastpath *fastpath,
		      struct tide_recv *recv, const struct tide_frame *frame, const void *payload)
{
	enum fit fit = fit_of(fastpath, recv, frame->length);
	struct fi_cq_tagged_entry entry = {
		.flags = tide_recv_flags(frame->type == TIDE_FRAME_TAGGED,
					 frame->flags & TIDE_FRAME_CQ_DATA),
		.len = frame->length,
		.data = frame->data,
		.tag = frame->tag};

	if (tide_unlikely(fit == FIT_NONE || !tide_cq_has_room(fastpath->cq)))
		return false;
	tide_copy(complete(tide_cq_append(fastpath->cq), conn->peer, recv, fit, entry), payload,
		  entry.len);
	if (fit == FIT_ALONE) {
		tide_match_unpost(fastpath->matcher, &recv->posted);
		tide_pool_put(&conn->worker->recvs, recv);
	}
	return true;
}

bool tide_fastpath_receive(struct tide_conn *conn, const struct tide_frame *frame,
			   const void *payload, struct tide_search *search)
{
	uint32_t cost = tide_credit_cost(frame->length);
	struct tide_posted *posted;
	struct fastpath fastpath;

	if (tide_unlikely(frame->flags & ~TIDE_FRAME_CQ_DATA || frame->context ||
			  cost > tide_credits_rx_left(&conn->credits) ||
			  !open_fastpath(&fastpath, conn->ep->rx_ctxs, conn->rx.queues,
					 frame->type == TIDE_FRAME_TAGGED)))
		return false;
	posted = tide_match_find_posted(fastpath.matcher, fastpath.source, frame->tag);
	*search = (struct tide_search){true, posted};
	if (posted ? !fill(conn, &fastpath, tide_container(posted, struct tide_recv, posted), frame,
			   payload)
		   : !tide_unexp_keep_plain(conn, frame, payload))
		return false;
	tide_credits_charge(&conn->credits, cost);
	tide_conn_count_in(conn, frame->length);
	tide_conn_release_credit(conn, cost);
	return true;
}

bool tide_fastpath_take_unexp(struct tide_recv *recv, struct tide_unexp *message)
{
	const struct tide_envelope *envelope = &message->envelope;
	bool with_data = envelope->flags & TIDE_FRAME_CQ_DATA;
	struct fastpath fastpath;

	if (tide_unlikely(!tide_unexp_is_plain(message) ||
			  !open_fastpath(&fastpath, envelope->rx_ctx, message->queues,
					 envelope->tagged) ||
			  fit_of(&fastpath, recv, message->length) != FIT_ALONE ||
			  !tide_cq_has_room(fastpath.cq)))
		return false;
	tide_copy(complete(tide_cq_append(fastpath.cq), envelope->peer, recv, FIT_ALONE,
			   (struct fi_cq_tagged_entry){
				   .flags = tide_recv_flags(envelope->tagged, with_data),
				   .len = message->length,
				   .data = with_data ? envelope->data : 0,
				   .tag = envelope->tag}),
		  message->bytes, message->length);
	tide_unexp_free_plain(message);
	return true;
}

__attribute__((flatten)) bool tide_fastpath_take_oldest(struct tide_srx *srx,
							struct tide_recv *recv, fi_addr_t source)
{
	bool tagged = tide_recv_is_tagged(recv);
	struct tide_list *all = &srx->matchers[tagged].unexp.all;
	struct tide_unexp *oldest = tide_list_first(all, struct tide_unexp, unexp.in_order);

	return oldest && tide_fastpath_source(srx, source, tagged, &recv->posted.selector.source) &&
	       tide_selects(&recv->posted.selector, oldest->unexp.source, oldest->unexp.tag) &&
	       tide_fastpath_take_unexp(recv, oldest);
}

/* Consecutive records of one type and flags. The checks that they share are made once. */
struct batch {
	struct fastpath fastpath;
	struct tide_ring_reader reader;
	uint32_t kind;
	uint32_t sequence;
	uint32_t bytes;
	union tide_cq_slot *slot;
};

/*
 * Adds the next record to the batch. Returns false to leave it, even if it is malformed, to
 * tide_conn_deliver. It calls no function, so that the batch stays in registers.
 */
TIDE_INLINE bool extend(struct tide_conn *conn, struct batch *batch, bool tagged)
{
	const volatile struct tide_record *record = tide_ring_peek(&batch->reader);
	uint32_t length = record->length;
	uint64_t tag = record->tag;
	struct tide_posted *posted;
	struct tide_recv *recv;
	enum fit fit;
	void *to;

	if (tide_unlikely(record->kind != batch->kind || record->sequence != batch->sequence ||
			  length > TIDE_RING_INLINE_MAX))
		return false;
	posted = tide_match_find_first(batch->fastpath.matcher, batch->fastpath.source, tag);
	if (tide_unlikely(!posted))
		return false;
	recv = tide_container(posted, struct tide_recv, posted);
	fit = fit_of(&batch->fastpath, recv, length);
	if (tide_unlikely(fit == FIT_NONE || !tide_credits_regain(&conn->credits, record->credit)))
		return false;

	to = complete(&batch->slot++->completion, conn->peer, recv, fit,
		      (struct fi_cq_tagged_entry){
			      .flags = tide_recv_flags(tagged, batch->kind & KIND_CQ_DATA),
			      .len = length,
			      .data = record->data,
			      .tag = tag});
	tide_copy_short(to, tide_ring_advance(&batch->reader, length), length);
	if (tide_likely(fit == FIT_ALONE)) {
		tide_match_unpost_recent(posted);
		tide_pool_keep(&conn->worker->recvs, recv);
	}
	batch->sequence++;
	batch->bytes += length;
	return true;
}

TIDE_INLINE bool take_batch(struct tide_conn *conn, struct tide_ring_reader *reader, uint32_t kind,
			    bool tagged)
{
	struct batch batch = {.reader = *reader, .kind = kind, .sequence = conn->channel->next_in};
	const union tide_cq_slot *end;
	uint32_t count, cost;

	if (tide_unlikely(
		    !open_fastpath(&batch.fastpath, conn->ep->rx_ctxs, conn->rx.queues, tagged) ||
		    !tide_cq_has_batch_room(batch.fastpath.cq, TIDE_BATCH_MAX) ||
		    !tide_pool_has_room(&conn->worker->recvs) ||
		    tide_credits_rx_left(&conn->credits) < BATCH_CREDIT_MAX))
		return false;
	batch.slot = &batch.fastpath.cq->slots[batch.fastpath.cq->tail];
	end = batch.slot + TIDE_BATCH_MAX;
	if (!extend(conn, &batch, tagged))
		return false;
	while (tide_ring_has_record(&batch.reader) && batch.slot != end &&
	       extend(conn, &batch, tagged))
		;
	count = batch.sequence - conn->channel->next_in;
	cost = batch.bytes + count * tide_credit_cost(0);
	reader->line = batch.reader.line;
	conn->channel->next_in = batch.sequence;
	batch.fastpath.cq->tail += count;
	tide_conn_note_use(conn);
	conn->traffic.messages_in += count;
	conn->traffic.bytes_in += batch.bytes;
	tide_credits_charge(&conn->credits, cost); /* within BATCH_CREDIT_MAX */
	tide_conn_release_credit(conn, cost);
	return true;
}

bool tide_fastpath_take_batch(struct tide_sink *sink, struct tide_ring_reader *reader)
{
	struct tide_conn *conn = tide_container(sink, struct tide_conn, sink);
	uint32_t kind = tide_ring_peek(reader)->kind;
	uint32_t type = (kind & ~KIND_CQ_DATA) ^ tide_record_kind(0, 0, 0, conn->channel->epoch);

	if (type == TIDE_FRAME_TAGGED)
		return take_batch(conn, reader, kind, true);
	return type == TIDE_FRAME_MESSAGE && take_batch(conn, reader, kind, false);
}

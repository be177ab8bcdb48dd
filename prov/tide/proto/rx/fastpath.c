#include "proto/rx/fastpath.h"

#include "proto/rx/unexp.h"
#include "transport/shm/ring_reader.h"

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

/* `posted` is the message's receive, or NULL if it has none. */
TIDE_INLINE bool fill_or_keep(struct tide_conn *conn, const struct fastpath *fastpath,
			      struct tide_posted *posted, const struct tide_frame *frame,
			      const void *payload)
{
	return posted ? fill(conn, fastpath, tide_container(posted, struct tide_recv, posted),
			     frame, payload)
		      : tide_unexp_keep_plain(conn, frame, payload);
}

/* Books messages whose credit has been checked, and goes back at once. */
TIDE_INLINE void count_in(struct tide_conn *conn, uint32_t messages, uint32_t bytes)
{
	uint32_t cost = bytes + messages * tide_credit_cost(0);

	assert(cost <= tide_credits_rx_left(&conn->credits));
	tide_conn_note_use(conn);
	conn->traffic.messages_in += messages;
	conn->traffic.bytes_in += bytes;
	conn->credits.charged += cost;
	tide_conn_release_credit(conn, cost);
}

bool tide_fastpath_receive(struct tide_conn *conn, const struct tide_frame *frame,
			   const void *payload, struct tide_search *search)
{
	struct fastpath fastpath;

	if (tide_unlikely(frame->flags & ~TIDE_FRAME_CQ_DATA || frame->context ||
			  tide_credit_cost(frame->length) > tide_credits_rx_left(&conn->credits) ||
			  !open_fastpath(&fastpath, conn->ep->rx_ctxs, conn->rx.queues,
					 frame->type == TIDE_FRAME_TAGGED)))
		return false;
	*search = (struct tide_search){
		true, tide_match_find_posted(fastpath.matcher, fastpath.source, frame->tag)};
	if (!fill_or_keep(conn, &fastpath, search->found, frame, payload))
		return false;
	count_in(conn, 1, frame->length);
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

/*
 * Completes the receive after the run in `slot`, and gives the place for the payload. Returns false
 * unless that receive is the message's. It makes no call, so that its callers stay in registers.
 */
TIDE_INLINE bool fill_next(struct tide_conn *conn, const struct fastpath *fastpath,
			   struct tide_match_run *run, union tide_cq_slot *slot,
			   struct fi_cq_tagged_entry entry, void **to)
{
	struct tide_posted *posted =
		tide_match_find_next(fastpath->matcher, *run, fastpath->source, entry.tag);
	struct tide_recv *recv;
	enum fit fit;

	if (tide_unlikely(!posted))
		return false;
	recv = tide_container(posted, struct tide_recv, posted);
	fit = fit_of(fastpath, recv, (uint32_t) entry.len);
	if (tide_unlikely(fit == FIT_NONE))
		return false;
	*to = complete(&slot->completion, conn->peer, recv, fit, entry);
	if (tide_likely(fit == FIT_ALONE))
		tide_match_extend_run(run, posted);
	return true;
}

TIDE_INLINE void free_run(struct tide_conn *conn, struct tide_matcher *matcher,
			  struct tide_match_run run)
{
	struct tide_posted *first, *last;

	_Static_assert(offsetof(struct tide_recv, posted) == 0, "a run is chained as a pool is");
	if (tide_unlikely(!run.count))
		return;
	first = tide_match_end_run(matcher, run, &last);
	tide_pool_keep_chain(&conn->worker->recvs, first, last, run.count);
}

TIDE_INLINE struct fi_cq_tagged_entry entry_of(const volatile struct tide_record *record,
					       uint64_t flags, uint32_t length)
{
	return (struct fi_cq_tagged_entry){
		.flags = flags, .len = length, .data = record->data, .tag = record->tag};
}

TIDE_INLINE bool take_line(struct tide_conn *conn, const volatile struct tide_record *record,
			   uint32_t kind, bool tagged)
{
	uint32_t length = record->length;
	struct tide_match_run run;
	struct fastpath fastpath;
	void *to;

	if (tide_unlikely(length > TIDE_RING_FIRST_LINE_MAX ||
			  tide_credit_cost(length) > tide_credits_rx_left(&conn->credits) ||
			  !open_fastpath(&fastpath, conn->ep->rx_ctxs, conn->rx.queues, tagged) ||
			  !tide_cq_has_room(fastpath.cq) ||
			  !tide_pool_has_room(&conn->worker->recvs)))
		return false;
	run = tide_match_start_run(fastpath.matcher);
	if (tide_unlikely(!fill_next(
		    conn, &fastpath, &run, tide_cq_slot(fastpath.cq, fastpath.cq->tail),
		    entry_of(record, tide_recv_flags(tagged, kind & TIDE_KIND_CQ_DATA), length),
		    &to)))
		return false;
	tide_copy_short(to, (const void *) (record + 1), length);
	free_run(conn, fastpath.matcher, run);
	fastpath.cq->tail++;
	conn->channel->next_in++;
	count_in(conn, 1, length);
	return true;
}

bool tide_fastpath_take_message(struct tide_conn *conn, const volatile struct tide_record *record,
				uint32_t kind)
{
	return (uint8_t) kind == TIDE_FRAME_TAGGED ? take_line(conn, record, kind, true)
						   : take_line(conn, record, kind, false);
}

/*
 * Takes the inline records of one kind and length that return no more credit and fill the oldest
 * receives, as far as the end of the ring.
 */
TIDE_INLINE bool take_alike(struct tide_conn *conn, const struct fastpath *fastpath,
			    struct tide_ring_reader *reader, uint32_t kind, bool tagged,
			    uint32_t length)
{
	const uint32_t credit = conn->credits.regained, lines = tide_ring_lines_for(length);
	const uint64_t flags = tide_recv_flags(tagged, kind & TIDE_KIND_CQ_DATA);
	const union tide_ring_line *line = tide_ring_line_at(reader->ring, reader->line);
	union tide_cq_slot *slot = &fastpath->cq->slots[fastpath->cq->tail];
	const union tide_cq_slot *end =
		slot + tide_min(TIDE_BATCH_MAX, tide_ring_records_to_end(reader, lines));
	struct tide_match_run run = tide_match_start_run(fastpath->matcher);
	uint32_t sequence = conn->channel->next_in, position = reader->line, count;

	do {
		const volatile struct tide_record *record = &line->record;
		void *to;

		if (tide_unlikely(record->kind != kind || record->length != length ||
				  record->sequence != sequence || record->credit != credit ||
				  !fill_next(conn, fastpath, &run, slot,
					     entry_of(record, flags, length), &to)))
			break;
		tide_copy_short(to, (const void *) (record + 1), length);
		sequence++;
		position += lines;
		line += lines;
	} while (++slot != end && tide_ring_line_holds(line, position));
	count = sequence - conn->channel->next_in;
	if (!count)
		return false;
	free_run(conn, fastpath->matcher, run);
	reader->line = position;
	conn->channel->next_in = sequence;
	fastpath->cq->tail += count;
	count_in(conn, count, count * length);
	return true;
}

TIDE_INLINE bool take_in_order(struct tide_conn *conn, const struct fastpath *fastpath,
			       struct tide_ring_reader *reader, uint32_t kind, bool tagged,
			       uint32_t length)
{
	if (tide_unlikely(length > TIDE_RING_INLINE_MAX ||
			  !tide_cq_has_batch_room(fastpath->cq, TIDE_BATCH_MAX) ||
			  !tide_pool_has_room(&conn->worker->recvs) ||
			  tide_credits_rx_left(&conn->credits) < BATCH_CREDIT_MAX))
		return false;
	/* One or two words get a loop of their own, in which the copy has no branch. */
	if (length >= 8 && length <= 16)
		return take_alike(conn, fastpath, reader, kind, tagged, length);
	return take_alike(conn, fastpath, reader, kind, tagged, length);
}

/* Takes the records of one kind that tide_fastpath_receive would, until the writer is due room. */
static TIDE_NOINLINE __attribute__((flatten)) bool take_any(struct tide_conn *conn,
							    struct fastpath fastpath,
							    struct tide_ring_reader *reader,
							    uint32_t kind)
{
	uint32_t credit = tide_credits_rx_left(&conn->credits), count = 0, bytes = 0;
	struct tide_ring_reader ahead = *reader;
	struct tide_posted *posted = NULL;
	uint64_t last_tag = 0;

	do {
		struct tide_frame frame;
		const void *payload = tide_ring_take(&ahead, &frame);

		if (tide_unlikely(!payload || tide_record_kind_of(&frame) != kind ||
				  frame.sequence != conn->channel->next_in + count ||
				  tide_credit_cost(frame.length) > credit ||
				  !tide_credits_regain(&conn->credits, frame.credit)))
			break;
		/* A tag that has just found no receive still has none. */
		if (!count || posted || frame.tag != last_tag)
			posted = tide_match_find_posted(fastpath.matcher, fastpath.source,
							frame.tag);
		last_tag = frame.tag;
		if (!fill_or_keep(conn, &fastpath, posted, &frame, payload))
			break;
		credit -= tide_credit_cost(frame.length);
		bytes += frame.length;
		reader->line = ahead.line;
		reader->bulk = ahead.bulk;
	} while (++count < TIDE_BATCH_MAX && !tide_ring_room_due(&ahead) &&
		 tide_ring_has_record(&ahead));
	conn->channel->next_in += count;
	count_in(conn, count, bytes);
	return count;
}

TIDE_INLINE bool take_batch(struct tide_conn *conn, struct tide_ring_reader *reader, uint32_t kind,
			    bool tagged)
{
	uint32_t length = tide_ring_peek(reader)->length;
	struct fastpath fastpath;

	if (tide_unlikely(!open_fastpath(&fastpath, conn->ep->rx_ctxs, conn->rx.queues, tagged)))
		return false;
	if (!take_in_order(conn, &fastpath, reader, kind, tagged, length))
		return take_any(conn, fastpath, reader, kind);
	/* Messages of mixed lengths would otherwise make a batch each. */
	if (tide_ring_has_record(reader) && tide_ring_peek(reader)->length != length)
		take_any(conn, fastpath, reader, kind);
	return true;
}

bool tide_fastpath_take_messages(struct tide_conn *conn, struct tide_ring_reader *reader,
				 uint32_t kind)
{
	return (uint8_t) kind == TIDE_FRAME_TAGGED ? take_batch(conn, reader, kind, true)
						   : take_batch(conn, reader, kind, false);
}

#include "proto/rx/fastpath.h"

#define KIND_CQ_DATA tide_record_kind(0, TIDE_FRAME_CQ_DATA, 0, 0)
#define RUN_CREDIT_MAX (TIDE_RUN_MAX * tide_credit_cost(TIDE_RING_INLINE_MAX))

/* Where a connection's messages go, if they are for the first receiver. */
struct plain {
	struct tide_matcher *matcher;
	const struct tide_source *source;
	struct tide_cq *cq;
	uint64_t completion;
};

/* False unless a completion is all that has to be reported, and nobody has to be woken for it. */
TIDE_INLINE bool open_plain(struct plain *plain, const struct tide_conn *conn, bool tagged)
{
	const struct tide_receiver *receiver = conn->port->receivers;
	struct tide_origin *origin = conn->origin;

	if (tide_unlikely(!origin || !receiver->cq || receiver->counter ||
			  receiver->names_strangers))
		return false;
	*plain = (struct plain){&origin->srx->matchers[tagged], &origin->sources[tagged],
				receiver->cq, receiver->completion};
	return tide_list_empty(&receiver->cq->waitable.sleepers);
}

TIDE_INLINE bool fits(const struct plain *plain, const struct tide_recv *recv, uint32_t length)
{
	return ((recv->flags | plain->completion) & (FI_COMPLETION | FI_MULTI_RECV)) ==
		       FI_COMPLETION &&
	       length <= recv->buffer.parts[0].iov_len;
}

TIDE_INLINE uint64_t flags_of(bool tagged, bool with_data)
{
	return FI_RECV | (tagged ? FI_TAGGED : FI_MSG) | (with_data ? FI_REMOTE_CQ_DATA : 0);
}

/* Returns where the payload goes. */
TIDE_INLINE void *complete(struct tide_completion *completion, const struct tide_conn *conn,
			   const struct tide_recv *recv, struct fi_cq_tagged_entry entry)
{
	entry.op_context = recv->context;
	entry.buf = recv->buffer.parts[0].iov_base;
	completion->entry = entry;
	completion->source = conn->peer->ticket;
	return entry.buf;
}

bool tide_plain_receive(struct tide_conn *conn, const struct tide_frame *frame, const void *payload)
{
	bool tagged = frame->type == TIDE_FRAME_TAGGED;
	uint32_t length = frame->length;
	struct tide_posted *posted;
	struct tide_recv *recv;
	struct plain plain;

	if (tide_unlikely(frame->flags & ~TIDE_FRAME_CQ_DATA || frame->context ||
			  !open_plain(&plain, conn, tagged) || !tide_cq_has_room(plain.cq)))
		return false;
	posted = tide_match_find_posted(plain.matcher, plain.source, frame->tag);
	if (!posted)
		return false;
	recv = tide_container(posted, struct tide_recv, posted);
	if (tide_unlikely(!fits(&plain, recv, length) ||
			  !tide_credits_charge(&conn->credits, tide_credit_cost(length))))
		return false;

	tide_copy(complete(tide_cq_append(plain.cq), conn, recv,
			   (struct fi_cq_tagged_entry){
				   .flags = flags_of(tagged, frame->flags & TIDE_FRAME_CQ_DATA),
				   .len = length,
				   .data = frame->data,
				   .tag = frame->tag}),
		  payload, length);
	tide_match_unpost(plain.matcher, posted);
	tide_pool_put(&conn->engine->recvs, recv);
	tide_conn_count_in(conn, length);
	tide_conn_release_credit(conn, tide_credit_cost(length));
	return true;
}

/* Records of one kind, for the oldest receives. What holds for them all is done once. */
struct run {
	struct plain plain;
	struct tide_ring_reader reader;
	uint32_t kind;
	uint32_t sequence;
	uint32_t bytes;
	union tide_cq_slot *slot;
};

/* Whatever it leaves, a fault too, is for tide_conn_deliver. It makes no call. */
TIDE_INLINE bool extend(struct tide_conn *conn, struct run *run, bool tagged)
{
	const volatile struct tide_record *record = tide_ring_peek(&run->reader);
	uint32_t length = record->length;
	uint64_t tag = record->tag;
	struct tide_posted *posted;
	struct tide_recv *recv;
	void *to;

	if (tide_unlikely(record->kind != run->kind || record->sequence != run->sequence ||
			  length > TIDE_RING_INLINE_MAX))
		return false;
	posted = tide_match_find_first(run->plain.matcher, run->plain.source, tag);
	if (tide_unlikely(!posted))
		return false;
	recv = tide_container(posted, struct tide_recv, posted);
	if (tide_unlikely(!fits(&run->plain, recv, length) ||
			  !tide_credits_regain(&conn->credits, record->credit)))
		return false;

	to = complete(
		&run->slot++->completion, conn, recv,
		(struct fi_cq_tagged_entry){.flags = flags_of(tagged, run->kind & KIND_CQ_DATA),
					    .len = length,
					    .data = record->data,
					    .tag = tag});
	tide_copy_short(to, tide_ring_step(&run->reader, length), length);
	tide_match_unpost_recent(posted);
	tide_pool_keep(&conn->engine->recvs, recv);
	tide_ring_read_ahead(&run->reader);
	run->sequence++;
	run->bytes += length;
	return true;
}

TIDE_INLINE bool take_run(struct tide_conn *conn, struct tide_ring_reader *reader, uint32_t kind,
			  bool tagged)
{
	struct run run = {.reader = *reader, .kind = kind, .sequence = conn->channel->next_in};
	const union tide_cq_slot *end;
	uint32_t count, cost;

	if (tide_unlikely(!open_plain(&run.plain, conn, tagged) ||
			  !tide_cq_has_run(run.plain.cq, TIDE_RUN_MAX) ||
			  !tide_pool_has_room(&conn->engine->recvs) ||
			  tide_credits_rx_left(&conn->credits) < RUN_CREDIT_MAX))
		return false;
	run.slot = &run.plain.cq->slots[run.plain.cq->tail];
	end = run.slot + TIDE_RUN_MAX;
	if (!extend(conn, &run, tagged))
		return false;
	while (tide_ring_has_record(&run.reader) && run.slot != end && extend(conn, &run, tagged))
		;
	count = run.sequence - conn->channel->next_in;
	cost = run.bytes + count * tide_credit_cost(0);
	reader->line = run.reader.line;
	conn->channel->next_in = run.sequence;
	run.plain.cq->tail += count;
	conn->traffic.messages_in += count;
	conn->traffic.bytes_in += run.bytes;
	tide_credits_charge(&conn->credits, cost); /* within RUN_CREDIT_MAX */
	tide_conn_release_credit(conn, cost);
	return true;
}

bool tide_plain_take_run(struct tide_sink *sink, struct tide_ring_reader *reader)
{
	struct tide_conn *conn = tide_container(sink, struct tide_conn, sink);
	uint32_t kind = tide_ring_peek(reader)->kind;
	uint32_t type = (kind & ~KIND_CQ_DATA) ^ tide_record_kind(0, 0, 0, conn->channel->epoch);

	if (type == TIDE_FRAME_TAGGED)
		return take_run(conn, reader, kind, true);
	return type == TIDE_FRAME_MESSAGE && take_run(conn, reader, kind, false);
}

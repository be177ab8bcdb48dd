#include "proto/recv.h"

#include "proto/foreign.h"
#include "proto/inflow.h"
#include "proto/message.h"
#include "proto/plain.h"
#include "proto/reply.h"

#define KINDS (FI_MSG | FI_TAGGED)
#define NO_COMPLETION (-1)

static bool is_tagged(const struct tide_recv *recv)
{
	return recv->flags & FI_TAGGED;
}

static void free_recv(struct tide_srx *srx, struct tide_recv *recv)
{
	tide_pool_put(&srx->engine->recvs, recv);
}

static struct tide_completion completion_of(const struct tide_recv *recv)
{
	return (struct tide_completion){
		.entry = {.op_context = recv->context, .flags = FI_RECV | (recv->flags & KINDS)}};
}

static void describe(struct tide_completion *completion, const struct tide_envelope *envelope)
{
	completion->entry.tag = envelope->tag;
	completion->source = envelope->peer->ticket;
	if (envelope->flags & TIDE_FRAME_CQ_DATA) {
		completion->entry.flags |= FI_REMOTE_CQ_DATA;
		completion->entry.data = envelope->data;
	}
}

static void report_failure(const struct tide_receiver *receiver,
			   const struct tide_completion *completion,
			   const struct tide_failure *failure)
{
	struct tide_cq *cq = tide_receiver_cq(receiver);

	if (cq)
		tide_cq_add_failure(cq, completion, failure);
}

/* Frees a receive that has no message, or no more. */
static void fail_unmatched(struct tide_srx *srx, struct tide_recv *recv, int error)
{
	struct tide_receiver *reporter = tide_srx_reporter(srx);
	struct tide_completion completion = completion_of(recv);

	completion.entry.flags |= recv->flags & FI_MULTI_RECV;
	completion.entry.tag = recv->posted.selector.tag;
	if (error != NO_COMPLETION)
		report_failure(reporter, &completion, &(struct tide_failure){.error = error});
	if (error != NO_COMPLETION && error != FI_ENOMSG)
		tide_counter_note(reporter->counter, true);
	free_recv(srx, recv);
}

void tide_recv_withdraw(struct tide_srx *srx, struct tide_recv *recv, int error)
{
	tide_match_unpost(&srx->matchers[is_tagged(recv)], &recv->posted);
	recv->unposted = true;
	recv->error = error ? error : NO_COMPLETION;
	if (!(recv->flags & FI_MULTI_RECV) || !recv->slices)
		fail_unmatched(srx, recv, recv->error);
}

static void report(const struct tide_envelope *envelope, const struct tide_recv *recv,
		   const struct tide_completion *completion, int error)
{
	const struct tide_receiver *receiver = envelope->receiver;
	struct tide_failure failure = {.error = error};
	struct tide_cq *cq = tide_receiver_cq(receiver);

	if (!error && completion->entry.len < envelope->size) {
		failure.error = FI_ETRUNC;
		failure.overflow = envelope->size - completion->entry.len;
	}
	tide_counter_note(receiver->counter, failure.error);
	if (!failure.error && receiver->names_strangers && !completion->source.table) {
		failure.error = FI_EADDRNOTAVAIL;
		failure.sender = envelope->peer->name.addr;
	}

	if (failure.error)
		report_failure(receiver, completion, &failure);
	else if (cq && ((recv->flags | tide_receiver_completion(receiver)) & FI_COMPLETION ||
			completion->entry.flags & FI_MULTI_RECV))
		tide_cq_add(cq, *completion);
}

void tide_recv_complete(const struct tide_envelope *envelope, const struct tide_slice *slice,
			int error)
{
	struct tide_srx *srx = envelope->receiver->srx;
	struct tide_recv *recv = slice->recv;
	struct tide_completion completion = completion_of(recv);
	bool multi = recv->flags & FI_MULTI_RECV;
	bool last = !multi || (!--recv->slices && recv->unposted);

	describe(&completion, envelope);
	completion.entry.len = error ? 0 : slice->buffer.size;
	completion.entry.buf = slice->buffer.parts[0].iov_base;
	if (multi && last && !recv->error)
		completion.entry.flags |= FI_MULTI_RECV;
	report(envelope, recv, &completion, error);

	if (multi && last && recv->error)
		fail_unmatched(srx, recv, recv->error);
	else if (last)
		free_recv(srx, recv);
}

/* Gives a message its part of a receive. Returns whether the receive can take no other. */
static bool cut_slice(const struct tide_srx *srx, struct tide_recv *recv, uint64_t size,
		      struct tide_slice *slice)
{
	size_t left;

	slice->recv = recv;
	if (!(recv->flags & FI_MULTI_RECV)) {
		slice->buffer.parts[0] = recv->buffer.parts[0];
		tide_buffer_slice(&recv->buffer, 0, size, &slice->buffer);
		return true;
	}
	left = recv->buffer.size - recv->used;
	tide_buffer_set(&slice->buffer, (uint8_t *) recv->buffer.parts[0].iov_base + recv->used,
			tide_min(size, left));
	recv->used += slice->buffer.size;
	left -= slice->buffer.size;
	recv->slices++;
	recv->unposted = !left || left < srx->min_multi_recv;
	return recv->unposted;
}

bool tide_recv_take(struct tide_origin *origin, const struct tide_envelope *envelope,
		    struct tide_slice *slice)
{
	struct tide_matcher *matcher = &origin->srx->matchers[envelope->tagged];
	struct tide_posted *posted =
		tide_match_find_posted(matcher, &origin->sources[envelope->tagged], envelope->tag);

	if (posted && cut_slice(origin->srx, tide_container(posted, struct tide_recv, posted),
				envelope->size, slice))
		tide_match_unpost(matcher, posted);
	return posted;
}

/* `bytes` are the message's first `length`. */
static void fill(const struct tide_envelope *envelope, const struct tide_slice *slice,
		 const uint8_t *bytes, size_t length)
{
	if (length < slice->buffer.size) {
		tide_inflow_pull(envelope, slice, bytes, length);
		return;
	}
	tide_buffer_write(&slice->buffer, 0, bytes, slice->buffer.size);
	tide_reply_if_awaited(envelope, 0);
	tide_recv_complete(envelope, slice, 0);
}

static bool take_waiting(struct tide_srx *srx, struct tide_recv *recv, struct tide_message *message)
{
	struct tide_slice slice;
	bool used_up = cut_slice(srx, recv, message->envelope.size, &slice);

	tide_message_unlink(message);
	if (tide_unlikely(message->foreign)) {
		tide_foreign_start(message, &slice);
		return used_up;
	}
	fill(&message->envelope, &slice, message->bytes, message->length);
	tide_message_free(message);
	return used_up;
}

static struct tide_message *find_waiting(struct tide_srx *srx, const struct tide_recv *recv)
{
	struct tide_waiting *waiting =
		tide_match_find_waiting(&srx->matchers[is_tagged(recv)], &recv->posted.selector);

	return waiting ? tide_container(waiting, struct tide_message, waiting) : NULL;
}

/* Sets the selector's source, or frees the receive. */
static int direct(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source)
{
	struct tide_entry *entry;
	struct tide_origin *origin;
	struct tide_peer *peer;

	recv->posted.selector.source = NULL;
	if (source == FI_ADDR_UNSPEC || !srx->directed)
		return 0;
	entry = srx->table ? tide_table_at(srx->table, source) : NULL;
	peer = entry ? tide_peer_of_entry(srx->table, entry) : NULL;
	origin = peer ? tide_origin_get(peer, srx) : NULL;
	if (!origin) {
		free_recv(srx, recv);
		return entry ? -FI_ENOMEM : -FI_EINVAL;
	}
	recv->posted.selector.source = &origin->sources[is_tagged(recv)];
	return 0;
}

/* Returns whether waiting messages have used the receive up. */
static bool match_waiting(struct tide_srx *srx, struct tide_recv *recv)
{
	struct tide_message *message;

	recv->unposted = false;
	recv->error = 0;
	recv->used = recv->slices = 0;
	while ((message = find_waiting(srx, recv))) {
		if (take_waiting(srx, recv, message))
			return true;
	}
	return false;
}

int tide_recv_post(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source)
{
	struct tide_matcher *matcher = &srx->matchers[is_tagged(recv)];
	int ret = direct(srx, recv, source);

	if (tide_unlikely(ret))
		return ret;
	if ((tide_list_empty(&matcher->waiting.all) && !(recv->flags & FI_MULTI_RECV)) ||
	    !match_waiting(srx, recv))
		tide_match_post(matcher, &recv->posted);
	return 0;
}

/* Completes a probe with what is known of the message, and none of its bytes. */
static void report_found(struct tide_srx *srx, struct tide_recv *recv,
			 const struct tide_envelope *envelope)
{
	struct tide_cq *cq = tide_receiver_cq(envelope->receiver);
	struct tide_completion completion = completion_of(recv);

	describe(&completion, envelope);
	completion.entry.len = envelope->size;
	if (cq)
		tide_cq_add(cq, completion);
	free_recv(srx, recv);
}

static void discard(struct tide_message *message)
{
	tide_message_unlink(message);
	tide_reply_if_awaited(&message->envelope, 0);
	if (message->foreign)
		tide_foreign_discard(message);
	else
		tide_message_free(message);
}

static int peek(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source, uint64_t flags)
{
	struct tide_message *message;
	int ret = direct(srx, recv, source);

	if (ret)
		return ret;
	message = find_waiting(srx, recv);
	if (!message) {
		fail_unmatched(srx, recv, FI_ENOMSG);
		return 0;
	}
	if (flags & FI_CLAIM)
		tide_message_claim(message, recv->context);
	report_found(srx, recv, &message->envelope);
	if (flags & FI_DISCARD)
		discard(message);
	return 0;
}

static int claim(struct tide_srx *srx, struct tide_recv *recv, uint64_t flags)
{
	struct tide_message *message = tide_message_find_claim(srx, recv->context);

	if (!message) {
		free_recv(srx, recv);
		return -FI_EINVAL;
	}
	if (message->error) {
		fail_unmatched(srx, recv, message->error);
		tide_message_free_tombstone(srx, message);
	} else if (flags & FI_DISCARD) {
		report_found(srx, recv, &message->envelope);
		discard(message);
	} else {
		take_waiting(srx, recv, message);
	}
	return 0;
}

int tide_recv_probe(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source, uint64_t flags)
{
	return flags & FI_PEEK ? peek(srx, recv, source, flags) : claim(srx, recv, flags);
}

/* False if the frame is malformed. Moves *payload and *length past a long message's size. */
static bool open_envelope(struct tide_envelope *envelope, const uint8_t **payload, size_t *length)
{
	envelope->size = *length;
	if (!(envelope->flags & TIDE_FRAME_LONG))
		return true;
	if (*length < sizeof(envelope->size))
		return false;
	memcpy(&envelope->size, *payload, sizeof(envelope->size));
	*payload += sizeof(envelope->size);
	*length -= sizeof(envelope->size);
	return envelope->size > *length && envelope->size <= TIDE_MESSAGE_MAX;
}

static TIDE_NOINLINE void take_message(struct tide_conn *conn, struct tide_origin *origin,
				       struct tide_receiver *receiver, struct tide_recv *recv,
				       const struct tide_frame *frame, const uint8_t *payload)
{
	struct tide_envelope envelope = tide_envelope_of(conn, receiver, frame);
	size_t length = frame->length;
	struct tide_slice slice;

	if (!open_envelope(&envelope, &payload, &length)) {
		tide_channel_fail(conn->channel, "a long message has an impossible size");
		return;
	}
	tide_conn_count_in(conn, envelope.size);
	if (!recv) {
		tide_message_keep(origin, &envelope, payload, length,
				  tide_credit_cost(frame->length));
		return;
	}
	tide_credits_release(&conn->credits, tide_credit_cost(frame->length));
	if (cut_slice(receiver->srx, recv, envelope.size, &slice))
		tide_match_unpost(&receiver->srx->matchers[envelope.tagged], &recv->posted);
	envelope.expected = slice.buffer.size == envelope.size;
	fill(&envelope, &slice, payload, length);
}

TIDE_NOINLINE void tide_plain_copy_and_free(void *to, const void *payload, size_t length,
					    struct tide_recv *recv)
{
	tide_copy(to, payload, length);
	tide_free(recv);
}

void tide_recv_on_message(struct tide_conn *conn, struct tide_receiver *receiver,
			  const struct tide_frame *frame, const uint8_t *payload)
{
	bool tagged = frame->type == TIDE_FRAME_TAGGED;
	struct tide_srx *srx = receiver->srx;
	struct tide_origin *origin = tide_origin_find(conn->peer, srx);
	struct tide_posted *posted;
	struct tide_recv *recv;

	if (tide_unlikely(!origin)) {
		origin = tide_origin_get(conn->peer, srx);
		if (!origin) {
			tide_channel_fail(conn->channel, "out of memory");
			return;
		}
	}
	posted = tide_match_find_posted(&srx->matchers[tagged], &origin->sources[tagged],
					frame->tag);
	recv = posted ? tide_container(posted, struct tide_recv, posted) : NULL;
	if (receiver == conn->port->receivers && !conn->dropping)
		conn->origin = origin;
	if (recv && tide_plain_fits(receiver, recv, frame)) {
		tide_match_unpost(&srx->matchers[tagged], posted);
		tide_plain_take(conn, receiver, recv, frame, payload, tagged);
	} else {
		take_message(conn, origin, receiver, recv, frame, payload);
	}
}

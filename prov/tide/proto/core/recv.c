#include "proto/core/recv.h"

#define NO_COMPLETION (-1)

_Static_assert(sizeof(struct tide_recv) <= TIDE_BLOCK_SIZE, "a block holds a receive");

static struct tide_completion completion_of(const struct tide_recv *recv,
					    const struct tide_envelope *envelope, void *buffer,
					    size_t length)
{
	bool with_data = envelope->flags & TIDE_FRAME_CQ_DATA;
	struct tide_completion completion;

	tide_recv_describe(
		&completion, recv, envelope->peer,
		(struct fi_cq_tagged_entry){.flags = tide_recv_flags(envelope->tagged, with_data),
					    .len = length,
					    .buf = buffer,
					    .data = with_data ? envelope->data : 0,
					    .tag = envelope->tag});
	return completion;
}

static void report_failure(const struct tide_rx_ctx *rx_ctx,
			   const struct tide_completion *completion,
			   const struct tide_failure *failure)
{
	struct tide_cq *cq = tide_rx_ctx_cq(rx_ctx);

	if (cq)
		tide_cq_write(rx_ctx->srx->worker, cq, completion, failure);
}

void tide_recv_fail(struct tide_srx *srx, struct tide_recv *recv, int error)
{
	struct tide_rx_ctx *reporter = tide_srx_reporter(srx);
	struct tide_completion completion = {
		.entry = {.op_context = recv->context,
			  .flags = FI_RECV | (recv->flags & (FI_MSG | FI_TAGGED | FI_MULTI_RECV)),
			  .tag = recv->posted.selector.tag}};

	if (error != NO_COMPLETION)
		report_failure(reporter, &completion, &(struct tide_failure){.error = error});
	if (error != NO_COMPLETION && error != FI_ENOMSG)
		tide_cntr_note_error(reporter->counter);
	tide_recv_free(srx, recv);
}

void tide_recv_withdraw(struct tide_srx *srx, struct tide_recv *recv, int error)
{
	tide_match_unpost(&srx->matchers[tide_recv_is_tagged(recv)], &recv->posted);
	recv->unposted = true;
	recv->error = error ? error : NO_COMPLETION;
	if (!(recv->flags & FI_MULTI_RECV) || !recv->slices)
		tide_recv_fail(srx, recv, recv->error);
}

/* Under FI_SOURCE_ERR, a success from a peer that is not in the AV becomes an error entry. */
static void check_source(const struct tide_envelope *envelope, struct tide_failure *failure)
{
	if (!failure->error && envelope->rx_ctx->source_err && !envelope->peer->av_id.av) {
		failure->error = FI_EADDRNOTAVAIL;
		failure->source = envelope->peer->name.addr;
		failure->key_id =
			failure->source.auth_key
				? envelope->peer->av->table->key_ids[failure->source.auth_key - 1]
				: FI_ADDR_NOTAVAIL;
	}
}

void tide_recv_report_cq_data(const struct tide_envelope *envelope, uint64_t kind)
{
	struct tide_cq *cq = tide_rx_ctx_cq(envelope->rx_ctx);
	struct tide_failure failure = {0};
	struct tide_completion completion = {
		.entry = {.flags = kind | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
			  .len = envelope->size,
			  .data = envelope->data},
		.source = envelope->peer->av_id};

	check_source(envelope, &failure);
	if (cq)
		tide_cq_write(envelope->rx_ctx->srx->worker, cq, &completion,
			      failure.error ? &failure : NULL);
}

static void report(const struct tide_envelope *envelope, const struct tide_recv *recv,
		   const struct tide_completion *completion, int error)
{
	const struct tide_rx_ctx *rx_ctx = envelope->rx_ctx;
	struct tide_failure failure = {.error = error};
	struct tide_cq *cq = tide_rx_ctx_cq(rx_ctx);

	if (!error && completion->entry.len < envelope->size) {
		failure.error = FI_ETRUNC;
		failure.overflow = envelope->size - completion->entry.len;
	}
	if (failure.error)
		tide_cntr_note_error(rx_ctx->counter);
	else
		tide_cntr_note(rx_ctx->counter, envelope->size);
	check_source(envelope, &failure);

	if (failure.error)
		report_failure(rx_ctx, completion, &failure);
	else if (cq && ((recv->flags | tide_rx_ctx_completion(rx_ctx)) & FI_COMPLETION ||
			completion->entry.flags & FI_MULTI_RECV))
		tide_cq_add(rx_ctx->srx->worker, cq, *completion);
}

void tide_recv_complete(const struct tide_envelope *envelope, const struct tide_slice *slice,
			int error)
{
	struct tide_srx *srx = envelope->rx_ctx->srx;
	struct tide_recv *recv = slice->recv;
	struct tide_completion completion = completion_of(
		recv, envelope, slice->buffer.parts[0].iov_base, error ? 0 : slice->buffer.size);
	bool multi = recv->flags & FI_MULTI_RECV;
	bool last = !multi || (!--recv->slices && recv->unposted);

	if (multi && last && !recv->error)
		completion.entry.flags |= FI_MULTI_RECV;
	report(envelope, recv, &completion, error);

	if (multi && last && recv->error)
		tide_recv_fail(srx, recv, recv->error);
	else if (last)
		tide_recv_free(srx, recv);
}

bool tide_recv_cut_slice(const struct tide_srx *srx, struct tide_recv *recv, uint64_t size,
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

void tide_recv_report_found(struct tide_srx *srx, struct tide_recv *recv,
			    const struct tide_envelope *envelope)
{
	struct tide_cq *cq = tide_rx_ctx_cq(envelope->rx_ctx);

	if (cq)
		tide_cq_add(srx->worker, cq, completion_of(recv, envelope, NULL, envelope->size));
	tide_recv_free(srx, recv);
}

static struct tide_recv *recv_of(struct tide_posted *posted)
{
	return posted ? tide_container(posted, struct tide_recv, posted) : NULL;
}

void tide_srx_end_posted(struct tide_srx *srx, int error)
{
	for (size_t i = 0; i < tide_count(srx->matchers); i++) {
		struct tide_recv *recv;

		while ((recv = recv_of(tide_match_next_posted(&srx->matchers[i], NULL))))
			tide_recv_withdraw(srx, recv, error);
	}
}

void tide_srx_cancel_for_keys(struct tide_srx *srx, uint64_t keys)
{
	for (size_t i = 0; keys && i < tide_count(srx->matchers); i++) {
		struct tide_posted *next = tide_match_next_posted(&srx->matchers[i], NULL), *posted;

		while ((posted = next)) {
			next = tide_match_next_posted(&srx->matchers[i], posted);
			if (posted->selector.group &&
			    keys & tide_keyring_bit(posted->selector.group))
				tide_recv_withdraw(srx, recv_of(posted), FI_ECANCELED);
		}
	}
}

static const void *context_of(const struct tide_posted *posted)
{
	return tide_container(posted, struct tide_recv, posted)->context;
}

bool tide_srx_cancel(struct tide_srx *srx, const void *context)
{
	for (size_t i = 0; i < tide_count(srx->matchers); i++) {
		struct tide_recv *recv =
			recv_of(tide_match_find_context(&srx->matchers[i], context, context_of));

		if (recv) {
			tide_recv_withdraw(srx, recv, FI_ECANCELED);
			return true;
		}
	}
	return false;
}

uint64_t tide_peer_queues_end_posted(struct tide_peer_queues *queues, int error)
{
	uint64_t count = 0;

	for (size_t i = 0; i < tide_count(queues->sources); i++) {
		tide_list_each(struct tide_posted, posted, &queues->sources[i].posted, of_source) {
			tide_recv_withdraw(queues->srx, recv_of(posted), error);
			count++;
		}
	}
	return count;
}

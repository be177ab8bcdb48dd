#include "proto/core/recv.h"

#include "proto/core/ctrl.h"
#include "proto/core/xfer.h"

#define KINDS (FI_MSG | FI_TAGGED)
#define NO_COMPLETION (-1)

static struct tide_completion completion_of(const struct tide_recv *recv)
{
	return (struct tide_completion){
		.entry = {.op_context = recv->context, .flags = FI_RECV | (recv->flags & KINDS)}};
}

static void describe(struct tide_completion *completion, const struct tide_envelope *envelope)
{
	completion->entry.tag = envelope->tag;
	completion->source = envelope->peer->av_id;
	if (envelope->flags & TIDE_FRAME_CQ_DATA) {
		completion->entry.flags |= FI_REMOTE_CQ_DATA;
		completion->entry.data = envelope->data;
	}
}

static void report_failure(const struct tide_rx_ctx *rx_ctx,
			   const struct tide_completion *completion,
			   const struct tide_failure *failure)
{
	struct tide_cq *cq = tide_rx_ctx_cq(rx_ctx);

	if (cq)
		tide_cq_write(cq, completion, failure);
}

void tide_recv_fail(struct tide_srx *srx, struct tide_recv *recv, int error)
{
	struct tide_rx_ctx *reporter = tide_srx_reporter(srx);
	struct tide_completion completion = completion_of(recv);

	completion.entry.flags |= recv->flags & FI_MULTI_RECV;
	completion.entry.tag = recv->posted.selector.tag;
	if (error != NO_COMPLETION)
		report_failure(reporter, &completion, &(struct tide_failure){.error = error});
	if (error != NO_COMPLETION && error != FI_ENOMSG)
		tide_cntr_note(reporter->counter, true);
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
	tide_cntr_note(rx_ctx->counter, failure.error);
	if (!failure.error && rx_ctx->source_err && !completion->source.av) {
		failure.error = FI_EADDRNOTAVAIL;
		failure.source = envelope->peer->name.addr;
	}

	if (failure.error)
		report_failure(rx_ctx, completion, &failure);
	else if (cq && ((recv->flags | tide_rx_ctx_completion(rx_ctx)) & FI_COMPLETION ||
			completion->entry.flags & FI_MULTI_RECV))
		tide_cq_add(cq, *completion);
}

void tide_recv_complete(const struct tide_envelope *envelope, const struct tide_slice *slice,
			int error)
{
	struct tide_srx *srx = envelope->rx_ctx->srx;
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

void tide_recv_fill(const struct tide_envelope *envelope, const struct tide_slice *slice,
		    const uint8_t *bytes, size_t length)
{
	if (length < slice->buffer.size) {
		tide_xfer_pull(envelope, slice, bytes, length);
		return;
	}
	tide_buffer_write(&slice->buffer, 0, bytes, slice->buffer.size);
	tide_ctrl_fin_if_awaited(envelope, 0);
	tide_recv_complete(envelope, slice, 0);
}

void tide_recv_report_found(struct tide_srx *srx, struct tide_recv *recv,
			    const struct tide_envelope *envelope)
{
	struct tide_cq *cq = tide_rx_ctx_cq(envelope->rx_ctx);
	struct tide_completion completion = completion_of(recv);

	describe(&completion, envelope);
	completion.entry.len = envelope->size;
	if (cq)
		tide_cq_add(cq, completion);
	tide_recv_free(srx, recv);
}

#include "proto/rma/target.h"

#include "proto/core/ctrl.h"
#include "proto/core/xfer.h"
#include "proto/rma/arithmetic.h"

/* A request, copied out of the peer's reach and taken apart. */
struct request {
	struct tide_envelope envelope;
	union tide_access_tag form;
	size_t span_count;
	struct tide_span spans[TIDE_IOV_MAX];
	const uint8_t *bytes; /* what follows the spans */
	size_t length;
	struct tide_regions regions;
	struct tide_buffer memory;
};

static bool parse(struct request *request, const struct tide_frame *frame, const uint8_t *payload)
{
	size_t count, size;

	request->form.tag = frame->tag;
	count = request->span_count = request->form.span_count;
	size = count * sizeof(struct tide_span);
	if (count > TIDE_IOV_MAX || frame->length < size)
		return false;
	request->bytes = payload + size;
	request->length = frame->length - size;
	request->envelope.size = 0;
	for (size_t i = 0; i < count; i++) {
		memcpy(&request->spans[i], payload + i * sizeof(struct tide_span),
		       sizeof(struct tide_span));
		if (request->spans[i].size > TIDE_MESSAGE_MAX)
			return false;
		request->envelope.size += request->spans[i].size;
	}
	return true;
}

static bool permit(struct request *request, uint64_t access)
{
	struct tide_conn *conn = request->envelope.conn;

	tide_conn_count_in(conn, request->envelope.size);
	if (tide_regions_resolve(conn->engine, request->spans, request->span_count, access,
				 &request->regions, &request->memory))
		return true;
	tide_reply_done(conn, request->envelope.id, FI_EACCES);
	return false;
}

static void report_write(const struct tide_envelope *envelope, const struct tide_regions *regions,
			 uint64_t kind)
{
	struct tide_cq *cq = tide_receiver_cq(envelope->receiver);

	for (size_t i = 0; i < regions->count; i++) {
		bool counted = false;

		for (size_t j = 0; j < i; j++)
			counted |= regions->of_span[j] == regions->of_span[i];
		if (!counted)
			tide_counter_note(regions->of_span[i]->writes, false);
	}
	if (cq && envelope->flags & TIDE_FRAME_CQ_DATA)
		tide_cq_add(cq, (struct tide_completion){
					{.flags = kind | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
					 .len = envelope->size,
					 .data = envelope->data},
					envelope->peer->ticket});
}

void tide_target_written(const struct tide_envelope *envelope, const struct tide_regions *regions)
{
	tide_counter_note(envelope->receiver->remote_writes, false);
	report_write(envelope, regions, FI_RMA);
}

static bool serve_write(struct request *request)
{
	const struct tide_envelope *envelope = &request->envelope;

	if (request->length > envelope->size)
		return false;
	if (!permit(request, FI_REMOTE_WRITE))
		return true;
	tide_buffer_write(&request->memory, 0, request->bytes, request->length);
	if (request->length == envelope->size) {
		tide_target_written(envelope, &request->regions);
		tide_reply_done(envelope->conn, envelope->id, 0);
	} else {
		tide_inflow_expect_write(envelope, &request->memory, &request->regions,
					 request->length);
	}
	return true;
}

static bool serve_read(struct request *request)
{
	if (request->length)
		return false;
	if (permit(request, FI_REMOTE_READ))
		tide_reply_read(&request->envelope, &request->memory, &request->regions);
	return true;
}

static size_t operand_count(union tide_access_tag form)
{
	if (form.kind == TIDE_ATOMIC_COMPARE)
		return 2;
	return form.op == FI_ATOMIC_READ ? 0 : 1;
}

static void apply(const struct request *request, size_t element, uint8_t *results)
{
	size_t operands = operand_count(request->form), done = 0;

	for (size_t i = 0; i < request->memory.count; i++) {
		const struct iovec *part = &request->memory.parts[i];
		const uint8_t *operand = operands ? request->bytes + done : NULL;

		tide_arithmetic_apply(request->form.op, request->form.datatype, part->iov_base,
				      operand,
				      operands == 2 ? operand + request->memory.size : NULL,
				      results ? results + done : NULL, part->iov_len / element);
		done += part->iov_len;
	}
}

static bool atomic_is_valid(const struct request *request, size_t element)
{
	if (request->envelope.size > TIDE_ATOMIC_MAX ||
	    request->length != operand_count(request->form) * request->envelope.size)
		return false;
	for (size_t i = 0; i < request->span_count; i++) {
		if (request->spans[i].size % element)
			return false;
	}
	return true;
}

static bool serve_atomic(struct request *request)
{
	const struct tide_envelope *envelope = &request->envelope;
	union tide_access_tag form = request->form;
	bool fetches = form.kind != TIDE_ATOMIC_WRITE, writes = operand_count(form);
	size_t element = form.kind <= TIDE_ATOMIC_COMPARE
				 ? tide_arithmetic_size(form.kind, form.op, form.datatype)
				 : 0;
	uint8_t results[TIDE_ATOMIC_MAX];
	struct tide_buffer fetched;

	if (!element || !atomic_is_valid(request, element))
		return false;
	if (!permit(request, (fetches ? FI_REMOTE_READ : 0) | (writes ? FI_REMOTE_WRITE : 0)))
		return true;
	apply(request, element, fetches ? results : NULL);
	tide_counter_note(fetches ? envelope->receiver->remote_reads
				  : envelope->receiver->remote_writes,
			  false);
	if (writes)
		report_write(envelope, &request->regions, FI_ATOMIC);
	tide_buffer_set(&fetched, results, fetches ? envelope->size : 0);
	tide_reply_fetched(envelope->conn, envelope->id, &fetched);
	return true;
}

bool tide_target_serve(struct tide_conn *conn, struct tide_receiver *receiver,
		       const struct tide_frame *frame, const uint8_t *payload)
{
	struct request request;
	bool valid;

	tide_envelope_init(&request.envelope, conn, receiver, frame);
	request.regions.count = request.memory.count = request.memory.size = 0;
	valid = parse(&request, frame, payload);
	if (valid && frame->type != TIDE_FRAME_WRITE &&
	    !tide_reply_prepare(conn, request.envelope.size))
		return false;
	tide_credits_release(&conn->credits, tide_credit_cost(frame->length));
	if (valid && frame->type == TIDE_FRAME_WRITE)
		valid = serve_write(&request);
	else if (valid && frame->type == TIDE_FRAME_READ)
		valid = serve_read(&request);
	else if (valid)
		valid = serve_atomic(&request);
	if (!valid)
		tide_channel_fail(conn->channel, "a request for remote memory is malformed");
	return true;
}

#include "proto/rma/target.h"

#include "proto/core/ctrl.h"
#include "proto/core/op.h"
#include "proto/rma/arithmetic.h"

/* An RMA or atomic request. Its header is copied, since a peer could change it in shared memory. */
struct request {
	struct tide_envelope envelope;
	union tide_rma_form form;
	size_t rma_iov_count;
	struct tide_rma_iov rma_iov[TIDE_IOV_MAX];
	const uint8_t *bytes; /* what follows the rma_iov array */
	size_t length;
	struct tide_mr_set mrs;
	struct tide_buffer memory;
};

/* Copies the ranges out, and returns how many bytes they took, or 0 if those are not there. */
static size_t take_ranges(struct request *request, const uint8_t *payload, size_t length)
{
	size_t count = request->form.rma_iov_count;
	struct tide_rma_start start;

	if (!count && length >= sizeof(start)) {
		memcpy(&start, payload, sizeof(start));
		request->rma_iov[0] =
			(struct tide_rma_iov){start.address, request->form.size, start.key};
		request->rma_iov_count = 1;
		return sizeof(start);
	}
	if (count > TIDE_IOV_MAX || length < count * sizeof(struct tide_rma_iov))
		return 0;
	for (size_t i = 0; i < count; i++)
		memcpy(&request->rma_iov[i], payload + i * sizeof(struct tide_rma_iov),
		       sizeof(struct tide_rma_iov));
	request->rma_iov_count = count;
	return count * sizeof(struct tide_rma_iov);
}

static bool parse(struct request *request, const struct tide_frame *frame, const uint8_t *payload)
{
	size_t taken;

	request->form.tag = frame->tag;
	taken = take_ranges(request, payload, frame->length);
	if (!taken)
		return false;
	request->bytes = payload + taken;
	request->length = frame->length - taken;
	request->envelope.size = 0;
	for (size_t i = 0; i < request->rma_iov_count; i++) {
		if (request->rma_iov[i].size > TIDE_MESSAGE_MAX)
			return false;
		request->envelope.size += request->rma_iov[i].size;
	}
	return true;
}

/*
 * The application may be watching the memory while the service thread writes it, and must see
 * accesses in their order. x86-64 needs no instruction for that, and ThreadSanitizer has no fences.
 */
static void order_after_earlier_accesses(void)
{
#ifndef __SANITIZE_THREAD__
	atomic_thread_fence(memory_order_acq_rel);
#endif
}

/*
 * A word gets one store. A copy may make two, and the second could undo the reset of a flag that
 * the application has just seen.
 */
TIDE_INLINE void write_short(void *to, const void *from, size_t size)
{
	if (size == sizeof(uint64_t))
		memcpy(to, from, sizeof(uint64_t));
	else if (size == sizeof(uint32_t))
		memcpy(to, from, sizeof(uint32_t));
	else if (size == sizeof(uint16_t))
		memcpy(to, from, sizeof(uint16_t));
	else if (size == sizeof(uint8_t))
		memcpy(to, from, sizeof(uint8_t));
	else
		tide_copy_short(to, from, size);
}

/* Nothing would count a one-sided access. */
static bool is_counted(const struct tide_mr *mr, const struct tide_rx_ctx *rx_ctx)
{
	return mr->writes || rx_ctx->remote_reads || rx_ctx->remote_writes ||
	       rx_ctx->srx->caps & FI_RMA_EVENT;
}

/* A grant costs more than it saves on a region that is used once, so the first wish is refused. */
static TIDE_NOINLINE void consider_grant(const struct request *request)
{
	struct tide_conn *conn = request->envelope.conn;
	const struct tide_rx_ctx *rx_ctx = request->envelope.rx_ctx;
	struct tide_remote_range whole;
	struct tide_mr *mr;

	if (!conn->channel->one_sided || request->mrs.count != 1 || !request->memory.size)
		return;
	mr = request->mrs.of_iov[0];
	if (!mr->region.size || is_counted(mr, rx_ctx) ||
	    tide_close_is_under_way(&conn->link.close) ||
	    !atomic_exchange(&mr->region.wanted, true))
		return;
	whole = (struct tide_remote_range){
		.key = mr->key,
		.address = mr->first_address,
		.size = mr->size,
		.rights = (mr->access & FI_REMOTE_READ ? TIDE_MAY_READ : 0U) |
			  (mr->access & FI_REMOTE_WRITE ? TIDE_MAY_WRITE : 0U),
		.context = (uint32_t) (rx_ctx - conn->ep->rx_ctxs),
	};
	conn->channel->one_sided->grant(conn->channel, &whole, &mr->region,
					request->memory.parts[0].iov_base);
}

static void before_access(struct tide_conn *conn, size_t size)
{
	tide_conn_count_in(conn, size);
	tide_progress_leader(&conn->worker->progress)->accessed = true;
	order_after_earlier_accesses();
}

static bool permit(struct request *request, uint64_t access)
{
	struct tide_conn *conn = request->envelope.conn;

	before_access(conn, request->envelope.size);
	if (!tide_mr_resolve(conn->worker, conn->peer, request->rma_iov, request->rma_iov_count,
			     access, &request->mrs, &request->memory)) {
		tide_ctrl_fin(conn, request->envelope.id, FI_EACCES);
		return false;
	}
	if (tide_unlikely(request->envelope.flags & TIDE_FRAME_WANTS_GRANT))
		consider_grant(request);
	return true;
}

/* A write counts once for each region, with the bytes of all its ranges in that region. */
static void count_in_regions(const struct tide_mr_set *mrs, const struct tide_buffer *memory)
{
	for (size_t i = 0; i < mrs->count; i++) {
		bool counted = false;
		uint64_t size = 0;

		for (size_t j = 0; j < mrs->count; j++) {
			if (mrs->of_iov[j] != mrs->of_iov[i])
				continue;
			counted |= j < i;
			size += memory->parts[j].iov_len;
		}
		if (!counted)
			tide_cntr_note(mrs->of_iov[i]->writes, size);
	}
}

static void report_write(const struct tide_envelope *envelope, const struct tide_mr_set *mrs,
			 const struct tide_buffer *memory, uint64_t kind)
{
	count_in_regions(mrs, memory);
	if (envelope->flags & TIDE_FRAME_CQ_DATA)
		tide_recv_report_cq_data(envelope, kind);
}

static void note_written(const struct tide_envelope *envelope, const struct tide_mr_set *mrs,
			 const struct tide_buffer *memory)
{
	tide_cntr_note(envelope->rx_ctx->remote_writes, envelope->size);
	report_write(envelope, mrs, memory, FI_RMA);
	tide_ctrl_fin(envelope->conn, envelope->id, 0);
}

void tide_target_finish_write(struct tide_xfer *xfer)
{
	note_written(&xfer->envelope, &xfer->mrs, &xfer->slice.buffer);
	tide_xfer_finish(xfer, 0);
}

static bool has_landed(const struct tide_envelope *envelope)
{
	return envelope->flags & TIDE_FRAME_REPEAT &&
	       (int32_t) (envelope->conn->channel->landed - (uint32_t) envelope->data) >= 0;
}

static bool serve_write(struct request *request)
{
	const struct tide_envelope *envelope = &request->envelope;

	if (request->length > envelope->size)
		return false;
	if (tide_unlikely(has_landed(envelope))) {
		tide_ctrl_fin(envelope->conn, envelope->id, 0);
		return true;
	}
	if (!permit(request, FI_REMOTE_WRITE))
		return true;
	if (request->memory.count == 1 && request->length <= sizeof(uint64_t))
		write_short(request->memory.parts[0].iov_base, request->bytes, request->length);
	else
		tide_buffer_write(&request->memory, 0, request->bytes, request->length);
	if (request->length == envelope->size) {
		note_written(envelope, &request->mrs, &request->memory);
		return true;
	}
	/* The rest follows in DATA frames, with no CTS. */
	tide_xfer_new(envelope, &(struct tide_slice){.buffer = request->memory}, request->length)
		->mrs = request->mrs;
	tide_conn_expose(envelope->conn);
	return true;
}

static void start_response(const struct request *request)
{
	struct tide_conn *conn = request->envelope.conn;
	struct tide_op *op = tide_op_new(conn, NULL);

	assert(op); /* see prepare_response */
	op->frame.id = request->envelope.id;
	op->payload = request->memory;
	op->wanted = request->memory.size;
	op->mrs = request->mrs;
	op->mr_desc = tide_mr_set_desc(&op->mrs);
	op->rx_ctx = request->envelope.rx_ctx;
	tide_op_move(op, TIDE_OP_STREAMING);
	tide_ctrl_owe(conn);
	tide_conn_expose(conn);
	tide_conn_defer(conn);
}

static bool serve_read(struct request *request)
{
	const struct tide_envelope *envelope = &request->envelope;

	if (request->length)
		return false;
	if (!permit(request, FI_REMOTE_READ))
		return true;
	if (envelope->size > TIDE_SHORT_READ_MAX) {
		start_response(request);
		return true;
	}
	tide_ctrl_fin_with(envelope->conn, envelope->id, &request->memory);
	tide_cntr_note(envelope->rx_ctx->remote_reads, envelope->size);
	return true;
}

void tide_target_abort_read(struct tide_conn *conn, uint32_t id)
{
	tide_list_each(struct tide_op, op, &conn->tx.streaming, member) {
		if (!op->tx_ctx && op->frame.id == id)
			tide_op_finish_response(op, FI_ECONNRESET);
	}
}

static size_t operand_count(union tide_rma_form form)
{
	return tide_arithmetic_operands(form.kind, form.op);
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
	for (size_t i = 0; i < request->rma_iov_count; i++) {
		if (request->rma_iov[i].size % element)
			return false;
	}
	return true;
}

static bool serve_atomic(struct request *request)
{
	const struct tide_envelope *envelope = &request->envelope;
	union tide_rma_form form = request->form;
	bool fetches = form.kind != TIDE_ATOMIC_WRITE, writes = operand_count(form);
	size_t element = tide_arithmetic_size(form.kind, form.op, form.datatype);
	uint8_t results[TIDE_ATOMIC_MAX];
	struct tide_buffer fetched;

	if (!element || !atomic_is_valid(request, element))
		return false;
	if (!permit(request, (fetches ? FI_REMOTE_READ : 0) | (writes ? FI_REMOTE_WRITE : 0)))
		return true;
	apply(request, element, fetches ? results : NULL);
	tide_cntr_note(fetches ? envelope->rx_ctx->remote_reads : envelope->rx_ctx->remote_writes,
		       envelope->size);
	if (writes)
		report_write(envelope, &request->mrs, &request->memory, FI_ATOMIC);
	tide_buffer_set(&fetched, results, fetches ? envelope->size : 0);
	tide_ctrl_fin_with(envelope->conn, envelope->id, &fetched);
	return true;
}

/* An atomic cannot be undone, so the memory for a response is found before anything else. */
static bool prepare_response(struct tide_conn *conn, size_t size)
{
	return size > TIDE_SHORT_READ_MAX ? tide_pool_fill(&conn->worker->ops, 1)
					  : tide_ctrl_prepare(conn, size);
}

bool tide_target_serve(struct tide_conn *conn, struct tide_rx_ctx *rx_ctx,
		       const struct tide_frame *frame, const uint8_t *payload)
{
	struct request request;
	bool valid;

	assert(tide_worker_held(conn->worker));
	tide_envelope_init(&request.envelope, conn, rx_ctx, frame);
	request.mrs.count = request.memory.count = request.memory.size = 0;
	valid = parse(&request, frame, payload);
	if (valid && frame->type != TIDE_FRAME_WRITE &&
	    !prepare_response(conn, request.envelope.size))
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

/* The rights that a short request needs, or 0 unless it has all its operands and fits a FIN. */
TIDE_INLINE uint64_t short_access(enum tide_frame_type type, union tide_rma_form form,
				  size_t length)
{
	size_t operands =
		type == TIDE_FRAME_ATOMIC ? operand_count(form) : type == TIDE_FRAME_WRITE;
	bool fetches = type == TIDE_FRAME_ATOMIC ? form.kind != TIDE_ATOMIC_WRITE : !operands;

	if (form.rma_iov_count || !form.size || form.size > TIDE_SHORT_RESULT_MAX ||
	    length != sizeof(struct tide_rma_start) + operands * form.size ||
	    (type == TIDE_FRAME_ATOMIC &&
	     form.size != tide_arithmetic_size(form.kind, form.op, form.datatype)))
		return 0;
	return (fetches ? FI_REMOTE_READ : 0) | (operands ? FI_REMOTE_WRITE : 0);
}

bool tide_target_serve_short(struct tide_conn *conn, enum tide_frame_type type,
			     union tide_rma_form form, const uint8_t *payload, size_t length,
			     void *result, size_t *result_size)
{
	const uint8_t *operand = payload + sizeof(struct tide_rma_start);
	const struct tide_rx_ctx *rx_ctx = conn->ep->rx_ctxs;
	uint64_t access = short_access(type, form, length);
	struct tide_rma_start start;
	struct tide_mr *mr;
	void *memory;

	if (tide_unlikely(!access))
		return false;
	memcpy(&start, payload, sizeof(start));
	__asm__ volatile("" : "+m"(start)); /* or the compiler might read the ring again */
	mr = tide_mr_resolve_range(conn->worker, conn->peer,
				   (struct tide_rma_iov){start.address, form.size, start.key},
				   access, &memory);
	if (tide_unlikely(!mr))
		return false;
	before_access(conn, form.size);
	if (type == TIDE_FRAME_ATOMIC)
		tide_arithmetic_apply(form.op, form.datatype, memory, operand, operand + form.size,
				      result, 1);
	else if (type == TIDE_FRAME_WRITE)
		write_short(memory, operand, form.size);
	else
		tide_copy_short(result, memory, form.size);
	*result_size = access & FI_REMOTE_READ ? form.size : 0;
	tide_cntr_note(*result_size ? rx_ctx->remote_reads : rx_ctx->remote_writes, form.size);
	if (access & FI_REMOTE_WRITE)
		tide_cntr_note(mr->writes, form.size);
	return true;
}

#include "api/atomic.h"

#include "api/context.h"
#include "proto/rma/arithmetic.h"

struct vector {
	const struct fi_ioc *parts;
	size_t count;
};

/* The arguments of an atomic call that struct fi_msg_atomic has no place for. */
struct extras {
	enum tide_atomic_class kind;
	uint64_t flags;
	struct vector results;
	struct vector compares;
};

/* A call's local memory, in bytes. */
struct operands {
	size_t element;
	size_t size;
	struct tide_buffer values;
	struct tide_buffer compares;
	struct tide_buffer results;
};

/* The size of `count` elements. A count over the limit gives a size over it, without overflow. */
static size_t size_of(size_t count, size_t element)
{
	return tide_min(count, TIDE_ATOMIC_MAX + 1) * element;
}

static int gather(struct tide_buffer *buffer, struct vector vector, const struct operands *operands)
{
	if (vector.count > TIDE_IOV_MAX || (vector.count && !vector.parts))
		return -FI_EINVAL;
	for (size_t i = 0; i < vector.count; i++)
		tide_buffer_add(buffer, vector.parts[i].addr,
				size_of(vector.parts[i].count, operands->element));
	return buffer->size == operands->size ? 0 : -FI_EINVAL;
}

static size_t size_of_vector(struct vector vector, size_t element)
{
	size_t size = 0;

	for (size_t i = 0; vector.parts && i < tide_min(vector.count, TIDE_IOV_MAX); i++)
		size += size_of(vector.parts[i].count, element);
	return size;
}

/* The local operands give the size. The remote ranges may have more room, but not less. */
static int measure(struct operands *operands, const struct fi_msg_atomic *msg,
		   const struct extras *extras)
{
	struct vector values = {msg->msg_iov, msg->iov_count};
	size_t room = 0;
	int ret = 0;

	*operands = (struct operands){
		.element = tide_arithmetic_size(extras->kind, msg->op, msg->datatype)};
	if (!operands->element)
		return -FI_EOPNOTSUPP;
	if (!msg->rma_iov_count || msg->rma_iov_count > TIDE_IOV_MAX || !msg->rma_iov)
		return -FI_EINVAL;
	for (size_t i = 0; i < msg->rma_iov_count; i++)
		room += size_of(msg->rma_iov[i].count, operands->element);
	operands->size = size_of_vector(msg->op == FI_ATOMIC_READ ? extras->results : values,
					operands->element);
	if (operands->size > room)
		return -FI_EINVAL;
	if (operands->size > TIDE_ATOMIC_MAX)
		return -FI_EMSGSIZE;

	if (msg->op != FI_ATOMIC_READ)
		ret = gather(&operands->values, values, operands);
	if (!ret && extras->kind == TIDE_ATOMIC_COMPARE)
		ret = gather(&operands->compares, extras->compares, operands);
	if (!ret && extras->kind != TIDE_ATOMIC_WRITE)
		ret = gather(&operands->results, extras->results, operands);
	return ret;
}

/* Takes as much of the remote ranges as the operands need, and returns how many that touches. */
static uint8_t fill_rma_iov(struct tide_rma_iov *rma_iov, const struct fi_rma_ioc *ranges,
			    const struct operands *operands)
{
	size_t size = operands->size;
	uint8_t count = 0;

	do {
		size_t length = tide_min(size, size_of(ranges[count].count, operands->element));

		rma_iov[count] =
			(struct tide_rma_iov){ranges[count].addr, length, ranges[count].key};
		size -= length;
		count++;
	} while (size);
	return count;
}

static int submit(struct tide_op *op, const struct fi_msg_atomic *msg, enum tide_atomic_class kind,
		  const struct operands *operands)
{
	uint8_t *payload = tide_op_own_payload(op, operands->values.size + operands->compares.size);
	union tide_rma_form form = {.tag = 0};

	if (!payload) {
		tide_op_free(op);
		return -FI_ENOMEM;
	}
	tide_buffer_read(&operands->values, 0, payload, operands->values.size);
	tide_buffer_read(&operands->compares, 0, payload + operands->values.size,
			 operands->compares.size);
	op->result = operands->results;
	form.rma_iov_count = fill_rma_iov(op->rma_iov, msg->rma_iov, operands);
	form.kind = (uint8_t) kind;
	form.op = (uint8_t) msg->op;
	form.datatype = (uint8_t) msg->datatype;
	op->frame.type = TIDE_FRAME_ATOMIC;
	op->frame.tag = form.tag;
	op->frame.data = op->flags & FI_REMOTE_CQ_DATA ? msg->data : 0;
	return tide_tx_submit(op);
}

/*
 * Operands are always copied. A fetch writes to the caller's buffer, so it must not count as an
 * inject, which would go on after its peer's removal.
 */
static uint64_t flags_of(const struct extras *extras)
{
	return FI_ATOMIC |
	       (extras->kind == TIDE_ATOMIC_WRITE ? extras->flags | FI_WRITE
						  : (extras->flags & ~FI_INJECT) | FI_READ);
}

static TIDE_NOINLINE ssize_t perform_in_full(struct tide_context *context,
					     const struct fi_msg_atomic *msg,
					     const struct extras *extras)
{
	struct operands operands;
	struct tide_op *op;
	int ret = measure(&operands, msg, extras);

	if (!ret)
		ret = tide_check_request(context, operands.size, extras->flags);
	if (ret)
		return ret;

	tide_progress_enter(context->progress);
	ret = tide_context_new_op(context->tx_ctx, msg->addr,
				  tide_effective_flags(context->tx_ctx, flags_of(extras)),
				  msg->context, &op);
	if (!ret)
		ret = submit(op, msg, extras->kind, &operands);
	tide_progress_leave(context->progress);
	return ret;
}

/* Returns false unless the vector is one element, and else gives its place. */
TIDE_INLINE bool is_single(struct vector vector, void **place)
{
	if (vector.count != 1 || !vector.parts || vector.parts->count != 1)
		return false;
	*place = vector.parts->addr;
	return true;
}

/* The fast path takes atomics on one element. Returns false for those that it does not take. */
TIDE_INLINE bool perform_short(const struct tide_context *context, const struct fi_msg_atomic *msg,
			       const struct extras *extras)
{
	size_t size = tide_arithmetic_size(extras->kind, msg->op, msg->datatype);
	void *value = NULL, *compare = NULL, *result = NULL;

	_Static_assert(2 * sizeof(long double _Complex) <= TIDE_SHORT_OPERANDS_MAX,
		       "the largest element goes inline");
	if (!size || msg->rma_iov_count != 1 || !msg->rma_iov || !msg->rma_iov->count ||
	    (msg->op != FI_ATOMIC_READ &&
	     !is_single((struct vector){msg->msg_iov, msg->iov_count}, &value)) ||
	    (extras->kind == TIDE_ATOMIC_COMPARE && !is_single(extras->compares, &compare)) ||
	    (extras->kind != TIDE_ATOMIC_WRITE && !is_single(extras->results, &result)))
		return false;
	return tide_context_access(
		context, msg->addr,
		&(struct tide_short_access){
			.type = TIDE_FRAME_ATOMIC,
			.operand_count = tide_arithmetic_operands(extras->kind, msg->op),
			.form.tag = tide_rma_short_form((uint8_t) extras->kind, (uint8_t) msg->op,
							(uint8_t) msg->datatype, (uint32_t) size),
			.start = {msg->rma_iov->addr, msg->rma_iov->key},
			.operands = {value, compare},
			.result = result,
			.data = msg->data,
			.context = msg->context,
			.flags = flags_of(extras),
		});
}

static ssize_t perform(struct fid_ep *fid, const struct fi_msg_atomic *msg,
		       const struct extras *extras)
{
	struct tide_context *context = tide_context_of(&fid->fid);

	return perform_short(context, msg, extras) ? 0 : perform_in_full(context, msg, extras);
}

static ssize_t perform_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			   struct extras extras)
{
	if (extras.flags & ~(TIDE_TX_FLAGS | FI_ATOMIC))
		return -FI_EBADFLAGS;
	return msg ? perform(fid, msg, &extras) : -FI_EINVAL;
}

/* The arguments of the calls that name one remote range. */
struct target {
	fi_addr_t peer;
	uint64_t address;
	uint64_t key;
	enum fi_datatype datatype;
	enum fi_op op;
	void *context;
};

TIDE_INLINE ssize_t perform_on(struct fid_ep *fid, struct vector values, struct target target,
			       struct extras extras)
{
	struct vector counted = target.op == FI_ATOMIC_READ ? extras.results : values;
	struct fi_rma_ioc rma_iov = {target.address, size_of_vector(counted, 1), target.key};
	struct fi_msg_atomic msg = {
		.msg_iov = values.parts,
		.iov_count = values.count,
		.addr = target.peer,
		.rma_iov = &rma_iov,
		.rma_iov_count = 1,
		.datatype = target.datatype,
		.op = target.op,
		.context = target.context,
	};

	return perform(fid, &msg, &extras);
}

#define ONE(bytes, count) ((struct vector){&(struct fi_ioc){(void *) (bytes), count}, 1})
#define TARGET ((struct target){peer, address, key, datatype, op, context})

#pragma GCC diagnostic ignored "-Wunused-parameter" /* no local buffer needs a descriptor */
/* NOLINTBEGIN(misc-unused-parameters) */

static ssize_t writev_values(struct fid_ep *fid, const struct fi_ioc *values, void **desc,
			     size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
			     enum fi_datatype datatype, enum fi_op op, void *context)
{
	return perform_on(fid, (struct vector){values, count}, TARGET,
			  (struct extras){TIDE_ATOMIC_WRITE, .flags = tide_default_flags(fid)});
}

static ssize_t write_values(struct fid_ep *fid, const void *values, size_t count, void *desc,
			    fi_addr_t peer, uint64_t address, uint64_t key,
			    enum fi_datatype datatype, enum fi_op op, void *context)
{
	return perform_on(fid, ONE(values, count), TARGET,
			  (struct extras){TIDE_ATOMIC_WRITE, .flags = tide_default_flags(fid)});
}

static ssize_t write_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return perform_msg(fid, msg, (struct extras){TIDE_ATOMIC_WRITE, .flags = flags});
}

static ssize_t inject(struct fid_ep *fid, const void *values, size_t count, fi_addr_t peer,
		      uint64_t address, uint64_t key, enum fi_datatype datatype, enum fi_op op)
{
	return perform_on(fid, ONE(values, count),
			  (struct target){peer, address, key, datatype, op, NULL},
			  (struct extras){TIDE_ATOMIC_WRITE, .flags = TIDE_INJECT_FLAGS});
}

static ssize_t fetch(struct fid_ep *fid, const void *values, size_t count, void *desc,
		     void *results, void *result_desc, fi_addr_t peer, uint64_t address,
		     uint64_t key, enum fi_datatype datatype, enum fi_op op, void *context)
{
	return perform_on(fid, ONE(values, count), TARGET,
			  (struct extras){TIDE_ATOMIC_FETCH, tide_default_flags(fid),
					  .results = ONE(results, count)});
}

static ssize_t fetchv(struct fid_ep *fid, const struct fi_ioc *values, void **desc, size_t count,
		      struct fi_ioc *results, void **result_desc, size_t result_count,
		      fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype datatype,
		      enum fi_op op, void *context)
{
	return perform_on(fid, (struct vector){values, count}, TARGET,
			  (struct extras){TIDE_ATOMIC_FETCH, tide_default_flags(fid),
					  .results = {results, result_count}});
}

static ssize_t fetch_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			 struct fi_ioc *results, void **result_desc, size_t result_count,
			 uint64_t flags)
{
	return perform_msg(
		fid, msg,
		(struct extras){TIDE_ATOMIC_FETCH, flags, .results = {results, result_count}});
}

static ssize_t compare(struct fid_ep *fid, const void *values, size_t count, void *desc,
		       const void *compares, void *compare_desc, void *results, void *result_desc,
		       fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype datatype,
		       enum fi_op op, void *context)
{
	return perform_on(fid, ONE(values, count), TARGET,
			  (struct extras){TIDE_ATOMIC_COMPARE, tide_default_flags(fid),
					  ONE(results, count), ONE(compares, count)});
}

static ssize_t comparev(struct fid_ep *fid, const struct fi_ioc *values, void **desc, size_t count,
			const struct fi_ioc *compares, void **compare_desc, size_t compare_count,
			struct fi_ioc *results, void **result_desc, size_t result_count,
			fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype datatype,
			enum fi_op op, void *context)
{
	return perform_on(fid, (struct vector){values, count}, TARGET,
			  (struct extras){TIDE_ATOMIC_COMPARE,
					  tide_default_flags(fid),
					  {results, result_count},
					  {compares, compare_count}});
}

static ssize_t compare_msg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			   const struct fi_ioc *compares, void **compare_desc, size_t compare_count,
			   struct fi_ioc *results, void **result_desc, size_t result_count,
			   uint64_t flags)
{
	return perform_msg(fid, msg,
			   (struct extras){TIDE_ATOMIC_COMPARE,
					   flags,
					   {results, result_count},
					   {compares, compare_count}});
}

static int largest_count(enum tide_atomic_class kind, enum fi_datatype datatype, enum fi_op op,
			 size_t *count)
{
	size_t element = tide_arithmetic_size(kind, op, datatype);

	if (element && count)
		*count = TIDE_ATOMIC_MAX / element;
	return element ? 0 : -FI_EOPNOTSUPP;
}

static int write_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return largest_count(TIDE_ATOMIC_WRITE, datatype, op, count);
}

static int fetch_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return largest_count(TIDE_ATOMIC_FETCH, datatype, op, count);
}

static int compare_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op,
			 size_t *count)
{
	return largest_count(TIDE_ATOMIC_COMPARE, datatype, op, count);
}

int tide_atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		      struct fi_atomic_attr *attr, uint64_t flags)
{
	enum tide_atomic_class kind = TIDE_ATOMIC_WRITE;

	if (flags == FI_FETCH_ATOMIC)
		kind = TIDE_ATOMIC_FETCH;
	else if (flags == FI_COMPARE_ATOMIC)
		kind = TIDE_ATOMIC_COMPARE;
	else if (flags)
		return flags & FI_TAGGED ? -FI_EOPNOTSUPP : -FI_EBADFLAGS;
	if (!attr)
		return -FI_EINVAL;
	attr->size = tide_arithmetic_size(kind, op, datatype);
	return largest_count(kind, datatype, op, &attr->count);
}

/* NOLINTEND(misc-unused-parameters) */

TIDE_OPS(fi_ops_atomic, tide_atomic_ops) = {
	.write = write_values,
	.writev = writev_values,
	.writemsg = write_msg,
	.inject = inject,
	.readwrite = fetch,
	.readwritev = fetchv,
	.readwritemsg = fetch_msg,
	.compwrite = compare,
	.compwritev = comparev,
	.compwritemsg = compare_msg,
	.writevalid = write_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = compare_valid,
};

#include "api/cq.h"

#include "proto/core/srx.h"

/* A read that finds completions does not poll for input, except once in this many reads. */
#define READS_PER_PROGRESS 16

/* Of more entries than this, most were made long enough ago to be copied with wide loads. */
#define FRESH_MAX 2

struct tide_fid_cq {
	struct fid_cq fid;
	struct tide_cq cq;
	size_t entry_size;
	unsigned reads;
	bool signalled; /* fi_cq_signal was called, and has yet to end a wait */
	unsigned signals;
	enum fi_wait_obj wait_obj;
	struct tide_domain *domain;
	union tide_sockaddr err_data;
};

static struct tide_fid_cq *queue_of(struct fid *fid)
{
	return tide_container(fid, struct tide_fid_cq, fid.fid);
}

static bool has_failed(const struct tide_completion *completion)
{
	return completion->entry.flags & TIDE_CQ_FAILED;
}

/* Word by word: a wider load would have to wait for the stores that have just made the entry. */
TIDE_INLINE void copy_entry(void *to, const struct fi_cq_tagged_entry *from, size_t size)
{
	struct fi_cq_tagged_entry *entry = to;

	if (size < sizeof(*entry)) {
		memcpy(to, from, size);
		return;
	}
	entry->op_context = from->op_context;
	entry->flags = from->flags;
	entry->len = from->len;
	entry->buf = from->buf;
	entry->data = from->data;
	entry->tag = from->tag;
}

/* Copies up to `count` entries, and stops at an error entry or where the slots wrap. */
TIDE_INLINE size_t copy_entries(const struct tide_cq *cq, char *to, size_t size, size_t count,
				fi_addr_t *sources)
{
	const union tide_cq_slot *slot = tide_cq_slot(cq, cq->head);
	size_t copied = 0;

	count = tide_min(count, tide_cq_contiguous(cq));
	for (; copied < count && tide_likely(!has_failed(&slot->completion));
	     copied++, slot++, to += size) {
		if (count > FRESH_MAX)
			memcpy(to, &slot->completion.entry, size);
		else
			copy_entry(to, &slot->completion.entry, size);
		if (sources)
			*sources++ = tide_av_id_source(&slot->completion.source);
	}
	return copied;
}

static TIDE_NOINLINE ssize_t take_any(struct tide_fid_cq *queue, char *to, size_t count,
				      fi_addr_t *sources)
{
	struct tide_cq *cq = &queue->cq;
	size_t size = queue->entry_size, taken = 0, more;

	if (tide_cq_empty(cq))
		return cq->overrun ? -FI_EAVAIL : -FI_EAGAIN;
	while (taken < count && (more = copy_entries(cq, to + taken * size, size, count - taken,
						     sources ? sources + taken : NULL))) {
		taken += more;
		tide_cq_consume(cq, more);
	}
	return count && !taken ? -FI_EAVAIL : (ssize_t) taken;
}

/* Copies completions out. The fast path is for MPI, which reads tagged entries and no sources. */
TIDE_INLINE ssize_t take(struct tide_fid_cq *queue, void *buffer, size_t count, fi_addr_t *sources)
{
	const size_t size = sizeof(struct fi_cq_tagged_entry);
	struct tide_cq *cq = &queue->cq;
	size_t taken;

	if (tide_cq_empty(cq) && tide_likely(!cq->overrun))
		return -FI_EAGAIN;
	taken = !sources && tide_likely(queue->entry_size == size)
			? copy_entries(cq, buffer, size, count, NULL)
			: 0;
	if (tide_unlikely(!taken))
		return take_any(queue, buffer, count, sources);
	tide_cq_consume(cq, taken);
	return (ssize_t) taken;
}

TIDE_INLINE ssize_t poll_queue(struct fid_cq *fid, void *buffer, size_t count, fi_addr_t *sources)
{
	struct tide_fid_cq *queue = queue_of(&fid->fid);
	struct tide_progress *leader;
	bool came = false;
	ssize_t ret;

	if (tide_unlikely(!buffer) && count)
		return -FI_EINVAL;
	leader = tide_progress_enter(queue->cq.waitable.progress);
	if (tide_cq_empty(&queue->cq) || !count || ++queue->reads % READS_PER_PROGRESS == 0)
		came = tide_leader_run(leader);
	else
		tide_leader_flush(leader);
	ret = take(queue, buffer, count, sources);
	tide_leave_polling(leader, came || ret != -FI_EAGAIN || leader->busy);
	return ret;
}

static ssize_t read_queue(struct fid_cq *fid, void *buffer, size_t count)
{
	return poll_queue(fid, buffer, count, NULL);
}

static ssize_t read_from(struct fid_cq *fid, void *buffer, size_t count, fi_addr_t *sources)
{
	return poll_queue(fid, buffer, count, sources);
}

static void give_failure(struct tide_fid_cq *queue, const struct fi_cq_tagged_entry *entry,
			 const struct tide_failure *failure, struct fi_cq_err_entry *to)
{
	uint32_t version = queue->domain->fabric->version;
	size_t size = 0;

	to->op_context = entry->op_context;
	to->flags = entry->flags & ~TIDE_CQ_FAILED;
	to->len = entry->len;
	to->buf = entry->buf;
	to->data = entry->data;
	to->tag = entry->tag;
	to->olen = failure->overflow;
	to->err = tide_cq_error_for(failure->error);
	to->prov_errno = failure->error & ~TIDE_UNREACHABLE;
	if (failure->source.family) {
		size = tide_addr_to_sockaddr(&failure->source, &queue->err_data);
		/*
		 * src_addr is written only here, since a program may name a newer version than its
		 * headers have.
		 */
		if (version >= FI_VERSION(1, 20))
			memcpy((char *) to + offsetof(struct tide_cq_err_entry, src_addr),
			       &failure->key_id, sizeof(fi_addr_t));
	}
	tide_give_err_data(&to->err_data, &to->err_data_size, &queue->err_data, size);
}

static ssize_t read_error(struct fid_cq *fid, struct fi_cq_err_entry *to, uint64_t flags)
{
	struct tide_fid_cq *queue = queue_of(&fid->fid);
	struct tide_cq *cq = &queue->cq;
	ssize_t ret = 1;

	(void) flags;
	if (!to)
		return -FI_EINVAL;
	tide_progress_enter(cq->waitable.progress);
	if (!tide_cq_empty(cq) && has_failed(&tide_cq_slot(cq, cq->head)->completion)) {
		give_failure(queue, &tide_cq_slot(cq, cq->head)->completion.entry,
			     &tide_cq_slot(cq, cq->head + 1)->failure, to);
		tide_cq_consume(cq, 2);
	} else if (tide_cq_empty(cq) && cq->overrun) {
		give_failure(queue, &(struct fi_cq_tagged_entry){0},
			     &(struct tide_failure){.error = FI_EOVERRUN}, to);
		cq->overrun = false;
	} else {
		ret = -FI_EAGAIN;
	}
	tide_progress_leave(cq->waitable.progress);
	return ret;
}

struct waiter {
	const struct tide_fid_cq *queue;
	unsigned signals;
};

static bool is_ready(const struct tide_fid_cq *queue)
{
	return !tide_cq_empty(&queue->cq) || queue->cq.overrun || queue->signalled;
}

static bool wait_is_over(void *argument)
{
	const struct waiter *waiter = argument;

	return is_ready(waiter->queue) || waiter->queue->signals != waiter->signals;
}

static ssize_t wait_and_read_from(struct fid_cq *fid, void *buffer, size_t count,
				  fi_addr_t *sources, const void *condition, int timeout_ms)
{
	struct tide_fid_cq *queue = queue_of(&fid->fid);
	struct tide_waitable *waitable = &queue->cq.waitable;
	ssize_t ret;

	(void) condition; /* a threshold is only a hint */
	if (!buffer && count)
		return -FI_EINVAL;
	tide_progress_enter(waitable->progress);
	tide_waitable_wait(waitable, wait_is_over, &(struct waiter){queue, queue->signals},
			   timeout_ms);
	ret = take(queue, buffer, count, sources);
	if (ret == -FI_EAGAIN)
		queue->signalled = false;
	tide_progress_leave(waitable->progress);
	return ret;
}

static ssize_t wait_and_read(struct fid_cq *fid, void *buffer, size_t count, const void *condition,
			     int timeout_ms)
{
	return wait_and_read_from(fid, buffer, count, NULL, condition, timeout_ms);
}

static int signal_queue(struct fid_cq *fid)
{
	struct tide_fid_cq *queue = queue_of(&fid->fid);

	tide_worker_lock(queue->cq.worker);
	queue->signalled = true;
	queue->signals++;
	tide_waitable_wake(&queue->cq.waitable);
	tide_worker_unlock(queue->cq.worker);
	return 0;
}

int tide_wait_fd_prepare(struct tide_waitable *waitable, enum fi_wait_obj wait_obj)
{
	return wait_obj == FI_WAIT_FD || wait_obj == FI_WAIT_UNSPEC
		       ? tide_waitable_need_fd(waitable)
		       : -FI_EINVAL;
}

int tide_waitable_control(struct tide_waitable *waitable, enum fi_wait_obj wait_obj, int command,
			  void *argument)
{
	int ret = 0;

	tide_progress_control_enter(waitable->progress);
	if (wait_obj == FI_WAIT_UNSPEC && (command == FI_GETWAIT || command == FI_GETWAITOBJ))
		ret = tide_waitable_need_fd(waitable);
	if (!ret)
		ret = tide_wait_control(command, argument, wait_obj, waitable->fd);
	tide_progress_control_leave(waitable->progress);
	return ret;
}

int tide_cq_trywait(struct fid *fid)
{
	struct tide_fid_cq *queue = queue_of(fid);
	struct tide_waitable *waitable = &queue->cq.waitable;
	int ret;

	tide_progress_enter(waitable->progress);
	ret = tide_wait_fd_prepare(waitable, queue->wait_obj);
	if (!ret && (is_ready(queue) || !tide_waitable_arm_fd(waitable)))
		ret = -FI_EAGAIN;
	if (ret == -FI_EAGAIN)
		queue->signalled = false;
	tide_progress_leave(waitable->progress);
	return ret;
}

static const char *describe(struct fid_cq *fid, int prov_errno, const void *err_data, char *buffer,
			    size_t size)
{
	(void) fid;
	(void) err_data;
	return tide_strerror(prov_errno, buffer, size);
}

static int control(struct fid *fid, int command, void *argument)
{
	return tide_waitable_control(&queue_of(fid)->cq.waitable, queue_of(fid)->wait_obj, command,
				     argument);
}

static bool serves_open_srx(const struct tide_cq *cq, struct tide_worker *worker)
{
	tide_list_each(struct tide_srx, srx, &worker->srxs, member) {
		if (srx->own.cq == cq && !tide_list_empty(&srx->rx_ctxs))
			return true;
	}
	return false;
}

static void leave_srxs(const struct tide_cq *cq, struct tide_worker *worker)
{
	tide_list_each(struct tide_srx, srx, &worker->srxs, member) {
		if (srx->own.cq == cq)
			srx->own.cq = NULL;
	}
}

/*
 * Releases the CQ unless it is in use. A shared receive context is a user only while it has open
 * endpoints.
 */
static bool release(struct tide_fid_cq *queue)
{
	struct tide_list *workers = &queue->domain->open_workers;
	struct tide_worker *leader = tide_worker_leader(queue->cq.worker);

	if (queue->cq.users)
		return false;
	tide_list_each(struct tide_worker, worker, workers, of_domain) {
		if (tide_worker_leader(worker) == leader && serves_open_srx(&queue->cq, worker))
			return false;
	}
	tide_list_each(struct tide_worker, worker, workers, of_domain) {
		if (tide_worker_leader(worker) == leader)
			leave_srxs(&queue->cq, worker);
	}
	tide_cq_close(&queue->cq);
	tide_worker_put(queue->domain, queue->cq.worker);
	return true;
}

static int close_queue(struct fid *fid)
{
	struct tide_fid_cq *queue = queue_of(fid);
	bool released;

	if (tide_domain_inherited(queue->domain))
		return 0;
	tide_domain_lock(queue->domain);
	tide_worker_lock(queue->cq.worker);
	released = release(queue);
	tide_worker_unlock(queue->cq.worker);
	tide_domain_unlock(queue->domain);
	if (!released)
		return -FI_EBUSY;
	tide_domain_free_object(queue->domain, queue);
	return 0;
}

static TIDE_OPS(fi_ops, fid_ops) = {
	.close = close_queue,
	.control = control,
};

static TIDE_OPS(fi_ops_cq, ops) = {
	.read = read_queue,
	.readfrom = read_from,
	.readerr = read_error,
	.sread = wait_and_read,
	.sreadfrom = wait_and_read_from,
	.signal = signal_queue,
	.strerror = describe,
};

struct tide_cq *tide_cq_in(const struct tide_domain *domain, struct fid *fid)
{
	return fid->ops == fid_ops && queue_of(fid)->domain == domain ? &queue_of(fid)->cq : NULL;
}

static int open_core(struct tide_fid_cq *queue)
{
	struct tide_worker *worker = tide_domain_get_worker(queue->domain, true);
	int ret;

	if (!worker)
		return -FI_ENOMEM;
	tide_domain_lock(queue->domain);
	tide_worker_lock(worker);
	ret = tide_cq_open(&queue->cq, worker, queue->wait_obj == FI_WAIT_FD);
	tide_worker_unlock(worker);
	if (ret)
		tide_worker_put(queue->domain, worker);
	tide_domain_unlock(queue->domain);
	return ret;
}

int tide_fid_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **fid,
		     void *context)
{
	static const size_t entry_sizes[] = {
		[FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};
	struct tide_fid_cq *queue;
	int ret;

	if (!attr || !fid || attr->format >= tide_count(entry_sizes) || attr->flags & ~FI_AFFINITY)
		return -FI_EINVAL;
	ret = tide_wait_obj_check(attr->wait_obj);
	if (ret)
		return ret;
	queue = calloc(1, sizeof(*queue));
	if (!queue)
		return -FI_ENOMEM;
	queue->fid = (struct fid_cq){{FI_CLASS_CQ, context, fid_ops}, ops};
	queue->entry_size = entry_sizes[attr->format];
	queue->wait_obj = attr->wait_obj;
	queue->domain = tide_domain_of(domain);

	ret = open_core(queue);
	if (ret) {
		free(queue);
		return ret;
	}
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	atomic_fetch_add(&queue->domain->users, 1);
	*fid = &queue->fid;
	return 0;
}

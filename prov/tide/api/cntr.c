/* Counters. */
#include "api/cq.h"

struct tide_fid_cntr {
	struct fid_cntr fid;
	struct tide_cntr counter;
	uint64_t value_seen; /* by the application, for fi_trywait */
	uint64_t errors_seen;
	enum fi_wait_obj wait_obj;
	struct tide_domain *domain;
};

static struct tide_fid_cntr *cntr_of(struct fid *fid)
{
	return tide_container(fid, struct tide_fid_cntr, fid.fid);
}

static uint64_t look_at(struct tide_fid_cntr *cntr, const uint64_t *count, uint64_t *seen)
{
	struct tide_progress *leader = tide_progress_enter(cntr->counter.waitable.progress);
	uint64_t value;
	bool moved;

	moved = tide_leader_run(leader) || leader->busy || *count != *seen;
	value = *seen = *count;
	tide_leave_polling(leader, moved);
	return value;
}

static uint64_t read_value(struct fid_cntr *fid)
{
	struct tide_fid_cntr *cntr = cntr_of(&fid->fid);

	return look_at(cntr, &cntr->counter.value, &cntr->value_seen);
}

static uint64_t read_errors(struct fid_cntr *fid)
{
	struct tide_fid_cntr *cntr = cntr_of(&fid->fid);

	return look_at(cntr, &cntr->counter.errors, &cntr->errors_seen);
}

/* Sets or adds to a count. It locks as a control call, since it may be waking another thread. */
static int change(struct fid_cntr *fid, bool errors, bool adds, uint64_t value)
{
	struct tide_fid_cntr *cntr = cntr_of(&fid->fid);
	uint64_t *count = errors ? &cntr->counter.errors : &cntr->counter.value;

	tide_worker_lock(tide_cntr_worker(&cntr->counter));
	*count = adds ? *count + value : value;
	tide_waitable_wake(&cntr->counter.waitable);
	tide_worker_unlock(tide_cntr_worker(&cntr->counter));
	return 0;
}

static int add_value(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, false, true, value);
}

static int set_value(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, false, false, value);
}

static int add_errors(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, true, true, value);
}

static int set_errors(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, true, false, value);
}

struct waiter {
	const struct tide_cntr *counter;
	uint64_t threshold;
	uint64_t errors;
};

static bool wait_is_over(void *argument)
{
	const struct waiter *waiter = argument;

	return waiter->counter->value >= waiter->threshold ||
	       waiter->counter->errors != waiter->errors;
}

static int wait_for(struct fid_cntr *fid, uint64_t threshold, int timeout_ms)
{
	struct tide_cntr *counter = &cntr_of(&fid->fid)->counter;
	int ret;

	tide_progress_enter(counter->waitable.progress);
	ret = tide_waitable_wait(&counter->waitable, wait_is_over,
				 &(struct waiter){counter, threshold, counter->errors}, timeout_ms);
	if (!ret && counter->value < threshold)
		ret = -FI_EAVAIL;
	tide_progress_leave(counter->waitable.progress);
	return ret;
}

int tide_cntr_trywait(struct fid *fid)
{
	struct tide_fid_cntr *cntr = cntr_of(fid);
	struct tide_cntr *counter = &cntr->counter;
	int ret;

	tide_progress_enter(counter->waitable.progress);
	ret = tide_wait_fd_prepare(&counter->waitable, cntr->wait_obj);
	if (!ret && (counter->value != cntr->value_seen || counter->errors != cntr->errors_seen ||
		     !tide_waitable_arm_fd(&counter->waitable)))
		ret = -FI_EAGAIN;
	cntr->value_seen = counter->value;
	cntr->errors_seen = counter->errors;
	tide_progress_leave(counter->waitable.progress);
	return ret;
}

/* FI_GETOPSFLAG and FI_SETOPSFLAG. No flag is defined for a counter, so its flags are always 0. */
static int control_flags(int command, uint64_t *flags)
{
	if (!flags)
		return -FI_EINVAL;
	if (command == FI_GETOPSFLAG)
		*flags = 0;
	return *flags ? -FI_EBADFLAGS : 0;
}

static int control(struct fid *fid, int command, void *argument)
{
	struct tide_fid_cntr *cntr = cntr_of(fid);

	if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		return control_flags(command, argument);
	return tide_waitable_control(&cntr->counter.waitable, cntr->wait_obj, command, argument);
}

static int close_counter(struct fid *fid)
{
	struct tide_fid_cntr *cntr = cntr_of(fid);
	struct tide_worker *worker = tide_cntr_worker(&cntr->counter);
	bool busy;

	if (tide_domain_inherited(cntr->domain))
		return 0;
	tide_worker_lock(worker);
	busy = cntr->counter.users;
	if (!busy)
		tide_waitable_close(&cntr->counter.waitable);
	tide_worker_unlock(worker);
	if (busy)
		return -FI_EBUSY;
	tide_domain_put_worker(cntr->domain, worker);
	tide_domain_free_object(cntr->domain, cntr);
	return 0;
}

static TIDE_OPS(fi_ops, fid_ops) = {
	.close = close_counter,
	.control = control,
};

static TIDE_OPS(fi_ops_cntr, ops) = {
	.read = read_value,
	.readerr = read_errors,
	.add = add_value,
	.set = set_value,
	.wait = wait_for,
	.adderr = add_errors,
	.seterr = set_errors,
};

struct tide_cntr *tide_cntr_in(const struct tide_domain *domain, struct fid *fid)
{
	return fid->ops == fid_ops && cntr_of(fid)->domain == domain ? &cntr_of(fid)->counter
								     : NULL;
}

static bool can_count(enum fi_cntr_events events)
{
	return events == FI_CNTR_EVENTS_COMP ||
	       (events == TIDE_FI_CNTR_EVENTS_BYTES && fi_version() >= FI_VERSION(1, 22));
}

static int open_core(struct tide_fid_cntr *cntr)
{
	struct tide_worker *worker = tide_domain_get_worker(cntr->domain, true);
	int ret;

	if (!worker)
		return -FI_ENOMEM;
	tide_worker_lock(worker);
	ret = tide_waitable_open(&cntr->counter.waitable, &worker->progress,
				 cntr->wait_obj == FI_WAIT_FD);
	tide_worker_unlock(worker);
	if (ret)
		tide_domain_put_worker(cntr->domain, worker);
	return ret;
}

int tide_fid_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **fid,
		       void *context)
{
	struct tide_fid_cntr *cntr;
	int ret;

	if (!attr || !fid || attr->flags)
		return -FI_EINVAL;
	ret = can_count(attr->events) ? tide_wait_obj_check(attr->wait_obj) : -FI_ENOSYS;
	if (ret)
		return ret;
	cntr = calloc(1, sizeof(*cntr));
	if (!cntr)
		return -FI_ENOMEM;
	cntr->fid = (struct fid_cntr){{FI_CLASS_CNTR, context, fid_ops}, ops};
	cntr->wait_obj = attr->wait_obj;
	cntr->counter.counts_bytes = attr->events == TIDE_FI_CNTR_EVENTS_BYTES;
	cntr->domain = tide_domain_of(domain);

	ret = open_core(cntr);
	if (ret) {
		free(cntr);
		return ret;
	}
	atomic_fetch_add(&cntr->domain->users, 1);
	*fid = &cntr->fid;
	return 0;
}

#include "api/eq.h"

#include <errno.h>
#include <poll.h>

#include <rdma/fi_ext_tide.h>

#include "proto/core/limits.h"
#include "util/buffer.h"
#include "util/clock.h"
#include "util/memory.h"
#include "util/process.h"

struct tide_eq {
	struct fid_eq fid;
	struct tide_fabric *fabric;
	unsigned generation;
	atomic_size_t users;
	enum fi_wait_obj wait_obj;
	pthread_mutex_t mutex;
	struct tide_list events;
	bool overrun;
	int flag_fd; /* readable exactly while there is something to read */
	bool raised;
	uint8_t err_data[TIDE_CM_DATA_MAX];
};

static struct tide_eq *eq_of(struct fid *fid)
{
	return tide_container(fid, struct tide_eq, fid.fid);
}

static void unlock(struct tide_eq *eq)
{
	bool readable = !tide_list_empty(&eq->events) || eq->overrun;

	if (readable && !eq->raised)
		tide_flag_raise(eq->flag_fd);
	else if (!readable && eq->raised)
		tide_flag_lower(eq->flag_fd);
	eq->raised = readable;
	pthread_mutex_unlock(&eq->mutex);
}

struct tide_event *tide_event_new(uint32_t type, struct fid *about, size_t size)
{
	struct tide_event *event = calloc(1, sizeof(*event) + size);

	if (event)
		*event = (struct tide_event){.type = type, .about = about, .size = size};
	return event;
}

struct tide_event *tide_event_new_cm(struct fid *about)
{
	return tide_event_new(0, about, sizeof(struct fi_eq_cm_entry) + TIDE_CM_DATA_MAX);
}

void tide_event_fill_cm(struct tide_event *event, uint32_t type, struct fi_info *info,
			const void *data, size_t size)
{
	struct fi_eq_cm_entry entry = {.fid = event->about, .info = info};

	event->type = type;
	event->info = info;
	event->size_min = sizeof(entry);
	event->size = sizeof(entry) + size;
	memcpy(event->bytes, &entry, sizeof(entry));
	tide_copy(event->bytes + sizeof(entry), data, size);
}

static void free_event(struct tide_event *event)
{
	tide_list_unlink(&event->member);
	fi_freeinfo(event->info);
	tide_av_ref_put(event->peer);
	free(event);
}

void tide_eq_post(struct tide_eq *eq, struct tide_event *event)
{
	pthread_mutex_lock(&eq->mutex);
	if (event)
		tide_list_append(&eq->events, &event->member);
	else
		eq->overrun = true;
	unlock(eq);
}

/* A notice gets its index only as it is read, since the peer may have been removed by then. */
static void fill_in_index(struct tide_event *notice)
{
	fi_addr_t index = tide_av_ref_index(notice->peer);

	memcpy(notice->bytes + offsetof(struct fi_tide_notice, addr), &index, sizeof(index));
}

static ssize_t take(struct tide_eq *eq, uint32_t *type, void *buffer, size_t size, uint64_t flags)
{
	struct tide_event *event = tide_list_first(&eq->events, struct tide_event, member);

	if (!event)
		return eq->overrun ? -FI_EAVAIL : -FI_EAGAIN;
	if (event->error)
		return -FI_EAVAIL;
	if (size < event->size_min)
		return -FI_ETOOSMALL;
	if (event->peer)
		fill_in_index(event);
	size = tide_min(size, event->size);
	tide_copy(buffer, event->bytes, size);
	if (type)
		*type = event->type;
	if (!(flags & FI_PEEK)) {
		event->info = NULL;
		free_event(event);
	}
	return (ssize_t) size;
}

static ssize_t read_event(struct fid_eq *fid, uint32_t *type, void *buffer, size_t size,
			  uint64_t flags)
{
	struct tide_eq *eq = eq_of(&fid->fid);
	ssize_t ret;

	if (size && !buffer)
		return -FI_EINVAL;
	pthread_mutex_lock(&eq->mutex);
	ret = take(eq, type, buffer, size, flags);
	unlock(eq);
	return ret;
}

static ssize_t take_error(struct tide_eq *eq, struct fi_eq_err_entry *to, uint64_t flags)
{
	struct tide_event *event = tide_list_first(&eq->events, struct tide_event, member);
	size_t size = event ? event->size : 0;

	if (event ? !event->error : !eq->overrun)
		return -FI_EAGAIN;
	to->fid = event ? event->about : &eq->fid.fid;
	to->context = to->fid->context;
	to->data = 0;
	to->err = to->prov_errno = event ? event->error : FI_EOVERRUN;
	if (event)
		memcpy(eq->err_data, event->bytes, size);
	tide_give_err_data(&to->err_data, &to->err_data_size, eq->err_data, size);

	if (!(flags & FI_PEEK) && event)
		free_event(event);
	else if (!(flags & FI_PEEK))
		eq->overrun = false;
	return sizeof(*to);
}

static ssize_t read_error(struct fid_eq *fid, struct fi_eq_err_entry *to, uint64_t flags)
{
	struct tide_eq *eq = eq_of(&fid->fid);
	ssize_t ret;

	if (!to)
		return -FI_EINVAL;
	pthread_mutex_lock(&eq->mutex);
	ret = take_error(eq, to, flags);
	unlock(eq);
	return ret;
}

static ssize_t write_event(struct fid_eq *fid, uint32_t type, const void *buffer, size_t size,
			   uint64_t flags)
{
	struct tide_event *event;

	if (flags)
		return -FI_EBADFLAGS;
	if ((size && !buffer) || size > INT32_MAX)
		return -FI_EINVAL;
	event = tide_event_new(type, NULL, size);
	if (!event)
		return -FI_ENOMEM;
	event->size_min = size;
	tide_copy(event->bytes, buffer, size);
	tide_eq_post(eq_of(&fid->fid), event);
	return (ssize_t) size;
}

static ssize_t wait_and_read(struct fid_eq *fid, uint32_t *type, void *buffer, size_t size,
			     int timeout_ms, uint64_t flags)
{
	struct pollfd flag = {.fd = eq_of(&fid->fid)->flag_fd, .events = POLLIN};
	uint64_t deadline = tide_deadline_after(timeout_ms);
	bool interrupted = false;
	ssize_t ret;

	while ((ret = read_event(fid, type, buffer, size, flags)) == -FI_EAGAIN && !interrupted &&
	       (timeout_ms = tide_timeout_until(deadline)))
		interrupted = poll(&flag, 1, timeout_ms) < 0 && errno == EINTR;
	return ret;
}

int tide_eq_trywait(struct fid *fid)
{
	struct tide_eq *eq = eq_of(fid);
	bool readable;

	pthread_mutex_lock(&eq->mutex);
	readable = eq->raised;
	unlock(eq);
	return readable ? -FI_EAGAIN : 0;
}

static const char *describe(struct fid_eq *fid, int prov_errno, const void *err_data, char *buffer,
			    size_t size)
{
	(void) fid;
	(void) err_data;
	return tide_strerror(prov_errno, buffer, size);
}

static int control(struct fid *fid, int command, void *argument)
{
	struct tide_eq *eq = eq_of(fid);

	return tide_wait_control(command, argument, eq->wait_obj,
				 eq->wait_obj == FI_WAIT_NONE ? -1 : eq->flag_fd);
}

static int close_eq(struct fid *fid)
{
	struct tide_eq *eq = eq_of(fid);

	if (eq->generation != tide_process_generation())
		return 0;
	if (atomic_load(&eq->users))
		return -FI_EBUSY;
	tide_list_each(struct tide_event, event, &eq->events, member)
		free_event(event);
	tide_fd_close(&eq->flag_fd);
	pthread_mutex_destroy(&eq->mutex);
	atomic_fetch_sub(&eq->fabric->users, 1);
	free(eq);
	return 0;
}

static TIDE_OPS(fi_ops, fid_ops) = {
	.close = close_eq,
	.control = control,
};

static TIDE_OPS(fi_ops_eq, ops) = {
	.read = read_event,
	.readerr = read_error,
	.write = write_event,
	.sread = wait_and_read,
	.strerror = describe,
};

void tide_eq_share(struct tide_eq **eq, struct tide_eq *other)
{
	*eq = other;
	atomic_fetch_add(&other->users, 1);
}

int tide_eq_bind(struct tide_eq **eq, struct fid *fid)
{
	if (*eq || !fid || fid->ops != fid_ops)
		return -FI_EINVAL;
	tide_eq_share(eq, eq_of(fid));
	return 0;
}

void tide_eq_unbind(struct tide_eq **bound, const struct fid *about)
{
	struct tide_eq *eq = *bound;

	if (!eq)
		return;
	pthread_mutex_lock(&eq->mutex);
	tide_list_each(struct tide_event, event, &eq->events, member) {
		if (event->about == about)
			free_event(event);
	}
	unlock(eq);
	atomic_fetch_sub(&eq->users, 1);
	*bound = NULL;
}

int tide_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **fid,
		 void *context)
{
	struct tide_eq *eq;
	int ret = attr && fid && !(attr->flags & ~(FI_WRITE | FI_AFFINITY))
			  ? tide_wait_obj_check(attr->wait_obj)
			  : -FI_EINVAL;

	if (ret)
		return ret;
	ret = tide_flag_open();
	if (ret < 0)
		return ret;
	eq = calloc(1, sizeof(*eq));
	if (!eq) {
		tide_fd_close(&ret);
		return -FI_ENOMEM;
	}
	eq->fid = (struct fid_eq){{FI_CLASS_EQ, context, fid_ops}, ops};
	eq->fabric = tide_fabric_of(fabric);
	eq->generation = tide_process_generation();
	eq->wait_obj = attr->wait_obj;
	eq->flag_fd = ret;
	pthread_mutex_init(&eq->mutex, NULL);
	tide_list_init(&eq->events);
	atomic_fetch_add(&eq->fabric->users, 1);
	*fid = &eq->fid;
	return 0;
}

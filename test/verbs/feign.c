#include "feign.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "contract/harness/check.h"
#include "spy.h"

#define TWO_PAIRS_RECEIVES 64

struct feign feign;

static struct ibv_context *_Atomic newest, *_Atomic removed;
static struct ibv_qp *_Atomic halted_last;
static atomic_int newest_events = -1;
static int event_pipe[2];

static bool is_named(const struct ibv_context *context, const char *name)
{
	return name && !strcmp(context->device->name, name);
}

void feign_limits(const struct ibv_context *context, struct ibv_device_attr *limits)
{
	if (is_named(context, feign.without_reads))
		limits->max_qp_rd_atom = 0;
	if (is_named(context, feign.without_windows))
		limits->device_cap_flags &=
			~(unsigned) (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B);
	if (is_named(context, feign.without_srq))
		limits->max_srq = limits->max_srq_wr = 0;
	if (is_named(context, feign.few_completions))
		limits->max_cqe = TWO_PAIRS_RECEIVES;
}

INTERPOSED struct ibv_srq *ibv_create_srq(struct ibv_pd *pd,
					  struct ibv_srq_init_attr *srq_init_attr)
{
	CHECK_TRUE(!is_named(pd->context, feign.without_srq));
	return REAL(ibv_create_srq)(pd, srq_init_attr);
}

/* Unlike librdmacm, the provider makes a channel for each context, before it watches for events. */
INTERPOSED struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	if (feign.scripts_events && !event_pipe[1])
		CHECK_OK(pipe2(event_pipe, O_CLOEXEC | O_NONBLOCK));
	newest = context;
	newest_events = context->async_fd;
	return REAL(ibv_create_comp_channel)(context);
}

/* Whoever watches for the newest context's events watches the pipe too. */
INTERPOSED int epoll_ctl(int epfd, int op, int fd, struct epoll_event *event)
{
	if (feign.scripts_events && fd == newest_events) {
		syscall(SYS_epoll_ctl, epfd, op, event_pipe[0], event);
		if (op == EPOLL_CTL_DEL)
			newest_events = -1;
	}
	return (int) syscall(SYS_epoll_ctl, epfd, op, fd, event);
}

INTERPOSED int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	if (!feign.scripts_events)
		return REAL(ibv_get_async_event)(context, event);
	while (!REAL(ibv_get_async_event)(context, event))
		REAL(ibv_ack_async_event)(event);
	return read(event_pipe[0], event, sizeof(*event)) == sizeof(*event) ? 0 : -1;
}

INTERPOSED void ibv_ack_async_event(struct ibv_async_event *event)
{
	if (!feign.scripts_events)
		REAL(ibv_ack_async_event)(event);
}

const char *feign_newest_device(void)
{
	return newest->device->name;
}

static void raise_event(struct ibv_async_event event)
{
	CHECK_EQ(write(event_pipe[1], &event, sizeof(event)), sizeof(event));
}

void feign_last_wqe(void)
{
	raise_event((struct ibv_async_event){{.qp = halted_last}, IBV_EVENT_QP_LAST_WQE_REACHED});
}

void feign_removal(bool announced)
{
	removed = newest;
	if (announced)
		raise_event((struct ibv_async_event){.event_type = IBV_EVENT_DEVICE_FATAL});
}

/* The pair of a removed device stops all the same. */
INTERPOSED int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	int ret = REAL(ibv_modify_qp)(qp, attr, attr_mask);

	if (attr->qp_state == IBV_QPS_ERR) {
		halted_last = qp;
		feign.halted++;
	}
	return qp->context == removed ? EIO : ret;
}

INTERPOSED int ibv_destroy_qp(struct ibv_qp *qp)
{
	feign.destroyed++;
	return qp->context == removed ? EIO : REAL(ibv_destroy_qp)(qp);
}

INTERPOSED int ibv_destroy_cq(struct ibv_cq *cq)
{
	return cq->context == removed ? EIO : REAL(ibv_destroy_cq)(cq);
}

INTERPOSED int ibv_destroy_srq(struct ibv_srq *srq)
{
	return srq->context == removed ? EIO : REAL(ibv_destroy_srq)(srq);
}

INTERPOSED int ibv_close_device(struct ibv_context *context)
{
	if (context == removed)
		removed = NULL;
	return REAL(ibv_close_device)(context);
}

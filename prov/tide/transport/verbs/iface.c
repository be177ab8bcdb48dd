/* A worker's devices: opening them on first use, polling them, and sleeping on them. */
#include <unistd.h>

#include "transport/verbs/qp.h"
#include "util/log.h"
#include "util/process.h"

/* Looks for the connection manager first, so that a host without RDMA loads no driver. */
static bool has_device(void)
{
	struct ibv_device **devices;
	int count = 0;

	if (access("/dev/infiniband/rdma_cm", R_OK | W_OK))
		return false;
	devices = ibv_get_device_list(&count);
	if (devices)
		ibv_free_device_list(devices);
	return devices && count > 0;
}

const char *tide_verbs_why_unusable(void)
{
	return has_device() ? NULL : "no RDMA device is usable";
}

static bool poll_devices(struct tide_poller *poller)
{
	struct tide_verbs_iface *iface = tide_container(poller, struct tide_verbs_iface, poller);
	bool came = false;

	tide_list_each(struct tide_verbs, verbs, &iface->awaiting, awaiting)
		came |= tide_verbs_reap(verbs);
	tide_list_each(struct tide_verbs_device, device, &iface->devices, member)
		came |= tide_verbs_deliver(device);
	return came;
}

/* Each completion queue's context is its `armed` flag. */
static void arm_queue(struct ibv_cq *cq, bool solicited_only)
{
	bool *armed = cq->cq_context;

	if (!*armed)
		*armed = !ibv_req_notify_cq(cq, solicited_only);
}

/* A completion that is there already raises no event, so each queue is polled once more. */
static bool arm(struct tide_poller *poller)
{
	struct tide_verbs_iface *iface = tide_container(poller, struct tide_verbs_iface, poller);
	bool came = false;

	tide_list_each(struct tide_verbs, verbs, &iface->awaiting, awaiting) {
		arm_queue(verbs->out.cq, false);
		came |= tide_verbs_reap(verbs);
	}
	tide_list_each(struct tide_verbs_device, device, &iface->devices, member) {
		arm_queue(device->recv_cq, true);
		tide_verbs_gather(device);
	}
	return !came && tide_list_empty(&iface->readable);
}

/* The pass that follows a wake-up does the polling. */
static void woken(struct tide_watch *watch, uint32_t events)
{
	struct tide_verbs_device *device =
		tide_container(watch, struct tide_verbs_device, completions);
	struct ibv_cq *cq;
	void *armed;

	(void) events;
	while (!ibv_get_cq_event(device->channel, &cq, &armed)) {
		ibv_ack_cq_events(cq, 1);
		*(bool *) armed = false;
	}
}

static void fail_pairs(struct tide_task *task)
{
	struct tide_verbs_device *device = tide_container(task, struct tide_verbs_device, loss);

	tide_list_each(struct tide_verbs, verbs, &device->iface->pairs, of_iface) {
		if (verbs->device != device)
			continue;
		tide_verbs_fail(verbs, device->broken);
		tide_verbs_note_drained(verbs);
	}
}

static void lose_device(struct tide_verbs_device *device, const char *why)
{
	struct tide_progress *progress = device->iface->all->progress;

	if (device->broken)
		return;
	device->broken = why;
	tide_reactor_forget(&progress->control, &device->events);
	tide_reactor_forget(&progress->data, &device->completions);
	tide_progress_defer(progress, &device->loss);
}

void tide_verbs_check_release(struct tide_verbs_device *device, int error)
{
	if (error)
		lose_device(device, "the device does not let go of what it has");
}

static void handle_event(struct tide_verbs_device *device, const struct ibv_async_event *event)
{
	const char *why = ibv_event_type_str(event->event_type);

	switch (event->event_type) {
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		/* Nobody is polling. The event is armed first, or the next one could be missed. */
		tide_verbs_watch_buffers(device);
		tide_verbs_gather(device);
		break;
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		device->reports_last_wqe = true;
		tide_verbs_note_drained(event->element.qp->qp_context);
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
		tide_verbs_fail(event->element.qp->qp_context, why);
		break;
	case IBV_EVENT_QP_ACCESS_ERR: /* the peer has used a key that we have revoked */
		tide_verbs_fail(event->element.qp->qp_context, NULL);
		break;
	case IBV_EVENT_DEVICE_FATAL:
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_CQ_ERR:
		lose_device(device, why);
		break;
	default:
		break;
	}
}

static void handle_events(struct tide_watch *watch, uint32_t events)
{
	struct tide_verbs_device *device = tide_container(watch, struct tide_verbs_device, events);
	struct ibv_async_event event;

	(void) events;
	while (!device->broken && !ibv_get_async_event(device->context, &event)) {
		handle_event(device, &event);
		ibv_ack_async_event(&event);
	}
	if (errno != EAGAIN && errno != EINTR)
		lose_device(device, "the device is gone");
}

static void close_device(struct tide_verbs_device *device)
{
	tide_reactor_forget(&device->iface->all->progress->control, &device->events);
	tide_reactor_forget(&device->iface->all->progress->data, &device->completions);
	tide_list_unlink(&device->member);
	tide_list_remove(&device->loss.member);
	tide_hash_destroy(&device->queue_pairs);
	tide_verbs_close_pins(device);
	tide_verbs_device_close(device);
	free(device->descs);
	free(device);
}

static int open_device(struct tide_verbs_iface *iface, struct ibv_device *hardware,
		       struct tide_verbs_device **opened)
{
	struct tide_verbs_device *device = calloc(1, sizeof(*device));
	struct tide_progress *progress = iface->all->progress;
	int ret;

	if (!device)
		return -ENOMEM;
	device->iface = iface;
	device->completions.ready = woken;
	device->events.ready = handle_events;
	tide_task_init(&device->loss, fail_pairs);
	tide_hash_init(&device->queue_pairs);
	tide_list_append(&iface->devices, &device->member);
	ret = tide_verbs_device_open(device, hardware);
	if (!ret) {
		device->descs = calloc(device->buffer_count, sizeof(*device->descs));
		ret = device->descs ? tide_verbs_open_pins(device) : -ENOMEM;
	}
	if (!ret)
		ret = tide_reactor_watch(&progress->data, &device->completions, device->channel->fd,
					 EPOLLIN);
	if (!ret)
		ret = tide_reactor_watch(&progress->control, &device->events,
					 device->context->async_fd, EPOLLIN);
	if (ret)
		close_device(device);
	else
		*opened = device;
	return ret;
}

int tide_verbs_join_device(struct tide_verbs *verbs, struct ibv_device *hardware)
{
	int ret = 0;

	tide_list_each(struct tide_verbs_device, device, &verbs->iface->devices, member) {
		if (device->context->device == hardware && !device->broken &&
		    (device->srq || device->users < device->bank_count))
			verbs->device = device;
	}
	if (!verbs->device)
		ret = open_device(verbs->iface, hardware, &verbs->device);
	if (verbs->device)
		verbs->device->users++;
	return ret;
}

static void close_iface(struct tide_verbs_iface *iface)
{
	iface->all->state[TIDE_VERBS] = NULL;
	tide_list_unlink(&iface->poller.member);
	tide_reactor_forget(&iface->all->progress->control, &iface->cm_events);
	if (iface->cm_channel) {
		tide_fd_disown(iface->cm_channel->fd);
		rdma_destroy_event_channel(iface->cm_channel);
	}
	free(iface);
}

static int open_iface(struct tide_iface *all)
{
	struct tide_verbs_iface *iface = malloc(sizeof(*iface));
	int ret = -ENODEV;

	if (!iface)
		return -ENOMEM;
	*iface = (struct tide_verbs_iface){
		.all = all,
		.cm_channel = rdma_create_event_channel(),
		.cm_events.ready = tide_verbs_handle_cm_events,
		.poller = {.poll = poll_devices, .arm = arm},
	};
	all->state[TIDE_VERBS] = iface;
	tide_list_init(&iface->devices);
	tide_list_init(&iface->pairs);
	tide_list_init(&iface->awaiting);
	tide_list_init(&iface->readable);
	tide_list_append(&all->progress->pollers, &iface->poller.member);
	if (iface->cm_channel) {
		tide_verbs_adopt_fd(iface->cm_channel->fd);
		ret = tide_reactor_watch(&all->progress->control, &iface->cm_events,
					 iface->cm_channel->fd, EPOLLIN);
	}
	if (ret)
		close_iface(iface);
	return ret;
}

int tide_verbs_join_iface(struct tide_verbs *verbs, struct tide_iface *all)
{
	int ret = all->state[TIDE_VERBS] ? 0 : open_iface(all);

	if (ret)
		return ret;
	verbs->iface = all->state[TIDE_VERBS];
	tide_list_append(&verbs->iface->pairs, &verbs->of_iface);
	return 0;
}

void tide_verbs_leave(struct tide_verbs *verbs)
{
	if (verbs->device && !--verbs->device->users)
		close_device(verbs->device);
	tide_list_unlink(&verbs->of_iface);
	if (tide_list_empty(&verbs->iface->pairs))
		close_iface(verbs->iface);
}

/* Only abandoned pairs are left. The last of them takes the state with it. */
void tide_verbs_iface_destroy(struct tide_iface *all)
{
	struct tide_verbs_iface *iface;

	while ((iface = all->state[TIDE_VERBS]))
		tide_verbs_destroy(tide_container(iface->pairs.next, struct tide_verbs, of_iface));
}

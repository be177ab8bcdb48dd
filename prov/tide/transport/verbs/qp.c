/* Creates a queue pair, takes it through its states, and destroys it. */
#include "transport/verbs/qp.h"

#include "util/random.h"

#define INLINE_WANTED 256

/* 1.28 ms, in InfiniBand's code. The connection manager's own choice is 655 ms. */
#define RECEIVER_NOT_READY_PAUSE 14

/* Soft-RoCE never reports that a pair is drained. A device that has yet to do so gets this long. */
#define UNREPORTED_DRAIN_MS 1000

int tide_verbs_create(struct tide_iface *all, struct tide_verbs **created)
{
	struct tide_verbs *verbs = calloc(1, sizeof(*verbs));
	int ret;

	if (!verbs)
		return -ENOMEM;
	verbs->socket = -1;
	verbs->token = tide_random_nonzero();
	tide_list_init(&verbs->out.exports);
	tide_list_init(&verbs->out.spare_exports);
	tide_list_init(&verbs->in.descs);
	tide_list_init(&verbs->in.to_fetch);
	tide_list_init(&verbs->awaiting);
	tide_list_init(&verbs->readable);
	tide_timer_init(&verbs->timer, NULL);
	ret = verbs->token ? tide_verbs_join_iface(verbs, all) : -EIO;
	if (ret)
		free(verbs);
	else
		*created = verbs;
	return ret;
}

/* No query tells how much a device sends inline, so this asks for less until it agrees. */
static struct ibv_qp *create_with_most_inline(struct tide_verbs *verbs)
{
	const struct tide_verbs_device *device = verbs->device;

	for (uint32_t wanted = INLINE_WANTED;; wanted /= 2) {
		struct ibv_qp_init_attr attr = {
			.qp_context = verbs,
			.send_cq = verbs->out.cq,
			.recv_cq = device->recv_cq,
			.srq = device->srq,
			.cap = {.max_send_wr = device->send_depth,
				.max_recv_wr = device->srq ? 0 : TIDE_VERBS_BANK,
				.max_send_sge = device->parts_max,
				.max_recv_sge = device->srq ? 0 : 1,
				.max_inline_data = wanted},
			.qp_type = IBV_QPT_RC,
		};
		struct ibv_qp *qp = ibv_create_qp(device->pd, &attr);

		verbs->out.inline_max = (uint32_t) tide_min(attr.cap.max_inline_data, wanted);
		if (qp || !wanted)
			return qp;
	}
}

/* With a send completion queue for each pair, none can overflow however many pairs fail. */
int tide_verbs_make_queue_pair(struct tide_verbs *verbs)
{
	struct tide_verbs_device *device = verbs->device;

	verbs->out.read_depth = device->read_depth;
	verbs->in.reads = calloc(device->read_depth, sizeof(*verbs->in.reads));
	if (!verbs->in.reads)
		return -ENOMEM;
	verbs->out.cq = ibv_create_cq(device->context, (int) device->send_depth, &verbs->out.armed,
				      device->channel, 0);
	if (verbs->out.cq)
		verbs->qp = create_with_most_inline(verbs);
	if (!verbs->qp)
		return tide_verbs_lock_failure(errno);
	tide_hash_insert(&device->queue_pairs, &verbs->by_number, verbs->qp->qp_num);
	return device->srq ? 0 : tide_verbs_take_bank(verbs);
}

/* A request may offer more reads than this device has. The reply then names fewer. */
static void agree_on_reads(struct tide_verbs *verbs, struct ibv_qp_attr *attr, int mask)
{
	uint32_t *depth = &verbs->out.read_depth;

	attr->max_dest_rd_atomic = (uint8_t) tide_min(attr->max_dest_rd_atomic, *depth);
	attr->max_rd_atomic = (uint8_t) tide_min(attr->max_rd_atomic, *depth);
	if (mask & IBV_QP_MAX_QP_RD_ATOMIC)
		*depth = (uint32_t) tide_max(attr->max_rd_atomic, 1);
}

/*
 * Both sides take the attributes from librdmacm, which has the peer's request or reply (rule M6).
 */
int tide_verbs_make_ready(struct tide_verbs *verbs)
{
	static const enum ibv_qp_state states[] = {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};

	for (size_t i = 0; i < tide_count(states); i++) {
		struct ibv_qp_attr attr = {.qp_state = states[i]};
		int mask, ret;

		if (rdma_init_qp_attr(verbs->id, &attr, &mask))
			return -errno;
		/* No registration allows remote access, so these reach only the pair's windows. */
		attr.qp_access_flags &= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
		agree_on_reads(verbs, &attr, mask);
		attr.min_rnr_timer = RECEIVER_NOT_READY_PAUSE;
		/* The accepting side would otherwise send in the dialler's traffic class. */
		if (verbs->tos)
			attr.ah_attr.grh.traffic_class = verbs->tos;
		ret = -ibv_modify_qp(verbs->qp, &attr, mask);
		if (!ret && verbs->bank && states[i] == IBV_QPS_INIT)
			ret = tide_verbs_fill_bank(verbs);
		if (ret)
			return ret;
		verbs->may_hold_buffers = !verbs->bank && states[i] != IBV_QPS_INIT;
	}
	return 0;
}

/* Entering the error state stops the transfers; the revoked keys make sure of it. */
void tide_verbs_halt(struct tide_verbs *verbs)
{
	struct ibv_qp_attr stopped = {.qp_state = IBV_QPS_ERR};

	if (verbs->failed)
		return;
	verbs->failed = true;
	if (verbs->carrier.stream)
		verbs->carrier.stream->channel.one_sided = NULL;
	if (verbs->bank)
		verbs->bank->qp = NULL; /* or each buffer would come straight back, for ever */
	if (verbs->qp && verbs->qp->state != IBV_QPS_RESET)
		tide_verbs_check_release(verbs->device,
					 ibv_modify_qp(verbs->qp, &stopped, IBV_QP_STATE));
	tide_verbs_halt_exports(verbs);
	tide_verbs_revoke_grants(verbs, NULL);
	tide_verbs_await_flush(verbs);
	tide_verbs_lose_accesses(verbs);
	tide_verbs_end_reads(verbs);
	tide_list_remove(&verbs->awaiting);
}

void tide_verbs_destroy(struct tide_verbs *verbs)
{
	struct tide_verbs_device *device = verbs->device;

	assert(verbs->failed && verbs->in.closed && !verbs->in.unread && !verbs->carrier.spare);
	tide_verbs_set_timer(verbs, TIDE_NEVER, NULL);
	if (verbs->qp) {
		/* Some drivers drop the pair's completions with it, and so would lose their
		 * buffers. */
		tide_verbs_gather(device);
		tide_hash_remove(&device->queue_pairs, &verbs->by_number);
		tide_verbs_check_release(device, ibv_destroy_qp(verbs->qp));
	}
	if (verbs->bank)
		tide_verbs_return_bank(verbs);
	if (verbs->out.cq)
		tide_verbs_check_release(device, ibv_destroy_cq(verbs->out.cq));
	if (verbs->out.ring)
		tide_verbs_return_ring(device, verbs->out.ring);
	free(verbs->in.reads);
	free(verbs->granting.windows);
	free(verbs->accessing.grants);
	free(verbs->accessing.queue);
	tide_verbs_leave(verbs);
	free(verbs);
}

static void retired(struct tide_timer *timer)
{
	tide_verbs_destroy(tide_container(timer, struct tide_verbs, timer));
}

static void plan_destruction(struct tide_verbs *verbs)
{
	uint64_t when = tide_progress_now(tide_verbs_progress(verbs));

	if (verbs->may_hold_buffers && !verbs->device->broken)
		when = verbs->device->reports_last_wqe ? TIDE_NEVER : when + UNREPORTED_DRAIN_MS;
	tide_verbs_set_timer(verbs, when, retired);
}

void tide_verbs_note_drained(struct tide_verbs *verbs)
{
	verbs->may_hold_buffers = false;
	if (verbs->abandoned)
		plan_destruction(verbs);
}

void tide_verbs_abandon(struct tide_verbs *verbs)
{
	tide_verbs_halt(verbs);
	if (verbs->granting.slots) /* to learn of the last writes that have landed */
		tide_verbs_gather(verbs->device);
	tide_verbs_close_input(verbs);
	if (verbs->id)
		rdma_destroy_id(verbs->id);
	if (verbs->listener)
		rdma_destroy_id(verbs->listener);
	verbs->id = verbs->listener = NULL;
	verbs->waiter = NULL;
	tide_carrier_drop_spare(&verbs->carrier);
	verbs->carrier.stream = NULL;
	verbs->abandoned = true;
	plan_destruction(verbs);
}

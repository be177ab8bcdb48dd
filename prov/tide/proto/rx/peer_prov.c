#include "proto/rx/peer_prov.h"

#include "proto/rx/arrival.h"

#define SPARE_PROV_MSGS 256

/*
 * libfabric's shm provider may be copying a longer unexpected message in segments. Its discard does
 * not stop that, and the segments that follow land in some other message.
 */
#define DISCARD_MAX (32 * TIDE_KIB)

/* An id is this mark, 31 bits of the entry's generation, and its index. */
#define ID_MARK (1ULL << 63)

enum prov_msg_state {
	PROV_MSG_OFFERED,   /* nothing matched, and the provider is yet to queue it */
	PROV_MSG_UNEXP,	    /* queued as unexpected, or claimed */
	PROV_MSG_MATCHED,   /* the provider may write to the buffer */
	PROV_MSG_CANCELLED, /* the same, but its sender has been removed */
	PROV_MSG_FINISHED,  /* it has no receive any more, and the provider is yet to free it */
	PROV_MSG_RETURNED   /* freed, or to be freed when the call to the provider returns */
};

struct tide_prov_msg {
	struct tide_peer_rx_room room;
	struct tide_peer_prov *peer_prov;
	enum prov_msg_state state;
	bool in_call;
	struct tide_envelope envelope; /* holds its peer while matched */
	struct tide_unexp *message;    /* while OFFERED or UNEXP; its `bytes` point back here */
	struct tide_slice slice;
	struct iovec bounce; /* a bounce buffer, if the receive is too short or there is none */
	void *descriptors[TIDE_BUFFER_PARTS];
	struct tide_list of_peer_prov;
	struct tide_list of_queues; /* while UNEXP or MATCHED */
	struct tide_list unidentified;
};

/* The worker whose lock this thread holds while it is calling another provider. */
static _Thread_local struct tide_progress *calling_out;

static bool calls_back(const struct tide_peer_prov *peer_prov)
{
	return calling_out &&
	       tide_progress_leader(calling_out) == tide_progress_leader(peer_prov->progress);
}

void tide_peer_prov_enter(struct tide_peer_prov *peer_prov)
{
	if (!calls_back(peer_prov))
		tide_progress_enter(peer_prov->progress);
}

void tide_peer_prov_leave(struct tide_peer_prov *peer_prov)
{
	if (!calls_back(peer_prov))
		tide_progress_leave(peer_prov->progress);
}

static void *entry_of(struct tide_prov_msg *prov_msg)
{
	return (char *) &prov_msg->room + TIDE_PEER_RX_START(fi_version());
}

struct tide_prov_msg *tide_prov_msg_of(void *entry)
{
	return tide_container((char *) entry - TIDE_PEER_RX_START(fi_version()),
			      struct tide_prov_msg, room);
}

struct tide_peer_prov *tide_prov_msg_provider(const struct tide_prov_msg *prov_msg)
{
	return prov_msg->peer_prov;
}

static struct tide_prov_msg *prov_msg_behind(const struct tide_unexp *message)
{
	struct tide_prov_msg *prov_msg;

	memcpy(&prov_msg, message->bytes, sizeof(prov_msg));
	return prov_msg;
}

fi_addr_t tide_peer_prov_id(const struct tide_av *av, const struct tide_av_entry *entry)
{
	return ID_MARK | (uint64_t) entry->generation << 32 | tide_av_index(av, entry);
}

static struct tide_av_entry *entry_named(const struct tide_av *av, fi_addr_t addr)
{
	struct tide_av_entry *entry = av ? tide_av_at(av, (uint32_t) addr) : NULL;

	return entry && (addr <= UINT32_MAX || addr == tide_peer_prov_id(av, entry)) ? entry : NULL;
}

struct tide_av_id tide_peer_prov_av_id(const struct tide_peer_prov *peer_prov, fi_addr_t addr)
{
	struct tide_av *av = peer_prov->rx_ctx.srx->av;
	const struct tide_av_entry *entry = entry_named(av, addr);

	return entry ? (struct tide_av_id){av->table, (uint32_t) addr, entry->generation}
		     : (struct tide_av_id){0};
}

/* The queues of the sender that an index or an id names. NULL for lack of memory. */
static struct tide_peer_queues *queues_named(struct tide_peer_prov *peer_prov, fi_addr_t addr)
{
	struct tide_srx *srx = peer_prov->rx_ctx.srx;
	struct tide_av_entry *entry = entry_named(srx->av, addr);
	struct tide_peer *peer =
		entry ? tide_peer_of_entry(srx->av, entry) : peer_prov->unknown_peer;

	return peer ? tide_peer_queues_get(tide_peer_primary(peer), srx) : NULL;
}

static void free_prov_msg(struct tide_prov_msg *prov_msg)
{
	prov_msg->state = PROV_MSG_RETURNED;
	if (prov_msg->in_call)
		return;
	free(prov_msg->bounce.iov_base);
	tide_list_unlink(&prov_msg->of_peer_prov);
	tide_reserve_recycle(prov_msg->peer_prov->rx_ctx.srx->worker, &prov_msg->peer_prov->pool,
			     prov_msg);
}

static void leave_queues(struct tide_prov_msg *prov_msg)
{
	tide_list_remove(&prov_msg->of_queues);
	tide_list_remove(&prov_msg->unidentified);
}

/*
 * Calls the peer provider. `prov_msg` stays valid until this returns, even if the provider frees
 * it.
 */
static int call_out(struct tide_prov_msg *prov_msg, int (*operation)(void *entry))
{
	struct tide_progress *outer = calling_out;
	int ret;

	calling_out = prov_msg->peer_prov->progress;
	prov_msg->in_call = true;
	ret = operation(entry_of(prov_msg));
	prov_msg->in_call = false;
	calling_out = outer;
	return ret;
}

/* Allocates the bounce buffer. Without memory, its base is NULL. */
static void alloc_bounce(struct tide_prov_msg *prov_msg)
{
	prov_msg->bounce = (struct iovec){malloc(prov_msg->envelope.size), prov_msg->envelope.size};
}

static void show_buffer(struct tide_prov_msg *prov_msg)
{
	struct tide_peer_rx_entry *entry = &prov_msg->room.entry;

	entry->iov = prov_msg->bounce.iov_base ? &prov_msg->bounce : prov_msg->slice.buffer.parts;
	entry->count = prov_msg->bounce.iov_base ? 1 : prov_msg->slice.buffer.count;
	entry->desc = prov_msg->descriptors;
	entry->context = prov_msg;
	entry->flags |= FI_COMPLETION;
}

/* Gives the peer provider the buffer that `prov_msg->slice` describes. */
static void give_buffer(struct tide_prov_msg *prov_msg, struct tide_peer_queues *queues)
{
	prov_msg->state = PROV_MSG_MATCHED;
	prov_msg->envelope.peer = tide_peer_hold(queues->peer);
	leave_queues(prov_msg);
	tide_list_append(&queues->prov_msgs, &prov_msg->of_queues);

	/* Providers truncate in different ways, and shm overruns its own memory when it does. */
	if (prov_msg->slice.buffer.size < prov_msg->envelope.size)
		alloc_bounce(prov_msg);
	show_buffer(prov_msg);
}

static bool has_buffer(const struct tide_prov_msg *prov_msg)
{
	return prov_msg->state == PROV_MSG_MATCHED || prov_msg->state == PROV_MSG_CANCELLED;
}

static void finish(struct tide_prov_msg *prov_msg, int error)
{
	if (prov_msg->state == PROV_MSG_CANCELLED)
		error = FI_ECANCELED;
	if (prov_msg->bounce.iov_base && !error)
		tide_buffer_write(&prov_msg->slice.buffer, 0, prov_msg->bounce.iov_base,
				  prov_msg->slice.buffer.size);
	prov_msg->state = PROV_MSG_FINISHED;
	leave_queues(prov_msg);
	tide_recv_complete(&prov_msg->envelope, &prov_msg->slice, error);
	tide_peer_release(prov_msg->envelope.peer);
}

static void note_data(struct tide_prov_msg *prov_msg, uint64_t flags, uint64_t data)
{
	if (flags & FI_REMOTE_CQ_DATA) {
		prov_msg->envelope.flags = TIDE_FRAME_CQ_DATA;
		prov_msg->envelope.data = data;
	}
}

void tide_peer_prov_done(struct tide_prov_msg *prov_msg, uint64_t flags, uint64_t data, int error)
{
	note_data(prov_msg, flags, data);
	if (has_buffer(prov_msg))
		finish(prov_msg, error);
}

/*
 * The reserve has no block set aside for this completion, and the provider cannot be made to wait.
 * So without memory the CQ is overrun.
 */
void tide_peer_prov_complete(struct tide_peer_prov *peer_prov,
			     const struct tide_completion *completion,
			     const struct tide_failure *failure)
{
	struct tide_worker *worker = peer_prov->rx_ctx.srx->worker;
	struct tide_cq *cq = peer_prov->rx_ctx.cq;

	if (!cq)
		return;
	if (tide_cq_has_room(cq) || tide_reserve_admits_request(worker))
		tide_cq_write(worker, cq, completion, failure);
	else
		cq->overrun = true;
}

static void start(struct tide_prov_msg *prov_msg)
{
	const struct tide_ops_srx_peer *ops = prov_msg->peer_prov->fid.peer_ops;
	int ret = call_out(prov_msg, prov_msg->envelope.tagged ? ops->start_tag : ops->start_msg);

	if (prov_msg->state == PROV_MSG_RETURNED)
		free_prov_msg(prov_msg);
	else if (ret && has_buffer(prov_msg))
		finish(prov_msg, ret < 0 ? -ret : ret);
}

void tide_peer_prov_start(struct tide_unexp *message, const struct tide_slice *slice)
{
	struct tide_prov_msg *prov_msg = prov_msg_behind(message);

	prov_msg->slice = *slice;
	give_buffer(prov_msg, message->queues);
	tide_unexp_free(message);
	start(prov_msg);
}

/* Discards a message. One over DISCARD_MAX is received into a bounce buffer instead. */
static void discard(struct tide_prov_msg *prov_msg)
{
	const struct tide_ops_srx_peer *ops = prov_msg->peer_prov->fid.peer_ops;

	prov_msg->state = PROV_MSG_FINISHED;
	leave_queues(prov_msg);
	if (prov_msg->envelope.size > DISCARD_MAX)
		alloc_bounce(prov_msg);
	if (prov_msg->bounce.iov_base) {
		show_buffer(prov_msg);
		start(prov_msg);
		return;
	}
	/* The owner frees a discarded entry, though the provider may have asked for that too. */
	call_out(prov_msg, prov_msg->envelope.tagged ? ops->discard_tag : ops->discard_msg);
	free_prov_msg(prov_msg);
}

void tide_peer_prov_discard(struct tide_unexp *message)
{
	struct tide_prov_msg *prov_msg = prov_msg_behind(message);

	tide_unexp_free(message);
	discard(prov_msg);
}

static bool match(struct tide_prov_msg *prov_msg, struct tide_peer_queues *queues)
{
	if (!tide_arrival_match(queues, &prov_msg->envelope, &(struct tide_search){0},
				&prov_msg->slice))
		return false;
	give_buffer(prov_msg, queues);
	return true;
}

int tide_peer_prov_get(struct tide_peer_prov *peer_prov, const struct tide_peer_match_attr *attr,
		       bool tagged, void **entry)
{
	struct tide_peer_queues *queues = queues_named(peer_prov, attr->addr);
	struct tide_prov_msg *prov_msg = queues && tide_reserve_admits_request(queues->srx->worker)
						 ? tide_pool_get(&peer_prov->pool)
						 : NULL;
	uint64_t tag = tagged ? attr->tag : 0;

	if (!prov_msg)
		return -FI_ENOMEM;
	*prov_msg = (struct tide_prov_msg){
		.room.entry = {.srx = &peer_prov->fid,
			       .addr = attr->addr,
			       .msg_size = attr->msg_size,
			       .tag = tag,
			       .flags = FI_RECV | (tagged ? FI_TAGGED : FI_MSG)},
		.peer_prov = peer_prov,
		.envelope = {.rx_ctx = &peer_prov->rx_ctx,
			     .tag = tag,
			     .size = attr->msg_size,
			     .tagged = tagged},
	};
	tide_list_append(&peer_prov->prov_msgs, &prov_msg->of_peer_prov);
	tide_list_init(&prov_msg->of_queues);
	tide_list_init(&prov_msg->unidentified);
	*entry = entry_of(prov_msg);
	if (match(prov_msg, queues))
		return 0;

	/* Allocated now, since providers do not recover well from a failure to queue. */
	prov_msg->message = tide_unexp_new(queues->srx, &prov_msg, sizeof(prov_msg));
	if (prov_msg->message)
		return -FI_ENOENT;
	free_prov_msg(prov_msg);
	return -FI_ENOMEM;
}

/*
 * Starts the message if a receive matches, or else queues it as unexpected. It must be in no queue.
 */
static void admit(struct tide_prov_msg *prov_msg, struct tide_peer_queues *queues)
{
	if (match(prov_msg, queues)) {
		tide_unexp_delete(queues->srx, prov_msg->message);
		start(prov_msg);
		return;
	}
	prov_msg->state = PROV_MSG_UNEXP;
	prov_msg->envelope.peer = queues->peer;
	tide_unexp_enqueue(prov_msg->message, queues, &prov_msg->envelope, 0);
	prov_msg->message->peer_prov = true;
	tide_list_append(&queues->prov_msgs, &prov_msg->of_queues);
	if (prov_msg->room.entry.addr == FI_ADDR_NOTAVAIL)
		tide_list_append(&prov_msg->peer_prov->unidentified, &prov_msg->unidentified);
}

int tide_peer_prov_queue(struct tide_prov_msg *prov_msg)
{
	const struct tide_peer_rx_entry *entry = &prov_msg->room.entry;
	struct tide_peer_queues *queues;

	if (prov_msg->state != PROV_MSG_OFFERED)
		return -FI_EINVAL;
	queues = queues_named(prov_msg->peer_prov, entry->addr);
	if (!queues)
		return -FI_ENOMEM;
	note_data(prov_msg, entry->flags, entry->cq_data);
	admit(prov_msg, queues);
	return 0;
}

static void name_sender(struct tide_prov_msg *prov_msg, fi_addr_t addr)
{
	struct tide_peer_queues *queues = queues_named(prov_msg->peer_prov, addr);

	if (!queues || queues->peer == prov_msg->peer_prov->unknown_peer ||
	    prov_msg->message->claimed)
		return;
	prov_msg->room.entry.addr = addr;
	leave_queues(prov_msg);
	tide_unexp_unlink(prov_msg->message);
	tide_peer_release(prov_msg->envelope.peer);
	admit(prov_msg, queues);
}

void tide_peer_prov_name_senders(struct tide_peer_prov *peer_prov,
				 fi_addr_t (*get_addr)(void *entry))
{
	struct tide_list due;

	tide_list_move(&due, &peer_prov->unidentified);
	while (!tide_list_empty(&due)) {
		struct tide_prov_msg *prov_msg =
			tide_container(due.next, struct tide_prov_msg, unidentified);

		tide_list_unlink(&prov_msg->unidentified);
		tide_list_append(&peer_prov->unidentified, &prov_msg->unidentified);
		name_sender(prov_msg, get_addr(entry_of(prov_msg)));
	}
}

/* A provider frees what is unfinished when its endpoint closes. */
void tide_peer_prov_free(struct tide_prov_msg *prov_msg)
{
	if (prov_msg->state == PROV_MSG_OFFERED)
		tide_unexp_delete(prov_msg->peer_prov->rx_ctx.srx, prov_msg->message);
	else if (prov_msg->state == PROV_MSG_UNEXP)
		tide_unexp_drop(prov_msg->message, FI_ECANCELED);
	else if (has_buffer(prov_msg))
		finish(prov_msg, FI_ECANCELED);
	leave_queues(prov_msg);
	free_prov_msg(prov_msg);
}

/*
 * Marks a matched message of a removed peer. Nothing can stop the provider, so the receive is
 * cancelled only when it is done. The peer is released now.
 */
static void cancel_when_done(struct tide_prov_msg *prov_msg)
{
	struct tide_peer *peer = prov_msg->envelope.peer;

	prov_msg->state = PROV_MSG_CANCELLED;
	prov_msg->envelope.peer = tide_peer_hold(prov_msg->peer_prov->unknown_peer);
	leave_queues(prov_msg);
	tide_peer_release(peer);
}

void tide_peer_prov_purge(struct tide_peer_queues *queues, struct tide_purged *purged)
{
	while (!tide_list_empty(&queues->prov_msgs)) {
		struct tide_prov_msg *prov_msg =
			tide_container(queues->prov_msgs.next, struct tide_prov_msg, of_queues);

		if (prov_msg->state == PROV_MSG_MATCHED) {
			purged->matched++;
			purged->deferred++;
			cancel_when_done(prov_msg);
		} else {
			tide_unexp_purge(prov_msg->message, purged);
			discard(prov_msg);
		}
	}
}

size_t tide_peer_prov_count_matched(const struct tide_peer_queues *queues)
{
	size_t count = 0;

	tide_list_each(struct tide_prov_msg, prov_msg, &queues->prov_msgs, of_queues)
		count += prov_msg->state == PROV_MSG_MATCHED;
	return count;
}

int tide_peer_prov_open(struct tide_peer_prov *peer_prov, struct tide_srx *srx)
{
	peer_prov->unknown_peer = tide_peer_create(NULL, &(struct tide_addr){0});
	if (!peer_prov->unknown_peer)
		return -FI_ENOMEM;
	peer_prov->progress = &srx->worker->progress;
	tide_pool_init(&peer_prov->pool, sizeof(struct tide_prov_msg), SPARE_PROV_MSGS);
	tide_list_init(&peer_prov->prov_msgs);
	tide_list_init(&peer_prov->unidentified);
	tide_srx_add_rx_ctx(srx, &peer_prov->rx_ctx);
	return 0;
}

void tide_peer_prov_close(struct tide_peer_prov *peer_prov)
{
	tide_list_each(struct tide_prov_msg, prov_msg, &peer_prov->prov_msgs, of_peer_prov)
		tide_peer_prov_free(prov_msg);
	tide_unexp_remove_rx_ctx(&peer_prov->rx_ctx);
	tide_peer_release(peer_prov->unknown_peer);
	tide_pool_drain(&peer_prov->pool);
}

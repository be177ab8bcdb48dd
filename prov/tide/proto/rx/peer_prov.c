#include "proto/rx/peer_prov.h"

#include "proto/rx/arrival.h"

#define SPARE_LOANS 256

/*
 * shm may be copying a longer message in segments while it waits. Its discard does not stop that,
 * and the segments that follow land in some other message.
 */
#define DISCARD_MAX (32 * TIDE_KIB)

/* An id is this mark, 31 bits of the entry's generation, and its index. */
#define ID_MARK (1ULL << 63)

enum loan_state {
	LOAN_OFFERED,  /* nothing matched, and the provider is yet to queue it */
	LOAN_WAITING,  /* or claimed */
	LOAN_MATCHED,  /* the provider may write to the buffer */
	LOAN_DOOMED,   /* the same, but its sender has been removed */
	LOAN_FINISHED, /* it has no receive any more, and the provider is yet to free it */
	LOAN_RETURNED  /* it goes when the call out that it is in returns */
};

struct tide_loan {
	struct tide_peer_rx_room room;
	struct tide_foreign *foreign;
	enum loan_state state;
	bool in_call;
	struct tide_envelope envelope; /* holds its peer while matched */
	struct tide_message *message;  /* while offered or waiting; its bytes point here */
	struct tide_slice slice;
	struct iovec whole; /* stands in for a buffer that is too short, or for none */
	void *descriptors[TIDE_BUFFER_PARTS];
	struct tide_list of_foreign;
	struct tide_list of_origin; /* while waiting or matched */
	struct tide_list nameless;
};

/* The worker whose lock this thread holds while it is calling another provider. */
static _Thread_local struct tide_worker *calling_out;

void tide_foreign_enter(struct tide_foreign *foreign)
{
	if (calling_out != foreign->worker)
		tide_worker_enter(foreign->worker);
}

void tide_foreign_leave(struct tide_foreign *foreign)
{
	if (calling_out != foreign->worker)
		tide_worker_leave(foreign->worker);
}

static void *entry_of(struct tide_loan *loan)
{
	return (char *) &loan->room + TIDE_PEER_RX_START(fi_version());
}

struct tide_loan *tide_loan_of(void *entry)
{
	return tide_container((char *) entry - TIDE_PEER_RX_START(fi_version()), struct tide_loan,
			      room);
}

struct tide_foreign *tide_loan_foreign(const struct tide_loan *loan)
{
	return loan->foreign;
}

static struct tide_loan *loan_behind(const struct tide_message *message)
{
	struct tide_loan *loan;

	memcpy(&loan, message->bytes, sizeof(loan));
	return loan;
}

fi_addr_t tide_foreign_id(const struct tide_table *table, const struct tide_entry *entry)
{
	return ID_MARK | (uint64_t) entry->generation << 32 | tide_table_index(table, entry);
}

static struct tide_entry *entry_named(const struct tide_table *table, fi_addr_t addr)
{
	struct tide_entry *entry = table ? tide_table_at(table, (uint32_t) addr) : NULL;

	return entry && (addr <= UINT32_MAX || addr == tide_foreign_id(table, entry)) ? entry
										      : NULL;
}

struct tide_ticket tide_foreign_ticket(const struct tide_foreign *foreign, fi_addr_t addr)
{
	struct tide_table *table = foreign->receiver.srx->table;
	const struct tide_entry *entry = entry_named(table, addr);

	return entry ? (struct tide_ticket){table, (uint32_t) addr, entry->generation}
		     : (struct tide_ticket){0};
}

/* NULL for lack of memory. */
static struct tide_origin *origin_named(struct tide_foreign *foreign, fi_addr_t addr)
{
	struct tide_srx *srx = foreign->receiver.srx;
	struct tide_entry *entry = entry_named(srx->table, addr);
	struct tide_peer *peer = entry ? tide_peer_of_entry(srx->table, entry) : foreign->nobody;

	return peer ? tide_origin_get(tide_peer_primary(peer), srx) : NULL;
}

static void free_loan(struct tide_loan *loan)
{
	loan->state = LOAN_RETURNED;
	if (loan->in_call)
		return;
	tide_free(loan->whole.iov_base);
	tide_list_unlink(&loan->of_foreign);
	tide_reserve_recycle(loan->foreign->receiver.srx->engine, &loan->foreign->pool, loan);
}

static void leave_origin(struct tide_loan *loan)
{
	tide_list_remove(&loan->of_origin);
	tide_list_remove(&loan->nameless);
}

/* The loan outlives the call, even if the provider frees it. */
static int call_out(struct tide_loan *loan, int (*operation)(void *entry))
{
	struct tide_worker *outer = calling_out;
	int ret;

	calling_out = loan->foreign->worker;
	loan->in_call = true;
	ret = operation(entry_of(loan));
	loan->in_call = false;
	calling_out = outer;
	return ret;
}

/* Without memory, `whole` has no base. */
static void make_room_for_whole(struct tide_loan *loan)
{
	loan->whole = (struct iovec){tide_alloc(loan->envelope.size), loan->envelope.size};
}

static void show_buffer(struct tide_loan *loan)
{
	struct tide_peer_rx_entry *entry = &loan->room.entry;

	entry->iov = loan->whole.iov_base ? &loan->whole : loan->slice.buffer.parts;
	entry->count = loan->whole.iov_base ? 1 : loan->slice.buffer.count;
	entry->desc = loan->descriptors;
	entry->context = loan;
	entry->flags |= FI_COMPLETION;
}

/* Gives the provider the buffer that `loan->slice` describes. */
static void lend(struct tide_loan *loan, struct tide_origin *origin)
{
	loan->state = LOAN_MATCHED;
	loan->envelope.peer = tide_peer_hold(origin->peer);
	leave_origin(loan);
	tide_list_append(&origin->loans, &loan->of_origin);

	/* Providers truncate in different ways, and shm overruns its own memory when it does. */
	if (loan->slice.buffer.size < loan->envelope.size)
		make_room_for_whole(loan);
	show_buffer(loan);
}

static bool is_lent(const struct tide_loan *loan)
{
	return loan->state == LOAN_MATCHED || loan->state == LOAN_DOOMED;
}

static void finish(struct tide_loan *loan, int error)
{
	if (loan->state == LOAN_DOOMED)
		error = FI_ECANCELED;
	if (loan->whole.iov_base && !error)
		tide_buffer_write(&loan->slice.buffer, 0, loan->whole.iov_base,
				  loan->slice.buffer.size);
	loan->state = LOAN_FINISHED;
	leave_origin(loan);
	tide_recv_complete(&loan->envelope, &loan->slice, error);
	tide_peer_release(loan->envelope.peer);
}

static void note_data(struct tide_loan *loan, uint64_t flags, uint64_t data)
{
	if (flags & FI_REMOTE_CQ_DATA) {
		loan->envelope.flags = TIDE_FRAME_CQ_DATA;
		loan->envelope.data = data;
	}
}

void tide_foreign_done(struct tide_loan *loan, uint64_t flags, uint64_t data, int error)
{
	note_data(loan, flags, data);
	if (is_lent(loan))
		finish(loan, error);
}

/* tide did not admit that operation, and cannot make its provider wait for memory. */
void tide_foreign_complete(struct tide_foreign *foreign, const struct tide_completion *completion,
			   const struct tide_failure *failure)
{
	struct tide_cq *cq = foreign->receiver.cq;

	if (!cq)
		return;
	if (tide_cq_has_room(cq) || tide_reserve_admits_request(cq->engine))
		tide_cq_write(cq, completion, failure);
	else
		cq->overrun = true;
}

static void start(struct tide_loan *loan)
{
	const struct tide_ops_srx_peer *ops = loan->foreign->fid.peer_ops;
	int ret = call_out(loan, loan->envelope.tagged ? ops->start_tag : ops->start_msg);

	if (loan->state == LOAN_RETURNED)
		free_loan(loan);
	else if (ret && is_lent(loan))
		finish(loan, ret < 0 ? -ret : ret);
}

void tide_foreign_start(struct tide_message *message, const struct tide_slice *slice)
{
	struct tide_loan *loan = loan_behind(message);

	loan->slice = *slice;
	lend(loan, message->origin);
	tide_message_free(message);
	start(loan);
}

/* A long message is received instead, into memory that nobody reads. */
static void discard(struct tide_loan *loan)
{
	const struct tide_ops_srx_peer *ops = loan->foreign->fid.peer_ops;

	loan->state = LOAN_FINISHED;
	leave_origin(loan);
	if (loan->envelope.size > DISCARD_MAX)
		make_room_for_whole(loan);
	if (loan->whole.iov_base) {
		show_buffer(loan);
		start(loan);
		return;
	}
	/* The owner frees a discarded entry, though the provider may have asked for that too. */
	call_out(loan, loan->envelope.tagged ? ops->discard_tag : ops->discard_msg);
	free_loan(loan);
}

void tide_foreign_discard(struct tide_message *message)
{
	struct tide_loan *loan = loan_behind(message);

	tide_message_free(message);
	discard(loan);
}

static bool match(struct tide_loan *loan, struct tide_origin *origin)
{
	if (!tide_arrival_match(origin, &loan->envelope, &loan->slice))
		return false;
	lend(loan, origin);
	return true;
}

int tide_foreign_get(struct tide_foreign *foreign, const struct tide_peer_match_attr *attr,
		     bool tagged, void **entry)
{
	struct tide_origin *origin = origin_named(foreign, attr->addr);
	struct tide_loan *loan = origin && tide_reserve_admits_request(origin->srx->engine)
					 ? tide_pool_get(&foreign->pool)
					 : NULL;
	uint64_t tag = tagged ? attr->tag : 0;

	if (!loan)
		return -FI_ENOMEM;
	*loan = (struct tide_loan){
		.room.entry = {.srx = &foreign->fid,
			       .addr = attr->addr,
			       .msg_size = attr->msg_size,
			       .tag = tag,
			       .flags = FI_RECV | (tagged ? FI_TAGGED : FI_MSG)},
		.foreign = foreign,
		.envelope = {.receiver = &foreign->receiver,
			     .tag = tag,
			     .size = attr->msg_size,
			     .tagged = tagged},
	};
	tide_list_append(&foreign->loans, &loan->of_foreign);
	tide_list_init(&loan->of_origin);
	tide_list_init(&loan->nameless);
	*entry = entry_of(loan);
	if (match(loan, origin))
		return 0;

	/* Allocated now, since providers do not recover well from a failure to queue. */
	loan->message = tide_message_new(origin->srx, &loan, sizeof(loan));
	if (loan->message)
		return -FI_ENOENT;
	free_loan(loan);
	return -FI_ENOMEM;
}

/* Starts the message, or leaves it waiting. The loan's message is in no queue. */
static void admit(struct tide_loan *loan, struct tide_origin *origin)
{
	if (match(loan, origin)) {
		tide_message_delete(origin->srx, loan->message);
		start(loan);
		return;
	}
	loan->state = LOAN_WAITING;
	loan->envelope.peer = origin->peer;
	tide_message_file(loan->message, origin, &loan->envelope, 0);
	loan->message->foreign = true;
	tide_list_append(&origin->loans, &loan->of_origin);
	if (loan->room.entry.addr == FI_ADDR_NOTAVAIL)
		tide_list_append(&loan->foreign->nameless, &loan->nameless);
}

int tide_foreign_queue(struct tide_loan *loan)
{
	const struct tide_peer_rx_entry *entry = &loan->room.entry;
	struct tide_origin *origin;

	if (loan->state != LOAN_OFFERED)
		return -FI_EINVAL;
	origin = origin_named(loan->foreign, entry->addr);
	if (!origin)
		return -FI_ENOMEM;
	note_data(loan, entry->flags, entry->cq_data);
	admit(loan, origin);
	return 0;
}

static void name_sender(struct tide_loan *loan, fi_addr_t addr)
{
	struct tide_origin *origin = origin_named(loan->foreign, addr);

	if (!origin || origin->peer == loan->foreign->nobody || loan->message->claimed)
		return;
	loan->room.entry.addr = addr;
	leave_origin(loan);
	tide_message_unlink(loan->message);
	tide_peer_release(loan->envelope.peer);
	admit(loan, origin);
}

void tide_foreign_name_senders(struct tide_foreign *foreign, fi_addr_t (*get_addr)(void *entry))
{
	struct tide_list due;

	tide_list_move(&due, &foreign->nameless);
	while (!tide_list_empty(&due)) {
		struct tide_loan *loan = tide_container(due.next, struct tide_loan, nameless);

		tide_list_unlink(&loan->nameless);
		tide_list_append(&foreign->nameless, &loan->nameless);
		name_sender(loan, get_addr(entry_of(loan)));
	}
}

/* A provider frees what is unfinished when its endpoint closes. */
void tide_foreign_free(struct tide_loan *loan)
{
	if (loan->state == LOAN_OFFERED)
		tide_message_delete(loan->foreign->receiver.srx, loan->message);
	else if (loan->state == LOAN_WAITING)
		tide_message_drop(loan->message, FI_ECANCELED);
	else if (is_lent(loan))
		finish(loan, FI_ECANCELED);
	leave_origin(loan);
	free_loan(loan);
}

/* Nothing can stop the provider, so the receive completes when it is done. The peer may go now. */
static void doom(struct tide_loan *loan)
{
	struct tide_peer *peer = loan->envelope.peer;

	loan->state = LOAN_DOOMED;
	loan->envelope.peer = tide_peer_hold(loan->foreign->nobody);
	leave_origin(loan);
	tide_peer_release(peer);
}

void tide_foreign_purge(struct tide_origin *origin, struct tide_purged *purged)
{
	while (!tide_list_empty(&origin->loans)) {
		struct tide_loan *loan =
			tide_container(origin->loans.next, struct tide_loan, of_origin);

		if (loan->state == LOAN_MATCHED) {
			purged->matched++;
			purged->deferred++;
			doom(loan);
		} else {
			tide_message_purge(loan->message, purged);
			discard(loan);
		}
	}
}

size_t tide_foreign_count_matched(const struct tide_origin *origin)
{
	size_t count = 0;

	tide_list_each(struct tide_loan, loan, &origin->loans, of_origin)
		count += loan->state == LOAN_MATCHED;
	return count;
}

int tide_foreign_open(struct tide_foreign *foreign, struct tide_srx *srx)
{
	foreign->nobody = tide_peer_create(NULL, &(struct tide_addr){0});
	if (!foreign->nobody)
		return -FI_ENOMEM;
	foreign->worker = &srx->engine->worker;
	tide_pool_init(&foreign->pool, sizeof(struct tide_loan), SPARE_LOANS);
	tide_list_init(&foreign->loans);
	tide_list_init(&foreign->nameless);
	tide_srx_add_receiver(srx, &foreign->receiver);
	return 0;
}

void tide_foreign_close(struct tide_foreign *foreign)
{
	tide_list_each(struct tide_loan, loan, &foreign->loans, of_foreign)
		tide_foreign_free(loan);
	tide_srx_remove_receiver(&foreign->receiver);
	tide_peer_release(foreign->nobody);
	tide_pool_drain(&foreign->pool);
}

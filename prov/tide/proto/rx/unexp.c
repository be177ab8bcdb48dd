#include "proto/rx/unexp.h"

#include <inttypes.h>

#include "proto/core/ctrl.h"
#include "proto/core/ep.h"
#include "util/log.h"

/* What the allocator and the hash tables' buckets add to each message, roughly. */
#define BOOKKEEPING 48

#define MEMORY_CHECK_MS 100

static struct tide_pool *pool_of(struct tide_srx *srx, const struct tide_unexp *message)
{
	return tide_worker_pool_for(srx->worker, message->length);
}

static uint64_t footprint(struct tide_srx *srx, size_t length)
{
	return tide_worker_pool_for(srx->worker, length)->size + BOOKKEEPING;
}

static bool pool_has_room(struct tide_srx *srx, size_t length)
{
	return srx->worker->headroom &&
	       srx->pooled + footprint(srx, length) <= srx->worker->settings.unexpected_max;
}

static void release_credit(struct tide_unexp *message)
{
	if (message->envelope.conn)
		tide_conn_release_credit(message->envelope.conn, message->credit);
	message->credit = 0;
}

static void unhold(struct tide_srx *srx, struct tide_unexp *message)
{
	tide_list_remove(&message->held);
	srx->over_bound -= message->over_bound;
	message->over_bound = false;
	release_credit(message);
}

/* Takes the message out of the hash in which an ABORT would find it. */
static void forget_id(struct tide_unexp *message)
{
	if (message->envelope.conn && message->envelope.flags & TIDE_FRAME_AWAITED)
		tide_hash_remove(&message->queues->srx->worker->unexp_by_id, &message->by_id);
}

/* Whether the sender awaits a FIN that it can have before the message is matched. */
static bool fin_is_due(const struct tide_unexp *message)
{
	unsigned awaited = message->envelope.flags & TIDE_FRAME_AWAITED;

	return awaited && message->envelope.conn &&
	       !(awaited & (TIDE_FRAME_RTS | TIDE_FRAME_FIN_ON_MATCH)) &&
	       !(awaited & TIDE_FRAME_PROVISIONAL && tide_list_linked(&message->held));
}

static void send_fin(struct tide_unexp *message)
{
	tide_ctrl_fin(message->envelope.conn, message->envelope.id, 0);
	message->envelope.flags &= (uint8_t) ~TIDE_FRAME_AWAITED;
}

/* Returns whether the pool had room for it. */
static bool move_to_pool(struct tide_srx *srx, struct tide_unexp *message)
{
	if (!pool_has_room(srx, message->length))
		return false;
	srx->pooled += footprint(srx, message->length);
	unhold(srx, message);
	return true;
}

static void hold(struct tide_srx *srx, struct tide_unexp *message)
{
	tide_list_append(&srx->held, &message->held);
	if (srx->warned || !srx->worker->headroom)
		return;
	srx->warned = true;
	tide_alert("unexpected messages have reached FI_TIDE_UNEXPECTED_MAX (%" PRIu64
		   " bytes): their senders will wait until receives are posted",
		   srx->worker->settings.unexpected_max);
}

static void refill_pool(struct tide_srx *srx)
{
	tide_list_each(struct tide_unexp, oldest, &srx->held, held) {
		if (!move_to_pool(srx, oldest))
			break;
		if (fin_is_due(oldest)) {
			forget_id(oldest);
			send_fin(oldest);
		}
	}
}

/* Gives up a pooled message's room or a held one's credit, and pools what then fits. */
static void leave_pool(struct tide_srx *srx, struct tide_unexp *message)
{
	if (tide_list_linked(&message->held))
		unhold(srx, message);
	else
		srx->pooled -= footprint(srx, message->length);
	refill_pool(srx);
}

static void check_memory_later(struct tide_worker *worker)
{
	tide_progress_set_timer(&worker->progress, &worker->memory_check,
				tide_progress_now(&worker->progress) + MEMORY_CHECK_MS);
}

bool tide_unexp_free_headroom(struct tide_worker *worker)
{
	if (!tide_reserve_free_headroom(worker))
		return false;
	check_memory_later(worker);
	return true;
}

void tide_unexp_check_memory(struct tide_timer *timer)
{
	struct tide_worker *worker = tide_container(timer, struct tide_worker, memory_check);

	if (!tide_reserve_regain_headroom(worker)) {
		check_memory_later(worker);
		return;
	}
	tide_list_each(struct tide_srx, srx, &worker->srxs, member)
		refill_pool(srx);
}

struct tide_unexp *tide_unexp_new(struct tide_srx *srx, const void *bytes, size_t length)
{
	struct tide_unexp *message = tide_pool_get(tide_worker_pool_for(srx->worker, length));

	if (message) {
		message->length = (uint32_t) length;
		tide_copy(message->bytes, bytes, length);
	}
	return message;
}

void tide_unexp_delete(struct tide_srx *srx, struct tide_unexp *message)
{
	tide_reserve_recycle(srx->worker, pool_of(srx, message), message);
}

/* Queues a message that has its envelope, as neither pooled nor held. */
TIDE_INLINE void add(struct tide_unexp *message, struct tide_peer_queues *queues, uint32_t credit)
{
	bool tagged = message->envelope.tagged;

	message->unexp.source = &queues->sources[tagged];
	message->unexp.tag = message->envelope.tag;
	message->queues = queues;
	message->credit = credit;
	message->error = 0;
	message->flush_id = 0;
	message->claimed = message->peer_prov = message->over_bound = false;
	message->fate = TIDE_FATE_KEPT;
	tide_list_init(&message->held);
	tide_peer_hold(queues->peer);
	tide_match_add_unexp(&queues->srx->matchers[tagged], &message->unexp);
}

void tide_unexp_enqueue(struct tide_unexp *message, struct tide_peer_queues *queues,
			const struct tide_envelope *envelope, uint32_t credit)
{
	struct tide_srx *srx = queues->srx;

	message->envelope = *envelope;
	add(message, queues, credit);
	if (!tide_list_empty(&srx->held) || !move_to_pool(srx, message))
		hold(srx, message);
}

bool tide_unexp_keep_plain(struct tide_conn *conn, const struct tide_frame *frame,
			   const void *payload)
{
	struct tide_srx *srx = conn->rx.queues->srx;
	struct tide_unexp *message;

	if (tide_unlikely(conn->rx.provisional || !tide_list_empty(&srx->held) ||
			  !pool_has_room(srx, frame->length) ||
			  !tide_reserve_admits_unexpected(srx->worker)))
		return false;
	message = tide_unexp_new(srx, payload, frame->length);
	if (tide_unlikely(!message))
		return false;
	tide_envelope_init(&message->envelope, conn, conn->ep->rx_ctxs, frame);
	add(message, conn->rx.queues, 0);
	srx->pooled += footprint(srx, frame->length);
	return true;
}

void tide_unexp_free_plain(struct tide_unexp *message)
{
	struct tide_srx *srx = message->queues->srx;

	assert(tide_unexp_is_plain(message) && !message->claimed);
	tide_match_remove_unexp(&srx->matchers[message->envelope.tagged], &message->unexp);
	srx->pooled -= footprint(srx, message->length);
	tide_unexp_free(message);
}

bool tide_unexp_keep(struct tide_peer_queues *queues, const struct tide_envelope *envelope,
		     const uint8_t *bytes, size_t length, uint32_t credit)
{
	struct tide_srx *srx = queues->srx;
	struct tide_conn *conn = envelope->conn;
	struct tide_unexp *message = tide_reserve_admits_unexpected(srx->worker)
					     ? tide_unexp_new(srx, bytes, length)
					     : NULL;

	if (!message)
		return false;
	tide_unexp_enqueue(message, queues, envelope, credit);

	if (fin_is_due(message))
		send_fin(message);
	else if (envelope->flags & TIDE_FRAME_AWAITED)
		tide_hash_insert(&srx->worker->unexp_by_id, &message->by_id,
				 tide_conn_hash(conn, envelope->id));
	return true;
}

/* The newest of a list's messages that came from that transmit context, or NULL. */
static struct tide_unexp *newest_from(struct tide_list *messages, const struct tide_conn *conn,
				      uint32_t tx_ctx)
{
	for (struct tide_list *node = messages->prev; node != messages; node = node->prev) {
		struct tide_unexp *message =
			tide_container(node, struct tide_unexp, unexp.of_source);

		if (message->envelope.conn == conn &&
		    tide_frame_tx_ctx(message->envelope.id) == tx_ctx)
			return message;
	}
	return NULL;
}

/* The FLUSH waits on one message at a time. That is the newest, which is usually matched last. */
void tide_unexp_flush(struct tide_conn *conn, uint32_t id)
{
	tide_list_each(struct tide_peer_queues, queues, &conn->peer->peer_queues, of_peer) {
		struct tide_list *lists[] = {&queues->sources[0].unexp, &queues->sources[1].unexp,
					     &queues->claimed};

		for (size_t i = 0; i < tide_count(lists); i++) {
			struct tide_unexp *message =
				newest_from(lists[i], conn, tide_frame_tx_ctx(id));

			if (message) {
				message->flush_id = id;
				return;
			}
		}
	}
	tide_ctrl_fin(conn, id, 0);
}

/* Takes the message out of everything but the hash of claims. */
static void detach(struct tide_unexp *message)
{
	struct tide_srx *srx = message->queues->srx;

	if (message->claimed)
		tide_list_unlink(&message->unexp.of_source);
	else
		tide_match_remove_unexp(&srx->matchers[message->envelope.tagged], &message->unexp);
	forget_id(message);
	leave_pool(srx, message);
	message->queues->stale -= message->fate == TIDE_FATE_STALE;
	if (tide_unlikely(message->flush_id) && message->envelope.conn)
		tide_unexp_flush(message->envelope.conn, message->flush_id);
}

void tide_unexp_unlink(struct tide_unexp *message)
{
	detach(message);
	if (message->claimed)
		tide_hash_remove(&message->queues->srx->claims, &message->unexp.indexed[0]);
}

void tide_unexp_free(struct tide_unexp *message)
{
	struct tide_peer *peer = message->envelope.peer;

	tide_unexp_delete(message->queues->srx, message);
	tide_peer_release(peer);
}

void tide_unexp_drop(struct tide_unexp *message, int error)
{
	detach(message);
	tide_ctrl_fin_if_awaited(&message->envelope, FI_ECONNRESET);
	if (message->envelope.conn)
		message->envelope.conn->rx.dropped++;
	if (message->claimed) {
		message->error = error;
		tide_peer_release(message->envelope.peer);
	} else {
		tide_unexp_free(message);
	}
}

void tide_unexp_purge(struct tide_unexp *message, struct tide_purged *purged)
{
	if (message->claimed)
		purged->matched++;
	else
		purged->unexp++;
	tide_unexp_drop(message, FI_ECANCELED);
}

static void release_if_held(struct tide_unexp *message, void *rx_ctx)
{
	if (message->envelope.rx_ctx != rx_ctx || !tide_list_linked(&message->held))
		return;
	if (message->envelope.flags & TIDE_FRAME_PROVISIONAL)
		tide_unexp_drop(message, FI_ECONNRESET);
	else
		release_credit(message);
}

void tide_unexp_release_held(struct tide_rx_ctx *rx_ctx)
{
	if (tide_list_empty(&rx_ctx->srx->held))
		return;
	tide_list_each(struct tide_peer_queues, queues, &rx_ctx->srx->peer_queues, of_srx)
		tide_unexp_visit(queues, release_if_held, rx_ctx);
}

static void drop_if_from(struct tide_unexp *message, void *rx_ctx)
{
	if (message->envelope.rx_ctx == rx_ctx)
		tide_unexp_drop(message, FI_ECANCELED);
}

void tide_unexp_remove_rx_ctx(struct tide_rx_ctx *rx_ctx)
{
	tide_list_each(struct tide_peer_queues, queues, &rx_ctx->srx->peer_queues, of_srx)
		tide_unexp_visit(queues, drop_if_from, rx_ctx);
	tide_srx_remove_rx_ctx(rx_ctx);
}

static void set_fate(struct tide_unexp *message, enum tide_fate fate)
{
	assert(message->fate != TIDE_FATE_STALE);
	message->fate = (uint8_t) fate;
	message->queues->stale += fate == TIDE_FATE_STALE;
}

struct settlement {
	const struct tide_ep *ep;
	enum tide_fate fate;
};

static void settle_if_open(struct tide_unexp *message, void *argument)
{
	const struct settlement *settlement = argument;

	if (message->fate == TIDE_FATE_OPEN && message->envelope.rx_ctx->ep == settlement->ep)
		set_fate(message, settlement->fate);
}

void tide_unexp_settle(struct tide_conn *conn, enum tide_fate fate)
{
	tide_list_each(struct tide_peer_queues, queues, &conn->peer->peer_queues, of_peer)
		tide_unexp_visit(queues, settle_if_open, &(struct settlement){conn->ep, fate});
}

void tide_unexp_orphan(struct tide_unexp *message, enum tide_fate fate)
{
	forget_id(message);
	message->envelope.conn = NULL;
	set_fate(message, fate);
	message->over_bound = tide_list_linked(&message->held);
	message->queues->srx->over_bound += message->over_bound;
}

void tide_unexp_abort(struct tide_conn *conn, uint32_t id)
{
	uint64_t hash = tide_conn_hash(conn, id);

	tide_hash_each(struct tide_unexp, message, &conn->worker->unexp_by_id, hash, by_id) {
		if (message->envelope.conn == conn && message->envelope.id == id) {
			forget_id(message);
			/* The sender has ended the request, and wants no FIN. */
			message->envelope.flags &= (uint8_t) ~TIDE_FRAME_AWAITED;
			tide_unexp_drop(message, FI_ECONNRESET);
			return;
		}
	}
}

void tide_unexp_claim(struct tide_unexp *message, const void *context)
{
	struct tide_srx *srx = message->queues->srx;

	tide_match_remove_unexp(&srx->matchers[message->envelope.tagged], &message->unexp);
	message->claimed = true;
	message->claim = context;
	tide_list_append(&message->queues->claimed, &message->unexp.of_source);
	tide_hash_insert(&srx->claims, &message->unexp.indexed[0], tide_hash_pointer(context));
}

/* Finds the latest claim, since a context may have been used again after its claim was given up. */
struct tide_unexp *tide_unexp_find_claim(struct tide_srx *srx, const void *context)
{
	struct tide_unexp *found = NULL;

	tide_hash_each(struct tide_unexp, message, &srx->claims, tide_hash_pointer(context),
		       unexp.indexed[0]) {
		if (message->claim == context)
			found = message;
	}
	return found;
}

void tide_unexp_free_tombstone(struct tide_srx *srx, struct tide_unexp *message)
{
	tide_hash_remove(&srx->claims, &message->unexp.indexed[0]);
	tide_unexp_delete(srx, message);
}

void tide_unexp_free_claims(struct tide_srx *srx)
{
	for (size_t bucket = 0; bucket <= srx->claims.mask; bucket++) {
		tide_hash_each(struct tide_unexp, message, &srx->claims, bucket, unexp.indexed[0])
			tide_unexp_delete(srx, message);
	}
	tide_hash_destroy(&srx->claims);
}

void tide_unexp_visit(struct tide_peer_queues *queues,
		      void (*visit)(struct tide_unexp *message, void *argument), void *argument)
{
	struct tide_list *lists[] = {&queues->sources[0].unexp, &queues->sources[1].unexp,
				     &queues->claimed};
	struct tide_peer *peer = tide_peer_hold(queues->peer);

	for (size_t i = 0; i < tide_count(lists); i++) {
		tide_list_each(struct tide_unexp, message, lists[i], unexp.of_source)
			visit(message, argument);
	}
	tide_peer_release(peer);
}

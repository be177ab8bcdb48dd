#include "proto/rx/unexp.h"

#include <inttypes.h>

#include "proto/core/ctrl.h"
#include "util/log.h"

/* What the allocator and the hash tables' buckets add to each message, roughly. */
#define BOOKKEEPING 48

#define MEMORY_CHECK_MS 100

static struct tide_pool *pool_of(struct tide_srx *srx, const struct tide_message *message)
{
	return tide_engine_pool_for(srx->engine, message->length);
}

static uint64_t footprint(struct tide_srx *srx, const struct tide_message *message)
{
	return pool_of(srx, message)->size + BOOKKEEPING;
}

static void release_credit(struct tide_message *message)
{
	if (message->envelope.conn)
		tide_conn_release_credit(message->envelope.conn, message->credit);
	message->credit = 0;
}

static void unhold(struct tide_srx *srx, struct tide_message *message)
{
	tide_list_remove(&message->held);
	srx->over_bound -= message->over_bound;
	message->over_bound = false;
	release_credit(message);
}

static void forget_id(struct tide_message *message)
{
	if (message->envelope.conn && message->envelope.flags & TIDE_FRAME_AWAITED)
		tide_hash_remove(&message->origin->srx->engine->messages_by_id, &message->by_id);
}

/* Whether its sender waits for an answer that it can have before the message is matched. */
static bool answer_is_due(const struct tide_message *message)
{
	unsigned awaited = message->envelope.flags & TIDE_FRAME_AWAITED;

	return awaited && message->envelope.conn &&
	       !(awaited & (TIDE_FRAME_LONG | TIDE_FRAME_DONE_ON_MATCH)) &&
	       !(awaited & TIDE_FRAME_PROVISIONAL && tide_list_linked(&message->held));
}

static void answer(struct tide_message *message)
{
	tide_reply_done(message->envelope.conn, message->envelope.id, 0);
	message->envelope.flags &= (uint8_t) ~TIDE_FRAME_AWAITED;
}

/* Returns whether the pool had room for it. */
static bool move_to_pool(struct tide_srx *srx, struct tide_message *message)
{
	if (!srx->engine->headroom ||
	    srx->pooled + footprint(srx, message) > srx->engine->settings.unexpected_max)
		return false;
	srx->pooled += footprint(srx, message);
	unhold(srx, message);
	return true;
}

static void hold(struct tide_srx *srx, struct tide_message *message)
{
	tide_list_append(&srx->held, &message->held);
	if (srx->warned || !srx->engine->headroom)
		return;
	srx->warned = true;
	tide_alert("unexpected messages have reached FI_TIDE_UNEXPECTED_MAX (%" PRIu64
		   " bytes): their senders will wait until receives are posted",
		   srx->engine->settings.unexpected_max);
}

static void refill_pool(struct tide_srx *srx)
{
	tide_list_each(struct tide_message, oldest, &srx->held, held) {
		if (!move_to_pool(srx, oldest))
			break;
		if (answer_is_due(oldest)) {
			forget_id(oldest);
			answer(oldest);
		}
	}
}

static void leave_pool(struct tide_srx *srx, struct tide_message *message)
{
	if (tide_list_linked(&message->held))
		unhold(srx, message);
	else
		srx->pooled -= footprint(srx, message);
	refill_pool(srx);
}

static void check_memory_later(struct tide_engine *engine)
{
	tide_worker_set_timer(&engine->worker, &engine->memory_check,
			      tide_worker_now(&engine->worker) + MEMORY_CHECK_MS);
}

bool tide_message_make_memory(struct tide_engine *engine)
{
	if (!tide_reserve_free_headroom(engine))
		return false;
	check_memory_later(engine);
	return true;
}

void tide_message_check_memory(struct tide_timer *timer)
{
	struct tide_engine *engine = tide_container(timer, struct tide_engine, memory_check);

	if (!tide_reserve_regain_headroom(engine)) {
		check_memory_later(engine);
		return;
	}
	tide_list_each(struct tide_srx, srx, &engine->srxs, member)
		refill_pool(srx);
}

struct tide_message *tide_message_new(struct tide_srx *srx, const void *bytes, size_t length)
{
	struct tide_message *message = tide_pool_get(tide_engine_pool_for(srx->engine, length));

	if (message) {
		message->length = (uint32_t) length;
		tide_copy(message->bytes, bytes, length);
	}
	return message;
}

void tide_message_delete(struct tide_srx *srx, struct tide_message *message)
{
	tide_reserve_recycle(srx->engine, pool_of(srx, message), message);
}

void tide_message_file(struct tide_message *message, struct tide_origin *origin,
		       const struct tide_envelope *envelope, uint32_t credit)
{
	struct tide_srx *srx = origin->srx;

	message->waiting.source = &origin->sources[envelope->tagged];
	message->waiting.tag = envelope->tag;
	message->envelope = *envelope;
	message->origin = origin;
	message->credit = credit;
	message->error = 0;
	message->claimed = message->foreign = message->over_bound = message->stale = false;
	tide_peer_hold(origin->peer);
	tide_match_wait(&srx->matchers[envelope->tagged], &message->waiting);

	tide_list_init(&message->held);
	if (!tide_list_empty(&srx->held) || !move_to_pool(srx, message))
		hold(srx, message);
}

bool tide_message_keep(struct tide_origin *origin, const struct tide_envelope *envelope,
		       const uint8_t *bytes, size_t length, uint32_t credit)
{
	struct tide_srx *srx = origin->srx;
	struct tide_conn *conn = envelope->conn;
	struct tide_message *message = tide_reserve_admits_unexpected(srx->engine)
					       ? tide_message_new(srx, bytes, length)
					       : NULL;

	if (!message)
		return false;
	tide_message_file(message, origin, envelope, credit);

	if (envelope->flags & TIDE_FRAME_AHEAD)
		tide_reply(conn, &(struct tide_frame){.type = TIDE_FRAME_PULL, .id = envelope->id});
	if (answer_is_due(message))
		answer(message);
	else if (envelope->flags & TIDE_FRAME_AWAITED)
		tide_hash_insert(&srx->engine->messages_by_id, &message->by_id,
				 tide_conn_hash(conn, envelope->id));
	return true;
}

/* Out of all but the claims. */
static void detach(struct tide_message *message)
{
	struct tide_srx *srx = message->origin->srx;

	if (message->claimed)
		tide_list_unlink(&message->waiting.of_source);
	else
		tide_match_unwait(&srx->matchers[message->envelope.tagged], &message->waiting);
	forget_id(message);
	leave_pool(srx, message);
	message->origin->stale -= message->stale;
}

void tide_message_unlink(struct tide_message *message)
{
	detach(message);
	if (message->claimed)
		tide_hash_remove(&message->origin->srx->claims, &message->waiting.indexed[0]);
}

void tide_message_free(struct tide_message *message)
{
	struct tide_peer *peer = message->envelope.peer;

	tide_message_delete(message->origin->srx, message);
	tide_peer_release(peer);
}

void tide_message_drop(struct tide_message *message, int error)
{
	detach(message);
	tide_reply_if_awaited(&message->envelope, FI_ECONNRESET);
	if (message->envelope.conn)
		message->envelope.conn->dropped++;
	if (message->claimed) {
		message->error = error;
		tide_peer_release(message->envelope.peer);
	} else {
		tide_message_free(message);
	}
}

void tide_message_purge(struct tide_message *message, struct tide_purged *purged)
{
	if (message->claimed)
		purged->matched++;
	else
		purged->waiting++;
	tide_message_drop(message, FI_ECANCELED);
}

static void release_if_held(struct tide_message *message, void *receiver)
{
	if (message->envelope.receiver != receiver || !tide_list_linked(&message->held))
		return;
	if (message->envelope.flags & TIDE_FRAME_PROVISIONAL)
		tide_message_drop(message, FI_ECONNRESET);
	else
		release_credit(message);
}

void tide_message_release_held(struct tide_receiver *receiver)
{
	if (tide_list_empty(&receiver->srx->held))
		return;
	tide_list_each(struct tide_origin, origin, &receiver->srx->origins, of_srx)
		tide_message_visit(origin, release_if_held, receiver);
}

void tide_message_orphan(struct tide_message *message, bool stale)
{
	forget_id(message);
	message->envelope.conn = NULL;
	message->stale = stale;
	message->origin->stale += stale;
	message->over_bound = tide_list_linked(&message->held);
	message->origin->srx->over_bound += message->over_bound;
}

void tide_message_abort(struct tide_conn *conn, uint32_t id)
{
	uint64_t hash = tide_conn_hash(conn, id);

	tide_hash_each(struct tide_message, message, &conn->engine->messages_by_id, hash, by_id) {
		if (message->envelope.conn == conn && message->envelope.id == id) {
			release_credit(message);
			tide_message_orphan(message, false);
			tide_message_drop(message, FI_ECONNRESET);
			return;
		}
	}
}

static uint64_t claim_hash(const void *context)
{
	return tide_hash_mix((uintptr_t) context, 0);
}

void tide_message_claim(struct tide_message *message, const void *context)
{
	struct tide_srx *srx = message->origin->srx;

	tide_match_unwait(&srx->matchers[message->envelope.tagged], &message->waiting);
	message->claimed = true;
	message->claim = context;
	tide_list_append(&message->origin->claimed, &message->waiting.of_source);
	tide_hash_insert(&srx->claims, &message->waiting.indexed[0], claim_hash(context));
}

/* The latest, since a context may have been used again after its claim was given up. */
struct tide_message *tide_message_find_claim(struct tide_srx *srx, const void *context)
{
	struct tide_message *found = NULL;

	tide_hash_each(struct tide_message, message, &srx->claims, claim_hash(context),
		       waiting.indexed[0]) {
		if (message->claim == context)
			found = message;
	}
	return found;
}

void tide_message_free_tombstone(struct tide_srx *srx, struct tide_message *message)
{
	tide_hash_remove(&srx->claims, &message->waiting.indexed[0]);
	tide_message_delete(srx, message);
}

void tide_message_free_claims(struct tide_srx *srx)
{
	for (size_t bucket = 0; bucket <= srx->claims.mask; bucket++) {
		tide_hash_each(struct tide_message, message, &srx->claims, bucket,
			       waiting.indexed[0])
			tide_message_delete(srx, message);
	}
	tide_hash_destroy(&srx->claims);
}

void tide_message_visit(struct tide_origin *origin,
			void (*visit)(struct tide_message *message, void *argument), void *argument)
{
	struct tide_list *lists[] = {&origin->sources[0].waiting, &origin->sources[1].waiting,
				     &origin->claimed};
	struct tide_peer *peer = tide_peer_hold(origin->peer);

	for (size_t i = 0; i < tide_count(lists); i++) {
		tide_list_each(struct tide_message, message, lists[i], waiting.of_source)
			visit(message, argument);
	}
	tide_peer_release(peer);
}

#include "proto/message.h"

#include <inttypes.h>

#include "proto/reply.h"
#include "util/log.h"

/* What the allocator and the hash tables' buckets add to each message, roughly. */
#define BOOKKEEPING 48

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

/* Returns whether the pool had room for it. */
static bool move_to_pool(struct tide_srx *srx, struct tide_message *message)
{
	if (srx->pooled + footprint(srx, message) > srx->engine->settings.unexpected_max)
		return false;
	srx->pooled += footprint(srx, message);
	tide_list_remove(&message->held);
	release_credit(message);
	return true;
}

static void hold(struct tide_srx *srx, struct tide_message *message)
{
	tide_list_append(&srx->held, &message->held);
	if (srx->warned)
		return;
	srx->warned = true;
	tide_warn(EP_DATA,
		  "unexpected messages have reached FI_TIDE_UNEXPECTED_MAX (%" PRIu64
		  " bytes): their senders will wait until receives are posted\n",
		  srx->engine->settings.unexpected_max);
}

static void leave_pool(struct tide_srx *srx, struct tide_message *message)
{
	if (tide_list_linked(&message->held)) {
		tide_list_remove(&message->held);
		release_credit(message);
	} else {
		srx->pooled -= footprint(srx, message);
	}
	tide_list_each(struct tide_message, oldest, &srx->held, held) {
		if (!move_to_pool(srx, oldest))
			break;
	}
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
	tide_pool_put(pool_of(srx, message), message);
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
	message->claimed = message->foreign = message->stale = false;
	tide_peer_hold(origin->peer);
	tide_match_wait(&srx->matchers[envelope->tagged], &message->waiting);

	tide_list_init(&message->held);
	if (!tide_list_empty(&srx->held) || !move_to_pool(srx, message))
		hold(srx, message);
}

void tide_message_keep(struct tide_origin *origin, const struct tide_envelope *envelope,
		       const uint8_t *bytes, size_t length, uint32_t credit)
{
	struct tide_srx *srx = origin->srx;
	struct tide_message *message = tide_message_new(srx, bytes, length);
	struct tide_conn *conn = envelope->conn;

	if (!message) {
		tide_channel_fail(conn->channel, "out of memory");
		return;
	}
	tide_message_file(message, origin, envelope, credit);

	if (envelope->flags & TIDE_FRAME_AHEAD)
		tide_reply(conn, &(struct tide_frame){.type = TIDE_FRAME_PULL, .id = envelope->id});
	if ((envelope->flags & TIDE_FRAME_AWAITED) == TIDE_FRAME_DONE_ON_ARRIVAL) {
		tide_reply_done(conn, envelope->id, 0);
		message->envelope.flags &= (uint8_t) ~TIDE_FRAME_DONE_ON_ARRIVAL;
	}
	if (message->envelope.flags & TIDE_FRAME_AWAITED)
		tide_hash_insert(&srx->engine->messages_by_id, &message->by_id,
				 tide_conn_hash(conn, envelope->id));
}

static void forget_id(struct tide_message *message)
{
	if (message->envelope.conn && message->envelope.flags & TIDE_FRAME_AWAITED)
		tide_hash_remove(&message->origin->srx->engine->messages_by_id, &message->by_id);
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

	tide_pool_put(pool_of(message->origin->srx, message), message);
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

void tide_message_release_held(const struct tide_receiver *receiver)
{
	tide_list_each(struct tide_message, message, &receiver->srx->held, held) {
		if (message->envelope.receiver == receiver)
			release_credit(message);
	}
}

void tide_message_orphan(struct tide_message *message, bool stale)
{
	forget_id(message);
	message->envelope.conn = NULL;
	message->stale = stale;
	message->origin->stale += stale;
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
	tide_pool_put(pool_of(srx, message), message);
}

void tide_message_free_claims(struct tide_srx *srx)
{
	for (size_t bucket = 0; bucket <= srx->claims.mask; bucket++) {
		tide_hash_each(struct tide_message, message, &srx->claims, bucket,
			       waiting.indexed[0])
			tide_pool_put(pool_of(srx, message), message);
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

/*
 * Unexpected messages: those that have arrived before a receive for them.
 *
 * Each is *pooled* or *held*. A pooled message counts against FI_TIDE_UNEXPECTED_MAX, and its
 * credit has gone back. Once that bound is reached, messages are held: they keep their credit, so
 * their sender stops when its window is used up. A long message is here with its RTS alone.
 */
#ifndef TIDE_PROTO_RX_UNEXP_H
#define TIDE_PROTO_RX_UNEXP_H

#include "proto/core/recv.h"

/* What becomes of a message whose epoch has ended. */
enum tide_fate {
	TIDE_FATE_KEPT,
	TIDE_FATE_OPEN, /* its link was evicted, so it shares the fate of a later epoch */
	TIDE_FATE_STALE /* its epoch was reset, so it is dropped when the next one starts */
};

struct tide_unexp {
	/* A claimed message is out of the matcher, and uses the first hash node for its claim. */
	struct tide_match_unexp unexp;
	struct tide_envelope envelope;
	struct tide_peer_queues *queues;
	struct tide_hash_node by_id; /* while its sender awaits a FIN or a CTS */
	struct tide_list held;	     /* of the SRX's held messages */
	const void *claim;	     /* the context of the FI_PEEK | FI_CLAIM that reserved it */
	uint32_t length;	     /* of `bytes`: a short message, or a long one's start */
	uint32_t credit;	     /* not yet released */
	int error; /* makes it a *tombstone*: claimed and then dropped, so that its claim fails */
	uint32_t flush_id; /* of a FLUSH that waits for this message to be matched, or 0 */
	bool claimed;
	bool peer_prov;	 /* another provider has the bytes: see peer_prov.h */
	bool over_bound; /* it is held, and has outlived its link */
	uint8_t fate;	 /* enum tide_fate */
	uint8_t bytes[];
};

/* Copies and queues a message, with its credit. Returns false for lack of memory. */
bool tide_unexp_keep(struct tide_peer_queues *queues, const struct tide_envelope *envelope,
		     const uint8_t *bytes, size_t length, uint32_t credit);

/*
 * These do tide_unexp_keep's copying and queueing separately. tide_unexp_delete frees a message
 * that was never queued.
 */
struct tide_unexp *tide_unexp_new(struct tide_srx *srx, const void *bytes, size_t length);
void tide_unexp_enqueue(struct tide_unexp *message, struct tide_peer_queues *queues,
			const struct tide_envelope *envelope, uint32_t credit);
void tide_unexp_delete(struct tide_srx *srx, struct tide_unexp *message);

/*
 * For the fast path, a *plain* message is one that is here whole, is pooled while none is held, and
 * owes its sender nothing.
 */
static inline bool tide_unexp_is_plain(const struct tide_unexp *message)
{
	return !(message->envelope.flags & ~TIDE_FRAME_CQ_DATA) && !message->peer_prov &&
	       !message->flush_id && message->fate != TIDE_FATE_STALE &&
	       tide_list_empty(&message->queues->srx->held);
}

/*
 * Queues a message for the connection's first receive context, unless it would not be plain. The
 * caller releases its credit.
 */
bool tide_unexp_keep_plain(struct tide_conn *conn, const struct tide_frame *frame,
			   const void *payload);

/* Unlinks and frees a plain message that has not been claimed. */
void tide_unexp_free_plain(struct tide_unexp *message);

/* Frees the reserve's headroom until memory returns. Returns false if it was free already. */
bool tide_unexp_free_headroom(struct tide_worker *worker);
void tide_unexp_check_memory(struct tide_timer *timer);

/* Takes a message that has matched out of every queue. tide_unexp_free must follow. */
void tide_unexp_unlink(struct tide_unexp *message);
void tide_unexp_free(struct tide_unexp *message);

/*
 * Drops a message, and returns its credit. If its sender awaits a FIN or a CTS, as that of a long
 * message does, it gets a FIN with FI_ECONNRESET. `error` is only for a claimed message, which
 * stays as a tombstone so that its claim fails with that.
 */
void tide_unexp_drop(struct tide_unexp *message, int error);

/* Drops a message because its sender is being removed, and counts it in `purged`. */
void tide_unexp_purge(struct tide_unexp *message, struct tide_purged *purged);

/* Returns the credit of a closing context's held messages, so that their senders can finish. */
void tide_unexp_release_held(struct tide_rx_ctx *rx_ctx);

/* Drops the messages of a context that has no connection left, and takes it off its SRX. */
void tide_unexp_remove_rx_ctx(struct tide_rx_ctx *rx_ctx);

/* Sends the FIN for a FLUSH once none of its transmit context's messages is unexpected. */
void tide_unexp_flush(struct tide_conn *conn, uint32_t id);

/* Detaches a message from its connection, whose epoch has ended. */
void tide_unexp_orphan(struct tide_unexp *message, enum tide_fate fate);

/* Gives that fate to the peer's messages at this endpoint whose fate is open. */
void tide_unexp_settle(struct tide_conn *conn, enum tide_fate fate);

/* Drops the message that an ABORT names, if it is still unexpected. */
void tide_unexp_abort(struct tide_conn *conn, uint32_t id);

void tide_unexp_claim(struct tide_unexp *message, const void *context);
struct tide_unexp *tide_unexp_find_claim(struct tide_srx *srx, const void *context);
void tide_unexp_free_tombstone(struct tide_srx *srx, struct tide_unexp *message);

/* Frees the claims of an SRX that is being destroyed, which are all tombstones by then. */
void tide_unexp_free_claims(struct tide_srx *srx);

/* Visits a peer's unexpected messages, claimed ones too. The visitor may drop the one in hand. */
void tide_unexp_visit(struct tide_peer_queues *queues,
		      void (*visit)(struct tide_unexp *message, void *argument), void *argument);

#endif

/*
 * Messages that wait for a receive. Each is *pooled*, and its credit has gone back, or *held*: the
 * pool is at its bound, and the message counts against its sender's window instead.
 */
#ifndef TIDE_PROTO_RX_UNEXP_H
#define TIDE_PROTO_RX_UNEXP_H

#include "proto/core/recv.h"

struct tide_unexp {
	struct tide_match_unexp
		unexp; /* a claimed message uses its first hash node for the claim */
	struct tide_envelope envelope;
	struct tide_peer_queues *queues;
	struct tide_hash_node by_id;
	struct tide_list held;
	const void *claim;
	uint32_t length;   /* of `bytes`, which are all but a long message's tail */
	uint32_t credit;   /* not yet released */
	int error;	   /* a *tombstone*: claimed and then dropped, so its claim gets this */
	uint32_t flush_id; /* of a FLUSH that waits for this message to be matched, or 0 */
	bool claimed;
	bool peer_prov;	 /* another provider has the bytes: see foreign.h */
	bool over_bound; /* it is held, and has outlived its link */
	bool stale;	 /* it goes when its sender's next epoch starts */
	uint8_t bytes[];
};

/* Takes over `credit`. False, with nothing done, for lack of memory. */
bool tide_unexp_keep(struct tide_peer_queues *queues, const struct tide_envelope *envelope,
		     const uint8_t *bytes, size_t length, uint32_t credit);

/* The same in two steps. A message that has not been filed is freed by tide_unexp_delete. */
struct tide_unexp *tide_unexp_new(struct tide_srx *srx, const void *bytes, size_t length);
void tide_unexp_file(struct tide_unexp *message, struct tide_peer_queues *queues,
		     const struct tide_envelope *envelope, uint32_t credit);
void tide_unexp_delete(struct tide_srx *srx, struct tide_unexp *message);

/* Frees the reserve's headroom until memory returns. False if there was none to free. */
bool tide_unexp_make_memory(struct tide_worker *worker);
void tide_unexp_check_memory(struct tide_timer *timer);

/* Takes it out of every queue. tide_unexp_free must follow. */
void tide_unexp_unlink(struct tide_unexp *message);
void tide_unexp_free(struct tide_unexp *message);

/* Tells a sender that is waiting on it. If it was claimed, the claim will fail with `error`. */
void tide_unexp_drop(struct tide_unexp *message, int error);

/* Drops it because its sender is being removed, and counts it. */
void tide_unexp_purge(struct tide_unexp *message, struct tide_purged *purged);

/* For a receiver that is closing: lets go of the senders that wait for room in the pool. */
void tide_unexp_release_held(struct tide_rx_ctx *rx_ctx);

/* Drops the messages that came through it, and takes it from its SRX. It has no connection left. */
void tide_unexp_remove_rx_ctx(struct tide_rx_ctx *rx_ctx);

/* Sends the FIN for a FLUSH once none of its transmit context's messages is unexpected. */
void tide_unexp_flush(struct tide_conn *conn, uint32_t id);

/* Its epoch has ended. */
void tide_unexp_orphan(struct tide_unexp *message, bool stale);

/* Its sender has cancelled it. */
void tide_unexp_abort(struct tide_conn *conn, uint32_t id);

void tide_unexp_claim(struct tide_unexp *message, const void *context);
struct tide_unexp *tide_unexp_find_claim(struct tide_srx *srx, const void *context);
void tide_unexp_free_tombstone(struct tide_srx *srx, struct tide_unexp *message);

/* Only tombstones are left by then. */
void tide_unexp_free_claims(struct tide_srx *srx);

/* Visits the waiting and the claimed. The visitor may drop the one that it is given. */
void tide_unexp_visit(struct tide_peer_queues *queues,
		      void (*visit)(struct tide_unexp *message, void *argument), void *argument);

#endif

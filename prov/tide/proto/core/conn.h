/*
 * A connection is one endpoint's side of a link, with all that is under way on it. This header has
 * its state, in one part for each owner. cm/ makes it, and conn/ runs it; only its own task or its
 * endpoint's close frees it. Its worker's lock guards it.
 */
#ifndef TIDE_PROTO_CORE_CONN_H
#define TIDE_PROTO_CORE_CONN_H

#include "link/credit.h"
#include "link/link.h"
#include "proto/core/limits.h"
#include "proto/core/recv.h"

/* A peer that lets more responses than this pile up gets no credit back until it reads them. */
#define TIDE_RESPONSES_OWED_MAX 256

/* What may be sent now. Each state allows all that the ones before it do. */
enum tide_gate {
	TIDE_GATE_SHUT,	    /* there is no path, or either side has said BYE */
	TIDE_GATE_CONTROL,  /* the orderly close is holding new requests back */
	TIDE_GATE_REQUESTS, /* requests go through their queues */
	TIDE_GATE_FAST,	    /* a short request may skip its queue, by the fast path */
	TIDE_GATE_FAST_RING /* and that path may write the channel's ring itself */
};

/* Whether the endpoint's own requests to the peer take this connection. */
enum tide_conn_role {
	TIDE_CONN_TWO_WAY,
	TIDE_CONN_INBOUND /* another connection carries them */
};

/* Which ways a dial gets through, as far as this side knows: see reach.h. */
enum tide_reach {
	TIDE_REACH_BOTH,     /* ours does, and nothing speaks against the peer's */
	TIDE_REACH_OUTWARD,  /* only ours does */
	TIDE_REACH_UNTESTED, /* the peer's does, and a probe is trying ours */
	TIDE_REACH_INWARD,   /* only the peer's does: the probe has failed */
	TIDE_REACH_BARRED    /* the peer has said that it is behind a firewall */
};

/* What a transmit queue counts of its unfinished requests. */
enum tide_txq_count {
	TIDE_TXQ_BACKLOG,    /* those that count against tx_attr->size */
	TIDE_TXQ_IN_FLIGHT,  /* those whose first frame is out; a fence waits for them */
	TIDE_TXQ_LONG_SENDS, /* long messages that may be filling a receive */
	TIDE_TXQ_LONG_READS, /* reads that the target serves piece by piece */
	/* See tx/one_sided.h. */
	TIDE_TXQ_SERVED,    /* RMA and atomics that need the target's processor */
	TIDE_TXQ_FOLLOWING, /* RMA that uses it only to keep its place behind those */
	TIDE_TXQ_ONE_SIDED_WRITES,
	TIDE_TXQ_ONE_SIDED_READS, /* only the short ones */
	TIDE_TXQ_COUNTS
};

/* One transmit context's requests to the peer. Fences and ordering hold within one such queue. */
struct tide_txq {
	struct tide_list ops; /* those not yet sent, in order; only the first can be partly sent */
	struct tide_list member; /* of the connection's busy queues */
	uint32_t counts[TIDE_TXQ_COUNTS];
	bool unsettled; /* the target may yet serve a request that has been cancelled */
};

/* Our requests. core/op.c keeps the lists and the counts. */
struct tide_conn_tx {
	struct tide_txq *queues;    /* one for each transmit context */
	struct tide_list busy;	    /* the queues that are not empty */
	struct tide_list streaming; /* long messages and read responses with data to send */
	struct tide_list unacked;   /* requests that are out, and wait for a CTS or a FIN */
	struct tide_list accesses;  /* of the unacked ones that are one-sided, oldest first */
	size_t unfinished;	    /* all requests */
	uint32_t repeats;	    /* those with TIDE_FRAME_REPEAT */
	uint32_t gating_reads;	    /* long reads that sends must not overtake (FI_ORDER_SAR) */
	uint8_t peer_rx_ctx_count;
	/* RTSs that must find a receive before data goes ahead of a CTS again. */
	uint8_t matches_due;
	bool provisional; /* the peer is over its bound: see TIDE_FRAME_PROVISIONAL */
};

/* The peer's requests. */
struct tide_conn_rx {
	/* The peer's queues in the first receive context. NULL keeps messages off the fast path. */
	struct tide_peer_queues *queues;
	struct tide_list xfers;
	size_t data_frames; /* counts on, to show that the peer is sending */
	/*
	 * The channel's marks up to which a purge drops input, or 0: one for the messages to each
	 * receive context, and a last one for the other requests. conn/input.c keeps them.
	 */
	uint64_t *drop_marks;
	bool dropping; /* some mark may be set */
	/* Messages dropped by the latest purge, epoch start or epoch end, for its notice. */
	uint64_t dropped;
	bool provisional; /* we have told the peer that we are over our bound */
};

/* What we owe the peer. core/ctrl.c keeps it. */
struct tide_conn_ctrl {
	struct tide_list queued; /* control frames that found no room */
	size_t owed;		 /* how many: those frames, and the peer's long reads and writes */
};

/* RMA and atomics count as messages here. */
struct tide_traffic {
	uint64_t messages_out;
	uint64_t bytes_out;
	uint64_t messages_in;
	uint64_t bytes_in;
};

/* How the latest epoch ended, and what has been learnt of the peer since. */
enum tide_epoch_end {
	TIDE_END_NONE, /* it has not, there has been none, or the peer has been removed since */
	TIDE_END_ORDERLY,
	TIDE_END_EVICTED,  /* the peer is taken to live: see conn/evicted.h */
	TIDE_END_RESET,	   /* one attempt at a new epoch is due (rule L2) */
	TIDE_END_PEER_LOST /* that attempt has been made, or a dial has shown that the peer is gone
			    */
};

/* The present or latest epoch. conn/epoch.c keeps it. */
struct tide_conn_epoch {
	uint64_t number;
	uint64_t resumes;
	uint64_t peer_incarnation;
	enum tide_epoch_end end;
	enum tide_transport transport;
	struct tide_traffic booked; /* the part of the traffic that is in the endpoint's totals */
};

/* The timing of an orderly close, which conn/close.c keeps. Its state is the link's. */
struct tide_conn_closing {
	bool removed; /* the peer has left the AV during this epoch */
	uint32_t drain_backoff_ms;
	uint64_t drain_at;	/* when to read the channel next, if the application does not */
	uint64_t requests_seen; /* traffic.messages_in when a removal's linger last began */
	uint64_t requests_sent; /* traffic.messages_out at our latest EVICT */
	uint64_t answer_by;	/* until then, the answer to a RETIRE may wait for a probe */
};

/* The checks on a peer whose link has been evicted, which conn/evicted.c keeps. */
struct tide_conn_evicted {
	uint64_t check_at;
	uint64_t silent_since; /* when a dial first failed, or TIDE_NEVER */
};

struct tide_conn {
	struct tide_list of_peer;
	struct tide_ep *ep;
	struct tide_channel *channel; /* NULL unless an epoch is live */
	enum tide_gate gate;	      /* derived by tide_conn_update_gate */
	enum tide_conn_role role;
	struct tide_credits credits;
	struct tide_traffic traffic; /* in this epoch */
	uint64_t used_at;	     /* the worker's `uses` at the latest request, either way */
	struct tide_peer *peer;
	struct tide_worker *worker;
	struct tide_conn_rx rx;
	struct tide_sink sink;
	struct tide_conn_tx tx;
	struct tide_conn_ctrl ctrl;
	struct tide_conn_epoch epoch;
	struct tide_conn_closing closing;
	struct tide_conn_evicted evicted;
	struct tide_link link;
	struct tide_timer timer;
	struct tide_cm_conn *cm;
	enum tide_reach reach;
	struct tide_list of_ep;
	struct tide_list exposed; /* of the worker's connections that may be using a region */
};

/* Schedules the connection's task for the end of this progress pass, or of the next. */
static inline void tide_conn_defer(struct tide_conn *conn)
{
	tide_progress_defer(&conn->worker->progress, &conn->sink.task);
}

static inline bool tide_conn_lost_peer(const struct tide_conn *conn)
{
	return conn->epoch.end == TIDE_END_RESET || conn->epoch.end == TIDE_END_PEER_LOST;
}

static inline bool tide_conn_withholds_credit(const struct tide_conn *conn)
{
	return conn->ctrl.owed > TIDE_RESPONSES_OWED_MAX;
}

/* Derives the gate again. Call it after changing anything that the gate depends on. */
void tide_conn_update_gate(struct tide_conn *conn);

/* Sets the timer again. Call it after changing a deadline of the link's or of its close. */
void tide_conn_set_timer(struct tide_conn *conn);

/* The total of returned credit that the next frame carries. */
static inline uint32_t tide_conn_next_credit(const struct tide_conn *conn)
{
	return tide_conn_withholds_credit(conn) ? conn->credits.returned : conn->credits.released;
}

/* Sends a frame with the credit that is due. Returns false if the channel has no room. */
TIDE_INLINE bool tide_conn_send(struct tide_conn *conn, struct tide_frame *frame,
				const struct tide_payload *payload)
{
	assert(tide_worker_held(conn->worker) && conn->gate > TIDE_GATE_SHUT);
	frame->credit = tide_conn_next_credit(conn);
	if (!conn->channel->ops->send(conn->channel, frame, payload))
		return false;
	conn->credits.returned = frame->credit;
	return true;
}

TIDE_INLINE void tide_conn_release_credit(struct tide_conn *conn, uint32_t credit)
{
	tide_credits_release(&conn->credits, credit);
	if (tide_credits_due(&conn->credits))
		tide_conn_defer(conn);
}

/* This is all that the data path does for the bound on links. */
TIDE_INLINE void tide_conn_note_use(struct tide_conn *conn)
{
	conn->used_at = ++conn->worker->uses;
}

TIDE_INLINE void tide_conn_count_out(struct tide_conn *conn, uint64_t size)
{
	tide_conn_note_use(conn);
	conn->traffic.messages_out++;
	conn->traffic.bytes_out += size;
}

TIDE_INLINE void tide_conn_count_in(struct tide_conn *conn, uint64_t size)
{
	tide_conn_note_use(conn);
	conn->traffic.messages_in++;
	conn->traffic.bytes_in += size;
}

/* The key by which the worker finds one of the peer's requests. */
static inline uint64_t tide_conn_hash(const struct tide_conn *conn, uint32_t id)
{
	return tide_hash_mix((uintptr_t) conn, id);
}

/* Notes that closing a region has to look at this connection. */
static inline void tide_conn_expose(struct tide_conn *conn)
{
	if (!tide_list_linked(&conn->exposed))
		tide_list_append(&conn->worker->exposed, &conn->exposed);
}

static inline void tide_envelope_init(struct tide_envelope *envelope, struct tide_conn *conn,
				      struct tide_rx_ctx *rx_ctx, const struct tide_frame *frame)
{
	/* Field by field: a copy of the whole would have to wait for the stores that made it. */
	envelope->conn = conn;
	envelope->peer = conn->peer;
	envelope->rx_ctx = rx_ctx;
	envelope->tag = frame->tag;
	envelope->data = frame->data;
	envelope->size = frame->length;
	envelope->id = frame->id;
	envelope->flags = frame->flags;
	envelope->tagged = frame->type == TIDE_FRAME_TAGGED;
	envelope->expected = false;
}

#endif

/*
 * A connection: one endpoint's side of a link, with all that is under way on it. It carries out
 * what the link's state machine decides. Only its own task frees it.
 */
#ifndef TIDE_PROTO_CORE_CONN_H
#define TIDE_PROTO_CORE_CONN_H

#include <assert.h>

#include "link/credit.h"
#include "link/link.h"
#include "proto/cm/dial.h"
#include "proto/core/limits.h"
#include "proto/core/recv.h"

/* A peer that lets more replies than this pile up gets no credit back until it reads them. */
#define TIDE_REPLIES_OWED_MAX 256

struct tide_traffic {
	uint64_t messages_out;
	uint64_t bytes_out;
	uint64_t messages_in;
	uint64_t bytes_in;
};

/* The timing of an orderly end. How far that has come is the link's to say. */
struct tide_parting {
	uint32_t look_in_ms;
	uint64_t look_at;	/* when to read the channel next, if the application does not */
	uint64_t requests_seen; /* from the peer, when the linger after its removal began */
};

struct tide_conn {
	struct tide_list of_peer;
	struct tide_ep *ep;
	struct tide_channel *channel; /* while an epoch is live */
	bool open;		      /* frames can be sent */
	bool clear;		      /* so can a request, with none before it */
	bool secondary;		      /* another connection carries our requests to this peer */
	bool extra;		      /* it is not the two endpoints' main link */
	bool dropping;		      /* requests, for `dropping_for` or else for all */
	bool rejoin;		      /* a reset has yet to be followed by one attempt */
	bool peer_lost;		      /* the latest epoch ended in a reset */
	bool provisional_out;	      /* the peer is over its bound: see TIDE_FRAME_PROVISIONAL */
	bool provisional_in;	      /* we have told it that we are */
	uint8_t peer_rx_contexts;
	uint8_t matches_due; /* of long messages on arrival, before any is sent ahead again */
	struct tide_credits credits;
	struct tide_traffic traffic; /* in this epoch */
	struct tide_peer *peer;
	struct tide_peer_queues
		*queues; /* the peer's in the first receiver, if known and not dropping */
	struct tide_worker *worker;
	struct tide_sink sink;

	struct tide_list queued;    /* requests, in order; only the first can be partly sent */
	struct tide_list unacked;   /* requests that are out, and wait for an answer */
	struct tide_list streaming; /* messages with data to send, and replies to reads */
	struct tide_list replies;   /* small frames that found no room */
	size_t backlog;		    /* queued requests, and unanswered RMA and atomics */
	size_t unfinished;	    /* all requests */
	size_t replies_owed; /* `replies`, and the reads and writes of the peer's under way */
	struct tide_list xfers;
	struct tide_list exposed;

	const struct tide_srx *dropping_for;
	uint64_t dropping_until; /* if not 0, the channel's mark at which `dropping` ends */
	uint64_t dropped;
	uint64_t epoch_number;
	uint64_t resumes;
	enum tide_transport transport; /* the last that it had */
	struct tide_traffic booked;    /* as much of `traffic` as the endpoint's totals have */
	struct tide_parting parting;
	struct tide_link link;
	struct tide_timer timer;
	struct tide_dial dial;
	struct tide_cm_sock *accepted; /* their call, from our accept to their confirmation */
	struct tide_list of_ep;
	struct tide_hash_node by_incarnation;
	uint64_t hashed_incarnation;
};

/* NULL for lack of memory. An idle connection that nothing needs frees itself. */
struct tide_conn *tide_conn_create(struct tide_ep *ep, struct tide_peer *peer, bool secondary);

/* Frees it at once. Its link must be idle, and nothing queued. */
void tide_conn_destroy(struct tide_conn *conn);

/* `sock` is the one that the event came on, if any. It may be freed. */
void tide_conn_step(struct tide_conn *conn, const struct tide_link_event *event,
		    struct tide_cm_sock *sock);

/* Sees to it that a link is up or being opened. */
void tide_conn_want(struct tide_conn *conn);

/* Ends the epoch abruptly, after what has arrived. */
void tide_conn_reset(struct tide_conn *conn, const char *why);

/* The linger is over: gives up what the peer has not taken, and tells the user of that. */
void tide_conn_drop_output(struct tide_conn *conn);

void tide_conn_set_timer(struct tide_conn *conn);

/* In conn_input.c. */
bool tide_conn_deliver(struct tide_sink *sink, const struct tide_frame *frame, const void *payload);
bool tide_conn_place(struct tide_sink *sink, const struct tide_frame *frame,
		     struct tide_buffer *to);

/* In conn_parting.c. */
void tide_conn_on_parting_frame(struct tide_conn *conn, const struct tide_frame *frame);
void tide_conn_advance_parting(struct tide_conn *conn);

/* The peer has been removed: ends the link by agreement, or else when the linger has passed. */
void tide_conn_retire(struct tide_conn *conn);

/* Comes before each tick of the link, which ends it if the linger is still over afterwards. */
void tide_conn_check_retirement(struct tide_conn *conn, uint64_t now);

/* The endpoint is closing: says BYE once the output is out. */
void tide_conn_close(struct tide_conn *conn);

static inline void tide_conn_defer(struct tide_conn *conn)
{
	tide_progress_defer(&conn->worker->progress, &conn->sink.task);
}

static inline bool tide_conn_withholds_credit(const struct tide_conn *conn)
{
	return conn->replies_owed > TIDE_REPLIES_OWED_MAX;
}

static inline void tide_conn_update(struct tide_conn *conn)
{
	conn->open =
		(conn->link.state == TIDE_LINK_LINKED || conn->link.state == TIDE_LINK_SILENT) &&
		conn->channel && tide_close_allows_frames(&conn->link.close);
	conn->clear = conn->open && tide_close_allows_requests(&conn->link.close) &&
		      !conn->dropping && !conn->provisional_out &&
		      !tide_conn_withholds_credit(conn) && tide_list_empty(&conn->queued);
}

static inline void tide_conn_owe_reply(struct tide_conn *conn)
{
	if (++conn->replies_owed == TIDE_REPLIES_OWED_MAX + 1)
		tide_conn_update(conn);
}

static inline void tide_conn_reply_is_out(struct tide_conn *conn)
{
	assert(conn->replies_owed);
	if (conn->replies_owed-- != TIDE_REPLIES_OWED_MAX + 1)
		return;
	tide_conn_update(conn);
	tide_conn_defer(conn);
}

/* The total of returned credit that the next frame carries. */
static inline uint32_t tide_conn_next_credit(const struct tide_conn *conn)
{
	return tide_conn_withholds_credit(conn) ? conn->credits.returned : conn->credits.released;
}

/* For a frame that is sure to go out, on a connection that is `clear`. */
TIDE_INLINE uint32_t tide_conn_credit_to_return(struct tide_conn *conn)
{
	tide_credits_returned(&conn->credits);
	return conn->credits.released;
}

/* Commits a frame whose payload is in place. */
TIDE_INLINE void tide_conn_emit(struct tide_conn *conn, struct tide_frame frame)
{
	frame.credit = conn->credits.returned = tide_conn_next_credit(conn);
	tide_channel_commit(conn->channel, frame);
}

TIDE_INLINE void tide_conn_release_credit(struct tide_conn *conn, uint32_t credit)
{
	tide_credits_release(&conn->credits, credit);
	if (tide_credits_due(&conn->credits))
		tide_conn_defer(conn);
}

TIDE_INLINE void tide_conn_count_out(struct tide_conn *conn, uint64_t size)
{
	conn->traffic.messages_out++;
	conn->traffic.bytes_out += size;
}

TIDE_INLINE void tide_conn_count_in(struct tide_conn *conn, uint64_t size)
{
	conn->traffic.messages_in++;
	conn->traffic.bytes_in += size;
}

static inline uint64_t tide_conn_hash(const struct tide_conn *conn, uint32_t id)
{
	return tide_hash_mix((uintptr_t) conn, id);
}

static inline bool tide_conn_loans_over(const struct tide_conn *conn, uint64_t lent_until)
{
	return !lent_until || !conn->channel ||
	       tide_stream_acknowledged(conn->channel) >= lent_until;
}

static inline bool tide_conn_has_loans(const struct tide_conn *conn)
{
	return conn->channel && tide_channel_is_stream(conn->channel) &&
	       !tide_conn_loans_over(conn, tide_stream_lent_until(conn->channel));
}

static inline void tide_conn_recall(struct tide_conn *conn, const struct tide_buffer *buffer)
{
	for (size_t i = 0; conn->channel && i < buffer->count; i++)
		tide_channel_recall(conn->channel, buffer->parts[i].iov_base,
				    buffer->parts[i].iov_len);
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

/*
 * The short way for the common case: a receive that is posted before its message comes, and a
 * message that needs no more than a copy and a completion. Each function here either does all that
 * post.c or arrival.c would, or nothing.
 */
#ifndef TIDE_PROTO_PLAIN_H
#define TIDE_PROTO_PLAIN_H

#include "proto/port.h"

/* The origin of the peer at `index`, if it is the first that the peer has. */
TIDE_INLINE struct tide_origin *tide_plain_origin(const struct tide_srx *srx, fi_addr_t index)
{
	const struct tide_table *table = srx->table;
	struct tide_origin *origin;
	struct tide_peer *peer;

	if (tide_unlikely(!table || index >= table->size))
		return NULL;
	peer = table->entries[index].peer;
	if (tide_unlikely(!peer || tide_list_empty(&peer->origins)))
		return NULL;
	origin = tide_container(peer->origins.next, struct tide_origin, of_peer);
	return tide_likely(origin->srx == srx) ? origin : NULL;
}

/* For a receive that is neither a probe nor FI_MULTI_RECV. */
TIDE_INLINE bool tide_plain_post(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source,
				 bool tagged)
{
	struct tide_matcher *matcher = &srx->matchers[tagged];
	struct tide_source *from = NULL;

	if (tide_unlikely(!tide_list_empty(&matcher->waiting.all)))
		return false;
	if (source != FI_ADDR_UNSPEC && srx->directed) {
		struct tide_origin *origin = tide_plain_origin(srx, source);

		if (tide_unlikely(!origin))
			return false;
		from = &origin->sources[tagged];
	}
	recv->posted.selector.source = from;
	tide_match_post(matcher, &recv->posted);
	return true;
}

TIDE_INLINE bool tide_plain_fits(const struct tide_receiver *receiver, const struct tide_recv *recv,
				 const struct tide_frame *frame)
{
	const struct tide_cq *cq = receiver->cq;

	return !(frame->flags & ~TIDE_FRAME_CQ_DATA) && !(recv->flags & FI_MULTI_RECV) &&
	       frame->length <= recv->buffer.parts[0].iov_len && cq && tide_cq_has_room(cq) &&
	       tide_list_empty(&cq->waitable.sleepers) && !receiver->counter &&
	       !receiver->names_strangers;
}

void tide_plain_copy_and_free(void *to, const void *payload, size_t length, struct tide_recv *recv);

/* The receive fits, and has been unposted. It calls nothing until the copy, and so saves nothing.
 */
TIDE_INLINE void tide_plain_take(struct tide_conn *conn, struct tide_receiver *receiver,
				 struct tide_recv *recv, const struct tide_frame *frame,
				 const void *payload, bool tagged)
{
	void *to = recv->buffer.parts[0].iov_base;
	uint32_t length = frame->length;

	if (tide_likely((recv->flags | receiver->completion) & FI_COMPLETION)) {
		struct tide_completion *completion = tide_cq_append(receiver->cq);

		completion->entry.op_context = recv->context;
		completion->entry.flags =
			FI_RECV | (tagged ? FI_TAGGED : FI_MSG) | frame->flags * FI_REMOTE_CQ_DATA;
		completion->entry.len = length;
		completion->entry.buf = to;
		completion->entry.data = frame->data;
		completion->entry.tag = frame->tag;
		completion->source = conn->peer->ticket;
	}
	tide_conn_release_credit(conn, tide_credit_cost(length));
	tide_conn_count_in(conn, length);
	if (tide_likely(tide_pool_has_room(&conn->engine->recvs))) {
		tide_pool_keep(&conn->engine->recvs, recv);
		tide_copy(to, payload, length);
	} else {
		tide_plain_copy_and_free(to, payload, length, recv);
	}
}

/* For a message whose credit has not been charged yet, if it is for the oldest receive. */
TIDE_INLINE bool tide_plain_receive(struct tide_conn *conn, const struct tide_frame *frame,
				    const void *payload, bool tagged)
{
	struct tide_receiver *receiver = conn->port->receivers;
	struct tide_origin *origin = conn->origin;
	struct tide_posted *posted;
	struct tide_recv *recv;

	if (tide_unlikely(!origin || frame->context))
		return false;
	posted = tide_match_find_first(&origin->srx->matchers[tagged], &origin->sources[tagged],
				       frame->tag);
	if (tide_unlikely(!posted))
		return false;
	recv = tide_container(posted, struct tide_recv, posted);
	if (tide_unlikely(!tide_plain_fits(receiver, recv, frame) ||
			  !tide_credits_charge(&conn->credits, tide_credit_cost(frame->length))))
		return false;
	tide_match_unpost_recent(posted);
	tide_plain_take(conn, receiver, recv, frame, payload, tagged);
	return true;
}

#endif

/*
 * The fast path for a message that needs no more than a copy and a completion, and for its receive,
 * whichever comes first. Each function here does all that post.c or arrival.c would, or nothing.
 */
#ifndef TIDE_PROTO_RX_FASTPATH_H
#define TIDE_PROTO_RX_FASTPATH_H

#include "proto/core/ep.h"
#include "proto/rx/arrival.h"

/* The peer's queues in this SRX, or NULL if it watches or they are not the peer's first. */
TIDE_INLINE struct tide_peer_queues *tide_fastpath_queues(struct tide_srx *srx, fi_addr_t index)
{
	const struct tide_av *av = srx->av;
	struct tide_peer_queues *queues;
	struct tide_peer *peer;

	if (tide_likely(index == srx->last_source && srx->last_queues))
		return srx->last_queues;
	if (tide_unlikely(!av || srx->watch))
		return NULL;
	peer = tide_av_peer_at(av, index);
	if (tide_unlikely(!peer || tide_list_empty(&peer->peer_queues)))
		return NULL;
	queues = tide_container(peer->peer_queues.next, struct tide_peer_queues, of_peer);
	if (tide_unlikely(queues->srx != srx))
		return NULL;
	srx->last_source = index;
	srx->last_queues = queues;
	return queues;
}

/* Finds what a receive is directed at, which is NULL for any source, or returns false. */
TIDE_INLINE bool tide_fastpath_source(struct tide_srx *srx, fi_addr_t index, bool tagged,
				      struct tide_source **source)
{
	struct tide_peer_queues *queues;

	*source = NULL;
	if (tide_unlikely(index == FI_ADDR_UNSPEC || !tide_srx_directs(srx, tagged)))
		return true;
	queues = tide_fastpath_queues(srx, index);
	if (tide_likely(queues))
		*source = &queues->sources[tagged];
	return queues;
}

/*
 * Posts a receive that is neither a probe nor FI_MULTI_RECV, for the caller to fill in all but its
 * source. Returns NULL if the receive has to take the general path.
 */
TIDE_INLINE struct tide_recv *tide_fastpath_post(struct tide_srx *srx, fi_addr_t source,
						 bool tagged)
{
	struct tide_matcher *matcher = &srx->matchers[tagged];
	struct tide_source *from;
	struct tide_recv *recv;

	if (tide_unlikely(!tide_list_empty(&matcher->unexp.all) ||
			  !tide_fastpath_source(srx, source, tagged, &from)))
		return NULL;
	recv = tide_pool_get_spare(&srx->worker->recvs);
	if (tide_likely(recv))
		tide_match_post(matcher, &recv->posted, from);
	return recv;
}

/* Takes one message, and charges its credit. Returns false if it needs the general path. */
bool tide_fastpath_receive(struct tide_conn *conn, const struct tide_frame *frame,
			   const void *payload, struct tide_search *search);

struct tide_unexp;

/* Completes a new receive with the message that it has matched, or returns false. */
bool tide_fastpath_take_unexp(struct tide_recv *recv, struct tide_unexp *message);

/*
 * The same for the oldest message, if that matches. The receive needs no memory of its own, and is
 * filled in as for tide_fastpath_post.
 */
bool tide_fastpath_take_oldest(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source);

/*
 * For conn/fastpath.c, which has found the next record to be a message of that kind, in sequence,
 * and has regained its credit. These admit it, or several of its kind, or return false.
 */
bool tide_fastpath_take_message(struct tide_conn *conn, const volatile struct tide_record *record,
				uint32_t kind);
bool tide_fastpath_take_messages(struct tide_conn *conn, struct tide_ring_reader *reader,
				 uint32_t kind);

#endif

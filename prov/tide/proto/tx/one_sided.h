/*
 * Chooses between an access (see transport/one_sided.h) and a request, and keeps the two in order.
 *
 * An access would overtake the requests that the target has yet to serve, so it starts only when
 * there are none. A lost write is repeated after all that the channel replays, so no request starts
 * behind an unfinished one. The target knows which writes have landed, and skips their repeats.
 */
#ifndef TIDE_PROTO_TX_ONE_SIDED_H
#define TIDE_PROTO_TX_ONE_SIDED_H

#include "proto/core/op.h"

enum tide_choice {
	TIDE_CHOICE_WAIT,
	TIDE_CHOICE_ACCESS, /* it has been started */
	TIDE_CHOICE_REQUEST,
	TIDE_CHOICE_FOLLOWING_REQUEST /* for TIDE_TXQ_FOLLOWING */
};

static inline bool tide_one_sided_concerns(const struct tide_conn *conn)
{
	return conn->channel->one_sided || !tide_list_empty(&conn->tx.accesses);
}

/* Takes the first operation of a queue, of any kind. */
enum tide_choice tide_one_sided_choose(struct tide_op *op);

/* Completes the accesses that are done, and queues the lost ones as requests. */
void tide_one_sided_collect(struct tide_conn *conn);

#endif

/*
 * The orderly end of an epoch. This is a part of the link's state machine, which hands it its
 * events (see link.h), so it has no I/O and no clock either.
 *
 * An endpoint that is closing just says BYE, after the last of its output.
 *
 * After a removal both endpoints live on, and the peer may be sending, so the remover asks first:
 *
 *	remover                peer
 *	RETIRE      ------->
 *	            <-------   READY, if it has nothing under way; else STAY, and the link stays
 *	AGREED_BYE  ------->   or STAY, if it has work again or has inserted the peer again
 *
 * A peer that cannot dial says STAY too, since it could not open another link for its next send.
 * After the peer's STAY the remover does not ask again. After its own STAY for work, it does.
 *
 * From READY on, the peer holds its new requests back. So none crosses the BYE, and those held back
 * go out after the STAY or in the next epoch. READY also shows that the peer has all the remover's
 * requests, so an agreed end loses nothing even if the BYE never arrives.
 *
 * An *eviction* closes an idle link to make room for others (rule L11). It is the same exchange
 * with EVICT in place of RETIRE, but it has no linger, is not repeated after a STAY, and either
 * side says STAY if a receive watches the link. A request that follows EVICT withdraws it, since
 * READY would not vouch for that one. If the peer's BYE crosses the exchange, it is no eviction.
 *
 * Only one such exchange runs at a time. When two RETIREs cross, the side that yields forgets its
 * own and sends READY or STAY, and the other side ignores the one that it gets.
 *
 * Whoever says BYE half-closes the path and waits for the peer to hang up. Closing a socket at once
 * would let the peer's next ping make the kernel drop what it has not yet sent. Whoever hears BYE
 * sends nothing back: it ends the epoch, which closes the path, and that is the hang-up.
 */
#ifndef TIDE_LINK_CLOSE_H
#define TIDE_LINK_CLOSE_H

#include "util/base.h"

enum tide_close_state {
	TIDE_CLOSE_OPEN,
	TIDE_CLOSE_ASKED,     /* we have sent RETIRE or EVICT */
	TIDE_CLOSE_WITHDRAWN, /* the same, but an insertion, a send or a close has overtaken it */
	TIDE_CLOSE_OWES_BYE,  /* READY has come: we owe AGREED_BYE, or STAY if we have work */
	TIDE_CLOSE_OWES_STAY, /* the peer has sent READY for a withdrawn RETIRE */
	TIDE_CLOSE_OWES_READY_OR_STAY, /* the peer's RETIRE or EVICT has come */
	TIDE_CLOSE_HELD,	       /* we have sent READY, and hold new requests back */
	TIDE_CLOSE_SAID_AGREED_BYE,    /* we await the hang-up */
	TIDE_CLOSE_SAID_BYE,	       /* the same, but because our endpoint is closing */
	TIDE_CLOSE_HEARD_AGREED_BYE,   /* the peer's BYE has come, and the end was agreed */
	TIDE_CLOSE_HEARD_BYE /* the peer's BYE has come unagreed: its endpoint is closing */
};

/* What this side wants of the link. Unlike the state, a goal can outlive an epoch. */
enum tide_close_goal {
	TIDE_GOAL_KEEP,
	TIDE_GOAL_RETIRE, /* the peer was removed */
	TIDE_GOAL_CLOSE	  /* our endpoint is closing */
};

enum tide_close_frame {
	TIDE_CLOSE_NO_FRAME,
	TIDE_CLOSE_RETIRE,
	TIDE_CLOSE_EVICT,
	TIDE_CLOSE_READY,
	TIDE_CLOSE_STAY,
	TIDE_CLOSE_AGREED_BYE,
	TIDE_CLOSE_BYE
};

enum tide_close_event_type {
	TIDE_CLOSE_PEER_REMOVED,
	TIDE_CLOSE_PEER_INSERTED,
	TIDE_CLOSE_PEER_ACTIVE, /* a removed peer has gone on sending, so its linger starts again */
	TIDE_CLOSE_EP_CLOSING,
	TIDE_CLOSE_LINK_USED, /* we have sent a request since our EVICT */
	TIDE_CLOSE_SENT,      /* the frame that tide_close_due named has been sent, or EVICT */
	TIDE_CLOSE_RECEIVED   /* any frame: one that is out of turn is ignored */
};

struct tide_close_event {
	enum tide_close_event_type type;
	enum tide_close_frame frame; /* SENT, RECEIVED */
	uint32_t linger_ms;	     /* PEER_REMOVED, PEER_ACTIVE */
};

/* What is unfinished on the link. The connection fills it in, and the close waits for it. */
struct tide_close_work {
	bool unsent;	 /* requests or data wait to go out */
	bool unfinished; /* requests of ours have not completed */
	bool serving;	 /* transfers of the peer's have not ended */
	bool stranded;	 /* without this link we could not send, since we cannot dial the peer */
	bool watched;	 /* a receive relies on this link to hear of the peer's death (rule L12) */
};

struct tide_close {
	enum tide_close_state state;
	enum tide_close_goal goal;
	bool yields;	   /* when RETIREs cross; true on exactly one side of an epoch */
	bool eviction;	   /* the present exchange began with EVICT */
	uint64_t deadline; /* the end of a removal's linger, or TIDE_NEVER */
};

/* These are for link.c. */
void tide_close_init(struct tide_close *close);
void tide_close_step(struct tide_close *close, const struct tide_close_event *event, uint64_t now);
enum tide_close_frame tide_close_due(const struct tide_close *close, struct tide_close_work work);

/* Whether EVICT may be sent now. It is never due: the endpoint chooses among its links. */
bool tide_close_may_evict(const struct tide_close *close, struct tide_close_work work);

/* The link has gone idle. A removal stands only while requests remain for another epoch. */
void tide_close_start_over(struct tide_close *close, bool requests_remain);

/* Whether we have said BYE and await the hang-up. It turns false if the peer's BYE comes too. */
static inline bool tide_close_said_bye(const struct tide_close *close)
{
	return close->state == TIDE_CLOSE_SAID_AGREED_BYE || close->state == TIDE_CLOSE_SAID_BYE;
}

/*
 * Whether the peer's BYE has come. The connection's task then ends the epoch with TIDE_LINK_END,
 * which is not safe while a frame is being delivered.
 */
static inline bool tide_close_heard_bye(const struct tide_close *close)
{
	return close->state == TIDE_CLOSE_HEARD_AGREED_BYE || close->state == TIDE_CLOSE_HEARD_BYE;
}

/* Whether the epoch is ending by agreement, so that unsent requests are kept for the next one. */
static inline bool tide_close_is_agreed(const struct tide_close *close)
{
	return close->state == TIDE_CLOSE_SAID_AGREED_BYE ||
	       close->state == TIDE_CLOSE_HEARD_AGREED_BYE;
}

static inline bool tide_close_allows_frames(const struct tide_close *close)
{
	return !tide_close_said_bye(close) && !tide_close_heard_bye(close);
}

static inline bool tide_close_allows_requests(const struct tide_close *close)
{
	return tide_close_allows_frames(close) && close->state != TIDE_CLOSE_HELD;
}

static inline bool tide_close_is_under_way(const struct tide_close *close)
{
	return close->state != TIDE_CLOSE_OPEN || close->goal != TIDE_GOAL_KEEP;
}

#endif

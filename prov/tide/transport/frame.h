/* The header that goes before every payload, on every transport. Little-endian. */
#ifndef TIDE_TRANSPORT_FRAME_H
#define TIDE_TRANSPORT_FRAME_H

#include "util/base.h"

enum tide_frame_type {
	TIDE_FRAME_IDLE, /* a stream's own acknowledgement or ping; never delivered */

	/* Requests: these cost credit, and keep their order. */
	TIDE_FRAME_MESSAGE,
	TIDE_FRAME_TAGGED,
	TIDE_FRAME_WRITE,
	TIDE_FRAME_READ,
	TIDE_FRAME_ATOMIC,

	/* These name a request by its `id`. */
	TIDE_FRAME_CTS,	  /* matched: send up to byte `data`; 0: not matched, so send none ahead */
	TIDE_FRAME_DATA,  /* bytes from offset `data` on; a stream may deliver them in pieces */
	TIDE_FRAME_FIN,	  /* `data` is 0 or an FI_E* code; the payload is what was fetched */
	TIDE_FRAME_ABORT, /* its sender has cancelled it */

	TIDE_FRAME_CREDIT,
	TIDE_FRAME_REMOVED, /* `data` of your messages were dropped */
	TIDE_FRAME_RETIRE,  /* may this link end? */
	TIDE_FRAME_READY,   /* yes, and no request follows until your STAY or BYE */
	TIDE_FRAME_STAY,    /* no; it answers RETIRE or READY */
	TIDE_FRAME_BYE, /* the epoch's last frame; with TIDE_FRAME_READ_RESPONSE it answers READY */
	TIDE_FRAME_TYPES
};

enum tide_frame_flags {
	TIDE_FRAME_CQ_DATA = 1 << 0,
	TIDE_FRAME_RTS = 1 << 1, /* a message's payload is its 64-bit size, then its first bytes */
	TIDE_FRAME_FIN_ON_ARRIVAL = 1 << 2,
	TIDE_FRAME_FIN_ON_MATCH = 1 << 3,
	TIDE_FRAME_READ_RESPONSE = 1 << 4, /* DATA: for a read */

	/*
	 * On a long message: up to TIDE_FRAME_AHEAD_MAX of it follows unasked, in DATA frames with
	 * this flag. They are dropped unless a receive was waiting; if none matches at all, a PULL
	 * of nothing says so at once. On PULL: one was waiting.
	 */
	TIDE_FRAME_AHEAD = 1 << 5,

	/*
	 * On a message's last DATA frame: DONE may come while up to TIDE_FRAME_TAIL_MAX is missing.
	 * The sender keeps a copy of that, and the answer's system call overlaps the wait for it.
	 */
	TIDE_FRAME_FIN_EARLY = 1 << 6,

	/*
	 * On a message to a receiver that is over its bound: DONE comes once the message is matched
	 * or within the bound, and until then it ends with its epoch (rule L13).
	 */
	TIDE_FRAME_PROVISIONAL = 1 << 7,

	/* On DONE: the receiver is within its bound again, so messages need not be provisional. */
	TIDE_FRAME_WITHIN_BOUND = 1 << 7
};

/*
 * The `tag` of a DATA frame. A stream learns that it cannot read the application's buffer only
 * after the header has gone, so it sends zeros instead, and an empty DATA frame, the *trailer*,
 * says whether it had to.
 */
enum tide_data_status {
	TIDE_DATA_GOOD,
	TIDE_DATA_AWAITS_TRAILER,
	TIDE_DATA_UNREADABLE, /* on a trailer */
	TIDE_DATA_UNWRITABLE  /* from our own channel: it could not write where `place` said */
};

/* A message with any of these has a sender that waits for an answer. */
#define TIDE_FRAME_AWAITED                                                                         \
	(TIDE_FRAME_RTS | TIDE_FRAME_FIN_ON_ARRIVAL | TIDE_FRAME_FIN_ON_MATCH |                    \
	 TIDE_FRAME_PROVISIONAL)

struct tide_frame {
	uint32_t position; /* a stream: the bytes received so far; a ring: where this record is */
	uint32_t sequence;
	uint32_t length; /* of the payload */
	uint8_t type;
	uint8_t flags;
	uint8_t context; /* of a scalable endpoint */
	uint8_t epoch;	 /* the low byte of its token */
	uint32_t credit; /* all that has been returned in this epoch */
	uint32_t id;
	uint64_t tag;
	uint64_t data;
};
_Static_assert(sizeof(struct tide_frame) == 40, "the wire format is fixed");

#define TIDE_FRAME_PAYLOAD_MAX (64 * TIDE_KIB)
#define TIDE_FRAME_AHEAD_MAX (4 * TIDE_MIB)
#define TIDE_FRAME_TAIL_MAX (68 * TIDE_KIB) /* TCP's largest packet, and a little */
#define TIDE_FRAME_DATA_MAX TIDE_MIB	    /* a stream's DATA frames alone may be longer */

#endif

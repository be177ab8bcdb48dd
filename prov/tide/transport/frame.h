/* The header that goes before every payload, on every transport. Little-endian. */
#ifndef TIDE_TRANSPORT_FRAME_H
#define TIDE_TRANSPORT_FRAME_H

#include "util/base.h"

enum tide_frame_type {
	TIDE_FRAME_IDLE, /* a stream's own acknowledgement or ping; never delivered */

	/* Requests. These cost credit, and those of one transmit context keep their order. */
	TIDE_FRAME_MESSAGE,
	TIDE_FRAME_TAGGED,
	TIDE_FRAME_WRITE,
	TIDE_FRAME_READ,
	TIDE_FRAME_ATOMIC,
	TIDE_FRAME_FLUSH, /* asks for a FIN once the context's earlier requests are complete */

	/* These name a request by its `id`. */
	TIDE_FRAME_CTS,	 /* send the long message up to byte `data`; 0 says that it is unexpected */
	TIDE_FRAME_DATA, /* bytes from offset `data` on; a stream may deliver them in pieces */
	TIDE_FRAME_FIN,	 /* `data` is 0 or an FI_E* code; the payload is what was fetched */
	TIDE_FRAME_ABORT, /* its sender has cancelled it */

	TIDE_FRAME_CREDIT,  /* carries nothing but the header's credit */
	TIDE_FRAME_REMOVED, /* the sender has purged us, and dropped `data` of our messages */

	/* The orderly close: see link/close.h. */
	TIDE_FRAME_RETIRE,
	TIDE_FRAME_READY,
	TIDE_FRAME_STAY,
	TIDE_FRAME_BYE,
	TIDE_FRAME_TYPES
};

enum tide_frame_flags {
	TIDE_FRAME_CQ_DATA = 1 << 0,

	/* On a message: it is long, so the payload is its 64-bit size and then its first bytes. */
	TIDE_FRAME_RTS = 1 << 1,

	/* On a message or a FLUSH: when its sender wants a FIN. */
	TIDE_FRAME_FIN_ON_ARRIVAL = 1 << 2,
	TIDE_FRAME_FIN_ON_MATCH = 1 << 3,

	/* On DATA: the bytes are those of a read, so `id` is one of the receiver's own. */
	TIDE_FRAME_READ_RESPONSE = 1 << 4,

	/* On RETIRE: the link is only idle, and nobody has been removed. */
	TIDE_FRAME_EVICT = 1 << 4,

	/* On WRITE: it takes the place of the lost one-sided write with the number `data`. */
	TIDE_FRAME_REPEAT = 1 << 4,

	/* On BYE: it follows the peer's READY, so the end is agreed. */
	TIDE_FRAME_AGREED = 1 << 4,

	/* On STAY: its sender cannot dial, so it will never agree to end this link. */
	TIDE_FRAME_CANNOT_DIAL = 1 << 4,

	/*
	 * On an RTS: up to TIDE_FRAME_AHEAD_MAX of the message follows without a CTS, in DATA
	 * frames with this flag. They are dropped unless a receive with room for it all was posted.
	 */
	TIDE_FRAME_AHEAD = 1 << 5,

	/* On CTS: such a receive was posted. */
	TIDE_FRAME_EXPECTED = 1 << 5,

	/*
	 * On a message's last DATA frame: FIN may be sent while up to TIDE_FRAME_TAIL_MAX is
	 * missing, so that its system call overlaps the wait. The sender keeps a copy of that tail.
	 */
	TIDE_FRAME_FIN_EARLY = 1 << 6,

	/* On WRITE or READ: with a grant, it would have been one-sided. */
	TIDE_FRAME_WANTS_GRANT = 1 << 6,

	/*
	 * On a message to a receiver that is over its bound: FIN comes once the message is matched
	 * or within the bound, and until then it ends with its epoch (rule L13).
	 */
	TIDE_FRAME_PROVISIONAL = 1 << 7,

	/* On FIN: the receiver is within its bound again, so messages need not be provisional. */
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

/* A message with any of these has a sender that waits for a CTS or a FIN. */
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

/* The low bits of a request's `id` are its transmit context. The rest are 0 if no FIN is due. */
#define TIDE_FRAME_ID_SHIFT 6

static inline uint32_t tide_frame_tx_ctx(uint32_t id)
{
	return id % (1U << TIDE_FRAME_ID_SHIFT);
}

#define TIDE_FRAME_PAYLOAD_MAX (64 * TIDE_KIB)
#define TIDE_FRAME_AHEAD_MAX (4 * TIDE_MIB)
#define TIDE_FRAME_TAIL_MAX (68 * TIDE_KIB) /* TCP's largest packet, and a little */
#define TIDE_FRAME_DATA_MAX (16 * TIDE_MIB) /* a stream's DATA frames alone may be longer */

#endif

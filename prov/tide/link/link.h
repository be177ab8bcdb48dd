/*
 * The life cycle of a link: one function from a state, an event and the time to the next state and
 * the actions to take. It has no I/O and no clock, so a simulator can explore it.
 *
 * On a new socket the two ends exchange hellos. The dialler then sends an open, the listener
 * accepts, defers or refuses it, and the dialler confirms. The socket then becomes the link's
 * *path*. An epoch is named by a secret token that the listener draws. An *incarnation* is a random
 * number that tells an endpoint from an earlier or later one at the same address.
 *
 * The frames that end an epoch in good order have a file of their own, close.h.
 */
#ifndef TIDE_LINK_LINK_H
#define TIDE_LINK_LINK_H

#include "link/close.h"

enum tide_link_state {
	TIDE_LINK_IDLE,
	TIDE_LINK_OPENING,   /* dialling for a new epoch */
	TIDE_LINK_ACCEPTING, /* their open is accepted, and not yet confirmed */
	TIDE_LINK_LINKED,
	TIDE_LINK_RESUMING, /* dialling to go on with the epoch */
	TIDE_LINK_SILENT    /* timed out on a path that cannot be replaced; a last wait */
};

enum tide_link_event_type {
	TIDE_LINK_WANT,	       /* a new epoch is wanted */
	TIDE_LINK_WAITED,      /* the dial has been held back, which is not the peer's fault */
	TIDE_LINK_GOT_HELLO,   /* the peer's hello has come on a socket that we dialled */
	TIDE_LINK_DIAL_FAILED, /* no address worked, the socket broke, or our open was deferred */
	TIDE_LINK_REFUSED,     /* the peer said no */
	TIDE_LINK_ACCEPTED,    /* our open was accepted */
	TIDE_LINK_OPEN,	       /* the peer's open has come */
	TIDE_LINK_CONFIRMED,
	TIDE_LINK_BROKEN, /* the path has broken, or the socket that we accepted */
	TIDE_LINK_TICK,
	TIDE_LINK_CLOSE, /* an event of the orderly close: see close.h */
	TIDE_LINK_END,	 /* the peer has said BYE, or an open is no longer wanted */
	TIDE_LINK_RESET	 /* by request, or for a fault of the peer's or ours */
};

struct tide_link_event {
	enum tide_link_event_type type;
	uint64_t waited_ms;	  /* WAITED */
	uint64_t incarnation;	  /* GOT_HELLO, OPEN: the peer's */
	uint64_t epoch;		  /* OPEN: the one to resume, or 0; ACCEPTED: the one agreed */
	uint64_t new_epoch;	  /* OPEN: a token to use if a new epoch is accepted */
	uint32_t peer_timeout_ms; /* OPEN, ACCEPTED */
	bool resumable;		  /* OPEN, ACCEPTED: whether another path can take over */
	bool patient;		  /* WANT: a refused dial is tried again until the timeout */
	bool heard;		  /* TICK: something has come since the last one */
	bool delivered;		  /* BROKEN: all our output had reached the peer's host */
	bool one_way;		  /* TICK, BROKEN: it may be that only the peer can dial */
	bool peer_closed;	  /* BROKEN: the peer's host has closed the path, not broken it */
	struct tide_close_event close; /* CLOSE */
	int error; /* DIAL_FAILED: FI_EAGAIN, or why the peer cannot be reached */
};

/* What the link's owner must do after an event, in this order. */
enum tide_link_action {
	TIDE_LINK_HANG_UP = 1 << 0,   /* close the sockets that we dialled */
	TIDE_LINK_DETACH = 1 << 1,    /* close the path, or the socket that we accepted */
	TIDE_LINK_END_EPOCH = 1 << 2, /* for `cause`; 0 is an orderly end */
	/* No epoch came about: fail the queued requests with `cause`. */
	TIDE_LINK_GIVE_UP = 1 << 3,
	TIDE_LINK_START_EPOCH = 1 << 4, /* fresh credits and sequence numbers */
	TIDE_LINK_SEND_OPEN = 1 << 5,	/* these five go to the event's own socket */
	TIDE_LINK_SEND_ACCEPT = 1 << 6,
	TIDE_LINK_SEND_DEFER = 1 << 7,
	TIDE_LINK_SEND_REFUSE = 1 << 8,
	TIDE_LINK_SEND_CONFIRM = 1 << 9,
	TIDE_LINK_ATTACH = 1 << 10, /* that socket becomes the path */
	TIDE_LINK_DIAL = 1 << 11,
	TIDE_LINK_PING = 1 << 12,
	TIDE_LINK_HALF_CLOSE = 1 << 13, /* the path, once its output is out */
	TIDE_LINK_KEEP_QUEUED = 1 << 14 /* with END_EPOCH: unsent requests are for the next epoch */
};

struct tide_link_config {
	uint64_t incarnation;
	uint32_t ping_ms;
	uint32_t timeout_ms; /* 0: never */
	uint32_t connect_timeout_ms;
};

struct tide_link {
	const struct tide_link_config *config;
	enum tide_link_state state;
	bool live; /* the epoch has started on this side */
	bool resumable;
	bool offered;		   /* our open is out */
	bool patient;		   /* as in the latest TIDE_LINK_WANT */
	bool peer_closed;	   /* as in the TIDE_LINK_BROKEN that began this resume */
	int cause;		   /* a positive FI_E* code, or 0 */
	uint64_t peer_incarnation; /* while there is an epoch or an open is out */
	uint64_t epoch;		   /* 0 while there is none */
	uint32_t ping_ms;
	uint32_t peer_timeout_ms;
	uint32_t backoff_ms;
	uint64_t deadline;  /* of the present state */
	uint64_t redial_at; /* TIDE_NEVER while a dial is under way */
	uint64_t ping_at;
	uint64_t ticked_at;
	uint64_t doubted_at; /* when a new epoch was first asked for in place of this one */
	struct tide_close close;
};

void tide_link_init(struct tide_link *link, const struct tide_link_config *config);

/* Returns a set of enum tide_link_action. */
unsigned tide_link_step(struct tide_link *link, const struct tide_link_event *event, uint64_t now);

/*
 * The frame of the orderly close to send next, if any. It stays due until TIDE_CLOSE_SENT, so a
 * full channel only delays it. The caller sends it after the acknowledgements that it has queued.
 */
enum tide_close_frame tide_link_frame_due(const struct tide_link *link,
					  struct tide_close_work work);

/* When the next TIDE_LINK_TICK is due. */
uint64_t tide_link_next_tick(const struct tide_link *link);

#endif

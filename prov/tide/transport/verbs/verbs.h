/*
 * A reliable RDMA queue pair as a stream's carrier.
 *
 * The handshake stays on TCP. The side that answers listens on one of its RDMA addresses, and names
 * it in its accept; the dialler connects there, and confirms only when it knows the outcome. So a
 * link never comes up on a queue pair that does not work. The socket then stays open beside the
 * queue pair, to tell of the peer's end.
 */
#ifndef TIDE_TRANSPORT_VERBS_VERBS_H
#define TIDE_TRANSPORT_VERBS_VERBS_H

#include <errno.h>

#include "transport/stream/stream.h"
#include "util/address.h"

struct tide_verbs;
struct tide_verbs_iface;

/* One side's half, as the handshake carries it. */
struct tide_verbs_terms {
	uint64_t token;		  /* the other side presents it in its request or reply */
	struct tide_addr address; /* where the side that answers listens */
};

/* Tells the dialler how its attempt has ended. It may abandon or attach the queue pair. */
struct tide_verbs_waiter {
	void (*done)(struct tide_verbs_waiter *waiter, bool connected);
};

/* What becomes of a stream whose queue pair has failed. */
enum tide_verbs_recovery {
	TIDE_VERBS_RESUMES,    /* it hangs up, and the link finds another path */
	TIDE_VERBS_HANDS_OVER, /* it goes on over the socket */
	TIDE_VERBS_ENDS	       /* so nothing is lent: recalling a loan breaks the queue pair */
};

#ifdef HAVE_VERBS

/* Whether this host has a device. */
bool tide_verbs_available(void);

/* `socket` is the handshake's on the side that answers, else negative. */
int tide_verbs_offer(struct tide_iface *iface, int socket, struct tide_verbs **offered,
		     struct tide_verbs_terms *ours);

/* On the dialler's side it gives -EINPROGRESS, and the waiter hears within `patience_ms`. */
int tide_verbs_join(struct tide_verbs *verbs, const struct tide_verbs_terms *theirs,
		    struct tide_verbs_waiter *waiter, uint32_t patience_ms);

/* Takes over the queue pair and the socket, even if it fails. */
int tide_verbs_attach(struct tide_verbs *verbs, int socket, enum tide_verbs_recovery recovery,
		      struct tide_carrier **carrier);

void tide_verbs_abandon(struct tide_verbs *verbs);

/* Every carrier has been closed, and the worker has stopped. */
void tide_verbs_iface_destroy(struct tide_iface *iface);

#else

#define tide_verbs_available() false
#define tide_verbs_offer(iface, socket, verbs, ours) ((void) (iface), (void) (socket), -ENOSYS)
#define tide_verbs_join(verbs, theirs, waiter, patience_ms) ((void) (patience_ms), -ENOSYS)
#define tide_verbs_attach(verbs, socket, recovery, carrier) ((void) (recovery), -ENOSYS)
#define tide_verbs_abandon(verbs) ((void) 0)
#define tide_verbs_iface_destroy(iface) ((void) 0)

#endif

#endif

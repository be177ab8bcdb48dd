/*
 * A *trial* takes a link from its fallback to a better transport, once that works again. It makes
 * the new path on a socket of its own while the old one carries on, so a trial that fails costs
 * the traffic nothing. If the path connects, the link resumes on it:
 *
 *	dialler:   hello         trial          (connects)  open           confirm
 *	listener:         hello         trial                     accept
 *
 * The side that dialled the present path starts it, since that side is known to get through.
 */
#ifndef TIDE_PROTO_CM_TRIAL_H
#define TIDE_PROTO_CM_TRIAL_H

#include "proto/cm/conn.h"

/* Call it after each step of the link. */
void tide_trial_stepped(struct tide_conn *conn, unsigned actions);

/* Takes over a socket on which the peer has asked for a trial. */
void tide_trial_answer(struct tide_conn *conn, struct tide_cm_sock *sock);

#endif

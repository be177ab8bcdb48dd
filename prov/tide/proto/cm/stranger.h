/*
 * Nobody can have known the name of an endpoint whose port was picked for it before that endpoint
 * existed. To a request that is older it is a *stranger*, which only has the port of the peer that
 * was meant (rule L5). So such an endpoint tells its age as an epoch starts.
 */
#ifndef TIDE_PROTO_CM_STRANGER_H
#define TIDE_PROTO_CM_STRANGER_H

#include "proto/cm/sock.h"

/* For a handshake message: 0 if the endpoint's name could have been known beforehand. */
uint64_t tide_stranger_age(const struct tide_identity *identity);

/*
 * The time, by tide_boot_ms, before which a request to `name` cannot have been meant for the
 * endpoint whose accept or confirmation the socket holds. 0 if there is no such time.
 */
uint64_t tide_stranger_until(const struct tide_cm_sock *sock, const struct tide_addr *name);

#endif

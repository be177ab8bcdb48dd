/* An active endpoint's name, and a connected one's life from connect or accept to shutdown. */
#ifndef TIDE_API_CM_H
#define TIDE_API_CM_H

#include "api/ep.h"

extern struct fi_ops_cm *tide_cm_ops;

/* Turns a change of the link into FI_CONNECTED, FI_SHUTDOWN or an error event. */
void tide_cm_notify(struct tide_ep *ep, const struct tide_conn *conn,
		    const struct tide_link_change *change);

/* As fi_getname: what fits, and -FI_ETOOSMALL if that is not all. */
int tide_give_name(const struct tide_addr *addr, void *name, size_t *size);

static inline bool tide_cm_data_is_valid(const void *data, size_t size)
{
	return size <= TIDE_CM_DATA_MAX && (data || !size);
}

#endif

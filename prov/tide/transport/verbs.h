/* The RDMA transport. */
#ifndef TIDE_TRANSPORT_VERBS_H
#define TIDE_TRANSPORT_VERBS_H

#include "util/base.h"

/* Whether this build has the transport, and this host a device for it. */
static inline bool tide_verbs_available(void)
{
	return false;
}

#endif

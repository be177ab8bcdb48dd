/* The limits that the protocol keeps and fi_getinfo reports. */
#ifndef TIDE_PROTO_CORE_LIMITS_H
#define TIDE_PROTO_CORE_LIMITS_H

#include "util/base.h"

#define TIDE_MESSAGE_MAX ((size_t) 1 << 56)
#define TIDE_INJECT_MAX (4 * TIDE_KIB)
#define TIDE_IOV_MAX 4
#define TIDE_CONTEXTS_MAX 64 /* transmit or receive contexts of a scalable endpoint */
#define TIDE_CM_DATA_MAX 256

/* The largest atomic operand. */
#define TIDE_ATOMIC_MAX (4 * TIDE_KIB)

/* The target copies a read of up to this size at once, so that nothing later can overtake it. */
#define TIDE_SHORT_READ_MAX TIDE_ATOMIC_MAX

/* Operations that may wait for one peer. Posted receives are bounded by memory alone. */
#define TIDE_QUEUE_DEFAULT 1024
#define TIDE_QUEUE_MAX ((size_t) 1 << 20)

#endif

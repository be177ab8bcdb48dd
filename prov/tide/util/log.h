/* Logging through libfabric, so that FI_LOG_LEVEL and FI_LOG_PROV apply. */
#ifndef TIDE_UTIL_LOG_H
#define TIDE_UTIL_LOG_H

#include <errno.h>

#include <rdma/fabric.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

extern struct fi_provider tide_provider;

#define tide_warn(subsystem, ...) FI_WARN(&tide_provider, FI_LOG_##subsystem, __VA_ARGS__)
#define tide_info(subsystem, ...) FI_INFO(&tide_provider, FI_LOG_##subsystem, __VA_ARGS__)

#endif

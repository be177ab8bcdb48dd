/* Logging through libfabric, so that FI_LOG_LEVEL and FI_LOG_PROV apply. */
#ifndef TIDE_UTIL_LOG_H
#define TIDE_UTIL_LOG_H

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>

#include <rdma/fabric.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

extern struct fi_provider tide_provider;

#define tide_warn(subsystem, ...) FI_WARN(&tide_provider, FI_LOG_##subsystem, __VA_ARGS__)
#define tide_info(subsystem, ...) FI_INFO(&tide_provider, FI_LOG_##subsystem, __VA_ARGS__)

/*
 * For what a user must act on (rule S3): one line on standard error whatever FI_LOG_LEVEL is, the
 * first time that this call is reached, and a warning in the log each time. Give it no newline.
 */
#define tide_alert(...)                                                                            \
	do {                                                                                       \
		static atomic_bool alerted;                                                        \
		tide_alert_once(&alerted, __VA_ARGS__);                                            \
	} while (0)

/* The same, for a caller that keeps its own flag for each cause. */
void tide_alert_once(atomic_bool *alerted, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

#endif

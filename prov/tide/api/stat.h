/*
 * A domain's answers to fi_tide_stat: see stat_wire.h. The service thread gives them, and never
 * waits for an asker. With datagrams it needs no further descriptor, so it can also answer for a
 * process that has run out of those.
 */
#ifndef TIDE_API_STAT_H
#define TIDE_API_STAT_H

#include <sys/socket.h>
#include <sys/un.h>

#include "progress/service.h"

/* So many askers can be amid a report at once. One that has been silent for long gives way. */
#define TIDE_STAT_ASKERS 4
#define TIDE_STAT_SILENCE_MS 1000

struct tide_stat_asker {
	struct sockaddr_un name;
	socklen_t name_size;
	uint64_t heard_at; /* 0 in a free place */
	char *report;
	size_t size;
};

/* Only the service thread uses this. */
struct tide_stat {
	struct tide_service_job job;
	struct tide_stat_asker askers[TIDE_STAT_ASKERS];
};

/* The socket is opened when the service's thread starts. */
void tide_stat_init(struct tide_stat *stat, struct tide_service *service);

/* The service thread must have ended. */
void tide_stat_destroy(struct tide_stat *stat);

#endif

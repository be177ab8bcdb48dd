/* The text that fi_tide_stat gets: see stat_wire.h. It has no payload, CQ data or key. */
#ifndef TIDE_API_STAT_REPORT_H
#define TIDE_API_STAT_REPORT_H

#include "progress/service.h"

/* For a domain's service thread. The caller frees the text. NULL for lack of memory. */
char *tide_stat_report(struct tide_service *service, size_t *size);

#endif

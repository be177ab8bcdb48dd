/* fi_getinfo: what tide offers, and whether it fits what was asked. */
#ifndef TIDE_API_INFO_H
#define TIDE_API_INFO_H

#include <rdma/fabric.h>

int tide_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		 const struct fi_info *hints, struct fi_info **info);

/* Whether an fi_info given to fi_domain or an endpoint's open asks only for what tide has. */
int tide_info_check(uint32_t version, const struct fi_info *info);

#endif

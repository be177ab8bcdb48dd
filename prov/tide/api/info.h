/* fi_getinfo: what tide offers, and whether it fits what was asked. */
#ifndef TIDE_API_INFO_H
#define TIDE_API_INFO_H

#include "api/info_offer.h"
#include "util/address.h"

int tide_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		 const struct fi_info *hints, struct fi_info **info);

/* Reads the fi_info that an object is opened with, if it asks only for what tide has. */
int tide_info_read(struct tide_hints *asked, uint32_t version, const struct fi_info *info);

/*
 * The source address for an object: the one in its fi_info, or else its domain's best address, or
 * else the wildcard. The last two follow the address format, or `family` if that allows either.
 */
int tide_info_source(const struct tide_hints *asked, int family, struct tide_addr *source);

/* The address family of an FI_SOCKADDR* format; AF_UNSPEC if it allows either. */
int tide_family_of_format(uint32_t format);

#endif

/* This host's network interfaces. */
#ifndef TIDE_UTIL_NETIF_H
#define TIDE_UTIL_NETIF_H

#include <net/if.h>

#include "util/address.h"
#include "util/settings.h"

/* One address of one interface. */
struct tide_netif {
	char name[IF_NAMESIZE];	  /* the interface's, or an alias such as eth0:1 */
	char device[IF_NAMESIZE]; /* the interface's in either case */
	struct tide_addr addr;	  /* with port 0 */
	unsigned prefix;	  /* the subnet's length in bits */
	bool loopback;
	bool routable; /* other hosts are likely to reach it, as far as this one can tell */
};

/*
 * The addresses that are up and that FI_TIDE_IFACE allows, the best first and loopback last.
 * Returns their number or an error. The caller gives *list to free.
 */
int tide_netif_list_all(struct tide_netif **list);

/*
 * The same without link-local addresses, whose scope means nothing to another host. The service
 * thread calls this, so it takes settings that were read before: getenv races with setenv.
 */
int tide_netif_list(const struct tide_settings *settings, struct tide_netif **list);

/* Whether `name` is its interface, its alias or its address, such as fe80::1%eth0. */
bool tide_netif_matches(const struct tide_netif *netif, const char *name);

/* Whether a socket that is bound to `addr` is on it. All of 127/8 is on the loopback address. */
bool tide_netif_has(const struct tide_netif *netif, const struct tide_addr *addr);

/* The interface that the routing table would use to reach `to`, whether allowed or not. */
int tide_netif_route(const struct tide_addr *to, struct tide_netif *netif);

#endif

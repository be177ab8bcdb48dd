/* This host's network interfaces. */
#ifndef TIDE_UTIL_NETIF_H
#define TIDE_UTIL_NETIF_H

#include <net/if.h>

#include "util/address.h"

/* One address of one interface. */
struct tide_netif {
	char name[IF_NAMESIZE];
	struct tide_addr addr; /* with port 0 */
	unsigned prefix;       /* the subnet's length in bits */
};

/*
 * The addresses that are up and that FI_TIDE_IFACE allows, the best first and loopback last.
 * Returns their number or an error. The caller gives *list to tide_free.
 */
int tide_netif_list(struct tide_netif **list);

/* The interface that the routing table would use to reach `to`, whether allowed or not. */
int tide_netif_route(const struct tide_addr *to, struct tide_netif *netif);

#endif

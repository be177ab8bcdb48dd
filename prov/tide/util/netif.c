#include "util/netif.h"

#include <arpa/inet.h>
#include <assert.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <rdma/fi_errno.h>

#include "util/log.h"
#include "util/memory.h"
#include "util/settings.h"

/* What speaks against an interface. A higher bit outweighs all the lower ones. */
enum drawback {
	BRIDGE = 1 << 0, /* without the default route, it leads only to local containers and VMs */
	NO_DEFAULT_ROUTE = 1 << 1,
	NO_CARRIER = 1 << 2,
	LINK_LOCAL = 1 << 3,
	LOOPBACK = 1 << 4
};

struct candidate {
	struct tide_netif netif;
	unsigned drawbacks;
	unsigned index;
	int position; /* in the kernel's list, which has an interface's primary address first */
};

/* `pattern` reads the interface's name from a line of `table` only if it is a default route. */
static bool table_has_default(const char *table, const char *pattern, const char *name)
{
	FILE *file = fopen(table, "re");
	bool found = false;
	char line[256];

	if (!file)
		return false;
	while (!found && fgets(line, sizeof(line), file)) {
		char device[IF_NAMESIZE];
		char end;

		found = sscanf(line, pattern, device, &end) == 2 && !strcmp(device, name);
	}
	(void) fclose(file);
	return found;
}

static bool has_default_route(const char *name)
{
	return table_has_default("/proc/net/route", "%15s 00000000 %*s %*s %*s %*s %*s 00000000%c",
				 name) ||
	       table_has_default("/proc/net/ipv6_route",
				 "%*s 00 %*s %*s %*s %*s %*s %*s %*s %15s%c", name);
}

static bool is_bridge(const char *name)
{
	char path[64];

	(void) snprintf(path, sizeof(path), "/sys/class/net/%s/bridge", name);
	return !access(path, F_OK);
}

static unsigned drawbacks_of(const char *name, unsigned flags)
{
	unsigned drawbacks = flags & IFF_RUNNING ? 0 : NO_CARRIER;

	if (flags & IFF_LOOPBACK)
		return LOOPBACK;
	if (has_default_route(name))
		return drawbacks;
	return drawbacks | NO_DEFAULT_ROUTE | (is_bridge(name) ? BRIDGE : 0);
}

static int compare(const void *first, const void *second)
{
	const struct candidate *a = first, *b = second;

	if (a->drawbacks != b->drawbacks)
		return a->drawbacks < b->drawbacks ? -1 : 1;
	if (a->index != b->index)
		return a->index < b->index ? -1 : 1;
	if (a->netif.addr.family != b->netif.addr.family)
		return a->netif.addr.family == AF_INET ? -1 : 1;
	return a->position - b->position;
}

/* False for an entry that is down or has no IP address. */
static bool describe(const struct ifaddrs *entry, struct tide_netif *netif)
{
	struct tide_addr mask;

	*netif = (struct tide_netif){0};
	if (!(entry->ifa_flags & IFF_UP) ||
	    tide_addr_from_sockaddr(&netif->addr, entry->ifa_addr, sizeof(union tide_sockaddr)))
		return false;

	(void) snprintf(netif->name, sizeof(netif->name), "%s", entry->ifa_name);
	memcpy(netif->device, netif->name, strcspn(netif->name, ":"));
	netif->loopback = entry->ifa_flags & IFF_LOOPBACK;
	if (!tide_addr_from_sockaddr(&mask, entry->ifa_netmask, sizeof(union tide_sockaddr))) {
		for (size_t i = 0; i < sizeof(mask.ip); i++)
			netif->prefix += (unsigned) __builtin_popcount(mask.ip[i]);
	}
	return true;
}

/* An address, which may end in % and its interface's name or number. */
static bool is_address_of(const struct tide_netif *netif, const char *text)
{
	size_t length = strcspn(text, "%");
	const char *scope = text + length;
	uint8_t ip[sizeof(netif->addr.ip)] = {0};
	char bare[INET6_ADDRSTRLEN], number[16];

	if (length >= sizeof(bare))
		return false;
	(void) snprintf(bare, sizeof(bare), "%.*s", (int) length, text);
	if (inet_pton(netif->addr.family, bare, ip) != 1 ||
	    memcmp(ip, netif->addr.ip, sizeof(ip)) != 0)
		return false;
	(void) snprintf(number, sizeof(number), "%u", netif->addr.scope);
	return !*scope || !strcmp(scope + 1, netif->device) || !strcmp(scope + 1, number);
}

bool tide_netif_matches(const struct tide_netif *netif, const char *name)
{
	return !strcmp(name, netif->name) || !strcmp(name, netif->device) ||
	       is_address_of(netif, name);
}

bool tide_netif_has(const struct tide_netif *netif, const struct tide_addr *addr)
{
	return tide_addr_same_ip(addr, &netif->addr) ||
	       (addr->family == netif->addr.family && tide_addr_is_loopback(addr) &&
		tide_addr_is_loopback(&netif->addr));
}

static bool allowed(const struct tide_settings *settings, const struct tide_netif *netif)
{
	char list[sizeof(settings->iface)], *rest;

	memcpy(list, settings->iface, sizeof(list));
	for (char *name = strtok_r(list, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
		if (tide_netif_matches(netif, name))
			return true;
	}
	return !*settings->iface;
}

/* An interface's addresses come together, so `previous` spares reading the routes for each. */
static void assess(struct candidate *next, const struct candidate *previous, unsigned flags)
{
	const char *device = next->netif.device;

	if (previous && !strcmp(previous->netif.device, device)) {
		next->drawbacks = previous->drawbacks & ~(unsigned) LINK_LOCAL;
		next->index = previous->index;
	} else {
		next->drawbacks = drawbacks_of(device, flags);
		next->index = if_nametoindex(device);
	}
	if (next->netif.addr.scope)
		next->drawbacks |= LINK_LOCAL;
	next->netif.routable = !(next->drawbacks & ~(unsigned) NO_DEFAULT_ROUTE);
}

static int rank(const struct tide_settings *settings, const struct ifaddrs *entries,
		struct candidate *ranked)
{
	int count = 0;

	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		struct candidate *next = &ranked[count];

		if (!describe(entry, &next->netif) || !allowed(settings, &next->netif))
			continue;
		assess(next, count ? next - 1 : NULL, entry->ifa_flags);
		next->position = count++;
	}
	if (!count && *settings->iface)
		tide_alert("FI_TIDE_IFACE=%s names no interface that is up with an address",
			   settings->iface);
	qsort(ranked, (size_t) count, sizeof(*ranked), compare);
	return count;
}

static int list_allowed(const struct tide_settings *settings, struct tide_netif **list)
{
	struct candidate *ranked;
	struct ifaddrs *entries;
	size_t capacity = 1;
	int count = -FI_ENOMEM;

	*list = NULL;
	if (getifaddrs(&entries))
		return -errno;
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
		capacity++;

	ranked = malloc(capacity * sizeof(*ranked));
	if (ranked)
		*list = malloc(capacity * sizeof(**list));
	if (*list) {
		count = rank(settings, entries, ranked);
		for (int i = 0; i < count; i++)
			(*list)[i] = ranked[i].netif;
	}
	if (count < 0) {
		free(*list);
		*list = NULL;
	}
	free(ranked);
	freeifaddrs(entries);
	return count;
}

int tide_netif_list_all(struct tide_netif **list)
{
	struct tide_settings settings;
	int ret = tide_settings_read(&settings);

	*list = NULL;
	return ret ? ret : list_allowed(&settings, list);
}

int tide_netif_list(const struct tide_settings *settings, struct tide_netif **list)
{
	int count = list_allowed(settings, list), kept = 0;

	assert(count <= 0 || *list);
	for (int i = 0; i < count; i++) {
		if (!(*list)[i].addr.scope)
			(*list)[kept++] = (*list)[i];
	}
	return count < 0 ? count : kept;
}

/* Connecting a datagram socket sends nothing, but makes the kernel choose a source. */
static int source_towards(const struct tide_addr *to, struct tide_addr *source)
{
	union tide_sockaddr sockaddr;
	socklen_t size = tide_addr_to_sockaddr(to, &sockaddr);
	int fd = socket(to->family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	int ret;

	if (fd < 0)
		return -errno;
	if (connect(fd, &sockaddr.any, size) || getsockname(fd, &sockaddr.any, &size))
		ret = -errno;
	else
		ret = tide_addr_from_sockaddr(source, &sockaddr, size);
	close(fd);
	return ret;
}

int tide_netif_route(const struct tide_addr *to, struct tide_netif *netif)
{
	struct tide_addr source = {0};
	struct ifaddrs *entries;
	int ret = source_towards(to, &source);

	if (ret)
		return ret;
	if (getifaddrs(&entries))
		return -errno;
	ret = -FI_EADDRNOTAVAIL;
	for (const struct ifaddrs *entry = entries; entry && ret; entry = entry->ifa_next) {
		if (describe(entry, netif) && tide_addr_same_ip(&netif->addr, &source))
			ret = 0;
	}
	freeifaddrs(entries);
	return ret;
}

#include "util/netif.h"

#include <ifaddrs.h>
#include <stdio.h>
#include <unistd.h>

#include "util/compat.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/settings.h"

/* What speaks against an interface. A higher bit outweighs all the lower ones. */
enum drawback {
	BRIDGE = 1 << 0, /* without the default route, it only leads to this host's guests */
	NO_DEFAULT_ROUTE = 1 << 1,
	NO_CARRIER = 1 << 2,
	LOOPBACK = 1 << 3
};

struct candidate {
	struct tide_netif netif;
	unsigned drawbacks;
	unsigned index;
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

static bool better(const struct candidate *a, const struct candidate *b)
{
	if (a->drawbacks != b->drawbacks)
		return a->drawbacks < b->drawbacks;
	if (a->index != b->index)
		return a->index < b->index;
	return a->netif.addr.family == AF_INET && b->netif.addr.family != AF_INET;
}

/* False for an entry that is down or has no IP address. */
static bool describe(const struct ifaddrs *entry, struct tide_netif *netif)
{
	struct tide_addr mask;

	*netif = (struct tide_netif){0};
	if (!(entry->ifa_flags & IFF_UP) ||
	    tide_addr_from_sockaddr(&netif->addr, entry->ifa_addr, sizeof(union tide_sockaddr)))
		return false;

	/* An alias such as eth0:1 is one more address of eth0. */
	memcpy(netif->name, entry->ifa_name,
	       tide_min(strcspn(entry->ifa_name, ":"), sizeof(netif->name) - 1));
	if (!tide_addr_from_sockaddr(&mask, entry->ifa_netmask, sizeof(union tide_sockaddr))) {
		for (size_t i = 0; i < sizeof(mask.ip); i++)
			netif->prefix += (unsigned) __builtin_popcount(mask.ip[i]);
	}
	return true;
}

static bool allowed(const char *list, const char *name)
{
	if (!*list)
		return true;
	while (*list) {
		size_t length = strcspn(list, ", ");

		if (length == strlen(name) && !strncmp(list, name, length))
			return true;
		list += length + strspn(list + length, ", ");
	}
	return false;
}

/* Sorts by insertion, which keeps an interface's primary address before its others. */
static int rank(const struct ifaddrs *entries, struct candidate *ranked)
{
	struct tide_settings settings;
	int count = tide_settings_read(&settings);

	if (count)
		return count;
	for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
		struct candidate next;
		int place;

		/* A link-local address means nothing to a peer without its own scope. */
		if (!describe(entry, &next.netif) || next.netif.addr.scope ||
		    !allowed(settings.iface, next.netif.name))
			continue;
		next.drawbacks = drawbacks_of(next.netif.name, entry->ifa_flags);
		next.index = if_nametoindex(next.netif.name);
		for (place = count++; place && better(&next, &ranked[place - 1]); place--)
			ranked[place] = ranked[place - 1];
		ranked[place] = next;
	}
	if (!count && *settings.iface)
		tide_warn(CORE, "FI_TIDE_IFACE=%s names no interface that is up with an address\n",
			  settings.iface);
	return count;
}

int tide_netif_list(struct tide_netif **list)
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

	ranked = tide_alloc(capacity * sizeof(*ranked));
	if (ranked)
		*list = tide_alloc(capacity * sizeof(**list));
	if (*list) {
		count = rank(entries, ranked);
		for (int i = 0; i < count; i++)
			(*list)[i] = ranked[i].netif;
	}
	tide_free(ranked);
	freeifaddrs(entries);
	return count;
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

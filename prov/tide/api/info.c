/* fi_getinfo: works out the addresses, and makes an entry for each interface that suits them. */
#include "api/info.h"

#include <stdlib.h>

#include "api/domain.h"
#include "api/info_offer.h"
#include "api/nic.h"
#include "transport/table.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/netif.h"
#include "util/settings.h"

/* libfabric's utility providers pass this when they look for a provider to layer over. */
#define LAYERING_PROBE (1ULL << 59)

/* The addresses that a call asks for. One that it leaves open has family 0. */
struct request {
	int family; /* AF_UNSPEC while either will do */
	struct tide_addr source;
	struct tide_addr destination;
	const char *domain; /* NULL for any */
};

int tide_family_of_format(uint32_t format)
{
	if (format == FI_SOCKADDR_IN)
		return AF_INET;
	return format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_UNSPEC;
}

/* Makes `source` the domain's best address of its family, which may be 0 for either. */
static int take_domain_address(const char *domain, struct tide_addr *source)
{
	struct tide_netif *netifs;
	int count = tide_netif_list_all(&netifs), ret = count < 0 ? count : -FI_EADDRNOTAVAIL;

	for (int i = 0; i < count && ret; i++) {
		if ((!source->family || source->family == netifs[i].addr.family) &&
		    tide_netif_matches(&netifs[i], domain)) {
			*source = netifs[i].addr;
			ret = 0;
		}
	}
	free(netifs);
	return ret;
}

int tide_info_source(const struct tide_hints *asked, int family, struct tide_addr *source)
{
	int named = tide_family_of_format(asked->info.addr_format);

	if (asked->info.src_addr)
		return tide_addr_from_sockaddr(source, asked->info.src_addr,
					       asked->info.src_addrlen);
	*source = (struct tide_addr){.family = (uint8_t) (named ? named : family)};
	/* Only the wildcard in src_addr shows that the hints did not name the domain. */
	return asked->domain.name ? take_domain_address(asked->domain.name, source) : 0;
}

static int take_hinted(struct request *request, struct tide_addr *addr, const char *name,
		       const void *sockaddr, size_t size)
{
	if (!sockaddr)
		return 0;
	if (tide_addr_from_sockaddr(addr, sockaddr, size) ||
	    (request->family != AF_UNSPEC && request->family != addr->family)) {
		tide_info(CORE, "%s is not a whole sockaddr of the family in use\n", name);
		return -FI_ENODATA;
	}
	request->family = addr->family;
	return 0;
}

static int take_named(struct request *request, const char *node, const char *service,
		      uint64_t flags)
{
	struct tide_addr *addr = flags & FI_SOURCE ? &request->source : &request->destination;
	int ret;

	/* As with getaddrinfo, a destination that is only a port is on this host. */
	if (!node && !(flags & FI_SOURCE))
		node = request->family == AF_INET6 ? "::1" : "127.0.0.1";
	ret = tide_addr_resolve(addr, node, service, request->family, flags & FI_NUMERICHOST);
	if (ret) {
		tide_info(CORE, "node and service name no address of the family in use\n");
		return ret == -FI_ENOMEM ? ret : -FI_ENODATA;
	}
	if (node)
		request->family = addr->family;
	return 0;
}

/* The node and service stand in for one of the two addresses in the hints. */
static int read_request(struct request *request, const struct fi_info *hints, const char *node,
			const char *service, uint64_t flags)
{
	bool named = node || service;
	int ret = 0;

	*request = (struct request){.family = tide_family_of_format(hints->addr_format)};
	if (!named || !(flags & FI_SOURCE))
		ret = take_hinted(request, &request->source, "src_addr", hints->src_addr,
				  hints->src_addrlen);
	if (!ret && (!named || flags & FI_SOURCE))
		ret = take_hinted(request, &request->destination, "dest_addr", hints->dest_addr,
				  hints->dest_addrlen);
	if (!ret && named)
		ret = take_named(request, node, service, flags);
	return ret;
}

static bool suits(const struct tide_netif *netif, const struct request *request)
{
	return (request->family == AF_UNSPEC || request->family == netif->addr.family) &&
	       (!request->domain || tide_netif_matches(netif, request->domain)) &&
	       (tide_addr_is_wildcard(&request->source) || tide_netif_has(netif, &request->source));
}

/*
 * An entry's source address is where its endpoint listens (rule S1). With the wildcard that is
 * every allowed interface, and the entry's own only gives the endpoint its name.
 */
static struct tide_addr source_on(const struct tide_netif *netif, const struct request *request)
{
	struct tide_addr source = {.family = netif->addr.family};

	if (!tide_addr_is_wildcard(&request->source))
		return request->source;
	if (request->domain || netif->loopback || netif->addr.scope)
		source = netif->addr;
	source.port = request->source.port;
	return source;
}

static bool repeats_an_entry(const struct tide_netif *first, const struct tide_netif *netif,
			     const struct request *request)
{
	struct tide_addr source = source_on(netif, request);

	for (; first < netif; first++) {
		struct tide_addr earlier = source_on(first, request);

		if (tide_addr_equal(&earlier, &source) && !strcmp(first->name, netif->name) &&
		    suits(first, request))
			return true;
	}
	return false;
}

/* A link-local address is offered where the request, or else FI_TIDE_IFACE, leads to it. */
static bool is_offered(const struct tide_netif *first, const struct tide_netif *netif,
		       const struct request *request)
{
	struct tide_settings settings;

	if (!suits(netif, request) || repeats_an_entry(first, netif, request))
		return false;
	if (!netif->addr.scope || request->domain || request->source.scope ||
	    request->destination.scope == netif->addr.scope)
		return true;
	return !tide_settings_read(&settings) && *settings.iface;
}

static void put_route_first(struct tide_netif *netifs, int count, const struct tide_addr *to)
{
	struct tide_netif routed;

	if (!to->family || tide_netif_route(to, &routed))
		return;
	for (int i = 0; i < count; i++) {
		if (tide_addr_equal(&netifs[i].addr, &routed.addr)) {
			routed = netifs[i];
			memmove(netifs + 1, netifs, (size_t) i * sizeof(*netifs));
			netifs[0] = routed;
			return;
		}
	}
}

static bool set_address(void **copy, size_t *size, const struct tide_addr *addr)
{
	union tide_sockaddr sockaddr;

	if (!addr->family)
		return true;
	*size = tide_addr_to_sockaddr(addr, &sockaddr);
	*copy = tide_offer_copy(&sockaddr, *size);
	return *copy;
}

/*
 * Open MPI deals a host's ranks out over the entries that have the first one's fabric. So those
 * that other hosts cannot reach are in a fabric of their own, unless they are all there is.
 */
static bool set_fabric(struct fi_info *info, const struct tide_hints *hints, bool apart)
{
	if (hints->fabric.name ? !strcmp(hints->fabric.name, TIDE_FABRIC_NAME) : !apart)
		return true;
	free(info->fabric_attr->name);
	info->fabric_attr->name = strdup(TIDE_LOCAL_FABRIC_NAME);
	return info->fabric_attr->name;
}

/* Appends one endpoint type's entries to *list. */
static int add_entries(struct fi_info **list, const struct tide_hints *hints, enum fi_ep_type type,
		       const struct request *request, const struct tide_netif *netifs, int count)
{
	bool routable_seen = false;

	while (*list)
		list = &(*list)->next;

	for (const struct tide_netif *netif = netifs; netif < netifs + count; netif++) {
		struct tide_addr source = source_on(netif, request);
		struct fi_info *info;

		if (!is_offered(netifs, netif, request))
			continue;
		routable_seen |= netif->routable;
		info = tide_offer(hints, type, request->domain ? request->domain : netif->name);
		if (!info)
			return -FI_ENOMEM;
		*list = info;
		list = &info->next;

		info->addr_format = source.family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
		if (!set_fabric(info, hints, routable_seen && !netif->routable) ||
		    !set_address(&info->src_addr, &info->src_addrlen, &source) ||
		    !set_address(&info->dest_addr, &info->dest_addrlen, &request->destination) ||
		    (!netif->loopback && tide_nic_describe(netif->device, &info->nic)))
			return -FI_ENOMEM;
	}
	return 0;
}

static int list_entries(struct fi_info **list, const struct tide_hints *hints,
			const enum fi_ep_type *types, size_t type_count,
			const struct request *request)
{
	struct tide_netif *netifs;
	int count = tide_netif_list_all(&netifs);
	int ret = 0;

	if (count < 0) {
		tide_warn(CORE, "cannot list the network interfaces: %s\n", fi_strerror(-count));
		return count;
	}
	put_route_first(netifs, count, &request->destination);
	for (size_t i = 0; i < type_count && !ret; i++)
		ret = add_entries(list, hints, types[i], request, netifs, count);
	free(netifs);

	if (ret) {
		fi_freeinfo(*list);
		*list = NULL;
	} else if (!*list) {
		tide_info(CORE, "no allowed interface suits domain %s, source %s, destination %s\n",
			  hints->domain.name ? hints->domain.name : "(any)",
			  tide_addr_format(&request->source).text,
			  tide_addr_format(&request->destination).text);
		ret = -FI_ENODATA;
	}
	return ret;
}

/* The endpoint types that meet the hints, in the order in which they are offered. */
static size_t fitting_types(const struct tide_hints *hints, enum fi_ep_type types[static 2])
{
	enum fi_ep_type first = hints->ep.type ? hints->ep.type : FI_EP_RDM;
	size_t count = 0;

	/*
	 * FI_EP_MSG offers nothing that FI_EP_RDM lacks, so hints that do not fit the first type
	 * fit neither.
	 */
	if (!tide_hints_fit(hints, first))
		return 0;
	types[count++] = first;
	if (!hints->ep.type && tide_hints_fit(hints, FI_EP_MSG))
		types[count++] = FI_EP_MSG;
	return count;
}

/* Returns the set of those that can be used. */
static unsigned find_transports(void)
{
	const struct tide_transport_ops *best;
	struct tide_settings settings;
	unsigned usable;

	if (tide_settings_read(&settings))
		return 0;
	if (settings.encrypt)
		settings.transports = tide_transports_private(settings.transports);
	if (!settings.transports) {
		tide_alert("FI_TIDE_ENCRYPT rules out all that FI_TIDE_TRANSPORTS allows");
		return 0;
	}
	usable = tide_transports_usable(settings.transports);
	if (usable)
		return usable;
	best = tide_transport_ops(tide_transports_best(settings.transports));
	tide_alert("FI_TIDE_TRANSPORTS allows only %s, and %s", best->name, best->why_unusable());
	return 0;
}

int tide_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		 const struct fi_info *hints, struct fi_info **info)
{
	enum fi_ep_type types[2];
	struct request request;
	struct tide_hints asked;
	unsigned transports;
	size_t type_count;
	int ret;

	*info = NULL;
	/* A layered entry would be listed before tide's own, and keep none of its promises. */
	if (flags & LAYERING_PROBE)
		return -FI_ENODATA;

	tide_hints_read(&asked, version, hints);
	if (!tide_domain_narrow_hints(&asked) || !tide_fabric_narrow_hints(&asked))
		return -FI_ENODATA;
	type_count = fitting_types(&asked, types);
	transports = type_count ? find_transports() : 0;
	if (!transports)
		return -FI_ENODATA;
	/* Only a device that pins memory has a use for that promise. */
	if (!asked.domain.domain && !(transports & tide_transports_with(TIDE_PINS_MEMORY)))
		asked.domain.mr_mode &= ~FI_MR_ALLOCATED;
	ret = read_request(&request, &asked.info, node, service, flags);
	request.domain = asked.domain.name;
	return ret ? ret : list_entries(info, &asked, types, type_count, &request);
}

#include "util/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#include <rdma/fi_errno.h>

#include "util/log.h"

#define DIGITS "0123456789"

size_t tide_sockaddr_size(int family)
{
	switch (family) {
	case AF_INET:
		return sizeof(struct sockaddr_in);
	case AF_INET6:
		return sizeof(struct sockaddr_in6);
	default:
		return 0;
	}
}

int tide_addr_from_sockaddr(struct tide_addr *addr, const void *sockaddr, size_t size)
{
	union tide_sockaddr copy;
	size_t needed;

	if (!sockaddr || size < sizeof(copy.any.sa_family))
		return -FI_EINVAL;
	memcpy(&copy, sockaddr, sizeof(copy.any.sa_family));
	needed = tide_sockaddr_size(copy.any.sa_family);
	if (!needed || size < needed)
		return -FI_EINVAL;
	memcpy(&copy, sockaddr, needed);

	*addr = (struct tide_addr){.family = (uint8_t) copy.any.sa_family};
	if (addr->family == AF_INET) {
		memcpy(addr->ip, &copy.in.sin_addr, sizeof(copy.in.sin_addr));
		addr->port = ntohs(copy.in.sin_port);
		return 0;
	}
	memcpy(addr->ip, &copy.in6.sin6_addr, sizeof(copy.in6.sin6_addr));
	addr->port = ntohs(copy.in6.sin6_port);
	if (IN6_IS_ADDR_LINKLOCAL(&copy.in6.sin6_addr))
		addr->scope = copy.in6.sin6_scope_id;
	return 0;
}

socklen_t tide_addr_to_sockaddr(const struct tide_addr *addr, union tide_sockaddr *sockaddr)
{
	memset(sockaddr, 0, sizeof(*sockaddr));
	sockaddr->any.sa_family = addr->family;
	if (addr->family == AF_INET) {
		memcpy(&sockaddr->in.sin_addr, addr->ip, sizeof(sockaddr->in.sin_addr));
		sockaddr->in.sin_port = htons(addr->port);
	} else if (addr->family == AF_INET6) {
		memcpy(&sockaddr->in6.sin6_addr, addr->ip, sizeof(sockaddr->in6.sin6_addr));
		sockaddr->in6.sin6_port = htons(addr->port);
		sockaddr->in6.sin6_scope_id = addr->scope;
	}
	return (socklen_t) tide_sockaddr_size(addr->family);
}

void tide_addr_export(const struct tide_addr *addr, void *buffer, size_t *size)
{
	union tide_sockaddr sockaddr;
	size_t length = tide_addr_to_sockaddr(addr, &sockaddr);

	if (buffer)
		memcpy(buffer, &sockaddr, tide_min(*size, length));
	*size = length;
}

/* getaddrinfo would take a port above 65535 and quietly wrap it. */
static bool port_overflows(const char *service)
{
	return !service[strspn(service, DIGITS)] && strtoull(service, NULL, 10) > UINT16_MAX;
}

static int look_up(struct tide_addr *addr, const char *node, const char *service, int family,
		   bool numeric_only)
{
	const struct addrinfo hints = {
		.ai_flags = AI_PASSIVE | (numeric_only ? AI_NUMERICHOST : 0),
		.ai_family = family,
		.ai_socktype = SOCK_STREAM,
	};
	struct addrinfo *list;
	const struct addrinfo *best;
	int ret;

	if (!service || !*service)
		service = "0";
	ret = port_overflows(service) ? EAI_SERVICE : getaddrinfo(node, service, &hints, &list);
	if (ret) {
		tide_info(CORE, "cannot resolve %s, port %s: %s\n", node ? node : "*", service,
			  gai_strerror(ret));
		return ret == EAI_MEMORY ? -FI_ENOMEM : -FI_EADDRNOTAVAIL;
	}

	/* Both ends must pick the same family for one name, whatever their resolvers prefer. */
	best = list;
	for (const struct addrinfo *next = list->ai_next; next; next = next->ai_next) {
		if (best->ai_family != AF_INET && next->ai_family == AF_INET)
			best = next;
	}
	ret = tide_addr_from_sockaddr(addr, best->ai_addr, best->ai_addrlen);
	freeaddrinfo(list);
	return ret;
}

/* The family that a spelling's scheme names, or -1. */
static int scheme_family(const char *scheme)
{
	if (!strcmp(scheme, "fi_sockaddr_in"))
		return AF_INET;
	if (!strcmp(scheme, "fi_sockaddr_in6"))
		return AF_INET6;
	return !strcmp(scheme, "fi_sockaddr") || !strcmp(scheme, "fi_sockaddr_ip") ? AF_UNSPEC : -1;
}

/* scheme://host:port, where either part may be missing and an IPv6 host is in brackets. */
static int look_up_spelling(struct tide_addr *addr, const char *spelling, const char *service,
			    int family, bool numeric_only)
{
	char scheme[NI_MAXHOST];
	size_t length = strlen(spelling);
	char *host;
	char *port;
	int named;

	if (length >= sizeof(scheme))
		return -FI_EINVAL;
	memcpy(scheme, spelling, length + 1);
	host = strstr(scheme, "://");
	if (!host)
		return -FI_EINVAL;
	*host = '\0';
	host += strlen("://");
	host[strcspn(host, "/?")] = '\0';

	named = scheme_family(scheme);
	if (named < 0 || (named != AF_UNSPEC && family != AF_UNSPEC && named != family))
		return -FI_EINVAL;

	if (*host == '[') {
		port = strchr(++host, ']');
		if (!port || (port[1] && port[1] != ':'))
			return -FI_EINVAL;
		*port++ = '\0';
	} else {
		port = host + strcspn(host, ":");
	}
	if (*port) {
		*port = '\0';
		service = port + 1;
	}
	return look_up(addr, *host ? host : NULL, service, named == AF_UNSPEC ? family : named,
		       numeric_only);
}

int tide_addr_resolve(struct tide_addr *addr, const char *node, const char *service, int family,
		      bool numeric_only)
{
	if (node && strstr(node, "://"))
		return look_up_spelling(addr, node, service, family, numeric_only);
	return look_up(addr, node, service, family, numeric_only);
}

bool tide_addr_is_wildcard(const struct tide_addr *addr)
{
	return !memcmp(addr->ip, &in6addr_any, sizeof(addr->ip));
}

bool tide_addr_is_loopback(const struct tide_addr *addr)
{
	if (addr->family == AF_INET)
		return addr->ip[0] == IN_LOOPBACKNET;
	return !memcmp(addr->ip, &in6addr_loopback, sizeof(addr->ip));
}

bool tide_addr_same_ip(const struct tide_addr *a, const struct tide_addr *b)
{
	return a->family == b->family && a->scope == b->scope &&
	       !memcmp(a->ip, b->ip, sizeof(a->ip));
}

/* A wildcard stands for the loopback addresses, which are too many to announce. */
bool tide_addr_covers(const struct tide_addr *announced, const struct tide_addr *addr)
{
	return tide_addr_equal(announced, addr) ||
	       (tide_addr_is_wildcard(announced) && tide_addr_is_loopback(addr) &&
		announced->family == addr->family && announced->port == addr->port &&
		announced->auth_key == addr->auth_key);
}

/* Neighbouring addresses and ports differ in few bits, so every bit is mixed into every other. */
uint64_t tide_addr_hash(const struct tide_addr *addr)
{
	const uint64_t golden_ratio = 0x9e3779b97f4a7c15ULL;
	uint64_t words[sizeof(*addr) / sizeof(uint64_t)];
	uint64_t hash = 0;

	memcpy(words, addr, sizeof(words));
	for (size_t i = 0; i < tide_count(words); i++) {
		hash = (hash ^ words[i]) * golden_ratio;
		hash ^= hash >> 32;
	}
	hash *= golden_ratio;
	return hash ^ (hash >> 32);
}

struct tide_addr_text tide_addr_format(const struct tide_addr *addr)
{
	struct tide_addr_text out = {"(no address)"};
	char ip[INET6_ADDRSTRLEN];

	if (!inet_ntop(addr->family, addr->ip, ip, sizeof(ip)))
		return out;
	if (addr->family == AF_INET)
		(void) snprintf(out.text, sizeof(out.text), "fi_sockaddr_in://%s:%u", ip,
				addr->port);
	else if (addr->scope)
		(void) snprintf(out.text, sizeof(out.text), "fi_sockaddr_in6://[%s%%%u]:%u", ip,
				addr->scope, addr->port);
	else
		(void) snprintf(out.text, sizeof(out.text), "fi_sockaddr_in6://[%s]:%u", ip,
				addr->port);
	return out;
}

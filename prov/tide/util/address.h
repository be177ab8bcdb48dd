/* An IPv4 or IPv6 address and port, in one form that can be hashed, compared and sent. */
#ifndef TIDE_UTIL_ADDRESS_H
#define TIDE_UTIL_ADDRESS_H

#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

#include "util/base.h"

struct tide_addr {
	uint8_t ip[16];	  /* IPv4 fills the first four bytes; the rest are zero */
	uint32_t scope;	  /* a link-local IPv6 address's interface, else 0 */
	uint16_t port;	  /* in host order */
	uint8_t family;	  /* AF_INET or AF_INET6; 0 means no address */
	uint8_t auth_key; /* its key's number under FI_AV_AUTH_KEY; else 0, as on the wire */
};
_Static_assert(sizeof(struct tide_addr) == 24, "addresses are compared and sent as bytes");

union tide_sockaddr {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

/* As fi_sockaddr_in://192.0.2.1:7, libfabric's own spelling. A scope follows as %2. */
struct tide_addr_text {
	char text[96];
};

static inline bool tide_addr_equal(const struct tide_addr *a, const struct tide_addr *b)
{
	return !memcmp(a, b, sizeof(*a));
}

/* The size of that family's sockaddr, or 0 for a family that tide does not speak. */
size_t tide_sockaddr_size(int family);

/* `sockaddr` need not be aligned. Gives -FI_EINVAL for another family or too short a `size`. */
int tide_addr_from_sockaddr(struct tide_addr *addr, const void *sockaddr, size_t size);
socklen_t tide_addr_to_sockaddr(const struct tide_addr *addr, union tide_sockaddr *sockaddr);

/* Copies as much of the sockaddr as *size holds, and sets *size to its whole length. */
void tide_addr_export(const struct tide_addr *addr, void *buffer, size_t *size);

/*
 * Resolves a host name, a numeric address or libfabric's spelling, with a port's name or number.
 * `family` may be AF_UNSPEC. A NULL node is the wildcard address, and a NULL service port 0.
 */
int tide_addr_resolve(struct tide_addr *addr, const char *node, const char *service, int family,
		      bool numeric_only);

bool tide_addr_is_wildcard(const struct tide_addr *addr);
bool tide_addr_is_loopback(const struct tide_addr *addr);
bool tide_addr_same_ip(const struct tide_addr *a, const struct tide_addr *b);

/* Whether a listener on this host that announces `announced` can be reached at `addr`. */
bool tide_addr_covers(const struct tide_addr *announced, const struct tide_addr *addr);

uint64_t tide_addr_hash(const struct tide_addr *addr);
struct tide_addr_text tide_addr_format(const struct tide_addr *addr);

#endif

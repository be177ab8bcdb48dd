#include "util/ports.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include <rdma/fi_errno.h>

#include "util/settings_parse.h"

#define DIGITS "0123456789"
#define HOST_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_"

static const char *skip_padding(const char *text)
{
	return text + strspn(text, TIDE_PADDING);
}

static bool is_word(const char *text, const char *word)
{
	return !strncasecmp(text, word, strlen(word)) && tide_parse_is_empty(text + strlen(word));
}

/* Moves `text` past a port and the padding around it. Gives 0 if no port is there. */
static uint16_t read_port(const char **text)
{
	const char *digits = skip_padding(*text);
	size_t length = strspn(digits, DIGITS);
	unsigned long port = length ? strtoul(digits, NULL, 10) : 0;

	*text = skip_padding(digits + length);
	return port <= UINT16_MAX ? (uint16_t) port : 0;
}

/* Moves `text` past the word, if that is next. */
static bool skip_word(const char **text, const char *word)
{
	bool found = !strncasecmp(*text, word, strlen(word));

	*text += found ? strlen(word) : 0;
	return found;
}

/*
 * iptables and MPICH write a range with a colon, firewalld and Docker add /tcp, and a word
 * processor makes an en dash. A comma is refused, since it may mean a list of two.
 */
static int read_range(const char *text, struct tide_port_range *range)
{
	static const char *const separators[] = {"-", ":", "..", "to", "\xe2\x80\x93"};

	range->low = range->high = read_port(&text);
	for (size_t i = 0; i < tide_count(separators); i++) {
		if (skip_word(&text, separators[i])) {
			range->high = read_port(&text);
			break;
		}
	}
	skip_word(&text, "/tcp");
	return tide_parse_is_empty(text) && range->low && range->low <= range->high ? 0
										    : -FI_EINVAL;
}

int tide_parse_port_range(const char *text, struct tide_port_range *range)
{
	*range = (struct tide_port_range){0};
	return is_word(skip_padding(text), "any") ? 0 : read_range(text, range);
}

/*
 * The resolver would take "5000" and "192.0.2" for IPv4 addresses, and nobody who writes them means
 * that.
 */
static bool is_short_number(const char *host)
{
	size_t dots = 0;

	for (const char *next = host; *next; next++)
		dots += *next == '.';
	return !host[strspn(host, DIGITS ".-")] && dots != 3;
}

static int resolve(const char *start, size_t length, struct tide_addr *addr)
{
	char host[NI_MAXHOST];
	int ret;

	if (length >= sizeof(host))
		return -FI_EINVAL;
	(void) snprintf(host, sizeof(host), "%.*s", (int) length, start);
	if (is_short_number(host))
		return -FI_EINVAL;
	ret = tide_addr_resolve(addr, host, NULL, AF_UNSPEC, false);
	if (ret == -FI_ENOMEM)
		return ret;
	if (ret || tide_addr_is_wildcard(addr))
		return -FI_EINVAL;
	/* Many systems give their own host name a loopback address, which no peer could reach. */
	if (tide_addr_is_loopback(addr) && tide_addr_resolve(addr, host, NULL, AF_UNSPEC, true))
		return -FI_EINVAL;
	return 0;
}

int tide_parse_announcement(const char *text, struct tide_announcement *announcement)
{
	const char *host = skip_padding(text), *rest;
	bool bracketed = *host == '[', bare_ipv6 = strchr(host, ':') != strrchr(host, ':');
	size_t length;

	*announcement = (struct tide_announcement){.host.family = 0};
	if (is_word(host, "none"))
		return 0;
	host += bracketed;
	length = strspn(host, bare_ipv6 ? HOST_CHARACTERS ":" : HOST_CHARACTERS);
	if (bracketed && (!length || host[length] != ']'))
		return -FI_EINVAL;
	rest = skip_padding(host + length + bracketed);
	if (*rest && (*rest != ':' || read_range(rest + 1, &announcement->ports)))
		return -FI_EINVAL;
	return length ? resolve(host, length, &announcement->host) : 0;
}

struct tide_addr tide_announced(const struct tide_announcement *announcement,
				struct tide_port_range range, const struct tide_addr *own)
{
	struct tide_addr name = announcement->host.family ? announcement->host : *own;

	/* A NAT forwards nothing to loopback, nor from one family to the other. */
	if (name.family != own->family || tide_addr_is_loopback(own))
		return *own;
	name.port = own->port;
	if (announcement->ports.low && own->port >= range.low && own->port <= range.high)
		name.port = (uint16_t) (announcement->ports.low + own->port - range.low);
	return name;
}

bool tide_unannounced(const struct tide_announcement *announcement, struct tide_port_range range,
		      const struct tide_addr *name, struct tide_addr *own)
{
	const struct tide_port_range outside = announcement->ports;
	struct tide_addr announced;

	own->port = name->port;
	if (name->port >= outside.low && name->port <= outside.high)
		own->port = (uint16_t) (range.low + name->port - outside.low);
	announced = tide_announced(announcement, range, own);
	return tide_addr_same_ip(&announced, name) && announced.port == name->port &&
	       !tide_addr_equal(&announced, own);
}

/* The ports that endpoints listen on, and the address that they announce instead (rule L10). */
#ifndef TIDE_UTIL_PORTS_H
#define TIDE_UTIL_PORTS_H

#include "util/address.h"

/* Both ends count. Zeros mean no range. */
struct tide_port_range {
	uint16_t low;
	uint16_t high;
};

/* Where a NAT makes this host's endpoints appear. */
struct tide_announcement {
	struct tide_addr host; /* family 0: each endpoint's own address */
	/* What the port range is mapped to. No range: each endpoint's own port. */
	struct tide_port_range ports;
};

static inline unsigned tide_port_count(struct tide_port_range range)
{
	return range.low ? range.high - range.low + 1U : 0;
}

/* These read a setting, as those of settings_parse.h do: "5000-5099", "5000" or "any". */
int tide_parse_port_range(const char *text, struct tide_port_range *range);

/* "HOST", "HOST:RANGE", ":RANGE" or "none". An IPv6 address needs brackets before a range. */
int tide_parse_announcement(const char *text, struct tide_announcement *announcement);

/* The address at which an endpoint that listens at `own` appears. It may be `own`. */
struct tide_addr tide_announced(const struct tide_announcement *announcement,
				struct tide_port_range range, const struct tide_addr *own);

/*
 * The other way. Whether an endpoint at the IP address of `*own` could have announced `name`; if
 * so, `*own` gets the port that it listens on.
 */
bool tide_unannounced(const struct tide_announcement *announcement, struct tide_port_range range,
		      const struct tide_addr *name, struct tide_addr *own);

#endif

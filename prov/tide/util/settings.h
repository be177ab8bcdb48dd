/* The FI_TIDE_* settings. */
#ifndef TIDE_UTIL_SETTINGS_H
#define TIDE_UTIL_SETTINGS_H

#include "util/ports.h"

#define TIDE_AUTH_KEY_MAX 256
#define TIDE_IFACE_LIST_MAX 1024

struct tide_settings {
	unsigned transports;		 /* the set of those that are allowed */
	char iface[TIDE_IFACE_LIST_MAX]; /* exact names, with commas; empty allows all */
	struct tide_port_range ports;
	struct tide_announcement announcement;
	bool firewalled;
	uint32_t ping_ms;
	uint32_t link_timeout_ms; /* 0 turns it off */
	uint32_t connect_timeout_ms;
	uint32_t linger_ms;
	uint64_t links_max; /* 0 leaves it to the limit on descriptors */
	bool watch_peers;
	uint64_t unexpected_max;
	bool passive_targets;
	bool encrypt;
	uint64_t mr_cache_max;
	size_t auth_key_size;
	uint8_t auth_key[TIDE_AUTH_KEY_MAX];
};

/*
 * Tells libfabric of each setting, for `fi_info -e`. `transports` has the names that stand for bits
 * 0, 1 and so on of a set of transports, and then NULL. It is kept.
 */
void tide_settings_define(const char *const *transports);

/*
 * Reads the environment as it is now. A value that cannot be understood gives -FI_EINVAL, and one
 * line on standard error the first time. After any error the settings must not be used.
 */
int tide_settings_read(struct tide_settings *settings);

/* Why an authorization key of that size cannot be used, or NULL if it can. */
const char *tide_auth_key_fault(size_t size);

#endif

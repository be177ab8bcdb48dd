/* Who an endpoint is, where it can be called, and on what terms. */
#ifndef TIDE_PROTO_IDENTITY_H
#define TIDE_PROTO_IDENTITY_H

#include "link/handshake.h"
#include "link/link.h"

struct tide_identity {
	struct tide_link_config link;
	bool connected; /* FI_EP_MSG */
	unsigned transports;
	struct tide_key key;
	struct tide_addr bound; /* perhaps the wildcard */
	bool restricted;	/* calls to addresses other than these are not taken */
	size_t address_count;
	struct tide_addr addresses[TIDE_GREETING_ADDRESSES]; /* the first is its name */
};

/* A `key` of size 0 leaves it to the settings. */
int tide_identity_init(struct tide_identity *identity, const struct tide_settings *settings,
		       bool connected, const struct tide_key *key);

/*
 * A wildcard `source` stands for all allowed interfaces, with the name on `interface` if that is
 * one of them. Its family may be 0.
 */
int tide_identity_locate(struct tide_identity *identity, const struct tide_addr *source,
			 const char *interface);

/* Once the port is known. */
void tide_identity_set_port(struct tide_identity *identity, uint16_t port);

bool tide_identity_has_ip(const struct tide_identity *identity, const struct tide_addr *addr);

#endif

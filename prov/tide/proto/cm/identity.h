/* What an endpoint tells its peers in a handshake, and the addresses at which it listens. */
#ifndef TIDE_PROTO_CM_IDENTITY_H
#define TIDE_PROTO_CM_IDENTITY_H

#include "link/keyring.h"
#include "link/link.h"
#include "transport/table.h"

/* The hello needs two more places, for an announced name and for the wildcard. */
#define TIDE_IDENTITY_ADDRESSES (TIDE_HELLO_ADDRESSES - 2)

struct tide_identity {
	struct tide_link_config link;
	bool connected; /* FI_EP_MSG */
	unsigned transports;
	uint8_t tos; /* the IP traffic class of its packets */
	struct tide_key key;
	struct tide_keyring keyring; /* under FI_AV_AUTH_KEY, its keys take the place of `key` */
	uint64_t features;
	struct tide_port_range ports;
	struct tide_announcement announcement;
	/* fi_setname resets neither of these two, since it may be given the same port again. */
	uint64_t born_ms; /* by tide_boot_ms, before it had any name */
	bool port_asked_for;
	bool firewalled;
	bool restricted;	/* by FI_TIDE_IFACE */
	struct tide_addr bound; /* the wildcard; or its name, if it binds each address by itself */
	size_t address_count;
	struct tide_addr
		addresses[TIDE_IDENTITY_ADDRESSES]; /* the first is its name, but for a NAT */
};

/* What fi_getname gives, and peers know the endpoint by. */
static inline struct tide_addr tide_identity_name(const struct tide_identity *identity)
{
	return tide_announced(&identity->announcement, identity->ports, identity->addresses);
}

/* Whether FI_TIDE_ANNOUNCE has given it a name at which it does not listen. */
static inline bool tide_identity_announces(const struct tide_identity *identity)
{
	const struct tide_addr name = tide_identity_name(identity);

	return !tide_addr_equal(&name, identity->addresses);
}

/* A `key` of size 0 leaves it to the settings. */
int tide_identity_init(struct tide_identity *identity, const struct tide_settings *settings,
		       bool connected, const struct tide_key *key);

/* For an identity without a keyring. Gives -FI_EINVAL if it must encrypt, and has no key. */
int tide_identity_check_key(const struct tide_identity *identity);

/*
 * A wildcard `source` stands for all allowed interfaces, with the name on `interface`, or for that
 * one alone if it is loopback. Its family may be 0, and `interface` may be NULL or empty.
 */
int tide_identity_locate(struct tide_identity *identity, const struct tide_addr *source,
			 const char *interface);

/* Whether the endpoint has been told to listen at one address alone, or on loopback (rule S1). */
bool tide_identity_is_confined(const struct tide_identity *identity);

/* Takes a value of libfabric's `tclass` attribute. */
void tide_identity_set_tclass(struct tide_identity *identity, uint32_t tclass);

/* Gives every address the port, once that is known. */
void tide_identity_set_port(struct tide_identity *identity, uint16_t port);

/* Gives -FI_EADDRNOTAVAIL for an address that FI_TIDE_IFACE rules out. */
int tide_identity_check_source(const struct tide_identity *identity,
			       const struct tide_addr *source);

#endif

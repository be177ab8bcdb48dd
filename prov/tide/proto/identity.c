#include "proto/identity.h"

#include "transport/path.h"
#include "util/log.h"
#include "util/netif.h"
#include "util/random.h"

int tide_identity_init(struct tide_identity *identity, const struct tide_settings *settings,
		       bool connected, const struct tide_key *key)
{
	*identity = (struct tide_identity){
		.link = {tide_random_nonzero(), settings->ping_ms, settings->link_timeout_ms,
			 settings->connect_timeout_ms},
		.connected = connected,
		.transports = tide_path_usable(settings->transports),
		.key = *key,
		.restricted = settings->iface[0],
	};
	if (!identity->link.incarnation)
		return -FI_EIO;
	if (key->size)
		return 0;
	if (settings->auth_key_invalid)
		return -FI_EINVAL;
	return tide_key_set(&identity->key, settings->auth_key, settings->auth_key_size);
}

static void add_address(struct tide_identity *identity, const struct tide_addr *addr)
{
	if (identity->address_count &&
	    (addr->family != identity->addresses[0].family || tide_identity_has_ip(identity, addr)))
		return;
	/* The last place goes to the last offered: loopback, by which local peers may know us. */
	if (identity->address_count == TIDE_GREETING_ADDRESSES)
		identity->address_count--;
	identity->addresses[identity->address_count++] = *addr;
}

static int gather_addresses(struct tide_identity *identity, int family, const char *interface)
{
	struct tide_netif *netifs;
	int count = tide_netif_list(&netifs);

	if (count < 0)
		return count;
	for (int pass = 0; pass < 2; pass++) {
		for (const struct tide_netif *netif = netifs; netif < netifs + count; netif++) {
			if ((!family || netif->addr.family == family) &&
			    (pass || (interface && !strcmp(netif->name, interface))))
				add_address(identity, &netif->addr);
		}
	}
	tide_free(netifs);
	if (identity->address_count)
		return 0;
	tide_warn(EP_CTRL, "no allowed interface has an address of the family in use\n");
	return -FI_EADDRNOTAVAIL;
}

int tide_identity_locate(struct tide_identity *identity, const struct tide_addr *source,
			 const char *interface)
{
	int ret = 0;

	identity->address_count = 0;
	if (source->family && !tide_addr_is_wildcard(source)) {
		add_address(identity, source);
		identity->bound = *source;
		return 0;
	}
	ret = gather_addresses(identity, source->family, interface);
	if (ret)
		return ret;
	if (identity->restricted && identity->address_count == 1)
		identity->bound = identity->addresses[0];
	else
		identity->bound = (struct tide_addr){.family = identity->addresses[0].family};
	tide_identity_set_port(identity, source->port);
	return 0;
}

void tide_identity_set_port(struct tide_identity *identity, uint16_t port)
{
	identity->bound.port = port;
	for (size_t i = 0; i < identity->address_count; i++)
		identity->addresses[i].port = port;
}

bool tide_identity_has_ip(const struct tide_identity *identity, const struct tide_addr *addr)
{
	for (size_t i = 0; i < identity->address_count; i++) {
		if (tide_addr_same_ip(&identity->addresses[i], addr))
			return true;
	}
	return false;
}

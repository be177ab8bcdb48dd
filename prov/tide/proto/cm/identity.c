#include "proto/cm/identity.h"

#include "util/clock.h"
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
		.transports = tide_transports_usable(settings->transports),
		.key = *key,
		.features = TIDE_FEATURES,
		.ports = settings->ports,
		.announcement = settings->announcement,
		.born_ms = tide_boot_ms(),
		.firewalled = settings->firewalled,
		.restricted = settings->iface[0],
	};
	if (!identity->link.incarnation)
		return -FI_EIO;
	if (settings->encrypt) {
		identity->transports = tide_transports_private(identity->transports);
		identity->features |=
			TIDE_FEATURE_ENCRYPT | (tide_cipher_has_aes() ? TIDE_FEATURE_AES : 0);
	}
	if (key->size)
		return 0;
	return tide_key_set(&identity->key, settings->auth_key, settings->auth_key_size);
}

int tide_identity_check_key(const struct tide_identity *identity)
{
	if (identity->key.size || !(identity->features & TIDE_FEATURE_ENCRYPT))
		return 0;
	tide_alert("FI_TIDE_ENCRYPT needs an authorization key: set FI_TIDE_AUTH_KEY");
	return -FI_EINVAL;
}

static void add_address(struct tide_identity *identity, const struct tide_addr *addr)
{
	for (size_t i = 0; i < identity->address_count; i++) {
		if (addr->family != identity->addresses[i].family ||
		    tide_addr_same_ip(addr, &identity->addresses[i]))
			return;
	}
	if (identity->address_count < TIDE_IDENTITY_ADDRESSES)
		identity->addresses[identity->address_count++] = *addr;
	else
		tide_info(EP_CTRL, "%s is left out: an endpoint has at most %d addresses\n",
			  tide_addr_format(addr).text, TIDE_IDENTITY_ADDRESSES);
}

/* The address that an endpoint is named after, or NULL. */
static const struct tide_netif *find_name(const struct tide_netif *netifs, int count, int family,
					  const char *interface)
{
	for (const struct tide_netif *netif = netifs; netif < netifs + count; netif++) {
		if ((!family || netif->addr.family == family) &&
		    (!interface || !*interface || tide_netif_matches(netif, interface)))
			return netif;
	}
	tide_warn(EP_CTRL, "the domain has no allowed address of the family in use\n");
	return NULL;
}

static int gather_addresses(struct tide_identity *identity, int family, const char *interface)
{
	struct tide_netif *netifs;
	int count = tide_netif_list_all(&netifs);
	const struct tide_netif *name;

	if (count < 0)
		return count;
	name = find_name(netifs, count, family, interface);
	if (name) {
		add_address(identity, &name->addr);
		for (int i = 0; i < count; i++) {
			if (!name->loopback || tide_addr_is_loopback(&netifs[i].addr))
				add_address(identity, &netifs[i].addr);
		}
		identity->bound = (struct tide_addr){.family = name->addr.family};
		if (identity->restricted || name->loopback)
			identity->bound = name->addr;
	}
	free(netifs);
	return identity->address_count ? 0 : -FI_EADDRNOTAVAIL;
}

int tide_identity_locate(struct tide_identity *identity, const struct tide_addr *source,
			 const char *interface)
{
	int ret = 0;

	identity->address_count = 0;
	if (tide_addr_is_wildcard(source)) {
		ret = gather_addresses(identity, source->family, interface);
	} else {
		add_address(identity, source);
		identity->bound = *source;
	}
	tide_identity_set_port(identity, source->port);
	return ret;
}

bool tide_identity_is_confined(const struct tide_identity *identity)
{
	return !tide_addr_is_wildcard(&identity->bound) &&
	       (identity->address_count == 1 || tide_addr_is_loopback(&identity->bound));
}

/* The named classes get the code points of the nearest service classes in RFC 4594. */
static uint8_t dscp_of(uint32_t tclass)
{
	switch (tclass) {
	case FI_TC_SCAVENGER:
		return 8; /* CS1 */
	case FI_TC_BULK_DATA:
		return 10; /* AF11 */
	case FI_TC_LOW_LATENCY:
		return 18; /* AF21 */
	case FI_TC_DEDICATED_ACCESS:
		return 46; /* EF */
	case FI_TC_NETWORK_CTRL:
		return 48; /* CS6 */
	default:
		return fi_tc_dscp_get(tclass);
	}
}

/* The two low bits of the IP field are for congestion notification. */
void tide_identity_set_tclass(struct tide_identity *identity, uint32_t tclass)
{
	identity->tos = (uint8_t) (dscp_of(tclass) << 2);
}

void tide_identity_set_port(struct tide_identity *identity, uint16_t port)
{
	identity->bound.port = port;
	for (size_t i = 0; i < identity->address_count; i++)
		identity->addresses[i].port = port;
}

int tide_identity_check_source(const struct tide_identity *identity, const struct tide_addr *source)
{
	struct tide_netif *netifs;
	int count, ret;

	if (!identity->restricted || tide_addr_is_wildcard(source))
		return 0;
	count = tide_netif_list_all(&netifs);
	ret = count < 0 ? count : -FI_EADDRNOTAVAIL;
	for (int i = 0; i < count && ret; i++) {
		if (tide_netif_has(&netifs[i], source))
			ret = 0;
	}
	free(netifs);
	if (ret == -FI_EADDRNOTAVAIL)
		tide_warn(EP_CTRL, "FI_TIDE_IFACE rules out %s\n", tide_addr_format(source).text);
	return ret;
}

/* Chooses a pair's device, by binding an identifier of the connection manager to an address. */
#include "transport/verbs/qp.h"
#include "util/log.h"
#include "util/netif.h"

/* What speaks for a device. Each bit outweighs the lower ones, and the speed is below them all. */
enum merit {
	USABLE = 1 << 16,
	SHARES_BUFFERS = 1 << 17,
	EXPORTS = 1 << 18
};

/* In units of 0.5 Gb/s. Each bit of the two codes names a rate, or a number of lanes. */
static unsigned speed_of(const struct ibv_port_attr *port)
{
	static const uint8_t rates[] = {5, 10, 20, 20, 28, 50, 100, 200};
	static const uint8_t lanes[] = {1, 4, 8, 12, 2, 0, 0, 0};

	if (!port->active_speed || !port->active_width)
		return 0;
	return (unsigned) rates[__builtin_ctz(port->active_speed)] *
	       lanes[__builtin_ctz(port->active_width)];
}

static unsigned rule_out(const struct rdma_cm_id *id, const char *why)
{
	tide_info(EP_CTRL, "passing over the RDMA device %s: %s\n",
		  ibv_get_device_name(id->verbs->device), why);
	return 0;
}

/* 0 if the port cannot serve the pair. */
static unsigned merit_of(struct tide_verbs *verbs, const struct rdma_cm_id *id)
{
	struct tide_verbs_device device = {.context = id->verbs};
	struct ibv_port_attr port;

	if (tide_verbs_query_limits(&device) || ibv_query_port(id->verbs, id->port_num, &port))
		return rule_out(id, "it lacks what tide needs");
	if (port.state != IBV_PORT_ACTIVE)
		return rule_out(id, "its port is down");
	verbs->link_layer = port.link_layer;
	if (verbs->theirs.link_layer && verbs->theirs.link_layer != port.link_layer)
		return rule_out(id, "the peer's is on another kind of network");
	return USABLE | (device.bank_count ? 0U : SHARES_BUFFERS) |
	       (device.can_export ? EXPORTS : 0U) | speed_of(&port);
}

static void unbind(struct rdma_cm_id **id)
{
	if (*id)
		rdma_destroy_id(*id);
	*id = NULL;
}

/* Returns the merit of the address's device. The caller unbinds, whatever that is. */
static unsigned bind_to(struct tide_verbs *verbs, const struct tide_addr *addr,
			struct rdma_cm_id **id)
{
	union tide_sockaddr sockaddr;

	if (tide_addr_is_loopback(addr) ||
	    rdma_create_id(verbs->iface->cm_channel, id, verbs, RDMA_PS_TCP))
		return 0;
	tide_addr_to_sockaddr(addr, &sockaddr);
	return !rdma_bind_addr(*id, &sockaddr.any) && (*id)->verbs ? merit_of(verbs, *id) : 0;
}

static int settle_on(struct tide_verbs *verbs, const struct tide_addr *addr, struct rdma_cm_id **id)
{
	int ret = bind_to(verbs, addr, id) ? tide_verbs_join_device(verbs, (*id)->verbs->device)
					   : -ENODEV;

	if (ret)
		unbind(id);
	return ret;
}

/* Tries those of the addresses that have merit, the best first. */
static int settle_on_best(struct tide_verbs *verbs, const struct tide_netif *netifs,
			  unsigned *merits, int count, struct rdma_cm_id **id)
{
	int ret = -ENODEV;

	while (ret) {
		int best = 0;

		for (int i = 1; i < count; i++)
			best = merits[i] > merits[best] ? i : best;
		if (!merits[best])
			break;
		merits[best] = 0;
		ret = settle_on(verbs, &netifs[best].addr, id);
	}
	return ret;
}

static int settle_on_another(struct tide_verbs *verbs, const struct tide_netif *netifs, int count,
			     const struct tide_addr *tried, struct rdma_cm_id **id)
{
	unsigned *merits = calloc((size_t) count, sizeof(*merits));
	int ret;

	if (!merits)
		return -ENOMEM;
	for (int i = 0; i < count; i++) {
		const struct tide_addr *addr = &netifs[i].addr;

		if (addr->family == tried->family && !tide_addr_same_ip(addr, tried))
			merits[i] = bind_to(verbs, addr, id);
		unbind(id);
	}
	ret = settle_on_best(verbs, netifs, merits, count, id);
	free(merits);
	return ret;
}

int tide_verbs_choose_device(struct tide_verbs *verbs, const struct tide_addr *preferred,
			     bool confined, struct rdma_cm_id **id)
{
	struct tide_netif *netifs;
	int count = tide_netif_list(verbs->iface->all->settings, &netifs);
	int ret = count < 0 ? count : -ENODEV;

	for (int i = 0; i < count && ret; i++) {
		if (tide_addr_same_ip(&netifs[i].addr, preferred))
			ret = settle_on(verbs, &netifs[i].addr, id);
	}
	if (ret && !confined && count > 0)
		ret = settle_on_another(verbs, netifs, count, preferred, id);
	free(netifs);
	return ret;
}

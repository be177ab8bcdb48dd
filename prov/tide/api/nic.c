#include "api/nic.h"

#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fi_errno.h>

#include "api/info_offer.h"
#include "api/ops.h"
#include "util/adapter.h"

static struct fi_ops *nic_ops;

static int close_nic(struct fid *fid)
{
	struct fid_nic *nic = tide_container(fid, struct fid_nic, fid);

	if (nic->device_attr) {
		free(nic->device_attr->name);
		free(nic->device_attr->device_id);
		free(nic->device_attr->device_version);
		free(nic->device_attr->vendor_id);
		free(nic->device_attr->driver);
		free(nic->device_attr->firmware);
	}
	if (nic->link_attr) {
		free(nic->link_attr->address);
		free(nic->link_attr->network_type);
	}
	free(nic->device_attr);
	free(nic->bus_attr);
	free(nic->link_attr);
	free(nic);
	return 0;
}

static bool copy_text(char **to, const char *text)
{
	return !text || !*text || (*to = tide_offer_copy(text, strlen(text) + 1));
}

static bool copy_attributes(struct fid_nic *to, const struct fid_nic *from)
{
	const struct fi_device_attr *device = from->device_attr;
	const struct fi_link_attr *link = from->link_attr;

	*to->bus_attr = *from->bus_attr;
	*to->link_attr =
		(struct fi_link_attr){.mtu = link->mtu, .speed = link->speed, .state = link->state};
	return copy_text(&to->device_attr->name, device->name) &&
	       copy_text(&to->device_attr->device_id, device->device_id) &&
	       copy_text(&to->device_attr->device_version, device->device_version) &&
	       copy_text(&to->device_attr->vendor_id, device->vendor_id) &&
	       copy_text(&to->device_attr->driver, device->driver) &&
	       copy_text(&to->device_attr->firmware, device->firmware) &&
	       copy_text(&to->link_attr->address, link->address) &&
	       copy_text(&to->link_attr->network_type, link->network_type);
}

/* Each part is a block of its own, since libfabric's copies of a nic are closed here too. */
static int duplicate(const struct fid_nic *from, struct fid_nic **result)
{
	struct fid_nic *nic = malloc(sizeof(*nic));

	/* fi_dupinfo has the original here, and closes what it finds after a failure. */
	*result = NULL;
	if (!nic)
		return -FI_ENOMEM;
	*nic = (struct fid_nic){
		.fid = {.fclass = FI_CLASS_NIC, .ops = nic_ops},
		.device_attr = calloc(1, sizeof(*nic->device_attr)),
		.bus_attr = calloc(1, sizeof(*nic->bus_attr)),
		.link_attr = calloc(1, sizeof(*nic->link_attr)),
	};
	if (!nic->device_attr || !nic->bus_attr || !nic->link_attr || !copy_attributes(nic, from)) {
		close_nic(&nic->fid);
		return -FI_ENOMEM;
	}
	*result = nic;
	return 0;
}

static int control(struct fid *fid, int command, void *argument)
{
	return command == FI_DUP ? duplicate(tide_container(fid, struct fid_nic, fid), argument)
				 : -FI_ENOSYS;
}

static const char *shown(const char *text)
{
	return text ? text : "(null)";
}

/* Appends, in the form that libfabric gives its own providers' adapters. */
static int to_text(const struct fid *fid, char *text, size_t size)
{
	static const char *const states[] = {"FI_LINK_UNKNOWN", "FI_LINK_DOWN", "FI_LINK_UP"};
	const struct fid_nic *nic = (const struct fid_nic *) fid;
	const struct fi_device_attr *device = nic->device_attr;
	const struct fi_pci_attr *pci = &nic->bus_attr->attr.pci;
	const struct fi_link_attr *link = nic->link_attr;
	size_t used = strnlen(text, size);
	char bus[256] = "FI_BUS_UNKNOWN";

	if (nic->bus_attr->bus_type == FI_BUS_PCI)
		(void) snprintf(bus, sizeof(bus),
				"FI_BUS_PCI\n"
				"            fi_pci_attr:\n"
				"                domain_id: %u\n"
				"                bus_id: %u\n"
				"                device_id: %u\n"
				"                function_id: %u",
				pci->domain_id, pci->bus_id, pci->device_id, pci->function_id);
	(void) snprintf(text + used, size - used,
			"    nic:\n"
			"        fi_device_attr:\n"
			"            name: %s\n"
			"            device_id: %s\n"
			"            device_version: %s\n"
			"            vendor_id: %s\n"
			"            driver: %s\n"
			"            firmware: %s\n"
			"        fi_bus_attr:\n"
			"            bus_type: %s\n"
			"        fi_link_attr:\n"
			"            address: %s\n"
			"            mtu: %zu\n"
			"            speed: %zu\n"
			"            state: %s\n"
			"            network_type: %s\n",
			shown(device->name), shown(device->device_id),
			shown(device->device_version), shown(device->vendor_id),
			shown(device->driver), shown(device->firmware), bus, shown(link->address),
			link->mtu, link->speed, states[link->state % tide_count(states)],
			shown(link->network_type));
	return 0;
}

static TIDE_OPS(fi_ops, nic_ops) = {.close = close_nic, .control = control, .tostr = to_text};

int tide_nic_describe(const char *interface, struct fid_nic **nic)
{
	struct tide_adapter adapter;
	struct fi_bus_attr bus = {.bus_type = FI_BUS_UNKNOWN};
	struct fi_link_attr link = {.address = adapter.address};
	struct fi_device_attr device = {
		.name = adapter.name,
		.device_id = adapter.product,
		.device_version = adapter.revision,
		.vendor_id = adapter.vendor,
		.driver = adapter.driver,
		.firmware = adapter.firmware,
	};

	/* In a network namespace, sysfs may show another's interfaces. */
	if (!tide_adapter_read(&adapter, "/sys/class/net", interface) ||
	    adapter.index != if_nametoindex(interface))
		return 0;
	if (adapter.on_pci)
		bus = (struct fi_bus_attr){FI_BUS_PCI, {adapter.pci}};
	link.mtu = adapter.mtu;
	link.speed = adapter.speed;
	link.state = adapter.state;
	link.network_type = adapter.network;
	return duplicate(
		&(struct fid_nic){.device_attr = &device, .bus_attr = &bus, .link_attr = &link},
		nic);
}

#include "util/adapter.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <net/if_arp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BITS_PER_MEGABIT 1000000

/* Deeper than a VLAN on a bridge on a bond. */
#define STACKED_MAX 8

static bool join(char path[static PATH_MAX], const char *folder, const char *name)
{
	return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX;
}

static void set_text(char text[static TIDE_ADAPTER_TEXT], const char *from)
{
	(void) snprintf(text, TIDE_ADAPTER_TEXT, "%.*s", TIDE_ADAPTER_TEXT - 1, from);
}

static void read_text(char text[static TIDE_ADAPTER_TEXT], const char *folder, const char *name)
{
	char path[PATH_MAX];
	int file = join(path, folder, name) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
	ssize_t size = 0;

	if (file >= 0) {
		size = read(file, text, TIDE_ADAPTER_TEXT - 1);
		close(file);
	}
	text[size > 0 ? size : 0] = '\0';
	text[strcspn(text, "\n")] = '\0';
}

/* The kernel gives an error or -1 for what it does not know, and both become 0. */
static size_t read_number(const char *folder, const char *name)
{
	char text[TIDE_ADAPTER_TEXT];

	read_text(text, folder, name);
	return *text == '-' ? 0 : strtoul(text, NULL, 10);
}

static bool follow(char target[static PATH_MAX], const char *folder, const char *name)
{
	char path[PATH_MAX];

	return join(path, folder, name) && realpath(path, target);
}

/* Follows the entry with that prefix that comes first by name. `target` may be `folder`. */
static bool follow_first(char target[static PATH_MAX], const char *folder, const char *prefix)
{
	DIR *listing = opendir(folder);
	char first[NAME_MAX + 1] = "";
	const struct dirent *entry;

	if (!listing)
		return false;
	while ((entry = readdir(listing))) {
		const char *name = entry->d_name;

		if (*name != '.' && !strncmp(name, prefix, strlen(prefix)) &&
		    (!*first || strcmp(name, first) < 0))
			memcpy(first, name, strlen(name) + 1);
	}
	closedir(listing);
	return *first && follow(target, folder, first);
}

static const char *last_part(const char *path)
{
	return strrchr(path, '/') + 1;
}

static void read_link(struct tide_adapter *adapter, const char *interface)
{
	size_t type = read_number(interface, "type");
	char carrier[TIDE_ADAPTER_TEXT];

	read_text(adapter->address, interface, "address");
	adapter->mtu = read_number(interface, "mtu");
	adapter->speed = read_number(interface, "speed") * BITS_PER_MEGABIT;
	read_text(carrier, interface, "carrier");
	if (*carrier)
		adapter->state = *carrier == '1' ? FI_LINK_UP : FI_LINK_DOWN;
	if (type == ARPHRD_ETHER || type == ARPHRD_INFINIBAND)
		set_text(adapter->network, type == ARPHRD_ETHER ? "Ethernet" : "InfiniBand");
}

/* Reads a name such as 0000:3b:00.1. libfabric has no room for a domain of more digits. */
static bool parse_pci(const char *name, struct fi_pci_attr *pci)
{
	static const char ends[] = "::.";
	unsigned long parts[sizeof(ends)];

	for (size_t i = 0; i < sizeof(ends); i++) {
		char *end;

		parts[i] = strtoul(name, &end, 16);
		if (end == name || *end != ends[i] || parts[i] > (i ? UINT8_MAX : UINT16_MAX))
			return false;
		name = end + 1;
	}
	*pci = (struct fi_pci_attr){(uint16_t) parts[0], (uint8_t) parts[1], (uint8_t) parts[2],
				    (uint8_t) parts[3]};
	return true;
}

static void read_hardware(struct tide_adapter *adapter, char device[static PATH_MAX])
{
	char path[PATH_MAX];

	if (follow(path, device, "driver"))
		set_text(adapter->driver, last_part(path));
	if (follow(path, device, "infiniband") && follow_first(path, path, "")) {
		set_text(adapter->name, last_part(path));
		read_text(adapter->firmware, path, "fw_ver");
	}
	/* A virtio device, or a subfunction, is the child of a PCI function. */
	while (*device && !parse_pci(last_part(device), &adapter->pci))
		*strrchr(device, '/') = '\0';
	adapter->on_pci = *device;
	if (!adapter->on_pci)
		return;
	read_text(adapter->vendor, device, "vendor");
	read_text(adapter->product, device, "device");
	read_text(adapter->revision, device, "revision");
}

bool tide_adapter_read(struct tide_adapter *adapter, const char *interfaces, const char *interface)
{
	char folder[PATH_MAX], device[PATH_MAX];

	if (!follow(folder, interfaces, interface))
		return false;
	*adapter = (struct tide_adapter){.index = (unsigned) read_number(folder, "ifindex")};
	set_text(adapter->name, interface);
	read_link(adapter, folder);
	/* A VLAN, a bond or a bridge has the hardware of the first interface below it. */
	for (int depth = 0; !follow(device, folder, "device"); depth++) {
		if (depth == STACKED_MAX || !follow_first(folder, folder, "lower_"))
			return true;
	}
	read_hardware(adapter, device);
	return true;
}

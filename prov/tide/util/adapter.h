/* What sysfs says of a network interface, and of the hardware under it. */
#ifndef TIDE_UTIL_ADAPTER_H
#define TIDE_UTIL_ADAPTER_H

#include <rdma/fabric.h>

#include "util/base.h"

#define TIDE_ADAPTER_TEXT 72

/* What is unknown is empty or 0. */
struct tide_adapter {
	unsigned index;
	char address[TIDE_ADAPTER_TEXT];
	char network[TIDE_ADAPTER_TEXT];
	size_t mtu;
	size_t speed; /* bits per second */
	enum fi_link_state state;

	char name[TIDE_ADAPTER_TEXT]; /* of its RDMA device if it has one, else of the interface */
	char firmware[TIDE_ADAPTER_TEXT];
	char driver[TIDE_ADAPTER_TEXT];
	char vendor[TIDE_ADAPTER_TEXT];
	char product[TIDE_ADAPTER_TEXT];
	char revision[TIDE_ADAPTER_TEXT];
	bool on_pci;
	struct fi_pci_attr pci;
};

/* `interfaces` is sysfs's folder of them. Returns false if the interface is not there. */
bool tide_adapter_read(struct tide_adapter *adapter, const char *interfaces, const char *interface);

#endif

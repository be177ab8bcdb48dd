/* fi_info's nic: the adapter under a network interface, as sysfs describes it. */
#ifndef TIDE_API_NIC_H
#define TIDE_API_NIC_H

#include <rdma/fabric.h>

/* Leaves *nic alone if sysfs does not know the interface. Fails only for lack of memory. */
int tide_nic_describe(const char *interface, struct fid_nic **nic);

#endif

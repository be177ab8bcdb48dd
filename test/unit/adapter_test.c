/* Reads a made-up sysfs, laid out as the kernel's is. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/adapter.h"

static const char layout[] =
	"set -e; cd \"$SYSFS\"; mkdir -p net drivers/mlx5_core\n"
	"put() { mkdir -p $1; folder=$1; shift; for pair; do\n"
	"	echo ${pair#*=} >$folder/${pair%%=*}; done; }\n"
	"card=pci0001:3a/0001:3a:00.0/0001:3b:1f.7\n"
	"put $card vendor=0x15b3 device=0x101b revision=0x02\n"
	"put $card/infiniband/mlx5_3 fw_ver=20.31.1014\n"
	"ln -s $PWD/drivers/mlx5_core $card/driver\n"
	"put net/ib0 ifindex=4 type=32 mtu=4092 speed=200000 carrier=1 address=00:11\n"
	"ln -s ../../$card net/ib0/device\n"
	"put net/bond0 ifindex=5; ln -s ../ib0 net/bond0/lower_ib0\n"
	"put net/vlan7 ifindex=6 type=1 mtu=1500 speed=-1 carrier=0\n"
	"ln -s ../bond0 net/vlan7/lower_bond0\n"
	"put pci0000:00/0000:00:03.0 vendor=0x1af4; put pci0000:00/0000:00:03.0/virtio2 vendor=1\n"
	"put net/eth0; ln -s ../../pci0000:00/0000:00:03.0/virtio2 net/eth0/device\n"
	"put platform/soc; put net/end0; ln -s ../../platform/soc net/end0/device\n"
	"put net/loop; ln -s . net/loop/lower_loop\n";

static char root[] = "/tmp/tide-sysfs-XXXXXX";
static char interfaces[sizeof(root) + sizeof("/net")];

static void run(const char *script)
{
	cr_assert_eq(system(script), 0); /* NOLINT(cert-env33-c) */
}

static void make_sysfs(void)
{
	cr_assert(mkdtemp(root) && !setenv("SYSFS", root, 1));
	(void) snprintf(interfaces, sizeof(interfaces), "%s/net", root);
	run(layout);
}

static void remove_sysfs(void)
{
	run("rm -r \"$SYSFS\"");
}

static struct tide_adapter adapter_of(const char *interface)
{
	struct tide_adapter adapter;

	cr_assert(tide_adapter_read(&adapter, interfaces, interface));
	return adapter;
}

TestSuite(adapter, .init = make_sysfs, .fini = remove_sysfs);

Test(adapter, an_rdma_card_has_its_device_name_and_its_pci_function)
{
	struct tide_adapter card = adapter_of("ib0");

	cr_assert_str_eq(card.name, "mlx5_3");
	cr_assert_str_eq(card.firmware, "20.31.1014");
	cr_assert_str_eq(card.driver, "mlx5_core");
	cr_assert_str_eq(card.vendor, "0x15b3");
	cr_assert_str_eq(card.product, "0x101b");
	cr_assert_str_eq(card.revision, "0x02");
	cr_assert_str_eq(card.network, "InfiniBand");
	cr_assert_str_eq(card.address, "00:11");
	cr_assert(card.on_pci && card.pci.domain_id == 1 && card.pci.bus_id == 0x3b &&
		  card.pci.device_id == 0x1f && card.pci.function_id == 7);
	cr_assert(card.index == 4 && card.mtu == 4092 && card.speed == 200000000000 &&
		  card.state == FI_LINK_UP);
}

Test(adapter, a_stacked_interface_has_its_own_link_and_the_hardware_below)
{
	struct tide_adapter vlan = adapter_of("vlan7");

	cr_assert_str_eq(vlan.name, "mlx5_3");
	cr_assert_str_eq(vlan.network, "Ethernet");
	cr_assert(vlan.on_pci && vlan.pci.bus_id == 0x3b);
	cr_assert(vlan.index == 6 && vlan.mtu == 1500 && !vlan.speed && vlan.state == FI_LINK_DOWN);
}

Test(adapter, the_pci_function_may_be_a_parent_or_missing)
{
	struct tide_adapter virtio = adapter_of("eth0");

	cr_assert_str_eq(virtio.name, "eth0");
	cr_assert_str_eq(virtio.vendor, "0x1af4");
	cr_assert(virtio.on_pci && virtio.pci.device_id == 3 && virtio.state == FI_LINK_UNKNOWN);
	cr_assert(!adapter_of("end0").on_pci && !adapter_of("loop").on_pci);
	cr_assert(!tide_adapter_read(&virtio, interfaces, "absent"));
}

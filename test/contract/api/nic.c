/* fi_info's nic, on this host's own interfaces. */
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "contract/harness/harness.h"

/* Asks the kernel by another way than the provider does. */
static size_t mtu_of(const char *interface)
{
	int probe = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct ifreq request = {.ifr_mtu = 0};

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface);
	CHECK_OK(ioctl(probe, SIOCGIFMTU, &request));
	close(probe);
	return (size_t) request.ifr_mtu;
}

/* The copy outlives the list that it came from. */
static struct fi_info *copy_first_entry(void)
{
	struct fi_info *hints = hints_for(CONFIG()), *list, *copy;

	CHECK_OK(fi_getinfo(TEST_VERSION, NULL, NULL, 0, hints, &list));
	CHECK_TRUE(list);
	for (const struct fi_info *entry = list; entry; entry = entry->next)
		CHECK_TRUE(!entry->nic || strcmp(entry->domain_attr->name, "lo") != 0);
	copy = fi_dupinfo(list);
	CHECK_TRUE(copy && (!list->nic || copy->nic != list->nic));
	fi_freeinfo(list);
	fi_freeinfo(hints);
	return copy;
}

TEST(nic, describes_the_interface_and_can_be_copied_and_printed)
{
	struct fi_info *info = copy_first_entry();
	const char *interface = info->domain_attr->name, *text;
	char line[128], cut[24];

	snprintf(line, sizeof(line), "/sys/class/net/%s", interface);
	if (!strcmp(interface, "lo") || access(line, F_OK)) {
		fi_freeinfo(info);
		skip_test("sysfs shows no interface but loopback");
	}
	CHECK_TRUE(info->nic && info->nic->fid.fclass == FI_CLASS_NIC);
	CHECK_EQ(info->nic->link_attr->mtu, mtu_of(interface));
	CHECK_EQ(info->nic->link_attr->state, FI_LINK_UP);

	text = fi_tostr(info, FI_TYPE_INFO);
	CHECK(strstr(text, "prov_name: tide\n") && strstr(text, "\n    nic:\n"), "%s", text);
	snprintf(line, sizeof(line),
		 " name: %s\n            device_id: ", info->nic->device_attr->name);
	CHECK(strstr(text, line) && strstr(text, " network_type: "), "%s", text);
	CHECK_EQ(!!strstr(text, " function_id: "), info->nic->bus_attr->bus_type == FI_BUS_PCI);

	memset(cut, BLANK, sizeof(cut));
	fi_tostr_r(cut, sizeof(cut) / 2, &info->nic->fid, FI_TYPE_FID);
	CHECK_TRUE(!strncmp(cut, "    nic:\n", 9) && strlen(cut) < sizeof(cut) / 2);
	CHECK_TRUE(bytes_are(cut + sizeof(cut) / 2, sizeof(cut) / 2, BLANK));
	fi_freeinfo(info);
}

/* Loads the plugin as libfabric does, while posing as other versions of the library. */
#include <dlfcn.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fabric.h>
#include <rdma/providers/fi_prov.h>

static uint32_t library_version;
static bool failed;

/* The plugin finds this definition before libfabric's. */
uint32_t fi_version(void)
{
	return library_version;
}

static void report(bool passed, const char *name)
{
	printf("%s - %s\n", passed ? "ok" : "not ok", name);
	failed |= !passed;
}

static uint32_t advertised_on(void *plugin, uint32_t version)
{
	void *symbol = dlsym(plugin, "fi_prov_ini");
	struct fi_provider *(*entry)(void);

	memcpy(&entry, &symbol, sizeof(entry));
	library_version = version;
	return entry()->fi_version;
}

int main(void)
{
	const uint32_t known[] = {FI_VERSION(1, 17), FI_VERSION(2, 6), FI_VERSION(2, 7),
				  FI_VERSION(2, 99)};
	const char *folder = getenv("FI_PROVIDER_PATH");
	char path[PATH_MAX];
	bool follows = true;
	void *plugin;

	snprintf(path, sizeof(path), "%s/libtide-fi.so", folder ? folder : ".");
	plugin = dlopen(path, RTLD_NOW);
	if (!plugin) {
		report(false, dlerror());
		return EXIT_FAILURE;
	}
	for (size_t i = 0; i < sizeof(known) / sizeof(known[0]); i++)
		follows &= advertised_on(plugin, known[i]) == known[i];
	report(follows, "tide advertises the running library's version");
	report(FI_MAJOR(advertised_on(plugin, FI_VERSION(3, 0))) == 2,
	       "tide does not advertise a major version that it does not know");
	report(!dlclose(plugin) && dlopen(path, RTLD_NOW | RTLD_NOLOAD),
	       "the plugin stays mapped when the library unloads it");
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

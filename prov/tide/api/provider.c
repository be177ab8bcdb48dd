/* The plugin's entry point. */
#include "api/fabric.h"
#include "api/info.h"
#include "progress/service.h"
#include "transport/table.h"
#include "util/log.h"
#include "util/settings.h"

struct fi_provider tide_provider = {
	.version = FI_VERSION(1, 0),
	.name = "tide",
	.getinfo = tide_getinfo,
	.fabric = tide_fabric_open,
	.cleanup = tide_service_stop_all,
};

__attribute__((visibility("default"))) struct fi_provider *fi_prov_ini(void);

/* libfabric calls this whether or not tide is wanted, so it does next to nothing. */
struct fi_provider *fi_prov_ini(void)
{
	/* libfabric skips a provider below the version asked for. MPICH asks for the library's. */
	tide_provider.fi_version = (uint32_t) tide_min(fi_version(), TIDE_FI_VERSION_MAX);
	tide_settings_define(tide_transport_names());
	return &tide_provider;
}

#include "transport/iface.h"

#include <assert.h>

#include "transport/stream/inbox.h"

#define SPARE_STAGES 4

void tide_iface_init(struct tide_iface *iface, struct tide_progress *progress,
		     const struct tide_settings *settings)
{
	*iface = (struct tide_iface){.progress = progress, .settings = settings};
	tide_segment_pools_init(&iface->segments);
	tide_pool_init(&iface->stages, TIDE_STAGE_SIZE, SPARE_STAGES);
}

void tide_iface_forget_region(struct tide_iface *iface, const struct tide_region *region)
{
	for (enum tide_transport transport = 0; transport < TIDE_TRANSPORTS; transport++) {
		if (iface->state[transport] && tide_transport_ops(transport)->forget_region)
			tide_transport_ops(transport)->forget_region(iface, region);
	}
}

void tide_iface_destroy(struct tide_iface *iface)
{
	for (enum tide_transport transport = 0; transport < TIDE_TRANSPORTS; transport++) {
		const struct tide_transport_ops *ops = tide_transport_ops(transport);

		if (ops && ops->destroy_iface)
			ops->destroy_iface(iface);
		assert(!iface->state[transport]);
	}
	tide_segment_pools_drain(&iface->segments);
	tide_pool_drain(&iface->stages);
}

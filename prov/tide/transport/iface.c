#include "transport/iface.h"

#include "transport/stream/inbox.h"
#include "transport/verbs/verbs.h"

#define SPARE_STAGES 4

void tide_iface_init(struct tide_iface *iface, struct tide_progress *progress,
		     const struct tide_settings *settings)
{
	iface->progress = progress;
	iface->settings = settings;
	iface->verbs = NULL;
	iface->flush_timer.users = 0;
	tide_shm_iface_init(&iface->shm, progress);
	tide_tcp_iface_init(&iface->tcp);
	tide_segment_pools_init(&iface->segments);
	tide_pool_init(&iface->stages, TIDE_STAGE_SIZE, SPARE_STAGES);
}

void tide_iface_destroy(struct tide_iface *iface)
{
	tide_shm_iface_destroy(&iface->shm);
	tide_verbs_iface_destroy(iface);
	tide_segment_pools_drain(&iface->segments);
	tide_pool_drain(&iface->stages);
}

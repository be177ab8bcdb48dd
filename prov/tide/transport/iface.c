#include "transport/iface.h"

#include "transport/stream/inbox.h"
#include "transport/verbs/verbs.h"

#define SPARE_STAGES 4

void tide_hub_init(struct tide_hub *hub, struct tide_worker *worker,
		   const struct tide_settings *settings)
{
	hub->worker = worker;
	hub->settings = settings;
	hub->verbs = NULL;
	tide_shm_hub_init(&hub->shm, worker);
	tide_tcp_hub_init(&hub->tcp);
	tide_segment_pools_init(&hub->segments);
	tide_pool_init(&hub->stages, TIDE_STAGE_SIZE, SPARE_STAGES);
}

void tide_hub_destroy(struct tide_hub *hub)
{
	tide_shm_hub_destroy(&hub->shm);
	tide_verbs_hub_destroy(hub);
	tide_segment_pools_drain(&hub->segments);
	tide_pool_drain(&hub->stages);
}

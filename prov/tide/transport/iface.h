/* What the channels of one worker have in common. */
#ifndef TIDE_TRANSPORT_IFACE_H
#define TIDE_TRANSPORT_IFACE_H

#include "transport/shm/shm.h"
#include "transport/stream/outbox.h"
#include "transport/tcp/tcp.h"

struct tide_hub {
	struct tide_worker *worker;
	const struct tide_settings *settings;
	struct tide_shm_hub shm;
	struct tide_tcp_hub tcp;
	struct tide_verbs_hub *verbs; /* NULL while it is not in use */
	struct tide_segment_pools segments;
	struct tide_pool stages;
};

void tide_hub_init(struct tide_hub *hub, struct tide_worker *worker,
		   const struct tide_settings *settings);

/* Every channel has been closed. */
void tide_hub_destroy(struct tide_hub *hub);

#endif

/* What the channels of one worker have in common. */
#ifndef TIDE_TRANSPORT_IFACE_H
#define TIDE_TRANSPORT_IFACE_H

#include "transport/shm/shm.h"
#include "transport/stream/flush_timer.h"
#include "transport/stream/outbox.h"
#include "transport/tcp/tcp.h"

struct tide_iface {
	struct tide_progress *progress;
	const struct tide_settings *settings;
	struct tide_shm_iface shm;
	struct tide_tcp_iface tcp;
	struct tide_verbs_iface *verbs; /* NULL while it is not in use */
	struct tide_segment_pools segments;
	struct tide_pool stages;
	struct tide_flush_timer flush_timer;
};

void tide_iface_init(struct tide_iface *iface, struct tide_progress *progress,
		     const struct tide_settings *settings);

/* Every channel has been closed. */
void tide_iface_destroy(struct tide_iface *iface);

#endif

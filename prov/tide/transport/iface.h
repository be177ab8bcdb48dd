/* What the channels of one worker have in common. The worker's lock guards it. */
#ifndef TIDE_TRANSPORT_IFACE_H
#define TIDE_TRANSPORT_IFACE_H

#include "transport/channel.h"
#include "transport/pin/region.h"
#include "transport/stream/flush_timer.h"
#include "transport/stream/outbox.h"

struct tide_iface {
	struct tide_progress *progress;
	const struct tide_settings *settings;
	struct tide_regions *regions; /* the domain's */
	void *state[TIDE_TRANSPORTS]; /* each transport's own; NULL until it needs any */
	bool polls_memory;	      /* a transport is polling peers with no system call */

	/* Every stream uses these, whatever its carrier. */
	struct tide_segment_pools segments;
	struct tide_pool stages;
	struct tide_flush_timer flush_timer;
};

void tide_iface_init(struct tide_iface *iface, struct tide_progress *progress,
		     const struct tide_settings *settings);

void tide_iface_forget_region(struct tide_iface *iface, const struct tide_region *region);

/* Every channel must have been closed. */
void tide_iface_destroy(struct tide_iface *iface);

#endif
